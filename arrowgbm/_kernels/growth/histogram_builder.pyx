"""Histogram construction and split search for a batch of nodes.

A task accumulates one node's rows into one block's histogram, then subtracts and scans it while it is in
cache. A large node is divided into parts, which are row ranges with a partial histogram each; a second
parallel loop, over bin ranges, reduces those and then subtracts and scans. Histograms are retained for
sibling subtraction within a memory budget, and only if subtraction is cheaper than accumulation.
"""

from libc.stdint cimport uint32_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from arrowgbm._kernels.growth.grower_state cimport (
    get_bounds,
    get_node,
    get_node_size,
    get_smaller_side,
    get_split,
    get_totals,
)
from arrowgbm._kernels.histogram.accumulation cimport (
    RowSubset,
    accumulate_histogram,
    clear_histogram,
    clear_touched_bins,
    combine_histograms,
    subtract_sparse_rows,
)
from arrowgbm._kernels.histogram.block_layout cimport FeatureBlock, has_few_entries
from arrowgbm._kernels.runtime.intrinsics cimport atomic_compare_exchange_i64, atomic_store_i64, spin_pause
from arrowgbm._kernels.runtime.memory cimport CACHE_LINE_BYTES, align_to_cache_line, reserve
from arrowgbm._kernels.split.random_thresholds cimport needs_histogram
from arrowgbm._kernels.split.sparse_screening cimport screen_sparse_block
from arrowgbm._kernels.split.split_finder cimport Split, find_best_split, is_better_split
from arrowgbm._kernels.split.split_params cimport NodeContext

import numpy as np

cdef enum:
    POOL_BUDGET_WORDS = 1 << 25
    MAX_PARENTS = 512
    TASKS_PER_THREAD = 4
    DRAWN_ROW_FACTOR = 12  # if splits are drawn from rows, subtraction pays only in nodes this much larger

cdef struct HistogramTask:
    int32_t job
    int32_t block
    int32_t part  # the index of a row range in accumulation, and of a bundle range in reduction

cdef struct HistogramBatch:
    const GrowerState* state
    const HistogramJob* jobs
    Py_ssize_t n_jobs
    HistogramTask* tasks
    Py_ssize_t n_tasks
    Py_ssize_t histogram_words
    Py_ssize_t n_slices  # bundle ranges per block, in reduction


cdef inline HistogramJob make_job(
    Node* accumulated_node, Node* subtracted_node, bint scan_accumulated
) noexcept nogil:
    return HistogramJob(
        accumulated_node=accumulated_node,
        subtracted_node=subtracted_node,
        scan_accumulated=scan_accumulated,
        target=NULL,
        partials=NULL,
        n_parts=1,
    )


cdef inline bint is_standalone(const HistogramJob* job) noexcept nogil:
    """Return whether the accumulated histogram serves only its own node's split search."""
    return job.target == NULL and job.subtracted_node == NULL


cdef inline bint is_splittable(const GrowerState* state, const Node* node) noexcept nogil:
    return get_node_size(state, node) >= 2 * state.config.min_rows


cdef inline int64_t* get_partial(
    const HistogramBatch* batch, const HistogramJob* job, Py_ssize_t part, const FeatureBlock* block
) noexcept nogil:
    cdef int64_t* histogram = job.partials + (part - 1) * batch.histogram_words if part else job.target
    return histogram + block.first_bin * batch.state.config.layout.words_per_bin


cdef void scan_histogram(
    const GrowerState* state,
    Node* node,
    bint has_row_indices,
    const FeatureBlock* block,
    int64_t* histogram,
    int thread,
) noexcept nogil:
    """Update the split of `node` with the best one in `block`. The result is independent of the order."""
    cdef Split* best = state.scratch[thread].best_split
    cdef Split* shared = get_split(state, node)
    cdef NodeContext parent
    parent.totals, parent.bounds = get_totals(node), get_bounds(state, node) if state.n_bounds else NULL
    parent.feature_mask, parent.key, parent.n_rows = node.feature_mask, node.key, node.end - node.begin
    parent.row_indices = state.rows + node.begin if has_row_indices and not state.distributed else NULL
    parent.packed_rows = state.packed_rows
    acquire_split_lock(node)
    best[0] = shared[0]
    atomic_store_i64(&node.split_lock, 0)
    cdef int32_t previous_feature = best.condition.feature
    if block.bin_sides != NULL:
        screen_sparse_block(
            state.config, &parent, block, histogram, state.samples_features, &state.scratch[thread], best
        )
    else:
        find_best_split(state.config, &parent, block, histogram, &state.scratch[thread], best)
    if best.condition.feature != previous_feature:
        acquire_split_lock(node)
        if is_better_split(best.gain, best.condition.feature, shared):
            memcpy(shared, best, state.split_bytes)
        atomic_store_i64(&node.split_lock, 0)


