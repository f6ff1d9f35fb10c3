"""Exact interventional SHAP values for trees whose features depend on several players, such as a / b.

Such a feature takes a new value when a comes from the explained row x and b from a background row z, so the
patterns of interventional_shap.pyx do not determine the leaf. This kernel enumerates coalitions by recursion
(Lundberg et al., 2020), for one x and 128 background rows at a time, which are the bits of a mask.

A player is free until a split's outcome depends on it. The rows for which it does are then followed twice,
with the player taken from x and from z. A leaf that is reached with p players from x and q from z gives each
of the former value * (p - 1)! q! / (p + q)!, and takes value * p! (q - 1)! / (p + q)! from the latter.

    split a / b <= 1     a, b from   z, z   x, z   z, x   x, x
    goes left, rows 1-3              101    111    100    111    row 1 goes left, with a and b still free;
                                                                 rows 2 and 3 are followed for both sides of b

The cost is proportional to the background's size. A row's result does not depend on the other explained rows,
the thread count or the instruction set.
"""

cimport cython
from libc.math cimport isfinite
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport free as free_memory
from libc.string cimport memset

from arrowgbm._kernels.explain.tree_view cimport TreeView, node_goes_left
from arrowgbm._kernels.runtime.intrinsics cimport count_set_bits, count_trailing_zeros
from arrowgbm._kernels.runtime.memory cimport Buffer, reserve
from arrowgbm._kernels.runtime.thread_pool cimport ThreadPool

import numpy as np

cdef extern from *:
    ctypedef uint64_t RowMask "unsigned __int128"

cdef enum:
    MASK_BITS = 128
    MAX_PLAYERS = 4  # per feature
    MAX_ASSIGNMENTS = 1 << MAX_PLAYERS  # bit j of an assignment is set if the feature's player j is from x

MAX_FEATURE_PLAYERS, BACKGROUND_ROWS = MAX_PLAYERS, MASK_BITS

cdef enum:  # a player's side
    FREE
    FROM_X
    FROM_Z

cdef struct Coalition:
    int n_from_x, n_from_z
    double weight  # p! q! / (p + q)!

# What a subtree's leaves give to each player that its coalition takes from x, and take from each from z.
cdef struct Credit:
    double gain, loss

cdef struct Worker:
    Py_ssize_t row, root, value_index, output
    double scale
    uint8_t* sides  # (n_players,)
    RowMask* left_masks  # (max_nodes, MAX_ASSIGNMENTS): by node of the current tree
    uint8_t* is_evaluated  # (max_nodes,): whether a node's masks are set


