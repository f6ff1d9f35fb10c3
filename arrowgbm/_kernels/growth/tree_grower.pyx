"""The tree grower, which decides which nodes are split and in what order."""

from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint32_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from arrowgbm._kernels.binning.binned_matrix cimport BinnedNode
from arrowgbm._kernels.binning.sparse_binned_matrix cimport SparseBinnedMatrix
from arrowgbm._kernels.growth.feature_sampler cimport ensure_nonconstant_feature
from arrowgbm._kernels.growth.grower_state cimport (
    Node,
    get_bounds,
    get_node,
    get_split,
    get_totals,
    reset_split,
)
from arrowgbm._kernels.growth.grown_tree cimport allocate_tree
from arrowgbm._kernels.growth.histogram_builder cimport MIN_TASK_ROWS
from arrowgbm._kernels.runtime.counter_rng cimport generate_random_bits
from arrowgbm._kernels.runtime.memory cimport align_to_cache_line, reserve
from arrowgbm._kernels.runtime.priority_queue cimport heap_pop, heap_push
from arrowgbm._kernels.split.split_finder cimport (
    Split,
    ThreadScratch,
    allocate_scratch,
    get_left_categories,
    get_left_sums,
    make_binned_node,
)
from arrowgbm._kernels.split.split_gain cimport solve_node_values

import numpy as np

cdef enum:
    UNLIMITED = 0x7FFFFFFF
    MAX_BATCH_NODES = 512
    ROW_TRANSFER_COST = 4  # of moving one row between cores at every depth, in histogram bins


cdef void propagate_bounds(
    const GrowerState* state, const Node* parent, Node* left, Node* right
) noexcept nogil:
    """Set the children's value bounds. A monotone split bounds both at the midpoint of their values."""
    cdef Py_ssize_t k, n_outputs = state.config.layout.n_outputs
    cdef int direction = state.config.directions[get_split(state, parent).condition.feature]
    cdef double* lower = get_bounds(state, left if direction > 0 else right)
    cdef double* upper = get_bounds(state, right if direction > 0 else left)
    cdef double* values = state.scratch.morph_terms
    cdef const double* bounds = get_bounds(state, parent)
    memcpy(lower, bounds, state.n_bounds * sizeof(double))
    memcpy(upper, bounds, state.n_bounds * sizeof(double))
    if direction:
        solve_node_values(state.config, get_totals(left), bounds, state.scratch.workspace, values)
        for k in range(n_outputs):
            lower[2 * k + 1] = values[k]
        solve_node_values(state.config, get_totals(right), bounds, state.scratch.workspace, values)
        for k in range(n_outputs):
            lower[2 * k + 1] = upper[2 * k] = (lower[2 * k + 1] + values[k]) / 2


cdef void add_children(GrowerState* state, int32_t index) noexcept nogil:
    cdef Node* parent = get_node(state, index)
    cdef const int64_t* left = get_left_sums(get_split(state, parent))
    cdef Node* child
    cdef Py_ssize_t side, word, depth = parent.depth + 1
    parent.children = state.n_nodes
    state.n_nodes += 2
    for side in range(2):
        child = get_node(state, parent.children + side)
        memset(child, 0, sizeof(Node))
        child.key, child.parent, child.depth = generate_random_bits(parent.key, side), index, depth
        for word in range(state.config.layout.words_per_bin):
            get_totals(child)[word] = get_totals(parent)[word] - left[word] if side else left[word]
        reset_split(state, get_split(state, child))
    if state.n_bounds:
        propagate_bounds(state, parent, get_node(state, parent.children), child)


