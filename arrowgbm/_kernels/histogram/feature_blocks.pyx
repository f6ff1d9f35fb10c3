"""The row-major copy of the bins that histogram accumulation reads; block_layout.pxd has a diagram.

A block's histograms fit in the L1 cache, and one cache miss loads all of the block's features for a row.
Features with one dominant bin are stored in sparse blocks.
"""

from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport uint16_t
from libc.string cimport memset

from arrowgbm._kernels.binning.binned_matrix cimport bin_t
from arrowgbm._kernels.histogram.block_layout cimport BLOCK_ROW_BYTES, BUNDLE_STRIDE, BundledFeature
from arrowgbm._kernels.runtime.memory cimport align_to_cache_line
from arrowgbm._kernels.runtime.row_chunks cimport CHUNK_ROWS, STACK_BUFFER_ROWS, count_chunks, get_chunk_end
from arrowgbm._kernels.runtime.thread_pool cimport ThreadPool

import numpy as np

cdef Py_ssize_t SMALL_DATASET_ROWS = 1 << 17
cdef Py_ssize_t MIN_SHARD_ROWS = 1 << 13  # with fewer, the nodes below the root do not keep a thread busy

cdef struct PackArgs:
    const FeatureBlock* blocks
    const void** columns
    Py_ssize_t n_rows


cdef inline void pack_rows(
    const FeatureBlock* block, const void** columns, Py_ssize_t start, Py_ssize_t n, bin_t* codes, int width
) noexcept nogil:
    """Encode the bundles of rows `[start, start + n)` into `block.bins`. `codes` is scratch memory."""
    cdef bin_t* out = <bin_t*>block.bins + start * width
    cdef const bin_t* column
    cdef bin_t* bundle_codes
    cdef bin_t bin_count, min_bin
    cdef Py_ssize_t bundle, member, i
    memset(codes, 0, BLOCK_ROW_BYTES * STACK_BUFFER_ROWS)
    for bundle in range(block.n_bundles):
        bundle_codes = codes + bundle * STACK_BUFFER_ROWS
        for member in range(block.bundles[bundle].n_members):
            column = <const bin_t*>columns[block.bundles[bundle].members[member].feature] + start
            bin_count = block.bundles[bundle].members[member].bin_count
            min_bin = block.bundles[bundle].members[member].min_bin
            for i in range(n):
                bundle_codes[i] = bundle_codes[i] * bin_count + column[i] - min_bin
    for i in range(n):
        for bundle in range(width):
            out[i * width + bundle] = codes[bundle * STACK_BUFFER_ROWS + i]


