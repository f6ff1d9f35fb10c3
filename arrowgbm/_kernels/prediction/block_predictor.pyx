"""Predicts blocks of up to BLOCK_ROWS rows on one thread. For each block:

    1. Bin each column by the model's own thresholds (block_binner.pyx).
    2. Compute one row mask per distinct split condition (row_masks.pxd).
    3. For each group of trees, find the leaf indices: bit-parallel in each top subtree (bit_parallel.pyx),
       and node by node below it (scalar_traversal.pyx). A small block skips step 2 and is scalar throughout.
    4. Add the leaf values to each row's sums (leaf_accumulation.pxd, simd_leaf_lookup.pxd).
    5. Apply the inverse link (inverse_link.pxd).

bit_parallel.pyx describes the bit-parallel algorithm and its limits, with a worked example.
Each output is summed in tree order on every path, so a row's result does not depend on the block size, the
thread count or the instruction set.
"""

from libc.math cimport INFINITY, fabs
from libc.string cimport memset

from arrowgbm._kernels.columnar.batch cimport Batch
from arrowgbm._kernels.prediction.ensemble_layout cimport EMPTY_MASK, FULL_MASK, ColumnMasks
from arrowgbm._kernels.prediction.inverse_link cimport (
    IDENTITY, LOG, NO_ROW_LINK, SIGMOID, SOFTMAX, SOFTPLUS, SORTED, apply_inverse_links
)
from arrowgbm._kernels.prediction.leaf_accumulation cimport (
    GROUP_TREES,
    LEAF_STRIDE,
    add_scalar_leaves,
    add_vector_leaves,
    leaf_t,
)
from arrowgbm._kernels.prediction.simd_leaf_lookup cimport (
    LOOKUP_ROWS,
    PAGE_BYTES,
    add_paged_leaves,
    has_simd_lookup,
)
from arrowgbm._kernels.runtime.intrinsics cimport F64_LANES, prefetch, word_vector
from arrowgbm._kernels.runtime.memory cimport allocate_from_arena
from arrowgbm._kernels.traversal.bit_parallel cimport (
    TopSubtree,
    resolve_exits,
    traverse_bit_parallel,
    unpack_exits,
)
from arrowgbm._kernels.traversal.row_masks cimport (
    BLOCK_ROWS,
    MASK_BYTES,
    MASK_VECTORS,
    combine_category_masks,
    compute_bin_masks,
)
from arrowgbm._kernels.traversal.scalar_traversal cimport CURSOR_UNROLL, make_cursor, traverse_interleaved

cdef enum:
    PREFETCHED_LINES = 33  # cache lines of one tree's leaf values
    TARGET_CURSORS = 128  # enough to hide the load latency of scalar traversal
    MIN_PREFETCHED_SPLITS = 2048


