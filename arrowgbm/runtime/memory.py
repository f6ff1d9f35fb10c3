"""Memory checks that run before a large allocation."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

MAX_MEMORY_FRACTION = 0.8


def get_total_memory() -> int:
    """Return the lowest of the physical memory, the cgroup limits and a Dask worker's limit, in bytes."""
    if get_worker := getattr(sys.modules.get("distributed"), "get_worker", None):
        with suppress(ValueError):  # not in a worker's task
            return min(_get_process_limit(), get_worker().memory_manager.memory_limit or sys.maxsize)
    return _get_process_limit()


@cache
def _get_process_limit() -> int:
    physical_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical_bytes, *read_cgroup_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))])


def read_cgroup_limits(membership_file: Path, mount_directory: Path) -> Iterator[int]:
    """Yield the memory limits of this process's cgroup and its ancestors, in cgroup v1 and v2."""
    for line in _read_optional_file(membership_file).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        file_name = "memory.limit_in_bytes" if controllers else "memory.max"
        # In a container, the process's own group may be mounted at the root.
        for directory in (path := Path(group.lstrip("/")), *path.parents):
            if (
                limit := _read_optional_file(mount_directory / controllers / directory / file_name)
            ).isdecimal():
                yield int(limit)


def _read_optional_file(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def check_memory_limit(description: str, size_bytes: int, working_bytes: int, advice: str) -> None:
    """Raise MemoryError if `size_bytes` plus the temporary `working_bytes` would not fit in memory.

    With overcommit the allocation would succeed, and the OOM killer would end the process on first write.
    """
    if size_bytes + working_bytes > MAX_MEMORY_FRACTION * get_total_memory():
        raise MemoryError(
            f"{description} take {size_bytes / 1e9:,.1f} GB, which with temporary buffers exceeds "
            f"{MAX_MEMORY_FRACTION:.0%} of the {get_total_memory() / 1e9:,.1f} GB available. {advice}"
        )