cdef void pack_chunk(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const PackArgs* args = <PackArgs*>context
    cdef Py_ssize_t n_chunks = count_chunks(args.n_rows), chunk = task % n_chunks
    cdef Py_ssize_t n, start = chunk * CHUNK_ROWS, end = get_chunk_end(chunk, args.n_rows)
    cdef const FeatureBlock* block = &args.blocks[task // n_chunks]
    cdef uint8_t[BLOCK_ROW_BYTES * STACK_BUFFER_ROWS] codes
    while start < end:
        n = min(<Py_ssize_t>STACK_BUFFER_ROWS, end - start)
        if block.wide:
            pack_rows[uint16_t](block, args.columns, start, n, <uint16_t*>codes, 8)
        elif block.row_bytes == 8:
            pack_rows[uint8_t](block, args.columns, start, n, codes, 8)
        elif block.row_bytes == 12:
            pack_rows[uint8_t](block, args.columns, start, n, codes, 12)
        else:
            pack_rows[uint8_t](block, args.columns, start, n, codes, 16)
        start += n


cdef Py_ssize_t count_dense_blocks(BinnedMatrix columns, Py_ssize_t n_bundles, Py_ssize_t n_threads):
    """Return the dense block count. Each reads all rows, so row shards are preferred to extra blocks."""
    cdef Py_ssize_t per_block = 8 if columns.wide else BLOCK_ROW_BYTES
    cdef Py_ssize_t min_blocks = (n_bundles + per_block - 1) // per_block
    cdef Py_ssize_t n_shards = max(columns.n_rows // MIN_SHARD_ROWS, 1)
    return max(min_blocks, min(n_threads // n_shards, n_threads // 2, n_bundles // 2))


cdef class RowMajorBinMatrix:
    """The bins of `columns`, grouped into dense and sparse feature blocks.

    members: int32 (n_features, 4), one `BundledFeature` per row.
    bundle_offsets: int32 (n_bundles + 1,), divides `members` into the bundles of the dense blocks.
    n_threads: the thread count that the block count is chosen for.

    Only `pack` modifies it, so concurrent growers can share a packed matrix.
    """

    def __cinit__(
        self,
        BinnedMatrix columns,
        const int32_t[:, ::1] members,
        const int32_t[::1] bundle_offsets,
        SparseBlocks sparse_blocks,
        Py_ssize_t n_threads,
    ):
        cdef Py_ssize_t block, n_bundles = bundle_offsets.shape[0] - 1
        cdef Py_ssize_t n_blocks = count_dense_blocks(columns, n_bundles, n_threads)
        self.columns, self.members, self.bundle_offsets = columns, members, bundle_offsets
        self.sparse_blocks, self.n_sparse_blocks = sparse_blocks, sparse_blocks.n_blocks
        self.n_threads = n_threads
        self.stride = BUNDLE_STRIDE + (np.asarray(members)[:, 2].max(initial=0) if columns.wide else 0)
        self.storage = np.empty(n_blocks * columns.n_rows * BLOCK_ROW_BYTES + 128, np.uint8)
        self.bundles = <FeatureBundle*>PyMem_Calloc(n_bundles + 1, sizeof(FeatureBundle))
        self.blocks = <FeatureBlock*>PyMem_Calloc(self.n_sparse_blocks + n_blocks + 1, sizeof(FeatureBlock))
        if self.bundles == NULL or self.blocks == NULL:
            raise MemoryError
        self.max_block_bins = BLOCK_ROW_BYTES * self.stride
        for block in range(self.n_sparse_blocks):
            self.blocks[block] = sparse_blocks.blocks[block]
            self.max_block_bins = max(self.max_block_bins, self.blocks[block].n_bins)

    def __dealloc__(self):
        PyMem_Free(self.bundles)
        PyMem_Free(self.blocks)

    def copy_layout(self):
        """Return an unpacked matrix that shares the sparse blocks and has dense blocks of its own."""
        return RowMajorBinMatrix(
            self.columns, self.members, self.bundle_offsets, self.sparse_blocks, self.n_threads
        )

    def pack(self, const uint8_t[::1] active, ThreadPool thread_pool):
        """Fill the dense blocks with the bundles that contain an `active` feature, evenly distributed."""
        cdef Py_ssize_t bundle, member, index, first, n_bundles = 0, n_rows = self.columns.n_rows
        cdef Py_ssize_t per_block = 8 if self.columns.wide else BLOCK_ROW_BYTES
        cdef uint8_t* bins = align_to_cache_line(&self.storage[0])
        cdef FeatureBundle* bundles = self.bundles
        cdef PackArgs args = PackArgs(self.blocks + self.n_sparse_blocks, self.columns.data, n_rows)
        cdef FeatureBlock* block
        cdef int n_bins, width
        cdef bint is_active
        for bundle in range(self.bundle_offsets.shape[0] - 1):
            first, n_bins, is_active = self.bundle_offsets[bundle], 1, False
            for member in range(first, self.bundle_offsets[bundle + 1]):
                is_active |= active[self.members[member, 0]]
                n_bins *= self.members[member, 2]
            if is_active:
                width = self.bundle_offsets[bundle + 1] - first
                bundles[n_bundles] = FeatureBundle(
                    members=<const BundledFeature*>&self.members[first, 0],
                    n_members=width,
                    n_bins=n_bins,
                    first_bin=0,
                )
                n_bundles += 1
        cdef Py_ssize_t n_blocks = count_dense_blocks(self.columns, n_bundles, self.n_threads)
        for index in range(n_blocks):
            first = index * n_bundles // n_blocks
            width = (index + 1) * n_bundles // n_blocks - first
            if n_rows > SMALL_DATASET_ROWS and n_blocks > 1 and 0 < n_bundles % per_block <= 12 < per_block:
                # Fill the earlier blocks, so that the last one needs fewer bytes per row.
                first, width = index * per_block, min(per_block, n_bundles - index * per_block)
            block = &self.blocks[self.n_sparse_blocks + index]
            block.bundles, block.n_bundles, block.n_bins = &bundles[first], width, width * self.stride
            block.bins = bins + index * n_rows * BLOCK_ROW_BYTES
            block.wide, block.stride = self.columns.wide, self.stride
            block.row_bytes = BLOCK_ROW_BYTES if block.wide else max((width + 3) // 4 * 4, 8)
            block.density = 1
            for bundle in range(width):
                bundles[first + bundle].first_bin = bundle * self.stride
        self.n_blocks = self.n_sparse_blocks + n_blocks
        self._assign_histogram_offsets()
        thread_pool.parallel_for(pack_chunk, &args, n_blocks * count_chunks(n_rows), 3.0 * n_blocks * n_rows)

    cdef void _assign_histogram_offsets(self):
        cdef Py_ssize_t index, bundle, used_bins = 0
        cdef double updates = 0
        cdef FeatureBlock* block
        self.n_bins = 0
        for index in range(self.n_blocks):
            block = &self.blocks[index]
            block.first_bin = self.n_bins
            self.n_bins += block.n_bins
            updates += block.n_bundles if block.entries == NULL else 3 + 2 * block.n_bundles * block.density
            for bundle in range(block.n_bundles):
                used_bins += block.bundles[bundle].n_bins
        self.bins_per_update = <Py_ssize_t>(used_bins / max(updates, 1))
