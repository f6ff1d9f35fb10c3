"""Runs a Python function on a thread pool. The function should release the GIL for most of its work."""

from arrowgbm._kernels.runtime.thread_pool cimport ThreadPool

# Below this cost, GIL contention outweighs the gain from a second thread.
cdef double MIN_PARALLEL_COST_NS = 5e5


cdef void call_function(void* context, Py_ssize_t index, int thread) noexcept nogil:
    with gil:
        function, results, errors = <tuple>context
        try:
            if not errors:
                results[index] = function(index)
        except BaseException as error:
            errors.append(error)


def parallel_map(ThreadPool thread_pool not None, function, Py_ssize_t count, double estimated_cost_ns):
    """Return `[function(0), ..., function(count - 1)]`. `estimated_cost_ns` is the total over all calls."""
    if estimated_cost_ns < MIN_PARALLEL_COST_NS:
        return [function(index) for index in range(count)]
    results, errors = [None] * count, []
    cdef tuple job = (function, results, errors)
    thread_pool.parallel_for(call_function, <void*>job, count, estimated_cost_ns)
    if errors:
        raise errors.pop(0)
    return results
