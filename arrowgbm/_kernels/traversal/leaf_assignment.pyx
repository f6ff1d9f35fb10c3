"""The leaf index of each binned row in one training tree."""

from libc.stdint cimport uint16_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from arrowgbm._kernels.binning.binned_matrix cimport get_node_pointer
from arrowgbm._kernels.binning.sparse_binned_matrix cimport SparseBinnedMatrix, expand_column
from arrowgbm._kernels.runtime.intrinsics cimport broadcast_byte, byte_vector, prefetch
from arrowgbm._kernels.runtime.memory cimport (
    CACHE_LINE_BYTES,
    align_to_cache_line,
    allocate_from_arena,
    reserve,
    round_up_to_cache_line,
)
from arrowgbm._kernels.traversal.bit_parallel cimport (
    MAX_SUBTREE_SPLITS,
    PREFETCH_DISTANCE,
    SUFFIX_MASK_PADDING,
    MaskInstruction,
    SubtreeSplit,
    compile_instructions,
    resolve_exits,
    select_top_subtree,
    traverse_bit_parallel,
    unpack_exits,
)
from arrowgbm._kernels.traversal.row_masks cimport BLOCK_ROWS, MASK_BYTES, MASK_VECTORS
from arrowgbm._kernels.traversal.scalar_traversal cimport (
    CATEGORY_SETS,
    CURSOR_UNROLL,
    MISSING_VALUES,
    TraversalCursor,
    TraversalMode,
    pack_tree,
    traverse_interleaved,
)
from arrowgbm._kernels.traversal.split_predicate cimport (
    broadcast_16_bytes,
    evaluate_categorical_split,
    evaluate_numeric_split,
)

import numpy as np

cdef enum:
    TASK_ROWS = 4 * BLOCK_ROWS
    # A single tree shares no masks, so above this size its top subtree has only about TARGET_EXITS exits.
    MAX_FULL_TREE_SPLITS = 300
    TARGET_EXITS = 64


cdef inline void compute_left_mask(
    const uint8_t* bins, BinnedNode node, const uint8_t* bitset, bint is_categorical, uint8_t* mask
) noexcept nogil:
    """Write to `mask` the rows of `bins`, uint8 (BLOCK_ROWS,), that go left at `node`."""
    cdef byte_vector low_half = broadcast_16_bytes(bitset if is_categorical else bins), right, row_bins
    cdef byte_vector high_half = broadcast_16_bytes(bitset + 16 if is_categorical else bins)
    cdef int vector, bit
    for vector in range(MASK_VECTORS):
        right = broadcast_byte(0)
        for bit in range(7, -1, -1):
            row_bins = (<const byte_vector*>bins)[8 * vector + bit]
            right = right + right - (
                evaluate_categorical_split(row_bins, low_half, high_half) if is_categorical
                else evaluate_numeric_split(row_bins, node)
            )
        (<byte_vector*>mask)[vector] = ~right


cdef void load_block(
    const AssignmentJob* job, Py_ssize_t start, int n_rows, const uint8_t** bins, uint8_t* copies
) noexcept nogil:
    """Point `bins` at BLOCK_ROWS readable bins of each feature; in `copies` if sparse or at the last rows."""
    cdef Py_ssize_t index
    cdef const uint8_t* column
    cdef uint8_t* copy
    for index in range(job.n_features):
        column = <const uint8_t*>job.columns[job.features[index]]
        bins[index] = copy = copies + (index * BLOCK_ROWS << job.wide_bins)
        if column == NULL:
            expand_column(job.sparse, job.features[index], start, start + n_rows, job.wide_bins, copy)
        elif n_rows < BLOCK_ROWS:
            memcpy(copy, column + (start << job.wide_bins), n_rows << job.wide_bins)
        else:
            bins[index] = column + (start << job.wide_bins)


