"""Branch-free, node-by-node tree traversal of binned rows.

Many (row, tree) cursors are interleaved, one step each in turn, so that the dependent loads of one cursor
overlap with those of the others. The cost is proportional to the path length and not to the tree size, so
this handles small batches and the subtrees that bit_parallel.pyx leaves out of its bit-parallel traversal.
"""

from libc.stdint cimport uint16_t

# The bit fields of a packed node, with the inverted threshold `0xFFFF - bin_threshold`:
#
#     63              38 37                22 21      2     1            0
#     [left child offset][inverted threshold][ column ][HAS_SET][MISSING_RIGHT]
#
# Adding a bin to the inverted threshold carries into the offset if and only if the row goes right.
# A leaf is 0, so a cursor that reaches it stays there.
cdef enum:
    MISSING_RIGHT = 1
    HAS_SET = 2
    COLUMN_SHIFT = 2
    THRESHOLD_SHIFT = 22
    CHILD_OFFSET_SHIFT = 38
    MAX_COLUMNS = 1 << (THRESHOLD_SHIFT - COLUMN_SHIFT)
    COLUMN_MASK = (MAX_COLUMNS - 1) << COLUMN_SHIFT
    MAX_TREE_NODES = 1 << (64 - CHILD_OFFSET_SHIFT)


cdef int pack_tree(TreeView tree, Py_ssize_t set_bytes, PackedTrees packed, Py_ssize_t root) except -1 nogil:
    """Write `tree` to `packed` from index `root`, fill `tree.node_references`, and return the tree's depth.

    A node's `category_set` times `set_bytes` is the byte offset of its bitset in `packed.category_sets`.
    """
    cdef Py_ssize_t index, target, left_child = root + 1
    cdef uint32_t n_leaves = 0, depth, max_depth = 0
    cdef const BinnedNode* node
    if tree.n_nodes >= MAX_TREE_NODES:
        with gil:
            raise ValueError(f"a tree has {tree.n_nodes:,} nodes; expected fewer than {MAX_TREE_NODES:,}")
    tree.node_references[0], packed.node_info[root] = root, 0
    for index in range(tree.n_nodes):
        node, target = &tree.nodes[index], tree.node_references[index]
        depth = packed.node_info[target]  # stored temporarily by the parent
        max_depth = max(max_depth, depth)
        if node.feature < 0:
            packed.nodes[target], packed.node_info[target] = 0, n_leaves
            tree.node_references[index] = n_leaves
            n_leaves += 1
            continue
        if node.feature >= MAX_COLUMNS:
            with gil:
                raise ValueError(f"a split has feature={node.feature:,}; expected less than {MAX_COLUMNS:,}")
        packed.nodes[target] = <uint64_t>(left_child - target) << CHILD_OFFSET_SHIFT
        packed.nodes[target] |= node.feature << COLUMN_SHIFT
        packed.node_info[target] = <uint32_t>1 << SPLIT_FLAG_SHIFT
        tree.node_references[index] |= <uint32_t>1 << SPLIT_FLAG_SHIFT
        if node.category_set >= 0:
            packed.nodes[target] |= HAS_SET
            packed.node_info[target] |= node.category_set * set_bytes
        else:
            packed.nodes[target] |= <uint64_t>(0xFFFF - node.bin_threshold) << THRESHOLD_SHIFT
            packed.nodes[target] |= 0 if node.missing_left else MISSING_RIGHT
        tree.node_references[index + 1], tree.node_references[node.right] = left_child, left_child + 1
        packed.node_info[left_child] = packed.node_info[left_child + 1] = depth + 1
        left_child += 2
    return max_depth


cdef inline Py_ssize_t find_child(
    PackedTrees packed, const bin_t** columns, TraversalMode mode, Py_ssize_t index, Py_ssize_t row
) noexcept nogil:
    """Return the index of the child of node `index` that `row` goes to, or `index` for a leaf."""
    cdef uint64_t node = packed.nodes[index], has_set, set_byte, missing_right
    # The column field is already scaled by 4, so 2-byte pointer arithmetic saves a shift.
    cdef uint64_t bin = (<const bin_t**>(<const uint16_t*>columns + (node & COLUMN_MASK)))[0][row]
    if mode == CATEGORY_SETS:
        has_set = (node & HAS_SET) >> 1
        set_byte = (packed.node_info[index] + (bin >> 3)) & PAYLOAD_MASK & -has_set
        index += has_set & ~(packed.category_sets[set_byte] >> (bin & 7))
    if mode != NUMERIC_ONLY:
        missing_right = node & MISSING_RIGHT
        bin = <uint16_t>(bin - missing_right) + missing_right  # 0 becomes 65536, which always carries
    return index + ((node + (bin << THRESHOLD_SHIFT)) >> CHILD_OFFSET_SHIFT)


cdef inline void advance_cursors(
    PackedTrees packed, const bin_t** columns, TraversalMode mode, TraversalCursor* cursors,
    Py_ssize_t n_cursors, int n_steps,
) noexcept nogil:
    cdef Py_ssize_t lane
    cdef const TraversalCursor* end = cursors + n_cursors
    cdef TraversalCursor* lanes
    for _ in range(n_steps):
        lanes = cursors
        while lanes < end:
            for lane in range(CURSOR_UNROLL):
                (<uint32_t*>&lanes[lane])[0] = find_child(
                    packed, columns, mode, (<uint32_t*>&lanes[lane])[0], (<uint16_t*>&lanes[lane])[2]
                )
            lanes += CURSOR_UNROLL


cdef void traverse_interleaved(
    const PackedTrees* packed, const bin_t** columns, TraversalMode mode, TraversalCursor* cursors,
    Py_ssize_t n_cursors, int n_steps, uint32_t* leaves,
) noexcept nogil:
    """Advance every cursor to its leaf.

    columns : uint8 or uint16 (n_columns, n_rows); one pointer per column
    cursors : uint64 (n_cursors + CURSOR_UNROLL,), overwritten
    n_steps : steps before finished cursors are first removed; after that, they are removed every 2 steps
    leaves : uint32, output; receives each cursor's leaf index at the cursor's slot
    """
    cdef const uint32_t* node_info = packed.node_info
    cdef Py_ssize_t index, n_active
    cdef TraversalCursor cursor
    cdef uint32_t info
    while n_cursors:
        for index in range(-n_cursors & (CURSOR_UNROLL - 1)):
            cursors[n_cursors + index] = cursors[0]
        # A constant `mode` specializes each inlined call.
        if mode == NUMERIC_ONLY:
            advance_cursors(packed[0], columns, NUMERIC_ONLY, cursors, n_cursors, n_steps)
        elif mode == MISSING_VALUES:
            advance_cursors(packed[0], columns, MISSING_VALUES, cursors, n_cursors, n_steps)
        else:
            advance_cursors(packed[0], columns, CATEGORY_SETS, cursors, n_cursors, n_steps)
        n_active = 0
        for index in range(n_cursors):
            cursor = cursors[index]
            info = node_info[<uint32_t>cursor]
            leaves[cursor >> 48] = info
            cursors[n_active] = cursor
            n_active += info >> SPLIT_FLAG_SHIFT
        n_cursors, n_steps = n_active, 2
