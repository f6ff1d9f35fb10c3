"""Detects a process forked after Polars started its thread pool, where Polars would wait forever."""

import os
import sys
from contextlib import suppress
from pathlib import Path

_had_polars_threads = False
_is_polars_unusable = False


def check_polars_usable(operation: str) -> None:
    if _is_polars_unusable:
        raise RuntimeError(
            f"{operation} needs Polars, whose threads do not survive a fork; call it before forking, or "
            "start the process with multiprocessing's 'spawn' or 'forkserver' method"
        )


def _has_polars_threads() -> bool:
    if "polars" not in sys.modules:
        return False
    paths = list(Path("/proc/self/task").glob("*/comm"))
    for path in paths:
        with suppress(OSError):  # the thread has exited
            if path.read_bytes().strip().removeprefix(b"polars-").isdigit():
                return True
    return not paths  # without procfs, assume that the pool has started


def _record_before_fork() -> None:
    global _had_polars_threads
    _had_polars_threads = _has_polars_threads()


def _record_in_child() -> None:
    global _is_polars_unusable
    _is_polars_unusable |= _had_polars_threads


os.register_at_fork(before=_record_before_fork, after_in_child=_record_in_child)
