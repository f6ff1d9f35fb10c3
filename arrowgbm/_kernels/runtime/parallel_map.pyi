from collections.abc import Callable

from arrowgbm._kernels.runtime.thread_pool import ThreadPool

def parallel_map[T](
    thread_pool: ThreadPool, function: Callable[[int], T], count: int, estimated_cost_ns: float
) -> list[T]: ...