cdef class BlockPredictor:
    def __cinit__(self, compiled):
        self.binner, self.layout = BlockBinner(compiled), EnsembleLayout(compiled)
        self.n_outputs = len(compiled.base_score)
        self.row_step = self.n_outputs + self.layout.leaf_step - self.layout.leaf_width
        self.base_score, self.ascending = compiled.base_score, compiled.ascending
        link_codes = {"identity": IDENTITY, "log": LOG, "softplus": SOFTPLUS, "sigmoid": SIGMOID}
        self.output_links = bytes([link_codes[name] for name in compiled.output_links])
        self.row_link = {"softmax": SOFTMAX, "sorted": SORTED}.get(compiled.link, NO_ROW_LINK)
        if (terms := compiled.terms) is not None:
            self.term_offsets, self.term_regressor = terms.offsets, terms.regressor
            self.term_centre, self.term_slope = terms.centre, terms.slope

    cdef Py_ssize_t allocate_block(self, Block* block, Py_ssize_t n_rows, uint8_t* arena) noexcept nogil:
        """Allocate the arrays of `block` from `arena` and return their size. A NULL `arena` only measures."""
        cdef bint is_bit_parallel = n_rows >= self.layout.min_bit_parallel_rows
        cdef Py_ssize_t size = 0, index, n_columns = self.binner.n_columns + 1  # a leaf reads column 0
        cdef Py_ssize_t stride = BLOCK_ROWS + 32 if is_bit_parallel else n_rows
        cdef Py_ssize_t cursor_bytes = (TARGET_CURSORS + n_rows + CURSOR_UNROLL) * sizeof(TraversalCursor)
        cdef Py_ssize_t n_sums = get_padded_row_count(n_rows, is_bit_parallel) * self.row_step
        cdef Py_ssize_t n_slots = GROUP_TREES * LEAF_STRIDE, n_values = n_rows * self.binner.n_regressors
        block.masks = block.suffix_masks = block.exits = NULL
        if is_bit_parallel:
            block.masks = <uint8_t*>allocate_from_arena(arena, &size, self.layout.mask_bytes)
            block.suffix_masks = <uint8_t*>allocate_from_arena(arena, &size, self.layout.suffix_mask_bytes)
            block.exits = <uint8_t*>allocate_from_arena(arena, &size, n_slots + LEAF_STRIDE)
        block.tile = <TransposedTile*>allocate_from_arena(arena, &size, sizeof(TransposedTile))
        block.leaves = <uint32_t*>allocate_from_arena(arena, &size, n_slots * sizeof(uint32_t))
        block.cursors = <TraversalCursor*>allocate_from_arena(arena, &size, cursor_bytes)
        block.sums = <double*>allocate_from_arena(arena, &size, n_sums * sizeof(double))
        block.regressors = <double*>allocate_from_arena(arena, &size, n_values * sizeof(double))
        block.bins = <const uint16_t**>allocate_from_arena(arena, &size, n_columns * sizeof(void*))
        cdef uint16_t* bins = <uint16_t*>allocate_from_arena(
            arena, &size, n_columns * stride * sizeof(uint16_t)
        )
        if arena != NULL:
            for index in range(n_columns):
                block.bins[index] = bins + index * stride
        return size

    cdef void _read_block(self, const PredictionData* data, Block* block) noexcept nogil:
        cdef Py_ssize_t index, row, n_rows = block.n_rows
        cdef uint16_t min_bin = 1
        if data.row:
            self.binner.read_row(data.row, <uint16_t**>block.bins, block.regressors)
        else:
            self.binner.read_bins(<Batch>data.batch, block.start, n_rows, block.tile, <uint16_t**>block.bins)
            self.binner.read_regressors(<Batch>data.batch, block.start, n_rows, block.regressors)
        for index in range(self.layout.n_columns):
            if self.layout.columns[index].is_ordered:
                for row in range(n_rows):
                    min_bin = min(min_bin, block.bins[index][row])
        block.has_missing = min_bin == 0
        block.mode = TraversalMode.MISSING_VALUES if block.has_missing else TraversalMode.NUMERIC_ONLY
        if self.layout.packed.category_sets:
            block.mode = TraversalMode.CATEGORY_SETS

    cdef void _init_sums(self, const PredictionData* data, Block* block, bint is_bit_parallel) noexcept nogil:
        """Set the sums to the base score plus the offset. They are row-major only for add_vector_leaves."""
        cdef Py_ssize_t output, row, width = self.n_outputs
        cdef Py_ssize_t padded_rows = get_padded_row_count(block.n_rows, is_bit_parallel)
        cdef double* sums
        if self.layout.leaf_width == 1 or (is_bit_parallel and self.layout.has_lookup_tables):
            block.row_step, block.output_step = 1, padded_rows
        else:
            block.row_step, block.output_step = self.row_step, 1
            memset(block.sums, 0, padded_rows * self.row_step * sizeof(double))
        for output in range(width):
            sums = block.sums + output * block.output_step
            for row in range(padded_rows):
                sums[row * block.row_step] = self.base_score[output]
            if data.offset != NULL:
                for row in range(block.n_rows):
                    sums[row * block.row_step] += data.offset[(block.start + row) * width + output]

    cdef void _compute_masks(self, Block* block) noexcept nogil:
        cdef Py_ssize_t index
        memset(block.masks + EMPTY_MASK, 0, MASK_BYTES)
        memset(block.masks + FULL_MASK, 0xFF, MASK_BYTES)
        for index in range(self.layout.n_columns):
            compute_column_masks(&self.layout.columns[index], block.bins[index], block)

    cdef void _predict_bit_parallel(self, const TreeGroup* group, Block* block) noexcept nogil:
        cdef bint uses_lookup = group.n_pages and block.row_step == 1
        cdef Py_ssize_t index, first_tree, tree, line, n_lines
        cdef const TraversalPass* traversal
        for index in range(group.n_passes):
            traversal = &group.passes[index]
            first_tree = traversal.batch.subtrees - group.subtrees
            self._prefetch_nodes(&group.trees[first_tree], block.n_rows)
            if not uses_lookup:
                for tree in range(first_tree, first_tree + traversal.batch.n_subtrees):
                    n_lines = (group.trees[tree].n_splits + 1) * self.layout.leaf_step // 8 + 1
                    for line in range(min(n_lines, PREFETCHED_LINES)):
                        prefetch(group.values[tree] + 8 * line)
            combine_category_masks(traversal.unions, traversal.n_unions, block.masks)
            traverse_bit_parallel(
                &traversal.batch, block.masks, block.has_missing, block.n_rows, block.suffix_masks,
                block.exits + first_tree * LEAF_STRIDE, LEAF_STRIDE,
            )
            if not group.has_byte_leaves:
                self._resolve_leaves(group, traversal, block)
        if uses_lookup:
            add_leaves_by_lookup(group, block, self.layout.leaf_width)
        elif group.has_byte_leaves:
            add_leaves(group, block.exits, block, self.layout.leaf_step)
        else:
            self._add_group_leaves(group, block, block.leaves)

    cdef inline void _prefetch_nodes(self, const TreeInfo* tree, int n_rows) noexcept nogil:
        """Prefetch a large `tree` sequentially if the rows will visit much of it, to avoid cache misses."""
        cdef Py_ssize_t node
        if MIN_PREFETCHED_SPLITS < tree.n_splits < 8 * n_rows * tree.mean_scalar_steps:
            for node in range(tree.root, tree.root + 2 * tree.n_splits, 16):
                prefetch(self.layout.packed.nodes + node)
                prefetch(self.layout.packed.nodes + node + 8)
                prefetch(self.layout.packed.node_info + node)

    cdef void _resolve_leaves(
        self, const TreeGroup* group, const TraversalPass* traversal, Block* block
    ) noexcept nogil:
        """Convert the exit indices of the subtrees of `traversal` to `block.leaves`."""
        cdef Py_ssize_t tree, slot, n_cursors, first = traversal.batch.subtrees - group.subtrees
        cdef const TopSubtree* subtree
        for tree in range(first, first + traversal.batch.n_subtrees):
            subtree, slot = &group.subtrees[tree], tree * LEAF_STRIDE
            unpack_exits(subtree, block.exits + slot, block.n_rows, block.leaves + slot)
            if subtree.n_splits < group.trees[tree].n_splits:
                n_cursors = resolve_exits(subtree, block.n_rows, slot, block.leaves, block.cursors)
                self._run_cursors(block, n_cursors, 2)

    cdef inline void _run_cursors(self, Block* block, Py_ssize_t n_cursors, int n_steps) noexcept nogil:
        traverse_interleaved(
            &self.layout.packed, block.bins, block.mode, block.cursors, n_cursors, n_steps, block.leaves
        )

    cdef void _predict_scalar_groups(
        self, const TreeGroup* groups, Py_ssize_t n_groups, Block* block
    ) noexcept nogil:
        """Traverse several `groups` together, so that even a single row has many cursors to interleave."""
        cdef Py_ssize_t index, tree, row, n_cursors = 0, n_rows = block.n_rows
        cdef TraversalCursor first
        cdef int n_steps = 0
        for index in range(n_groups):
            n_steps = max(n_steps, groups[index].n_scalar_steps)
            for tree in range(groups[index].n_trees):
                if n_cursors >= TARGET_CURSORS:
                    self._run_cursors(block, n_cursors, n_steps)
                    n_cursors = 0
                first = make_cursor(groups[index].roots[tree], 0, tree * LEAF_STRIDE + index * n_rows)
                block.cursors[n_cursors] = first
                for row in range(1, n_rows):
                    block.cursors[n_cursors + row] = first + row * make_cursor(0, 1, 1)
                n_cursors += n_rows
        self._run_cursors(block, n_cursors, n_steps)
        for index in range(n_groups):
            self._add_group_leaves(&groups[index], block, block.leaves + index * n_rows)

    cdef void _add_linear_leaves(
        self, const TreeGroup* group, Block* block, const uint32_t* leaves
    ) noexcept nogil:
        cdef double* sums = block.sums + group.output * block.output_step
        cdef Py_ssize_t index, row, output, leaf, term, n_rows = block.n_rows
        cdef double value, x
        for index in range(group.n_trees):
            for row in range(n_rows):
                leaf = group.trees[index].first_leaf + leaves[index * LEAF_STRIDE + row]
                for output in range(self.layout.leaf_width):
                    value = self.layout.leaf_values[leaf * self.layout.leaf_step + output]
                    for term in range(self.term_offsets[leaf], self.term_offsets[leaf + 1]):
                        x = block.regressors[self.term_regressor[term] * n_rows + row]
                        if fabs(x) < INFINITY:
                            value += self.term_slope[term, output] * (x - self.term_centre[term])
                    value *= group.trees[index].weight
                    sums[row * block.row_step + output * block.output_step] += value

    cdef void _add_group_leaves(
        self, const TreeGroup* group, Block* block, const uint32_t* leaves
    ) noexcept nogil:
        if self.layout.is_linear:
            self._add_linear_leaves(group, block, leaves)
        else:
            add_leaves(group, leaves, block, self.layout.leaf_step)

    cdef void _write_output(self, const PredictionData* data, Block* block) noexcept nogil:
        cdef Py_ssize_t row, output, n_rows = block.n_rows, width = self.n_outputs
        cdef bint adds_complement = data.output_type == OUTPUT_PROBABILITIES and width == 1
        cdef double* out = data.out + block.start * (2 if adds_complement else width)
        cdef double* scores = block.sums if adds_complement else out
        if not adds_complement:
            for output in range(width):
                for row in range(n_rows):
                    out[row * width + output] = block.sums[row * block.row_step + output * block.output_step]
        if data.output_type != OUTPUT_RAW:
            apply_inverse_links(
                &self.output_links[0], self.row_link, &self.ascending[0], scores, n_rows, width
            )
        if adds_complement:
            for row in range(n_rows):
                out[2 * row], out[2 * row + 1] = 1 - scores[row], scores[row]

    cdef void _predict_scalar(self, Block* block) noexcept nogil:
        cdef Py_ssize_t index = 0, n_groups = TARGET_CURSORS // (GROUP_TREES * block.n_rows) + 1
        while index < self.layout.n_groups:
            n_groups = min(n_groups, self.layout.n_groups - index)
            self._predict_scalar_groups(self.layout.groups + index, n_groups, block)
            index += n_groups

    cdef void predict_blocks(
        self, const PredictionData* data, Block* blocks, Py_ssize_t n_blocks
    ) noexcept nogil:
        """Predict `blocks`. Only the last can be shorter, so the bit-parallel blocks are a prefix."""
        cdef Py_ssize_t group, index, n_bit_parallel = 0
        cdef bint is_bit_parallel
        for index in range(n_blocks):
            is_bit_parallel = blocks[index].n_rows >= self.layout.min_bit_parallel_rows
            self._read_block(data, &blocks[index])
            self._init_sums(data, &blocks[index], is_bit_parallel)
            if is_bit_parallel:
                self._compute_masks(&blocks[index])
            else:
                self._predict_scalar(&blocks[index])
            n_bit_parallel += is_bit_parallel
        if n_bit_parallel:
            for group in range(self.layout.n_groups):
                for index in range(n_bit_parallel):
                    self._predict_bit_parallel(&self.layout.groups[group], &blocks[index])
        for index in range(n_blocks):
            self._write_output(data, &blocks[index])


