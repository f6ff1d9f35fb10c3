"""Quantization of per-row gradients, hessians and related statistics to fixed-point integers.

Integer addition is associative, so the model does not depend on summation order. Each statistic is scaled so
that the sum of its absolute values over all rows fits the integer type; no subset's sum can overflow.
"""

from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.math cimport fabs, floor, isfinite, ldexp, log2
from libc.stdint cimport int8_t
from libc.stdlib cimport free
from libc.string cimport memset

from arrowgbm._kernels.runtime.bitset cimport pack_sign_bits
from arrowgbm._kernels.runtime.bitset_listing cimport list_bitset_rows
from arrowgbm._kernels.runtime.intrinsics cimport i64x4, prefetch_for_write
from arrowgbm._kernels.runtime.memory cimport CACHE_LINE_BYTES, align_to_cache_line, reserve, reserve_zeroed
from arrowgbm._kernels.runtime.row_chunks cimport (
    CHUNK_ROWS,
    STACK_BUFFER_ROWS,
    count_chunks,
    get_chunk_end,
    prefetch_buffer_rows,
)
from arrowgbm._kernels.runtime.vector_math cimport (
    bits_to_double, double_to_bits, maximum, round_to_int64, sum_values
)

import numpy as np

cdef enum:
    N_SUM_COPIES = 4
    MAX_COPIED_VECTORS = 256

# Both limits leave headroom for one unit of rounding error per row.
cdef double NARROW_SUM_LIMIT = 2.0**31 - 2.0**26
cdef double WIDE_SUM_LIMIT = 2.0**51 - 2.0**33
cdef Py_ssize_t MAX_NARROW_ROWS = 1 << 24
# int32 statistics are used if a value of geometric-mean magnitude retains at least this many bits.
cdef double MIN_TYPICAL_BITS = 4


cdef inline void load_statistic(
    const QuantizerArgs* args, const Statistic* statistic, Py_ssize_t start, Py_ssize_t n, double* out
) noexcept nogil:
    """Write `statistic` for rows `[start, start + n)` to `out`, with the row multiplier applied."""
    cdef const float* multiplier = args.multiplier + start
    cdef const float* values = statistic.values + start
    cdef Py_ssize_t i
    if statistic.values == NULL:
        for i in range(n):
            out[i] = 1
    else:
        prefetch_buffer_rows(values, sizeof(float))
        for i in range(n):
            out[i] = values[i]
    if args.multiplier != NULL and statistic.scaled:
        for i in range(n):
            out[i] *= multiplier[i]
    elif args.multiplier != NULL:
        for i in range(n):
            out[i] = out[i] if multiplier[i] > 0 else 0
    if statistic.squared:
        for i in range(n):
            out[i] *= out[i]


