"""Exact path-dependent TreeSHAP by Gauss-Legendre quadrature, vectorized over rows.

The values are those of Lundberg et al. (2018). The players of the game are groups of features, one per input
column. In Owen's (1972) multilinear extension, each group is known with probability t, so a split sends a row
left with the probability

    left_probability = left_cover_fraction + probability_delta * known_probability(t)
    known_probability(t) = t / (t + z * (1 - t))

z is the product of the cover fractions of the group's earlier splits on the path. `probability_delta` is
1 - left_cover_fraction if the row goes left, -left_cover_fraction if it goes right, and 0 if the row left the
path at an earlier split of the same group. A Shapley value is the integral over t of the derivative of the
tree's expected value by that group's t; an interaction value is half the integral of the mixed derivative.
The integrands are polynomials of degree less than the number of groups on a path, so a rule with half that
many points is exact.

One depth-first pass gives every derivative. Each node gets its path weight (the product of the probabilities
above it) on the way down, and its mean (the expected value of its subtree) on the way up. For equal covers, a
row that goes left at both splits, and the one-point rule t = 1/2, both left probabilities are 3/4:

            A           split   path weight   mean                    contribution
          .-+-.                                                       = weight * delta * (left - right mean)
         B     0          B         3/4       3/4 * 8 + 1/4 * 0 = 6   3/4 * 1/2 * (8 - 0) = 3
        .+.               A          1        3/4 * 6 + 1/4 * 0       1   * 1/2 * (6 - 0) = 3
       8   0
                        expected value 2 + contributions 3 + 3 = prediction 8

Limits: the cost per row is O(n_splits * n_points) for values, times the depth for interactions, which also
need O(n_groups ** 2) scratch space per row. Leaves are constant; path_attribution.pyx adds linear terms.
No step branches on a row and SIMD lanes never interact, so a row's result does not depend on the other rows,
the thread count or the instruction set.
"""

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy, memset

from arrowgbm._kernels.explain.split_packing cimport Split, attach_categories, get_address, pack_splits
from arrowgbm._kernels.runtime.intrinsics cimport (
    F64_LANES,
    compare_equal_f64,
    compare_less_equal_f64,
    f64v,
    i64v,
    mask_lanes_f64,
)
from arrowgbm._kernels.runtime.memory cimport CACHE_LINE_BYTES, align_to_cache_line, round_up_to_cache_line
from arrowgbm._kernels.runtime.thread_pool cimport ThreadPool

from functools import cache

import numpy as np

cdef enum:
    WIDE_VECTORS = 8  # SIMD vectors of rows in a wide block; a narrow block has one
    MAX_WIDE_SCRATCH_BYTES = 1 << 23  # per thread; above this, all blocks are narrow
    MAX_SCRATCH_BYTES = 1 << 30  # in total; above this, the call is single-threaded

cdef double EPSILON = 1e-100  # avoids 0 / 0: a probability is 0 only where its derivative is also 0

cdef struct ShapJob:
    const Split* splits
    const int64_t* split_offsets
    const int32_t* n_points
    const double* rules  # (max_points + 1, 2, max_points): the positions and weights of each rule
    const double* tree_weight
    const int32_t* tree_output
    const double* leaf_value
    Py_ssize_t leaf_width, max_points, n_slots, n_features, n_groups
    const int64_t* trees
    Py_ssize_t n_trees, output, n_outputs
    const double* values
    Py_ssize_t n_rows, n_wide_blocks, n_sums
    double* out
    bint interactions
    char* scratch
    Py_ssize_t scratch_bytes

# One thread's scratch arrays, and the current tree. Each f64v or i64v element is `width` vectors of rows.
cdef struct Block:
    f64v* values  # (n_features,)
    f64v* sums  # (n_groups,), or the lower triangle of (n_groups, n_groups)
    f64v* weight_or_mean  # (n_slots, n_points): a node's path weight, until its mean replaces it
    f64v* log_derivative  # (n_slots, n_points): d/dt of the log probability of the edge into the node
    f64v* integrand  # (n_points,): the integrand of the current split
    f64v* probability_delta  # (max_depth,)
    i64v* on_path  # (n_slots,): whether the row follows the path at every split of the parent's group
    double* known_probability  # (max_depth, max_points)
    double* known_derivative  # (max_depth, max_points): d/dt of known_probability
    const Split** path  # (max_depth,)
    const double* leaf_value
    const double* points
    Py_ssize_t leaf_width, n_points, max_points


