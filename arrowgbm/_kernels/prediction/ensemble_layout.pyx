"""The memory layout of an ensemble for prediction: top subtrees, packed nodes, masks and leaf lookup tables.

All trees share one mask table per block of rows, with one mask for each distinct split condition:

    [EMPTY_MASK][FULL_MASK][masks of column 0]...[masks of the last column][categorical splits of one pass]
"""

cimport cython
from libc.math cimport log2
from libc.stdint cimport int32_t, int64_t, uint64_t

from arrowgbm._kernels.prediction.simd_leaf_lookup cimport (
    PAGE_BYTES,
    PAGE_LEAVES,
    fill_pages,
    has_simd_lookup,
)
from arrowgbm._kernels.runtime.intrinsics cimport F64_LANES
from arrowgbm._kernels.runtime.memory cimport CACHE_LINE_BYTES, align_to_cache_line
from arrowgbm._kernels.traversal.bit_parallel cimport (
    MAX_SUBTREE_SPLITS,
    PREFETCH_DISTANCE,
    SUFFIX_MASK_PADDING,
    MaskInstruction,
    compile_instructions,
    select_top_subtree,
)
from arrowgbm._kernels.traversal.row_masks cimport (
    BLOCK_ROWS,
    MASK_VECTORS,
    UNION_TERMS,
    get_bin_mask_scratch_bytes,
)
from arrowgbm._kernels.traversal.scalar_traversal cimport TreeView, pack_tree

import numpy as np

cdef enum:
    # Keeps the suffix masks in the L1 cache, and gives a subtree with 16-bit exit indices its own batch.
    MAX_BATCH_MASKS = 264
    MAX_LOOKUP_LEAF_WIDTH = 3  # wider leaves are faster to add row by row

# Estimated costs in nanoseconds, which select the traversal algorithm and the task size.
cdef double INSTRUCTION_NS = 0.6 + 0.8 * MASK_VECTORS  # per block
cdef double STEP_NS = 0.8
cdef double DEEP_STEP_NS = 1.3  # below a top subtree, with cache misses and unequal path lengths
cdef double EXIT_NS = 0.8


