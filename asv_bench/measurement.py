"""Measures one library on one case. Also runs in the peer interpreter; see `peer_process`."""

import ctypes
import gc
import multiprocessing
import os
import platform
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from importlib.metadata import distributions
from pathlib import Path
from threading import Barrier
from typing import Any
from unittest.mock import patch

import numpy as np

from asv_bench.benchmarks.cases import Case
from asv_bench.benchmarks.libraries import LIBRARIES
from asv_bench.benchmarks.tables import Data, load_train_test
from asv_bench.benchmarks.workloads import prepare_workload

_start_barrier = Barrier(1)


@dataclass(frozen=True)
class Measurement:
    metrics: dict[str, float]
    test_labels: Data  # without X
    test_predictions: np.ndarray


def read_process_bytes(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure_min_seconds(call: Callable[[], Any], duration: float) -> float:
    """Return the minimum time of the calls that start within `duration` seconds. At least one runs."""
    times, deadline = [], time.perf_counter() + duration
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def measure_in_process(case: Case, library_name: str, duration: float) -> Measurement:
    library, call = prepare_workload(case, library_name)
    metrics = {}
    gc.collect()
    if case.measures_memory:
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # reusing freed memory would not raise the RSS
        Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
        initial_bytes = read_process_bytes("VmRSS")
    _start_barrier.wait(timeout=600)
    seconds = measure_min_seconds(call, duration)
    if case.measures_memory:
        peak_bytes = read_process_bytes("VmHWM")
        metrics = {"peak_bytes": peak_bytes, "added_bytes": peak_bytes - initial_bytes}
    test = load_train_test(case.table)[1]
    return Measurement(metrics | {"seconds": seconds}, replace(test, X=None), library.predict_dataset(test))


def set_start_barrier(barrier: Barrier) -> None:
    global _start_barrier
    _start_barrier = barrier


def measure_in_subprocesses(case: Case, library_name: str) -> Measurement:
    """Run one call in each of `case.n_processes` new processes, and return the slowest."""
    if case.table.container == "parquet":
        load_train_test(case.table)  # writing the file must not count toward their peak memory
    spawn, n_processes = multiprocessing.get_context("spawn"), case.n_processes
    with (
        patch.dict(os.environ, {"ARROWGBM_ISA": case.isa} if case.isa else {}),
        ProcessPoolExecutor(n_processes, spawn, set_start_barrier, (spawn.Barrier(n_processes),)) as pool,
    ):
        futures = [pool.submit(measure_in_process, case, library_name, 0) for _ in range(n_processes)]
        return max((future.result() for future in futures), key=lambda result: result.metrics["seconds"])


def measure_case(case: Case, library_name: str, duration: float) -> Measurement:
    if case.measures_memory or case.n_processes > 1 or (case.isa and library_name == "arrowgbm"):
        return measure_in_subprocesses(case, library_name)
    return measure_in_process(case, library_name, duration)


def describe_environment() -> dict[str, Any]:
    prefixes = (*LIBRARIES, "scikit-learn", "scikit_learn", "polars")
    versions = {item.name: item.version for item in distributions() if item.name.startswith(prefixes)}
    return {"python": platform.python_version(), "versions": versions}
