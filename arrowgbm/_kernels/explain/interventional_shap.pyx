"""Exact interventional SHAP values (Lundberg et al., 2020), computed per leaf on distinct decision patterns.

The players are groups of features. A coalition takes its groups from the explained row x and the others from
a background row z. At a leaf, a row's *pattern* has one bit per group on the path, set if the row fails any
of that group's splits. The mixed row reaches the leaf if and only if the p groups that z fails come from x,
and the q groups that x fails come from z. No coalition does if the patterns overlap. Otherwise

    a group that z fails gains   value * (p - 1)! q! / (p + q)!
    a group that x fails loses   value * p! (q - 1)! / (p + q)!

    path          A <= 1   B > 0   C <= 5
    pattern of x    0        1       0       q = 1
    pattern of z    1        0       0       p = 1      A gains value / 2, and B loses value / 2

Rows with equal patterns have equal results, so each side is first reduced to its distinct patterns. A leaf
then costs O(n_rows + n_background), plus the pairs of distinct patterns, in place of their product.

Limits: at most 63 groups on one path. A row's result does not depend on the other explained rows, the thread
count or the instruction set.
"""

cimport cython
from libc.math cimport isfinite
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memset

from arrowgbm._kernels.explain.tree_view cimport TreeView, node_goes_left
from arrowgbm._kernels.runtime.intrinsics cimport F64_LANES, count_set_bits, f64v
from arrowgbm._kernels.runtime.memory cimport CACHE_LINE_BYTES, align_to_cache_line, allocate_from_arena
from arrowgbm._kernels.runtime.thread_pool cimport ThreadPool

from math import comb

import numpy as np

cdef enum:
    MAX_PATH_GROUPS = 63  # a linear term may need one further bit
    CACHE_BITS = 12
    MAX_TASK_ROWS = 2048  # more rows share more patterns; fewer keep a task's sums in cache
    MIN_TASK_ROWS = 64
    MAX_TABLE_CODES = 1024

BLOCK_ROWS = MAX_TASK_ROWS

# SHAPLEY_WEIGHTS[p + 1, q + 1] = p! q! / (p + q + 1)!, and 0 for p = -1 or q = -1.
cdef double[:, ::1] SHAPLEY_WEIGHTS = np.pad(
    [[1 / ((p + q + 1) * comb(p + q, p)) for q in range(65)] for p in range(65)], (1, 0)
)
# Row b has the bits of b as lanes of 0 and 1.
cdef double[:, ::1] BIT_LANES = (np.arange(1 << F64_LANES)[:, None] >> np.arange(F64_LANES) & 1) * 1.0

cdef struct CacheEntry:
    uint64_t pattern
    int64_t index  # counts up over all leaves, so that the entries of earlier leaves need no clearing

# The explained rows of one task, or the background.
cdef struct RowSet:
    const double* values  # feature f starts at f * stride
    Py_ssize_t n_rows, stride, n_distinct
    uint64_t* patterns  # (max_depth + 1, n_rows): a stack, one level for each left turn
    uint64_t* distinct  # (n_rows,): the current leaf's distinct patterns
    int32_t* distinct_index  # (n_rows,): each row's index in `distinct`
    double* factors  # (n_rows,): each row's value of the current linear term

cdef struct Worker:
    RowSet rows, background
    CacheEntry* cache  # (1 << CACHE_BITS,)
    int64_t cache_start  # smaller indices are stale
    double* weights  # (n_background,): by distinct background pattern
    int32_t* matches  # (n_background,): the distinct background patterns that one pattern does not overlap
    double* gains  # (n_background,): by match
    f64v* table  # (n_rows, n_vectors): by distinct pattern, the contribution to each bit's group
    f64v* sums  # (n_rows, n_vectors): by row and bit, until the traversal leaves the bit's subtree
    double* out  # the current output's (n_groups, stride) array, from the task's first row
    Py_ssize_t root, value_index
    double scale
    int32_t[MAX_PATH_GROUPS + 1] path_groups  # by bit


cdef void find_distinct(Worker* worker, RowSet* rows, Py_ssize_t level, int n_bits) noexcept nogil:
    """Set `distinct` and `distinct_index`. Beyond CACHE_BITS, a collision may list a pattern twice."""
    cdef const uint64_t* patterns = rows.patterns + level * rows.n_rows
    cdef uint64_t multiplier = 0x9E3779B97F4A7C15ULL if n_bits > CACHE_BITS else 1ULL << (64 - CACHE_BITS)
    cdef int64_t start = worker.cache_start, count = 0
    cdef Py_ssize_t row
    cdef CacheEntry* entry
    for row in range(rows.n_rows):
        entry = worker.cache + (patterns[row] * multiplier >> (64 - CACHE_BITS))
        if (entry.index < start) | (entry.pattern != patterns[row]):
            entry.pattern = rows.distinct[count] = patterns[row]
            entry.index = start + count
            count += 1
        rows.distinct_index[row] = entry.index - start
    rows.n_distinct = count
    worker.cache_start += count