@cython.final
cdef class EnsembleLayout:
    """The trees of a `CompiledEnsemble`, laid out for PredictorKernel."""

    def __cinit__(self, compiled):
        self.buffers, self.category_sets, self.is_linear = [], compiled.sets, compiled.terms is not None
        cdef uint8_t[::1] splits = np.empty((len(compiled.nodes) // 2 + 1) * sizeof(SubtreeSplit), np.uint8)
        self._init_leaves(compiled.leaf_values)
        self._init_columns(compiled.columns)
        self._init_trees(compiled, <SubtreeSplit*>&splits[0])
        self._init_groups()
        self._init_masks(compiled.nodes)
        self._init_passes(compiled.nodes)
        if has_simd_lookup() and self.leaf_width <= MAX_LOOKUP_LEAF_WIDTH:
            self._init_lookup_tables()
        self._estimate_costs()

    cdef void* _allocate_zeros(self, Py_ssize_t count, size_t size) except NULL:
        """Return zeroed, cache-line-aligned memory that this object owns."""
        cdef uint8_t[::1] buffer = np.zeros(count * size + CACHE_LINE_BYTES, np.uint8)
        self.buffers.append(buffer)
        return align_to_cache_line(&buffer[0])

    cdef _init_leaves(self, const double[:, ::1] values):
        """Copy `values`, padding vector leaves to whole SIMD vectors with -0.0, the additive identity."""
        cdef Py_ssize_t leaf, output, width = values.shape[1]
        cdef Py_ssize_t step = 1 if width == 1 else width + -width % <size_t>F64_LANES
        self.n_leaves, self.leaf_width, self.leaf_step = values.shape[0], width, step
        self.leaf_values = <double*>self._allocate_zeros(self.n_leaves * step, sizeof(double))
        for leaf in range(self.n_leaves):
            for output in range(step):
                self.leaf_values[leaf * step + output] = values[leaf, output] if output < width else -0.0

    cdef _init_columns(self, columns):
        cdef Py_ssize_t index, total_bins = sum([column.n_bins for column in columns])
        cdef uint32_t* mask_offsets = <uint32_t*>self._allocate_zeros(total_bins, sizeof(uint32_t))
        cdef uint16_t* tested_bins = <uint16_t*>self._allocate_zeros(total_bins, sizeof(uint16_t))
        self.n_columns = len(columns)
        self.columns = <ColumnMasks*>self._allocate_zeros(self.n_columns, sizeof(ColumnMasks))
        for index, column in enumerate(columns):
            self.columns[index].is_ordered, self.columns[index].n_bins = column.is_ordered, column.n_bins
            self.columns[index].mask_offsets, self.columns[index].tested_bins = mask_offsets, tested_bins
            mask_offsets += self.columns[index].n_bins
            tested_bins += self.columns[index].n_bins

    cdef _init_trees(self, compiled, SubtreeSplit* splits):
        cdef const BinnedNode[::1] nodes = compiled.nodes
        cdef const int64_t[::1] offsets = compiled.tree_offsets
        cdef const int32_t[::1] outputs = compiled.tree_output
        cdef const double[::1] weights = compiled.tree_weight, cover = compiled.cover
        cdef uint32_t[::1] references = np.empty(np.diff(offsets).max(initial=1), np.uint32)
        cdef uint32_t* exits = <uint32_t*>self._allocate_zeros(self.n_leaves, sizeof(uint32_t))
        cdef Py_ssize_t index, size
        cdef TreeView view
        cdef TreeInfo* tree
        self.n_trees = outputs.shape[0]
        self.trees = <TreeInfo*>self._allocate_zeros(self.n_trees, sizeof(TreeInfo))
        self.subtrees = <TopSubtree*>self._allocate_zeros(self.n_trees, sizeof(TopSubtree))
        self.packed.nodes = <uint64_t*>self._allocate_zeros(nodes.shape[0], sizeof(uint64_t))
        self.packed.node_info = <uint32_t*>self._allocate_zeros(nodes.shape[0], sizeof(uint32_t))
        self.packed.category_sets = &self.category_sets[0] if self.category_sets.shape[0] else NULL
        # Scalar leaves add to one output, and only the order within an output matters.
        cdef const int64_t[::1] order = (
            np.argsort(outputs, kind="stable") if self.leaf_width == 1 else np.arange(self.n_trees)
        )
        for index in range(self.n_trees):
            tree = &self.trees[index]
            tree.root, tree.output = offsets[order[index]], outputs[order[index]]
            size = offsets[order[index] + 1] - tree.root
            tree.weight, tree.n_splits = weights[order[index]], size // 2
            tree.first_leaf = (tree.root + order[index]) // 2
            view = TreeView(
                nodes=&nodes[tree.root], n_nodes=size, node_references=&references[0], cover=&cover[tree.root]
            )
            tree.depth = pack_tree(view, 1, self.packed, tree.root)
            self.subtrees[index] = TopSubtree(splits=splits, exits=exits, n_splits=0)
            tree.mean_scalar_steps = optimize_top_subtree(view, &self.subtrees[index])
            splits += self.subtrees[index].n_splits
            exits += self.subtrees[index].n_splits + 1

    cdef _init_groups(self):
        cdef TreeGroup* group = NULL
        cdef TraversalPass* traversal = NULL
        cdef TreeInfo* tree
        cdef TopSubtree* subtree
        cdef Py_ssize_t index, n_masks = 0
        cdef int n_steps
        self.groups = <TreeGroup*>self._allocate_zeros(self.n_trees, sizeof(TreeGroup))
        self.passes = <TraversalPass*>self._allocate_zeros(self.n_trees, sizeof(TraversalPass))
        for index in range(self.n_trees):
            tree, subtree = &self.trees[index], &self.subtrees[index]
            if group == NULL or group.n_trees == GROUP_TREES or group.output != tree.output:
                group = &self.groups[self.n_groups]
                group.trees, group.subtrees, group.passes = tree, subtree, self.passes + self.n_passes
                group.output, group.has_byte_leaves = tree.output, not self.is_linear
                self.n_groups += 1
            if group.n_trees == 0 or n_masks + subtree.n_splits + SUFFIX_MASK_PADDING > MAX_BATCH_MASKS:
                traversal, n_masks = &self.passes[self.n_passes], 0
                traversal.batch.subtrees = subtree
                self.n_passes += 1
                group.n_passes += 1
            traversal.batch.n_subtrees += 1
            n_masks += subtree.n_splits + SUFFIX_MASK_PADDING
            self.suffix_mask_bytes = max(self.suffix_mask_bytes, n_masks * MASK_BYTES)
            group.values[group.n_trees] = self.leaf_values + tree.first_leaf * self.leaf_step
            group.roots[group.n_trees] = tree.root
            group.n_trees += 1
            group.has_byte_leaves &= subtree.n_splits == tree.n_splits < 256
            n_steps = min(tree.depth, <int>log2(tree.n_splits + 1) + 4)
            group.n_scalar_steps = max(group.n_scalar_steps, n_steps)

    cdef _init_masks(self, const BinnedNode[::1] nodes):
        """Assign a mask to each category, each threshold in a top subtree, and each column's missing bin."""
        cdef Py_ssize_t index, bin
        cdef const BinnedNode* node
        cdef ColumnMasks* column
        cdef SubtreeSplit split
        for index in range(self.n_trees):
            for split in self.subtrees[index].splits[:self.subtrees[index].n_splits]:
                node = &nodes[self.trees[index].root + split.node]
                self.columns[node.feature].mask_offsets[node.bin_threshold] = True
        self.mask_bytes = FULL_MASK + MASK_BYTES
        for index in range(self.n_columns):
            column = &self.columns[index]
            column.first_mask = self.mask_bytes
            for bin in range(column.n_bins):
                if column.mask_offsets[bin] or not column.is_ordered or bin == 0:
                    column.tested_bins[column.n_tested], column.mask_offsets[bin] = bin, self.mask_bytes
                    column.n_tested += 1
                    self.mask_bytes += MASK_BYTES
            self.suffix_mask_bytes = max(self.suffix_mask_bytes, get_bin_mask_scratch_bytes(column.n_bins))
        if self.mask_bytes + MAX_SUBTREE_SPLITS * MASK_BYTES >= 1 << 31:
            raise ValueError(
                f"the model has {self.mask_bytes // MASK_BYTES:,} distinct split conditions; "
                "the limit is 33 million"
            )

    cdef _init_passes(self, const BinnedNode[::1] nodes):
        """Compile each pass. The masks of its categorical splits reuse the space at the end of the table."""
        cdef Py_ssize_t index, n_splits = 0, n_unions = 0
        cdef uint32_t column_masks_end = self.mask_bytes
        cdef TraversalPass* traversal
        for index in range(nodes.shape[0]):
            if nodes[index].category_set >= 0:
                n_unions += self.columns[nodes[index].feature].n_bins // (2 * (UNION_TERMS - 1)) + 1
        for index in range(self.n_trees):
            n_splits += self.subtrees[index].n_splits
        cdef MaskUnion* unions = <MaskUnion*>self._allocate_zeros(n_unions, sizeof(MaskUnion))
        cdef MaskInstruction* instructions = <MaskInstruction*>self._allocate_zeros(
            n_splits + PREFETCH_DISTANCE, sizeof(MaskInstruction)
        )
        for index in range(self.n_passes):
            traversal = &self.passes[index]
            traversal.unions, traversal.batch.instructions = unions, instructions
            self.mask_bytes = max(self.mask_bytes, self._assign_masks(&nodes[0], traversal, column_masks_end))
            compile_instructions(&traversal.batch)
            unions += traversal.n_unions
            instructions += traversal.batch.n_instructions

    cdef uint32_t _assign_masks(
        self, const BinnedNode* nodes, TraversalPass* traversal, uint32_t end
    ) noexcept:
        """Set each split's masks, add those of categorical splits at offset `end`, and return the new end."""
        cdef Py_ssize_t tree, index, first_tree = traversal.batch.subtrees - self.subtrees
        cdef const BinnedNode* node
        cdef const ColumnMasks* column
        cdef SubtreeSplit* split
        for tree in range(first_tree, first_tree + traversal.batch.n_subtrees):
            for index in range(self.subtrees[tree].n_splits):
                split = &self.subtrees[tree].splits[index]
                node = &nodes[self.trees[tree].root + split.node]
                column = &self.columns[node.feature]
                if node.category_set < 0:
                    split.mask = column.mask_offsets[node.bin_threshold]
                    split.missing_mask = EMPTY_MASK if node.missing_left else column.first_mask
                    continue
                split.mask, split.missing_mask = end, EMPTY_MASK
                traversal.n_unions += build_unions(
                    column, &self.category_sets[node.category_set], end, traversal.unions + traversal.n_unions
                )
                end += MASK_BYTES
        return end

    cdef _init_lookup_tables(self):
        cdef Py_ssize_t index, tree, output, n_leaves, n_pages = 0
        cdef TreeGroup* group
        self.has_lookup_tables = True
        for index in range(self.n_groups):
            group = &self.groups[index]
            self.has_lookup_tables &= group.has_byte_leaves
            if not group.has_byte_leaves:
                continue
            for tree in range(group.n_trees):
                group.n_pages = max(group.n_pages, group.trees[tree].n_splits // PAGE_LEAVES + 1)
            n_pages += group.n_pages * group.n_trees * self.leaf_width
        cdef uint8_t* pages = <uint8_t*>self._allocate_zeros(n_pages, PAGE_BYTES)
        for index in range(self.n_groups):
            group = &self.groups[index]
            if not group.has_byte_leaves:
                continue
            group.lookup_tables = pages
            for output in range(self.leaf_width):
                for tree in range(group.n_trees):
                    n_leaves = group.trees[tree].n_splits + 1
                    fill_pages(group.values[tree] + output, n_leaves, self.leaf_step, pages)
                    pages += group.n_pages * PAGE_BYTES

    cdef _estimate_costs(self):
        cdef double block_ns = self.mask_bytes / 64.0 + 60 * self.n_columns
        # Per row: the scalar traversal of the top subtrees, and the work that both algorithms share.
        cdef double top_ns = 1e-9, shared_ns = 0
        cdef Py_ssize_t index
        for index in range(self.n_trees):
            block_ns += 20 + INSTRUCTION_NS * self.subtrees[index].n_splits
            top_ns += STEP_NS * (log2(self.subtrees[index].n_splits + 1) + 2)
            shared_ns += DEEP_STEP_NS * self.trees[index].mean_scalar_steps
            shared_ns += 0.2 * (self.leaf_step // F64_LANES + 1) + 5 * self.leaf_width * self.is_linear
        for index in range(self.n_passes):
            block_ns += 2 * INSTRUCTION_NS * self.passes[index].n_unions
        # A block of up to half the full size has half-size masks.
        self.min_bit_parallel_rows = (0.7 if MASK_VECTORS > 1 else 1) * block_ns / top_ns
        self.bit_parallel_ns, self.scalar_ns = shared_ns + block_ns / BLOCK_ROWS, shared_ns + top_ns


cdef double optimize_top_subtree(TreeView view, TopSubtree* subtree) noexcept nogil:
    """Select the cheapest top subtree, and return the mean number of scalar steps per row below it.

    It has the splits whose cover justifies an instruction, or all splits if that is cheaper than any scalar
    traversal.
    """
    cdef Py_ssize_t index, n_splits = view.n_nodes // 2
    cdef double mean_steps = 0, min_cover_fraction = INSTRUCTION_NS / (BLOCK_ROWS * DEEP_STEP_NS)
    if view.cover[0] > 0:
        for index in range(view.n_nodes):
            if view.nodes[index].feature >= 0:
                mean_steps += min(view.cover[index] / view.cover[0], 1)
        select_top_subtree(view, min_cover_fraction, subtree)
        for index in range(subtree.n_splits):
            mean_steps -= min(view.cover[subtree.splits[index].node] / view.cover[0], 1)
    else:
        view.cover = NULL
        select_top_subtree(view, min_cover_fraction, subtree)
        mean_steps = log2((n_splits + 1.0) / (subtree.n_splits + 1))
    cdef double scalar_ns = BLOCK_ROWS * (EXIT_NS + DEEP_STEP_NS * mean_steps)
    if n_splits <= MAX_SUBTREE_SPLITS and INSTRUCTION_NS * (n_splits - subtree.n_splits) < scalar_ns:
        select_top_subtree(view, 0, subtree)
        return 0
    return max(mean_steps, 0)


cdef inline bint has_bin(const uint8_t* bitset, Py_ssize_t bin) noexcept nogil:
    return bitset[bin >> 3] >> (bin & 7) & 1


cdef Py_ssize_t build_unions(
    const ColumnMasks* column, const uint8_t* bitset, uint32_t mask, MaskUnion* unions
) noexcept nogil:
    """Write the `unions` that compute `mask` from `bitset` or its complement, and return their count."""
    cdef Py_ssize_t bin, n_left = 0, n_unions = 1, n_terms = 0
    for bin in range(column.n_bins):
        n_left += has_bin(bitset, bin)
    cdef bint uses_left_bins = 2 * n_left <= column.n_bins
    if not uses_left_bins:
        unions.terms[0], n_terms = FULL_MASK, 1
    unions.mask = mask
    for bin in range(column.n_bins):
        if has_bin(bitset, bin) == uses_left_bins:
            if n_terms == UNION_TERMS:
                unions += 1
                unions.mask = unions.terms[0] = mask
                n_unions, n_terms = n_unions + 1, 1
            unions.terms[n_terms] = column.mask_offsets[bin]
            n_terms += 1
    return n_unions
