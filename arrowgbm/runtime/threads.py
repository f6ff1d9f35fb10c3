"""Conversion of `n_jobs` to a thread count."""

import os
import sys
from functools import cache
lazy from multiprocessing import parent_process

lazy import dask
lazy import psutil
lazy from joblib import cpu_count  # slow to import, and small batches do not need it


@cache
def _get_cpu_count() -> int:
    return cpu_count()


@cache
def _get_initial_thread_limit() -> str:
    return psutil.Process().environ().get("OMP_NUM_THREADS", "")


def _get_thread_limit() -> str:
    """Return OMP_NUM_THREADS, through which joblib and Dask limit the threads of their worker processes."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit and "distributed.nanny" in sys.modules and parent_process() is None:
        # To pass these variables to its workers, a LocalCluster sets them in this process, and leaves them.
        worker_variables = dask.config.get("distributed.nanny.pre-spawn-environ")
        if "OMP_NUM_THREADS" in worker_variables and all(
            value is None or os.environ.get(name) == str(value) for name, value in worker_variables.items()
        ):
            return _get_initial_thread_limit()
    return limit


def get_thread_count(n_jobs: int | None, available_cpus: int | None = None) -> int:
    """Return the thread count for `n_jobs`. None and -1 mean all available CPUs, -2 all but one."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    if available_cpus is None:
        limit = _get_thread_limit()
        available_cpus = min(int(limit), _get_cpu_count()) if limit.isdecimal() else _get_cpu_count()
    return max(available_cpus + 1 + (n_jobs or -1), 1)
