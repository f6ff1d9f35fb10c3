"""Construction of a sparse block: a CSR matrix of all bins except each feature's most frequent one."""

from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport int8_t, int64_t, uint8_t, uint32_t

from arrowgbm._kernels.binning.binned_matrix cimport BinnedMatrix
from arrowgbm._kernels.binning.sparse_binned_matrix cimport SparseBinnedMatrix, SparseColumns
from arrowgbm._kernels.histogram.block_layout cimport ENTRY_COPY_WIDTH, BundledFeature
from arrowgbm._kernels.runtime.bitset cimport list_set_bits, pack_sign_bits
from arrowgbm._kernels.runtime.intrinsics cimport count_set_bits
from arrowgbm._kernels.runtime.row_chunks cimport CHUNK_ROWS, count_chunks, get_chunk_end
from arrowgbm._kernels.runtime.thread_pool cimport Task, ThreadPool

import numpy as np

cdef struct SparseRowsArgs:
    const FeatureBlock* block
    const void** columns
    const SparseColumns* sparse  # NULL if the block's features are stored densely
    Py_ssize_t n_rows
    int64_t* cursors  # per row: the entry count in the first pass, the write offset in the second
    uint32_t* entries  # NULL while counting


cdef inline Py_ssize_t find_nondefault_rows(
    const uint8_t* bins, Py_ssize_t n, uint8_t default_bin, uint32_t* rows
) noexcept nogil:
    cdef Py_ssize_t i, word, n_found = 0
    cdef int8_t[64] flags
    for word in range(n // 64):
        for i in range(64):
            flags[i] = -<int8_t>(bins[64 * word + i] != default_bin)
        list_set_bits(pack_sign_bits(flags), 64 * word, rows + n_found, 4)
        n_found += count_set_bits(pack_sign_bits(flags))
    for i in range(n - n % 64, n):
        rows[n_found] = i
        n_found += bins[i] != default_bin
    return n_found


cdef void list_chunk_entries(void* context, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef SparseRowsArgs args = (<SparseRowsArgs*>context)[0]
    cdef Py_ssize_t index, i, row, start = chunk * CHUNK_ROWS, n = get_chunk_end(chunk, args.n_rows) - start
    cdef int64_t* cursors = args.cursors + start
    cdef uint32_t[CHUNK_ROWS + 4] rows
    cdef const uint8_t* bins
    cdef uint8_t default_bin
    cdef FeatureBundle bundle
    for index in range(args.block.n_bundles):
        bundle = args.block.bundles[index]
        bins = <const uint8_t*>args.columns[bundle.members.feature] + start
        default_bin = bundle.members.min_bin + bundle.members.most_frequent_bin
        for i in range(find_nondefault_rows(bins, n, default_bin, rows)):
            row = rows[i]
            if args.entries != NULL:
                args.entries[cursors[row]] = bundle.first_bin + bins[row] - bundle.members.min_bin
            cursors[row] += 1


cdef void list_stored_entries(void* context, Py_ssize_t task, int thread) noexcept nogil:
    """The equivalent of `list_chunk_entries` for all rows of sparse columns."""
    cdef SparseRowsArgs args = (<SparseRowsArgs*>context)[0]
    cdef FeatureBundle bundle
    cdef Py_ssize_t index, feature, entry, row
    for index in range(args.block.n_bundles):
        bundle = args.block.bundles[index]
        feature = bundle.members.feature
        for entry in range(args.sparse.offsets[feature], args.sparse.offsets[feature + 1]):
            row = args.sparse.rows[entry]
            if args.entries != NULL:
                args.entries[args.cursors[row]] = (
                    bundle.first_bin + args.sparse.bins[entry] - bundle.members.min_bin
                )
            args.cursors[row] += 1


cdef tuple build_sparse_rows(const FeatureBlock* block, BinnedMatrix columns, ThreadPool thread_pool):
    """Return the CSR arrays of `block`: int64 row offsets and uint32 histogram bin indices."""
    cdef Py_ssize_t n_tasks = count_chunks(columns.n_rows)
    cdef double estimated_cost_ns = 0.1 * columns.n_rows * block.n_bundles
    cdef Task list_entries = list_chunk_entries
    row_offsets = np.zeros(columns.n_rows + 3, np.int64)
    cdef int64_t[::1] cursors = row_offsets
    cdef SparseRowsArgs args = SparseRowsArgs(
        block=block,
        columns=columns.data,
        sparse=NULL,
        n_rows=columns.n_rows,
        cursors=&cursors[2],
        entries=NULL,
    )
    if columns.n_rows and columns.data[block.bundles.members.feature] == NULL:
        args.sparse, list_entries, n_tasks = &(<SparseBinnedMatrix?>columns).sparse, list_stored_entries, 1
    thread_pool.parallel_for(list_entries, &args, n_tasks, estimated_cost_ns)
    np.cumsum(row_offsets, out=row_offsets)
    entry_array = np.zeros(row_offsets[columns.n_rows + 1] + ENTRY_COPY_WIDTH, np.uint32)
    cdef uint32_t[::1] entries = entry_array
    # Row i's cursor ends at the offset of row i + 1, which turns the array into the CSR offsets.
    args.cursors, args.entries = &cursors[1], &entries[0]
    thread_pool.parallel_for(list_entries, &args, n_tasks, estimated_cost_ns)
    return row_offsets, entry_array


cdef object compute_bin_sides(FeatureBlock* block):
    """Return the array for `block.bin_sides`, and set `block.has_lower_bins`."""
    cdef uint32_t[::1] sides = np.zeros(block.n_bins, np.uint32)
    cdef FeatureBundle bundle
    cdef Py_ssize_t index, bin_index
    for index in range(block.n_bundles):
        bundle = block.bundles[index]
        block.has_lower_bins |= bundle.members.most_frequent_bin > 0
        for bin_index in range(bundle.n_bins):
            sides[bundle.first_bin + bin_index] = 2 * index + (bin_index > bundle.members.most_frequent_bin)
    return sides.base


cdef class SparseBlocks:
    """The immutable sparse blocks of `columns`.

    members: int32 (n_features, 4), one `BundledFeature` per row.
    block_offsets: int32 (n_blocks + 1,), divides `members` into blocks, each of dense or of sparse columns.
    is_screened: bool (n_blocks,), whether a block meets the conditions of sparse_screening.pyx.
    """

    def __cinit__(
        self,
        BinnedMatrix columns,
        const int32_t[:, ::1] members,
        const int32_t[::1] block_offsets,
        is_screened,
        ThreadPool thread_pool,
    ):
        cdef FeatureBlock* block
        cdef const BundledFeature* member
        cdef const int64_t[::1] row_offsets
        cdef const uint32_t[::1] entries, bin_sides
        cdef Py_ssize_t index, bundle, first, end
        self.members, self.storage, self.n_blocks = members, [], block_offsets.shape[0] - 1
        self.bundles = <FeatureBundle*>PyMem_Calloc(members.shape[0] + 1, sizeof(FeatureBundle))
        self.blocks = <FeatureBlock*>PyMem_Calloc(self.n_blocks + 1, sizeof(FeatureBlock))
        if self.bundles == NULL or self.blocks == NULL:
            raise MemoryError
        for index in range(self.n_blocks):
            block, first, end = &self.blocks[index], block_offsets[index], block_offsets[index + 1]
            block.bundles, block.n_bundles = &self.bundles[first], end - first
            for bundle in range(first, end):
                member = <const BundledFeature*>&members[bundle, 0]
                self.bundles[bundle] = FeatureBundle(
                    members=member, n_members=1, n_bins=member.bin_count, first_bin=block.n_bins
                )
                block.n_bins += member.bin_count
            block.n_bins = (block.n_bins + 71) // 8 * 8  # split finding overreads by up to 64 bins
            row_offsets, entries = arrays = build_sparse_rows(block, columns, thread_pool)
            block.row_offsets, block.entries = &row_offsets[0], &entries[0]
            block.density = <double>entries.shape[0] / max(columns.n_rows * block.n_bundles, 1)
            self.storage.append(arrays)
            if is_screened[index]:
                bin_sides = compute_bin_sides(block)
                block.bin_sides = &bin_sides[0]
                self.storage.append(bin_sides)

    def __dealloc__(self):
        PyMem_Free(self.bundles)
        PyMem_Free(self.blocks)
