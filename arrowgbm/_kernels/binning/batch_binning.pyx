"""Reads or bins several features of a batch, in a cache-friendly order for its memory layout."""

from libc.stdint cimport uint8_t, uint16_t

from arrowgbm._kernels.columnar.batch cimport SparseSlice
from arrowgbm._kernels.columnar.value_decoding cimport decode_number
from arrowgbm._kernels.runtime.row_chunks cimport STACK_BUFFER_ROWS


def read_numbers(
    Batch batch not None, const Py_ssize_t[::1] features, double[:, ::1] out, Py_ssize_t row_offset
):
    """Write feature `features[k]` to `out[k, row_offset:row_offset + batch.n_rows]`.

    `features` is intp of shape (n_features,). The output `out` is float64 of shape (n_features, total_rows).
    """
    cdef Py_ssize_t start = 0, k, count
    if out.shape[0] != features.shape[0] or not 0 <= row_offset <= out.shape[1] - batch.n_rows:
        raise ValueError(
            f"out has shape ({out.shape[0]}, {out.shape[1]}); expected {features.shape[0]} features and "
            f"capacity for {batch.n_rows} rows at row_offset={row_offset}"
        )
    with nogil:
        while start < batch.n_rows:
            count = min(batch.n_rows - start, batch.block_rows)
            for k in range(features.shape[0]):
                batch.read_numbers(features[k], start, count, &out[k, row_offset + start])
            start += count


cdef void read_feature_bins(
    Batch batch, Py_ssize_t feature, Py_ssize_t start, Py_ssize_t count, BinMapper bin_mapper,
    Py_ssize_t feature_index, bin_t* out,
) noexcept nogil:
    """Bin rows [start, start + count) of input `feature` by edge list `feature_index`, into `out[:count]`."""
    cdef double[STACK_BUFFER_ROWS] values
    cdef Py_ssize_t n_read = 0, size
    while n_read < count:
        size = min(count - n_read, STACK_BUFFER_ROWS)
        batch.read_numbers(feature, start + n_read, size, values)
        if bin_t is uint8_t:
            bin_mapper.map_to_uint8(feature_index, values, size, out + n_read)
        else:
            bin_mapper.map_to_uint16(feature_index, values, size, out + n_read)
        n_read += size


cdef void bin_sparse_slice(
    SparseSlice entries, BinMapper bin_mapper, Py_ssize_t feature_index, bin_t* out, Py_ssize_t start,
    Py_ssize_t count,
) noexcept nogil:
    """Fill `out[start:start + count]` with the bin of zero, then overwrite the rows of stored entries."""
    cdef double[STACK_BUFFER_ROWS] values
    cdef uint16_t[STACK_BUFFER_ROWS] bins
    cdef Py_ssize_t i, size
    values[0] = 0
    bin_mapper.map_to_uint16(feature_index, values, 1, bins)
    cdef bin_t zero_bin = bins[0]
    for i in range(start, start + count):
        out[i] = zero_bin
    while entries.first < entries.end:
        size = min(entries.end - entries.first, STACK_BUFFER_ROWS)
        for i in range(size):
            values[i] = decode_number(entries.view, (entries.first + i) * entries.view.step)
        bin_mapper.map_to_uint16(feature_index, values, size, bins)
        for i in range(size):
            out[entries.view.sparse_rows[entries.first + i]] = bins[i]
        entries.first += size


def read_bins(
    Batch batch not None, const Py_ssize_t[::1] features, BinMapper bin_mapper not None, bin_t[:, ::1] out,
    Py_ssize_t row_offset, tuple row_range, tuple feature_range,
):
    """Write the bin of each row in `range(*row_range)` to `out[k, row_offset + row]`.

    For each k in `range(*feature_range)`, feature `features[k]` is binned with edge list k of `bin_mapper`.
    `features` is intp of shape (n_features,). The output `out` is uint8 or uint16 of shape
    (n_features, total_rows). Calls on disjoint ranges may run concurrently.
    """
    cdef Py_ssize_t start = row_range[0], stop = row_range[1], k, count
    cdef Py_ssize_t first = feature_range[0], end = feature_range[1]
    cdef SparseSlice entries
    if end > min(out.shape[0], features.shape[0], bin_mapper.size):
        raise ValueError(f"feature_range={feature_range} exceeds the size of out, features or bin_mapper")
    if stop > min(batch.n_rows, out.shape[1] - row_offset):
        raise ValueError(f"row_range={row_range} at row_offset={row_offset} exceeds the rows of batch or out")
    with nogil:
        while start < stop:
            count = min(stop - start, batch.block_rows)
            for k in range(first, end):
                entries = batch.get_sparse_slice(features[k], start, count)
                if entries.view:
                    bin_sparse_slice(entries, bin_mapper, k, &out[k, row_offset], start, count)
                else:
                    read_feature_bins(
                        batch, features[k], start, count, bin_mapper, k, &out[k, row_offset + start]
                    )
            start += count
