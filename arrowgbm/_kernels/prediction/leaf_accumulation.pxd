"""Adds the leaf values of a group of trees to each row's sums, strictly in tree order.

tables : float64 (n_trees, n_leaves, leaf_step); one pointer per tree
leaves : uint8 or uint32 (n_trees, LEAF_STRIDE); each row's leaf index
sums : float64 (n_rows,), or (n_rows, row_step) for vector leaves, updated in place
"""

from libc.stdint cimport uint8_t, uint16_t, uint32_t

from arrowgbm._kernels.runtime.intrinsics cimport f64v
from arrowgbm._kernels.traversal.row_masks cimport BLOCK_ROWS

cdef enum:
    GROUP_TREES = 16  # trees per accumulation pass, during which the sums stay in registers
    LEAF_STRIDE = BLOCK_ROWS + 64  # padded, so that the trees' leaf indices fall in different cache sets
    SCALAR_UNROLL = 16
    VECTOR_UNROLL = 8

ctypedef fused leaf_t:
    uint8_t
    uint32_t


cdef inline void add_scalars_unrolled(
    const double** tables, int n_trees, const leaf_t* leaves, double* sums, int n_rows
) noexcept nogil:
    cdef double[SCALAR_UNROLL] totals
    cdef const double* values
    cdef Py_ssize_t tree, row
    cdef size_t pair
    for row in range(n_rows):
        totals[row] = sums[row]
    for tree in range(n_trees):
        values = tables[tree]
        if leaf_t is uint8_t and n_rows > 1:  # load-bound, so one load reads two leaf indices
            for row in range(n_rows // 2):
                pair = (<const uint16_t*>(leaves + tree * LEAF_STRIDE))[row]
                totals[2 * row] += values[pair & 0xFF]
                totals[2 * row + 1] += values[pair >> 8]
        else:
            for row in range(n_rows):
                totals[row] += values[leaves[tree * LEAF_STRIDE + row]]
    for row in range(n_rows):
        sums[row] = totals[row]


cdef inline void add_scalar_leaves(
    const double** tables, int n_trees, const leaf_t* leaves, double* sums, int n_rows
) noexcept nogil:
    cdef Py_ssize_t row = 0
    while row + SCALAR_UNROLL <= n_rows:
        add_scalars_unrolled(tables, n_trees, leaves + row, sums + row, SCALAR_UNROLL)
        row += SCALAR_UNROLL
    for row in range(row, n_rows):
        add_scalars_unrolled(tables, n_trees, leaves + row, sums + row, 1)


cdef inline void add_vectors_unrolled(
    const double** tables, int n_trees, const leaf_t* leaves, double* sums, Py_ssize_t row_step, int n_rows,
    Py_ssize_t n_vectors,
) noexcept nogil:
    cdef f64v[VECTOR_UNROLL] totals
    cdef const f64v* values
    cdef Py_ssize_t vector, tree, row
    for vector in range(n_vectors):
        for row in range(n_rows):
            totals[row] = (<f64v*>(sums + row * row_step))[vector]
        for tree in range(n_trees):
            values = <const f64v*>tables[tree] + vector
            for row in range(n_rows):
                totals[row] = totals[row] + values[leaves[tree * LEAF_STRIDE + row] * n_vectors]
        for row in range(n_rows):
            (<f64v*>(sums + row * row_step))[vector] = totals[row]


cdef inline void add_vector_leaves(
    const double** tables, int n_trees, const leaf_t* leaves, double* sums, Py_ssize_t row_step, int n_rows,
    Py_ssize_t n_vectors,
) noexcept nogil:
    """Add leaves whose values are padded to `n_vectors` SIMD vectors."""
    cdef Py_ssize_t row = 0
    while row + VECTOR_UNROLL <= n_rows:
        add_vectors_unrolled(
            tables, n_trees, leaves + row, sums + row * row_step, row_step, VECTOR_UNROLL, n_vectors
        )
        row += VECTOR_UNROLL
    for row in range(row, n_rows):
        add_vectors_unrolled(tables, n_trees, leaves + row, sums + row * row_step, row_step, 1, n_vectors)