cdef inline Py_ssize_t lay_out_block(const ShapJob* job, Block* block, char* start, int width) noexcept nogil:
    """Lay out the arrays of `block` from `start`, and return their size in bytes."""
    cdef Py_ssize_t slot_vectors = job.n_slots * job.max_points * width
    block.values = <f64v*>start
    block.sums = block.values + job.n_features * width
    block.weight_or_mean = block.sums + job.n_sums * width
    block.log_derivative = block.weight_or_mean + slot_vectors
    block.integrand = block.log_derivative + (slot_vectors if job.interactions else 0)
    block.probability_delta = block.integrand + job.max_points * width
    block.on_path = <i64v*>(block.probability_delta + job.n_slots // 2 * width)
    block.known_probability = <double*>(block.on_path + job.n_slots * width)
    block.known_derivative = block.known_probability + job.n_slots // 2 * job.max_points
    block.path = <const Split**>(block.known_derivative + job.n_slots // 2 * job.max_points)
    return <char*>(block.path + job.n_slots // 2) - start


cdef inline Py_ssize_t get_pair_index(Py_ssize_t first, Py_ssize_t second) noexcept nogil:
    return max(first, second) * (max(first, second) + 1) // 2 + min(first, second)


cdef void lookup_codes(const Split* split, const double* x, int64_t* out, Py_ssize_t n_rows) noexcept nogil:
    """Set `out` to -1 where the category code `x` is in `split.bitset`, and to 0 elsewhere and for NaN."""
    cdef const uint8_t* bitset = split.bitset
    cdef double sentinel = split.n_codes
    cdef int64_t row, code
    for row in range(n_rows):
        code = <int64_t>(x[row] if x[row] < sentinel else sentinel)
        out[row] = -(bitset[code >> 3] >> (code & 7) & 1)


cdef inline void evaluate_split(Block* block, const Split* split, bint is_terminal, int width) noexcept nogil:
    """Compute the factors of the left probability of `split`. If `is_terminal`, both children are leaves."""
    cdef Py_ssize_t depth = split.slot >> 1, v, index
    cdef const f64v* x = block.values + split.feature * width
    cdef const i64v* parent_on_path = block.on_path + split.previous_slot * width
    cdef i64v* children = block.on_path + (2 * depth + 2) * width
    cdef f64v* delta = block.probability_delta + depth * width
    cdef int64_t missing_left = -<int64_t>split.missing_left
    cdef double threshold = split.threshold, fraction = split.left_cover_fraction, z = split.previous_fraction
    cdef double code
    cdef f64v t, scale
    cdef i64v[WIDE_VECTORS] goes_left, in_bitset
    cdef i64v left, right
    for v in range(width):
        goes_left[v] = compare_less_equal_f64(x[v], threshold)
        goes_left[v] |= ~compare_equal_f64(x[v], x[v]) & missing_left
    if split.bitset:
        lookup_codes(split, <const double*>x, <int64_t*>in_bitset, width * F64_LANES)
        for v in range(width):
            goes_left[v] |= in_bitset[v]
    else:
        for index in range(split.n_codes):
            code = split.codes[index]
            for v in range(width):
                goes_left[v] |= compare_equal_f64(x[v], code)
    for v in range(width):
        left = parent_on_path[v] & goes_left[v]
        right = parent_on_path[v] ^ left
        delta[v] = mask_lanes_f64(left, 1 - fraction) - mask_lanes_f64(right, fraction)
        if not is_terminal:
            children[v] = left
            children[width + v] = right
    for v in range((block.n_points + F64_LANES - 1) // F64_LANES):  # these lanes are points, not rows
        t = (<const f64v*>block.points)[v]
        scale = 1 / (t + z * (1 - t))
        (<f64v*>(block.known_probability + depth * block.max_points))[v] = t * scale
        (<f64v*>(block.known_derivative + depth * block.max_points))[v] = z * scale * scale


cdef inline void propagate_weights(
    Block* block, const Split* split, bint interactions, int width
) noexcept nogil:
    """Compute the path weight of each child of `split`, or the mean of a child that is a leaf."""
    cdef Py_ssize_t depth = split.slot >> 1, size = block.n_points * width, v, point, index
    cdef const f64v* path_weight = block.weight_or_mean + split.slot * size
    cdef const f64v* delta = block.probability_delta + depth * width
    cdef f64v* children = block.weight_or_mean + (2 * depth + 2) * size
    cdef f64v* log_derivative = block.log_derivative + (2 * depth + 2) * size
    cdef double fraction = split.left_cover_fraction, known, derivative
    cdef f64v left_probability, weight, left_derivative
    for point in range(block.n_points):
        known = block.known_probability[depth * block.max_points + point]
        derivative = block.known_derivative[depth * block.max_points + point]
        for v in range(width):
            index = point * width + v
            weight = path_weight[index]
            left_probability = fraction + delta[v] * known
            children[index] = weight * left_probability
            children[size + index] = weight * (1 - left_probability)
            if interactions:
                left_derivative = delta[v] * derivative
                log_derivative[index] = left_derivative / (left_probability + EPSILON)
                log_derivative[size + index] = left_derivative / ((left_probability - 1) - EPSILON)
    if split.left_is_leaf:
        fill_vectors(children, size, get_leaf_value(block, split.node + 1))
    elif split.right_is_leaf:
        fill_vectors(children + size, size, get_leaf_value(block, split.node + split.right))


cdef inline double get_leaf_value(const Block* block, Py_ssize_t node) noexcept nogil:
    return block.leaf_value[node * block.leaf_width]


cdef inline void fill_vectors(f64v* vectors, Py_ssize_t size, double value) noexcept nogil:
    cdef Py_ssize_t index
    for index in range(size * F64_LANES):
        (<double*>vectors)[index] = value


cdef inline void propagate_mean(
    Block* block, const Split* split, bint is_terminal, bint interactions, int width
) noexcept nogil:
    """Add the contribution of `split` to its group, and replace its path weight with its mean."""
    cdef Py_ssize_t depth = split.slot >> 1, size = block.n_points * width, v, point, index
    cdef f64v* weight_or_mean = block.weight_or_mean + split.slot * size
    cdef const f64v* children = block.weight_or_mean + (2 * depth + 2) * size
    cdef const f64v* delta = block.probability_delta + depth * width
    cdef Py_ssize_t sum_index = get_pair_index(split.group, split.group) if interactions else split.group
    cdef f64v* sums = block.sums + sum_index * width
    cdef f64v* integrand = block.integrand
    cdef double fraction = split.left_cover_fraction, known, derivative
    cdef double right_leaf, leaf_mean = 0, leaf_difference = 0
    cdef f64v[WIDE_VECTORS] contribution
    cdef f64v difference, term
    if is_terminal:
        right_leaf = get_leaf_value(block, split.node + 2)
        leaf_difference = get_leaf_value(block, split.node + 1) - right_leaf
        leaf_mean = right_leaf + fraction * leaf_difference
    fill_vectors(contribution, width, 0)
    for point in range(block.n_points):
        known = block.known_probability[depth * block.max_points + point]
        derivative = block.known_derivative[depth * block.max_points + point]
        for v in range(width):
            index = point * width + v
            if is_terminal:
                term = weight_or_mean[index] * (derivative * leaf_difference)
                weight_or_mean[index] = leaf_mean + delta[v] * (known * leaf_difference)
            else:
                difference = children[index] - children[size + index]
                term = weight_or_mean[index] * derivative * difference
                weight_or_mean[index] = children[size + index] + (fraction + delta[v] * known) * difference
            contribution[v] += term
            if interactions:
                integrand[index] = term * delta[v]
    for v in range(width):
        sums[v] += contribution[v] * delta[v]
    if interactions:
        accumulate_interactions(block, split, width)


cdef inline void accumulate_interactions(Block* block, const Split* split, int width) noexcept nogil:
    """Add the derivative of the contribution of `split` by the group of each of its ancestors."""
    cdef Py_ssize_t depth, point, v
    cdef const f64v* log_derivative
    cdef f64v* sums
    cdef f64v[WIDE_VECTORS] contribution
    for depth in range(split.slot >> 1):
        if block.path[depth].group == split.group:
            continue
        log_derivative = block.log_derivative + block.path[depth + 1].slot * block.n_points * width
        sums = block.sums + get_pair_index(block.path[depth].group, split.group) * width
        fill_vectors(contribution, width, 0)
        for point in range(block.n_points):
            for v in range(width):
                contribution[v] += block.integrand[point * width + v] * log_derivative[point * width + v]
        for v in range(width):
            sums[v] += contribution[v]


cdef inline void explain_tree(
    const ShapJob* job, Block* block, Py_ssize_t tree, bint interactions, int width
) noexcept nogil:
    cdef const Split* split = job.splits + job.split_offsets[tree]
    cdef const Split* end = job.splits + job.split_offsets[tree + 1]
    cdef Py_ssize_t point, depth, next_depth
    cdef double root_weight
    block.n_points = job.n_points[tree]
    block.points = job.rules + block.n_points * 2 * job.max_points
    block.leaf_value = job.leaf_value + job.output - job.tree_output[tree]
    for point in range(block.n_points):
        root_weight = block.points[job.max_points + point] * job.tree_weight[tree]
        fill_vectors(block.weight_or_mean + point * width, width, root_weight)
    while split < end:
        depth = split.slot >> 1
        block.path[depth] = split
        if split.left_is_leaf & split.right_is_leaf:
            evaluate_split(block, split, True, width)
            propagate_mean(block, split, True, interactions, width)
            next_depth = split[1].slot >> 1 if split + 1 < end else 0
            while depth > next_depth:
                depth -= 1
                propagate_mean(block, block.path[depth], False, interactions, width)
        else:
            evaluate_split(block, split, False, width)
            propagate_weights(block, split, interactions, width)
        split += 1


cdef void add_shap_values(
    const ShapJob* job, const double* sums, Py_ssize_t stride, double* out
) noexcept nogil:
    cdef Py_ssize_t group
    for group in range(job.n_groups):
        out[group * job.n_outputs] += sums[group * stride]


cdef void add_interaction_values(
    const ShapJob* job, const double* sums, Py_ssize_t stride, double* out
) noexcept nogil:
    """Add half of each pair's sum to both off-diagonal entries, and the remainder to the diagonal."""
    cdef Py_ssize_t column_stride = job.n_outputs, row_stride = job.n_groups * column_stride, first, second
    cdef double half
    for first in range(job.n_groups):
        for second in range(first):
            half = sums[get_pair_index(first, second) * stride] / 2
            if half != 0:  # in a wide table, most pairs share no path
                out[first * row_stride + second * column_stride] += half
                out[second * row_stride + first * column_stride] += half
                out[first * (row_stride + column_stride)] -= half
                out[second * (row_stride + column_stride)] -= half
        out[first * (row_stride + column_stride)] += sums[get_pair_index(first, first) * stride]


cdef inline void explain_block(
    const ShapJob* job, Py_ssize_t start, int thread, bint interactions, int width
) noexcept nogil:
    cdef Py_ssize_t lanes = width * F64_LANES, n_rows = min(lanes, job.n_rows - start), index
    cdef Py_ssize_t row_size = job.n_groups * (job.n_groups if interactions else 1) * job.n_outputs
    cdef double* out = job.out + start * row_size + job.output
    cdef Block block
    lay_out_block(job, &block, job.scratch + thread * job.scratch_bytes, width)
    block.leaf_width, block.max_points = job.leaf_width, job.max_points
    memset(block.values, 0, (job.n_features + job.n_sums) * width * sizeof(f64v))
    memset(block.on_path, 0xFF, width * sizeof(i64v))
    for index in range(job.n_features):
        memcpy(block.values + index * width, job.values + index * job.n_rows + start, n_rows * sizeof(double))
    for index in range(job.n_trees):
        explain_tree(job, &block, job.trees[index], interactions, width)
    for index in range(n_rows):
        if interactions:
            add_interaction_values(job, <double*>block.sums + index, lanes, out + index * row_size)
        else:
            add_shap_values(job, <double*>block.sums + index, lanes, out + index * row_size)


cdef void run_shap_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef const ShapJob* job = <const ShapJob*>context
    cdef Py_ssize_t n_wide = min(index, job.n_wide_blocks)
    cdef Py_ssize_t start = (n_wide * WIDE_VECTORS + index - n_wide) * F64_LANES
    # Constant arguments specialize each inlined call.
    if index < job.n_wide_blocks and job.interactions:
        explain_block(job, start, thread, True, WIDE_VECTORS)
    elif index < job.n_wide_blocks:
        explain_block(job, start, thread, False, WIDE_VECTORS)
    elif job.interactions:
        explain_block(job, start, thread, True, 1)
    else:
        explain_block(job, start, thread, False, 1)


@cache
def compute_gauss_legendre_rule(n_points):
    """Return the positions and weights of the `n_points`-point rule on [0, 1]."""
    positions, weights = np.polynomial.legendre.leggauss(n_points)
    return (positions + 1) / 2, weights / 2


cdef class TreeShapKernel:
    """Computes SHAP values and SHAP interaction values.

    forest : validated TreeArrays whose categorical splits have a threshold below every category code
    feature_groups : int32 (n_features,); each feature's group, in `[0, n_groups)`
    """

    cdef ShapJob job
    cdef list arrays
    cdef readonly object value_costs, interaction_costs  # relative cost per tree
    cdef readonly Py_ssize_t interaction_scratch_bytes  # minimum scratch bytes per thread for interactions

    def __cinit__(self, forest, const int32_t[::1] feature_groups, Py_ssize_t n_groups):
        is_split = forest.feature >= 0
        split_offsets = np.concatenate([[0], np.cumsum(is_split)])[forest.tree_offsets]
        splits = np.zeros(split_offsets[len(split_offsets) - 1] * sizeof(Split), np.uint8)
        depth, max_path_groups = np.zeros((2, len(forest.tree_output)), np.int32)
        pack_splits(forest, feature_groups, <Split*>get_address(splits), depth, max_path_groups)
        self.arrays = [forest.category_codes, attach_categories(forest, <Split*>get_address(splits))]
        n_points = (max_path_groups + 1) // 2
        self.value_costs = np.diff(split_offsets) * (n_points + 1.0)
        self.interaction_costs = self.value_costs * (2 + depth / 4)
        self.interaction_scratch_bytes = get_pair_index(n_groups, 0) * sizeof(f64v)
        self.job.max_points = -(-n_points.max(initial=1) // F64_LANES) * F64_LANES
        self.job.n_slots = 2 * depth.max(initial=0) + 2
        self.job.n_features = len(feature_groups)
        self.job.n_groups = n_groups
        self.job.leaf_width = forest.value.shape[1]
        rules = np.ones((self.job.max_points + 1, 2, self.job.max_points))
        for count in np.unique(n_points[n_points > 0]).tolist():
            rules[count, :, :count] = compute_gauss_legendre_rule(count)
        self.job.splits = <const Split*>self._retain_array(splits, np.uint8)
        self.job.split_offsets = <const int64_t*>self._retain_array(split_offsets, np.int64)
        self.job.n_points = <const int32_t*>self._retain_array(n_points, np.int32)
        self.job.rules = <const double*>self._retain_array(rules, np.float64)
        self.job.tree_weight = <const double*>self._retain_array(forest.tree_weight, np.float64)
        self.job.tree_output = <const int32_t*>self._retain_array(forest.tree_output, np.int32)
        self.job.leaf_value = <const double*>self._retain_array(forest.value, np.float64)

    cdef const void* _retain_array(self, array, dtype) except NULL:
        array = np.ascontiguousarray(array, dtype)
        self.arrays.append(array)
        return get_address(array)

    def add_contributions(
        self, const double[:, ::1] values, const int64_t[::1] trees, Py_ssize_t output, out, double cost,
        ThreadPool thread_pool,
    ):
        """Add the contributions of `trees` to column `output` of `out`.

        values : float64 (n_features, n_rows)
        trees : int64 (n_trees,); indices of trees that add to `output`
        out : C-contiguous float64 (n_rows, n_groups, n_outputs), or (n_rows, n_groups, n_groups, n_outputs)
            for interactions; updated in place
        cost : the sum over `trees` of `value_costs` or `interaction_costs`
        """
        cdef ShapJob job = self.job
        cdef Block block
        cdef double[::1] flat_out = out.reshape(-1)
        job.interactions = out.ndim == 4
        job.n_outputs = out.shape[out.ndim - 1]
        job.n_rows = values.shape[1]
        job.n_sums = get_pair_index(job.n_groups, 0) if job.interactions else job.n_groups
        job.values, job.out = &values[0, 0], &flat_out[0]
        job.trees, job.n_trees, job.output = &trees[0], len(trees), output
        job.n_wide_blocks = job.n_rows // (WIDE_VECTORS * F64_LANES)
        cdef Py_ssize_t wide_bytes = lay_out_block(&job, &block, NULL, WIDE_VECTORS)
        if job.n_wide_blocks < thread_pool.size or wide_bytes > MAX_WIDE_SCRATCH_BYTES:
            job.n_wide_blocks = 0
        cdef Py_ssize_t n_vectors = (job.n_rows + F64_LANES - 1) // F64_LANES
        cdef Py_ssize_t n_tasks = n_vectors - job.n_wide_blocks * (WIDE_VECTORS - 1)
        job.scratch_bytes = round_up_to_cache_line(
            wide_bytes if job.n_wide_blocks else lay_out_block(&job, &block, NULL, 1)
        )
        if job.scratch_bytes * thread_pool.size > MAX_SCRATCH_BYTES:
            thread_pool = ThreadPool(1)
        cdef uint8_t[::1] arena = np.empty(job.scratch_bytes * thread_pool.size + CACHE_LINE_BYTES, np.uint8)
        job.scratch = <char*>align_to_cache_line(&arena[0])
        with nogil:
            thread_pool.parallel_for(run_shap_task, &job, n_tasks, 2 * n_vectors * cost)
