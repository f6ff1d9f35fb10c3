"""Parallel partitioning of the rows of split nodes, and feature sampling for their children."""

from libc.stdint cimport uint8_t, uint16_t, uint32_t
from libc.stdlib cimport free

from arrowgbm._kernels.binning.sparse_binned_matrix cimport expand_column
from arrowgbm._kernels.growth.feature_sampler cimport ensure_nonconstant_feature, select_node_features
from arrowgbm._kernels.growth.grower_state cimport Node, get_node, get_smaller_side, get_split
from arrowgbm._kernels.growth.row_partition cimport (
    ChildCounts,
    SplitCondition,
    partition_bitset,
    partition_indices,
)
from arrowgbm._kernels.runtime.bitset_listing cimport list_bitset_rows
from arrowgbm._kernels.runtime.memory cimport reserve
from arrowgbm._kernels.split.split_finder cimport Split, get_left_categories

import numpy as np

cdef enum:
    MIN_TASK_WORDS = 128

# Task `part * n_parents + i` partitions one word range of the bitset of parent i, so that a thread processes
# the same rows of every node. One of a parent's tasks is primary: it selects the children's features, and it
# partitions the parent alone if that has an index list.
cdef struct PartitionBatch:
    const GrowerState* state
    const int32_t* parents
    Py_ssize_t n_parents
    Py_ssize_t n_parts
    Py_ssize_t n_words
    ChildCounts* counts  # per task
    ChildCounts* offsets  # per task, in `state.rows`
    uint8_t* feature_masks  # (n_parents, 2, n_features)
    uint32_t* scratch_rows  # (n_threads, scratch_stride): fits the largest node without a bitset
    Py_ssize_t scratch_stride
    uint16_t* expanded_columns  # (n_threads, n_rows), if any feature is sparse


cdef inline bint uses_bitset(const GrowerState* state, const Node* node) noexcept nogil:
    return (node.end - node.begin) * MAX_BITSET_SPARSITY > state.n_rows


cdef inline Node* get_parent(const PartitionBatch* batch, Py_ssize_t task) noexcept nogil:
    return get_node(batch.state, batch.parents[task % batch.n_parents])


cdef inline Py_ssize_t get_first_word(const PartitionBatch* batch, Py_ssize_t task) noexcept nogil:
    return task // batch.n_parents * batch.n_words // batch.n_parts


cdef void assign_row_offsets(
    const PartitionBatch* batch, Py_ssize_t first_task, Py_ssize_t n_tasks
) noexcept nogil:
    """Compute the offsets in `state.rows` of one parent's tasks and of its children."""
    cdef const Node* parent = get_parent(batch, first_task)
    cdef Node* left = get_node(batch.state, parent.children)
    cdef Node* right = get_node(batch.state, parent.children + 1)
    cdef Py_ssize_t i, offset = parent.begin
    for i in range(n_tasks):
        batch.offsets[first_task + i * batch.n_parents].left = offset
        offset += batch.counts[first_task + i * batch.n_parents].left
    left.begin, left.end, right.begin, right.end = parent.begin, offset, offset, parent.end
    for i in range(n_tasks):
        batch.offsets[first_task + i * batch.n_parents].right = offset
        offset += batch.counts[first_task + i * batch.n_parents].right


cdef void list_child_rows(void* context, Py_ssize_t task, int thread) noexcept nogil:
    """Write the row indices of each child whose histogram is accumulated or whose bitset is released."""
    cdef const PartitionBatch* batch = <PartitionBatch*>context
    cdef const GrowerState* state = batch.state
    cdef const Node* parent = get_parent(batch, task)
    cdef const Node* child
    cdef int side
    if parent.row_bitset == NULL:
        return
    for side in range(2):
        child = get_node(state, parent.children + side)
        if (
            side == get_smaller_side(state, parent)
            or parent.histogram == NULL
            or not (uses_bitset(state, child) or child.depth + 1 >= state.max_depth)
        ):
            list_bitset_rows(
                child.row_bitset,
                get_first_word(batch, task),
                get_first_word(batch, task + batch.n_parents),
                state.rows + (batch.offsets[task].right if side else batch.offsets[task].left),
                batch.counts[task].right if side else batch.counts[task].left,
            )


cdef const void* get_split_column(const PartitionBatch* batch, Py_ssize_t task, int thread) noexcept nogil:
    """Return the bins of the split's feature. Those of a sparse feature are valid for the task's rows."""
    cdef const GrowerState* state = batch.state
    cdef const Node* parent = get_parent(batch, task)
    cdef Py_ssize_t start = 0, stop = 0, feature = get_split(state, parent).condition.feature
    if state.columns[feature] != NULL or state.sparse == NULL:
        return state.columns[feature]
    cdef uint8_t* column = <uint8_t*>(batch.expanded_columns + thread * state.n_rows)
    if parent.row_bitset != NULL:
        start = 64 * get_first_word(batch, task)
        stop = min(64 * get_first_word(batch, task + batch.n_parents), state.n_rows)
    elif parent.end > parent.begin:
        start, stop = state.rows[parent.begin], state.rows[parent.end - 1] + 1
    expand_column(state.sparse, feature, start, stop, state.wide_bins, column + (start << state.wide_bins))
    return column


