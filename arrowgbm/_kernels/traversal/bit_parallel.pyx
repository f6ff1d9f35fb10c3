"""Bit-parallel (bit-sliced) tree traversal: the leaf index of each binned row, for training and prediction.

A block of BLOCK_ROWS rows passes through the top subtree of a tree at once, with one bit per row. Like
QuickScorer (Lucchese et al., SIGIR 2015), this evaluates every split with bitwise operations and no branch.
QuickScorer's bit vectors index the leaves, which limits the tree size; these index the rows.

The exits of the subtree are numbered left to right, and the suffix mask S[j] holds the rows whose exit index
is at least j. A split whose children have the exits [first, middle) and [middle, end) computes

    S[middle] = S[end] | (S[first] & ~left)

from two masks that its ancestors computed. Bit k of the exit index is then the XOR of the S[j] for which j is
a positive multiple of 2**k, and a bit transposition converts those bit planes to one byte per row:

                                                          row  0 1 2 3 4
            A                                         left(A)  1 0 1 0 1
          .-+-.                                       left(B)  1 1 0 0 0
         B     C                                      left(C)  0 1 1 0 0
        .+.   .+.
       0   1 2   3                                       S[0]  1 1 1 1 1
                                                         S[4]  0 0 0 0 0
                        A: S[2] = S[4] | (S[0] & ~left(A))     0 1 0 1 0
                        B: S[1] = S[2] | (S[0] & ~left(B))     0 1 1 1 1
                        C: S[3] = S[4] | (S[2] & ~left(C))     0 0 0 1 0

                           bit 1 = S[2]                        0 1 0 1 0
                           bit 0 = S[1] ^ S[2] ^ S[3]          0 0 1 1 1
                                                   exit index  0 2 1 3 1

Limits: a top subtree has at most MAX_SUBTREE_SPLITS splits, at any depth, and every split costs the same
however few rows reach it. Subtrees with a low cover, and small batches, use scalar_traversal.pyx instead.
"""

from libc.string cimport memset

from arrowgbm._kernels.runtime.intrinsics cimport broadcast_byte, count_trailing_zeros, prefetch, word_vector
from arrowgbm._kernels.traversal.row_masks cimport (
    BLOCK_ROWS,
    MASK_BYTES,
    MASK_VECTORS,
    VECTOR_ROWS,
    transpose_bits,
)
from arrowgbm._kernels.traversal.scalar_traversal cimport PAYLOAD_MASK, SPLIT_FLAG_SHIFT, make_cursor

cdef enum:
    MASK_WORDS = MASK_BYTES // 8


cdef int select_splits(
    const TreeView* tree, double min_cover, TopSubtree* subtree, Py_ssize_t node, Py_ssize_t end,
    int first_exit, int depth,
) noexcept nogil:
    """Add the nodes in `[node, end)` with exits from `first_exit`, and return the next exit index."""
    cdef double cover = tree.cover[node] if tree.cover else end - node
    if end == node + 1 or cover < min_cover or subtree.n_splits == MAX_SUBTREE_SPLITS:
        subtree.exits[first_exit] = tree.node_references[node]
        return first_exit + 1
    cdef SubtreeSplit* split = &subtree.splits[subtree.n_splits]
    cdef Py_ssize_t right = tree.nodes[node].right
    subtree.n_splits += 1
    split.node, split.first, split.depth = node, first_exit, depth
    split.middle = select_splits(tree, min_cover, subtree, node + 1, right, first_exit, depth + 1)
    split.end = select_splits(tree, min_cover, subtree, right, end, split.middle, depth + 1)
    return split.end


cdef void select_top_subtree(TreeView tree, double min_cover_fraction, TopSubtree* subtree) noexcept nogil:
    """Select the splits with at least `min_cover_fraction` of the root's cover. The caller sets the masks."""
    subtree.n_splits = 0
    cdef double min_cover = min_cover_fraction * (tree.cover[0] if tree.cover else tree.n_nodes)
    select_splits(&tree, min_cover, subtree, 0, tree.n_nodes, 0, 0)