cdef inline void acquire_split_lock(Node* node) noexcept nogil:
    while not atomic_compare_exchange_i64(&node.split_lock, 0, 1):
        spin_pause()


cdef void subtract_and_scan(
    const GrowerState* state,
    const HistogramJob* job,
    const FeatureBlock* block,
    int64_t* accumulated,
    const RowSubset* subset,
    int thread,
) noexcept nogil:
    """`subset` has all the rows of the `accumulated` histogram, or is NULL."""
    cdef int64_t* subtracted
    if job.scan_accumulated:
        scan_histogram(state, job.accumulated_node, True, block, accumulated, thread)
    if job.subtracted_node != NULL:
        subtracted = job.subtracted_node.histogram + block.first_bin * state.config.layout.words_per_bin
        if subset != NULL and has_few_entries(block, subset.n):
            subtract_sparse_rows(subtracted, block, subset)
        else:
            combine_histograms(subtracted, accumulated, block, state.config.layout.words_per_bin, True)
        scan_histogram(state, job.subtracted_node, False, block, subtracted, thread)


cdef void run_accumulation_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef const HistogramBatch* batch = <HistogramBatch*>context
    cdef const GrowerState* state = batch.state
    cdef HistogramTask task = batch.tasks[index]
    cdef const HistogramJob* job = &batch.jobs[task.job]
    cdef const FeatureBlock* block = &state.blocks[task.block]
    cdef Py_ssize_t n = job.accumulated_node.end - job.accumulated_node.begin
    cdef Py_ssize_t first = n * task.part // job.n_parts, end = n * (task.part + 1) // job.n_parts
    cdef RowSubset subset = RowSubset(
        rows=state.rows + job.accumulated_node.begin + first,
        n=end - first,
        packed_rows=state.packed_rows,
        words_per_bin=state.config.layout.words_per_bin,
    )
    if is_standalone(job) and not needs_histogram(state.config, block):
        scan_histogram(state, job.accumulated_node, True, block, NULL, thread)
        return
    cdef int64_t* histogram = state.scratch[thread].histogram
    if job.target != NULL:
        histogram = get_partial(batch, job, task.part, block)
        clear_histogram(histogram, block, subset.words_per_bin)
    accumulate_histogram(histogram, block, &subset)
    if job.n_parts == 1 and not state.distributed:
        subtract_and_scan(state, job, block, histogram, &subset, thread)
    if job.target == NULL:
        clear_touched_bins(histogram, block, &subset)


cdef void run_reduction_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef const HistogramBatch* batch = <HistogramBatch*>context
    cdef HistogramTask task = batch.tasks[index]
    cdef const HistogramJob* job = &batch.jobs[task.job]
    cdef FeatureBlock block = batch.state.blocks[task.block]
    cdef Py_ssize_t part, words_per_bin = batch.state.config.layout.words_per_bin
    cdef Py_ssize_t first = block.n_bundles * <Py_ssize_t>task.part // batch.n_slices
    cdef int64_t* target = get_partial(batch, job, 0, &block)
    block.n_bundles = block.n_bundles * <Py_ssize_t>(task.part + 1) // batch.n_slices - first
    if block.n_bundles == 0:
        return
    block.bundles += first
    if batch.n_slices > 1:
        block.bin_sides = NULL  # screening reads whole blocks
    if block.bins != NULL:
        block.bins += first << block.wide
    for part in range(1, job.n_parts):
        combine_histograms(target, get_partial(batch, job, part, &block), &block, words_per_bin, False)
    if not batch.state.distributed:
        subtract_and_scan(batch.state, job, &block, target, NULL, thread)


