from libc.stdint cimport int64_t
from posix.types cimport pid_t


cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_t:
        pass
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef struct pthread_cond_t:
        pass

# `thread` is in [0, ThreadPool.size) and indexes per-thread scratch space.
ctypedef void (*Task)(void* context, Py_ssize_t index, int thread) noexcept nogil

# Per-thread task range. `WorkQueue` and `PoolState.finished` are padded to separate cache lines to prevent
# false sharing.
cdef struct WorkQueue:
    int64_t task_range  # first task in the high 32 bits, end in the low 32 bits
    Task task
    void* context
    int64_t is_sleeping  # set by the worker, and cleared by the thread that wakes it
    pthread_cond_t wake_condition
    char[48] padding

cdef struct PoolState:
    WorkQueue* queues
    int64_t n_queues  # those that the current job uses
    int64_t thread_limit
    int caller_cpu
    int64_t n_started
    int64_t is_closing
    pthread_mutex_t mutex
    char[64] padding_before
    int64_t finished  # tasks completed by workers, over all jobs
    char[64] padding_after


cdef class ThreadPool:
    cdef readonly int size
    cdef PoolState state
    cdef pthread_t* workers
    cdef int64_t expected_finished  # value of `state.finished` once the workers are done
    cdef int n_workers, n_cpus
    cdef pid_t owner_pid
    cdef double last_signal_check, last_job_end
    cdef double total_cost_ns, burst_cost_ns  # of the divisible jobs: all, and those since the workers slept

    cdef int parallel_for(
        self, Task task, void* context, Py_ssize_t n_tasks, double estimated_cost_ns
    ) except -1 nogil
    cdef int get_thread_count(self) noexcept nogil
    cdef int choose_thread_count(self, Py_ssize_t n_tasks, double estimated_cost_ns) noexcept nogil
    cdef int _run_job(
        self, Task task, void* context, Py_ssize_t n_tasks, double estimated_cost_ns
    ) except -1 nogil
    cdef int _limit_activation(self, int n_threads, double estimated_cost_ns) noexcept nogil
    cdef void _wake_workers(self, int n_threads) noexcept nogil
    cdef int _check_signals(self) except -1 nogil
