"""A fork-safe, work-stealing thread pool for indexed tasks.

The calling thread also runs tasks, and waits only for those that a worker has started. So a descheduled
worker does not stall its queue, and a forked child, which has no workers, still completes every job.
"""

from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Malloc
from libc.math cimport INFINITY, sqrt
from posix.time cimport CLOCK_MONOTONIC, CLOCK_THREAD_CPUTIME_ID, clock_gettime, timespec
from posix.unistd cimport getpid

from arrowgbm._kernels.runtime.intrinsics cimport (
    atomic_add_fetch_i64,
    atomic_compare_exchange_i64,
    atomic_load_i64,
    atomic_store_i64,
    get_current_cpu,
    migrate_from_cpu,
    prefetch_for_write,
    spin_pause,
)

import os


cdef extern from "<pthread.h>" nogil:
    int pthread_create(pthread_t*, void*, void* (*)(void*) noexcept nogil, void*)
    int pthread_join(pthread_t, void**)
    int pthread_mutex_init(pthread_mutex_t*, void*)
    int pthread_mutex_lock(pthread_mutex_t*)
    int pthread_mutex_unlock(pthread_mutex_t*)
    int pthread_cond_init(pthread_cond_t*, void*)
    int pthread_cond_wait(pthread_cond_t*, pthread_mutex_t*)
    int pthread_cond_signal(pthread_cond_t*)

cdef extern from "Python.h" nogil:
    bint holds_gil "PyGILState_Check"()

cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef double MIN_THREAD_COST_NS = 4e3  # a smaller share of a job costs more to hand over than to run
cdef double MIN_GIL_RELEASE_COST_NS = 1e4  # reacquiring a contended GIL takes about as long
cdef double START_COST_NS = 3e4, WAKE_COST_NS = 5e3  # per worker, for the calling thread
cdef double LONG_JOB_NS = 1e5
cdef double SPIN_TIMEOUT_SECONDS = 5e-4  # exceeds the Python overhead between two kernels of a boosting round
cdef double SIGNAL_INTERVAL_SECONDS = 0.1
cdef int64_t FRONT_INCREMENT = <int64_t>1 << 32
cdef object job_tracer = None
cdef bint is_tracing = False


cdef inline double get_monotonic_time() noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec + 1e-9 * time.tv_nsec


cdef inline bint has_tasks(int64_t task_range) noexcept nogil:
    return task_range // FRONT_INCREMENT < task_range % FRONT_INCREMENT


cdef Py_ssize_t claim_task(WorkQueue* queue, bint is_owner) noexcept nogil:
    """Return a task index, or -1 if `queue` is empty.

    The owner pops from the front and other threads steal from the back, so that each thread tends to reuse
    the data that it cached in the previous job.
    """
    cdef int64_t task_range = atomic_load_i64(&queue.task_range), remaining
    while has_tasks(task_range):
        remaining = task_range + FRONT_INCREMENT if is_owner else task_range - 1
        if atomic_compare_exchange_i64(&queue.task_range, task_range, remaining):
            return task_range // FRONT_INCREMENT if is_owner else task_range % FRONT_INCREMENT - 1
        task_range = atomic_load_i64(&queue.task_range)
    return -1


cdef bint run_next_task(PoolState* state, int owner, int thread) noexcept nogil:
    """Run one task from the queue of thread `owner`. Return False if that queue is empty."""
    cdef WorkQueue* queue = &state.queues[owner]
    cdef Py_ssize_t index = claim_task(queue, owner == thread)
    if index >= 0:
        queue.task(queue.context, index, thread)
    return index >= 0


cdef void drain_queues(PoolState* state, int thread) noexcept nogil:
    cdef int queue_offset, n_completed, n_queues = atomic_load_i64(&state.n_queues)
    for queue_offset in range(n_queues):
        n_completed = 0
        while run_next_task(state, (thread + queue_offset) % n_queues, thread):
            n_completed += 1
        if n_completed:
            atomic_add_fetch_i64(&state.finished, n_completed)


cdef inline void back_off(int n_spins) noexcept nogil:
    if n_spins % 64 == 63:
        sched_yield()
    else:
        spin_pause()