cdef void scan_allreduced_histogram(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef const HistogramBatch* batch = <HistogramBatch*>context
    cdef const HistogramJob* job = &batch.jobs[index % batch.n_jobs]
    cdef const FeatureBlock* block = &batch.state.blocks[index // batch.n_jobs]
    cdef Py_ssize_t words_per_bin = batch.state.config.layout.words_per_bin
    cdef Py_ssize_t first = block.first_bin * words_per_bin
    if job.accumulated_node.histogram != NULL:
        memcpy(job.accumulated_node.histogram + first, job.target + first, block.n_bins * words_per_bin * 8)
    subtract_and_scan(batch.state, job, block, job.target + first, NULL, thread)


cdef void schedule_accumulation(HistogramBatch* batch, uint32_t n_shards) noexcept nogil:
    """Order the tasks so that a thread gets the same row shard, or the same blocks, at every depth."""
    cdef uint32_t shard, block, j, part, n_parts, rounding
    for shard in range(n_shards):
        for block in range(batch.state.n_blocks):
            # Varied rounding spreads the parts of the jobs that have fewer parts than shards.
            rounding = block % n_shards
            for j in range(batch.n_jobs):
                n_parts = batch.jobs[j].n_parts
                rounding = (rounding or n_shards) - 1
                for part in range(
                    (shard * n_parts + rounding) // n_shards, ((shard + 1) * n_parts + rounding) // n_shards
                ):
                    batch.tasks[batch.n_tasks] = HistogramTask(j, block, part)
                    batch.n_tasks += 1


cdef class HistogramBuilder:
    def __cinit__(self, ThreadPool thread_pool, communicator):
        self.thread_pool = thread_pool
        self.communicator = communicator
        self.distributed = communicator.size > 1
        self.pool = np.empty(0, np.int64)

    def __dealloc__(self):
        free(self.free_list.data)
        free(self.jobs.data)
        free(self.tasks.data)
        free(self.partials.data)

    cdef int start_tree(
        self, const GrowerState* state, Py_ssize_t n_bins, Py_ssize_t bins_per_update
    ) except -1 nogil:
        """Reset the histogram pool. Its pages are not resident until they are written."""
        cdef Py_ssize_t block, n_drawn = 0, histogram_words = n_bins * state.config.layout.words_per_bin
        for block in range(state.n_blocks):
            n_drawn += not needs_histogram(state.config, &state.blocks[block])
        self.histogram_words, self.drawn_fraction = histogram_words, n_drawn / <double>state.n_blocks
        self.min_cached_rows = 0 if self.distributed else bins_per_update // 2
        self.min_part_rows = max(4 * self.min_cached_rows, MIN_TASK_ROWS)  # its rows outweigh its histogram
        # Without subtraction, a row costs about 5 times more in a block that needs a histogram.
        self.min_cached_rows += (
            self.min_cached_rows * DRAWN_ROW_FACTOR * n_drawn // (5 * state.n_blocks - 4 * n_drawn)
        )
        self.n_free = 0
        self.n_unallocated = min(max(POOL_BUDGET_WORDS // histogram_words, 1), 4 * MAX_PARENTS)
        self.max_parents = max(self.n_unallocated // 4, 1 if self.distributed else 2)
        if self.pool.shape[0] < self.n_unallocated * histogram_words + 8:
            with gil:
                self.pool = np.empty(self.n_unallocated * histogram_words + 8, np.int64)
        self.next_unallocated = <int64_t*>align_to_cache_line(&self.pool[0])
        reserve(&self.free_list, self.n_unallocated * sizeof(void*))
        reserve(&self.jobs, 2 * MAX_PARENTS * sizeof(HistogramJob))
        return 0

    cdef int64_t* _acquire_histogram(self) noexcept nogil:
        if self.n_free:
            self.n_free -= 1
            return (<int64_t**>self.free_list.data)[self.n_free]
        if self.n_unallocated == 0:
            return NULL
        self.n_unallocated -= 1
        self.next_unallocated += self.histogram_words
        return self.next_unallocated - self.histogram_words

    cdef void release_histogram(self, Node* node) noexcept nogil:
        if node.histogram != NULL:
            (<int64_t**>self.free_list.data)[self.n_free] = node.histogram
            self.n_free += 1
            node.histogram = NULL

    cdef bint _should_cache(self, const GrowerState* state, const Node* node) noexcept nogil:
        return node.depth + 1 < state.max_depth and get_node_size(state, node) > self.min_cached_rows

    cdef int find_root_split(self, GrowerState* state) except -1 nogil:
        (<HistogramJob*>self.jobs.data)[0] = make_job(get_node(state, 0), NULL, scan_accumulated=True)
        self.n_jobs = 1
        return self._run_jobs(state)

    cdef int find_child_splits(
        self, GrowerState* state, const int32_t* parents, Py_ssize_t n
    ) except -1 nogil:
        cdef HistogramJob* jobs = <HistogramJob*>self.jobs.data
        cdef Node* parent
        cdef Node* smaller
        cdef Node* larger
        cdef Py_ssize_t i
        self.n_jobs = 0
        for i in range(n):
            parent = get_node(state, parents[i])
            smaller = get_node(state, parent.children + get_smaller_side(state, parent))
            larger = get_node(state, parent.children + 1 - get_smaller_side(state, parent))
            if not is_splittable(state, larger):
                self.release_histogram(parent)
            elif parent.histogram != NULL:
                larger.histogram, parent.histogram = parent.histogram, NULL
                jobs[self.n_jobs] = make_job(smaller, larger, scan_accumulated=is_splittable(state, smaller))
                self.n_jobs += 1
            else:
                jobs[self.n_jobs] = make_job(larger, NULL, scan_accumulated=True)
                jobs[self.n_jobs + 1] = make_job(smaller, NULL, scan_accumulated=True)
                self.n_jobs += 1 + is_splittable(state, smaller)
        return self._run_jobs(state) if self.n_jobs else 0

    cdef Py_ssize_t _plan_parts(self, const GrowerState* state, Py_ssize_t n_rows) except -1 nogil:
        """Assign each job's part count and histograms, and return the total part count."""
        cdef HistogramJob* jobs = <HistogramJob*>self.jobs.data
        cdef Py_ssize_t j, job_rows, total_parts = 0, n_partials = 0, n_shards = state.n_row_shards
        cdef Py_ssize_t n_threads = self.thread_pool.get_thread_count()
        cdef Py_ssize_t part_rows = max(
            n_rows * state.n_blocks // (TASKS_PER_THREAD * n_threads), self.min_part_rows
        )
        cdef Py_ssize_t max_partials = POOL_BUDGET_WORDS // self.histogram_words
        cdef int64_t* partial
        for j in range(self.n_jobs):
            job_rows = jobs[j].accumulated_node.end - jobs[j].accumulated_node.begin
            if n_shards > 1 and job_rows >= n_shards * MIN_TASK_ROWS:
                jobs[j].n_parts = max(job_rows // (part_rows * n_shards), 1) * n_shards
            elif n_shards > 1 or state.n_blocks % n_threads:  # otherwise the blocks balance the load
                jobs[j].n_parts = job_rows // part_rows
            jobs[j].n_parts = max(min(jobs[j].n_parts, max_partials - n_partials), 1)
            if self._should_cache(state, jobs[j].accumulated_node):
                jobs[j].target = jobs[j].accumulated_node.histogram = self._acquire_histogram()
            n_partials += jobs[j].n_parts if jobs[j].n_parts > 1 else 0
            total_parts += jobs[j].n_parts
        partial = <int64_t*>align_to_cache_line(
            reserve(&self.partials, n_partials * self.histogram_words * 8 + CACHE_LINE_BYTES)
        )
        for j in range(self.n_jobs):
            if jobs[j].n_parts > 1:
                jobs[j].partials = partial + self.histogram_words
                if jobs[j].target == NULL:
                    jobs[j].target = partial
                partial += jobs[j].n_parts * self.histogram_words
        return total_parts

    cdef double _estimate_cost_ns(self, const GrowerState* state, const HistogramJob* job) noexcept nogil:
        cdef double n_rows = job.accumulated_node.end - job.accumulated_node.begin
        cdef double n_block_words = state.n_blocks * state.config.layout.words_per_bin
        cdef double histogram_ns = 6 * n_rows * n_block_words + self.histogram_words
        cdef double drawn_ns = (3 * n_rows + 300) * n_block_words
        return histogram_ns + self.drawn_fraction * is_standalone(job) * (drawn_ns - histogram_ns)

    cdef int _run_jobs(self, GrowerState* state) except -1 nogil:
        cdef HistogramJob* jobs = <HistogramJob*>self.jobs.data
        cdef Py_ssize_t j, n_rows = 0
        cdef HistogramBatch batch
        cdef Node* node
        cdef int side
        for j in range(self.n_jobs):
            n_rows += jobs[j].accumulated_node.end - jobs[j].accumulated_node.begin
        cdef Py_ssize_t n_parts = self._plan_parts(state, n_rows)
        cdef double estimated_cost_ns = 0
        for j in range(self.n_jobs):
            estimated_cost_ns += self._estimate_cost_ns(state, &jobs[j])
        batch.state, batch.jobs, batch.n_jobs, batch.n_tasks = state, jobs, self.n_jobs, 0
        batch.histogram_words = self.histogram_words
        batch.tasks = <HistogramTask*>reserve(&self.tasks, n_parts * state.n_blocks * sizeof(HistogramTask))
        schedule_accumulation(&batch, state.n_row_shards if n_parts > self.n_jobs else 1)
        if self.distributed:
            with gil:
                self._run_distributed(&batch)
        else:
            self.thread_pool.parallel_for(run_accumulation_task, &batch, batch.n_tasks, estimated_cost_ns)
            self._reduce_partials(&batch)
        for j in range(self.n_jobs):
            for side in range(1 + (jobs[j].subtracted_node != NULL)):
                node = jobs[j].subtracted_node if side else jobs[j].accumulated_node
                if get_split(state, node).condition.feature < 0 or not self._should_cache(state, node):
                    self.release_histogram(node)
        return 0

    cdef int _reduce_partials(self, void* context) except -1 nogil:
        cdef HistogramBatch* batch = <HistogramBatch*>context
        cdef Py_ssize_t j, block, part, n_blocks = batch.state.n_blocks, n_divided = 0, n_parts = 0
        for j in range(self.n_jobs):
            if batch.jobs[j].n_parts > 1:
                n_divided, n_parts = n_divided + 1, n_parts + batch.jobs[j].n_parts
        if n_divided == 0:
            return 0
        cdef double estimated_cost_ns = (0.7 * n_parts + n_divided) * self.histogram_words
        cdef int n_threads = self.thread_pool.choose_thread_count(self.histogram_words, estimated_cost_ns)
        batch.n_tasks, batch.n_slices = 0, (n_threads - 1) // (n_divided * n_blocks) + 1
        batch.tasks = <HistogramTask*>reserve(
            &self.tasks, n_divided * n_blocks * batch.n_slices * sizeof(HistogramTask)
        )
        for block in range(n_blocks):
            for part in range(batch.n_slices):
                for j in range(self.n_jobs):
                    if batch.jobs[j].n_parts > 1:
                        batch.tasks[batch.n_tasks] = HistogramTask(j, block, part)
                        batch.n_tasks += 1
        return self.thread_pool.parallel_for(run_reduction_task, batch, batch.n_tasks, estimated_cost_ns)

    cdef void _run_distributed(self, void* context):
        cdef HistogramBatch* batch = <HistogramBatch*>context
        cdef Py_ssize_t j
        reduced = np.zeros((self.n_jobs, self.histogram_words), np.int64)
        cdef int64_t[:, ::1] histograms = reduced
        for j in range(self.n_jobs):
            (<HistogramJob*>self.jobs.data)[j].target = &histograms[j, 0]
        self.thread_pool.parallel_for(run_accumulation_task, batch, batch.n_tasks, 1e9)
        self._reduce_partials(batch)
        reduced[:] = self.communicator.allreduce_sum(reduced)
        cdef Py_ssize_t n_scans = self.n_jobs * batch.state.n_blocks
        self.thread_pool.parallel_for(scan_allreduced_histogram, batch, n_scans, 1e9)
