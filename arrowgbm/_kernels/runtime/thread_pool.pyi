from collections.abc import Callable

class ThreadPool:
    size: int
    thread_limit: int
    def __init__(self, size: int) -> None: ...

def set_job_tracer(tracer: Callable[[int, bool, list[float]], None] | None) -> None: ...