cdef void compute_chunk_moments(void* context, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef const QuantizerArgs* args = <QuantizerArgs*>context
    cdef Py_ssize_t start, n, i, end = get_chunk_end(chunk, args.n_rows)
    cdef double[STACK_BUFFER_ROWS] values, squares, magnitudes
    cdef int64_t exponent_sum, n_nonzero, max_abs, bits
    cdef Moments moments
    cdef int statistic
    for statistic in range(args.n_statistics):
        start = chunk * CHUNK_ROWS
        if args.statistics[statistic].values == NULL and args.multiplier == NULL:
            n = end - start
            args.moments[chunk * args.n_statistics + statistic] = Moments(
                sum=n, squares=n, abs_sum=n, exponent_sum=0, n_nonzero=n, max_abs=1
            )
            continue
        memset(&moments, 0, sizeof(Moments))
        exponent_sum = n_nonzero = max_abs = 0
        while start < end:
            n = min(<Py_ssize_t>STACK_BUFFER_ROWS, end - start)
            load_statistic(args, &args.statistics[statistic], start, n, values)
            for i in range(n):
                squares[i] = values[i] * values[i]
                magnitudes[i] = fabs(values[i])
                bits = double_to_bits(magnitudes[i])
                exponent_sum += <uint64_t>bits >> 52
                n_nonzero += bits != 0
                max_abs = max(max_abs, bits)
            moments.sum += sum_values(values, n)
            moments.squares += sum_values(squares, n)
            moments.abs_sum += sum_values(magnitudes, n)
            start += n
        moments.exponent_sum = exponent_sum - 1023 * n_nonzero
        moments.n_nonzero = n_nonzero
        moments.max_abs = bits_to_double(max_abs)
        args.moments[chunk * args.n_statistics + statistic] = moments


cdef inline void list_active_rows(const QuantizerArgs* args, Py_ssize_t chunk) noexcept nogil:
    cdef Py_ssize_t i, word, start = chunk * CHUNK_ROWS, n = get_chunk_end(chunk, args.n_rows) - start
    cdef Py_ssize_t first_word = start // 64, n_words = (n + 63) // 64, offset = args.chunk_offsets[chunk]
    cdef uint64_t* row_bitset = args.row_bitset + first_word
    cdef uint32_t* rows = args.rows + offset
    cdef const float* multiplier = args.multiplier + start
    cdef int8_t[CHUNK_ROWS] active
    memset(active + n, 0, 64 * n_words - n)
    if args.multiplier == NULL:
        memset(active, 255, n)
    else:
        for i in range(n):
            active[i] = -<int8_t>(multiplier[i] > 0)
    for word in range(n_words):
        row_bitset[word] = pack_sign_bits(active + 64 * word)
    if args.multiplier == NULL:
        prefetch_for_write(rows, n * sizeof(uint32_t))
        for i in range(n):
            rows[i] = <uint32_t>start + <uint32_t>i
    else:
        list_bitset_rows(
            args.row_bitset, first_word, first_word + n_words, rows, args.chunk_offsets[chunk + 1] - offset
        )


cdef void pack_chunk(void* context, Py_ssize_t chunk, int thread) noexcept nogil:
    """Quantize one chunk of rows into `args.packed_rows`, and add the active rows to `args.sums`."""
    cdef const QuantizerArgs* args = <QuantizerArgs*>context
    cdef Py_ssize_t n, i, start = chunk * CHUNK_ROWS, end = get_chunk_end(chunk, args.n_rows)
    cdef Py_ssize_t words_per_bin = args.layout.words_per_bin
    cdef int word, statistic, per_word = 1 if args.layout.wide else 2, shift
    cdef double[STACK_BUFFER_ROWS] values
    cdef int64_t[STACK_BUFFER_ROWS] strided
    cdef int64_t* words
    cdef int64_t word_sum
    cdef double scale, lower_bound
    list_active_rows(args, chunk)
    while start < end:
        n = min(<Py_ssize_t>STACK_BUFFER_ROWS, end - start)
        if words_per_bin == 1:
            prefetch_for_write(
                args.packed_rows + start + 2 * STACK_BUFFER_ROWS, STACK_BUFFER_ROWS * sizeof(int64_t)
            )
        for word in range(words_per_bin):
            words = args.packed_rows + start if words_per_bin == 1 else strided
            for i in range(n):
                words[i] = 0
            for statistic in range(word * per_word, min((word + 1) * per_word, args.layout.n_statistics)):
                load_statistic(args, &args.statistics[statistic], start, n, values)
                scale = args.statistics[statistic].histogram_scale
                lower_bound = 1 if args.statistics[statistic].positive else -WIDE_SUM_LIMIT
                shift = 32 * (statistic % per_word)
                for i in range(n):
                    words[i] += <uint64_t>round_to_int64(maximum(values[i] * scale, lower_bound)) << shift
            word_sum = 0
            if args.multiplier == NULL:
                for i in range(n):
                    word_sum += words[i]
            else:
                for i in range(n):
                    word_sum += words[i] & -<int64_t>(args.multiplier[start + i] > 0)
            args.sums[thread * args.thread_stride + word] += word_sum
            if words_per_bin > 1:
                for i in range(n):
                    args.packed_rows[(start + i) * words_per_bin + word] = words[i]
        start += n


cdef inline void add_by_leaf(
    i64x4* sums, size_t copy_stride, const uint32_t* leaves, Py_ssize_t n, const i64x4* vectors
) noexcept nogil:
    """Add `vectors[i]` to `sums[leaves[i]]`. Adjacent rows use different copies to avoid store dependencies.
    """
    cdef i64x4* targets[N_SUM_COPIES]
    cdef Py_ssize_t group, i
    # Compute addresses before the stores, for CPUs that do not speculate loads past stores.
    for group in range(n // N_SUM_COPIES):
        for i in range(N_SUM_COPIES):
            targets[i] = sums + i * copy_stride + leaves[N_SUM_COPIES * group + i]
        for i in range(N_SUM_COPIES):
            targets[i][0] += vectors[N_SUM_COPIES * group + i]
    for i in range(n - n % N_SUM_COPIES, n):
        sums[leaves[i]] += vectors[i]


cdef void sum_range_by_leaf(void* context, Py_ssize_t task, int thread) noexcept nogil:
    """Write the leaf sums of one of `args.n_tasks` row ranges to the first of the task's copies."""
    cdef const QuantizerArgs* args = <QuantizerArgs*>context
    cdef Py_ssize_t n, i, start = args.n_rows * task // args.n_tasks
    cdef Py_ssize_t end = args.n_rows * (task + 1) // args.n_tasks
    cdef i64x4* sums = <i64x4*>memset(args.sums + task * args.thread_stride, 0, 8 * args.thread_stride)
    cdef double[4][STACK_BUFFER_ROWS] values
    cdef double[4] scales
    cdef int64_t[4 * STACK_BUFFER_ROWS + 8] memory
    cdef int64_t* vectors = <int64_t*>align_to_cache_line(memory)
    cdef int vector, lane
    memset(values, 0, sizeof(values))
    while start < end:
        n = min(<Py_ssize_t>STACK_BUFFER_ROWS, end - start)
        prefetch_buffer_rows(args.leaves + start, sizeof(uint32_t))
        for vector in range((args.n_statistics + 3) // 4):
            for lane in range(4):
                scales[lane] = 0
                if 4 * vector + lane < args.n_statistics:
                    load_statistic(args, &args.statistics[4 * vector + lane], start, n, values[lane])
                    scales[lane] = args.statistics[4 * vector + lane].exact_scale
            for i in range(n):
                for lane in range(4):
                    vectors[4 * i + lane] = round_to_int64(values[lane][i] * scales[lane])
            add_by_leaf(
                sums + vector * args.n_leaves, args.copy_stride, args.leaves + start, n, <i64x4*>vectors
            )
        start += n
    for n in range(1, N_SUM_COPIES):
        for i in range(args.copy_stride):
            sums[i] += sums[n * args.copy_stride + i]


cdef void merge_moments(Moments* moments, const Moments* other) noexcept nogil:
    moments.sum += other.sum
    moments.squares += other.squares
    moments.abs_sum += other.abs_sum
    moments.exponent_sum += other.exponent_sum
    moments.n_nonzero += other.n_nonzero
    moments.max_abs = maximum(moments.max_abs, other.max_abs)


cdef double compute_scale(const Moments* moments, double limit) noexcept nogil:
    """Return `2**k / max_abs`, which is independent of the row order and of the values' unit."""
    if moments.max_abs == 0:
        return limit
    return ldexp(1 / moments.max_abs, <int>floor(log2(limit * moments.max_abs / moments.abs_sum)))


cdef class GradientQuantizer:
    """The fixed-point statistics that one tree is grown on. All arrays are float32.

    gradients: (n_outputs, n_rows).
    hessians: (n_outputs, n_rows) if diagonal, (1, n_rows) if shared, the row-major lower triangle
        (n_outputs * (n_outputs + 1) / 2, n_rows) if full, or None for ones.
    multiplier: (n_rows,), scales each row; 0 excludes it.
    weights: (n_rows,), summed to the cover.
    factors: (n_factors, n_rows), the exposures for the factor penalty.
    squares: whether to sum squared gradients too.
    count_rows: whether split finding needs row counts.
    assume_no_outliers: skips the test of whether outliers require int64 statistics.
    """

    def __cinit__(
        self,
        const float[:, ::1] gradients,
        const float[:, ::1] hessians,
        ThreadPool thread_pool,
        communicator,
        const float[::1] multiplier=None,
        const float[::1] weights=None,
        const float[:, ::1] factors=None,
        bint squares=False,
        bint count_rows=False,
        bint assume_no_outliers=False,
    ):
        cdef BinLayout* layout = &self.exact_layout
        cdef Statistic* statistics
        cdef int k
        self.input_arrays = (gradients, hessians, multiplier, weights, factors)
        self.thread_pool, self.communicator = thread_pool, communicator
        self.distributed = communicator.size > 1
        self.count_rows, self.assume_no_outliers = count_rows, assume_no_outliers
        layout.n_outputs = gradients.shape[0]
        layout.n_hessians = layout.gradients = 1 if hessians is None else hessians.shape[0]
        layout.n_factors = 0 if factors is None else factors.shape[0]
        layout.squares = layout.gradients + layout.n_outputs if squares else -1
        layout.factors = layout.gradients + layout.n_outputs * (1 + squares)
        layout.count = layout.factors + layout.n_factors
        layout.count_unit = 1
        layout.n_statistics = self.args.n_statistics = layout.count + 1 + (weights is not None)
        statistics = self.args.statistics = <Statistic*>PyMem_Calloc(layout.n_statistics, sizeof(Statistic))
        self.units = <double*>PyMem_Calloc(2 * layout.n_statistics, sizeof(double))
        if statistics == NULL or self.units == NULL:
            raise MemoryError
        for k in range(layout.n_statistics):
            statistics[k].scaled = not layout.factors <= k <= layout.count
            statistics[k].squared = squares and layout.squares <= k < layout.factors
            statistics[k].positive = k == 0 or k < layout.n_hessians <= layout.n_outputs
        self.args.n_rows = gradients.shape[1]
        if self.args.n_rows == 0:
            self.bind_derivatives(NULL, NULL)
            return
        if multiplier is not None:
            self.args.multiplier = &multiplier[0]
        for k in range(layout.n_factors):
            statistics[layout.factors + k].values = &factors[k, 0]
        if weights is not None:
            statistics[layout.count + 1].values = &weights[0]
        self.bind_derivatives(&gradients[0, 0], NULL if hessians is None else &hessians[0, 0])

    def __dealloc__(self):
        PyMem_Free(self.args.statistics)
        PyMem_Free(self.units)
        free(self.moments.data)
        free(self.chunk_offsets.data)
        free(self.sums.data)

    cdef int bind_derivatives(self, const float* gradients, const float* hessians) except -1 nogil:
        """Start another tree, on arrays of the constructor's shapes and the current multiplier."""
        cdef const BinLayout* layout = &self.exact_layout
        cdef Statistic* statistics = self.args.statistics
        cdef Py_ssize_t k
        for k in range(layout.n_hessians):
            statistics[k].values = hessians + k * self.args.n_rows if hessians else NULL
        for k in range(layout.gradients, layout.factors):  # the gradients, then any squares
            statistics[k].values = gradients + (k - layout.gradients) % layout.n_outputs * self.args.n_rows
        self._compute_moments()
        return self._choose_scales()

    cdef int _compute_moments(self) except -1 nogil:
        cdef QuantizerArgs* args = &self.args
        cdef Py_ssize_t chunk, statistic, n_chunks = count_chunks(args.n_rows), n = args.n_statistics
        args.moments = <Moments*>reserve(&self.moments, (n_chunks + 1) * n * sizeof(Moments))
        args.chunk_offsets = <int64_t*>reserve_zeroed(&self.chunk_offsets, (n_chunks + 1) * sizeof(int64_t))
        self.thread_pool.parallel_for(compute_chunk_moments, args, n_chunks, 0.5 * n * args.n_rows)
        self.total_moments = <Moments*>memset(args.moments + n_chunks * n, 0, n * sizeof(Moments))
        for chunk in range(n_chunks):
            for statistic in range(n):
                merge_moments(&self.total_moments[statistic], &args.moments[chunk * n + statistic])
            args.chunk_offsets[chunk + 1] = <int64_t>self.total_moments[self.exact_layout.count].sum
        self.n_local_rows = args.chunk_offsets[n_chunks]
        if self.distributed:
            with gil:
                self._allgather_moments()
        self.n_active = <Py_ssize_t>self.total_moments[self.exact_layout.count].sum
        return 0

    cdef int _allgather_moments(self) except -1:
        cdef Py_ssize_t statistic, size = self.args.n_statistics * sizeof(Moments)
        cdef bytes worker
        workers = self.communicator.allgather((<char*>self.total_moments)[:size])
        memset(self.total_moments, 0, size)
        for worker in workers:
            for statistic in range(self.args.n_statistics):
                merge_moments(&self.total_moments[statistic], <const Moments*><char*>worker + statistic)
        return 0

    cdef int _choose_scales(self) except -1 nogil:
        cdef BinLayout* layout = &self.args.layout
        cdef const Moments* moments
        cdef Statistic* statistic
        cdef int k, n_words
        layout[0] = self.exact_layout
        # With equal hessians, their sum is proportional to the row count.
        cdef bint equal_hessians = (
            0 < self.total_moments[0].sum == self.total_moments[0].max_abs * self.n_active
        )
        layout.n_statistics = layout.count + (self.count_rows and not equal_hessians)
        layout.count = 0 if equal_hessians else layout.count if self.count_rows else -1
        layout.wide = self.n_active > MAX_NARROW_ROWS
        for k in range(layout.gradients + layout.n_outputs):
            moments = &self.total_moments[k]
            if not isfinite(moments.abs_sum):
                with gil:
                    raise ValueError(
                        "the gradients or hessians are not finite, or beyond the range of float32"
                    )
            if moments.n_nonzero and not self.assume_no_outliers:
                layout.wide |= (
                    moments.exponent_sum / moments.n_nonzero + log2(NARROW_SUM_LIMIT / moments.abs_sum)
                    < MIN_TYPICAL_BITS
                )
        layout.units, self.exact_layout.units = self.units, self.units + self.args.n_statistics
        for k in range(self.args.n_statistics):
            statistic = &self.args.statistics[k]
            statistic.exact_scale = compute_scale(&self.total_moments[k], WIDE_SUM_LIMIT)
            statistic.histogram_scale = compute_scale(
                &self.total_moments[k], WIDE_SUM_LIMIT if layout.wide else NARROW_SUM_LIMIT
            )
            if self.total_moments[k].max_abs == 0 and statistic.positive:
                statistic.histogram_scale = WIDE_SUM_LIMIT
            self.units[k] = 1 / statistic.histogram_scale
            self.units[self.args.n_statistics + k] = 1 / statistic.exact_scale
        self.exact_layout.count_unit = self.exact_layout.units[self.exact_layout.count]
        if layout.count >= 0 and self.n_active:
            layout.count_unit = 1.0 / round_to_int64(
                self.total_moments[layout.count].max_abs * self.args.statistics[layout.count].histogram_scale
            )
        n_words = layout.n_statistics if layout.wide else (layout.n_statistics + 1) // 2
        layout.words_per_bin = n_words if n_words <= 2 else 4 if n_words <= 4 else (n_words + 7) // 8 * 8
        return 0

    cdef int pack(
        self, int64_t* packed_rows, uint64_t* row_bitset, uint32_t* rows, int64_t* totals
    ) except -1 nogil:
        """Quantize all rows. Every argument is an output.

        packed_rows: (n_rows, words_per_bin), each row's packed statistics.
        row_bitset: (ceil(n_rows / 64),), one bit per active row.
        rows: (n_local_rows,), the indices of the active rows.
        totals: (words_per_bin,), the sum over the active rows of all workers.
        """
        cdef QuantizerArgs* args = &self.args
        cdef Py_ssize_t word, thread, words_per_bin = args.layout.words_per_bin
        cdef Py_ssize_t n_chunks = count_chunks(args.n_rows)
        args.packed_rows = packed_rows
        args.row_bitset = row_bitset
        args.rows = rows
        args.thread_stride = words_per_bin + 16
        args.sums = <int64_t*>reserve_zeroed(
            &self.sums, self.thread_pool.size * args.thread_stride * sizeof(int64_t)
        )
        self.thread_pool.parallel_for(pack_chunk, args, n_chunks, 1.5 * words_per_bin * args.n_rows)
        for word in range(words_per_bin):
            totals[word] = 0
            for thread in range(self.thread_pool.size):
                totals[word] += args.sums[thread * args.thread_stride + word]
        if self.distributed:
            with gil:
                self._allreduce_sums(totals, words_per_bin)
        return 0

    cdef int _allreduce_sums(self, int64_t* values, Py_ssize_t n) except -1:
        local_sums = np.asarray(<int64_t[:n]>values)
        local_sums[:] = self.communicator.allreduce_sum(local_sums.copy())
        return 0

    def sum_by_leaf(self, const uint32_t[::1] leaves, Py_ssize_t n_leaves):
        """Return float64 sums of shape (n_leaves, n_statistics), given each row's leaf in `leaves`."""
        cdef double[:, ::1] sums = np.empty((n_leaves, self.args.n_statistics))
        self.compute_leaf_sums(&leaves[0] if leaves.shape[0] else NULL, n_leaves, &sums[0, 0])
        return sums.base

    cdef int compute_leaf_sums(
        self, const uint32_t* leaves, Py_ssize_t n_leaves, double* out
    ) except -1 nogil:
        """Write (n_leaves, n_statistics) sums with 51-bit quantization. The last statistic is the cover."""
        cdef QuantizerArgs* args = &self.args
        cdef Py_ssize_t task, leaf, statistic, i, size = (args.n_statistics + 3) // 4 * n_leaves + 2
        cdef Py_ssize_t n_copies = N_SUM_COPIES if size <= MAX_COPIED_VECTORS else 1
        cdef double estimated_cost_ns = 0.5 * args.n_statistics * args.n_rows
        # Each task adds `size` vectors to the serial reduction, so it gets many more rows than that.
        args.n_tasks = self.thread_pool.choose_thread_count(args.n_rows // (16 * n_leaves), estimated_cost_ns)
        args.n_leaves, args.leaves = n_leaves, leaves
        args.copy_stride, args.thread_stride = size * (n_copies > 1), 4 * size * n_copies
        args.sums = <int64_t*>align_to_cache_line(
            reserve(&self.sums, 8 * args.n_tasks * args.thread_stride + CACHE_LINE_BYTES)
        )
        self.thread_pool.parallel_for(sum_range_by_leaf, args, args.n_tasks, estimated_cost_ns)
        for task in range(1, args.n_tasks):
            for i in range(4 * size):
                args.sums[i] += args.sums[task * args.thread_stride + i]
        if self.distributed:
            with gil:
                self._allreduce_sums(args.sums, 4 * size)
        for statistic in range(args.n_statistics):
            for leaf in range(n_leaves):
                i = 4 * (statistic // 4 * n_leaves + leaf) + statistic % 4
                out[leaf * args.n_statistics + statistic] = args.sums[i] * self.exact_layout.units[statistic]
        return 0

    @property
    def wide(self):
        return self.args.layout.wide

    @property
    def statistic_indices(self):
        """The statistic indices of each output's gradient, then each output's hessian, then the count."""
        outputs = range(self.exact_layout.n_outputs)
        hessians = [get_hessian_index(&self.exact_layout, output) for output in outputs]
        gradients = [self.exact_layout.gradients + output for output in outputs]
        return [*gradients, *hessians, self.exact_layout.count]

    def get_gradient_moments(self):
        """Return float64 (n_outputs, 3): sum(g), sum(g**2) and sum(h**2) over the active rows."""
        cdef double[:, ::1] moments = np.empty((self.exact_layout.n_outputs, 3))
        self.copy_gradient_moments(&moments[0, 0])
        return moments.base

    cdef void copy_gradient_moments(self, double* out) noexcept nogil:
        cdef int k
        for k in range(self.exact_layout.n_outputs):
            out[3 * k] = self.total_moments[self.exact_layout.gradients + k].sum
            out[3 * k + 1] = self.total_moments[self.exact_layout.gradients + k].squares
            out[3 * k + 2] = self.total_moments[get_hessian_index(&self.exact_layout, k)].squares
