"""A thread-safe cache that computes each value once."""

from collections.abc import Callable, Hashable
from threading import Lock
from typing import Any


class OnceCache:
    """Concurrent requests for one key wait for the first; requests for other keys do not."""

    def __init__(self) -> None:
        self._locks: dict[Hashable, Lock] = {}
        self._values: dict[Hashable, Any] = {}

    def get_or_compute[Value](self, key: Hashable, compute: Callable[[], Value]) -> Value:
        with self._locks.setdefault(key, Lock()):
            if key not in self._values:
                self._values[key] = compute()
            return self._values[key]