cdef void compile_instructions(SubtreeBatch* batch) noexcept nogil:
    """Write `batch.instructions` with a counting sort of the splits by depth.

    The subtrees must need at most MAX_SUBTREE_SPLITS + SUFFIX_MASK_PADDING suffix masks in total.
    """
    cdef uint16_t[MAX_SUBTREE_SPLITS + 1] depth_starts
    cdef const TopSubtree* subtree
    cdef SubtreeSplit split
    cdef uint64_t offsets, base = 0
    cdef Py_ssize_t index
    batch.n_instructions = 0
    for index in range(batch.n_subtrees):
        batch.n_instructions += batch.subtrees[index].n_splits
    memset(depth_starts, 0, (batch.n_instructions + 1) * sizeof(uint16_t))
    for index in range(batch.n_subtrees):
        for split in batch.subtrees[index].splits[:batch.subtrees[index].n_splits]:
            depth_starts[split.depth + 1] += 1
    for index in range(batch.n_instructions):
        depth_starts[index + 1] += depth_starts[index]
    for index in range(batch.n_subtrees):
        subtree = &batch.subtrees[index]
        for split in subtree.splits[:subtree.n_splits]:
            offsets = (base + split.middle) << 32 | (base + split.end) << 16 | (base + split.first)
            batch.instructions[depth_starts[split.depth]] = MaskInstruction(
                suffix_offsets=offsets * MASK_WORDS, mask=split.mask, missing_mask=split.missing_mask
            )
            depth_starts[split.depth] += 1
        base += subtree.n_splits + SUFFIX_MASK_PADDING


cdef inline void compute_suffix_masks(
    SubtreeBatch batch, const uint8_t* masks, bint has_missing, int n_vectors, uint64_t* suffix_masks
) noexcept nogil:
    cdef const MaskInstruction* instruction = batch.instructions
    cdef const word_vector* mask
    cdef const word_vector* missing_mask
    cdef const word_vector* first
    cdef const word_vector* end
    cdef word_vector* middle
    cdef word_vector left
    cdef int vector
    while instruction != batch.instructions + batch.n_instructions:
        prefetch(masks + instruction[PREFETCH_DISTANCE].mask)
        mask = <const word_vector*>(masks + instruction.mask)
        missing_mask = <const word_vector*>(masks + instruction.missing_mask)
        first = <const word_vector*>(suffix_masks + <uint16_t>instruction.suffix_offsets)
        end = <const word_vector*>(suffix_masks + (<uint32_t>instruction.suffix_offsets >> 16))
        middle = <word_vector*>(suffix_masks + (instruction.suffix_offsets >> 32))
        for vector in range(n_vectors):
            left = mask[vector]
            if has_missing:
                left = left ^ missing_mask[vector]
            middle[vector] = end[vector] | (first[vector] & ~left)
        instruction += 1


cdef inline void store_planes_as_bytes(word_vector* planes, uint8_t* out) noexcept nogil:
    cdef int index
    transpose_bits(planes)
    for index in range(8):
        (<word_vector*>out)[index] = planes[index]