cdef class TreeGrower:
    """A grower of one tree at a time on `matrix`.

    workspace: uint8 buffer, reused for the rows' packed statistics if it is large enough.
    groups: uint64 (n_features, n_words), the bitset of each feature's interaction groups.
    """

    def __cinit__(
        self,
        RowMajorBinMatrix matrix,
        SplitParams params,
        ThreadPool thread_pool,
        communicator,
        *,
        workspace,
        max_depth,
        max_leaves,
        bint best_first,
        double node_fraction,
        bint samples_features,
        bint skip_constant_features,
        const uint64_t[:, ::1] groups,
        Py_ssize_t max_categories,
    ):
        self.matrix, self.params, self.thread_pool, self.groups = matrix, params, thread_pool, groups
        self.state.max_depth = min(max_depth or UNLIMITED, UNLIMITED)
        self.max_leaves = min(max_leaves or UNLIMITED, UNLIMITED)
        self.state.n_rows, self.state.distributed = matrix.columns.n_rows, communicator.size > 1
        self.best_first = best_first
        self.partitioner = NodePartitioner(thread_pool, matrix.columns.n_rows)
        self.histogram_builder = HistogramBuilder(thread_pool, communicator)
        self.category_bitset_bytes = max((max_categories + 63) // 64 * 8, 32)
        self.rows = np.zeros(matrix.columns.n_rows + 1, np.uint32)
        cdef uint32_t[::1] rows = self.rows
        self.packed_rows, self.state.config, self.state.rows = workspace, &params.config, &rows[0]
        self.state.columns, self.state.wide_bins = matrix.columns.data, matrix.columns.wide
        self.state.n_features, self.state.node_fraction = len(matrix.columns.arrays), node_fraction
        self.state.samples_features = samples_features
        self.state.skip_constant_features = skip_constant_features and node_fraction < 1
        if isinstance(matrix.columns, SparseBinnedMatrix):
            self.state.sparse = &(<SparseBinnedMatrix>matrix.columns).sparse
        if groups.size:
            self.state.groups, self.state.group_words = &groups[0, 0], groups.shape[1]

    def __dealloc__(self):
        free(self.nodes.data)
        free(self.frontier.data)
        free(self.scratch_buffer.data)
        free(self.stack.data)

    cdef int grow(
        self, GradientQuantizer quantizer, const uint8_t* active, uint64_t key, GrownTree* tree
    ) except -1 nogil:
        """Allocate `tree`, and write its splits and their gains. `active` is a mask of the features."""
        cdef GrowerState* state = &self.state
        cdef Node* root
        cdef Py_ssize_t k
        state.blocks, state.n_blocks = self.matrix.blocks, self.matrix.n_blocks
        self.params.config.layout = quantizer.args.layout
        if (
            state.config.layout.words_per_bin != self.words_per_bin
            or state.config.layout.n_statistics != self.n_statistics
        ):
            with gil:
                self._allocate_buffers()
        root = get_node(state, 0)
        memset(root, 0, sizeof(Node))
        root.end, root.key = quantizer.n_local_rows, key
        state.n_nodes = self.n_leaves = 1
        if quantizer.n_active > 1 and state.n_blocks:
            state.active = active
            self.partitioner.initialize_root(state)
            quantizer.pack(<int64_t*>state.packed_rows, root.row_bitset, state.rows, get_totals(root))
            ensure_nonconstant_feature(state, root)
            self.params.bind_quantizer(quantizer, get_totals(root))
            for k in range(state.n_bounds):
                get_bounds(state, root)[k] = INFINITY if k % 2 else -INFINITY
            reset_split(state, get_split(state, root))
            state.n_row_shards = self._choose_shard_count(quantizer.n_local_rows)
            self.histogram_builder.start_tree(state, self.matrix.n_bins, self.matrix.bins_per_update)
            self._grow_tree()
        return self._export_tree(tree)

    cdef int _choose_shard_count(self, Py_ssize_t n_rows) noexcept nogil:
        """Return the thread count if reducing histograms is cheaper than moving rows between cores, else 1.
        """
        cdef int n_threads = self.thread_pool.get_thread_count()
        cdef double n_histograms = min(2.0 ** (min(self.state.max_depth, 40) - 1), self.max_leaves)
        n_histograms = min(n_histograms, n_rows / <double>(n_threads * MIN_TASK_ROWS))
        cdef double reduction_cost = n_histograms * self.matrix.n_bins * (n_threads - 1)
        return n_threads if n_rows * ROW_TRANSFER_COST > reduction_cost else 1

    cdef int _allocate_buffers(self) except -1:
        """Size the buffers that depend on the bin layout, which can differ between trees."""
        cdef GrowerState* state = &self.state
        cdef Py_ssize_t thread, words_per_bin = state.config.layout.words_per_bin
        cdef uint8_t[::1] memory
        cdef ThreadScratch sizing_scratch
        cdef size_t size = allocate_scratch(
            &sizing_scratch, NULL, state.config, self.matrix, self.category_bitset_bytes
        )
        state.n_bounds = 2 * state.config.layout.n_outputs if state.config.monotone else 0
        state.split_bytes = sizeof(Split) + 8 * words_per_bin + self.category_bitset_bytes
        state.node_bytes = sizeof(Node) + 8 * (words_per_bin + state.n_bounds) + state.split_bytes
        state.nodes = <char*>reserve(&self.nodes, state.node_bytes)
        if self.packed_rows.size < 8 * words_per_bin * state.n_rows + 128:
            self.packed_rows = np.empty(8 * words_per_bin * state.n_rows + 128, np.uint8)
        memory = self.packed_rows
        state.packed_rows = <int64_t*>align_to_cache_line(&memory[0])
        self.scratch_memory = memory = np.zeros(size * self.thread_pool.size + 64, np.uint8)
        state.scratch = <ThreadScratch*>reserve(
            &self.scratch_buffer, self.thread_pool.size * sizeof(ThreadScratch)
        )
        for thread in range(self.thread_pool.size):
            allocate_scratch(
                &state.scratch[thread],
                <char*>align_to_cache_line(&memory[0]) + thread * size,
                state.config,
                self.matrix,
                self.category_bitset_bytes,
            )
        self.words_per_bin, self.n_statistics = words_per_bin, state.config.layout.n_statistics
        return 0

    cdef int _enqueue_node(self, int32_t index) except -1 nogil:
        """Push node `index` onto the frontier if it has a valid split."""
        cdef const Node* node = get_node(&self.state, index)
        cdef const Split* split = get_split(&self.state, node)
        cdef HeapEntry* frontier = <HeapEntry*>reserve(
            &self.frontier, (self.n_frontier + 1) * sizeof(HeapEntry)
        )
        cdef int64_t priority = (<const int32_t*>&split.gain)[0]
        if split.condition.feature < 0:
            return 0
        if self.max_leaves == UNLIMITED:
            # Every split is committed, and depth-first order minimizes the number of live histograms.
            priority = (<int64_t>node.depth << 32) - index
        elif not self.best_first:
            priority -= <int64_t>node.depth << 32
        heap_push(frontier, &self.n_frontier, HeapEntry(priority, node.key, index))
        return 0

    cdef int _commit_split(self, int32_t index) except -1 nogil:
        cdef Node* node = get_node(&self.state, index)
        node.committed = True
        self.n_leaves += 1
        self._enqueue_node(node.children)
        return self._enqueue_node(node.children + 1)

    cdef int _expand_nodes(self, const HeapEntry* batch, Py_ssize_t n, bint is_last_split) except -1 nogil:
        """Create the children of the `n` nodes in `batch`, and find their splits unless they must be leaves.
        """
        cdef GrowerState* state = &self.state
        cdef int32_t[MAX_BATCH_NODES] parents
        cdef Py_ssize_t i, n_parents = 0
        cdef Node* node
        state.nodes = <char*>reserve(&self.nodes, (state.n_nodes + 2 * n) * state.node_bytes)
        for i in range(n):
            node = get_node(state, batch[i].index)
            if node.children == 0:
                add_children(state, batch[i].index)
                parents[n_parents] = batch[i].index
                n_parents += node.depth + 1 < state.max_depth and not is_last_split
        if n_parents:
            self.partitioner.partition_nodes(state, parents, n_parents)
            self.histogram_builder.find_child_splits(state, parents, n_parents)
        return 0

    cdef int _grow_tree(self) except -1 nogil:
        """Expand and commit splits until the frontier is empty or the tree has `max_leaves` leaves.

        With a leaf limit, several nodes are expanded speculatively for parallelism. Splits are committed in
        priority order, so the tree does not depend on the batch size.
        """
        cdef HeapEntry[MAX_BATCH_NODES] batch
        cdef Py_ssize_t i, n, remaining_leaves, n_threads = self.thread_pool.get_thread_count()
        cdef Py_ssize_t max_batch = 32 if self.state.distributed else 4 * n_threads if n_threads > 1 else 1
        self.n_frontier = 0
        self.histogram_builder.find_root_split(&self.state)
        self._enqueue_node(0)
        while self.n_frontier and self.n_leaves < self.max_leaves:
            remaining_leaves = self.max_leaves - self.n_leaves
            n = min(self.n_frontier, self.histogram_builder.max_parents, <Py_ssize_t>MAX_BATCH_NODES)
            if get_node(&self.state, (<HeapEntry*>self.frontier.data).index).children:
                n = 1
            elif self.max_leaves != UNLIMITED:
                n = max(min(n, remaining_leaves // 4, max_batch), 1)
            for i in range(n):
                batch[i] = heap_pop(<HeapEntry*>self.frontier.data, &self.n_frontier)
            self._expand_nodes(batch, n, remaining_leaves == 1)
            for i in range(n):
                if i == 0 or self.max_leaves == UNLIMITED:
                    self._commit_split(batch[i].index)
                else:
                    self._enqueue_node(batch[i].index)
        return 0

    cdef int _export_tree(self, GrownTree* tree) except -1 nogil:
        cdef const GrowerState* state = &self.state
        cdef Py_ssize_t index, n_nodes = 2 * self.n_leaves - 1, stack_size = 1, n_sets = 0
        # Each entry is (node index, output index of the parent if the node is a right child, else -1).
        cdef int32_t* stack = <int32_t*>reserve(&self.stack, 2 * (self.n_leaves + 1) * sizeof(int32_t))
        cdef const Node* node
        cdef const Split* split
        for index in range(state.n_nodes):
            node = get_node(state, index)
            n_sets += node.committed and get_split(state, node).condition.category_set >= 0
        tree.n_nodes, tree.n_outputs = n_nodes, state.config.layout.n_outputs
        tree.n_sets, tree.set_bytes = n_sets, self.category_bitset_bytes
        allocate_tree(tree)
        cdef BinnedNode* out = tree.nodes
        stack[0], stack[1], n_sets = 0, -1, 0
        for index in range(n_nodes):
            stack_size -= 1
            node = get_node(state, stack[2 * stack_size])
            if stack[2 * stack_size + 1] >= 0:
                out[stack[2 * stack_size + 1]].right = index
            if not node.committed:
                out[index], tree.gains[index] = make_binned_node(-1), 0
                continue
            split = get_split(state, node)
            out[index], tree.gains[index] = split.condition, split.gain / state.config.gain_scale
            if split.condition.category_set >= 0:
                memcpy(
                    tree.category_sets + n_sets * tree.set_bytes,
                    get_left_categories(split, self.words_per_bin),
                    self.category_bitset_bytes,
                )
                out[index].category_set = n_sets
                n_sets += 1
            stack[2 * stack_size], stack[2 * stack_size + 1] = node.children + 1, index
            stack[2 * stack_size + 2], stack[2 * stack_size + 3] = node.children, -1
            stack_size += 2
        return 0
