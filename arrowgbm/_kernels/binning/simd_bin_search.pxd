"""SIMD binary search over float32 bin edges in Eytzinger (heap) layout, using lane permutes as lookups.

All comparisons are in float32, yet the bins are exact. A float32 exceeds an edge if and only if it exceeds
the edge rounded down. Any other value is rounded to nearest, like the edges, which preserves their order
except for ties; the search reports ties so that the caller can fall back to float64.

Each level needs twice the permutes of the one above it. So with 8 lanes, the last three levels are replaced
by one comparison of each value with a vector of 8 consecutive edges.
"""

from libc.float cimport FLT_MIN
from libc.math cimport INFINITY, fabs, nextafterf
from libc.stdint cimport int32_t, uint16_t, uint32_t

from arrowgbm._kernels.runtime.intrinsics cimport (
    F32_LANES,
    HAS_FAST_PERMUTE,
    byte_vector,
    compare_equal_f32,
    compare_greater_f32,
    count_set_bits,
    extract_sign_mask,
    get_i16_lane_indices,
    get_i32_lane_indices,
    i16v,
    i32v,
    permute_i16,
    permute_i32,
)
from arrowgbm._kernels.runtime.memory cimport align_to_cache_line, allocate_zeros

cdef enum:
    PAIR_LANES = 2 * F32_LANES
    MAX_NODES = 512  # beyond this, the scalar search is faster
    VECTORS_IN_FLIGHT = 8
    GROUP_LEVELS = 3  # those that one vector of 8 consecutive edges replaces
    SIMD_SEARCH_ROWS = VECTORS_IN_FLIGHT * F32_LANES

# The root is node 1. From node i, a value moves to node 2 * i, or to 2 * i + 1 if it exceeds that edge.
# In both arrays, the `count_nodes` nodes are followed by the same number of edges in ascending order.
cdef struct EytzingerTree:
    int n_levels  # depth; 0 if the SIMD search is unavailable for these edges
    float* rounded_down
    float* rounded
    void* memory


cdef inline Py_ssize_t count_nodes(int n_levels) noexcept nogil:
    return max(1 << n_levels, PAIR_LANES)


cdef inline int build_eytzinger_tree(EytzingerTree* tree, const double* edges, Py_ssize_t n_edges) except -1:
    cdef Py_ssize_t depth, position, index
    cdef double edge
    cdef float rounded
    if not HAS_FAST_PERMUTE or n_edges >= MAX_NODES:
        return 0
    for index in range(n_edges):
        if 0 < fabs(edges[index]) < FLT_MIN:  # another library may have enabled denormals-are-zero
            return 0
    while n_edges >> tree.n_levels:
        tree.n_levels += 1
    cdef Py_ssize_t n_nodes = count_nodes(tree.n_levels)
    tree.memory = allocate_zeros(4 * n_nodes + 16, sizeof(float))
    tree.rounded = <float*>align_to_cache_line(tree.memory)
    tree.rounded_down = tree.rounded + 2 * n_nodes
    for index in range(n_nodes):
        edge = edges[index] if index < n_edges else INFINITY
        tree.rounded[n_nodes + index] = rounded = <float>edge
        tree.rounded_down[n_nodes + index] = nextafterf(rounded, -INFINITY) if rounded > edge else rounded
    for depth in range(tree.n_levels):
        for position in range(1 << depth):
            index = n_nodes + ((2 * position + 1) << (tree.n_levels - depth - 1)) - 1
            tree.rounded[(1 << depth) + position] = tree.rounded[index]
            tree.rounded_down[(1 << depth) + position] = tree.rounded_down[index]
    return 0