cdef void traverse_top_subtree(
    const AssignmentJob* job, const uint8_t** bins, int n_rows, uint8_t* masks, uint32_t* leaves
) noexcept nogil:
    cdef uint8_t[2 * BLOCK_ROWS] exits
    cdef const uint8_t* bitset
    cdef uint8_t* mask
    cdef const BinnedNode* node
    cdef int split, line, last_prefetched = -1, n_splits = job.subtree.n_splits
    for split in range(n_splits):
        node = &job.tree.nodes[job.subtree.splits[split].node]
        if node.feature > last_prefetched:
            last_prefetched = node.feature
            for line in range(BLOCK_ROWS // CACHE_LINE_BYTES):
                prefetch(bins[node.feature] + 2 * BLOCK_ROWS + CACHE_LINE_BYTES * line)
        mask = masks + split * MASK_BYTES
        if node.category_set >= 0:
            bitset = job.packed.category_sets + node.category_set * job.set_bytes
            compute_left_mask(bins[node.feature], node[0], bitset, True, mask)
        elif node.bin_threshold or node.missing_left:
            compute_left_mask(bins[node.feature], node[0], NULL, False, mask)
        else:
            memset(mask, 0, MASK_BYTES)
    traverse_bit_parallel(&job.batch, masks, False, n_rows, masks + n_splits * MASK_BYTES, exits, 0)
    unpack_exits(&job.subtree, exits, n_rows, leaves)


cdef void traverse_remaining_nodes(
    const AssignmentJob* job, const uint8_t** bins, int n_rows, uint32_t* leaves
) noexcept nogil:
    cdef TraversalCursor[BLOCK_ROWS + CURSOR_UNROLL] cursors
    cdef Py_ssize_t count = resolve_exits(&job.subtree, n_rows, 0, leaves, cursors)
    cdef TraversalMode mode = CATEGORY_SETS if job.set_bytes else MISSING_VALUES
    cdef int n_steps = job.n_scalar_steps
    if job.wide_bins:
        traverse_interleaved(&job.packed, <const uint16_t**>bins, mode, cursors, count, n_steps, leaves)
    else:
        traverse_interleaved(&job.packed, bins, mode, cursors, count, n_steps, leaves)


cdef void run_assignment_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const AssignmentJob* job = <AssignmentJob*>context
    cdef uint8_t* copies = job.scratch + thread * job.scratch_bytes
    cdef const uint8_t** bins = <const uint8_t**>(copies + (job.n_features * BLOCK_ROWS << job.wide_bins))
    cdef uint8_t* masks = align_to_cache_line(bins + job.n_features)
    cdef Py_ssize_t start = task * TASK_ROWS, stop = min(start + TASK_ROWS, job.n_rows)
    cdef int n_rows
    while start < stop:
        n_rows = min(stop - start, BLOCK_ROWS)
        load_block(job, start, n_rows, bins, copies)
        traverse_top_subtree(job, bins, n_rows, masks, job.leaves + start)
        if job.n_scalar_steps:
            traverse_remaining_nodes(job, bins, n_rows, job.leaves + start)
        start += n_rows


cdef Py_ssize_t allocate_arrays(AssignmentJob* job, uint8_t* arena) noexcept nogil:
    """Allocate the tree's arrays from `arena` and return their size in bytes. A NULL `arena` only measures.
    """
    cdef Py_ssize_t size = 0, n_nodes = job.tree.n_nodes
    cdef Py_ssize_t capacity = min(n_nodes // 2, MAX_SUBTREE_SPLITS) + PREFETCH_DISTANCE
    job.features = <int32_t*>allocate_from_arena(arena, &size, n_nodes * sizeof(int32_t))
    job.tree.nodes = <BinnedNode*>allocate_from_arena(arena, &size, n_nodes * sizeof(BinnedNode))
    job.tree.node_references = <uint32_t*>allocate_from_arena(arena, &size, n_nodes * sizeof(uint32_t))
    job.packed.nodes = <uint64_t*>allocate_from_arena(arena, &size, n_nodes * sizeof(uint64_t))
    job.packed.node_info = <uint32_t*>allocate_from_arena(arena, &size, n_nodes * sizeof(uint32_t))
    job.batch.instructions = <MaskInstruction*>allocate_from_arena(
        arena, &size, capacity * sizeof(MaskInstruction)
    )
    job.subtree.splits = <SubtreeSplit*>allocate_from_arena(arena, &size, capacity * sizeof(SubtreeSplit))
    job.subtree.exits = <uint32_t*>allocate_from_arena(arena, &size, capacity * sizeof(uint32_t))
    return size


cdef int compile_tree(AssignmentJob* job) except -1 nogil:
    """Build the top subtree's instructions and the packed nodes, and return the tree's depth."""
    cdef int depth = pack_tree(job.tree, job.set_bytes, job.packed, 0)
    cdef Py_ssize_t index, n_splits = job.tree.n_nodes // 2
    cdef double min_cover_fraction = 1.0 / TARGET_EXITS if n_splits > MAX_FULL_TREE_SPLITS else 0
    if job.wide_bins:
        min_cover_fraction = 2  # selects no split: compute_left_mask supports only uint8 bins
    select_top_subtree(job.tree, min_cover_fraction, &job.subtree)
    for index in range(job.subtree.n_splits):
        job.subtree.splits[index].mask, job.subtree.splits[index].missing_mask = index * MASK_BYTES, 0
    job.batch.subtrees, job.batch.n_subtrees = &job.subtree, 1
    compile_instructions(&job.batch)
    job.n_scalar_steps = 0
    if job.subtree.n_splits < n_splits:
        job.n_scalar_steps = min(depth, 3 if job.subtree.n_splits else 6)
    return depth


cdef class LeafAssigner:
    """Writes to `leaves`, uint32 (n_rows,), the preorder leaf index of each row of `columns`."""

    def __cinit__(self, BinnedMatrix columns not None, uint32_t[::1] leaves, ThreadPool thread_pool not None):
        if leaves.shape[0] != columns.n_rows:
            raise ValueError(f"leaves has length {leaves.shape[0]}; expected columns.n_rows={columns.n_rows}")
        self.columns, self.leaves, self.thread_pool = columns, leaves, thread_pool
        self.feature_indices = np.zeros(len(columns.arrays), np.int32)
        self.job.columns, self.job.wide_bins, self.job.n_rows = columns.data, columns.wide, columns.n_rows
        self.job.leaves = &leaves[0] if columns.n_rows else NULL
        if isinstance(columns, SparseBinnedMatrix):
            self.job.sparse = &(<SparseBinnedMatrix>columns).sparse

    def __dealloc__(self):
        free(self.arena.data)
        free(self.scratch.data)

    def assign(self, nodes, const uint8_t[:, ::1] category_sets):
        """nodes: NODE_DTYPE (n_nodes,), in preorder. category_sets: uint8 (n_sets, set_bytes) or None."""
        cdef Py_ssize_t set_bytes = category_sets.shape[1] if category_sets is not None else 0
        if set_bytes and category_sets.shape[0]:
            self.assign_tree(get_node_pointer(nodes), len(nodes), &category_sets[0, 0], set_bytes)
        else:
            self.assign_tree(get_node_pointer(nodes), len(nodes), NULL, 0)

    cdef int assign_tree(
        self, const BinnedNode* nodes, Py_ssize_t n_nodes, const uint8_t* category_sets, Py_ssize_t set_bytes
    ) except -1 nogil:
        """`set_bytes` is 0 for a tree without categorical splits."""
        cdef AssignmentJob* job = &self.job
        job.tree.n_nodes, job.packed.category_sets, job.set_bytes = n_nodes, category_sets, set_bytes
        cdef void* arena = reserve(&self.arena, allocate_arrays(job, NULL) + CACHE_LINE_BYTES)
        allocate_arrays(job, align_to_cache_line(arena))
        self._renumber_features(nodes)
        cdef int depth = compile_tree(job)
        job.scratch_bytes = (
            round_up_to_cache_line(job.n_features * ((BLOCK_ROWS << job.wide_bins) + sizeof(void*)))
            + (2 * job.subtree.n_splits + SUFFIX_MASK_PADDING) * MASK_BYTES
        )
        job.scratch = align_to_cache_line(
            reserve(&self.scratch, self.thread_pool.size * job.scratch_bytes + CACHE_LINE_BYTES)
        )
        cdef Py_ssize_t n_tasks = (job.n_rows + TASK_ROWS - 1) // TASK_ROWS
        return self.thread_pool.parallel_for(run_assignment_task, job, n_tasks, job.n_rows * (depth + 1) / 4)

    cdef void _renumber_features(self, const BinnedNode* nodes) noexcept nogil:
        """Copy `nodes` to the job, so that a block's cost depends on the used features and not on all."""
        cdef AssignmentJob* job = &self.job
        cdef BinnedNode* copies = <BinnedNode*>job.tree.nodes
        cdef Py_ssize_t node
        cdef int32_t feature, index
        job.n_features = 0
        for node in range(job.tree.n_nodes):
            copies[node], feature = nodes[node], nodes[node].feature
            if feature >= 0:
                index = self.feature_indices[feature]
                if index >= job.n_features or job.features[index] != feature:
                    index = self.feature_indices[feature] = job.n_features
                    job.features[index] = feature
                    job.n_features += 1
                copies[node].feature = index
