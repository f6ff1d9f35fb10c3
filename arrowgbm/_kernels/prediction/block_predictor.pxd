cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t

from arrowgbm._kernels.prediction.block_binner cimport BlockBinner, TransposedTile
from arrowgbm._kernels.prediction.ensemble_layout cimport EnsembleLayout, TraversalPass, TreeGroup, TreeInfo
from arrowgbm._kernels.traversal.scalar_traversal cimport TraversalCursor, TraversalMode

cdef enum:
    OUTPUT_RAW
    OUTPUT_LINKED
    OUTPUT_PROBABILITIES

# A range of rows and its scratch arrays.
cdef struct Block:
    Py_ssize_t start
    int n_rows
    bint has_missing
    TraversalMode mode
    TransposedTile* tile
    const uint16_t** bins
    uint8_t* masks
    uint8_t* suffix_masks  # also the scratch space of compute_bin_masks
    uint8_t* exits
    uint32_t* leaves
    TraversalCursor* cursors
    double* sums
    Py_ssize_t row_step  # strides of `sums`, in elements
    Py_ssize_t output_step
    double* regressors

# The input and output of one call.
cdef struct PredictionData:
    void* batch
    const double* row  # if not NULL, the only row; `batch` is then unused
    const double* offset
    int output_type
    double* out


@cython.final
cdef class BlockPredictor:
    cdef BlockBinner binner
    cdef EnsembleLayout layout
    cdef Py_ssize_t n_outputs
    cdef Py_ssize_t row_step  # row stride of row-major sums, which includes the leaves' padding
    cdef const uint8_t[::1] output_links
    cdef int row_link
    cdef const double[::1] base_score, term_centre
    cdef const double[:, ::1] term_slope
    cdef const int64_t[::1] term_offsets
    cdef const int32_t[::1] term_regressor, ascending

    cdef Py_ssize_t allocate_block(self, Block* block, Py_ssize_t n_rows, uint8_t* arena) noexcept nogil
    cdef void _read_block(self, const PredictionData* data, Block* block) noexcept nogil
    cdef void _init_sums(self, const PredictionData* data, Block* block, bint is_bit_parallel) noexcept nogil
    cdef void _compute_masks(self, Block* block) noexcept nogil
    cdef void _predict_bit_parallel(self, const TreeGroup* group, Block* block) noexcept nogil
    cdef inline void _prefetch_nodes(self, const TreeInfo* tree, int n_rows) noexcept nogil
    cdef void _resolve_leaves(
        self, const TreeGroup* group, const TraversalPass* traversal, Block* block
    ) noexcept nogil
    cdef inline void _run_cursors(self, Block* block, Py_ssize_t n_cursors, int n_steps) noexcept nogil
    cdef void _predict_scalar_groups(
        self, const TreeGroup* groups, Py_ssize_t n_groups, Block* block
    ) noexcept nogil
    cdef void _add_linear_leaves(
        self, const TreeGroup* group, Block* block, const uint32_t* leaves
    ) noexcept nogil
    cdef void _add_group_leaves(
        self, const TreeGroup* group, Block* block, const uint32_t* leaves
    ) noexcept nogil
    cdef void _write_output(self, const PredictionData* data, Block* block) noexcept nogil
    cdef void _predict_scalar(self, Block* block) noexcept nogil
    cdef void predict_blocks(
        self, const PredictionData* data, Block* blocks, Py_ssize_t n_blocks
    ) noexcept nogil