cdef inline void fill_table_row(
    Worker* worker, uint64_t pattern, uint64_t background_bit, Py_ssize_t n_vectors, f64v* out
) noexcept nogil:
    """Write the contributions to a row with `pattern`, summed over the background."""
    cdef const uint64_t* distinct = worker.background.distinct
    cdef const f64v* lanes = <const f64v*>&BIT_LANES[0, 0]
    cdef Py_ssize_t index, vector, p, q = count_set_bits(pattern), n_matches = 0
    cdef uint64_t bits, lane_mask = (1 << F64_LANES) - 1
    cdef double loss = 0, weight
    cdef f64v total
    for index in range(worker.background.n_distinct):
        worker.matches[n_matches] = index
        n_matches += (distinct[index] | background_bit) & pattern == 0
    for index in range(n_matches):
        weight = worker.weights[worker.matches[index]]
        p = count_set_bits(distinct[worker.matches[index]] | background_bit)
        worker.gains[index] = weight * SHAPLEY_WEIGHTS[p, q + 1]
        loss -= weight * SHAPLEY_WEIGHTS[p + 1, q]
    for vector in range(n_vectors):
        total = lanes[pattern >> vector * F64_LANES & lane_mask] * loss
        for index in range(n_matches):
            bits = (distinct[worker.matches[index]] | background_bit) >> vector * F64_LANES
            total += lanes[bits & lane_mask] * worker.gains[index]
        out[vector] = total