cdef inline Py_ssize_t get_padded_row_count(Py_ssize_t n_rows, bint is_bit_parallel) noexcept nogil:
    """Round up to LOOKUP_ROWS and add a cache line, so that each output's sums use different cache sets."""
    return n_rows + -n_rows % <size_t>LOOKUP_ROWS + 8 if is_bit_parallel else n_rows


cdef void add_leaves(
    const TreeGroup* group, const leaf_t* leaves, Block* block, Py_ssize_t step
) noexcept nogil:
    cdef const double** tables = <const double**>&group.values[0]
    cdef double* sums = block.sums + group.output * block.output_step
    cdef Py_ssize_t n_vectors = step // F64_LANES
    if step == 1:
        add_scalar_leaves(tables, group.n_trees, leaves, sums, block.n_rows)
    elif n_vectors == 1:
        add_vector_leaves(tables, group.n_trees, leaves, sums, block.row_step, block.n_rows, 1)
    else:
        add_vector_leaves(tables, group.n_trees, leaves, sums, block.row_step, block.n_rows, n_vectors)


cdef void add_leaves_by_lookup(const TreeGroup* group, Block* block, Py_ssize_t width) noexcept nogil:
    cdef const uint8_t* tables = group.lookup_tables
    cdef double* sums = block.sums + group.output * block.output_step
    if not has_simd_lookup():
        return  # a compile-time constant, which removes the rest as dead code
    for _ in range(width):
        if group.n_pages == 1:
            add_paged_leaves(tables, group.n_trees, 1, block.exits, sums, block.n_rows)
        elif group.n_pages == 2:
            add_paged_leaves(tables, group.n_trees, 2, block.exits, sums, block.n_rows)
        elif group.n_pages == 3:
            add_paged_leaves(tables, group.n_trees, 3, block.exits, sums, block.n_rows)
        else:
            add_paged_leaves(tables, group.n_trees, 4, block.exits, sums, block.n_rows)
        tables += group.n_trees * group.n_pages * PAGE_BYTES
        sums += block.output_step


cdef void compute_column_masks(const ColumnMasks* column, const uint16_t* bins, Block* block) noexcept nogil:
    cdef word_vector* masks = <word_vector*>(block.masks + column.first_mask)
    cdef word_vector* scratch = <word_vector*>block.suffix_masks
    cdef const uint16_t* tested = column.tested_bins
    cdef Py_ssize_t n_bins = column.n_bins, n_tested = column.n_tested
    cdef bint is_ordered = column.is_ordered
    if MASK_VECTORS > 1 and block.n_rows <= BLOCK_ROWS // 2:
        compute_bin_masks(bins, n_bins, is_ordered, tested, n_tested, MASK_VECTORS // 2, scratch, masks)
    else:
        compute_bin_masks(bins, n_bins, is_ordered, tested, n_tested, MASK_VECTORS, scratch, masks)