cdef void run_partition_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const PartitionBatch* batch = <PartitionBatch*>context
    cdef const GrowerState* state = batch.state
    cdef const Node* parent = get_parent(batch, task)
    cdef Py_ssize_t side, parent_index = task % batch.n_parents
    cdef bint is_primary = task // batch.n_parents == parent_index % batch.n_parts
    if parent.row_bitset == NULL and not is_primary:
        return
    cdef const Split* split = get_split(state, parent)
    cdef const uint8_t* categories = get_left_categories(split, state.config.layout.words_per_bin)
    if split.condition.category_set < 0:
        categories = NULL
    cdef SplitCondition condition = SplitCondition(
        split=&split.condition,
        categories=categories,
        column=get_split_column(batch, task, thread),
        wide=state.wide_bins,
        n_rows=state.n_rows,
    )
    if parent.row_bitset == NULL:
        batch.counts[task] = partition_indices(
            &condition,
            state.rows + parent.begin,
            parent.end - parent.begin,
            batch.scratch_rows + thread * batch.scratch_stride,
        )
    else:
        batch.counts[task] = partition_bitset(
            &condition,
            parent.row_bitset,
            get_node(state, parent.children + 1).row_bitset,
            get_first_word(batch, task),
            get_first_word(batch, task + batch.n_parents),
        )
    if parent.row_bitset == NULL or batch.n_parts == 1:
        assign_row_offsets(batch, task, 1)
        list_child_rows(context, task, thread)
    if is_primary:
        for side in range(2):
            select_node_features(
                state,
                get_node(state, parent.children + side),
                batch.feature_masks + (2 * parent_index + side) * state.n_features,
            )


cdef class NodePartitioner:
    def __cinit__(self, ThreadPool thread_pool, Py_ssize_t n_rows):
        self.thread_pool, self.n_words = thread_pool, (n_rows + 63) // 64
        self.bitsets = np.empty((2 * MAX_BITSET_SPARSITY, self.n_words + 8), np.uint64)
        self.scratch_rows = np.empty((thread_pool.size, n_rows // MAX_BITSET_SPARSITY + 32), np.uint32)

    def __dealloc__(self):
        free(self.counts.data)
        free(self.expanded_columns.data)
        free(self.feature_masks.data)

    cdef int initialize_root(self, GrowerState* state) except -1 nogil:
        """Assign the root its feature mask and a bitset, which the caller fills."""
        cdef Node* root = get_node(state, 0)
        cdef Py_ssize_t i
        self.n_free_bitsets, root.row_bitset = 2 * MAX_BITSET_SPARSITY - 1, &self.bitsets[0, 0]
        for i in range(self.n_free_bitsets):
            self.free_bitsets[i] = &self.bitsets[self.n_free_bitsets - i, 0]
        select_node_features(state, root, <uint8_t*>reserve(&self.feature_masks, state.n_features))
        return 0

    cdef int partition_nodes(self, GrowerState* state, const int32_t* parents, Py_ssize_t n) except -1 nogil:
        cdef double estimated_cost_ns = 2 * n * state.n_features * (state.node_fraction < 1)
        cdef Py_ssize_t i, n_parts = 1, n_bitsets = 0
        cdef Node* node
        for i in range(n):
            node = get_node(state, parents[i])
            if node.row_bitset == NULL:
                estimated_cost_ns += 1.5 * (node.end - node.begin)
            else:
                estimated_cost_ns += 6 * self.n_words
                n_bitsets, self.n_free_bitsets = n_bitsets + 1, self.n_free_bitsets - 1
                get_node(state, node.children).row_bitset = node.row_bitset
                get_node(state, node.children + 1).row_bitset = self.free_bitsets[self.n_free_bitsets]
        if n_bitsets:
            n_parts = self.thread_pool.choose_thread_count(self.n_words, estimated_cost_ns) // n
            n_parts = max(min(max(n_parts, state.n_row_shards), self.n_words // MIN_TASK_WORDS), 1)
        cdef ChildCounts* counts = <ChildCounts*>reserve(&self.counts, 2 * n * n_parts * sizeof(ChildCounts))
        cdef PartitionBatch batch = PartitionBatch(
            state=state,
            parents=parents,
            n_parents=n,
            n_parts=n_parts,
            n_words=self.n_words,
            counts=counts,
            offsets=counts + n * n_parts,
            feature_masks=<uint8_t*>reserve(&self.feature_masks, 2 * n * state.n_features),
            scratch_rows=&self.scratch_rows[0, 0],
            scratch_stride=self.scratch_rows.shape[1],
            expanded_columns=<uint16_t*>reserve(
                &self.expanded_columns, 2 * self.thread_pool.size * state.n_rows if state.sparse else 0
            ),
        )
        self.thread_pool.parallel_for(run_partition_task, &batch, n * n_parts, estimated_cost_ns)
        if n_parts > 1:
            for i in range(n):
                if get_parent(&batch, i).row_bitset != NULL:
                    assign_row_offsets(&batch, i, n_parts)
            self.thread_pool.parallel_for(list_child_rows, &batch, n * n_parts, estimated_cost_ns)
        for i in range(2 * n):
            node = get_node(state, get_node(state, parents[i // 2]).children + i % 2)
            ensure_nonconstant_feature(state, node)
            if node.row_bitset != NULL and not uses_bitset(state, node):
                self.free_bitsets[self.n_free_bitsets], node.row_bitset = node.row_bitset, NULL
                self.n_free_bitsets += 1
        return 0
