from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t

from arrowgbm._kernels.traversal.scalar_traversal cimport TraversalCursor, TreeView

cdef enum:
    MAX_SUBTREE_SPLITS = 4087  # so that the word offset of a suffix mask fits in 16 bits
    SUFFIX_MASK_PADDING = 9  # a subtree needs n_splits + SUFFIX_MASK_PADDING suffix masks
    PREFETCH_DISTANCE = 32  # in instructions; an instruction array needs this much padding

# A split of a TopSubtree. The rows that go left are the XOR of two masks.
cdef struct SubtreeSplit:
    uint32_t node
    uint32_t mask  # byte offsets into the mask table
    uint32_t missing_mask
    uint16_t first  # the left child has the exits [first, middle), and the right child [middle, end)
    uint16_t middle
    uint16_t end
    uint16_t depth

# The part of a tree that is traversed bit-parallel. Its n_splits + 1 exits are numbered left to right.
cdef struct TopSubtree:
    SubtreeSplit* splits  # unused after compile_instructions
    uint32_t* exits  # per exit, a node reference: a leaf index, or the split flag and a packed node index
    int n_splits

# A compiled SubtreeSplit. The traversal is load-bound, so one load fetches three suffix mask offsets.
cdef struct MaskInstruction:
    uint64_t suffix_offsets  # 16 bits each for first, end and middle, in 8-byte words
    uint32_t mask
    uint32_t missing_mask

# Subtrees whose instructions are interleaved, so that consecutive instructions are mostly independent.
cdef struct SubtreeBatch:
    const TopSubtree* subtrees
    int n_subtrees
    int n_instructions
    MaskInstruction* instructions  # sorted by depth


cdef void select_top_subtree(TreeView tree, double min_cover_fraction, TopSubtree* subtree) noexcept nogil
cdef void compile_instructions(SubtreeBatch* batch) noexcept nogil
cdef void traverse_bit_parallel(
    const SubtreeBatch* batch, const uint8_t* masks, bint has_missing, int n_rows, uint8_t* suffix_masks,
    uint8_t* exits, Py_ssize_t exit_stride,
) noexcept nogil
cdef void unpack_exits(
    const TopSubtree* subtree, const uint8_t* exits, int n_rows, uint32_t* leaves
) noexcept nogil
cdef Py_ssize_t resolve_exits(
    const TopSubtree* subtree, int n_rows, int first_slot, uint32_t* leaves, TraversalCursor* cursors
) noexcept nogil
