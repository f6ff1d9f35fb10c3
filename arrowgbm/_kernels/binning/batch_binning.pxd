from arrowgbm._kernels.binning.bin_mapper cimport BinMapper
from arrowgbm._kernels.binning.binned_matrix cimport bin_t
from arrowgbm._kernels.columnar.batch cimport Batch


cdef void read_feature_bins(
    Batch batch, Py_ssize_t feature, Py_ssize_t start, Py_ssize_t count, BinMapper bin_mapper,
    Py_ssize_t feature_index, bin_t* out,
) noexcept nogil