cdef void* run_worker_loop(void* address) noexcept nogil:
    cdef PoolState* state = <PoolState*>address
    cdef int thread = atomic_add_fetch_i64(&state.n_started, 1), n_spins = 0
    cdef int64_t* is_sleeping = &state.queues[thread].is_sleeping
    cdef int64_t* task_range = &state.queues[thread].task_range
    cdef double idle_since = get_monotonic_time()
    migrate_from_cpu(state.caller_cpu)
    while not atomic_load_i64(&state.is_closing):
        if has_tasks(atomic_load_i64(task_range)):
            drain_queues(state, thread)
            n_spins = 0
            continue
        if n_spins == 0:
            idle_since = get_monotonic_time()
        back_off(n_spins)
        n_spins += 1
        if n_spins % 64 == 0 and (
            get_monotonic_time() - idle_since > SPIN_TIMEOUT_SECONDS
            or thread >= atomic_load_i64(&state.thread_limit)
        ):
            pthread_mutex_lock(&state.mutex)
            atomic_store_i64(is_sleeping, True)
            while is_sleeping[0] and not has_tasks(atomic_load_i64(task_range)) and not state.is_closing:
                pthread_cond_wait(&state.queues[thread].wake_condition, &state.mutex)
            atomic_store_i64(is_sleeping, False)
            pthread_mutex_unlock(&state.mutex)
            migrate_from_cpu(state.caller_cpu)
            n_spins = 0
    return NULL


cdef void wake_sleeping_workers(PoolState* state, int n_threads) noexcept nogil:
    cdef int thread
    pthread_mutex_lock(&state.mutex)
    for thread in range(1, n_threads):
        atomic_store_i64(&state.queues[thread].is_sleeping, False)
        pthread_cond_signal(&state.queues[thread].wake_condition)
    pthread_mutex_unlock(&state.mutex)


def set_job_tracer(tracer):
    """Run all jobs on the calling thread, to simulate more cores than there are. None ends the tracing.

    After each job, `tracer` receives its thread count, whether it held the GIL, and `time.thread_time()` at
    its start and after each task.
    """
    global job_tracer, is_tracing
    job_tracer, is_tracing = tracer, tracer is not None


cdef int trace_job(Task task, void* context, Py_ssize_t n_tasks, int n_threads, bint held_gil) except -1:
    cdef timespec time
    cdef Py_ssize_t index
    timestamps = []
    for index in range(-1, n_tasks):
        if index >= 0:
            task(context, index, index * n_threads // n_tasks)
        if n_threads > 1 or index in (-1, n_tasks - 1):
            clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time)
            timestamps.append(time.tv_sec + 1e-9 * time.tv_nsec)
    job_tracer(n_threads, held_gil, timestamps)
    return 0