@cython.final
cdef class CoalitionShapKernel(TreeView):
    """An instance is not thread-safe.

    trees : int64 (n_trees,); the trees to explain
    players : int32 (n_features, MAX_FEATURE_PLAYERS); each feature's distinct players, padded with -1
    mixed_offsets : int64 (n_features,); see `add_contributions`
    """

    cdef const int64_t[::1] trees, mixed_offsets
    cdef const int32_t[::1] player_counts
    cdef const int32_t[:, ::1] players
    cdef const double[::1] reciprocals
    cdef const double[:, ::1] background, values
    cdef const double[:, :, ::1] mixed
    cdef double[:, :, ::1] out
    cdef Buffer background_buffer, left_buffer
    cdef RowMask* background_masks  # (n_nodes,)
    cdef RowMask* left_masks  # each thread's Worker.left_masks
    cdef uint8_t[:, ::1] flags
    cdef Py_ssize_t max_nodes
    cdef double scale

    def __cinit__(self, forest, trees, players, mixed_offsets):
        self.trees, self.players, self.mixed_offsets = trees, players, mixed_offsets
        self.player_counts = (players >= 0).sum(axis=1, dtype=np.int32)
        self.max_nodes = np.diff(forest.tree_offsets)[trees].max(initial=1)
        self.reciprocals = np.append(0, 1 / np.arange(1, players.max(initial=0) + 3))
        cdef Py_ssize_t n_nodes = len(self.feature)
        self.background_masks = <RowMask*>reserve(&self.background_buffer, n_nodes * sizeof(RowMask))

    def __dealloc__(self):
        free_memory(self.background_buffer.data)
        free_memory(self.left_buffer.data)

    def set_background(self, background):
        """background : float64 (n_features, n_background), with 1 to BACKGROUND_ROWS rows"""
        self.background = background
        cdef Py_ssize_t tree, node, feature
        for tree in self.trees:
            for node in range(self.tree_offsets[tree], self.tree_offsets[tree + 1]):
                feature = self.feature[node]
                if feature >= 0:
                    self.background_masks[node] = self._evaluate(node, &self.background[feature, 0])

    def add_contributions(self, values, mixed, double scale, out, ThreadPool thread_pool):
        """Add `scale` times the sum over the background of each row's SHAP values to `out`.

        values : float64 (n_features, n_rows)
        mixed : float64 (n_mixed, n_rows, n_background); a feature f of k players has its values for the
            assignments 1 to 2 ** k - 2 from `mixed_offsets[f]` on
        out : float64 (n_rows, n_players, n_outputs), updated in place
        """
        self.values, self.mixed, self.scale, self.out = values, mixed, scale, out
        cdef Py_ssize_t n_masks = thread_pool.size * self.max_nodes * MAX_ASSIGNMENTS
        self.left_masks = <RowMask*>reserve(&self.left_buffer, n_masks * sizeof(RowMask))
        self.flags = np.zeros((thread_pool.size, out.shape[1] + self.max_nodes + 64), np.uint8)
        cdef Py_ssize_t n_rows = len(out)
        cdef double cost_ns = 20.0 * n_rows * len(self.trees) * self.max_nodes
        with nogil:
            thread_pool.parallel_for(run_task, <void*>self, n_rows, cost_ns)

    cdef void _explain_row(self, Py_ssize_t row, int thread) noexcept nogil:
        cdef Worker worker
        cdef Py_ssize_t index, tree, k
        cdef RowMask all_rows = ~(<RowMask>0) >> (MASK_BITS - self.background.shape[1])
        cdef Coalition empty = Coalition(n_from_x=0, n_from_z=0, weight=1)
        worker.row, worker.sides = row, &self.flags[thread, 0]
        worker.left_masks = self.left_masks + thread * self.max_nodes * MAX_ASSIGNMENTS
        worker.is_evaluated = worker.sides + self.out.shape[1]
        for index in range(self.trees.shape[0]):
            tree = self.trees[index]
            worker.root, worker.scale = self.tree_offsets[tree], self.scale * self.tree_weight[tree]
            memset(worker.is_evaluated, 0, self.tree_offsets[tree + 1] - worker.root)
            for k in range(self.leaf_value.shape[1]):
                worker.value_index, worker.output = k, self.tree_output[tree] + k
                self._visit_node(&worker, worker.root, all_rows, empty)

    cdef RowMask _evaluate(self, Py_ssize_t node, const double* x) noexcept nogil:
        """Return the mask of the values, one per background row, that go left."""
        cdef Py_ssize_t n_rows = self.background.shape[1]
        cdef RowMask high = self._evaluate_word(node, x + 64, n_rows - 64) if n_rows > 64 else 0
        return high << 64 | self._evaluate_word(node, x, min(n_rows, 64))

    cdef uint64_t _evaluate_word(self, Py_ssize_t node, const double* x, uint64_t n_rows) noexcept nogil:
        cdef double threshold = self.threshold[node]
        cdef uint64_t row, mask = 0
        if self.code_offsets[node] < self.code_offsets[node + 1]:
            for row in range(n_rows):
                mask |= <uint64_t>node_goes_left(self, node, x[row]) << row
            return mask
        if self.missing_left[node]:  # a comparison with NaN is false
            for row in range(n_rows):
                mask |= <uint64_t>(x[row] > threshold) << row
            return ~mask
        for row in range(n_rows):
            mask |= <uint64_t>(x[row] <= threshold) << row
        return mask

    cdef inline const RowMask* _get_left_masks(self, Worker* worker, Py_ssize_t node) noexcept nogil:
        """Return, by assignment, the background rows for which the mixed row goes left."""
        cdef RowMask* masks = worker.left_masks + (node - worker.root) * MAX_ASSIGNMENTS
        if not worker.is_evaluated[node - worker.root]:
            worker.is_evaluated[node - worker.root] = True
            self._fill_left_masks(worker, node, masks)
        return masks

    cdef void _fill_left_masks(self, Worker* worker, Py_ssize_t node, RowMask* masks) noexcept nogil:
        cdef Py_ssize_t feature = self.feature[node], assignment
        cdef Py_ssize_t last = (1 << self.player_counts[feature]) - 1, offset = self.mixed_offsets[feature]
        masks[0] = self.background_masks[node]
        for assignment in range(1, last):
            masks[assignment] = self._evaluate(node, &self.mixed[offset + assignment - 1, worker.row, 0])
        masks[last] = -<RowMask>node_goes_left(self, node, self.values[feature, worker.row])

    cdef inline Credit _visit_node(
        self, Worker* worker, Py_ssize_t node, RowMask rows, Coalition coalition
    ) noexcept nogil:
        cdef Py_ssize_t feature = self.feature[node]
        if feature < 0:
            return self._credit_leaf(worker, node, rows, coalition)
        if self.player_counts[feature] == 1:
            return self._visit_simple_split(worker, node, rows, coalition)
        return self._visit_joint_split(worker, node, rows, coalition)

    cdef Credit _visit_simple_split(
        self, Worker* worker, Py_ssize_t node, RowMask rows, Coalition coalition
    ) noexcept nogil:
        """The case of one player, in which the rows that disagree with x all go to the same child."""
        cdef const RowMask* masks = self._get_left_masks(worker, node)
        cdef int player = self.players[self.feature[node], 0], side = worker.sides[player]
        cdef Py_ssize_t right = worker.root + self.right[node]
        cdef Py_ssize_t x_child = node + 1 if masks[1] else right, z_child = node + 1 + right - x_child
        cdef RowMask disagreeing = 0 if side == FROM_X else rows & (masks[0] ^ masks[1])
        cdef Credit credit, total = Credit(gain=0, loss=0)
        if rows != disagreeing:
            total = self._visit_node(worker, x_child, rows ^ disagreeing, coalition)
        if not disagreeing:
            return total
        if side == FROM_Z:
            add_credit(&total, self._visit_node(worker, z_child, disagreeing, coalition))
            return total
        worker.sides[player] = FROM_X
        credit = self._visit_node(worker, x_child, disagreeing, self._extend(coalition, FROM_X))
        self._credit_player(worker, player, credit, &total)
        worker.sides[player] = FROM_Z
        credit = self._visit_node(worker, z_child, disagreeing, self._extend(coalition, FROM_Z))
        self._credit_player(worker, player, credit, &total)
        worker.sides[player] = FREE
        return total

    cdef Credit _visit_joint_split(
        self, Worker* worker, Py_ssize_t node, RowMask rows, Coalition coalition
    ) noexcept nogil:
        cdef const RowMask* masks = self._get_left_masks(worker, node)
        cdef const int32_t* players = &self.players[self.feature[node], 0]
        cdef int index, from_x = 0, free = 0
        for index in range(self.player_counts[self.feature[node]]):
            free |= (worker.sides[players[index]] == FREE) << index
            from_x |= (worker.sides[players[index]] == FROM_X) << index
        return self._assign_players(worker, node, masks + from_x, free, rows, coalition)

    cdef Credit _assign_players(
        self, Worker* worker, Py_ssize_t node, const RowMask* masks, int free, RowMask rows,
        Coalition coalition,
    ) noexcept nogil:
        """`masks[subset]` is the outcome if that subset of the `free` players is taken from x."""
        cdef RowMask always_left = masks[0], ever_left = masks[0]
        cdef int subset = free, side
        while subset:
            always_left &= masks[subset]
            ever_left |= masks[subset]
            subset = (subset - 1) & free
        cdef Credit credit, total = Credit(gain=0, loss=0)
        cdef Py_ssize_t right = worker.root + self.right[node]
        if rows & always_left:
            total = self._visit_node(worker, node + 1, rows & always_left, coalition)
        if rows & ~ever_left:
            add_credit(&total, self._visit_node(worker, right, rows & ~ever_left, coalition))
        rows &= ever_left & ~always_left
        if not rows:
            return total
        cdef int bit = free & -free, player = self.players[self.feature[node], count_trailing_zeros(bit)]
        for side in range(FROM_X, FROM_Z + 1):
            worker.sides[player] = side
            credit = self._assign_players(
                worker, node, masks + bit * (side == FROM_X), free ^ bit, rows, self._extend(coalition, side)
            )
            self._credit_player(worker, player, credit, &total)
        worker.sides[player] = FREE
        return total

    cdef inline Coalition _extend(self, Coalition coalition, int side) noexcept nogil:
        coalition.n_from_x += side == FROM_X
        coalition.n_from_z += side == FROM_Z
        cdef int count = coalition.n_from_x if side == FROM_X else coalition.n_from_z
        coalition.weight *= count * self.reciprocals[coalition.n_from_x + coalition.n_from_z]
        return coalition

    cdef inline void _credit_player(
        self, Worker* worker, int player, Credit credit, Credit* total
    ) noexcept nogil:
        cdef double value = credit.gain if worker.sides[player] == FROM_X else -credit.loss
        self.out[worker.row, player, worker.output] += worker.scale * value
        add_credit(total, credit)

    cdef inline Credit _share_value(self, double value, Coalition coalition) noexcept nogil:
        value *= coalition.weight
        return Credit(
            gain=value * self.reciprocals[coalition.n_from_x],
            loss=value * self.reciprocals[coalition.n_from_z],
        )

    cdef inline Credit _credit_leaf(
        self, Worker* worker, Py_ssize_t node, RowMask rows, Coalition coalition
    ) noexcept nogil:
        cdef int n_rows = count_set_bits(<uint64_t>rows) + count_set_bits(<uint64_t>(rows >> 64))
        cdef Credit total = self._share_value(self.leaf_value[node, worker.value_index] * n_rows, coalition)
        if self.has_terms:
            add_credit(&total, self._credit_terms(worker, node, rows, coalition))
        return total

    cdef Credit _credit_terms(
        self, Worker* worker, Py_ssize_t node, RowMask rows, Coalition coalition
    ) noexcept nogil:
        cdef Credit credit, total = Credit(gain=0, loss=0)
        cdef Py_ssize_t term
        cdef int player, side
        for term in range(self.term_offsets[node], self.term_offsets[node + 1]):
            player = self.players[self.term_feature[term], 0]
            if worker.sides[player] != FREE:
                add_credit(&total, self._credit_term(worker, term, player, rows, coalition))
                continue
            for side in range(FROM_X, FROM_Z + 1):
                worker.sides[player] = side
                credit = self._credit_term(worker, term, player, rows, self._extend(coalition, side))
                self._credit_player(worker, player, credit, &total)
            worker.sides[player] = FREE
        return total

    cdef Credit _credit_term(
        self, Worker* worker, Py_ssize_t term, int player, RowMask rows, Coalition coalition
    ) noexcept nogil:
        cdef Py_ssize_t feature = self.term_feature[term], row
        cdef double x = self.values[feature, worker.row], total = 0
        while rows:
            if worker.sides[player] == FROM_Z:
                row = count_trailing_zeros(rows) if <uint64_t>rows else 64 + count_trailing_zeros(rows >> 64)
                x = self.background[feature, row]
            total += x - self.centre[term] if isfinite(x) else 0
            rows &= rows - 1
        return self._share_value(self.slope[term, worker.value_index] * total, coalition)


cdef inline void add_credit(Credit* total, Credit credit) noexcept nogil:
    total.gain += credit.gain
    total.loss += credit.loss


cdef void run_task(void* context, Py_ssize_t row, int thread) noexcept nogil:
    (<CoalitionShapKernel>context)._explain_row(row, thread)