cdef inline void compute_exit_indices(
    const word_vector* suffix_masks, int n_splits, int n_vectors, uint8_t* exits
) noexcept nogil:
    """Write one subtree's exit indices, by way of their Gray code.

    Bit k of the Gray code is the XOR of the suffix masks at the odd multiples of 2**k.
    """
    cdef word_vector[8] planes
    cdef word_vector[MASK_VECTORS] gray0, gray1, gray2  # separate from `gray`, so that they stay in registers
    cdef word_vector[12][MASK_VECTORS] gray
    cdef word_vector zero = <word_vector>broadcast_byte(0), plane
    cdef const word_vector* masks
    cdef int bit, group, vector
    for vector in range(n_vectors):
        gray0[vector] = gray1[vector] = gray2[vector] = zero
        for bit in range(3, 12):
            gray[bit][vector] = zero
    for group in range(1, (n_splits + 7) // 8 + 1):
        bit = 3 + count_trailing_zeros(group)
        for vector in range(n_vectors):
            masks = suffix_masks + vector
            gray0[vector] = gray0[vector] ^ masks[MASK_VECTORS] ^ masks[3 * MASK_VECTORS]
            gray0[vector] = gray0[vector] ^ masks[5 * MASK_VECTORS] ^ masks[7 * MASK_VECTORS]
            gray1[vector] = gray1[vector] ^ masks[2 * MASK_VECTORS] ^ masks[6 * MASK_VECTORS]
            gray2[vector] = gray2[vector] ^ masks[4 * MASK_VECTORS]
            gray[bit][vector] = gray[bit][vector] ^ masks[8 * MASK_VECTORS]
        suffix_masks += 8 * MASK_VECTORS
    for vector in range(n_vectors):
        plane = zero
        if n_splits > 255:
            for bit in range(3, -1, -1):
                plane = plane ^ gray[8 + bit][vector]
                planes[bit], planes[4 + bit] = plane, zero
            store_planes_as_bytes(planes, exits + BLOCK_ROWS + vector * VECTOR_ROWS)
        for bit in range(7, 2, -1):
            plane = plane ^ gray[bit][vector]
            planes[bit] = plane
        planes[2] = plane ^ gray2[vector]
        planes[1] = planes[2] ^ gray1[vector]
        planes[0] = planes[1] ^ gray0[vector]
        store_planes_as_bytes(planes, exits + vector * VECTOR_ROWS)


cdef inline void traverse_vectors(
    const SubtreeBatch* batch, const uint8_t* masks, bint has_missing, int n_vectors, uint8_t* suffix_masks,
    uint8_t* exits, Py_ssize_t exit_stride,
) noexcept nogil:
    cdef word_vector* subtree_masks = <word_vector*>suffix_masks
    cdef Py_ssize_t index, n_splits, vector, padding
    for index in range(batch.n_subtrees):
        n_splits = batch.subtrees[index].n_splits
        for vector in range(n_vectors):
            subtree_masks[vector] = <word_vector>broadcast_byte(-1)
            for padding in range(1, SUFFIX_MASK_PADDING):
                subtree_masks[(n_splits + padding) * MASK_VECTORS + vector] = <word_vector>broadcast_byte(0)
        subtree_masks += (n_splits + SUFFIX_MASK_PADDING) * MASK_VECTORS
    if has_missing:
        compute_suffix_masks(batch[0], masks, True, n_vectors, <uint64_t*>suffix_masks)
    else:
        compute_suffix_masks(batch[0], masks, False, n_vectors, <uint64_t*>suffix_masks)
    subtree_masks = <word_vector*>suffix_masks
    for index in range(batch.n_subtrees):
        n_splits = batch.subtrees[index].n_splits
        if n_splits > 255:  # a single pass, because this many suffix masks exceed the L1 cache
            compute_exit_indices(subtree_masks, n_splits, n_vectors, exits)
        else:
            for vector in range(n_vectors):
                compute_exit_indices(subtree_masks + vector, n_splits, 1, exits + vector * VECTOR_ROWS)
        subtree_masks += (n_splits + SUFFIX_MASK_PADDING) * MASK_VECTORS
        exits += exit_stride


cdef void traverse_bit_parallel(
    const SubtreeBatch* batch, const uint8_t* masks, bint has_missing, int n_rows, uint8_t* suffix_masks,
    uint8_t* exits, Py_ssize_t exit_stride,
) noexcept nogil:
    """Compute the exit index of `n_rows <= BLOCK_ROWS` rows in each subtree of `batch`.

    masks : uint8 (n_masks, MASK_BYTES); the mask table that the instructions index
    has_missing : if false, every `missing_mask` is treated as empty
    suffix_masks : uint8 (sum(n_splits + SUFFIX_MASK_PADDING), MASK_BYTES), scratch space
    exits : uint8 (n_subtrees, exit_stride), output; BLOCK_ROWS low bytes, followed by BLOCK_ROWS high bytes
        if the subtree has more than 256 exits
    """
    if MASK_VECTORS > 1 and n_rows <= BLOCK_ROWS // 2:
        traverse_vectors(batch, masks, has_missing, MASK_VECTORS // 2, suffix_masks, exits, exit_stride)
    else:
        traverse_vectors(batch, masks, has_missing, MASK_VECTORS, suffix_masks, exits, exit_stride)


cdef void unpack_exits(
    const TopSubtree* subtree, const uint8_t* exits, int n_rows, uint32_t* leaves
) noexcept nogil:
    """Convert one subtree's `exits` from traverse_bit_parallel to `leaves`, uint32 (n_rows,)."""
    cdef Py_ssize_t row
    if subtree.n_splits > 255:
        for row in range(n_rows):
            leaves[row] = exits[row] | exits[BLOCK_ROWS + row] << 8
    else:
        for row in range(n_rows):
            leaves[row] = exits[row]


cdef Py_ssize_t resolve_exits(
    const TopSubtree* subtree, int n_rows, int first_slot, uint32_t* leaves, TraversalCursor* cursors
) noexcept nogil:
    """Replace the exit indices in `leaves[first_slot:first_slot + n_rows]` with node references.

    Write a cursor to `cursors` for each row that has not reached a leaf, and return the cursor count.
    """
    cdef const uint32_t* exits = subtree.exits
    cdef Py_ssize_t slot, n_cursors = 0
    cdef TraversalCursor cursor = make_cursor(0, 0, first_slot)
    cdef uint32_t reference
    for slot in range(first_slot, <Py_ssize_t>first_slot + n_rows):
        reference = exits[leaves[slot]]
        leaves[slot] = reference
        cursors[n_cursors] = cursor | (reference & PAYLOAD_MASK)
        n_cursors += reference >> SPLIT_FLAG_SHIFT
        cursor += make_cursor(0, 1, 1)
    return n_cursors