cdef inline void search_groups(
    const i32v* groups, const int32_t* values, bint were_rounded, i32v* nodes, i32v* ties
) noexcept nogil:
    """Move each of SIMD_SEARCH_ROWS `nodes` down GROUP_LEVELS levels. `groups[node]` has the edges below."""
    cdef uint32_t[SIMD_SEARCH_ROWS] offsets, counts
    cdef i32v value, edges, zero = get_i32_lane_indices() & 0
    cdef byte_vector is_greater
    cdef Py_ssize_t i, lane
    for i in range(VECTORS_IN_FLIGHT):
        (<i32v*>offsets)[i] = nodes[i] * <int>sizeof(i32v)
    for i in range(VECTORS_IN_FLIGHT):
        for lane in range(F32_LANES):
            value = zero + values[i * F32_LANES + lane]
            edges = (<const i32v*>(<const char*>groups + offsets[i * F32_LANES + lane]))[0]
            is_greater = <byte_vector>compare_greater_f32(value, edges)
            counts[i * F32_LANES + lane] = count_set_bits(extract_sign_mask(is_greater))
            if were_rounded:
                ties[0] = ties[0] | compare_equal_f32(value, edges)
    for i in range(VECTORS_IN_FLIGHT):
        nodes[i] = (nodes[i] << GROUP_LEVELS) + ((<i32v*>counts)[i] >> 2)  # a mask has 4 bits per lane


cdef inline bint search_bins_simd(
    EytzingerTree tree, const float* values, Py_ssize_t count, bint were_rounded, uint16_t* bins
) noexcept nogil:
    """Write `bins[:count]` as BinMapper does. `count` must be a multiple of SIMD_SEARCH_ROWS.

    Returns False if `were_rounded` and a value ties with an edge, which invalidates `bins`.
    """
    cdef const i32v* nodes = <const i32v*>(tree.rounded if were_rounded else tree.rounded_down)
    cdef const i32v* value = <const i32v*>values
    cdef i16v* out = <i16v*>bins
    cdef i32v[VECTORS_IN_FLIGHT] node, edge
    cdef i32v zero = get_i32_lane_indices() & 0, ties = zero, is_before, level
    cdef Py_ssize_t depth, pair, first_pair, i
    cdef int start, n_levels = tree.n_levels
    if F32_LANES == 1 << GROUP_LEVELS and n_levels > GROUP_LEVELS + 1:
        n_levels -= GROUP_LEVELS
    cdef const i32v* groups = nodes + count_nodes(tree.n_levels) // F32_LANES - (1 << n_levels)
    while value != <const i32v*>(values + count):
        for i in range(VECTORS_IN_FLIGHT):
            node[i] = zero + 1
        for depth in range(n_levels):
            first_pair = (<size_t>1 << depth) // PAIR_LANES
            if first_pair == 0:  # the level is within one vector
                level = nodes[(<size_t>1 << depth) // F32_LANES]
                for i in range(VECTORS_IN_FLIGHT):
                    edge[i] = permute_i32(level, level, node[i])
            else:
                for i in range(VECTORS_IN_FLIGHT):
                    edge[i] = permute_i32(nodes[2 * first_pair], nodes[2 * first_pair + 1], node[i])
            for pair in range(first_pair + 1, 2 * first_pair):
                start = pair * PAIR_LANES
                for i in range(VECTORS_IN_FLIGHT):
                    is_before = (node[i] - start) >> 31
                    edge[i] = (edge[i] & is_before) | (
                        permute_i32(nodes[2 * pair], nodes[2 * pair + 1], node[i]) & ~is_before
                    )
            for i in range(VECTORS_IN_FLIGHT):
                node[i] = node[i] + node[i] - compare_greater_f32(value[i], edge[i])
                if were_rounded:
                    ties = ties | compare_equal_f32(value[i], edge[i])
        if n_levels < tree.n_levels:
            search_groups(groups, <const int32_t*>value, were_rounded, node, &ties)
        start = 1 << tree.n_levels
        # NaN exceeds no edge and fails the self-comparison, so it gets bin 0.
        for i in range(VECTORS_IN_FLIGHT):
            node[i] = node[i] - start - compare_equal_f32(value[i], value[i])
        for i in range(VECTORS_IN_FLIGHT // 2):
            out[i] = permute_i16(
                <i16v>node[2 * i], <i16v>node[2 * i + 1], get_i16_lane_indices() << 1
            )
        value += VECTORS_IN_FLIGHT
        out += VECTORS_IN_FLIGHT // 2
    cdef int32_t any_tie = 0
    if were_rounded:
        for i in range(F32_LANES):
            any_tie |= (<int32_t*>&ties)[i]
    return any_tie == 0