@cython.final
cdef class InterventionalShapKernel(TreeView):
    """Computes SHAP values against a background. An instance is not thread-safe.

    feature_groups : int32 (n_features,); each feature's group
    background : float64 (n_features, n_background), with at least one row
    """

    cdef const int64_t[::1] trees
    cdef const int32_t[::1] feature_groups
    cdef const double[:, ::1] background, values
    cdef double[:, :, ::1] out
    cdef Py_ssize_t max_depth, n_vectors, task_rows, scratch_bytes
    cdef uint8_t* scratch
    cdef readonly object is_supported  # bool (n_trees,): whether no path has too many groups

    def __cinit__(self, forest, feature_groups, background):
        self.feature_groups, self.background = feature_groups, background
        cdef int32_t[::1] group_uses = np.zeros(np.max(feature_groups, initial=0) + 1, np.int32)
        roots = forest.tree_offsets[: len(self.tree_output)]
        path_groups = np.array(
            [self._count_path_groups(root, root, 0, &group_uses[0]) for root in roots], int
        )
        self.is_supported = path_groups <= MAX_PATH_GROUPS
        cdef Py_ssize_t max_groups = path_groups[self.is_supported].max(initial=0)
        self.n_vectors = (max_groups + self.has_terms + F64_LANES - 1) // F64_LANES

    cdef Py_ssize_t _count_path_groups(
        self, Py_ssize_t root, Py_ssize_t node, Py_ssize_t depth, int32_t* group_uses
    ) noexcept:
        """Return the most new groups on a path from `node`, and update `max_depth`."""
        self.max_depth = max(self.max_depth, depth)
        if self.feature[node] < 0:
            return 0
        cdef int32_t* uses = group_uses + self.feature_groups[self.feature[node]]
        uses[0] += 1
        cdef Py_ssize_t left = self._count_path_groups(root, node + 1, depth + 1, group_uses)
        cdef Py_ssize_t right = self._count_path_groups(root, root + self.right[node], depth, group_uses)
        uses[0] -= 1
        return max(left, right) + (uses[0] == 0)

    def add_contributions(self, values, trees, out, ThreadPool thread_pool):
        """Add the contributions of `trees`, which are supported, to `out`.

        values : float64 (n_features, n_rows)
        trees : int64 (n_trees,)
        out : float64 (n_outputs, n_groups, n_rows), updated in place
        """
        if len(values) == 0:  # no tree has a split
            return
        self.values, self.trees, self.out = values, trees, out
        cdef Py_ssize_t n_rows = self.out.shape[2]
        cdef Py_ssize_t n_tasks = thread_pool.size * (1 + (n_rows - 1) // (thread_pool.size * MAX_TASK_ROWS))
        self.task_rows = max((n_rows + n_tasks - 1) // n_tasks, MIN_TASK_ROWS)
        n_tasks = (n_rows + self.task_rows - 1) // self.task_rows
        cdef Worker worker
        self.scratch_bytes = self._lay_out_worker(&worker, NULL)
        cdef uint8_t[::1] arena = np.empty(self.scratch_bytes * thread_pool.size + CACHE_LINE_BYTES, np.uint8)
        self.scratch = align_to_cache_line(&arena[0])
        cdef double cost_ns = 3.0 * n_rows * np.diff(self.tree_offsets)[trees].sum()
        with nogil:
            thread_pool.parallel_for(run_task, <void*>self, n_tasks, cost_ns)

    cdef Py_ssize_t _lay_out_worker(self, Worker* worker, void* arena) noexcept nogil:
        """Allocate the arrays of `worker` from `arena`, and return their size in bytes."""
        cdef Py_ssize_t size = 0, n_background = self.background.shape[1], n_rows, index
        cdef RowSet* rows
        for index in range(2):
            rows = &worker.background if index else &worker.rows
            n_rows = n_background if index else self.task_rows
            rows.patterns = <uint64_t*>allocate_from_arena(arena, &size, 8 * n_rows * (self.max_depth + 1))
            rows.distinct = <uint64_t*>allocate_from_arena(arena, &size, 8 * n_rows)
            rows.distinct_index = <int32_t*>allocate_from_arena(arena, &size, 4 * n_rows)
            rows.factors = <double*>allocate_from_arena(arena, &size, 8 * n_rows)
        worker.cache = <CacheEntry*>allocate_from_arena(arena, &size, sizeof(CacheEntry) << CACHE_BITS)
        worker.weights = <double*>allocate_from_arena(arena, &size, 8 * n_background)
        worker.matches = <int32_t*>allocate_from_arena(arena, &size, 4 * n_background)
        worker.gains = <double*>allocate_from_arena(arena, &size, 8 * n_background)
        cdef Py_ssize_t table_bytes = sizeof(f64v) * self.task_rows * self.n_vectors
        worker.table = <f64v*>allocate_from_arena(arena, &size, table_bytes)
        worker.sums = <f64v*>allocate_from_arena(arena, &size, table_bytes)
        return size

    cdef void _explain_rows(self, Py_ssize_t task, int thread) noexcept nogil:
        cdef Worker worker
        cdef Py_ssize_t index, tree, k, start = task * self.task_rows
        self._lay_out_worker(&worker, self.scratch + thread * self.scratch_bytes)
        worker.rows.values, worker.rows.stride = &self.values[0, start], self.values.shape[1]
        worker.rows.n_rows = min(self.task_rows, self.out.shape[2] - start)
        worker.background.values = &self.background[0, 0]
        worker.background.n_rows = worker.background.stride = self.background.shape[1]
        worker.cache_start = 1
        memset(worker.cache, 0, sizeof(CacheEntry) << CACHE_BITS)
        memset(worker.sums, 0, sizeof(f64v) * worker.rows.n_rows * self.n_vectors)
        for index in range(self.trees.shape[0]):
            tree = self.trees[index]
            worker.root = self.tree_offsets[tree]
            worker.scale = self.tree_weight[tree] / worker.background.n_rows
            for k in range(self.leaf_value.shape[1]):
                worker.value_index, worker.out = k, &self.out[self.tree_output[tree] + k, 0, start]
                memset(worker.rows.patterns, 0, 8 * worker.rows.n_rows)
                memset(worker.background.patterns, 0, 8 * worker.background.n_rows)
                self._visit_node(&worker, worker.root, 0, 0)

    cdef void _visit_node(self, Worker* worker, Py_ssize_t node, Py_ssize_t level, int n_bits) noexcept nogil:
        """Attribute the subtree of `node`, whose patterns of `n_bits` bits are at `level` of the stacks."""
        if self.feature[node] < 0:
            self._attribute_leaf(worker, node, level, n_bits)
            return
        cdef int bit = self._assign_bit(worker, self.feature[node], n_bits)
        self._split_patterns(&worker.rows, node, level, 1ULL << bit)
        self._split_patterns(&worker.background, node, level, 1ULL << bit)
        self._visit_node(worker, node + 1, level + 1, max(n_bits, bit + 1))
        self._visit_node(worker, worker.root + self.right[node], level, max(n_bits, bit + 1))
        if bit == n_bits:
            self._flush_bit(worker, bit)

    cdef inline int _assign_bit(self, Worker* worker, Py_ssize_t feature, int n_bits) noexcept nogil:
        """Return the bit of the feature's group, which is `n_bits` if the group is new to the path."""
        cdef int bit = 0
        worker.path_groups[n_bits] = self.feature_groups[feature]
        while worker.path_groups[bit] != worker.path_groups[n_bits]:
            bit += 1
        return bit

    cdef void _flush_bit(self, Worker* worker, int bit) noexcept nogil:
        cdef double* out = worker.out + worker.path_groups[bit] * self.out.shape[2]
        cdef double* sums = <double*>worker.sums + bit
        cdef Py_ssize_t row, stride = self.n_vectors * F64_LANES
        for row in range(worker.rows.n_rows):
            out[row] += sums[row * stride]
            sums[row * stride] = 0

    cdef void _split_patterns(
        self, RowSet* rows, Py_ssize_t node, Py_ssize_t level, uint64_t bit
    ) noexcept nogil:
        """Write the left child's patterns at `level + 1`, and the right child's over those at `level`."""
        cdef Py_ssize_t row, index, n_rows = rows.n_rows
        cdef const double* x = rows.values + self.feature[node] * rows.stride
        cdef uint64_t* right = rows.patterns + level * n_rows
        cdef uint64_t* left = right + n_rows
        cdef Py_ssize_t first = self.code_offsets[node], end = self.code_offsets[node + 1]
        cdef double threshold = self.threshold[node], end_code = self.codes[end - 1] + 1.0 if end else 0
        cdef uint64_t missing_bit = bit if self.missing_left[node] else 0
        cdef uint8_t[MAX_TABLE_CODES + 1] is_left
        # First `left` holds `bit` for the rows that go left.
        if first == end:
            for row in range(n_rows):
                left[row] = -<uint64_t>(x[row] <= threshold) & bit
                left[row] |= -<uint64_t>(x[row] != x[row]) & missing_bit
        elif end_code <= MAX_TABLE_CODES:
            memset(is_left, 0, <Py_ssize_t>end_code + 1)
            for index in range(first, end):
                is_left[self.codes[index]] = 1
            for row in range(n_rows):
                index = <Py_ssize_t>(x[row] if x[row] < end_code else end_code)
                left[row] = (is_left[index] * bit) | (-<uint64_t>(x[row] != x[row]) & missing_bit)
        else:
            for row in range(n_rows):
                left[row] = node_goes_left(self, node, x[row]) * bit
        for row in range(n_rows):
            left[row], right[row] = right[row] | (left[row] ^ bit), right[row] | left[row]

    cdef void _attribute_leaf(
        self, Worker* worker, Py_ssize_t node, Py_ssize_t level, int n_bits
    ) noexcept nogil:
        cdef Py_ssize_t term
        cdef int bit
        cdef double slope
        find_distinct(worker, &worker.rows, level, n_bits)
        find_distinct(worker, &worker.background, level, n_bits)
        self._add_game(worker, self.leaf_value[node, worker.value_index], n_bits, 0, 0)
        if not self.has_terms:
            return
        # A term is the sum of two games: one needs its group from x, and the other from z.
        for term in range(self.term_offsets[node], self.term_offsets[node + 1]):
            bit = self._assign_bit(worker, self.term_feature[term], n_bits)
            slope = self.slope[term, worker.value_index]
            self._evaluate_term(&worker.rows, term)
            self._evaluate_term(&worker.background, term)
            self._add_game(worker, slope, n_bits + 1, 0, 1ULL << bit)
            self._add_game(worker, slope, n_bits + 1, 1ULL << bit, 0)
            if bit == n_bits:
                self._flush_bit(worker, bit)

    cdef void _evaluate_term(self, RowSet* rows, Py_ssize_t term) noexcept nogil:
        cdef const double* x = rows.values + self.term_feature[term] * rows.stride
        cdef Py_ssize_t row
        for row in range(rows.n_rows):
            rows.factors[row] = x[row] - self.centre[term] if isfinite(x[row]) else 0

    cdef inline void _add_game(
        self, Worker* worker, double value, int n_bits, uint64_t row_bit, uint64_t background_bit
    ) noexcept nogil:
        """Add the Shapley values of reaching the current leaf, times `value`, to `sums`.

        A bit is added to all patterns of its side, and the game is then scaled by the other side's `factors`.
        """
        cdef RowSet rows = worker.rows, background = worker.background
        cdef Py_ssize_t n_vectors = (n_bits + F64_LANES - 1) // F64_LANES, stride = self.n_vectors
        cdef Py_ssize_t index, vector
        cdef f64v* sums = worker.sums
        cdef f64v* table = worker.table
        cdef const f64v* contributions
        memset(worker.weights, 0, 8 * background.n_distinct)
        for index in range(background.n_rows):
            worker.weights[background.distinct_index[index]] += background.factors[index] if row_bit else 1
        for index in range(background.n_distinct):
            worker.weights[index] *= value * worker.scale
        for index in range(rows.n_distinct):
            fill_table_row(
                worker, rows.distinct[index] | row_bit, background_bit, n_vectors, table + index * stride
            )
        for index in range(rows.n_rows):
            contributions = table + rows.distinct_index[index] * stride
            for vector in range(n_vectors):
                if background_bit:
                    sums[index * stride + vector] += contributions[vector] * rows.factors[index]
                else:
                    sums[index * stride + vector] += contributions[vector]


cdef void run_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    (<InterventionalShapKernel>context)._explain_rows(task, thread)