cdef class ThreadPool:
    """`size` threads, including the caller's. Supports one caller at a time. Workers start lazily."""

    def __cinit__(self, int size):
        cdef int thread
        self.state.thread_limit = self.size = max(size, 1)
        self.workers = <pthread_t*>PyMem_Malloc(self.size * sizeof(pthread_t))
        self.state.queues = <WorkQueue*>PyMem_Calloc(self.size, sizeof(WorkQueue))
        self.n_cpus = min(os.process_cpu_count() or size, size) if size > 1 else 1
        if self.workers == NULL or self.state.queues == NULL:
            raise MemoryError
        self.last_signal_check = get_monotonic_time()
        pthread_mutex_init(&self.state.mutex, NULL)
        for thread in range(1, self.size):
            pthread_cond_init(&self.state.queues[thread].wake_condition, NULL)

    def __dealloc__(self):
        cdef int worker
        if self.n_workers and self.owner_pid == getpid():
            atomic_store_i64(&self.state.is_closing, 1)
            wake_sleeping_workers(&self.state, self.size)
            for worker in range(self.n_workers):
                pthread_join(self.workers[worker], NULL)
        PyMem_Free(self.workers)
        PyMem_Free(self.state.queues)

    @property
    def thread_limit(self):
        """The most threads that a job may use, in [1, size]. Any thread may set it at any time."""
        return self.state.thread_limit

    @thread_limit.setter
    def thread_limit(self, int limit):
        atomic_store_i64(&self.state.thread_limit, max(min(limit, self.size), 1))

    cdef int parallel_for(
        self, Task task, void* context, Py_ssize_t n_tasks, double estimated_cost_ns
    ) except -1 nogil:
        """Run `task` for each index in [0, n_tasks); serially if `estimated_cost_ns`, their total, is small.

        Checks for signals between tasks, and propagates a handler's exception such as KeyboardInterrupt.
        Releases the GIL, if the caller holds it, unless the job is short.
        """
        if estimated_cost_ns < MIN_GIL_RELEASE_COST_NS:
            return self._run_job(task, context, n_tasks, estimated_cost_ns)
        with nogil:
            return self._run_job(task, context, n_tasks, estimated_cost_ns)

    cdef int _run_job(
        self, Task task, void* context, Py_ssize_t n_tasks, double estimated_cost_ns
    ) except -1 nogil:
        cdef PoolState* state = &self.state
        cdef WorkQueue* queue
        cdef Py_ssize_t index, first, end = n_tasks
        cdef int owner, n_spins = 0
        cdef int n_threads = self.choose_thread_count(n_tasks, estimated_cost_ns)
        cdef bint held_gil
        if is_tracing:
            held_gil = holds_gil()
            with gil:
                return trace_job(task, context, n_tasks, n_threads, held_gil)
        if n_threads > 1 and estimated_cost_ns != INFINITY:
            n_threads = self._limit_activation(n_threads, estimated_cost_ns)
        if n_threads == 1:
            for index in range(n_tasks):
                task(context, index, 0)
                if estimated_cost_ns > LONG_JOB_NS:
                    self._check_signals()
            return 0
        if state.n_queues != n_threads:
            atomic_store_i64(&state.n_queues, n_threads)
        for owner in range(n_threads):
            prefetch_for_write(&state.queues[owner], 1)
        for owner in range(n_threads - 1, -1, -1):
            queue = &state.queues[owner]
            queue.task, queue.context = task, context
            first = n_tasks * owner // n_threads
            atomic_store_i64(&queue.task_range, first * FRONT_INCREMENT + end)
            end = first
        self.expected_finished += n_tasks
        self._wake_workers(n_threads)
        try:
            for owner in range(n_threads):
                while run_next_task(state, owner, 0):
                    self.expected_finished -= 1
                    if estimated_cost_ns > LONG_JOB_NS:
                        self._check_signals()
        finally:
            for owner in range(n_threads):
                while claim_task(&state.queues[owner], False) >= 0:
                    self.expected_finished -= 1
            while atomic_load_i64(&state.finished) != self.expected_finished:
                back_off(n_spins)
                n_spins += 1
        self.last_job_end = get_monotonic_time()
        return 0

    cdef int get_thread_count(self) noexcept nogil:
        """Return the number of threads that a long job would use now."""
        return min(atomic_load_i64(&self.state.thread_limit), self.n_cpus)

    cdef int choose_thread_count(self, Py_ssize_t n_tasks, double estimated_cost_ns) noexcept nogil:
        """Return the number of threads for a job. Only a job of infinite cost gets more threads than CPUs."""
        cdef int limit = self.size if estimated_cost_ns == INFINITY else self.get_thread_count()
        return <int>max(min(<double>limit, <double>n_tasks, estimated_cost_ns / MIN_THREAD_COST_NS), 1.0)

    cdef int _limit_activation(self, int n_threads, double estimated_cost_ns) noexcept nogil:
        """Reduce `n_threads` until the work so far justifies starting or waking that many workers.

        With work W and a serial cost c per worker, the time W / n + c n is lowest at n = sqrt(W / c).
        """
        cdef double now = get_monotonic_time()
        if now - self.last_job_end > SPIN_TIMEOUT_SECONDS:
            self.burst_cost_ns = 0
        self.last_job_end = now + 1e-9 * estimated_cost_ns  # an estimate, in case the job runs serially
        self.total_cost_ns += estimated_cost_ns
        self.burst_cost_ns += estimated_cost_ns
        cdef double max_started = max(sqrt(self.total_cost_ns / START_COST_NS), self.n_workers + 1.0)
        return <int>max(min(<double>n_threads, max_started, sqrt(self.burst_cost_ns / WAKE_COST_NS)), 1.0)

    cdef void _wake_workers(self, int n_threads) noexcept nogil:
        """Start or wake the workers whose thread index is below `n_threads`."""
        cdef bint is_any_inactive = self.n_workers < n_threads - 1
        cdef int thread
        for thread in range(1, n_threads):
            is_any_inactive |= atomic_load_i64(&self.state.queues[thread].is_sleeping)
        if not is_any_inactive or (self.n_workers and self.owner_pid != getpid()):
            return
        self.owner_pid, self.state.caller_cpu = getpid(), get_current_cpu()
        wake_sleeping_workers(&self.state, n_threads)
        while self.n_workers < n_threads - 1:
            if pthread_create(&self.workers[self.n_workers], NULL, run_worker_loop, &self.state):
                break
            self.n_workers += 1
        sched_yield()

    cdef int _check_signals(self) except -1 nogil:
        if get_monotonic_time() - self.last_signal_check > SIGNAL_INTERVAL_SECONDS:
            self.last_signal_check = get_monotonic_time()
            with gil:
                PyErr_CheckSignals()
        return 0
