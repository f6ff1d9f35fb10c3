"""Feedback to the user: warnings, and a progress bar that short operations neither display nor import."""

import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from threading import Lock
from typing import Any

lazy from tqdm.auto import tqdm  # the import takes longer than a small fit

PROGRESS_DELAY_SECONDS = 1.0
_PACKAGE_PREFIX = f"{Path(__file__).parents[1]}/"


def warn_user(message: str) -> None:
    """Issue a UserWarning that is attributed to the first caller outside this package."""
    warnings.warn(message, skip_file_prefixes=(_PACKAGE_PREFIX,))


class DelayedProgressBar:
    """A tqdm bar that appears after `delay` seconds, and only in a terminal or a notebook.

    With `forced`, it appears at the first `advance`, on any stream, and remains after `close`.
    `total` and `completed` may be assigned until the bar appears.
    """

    def __init__(
        self,
        description: str,
        *,
        unit: str,
        total: int | None = None,
        delay: float = PROGRESS_DELAY_SECONDS,
        forced: bool = False,
    ) -> None:
        self.total, self.completed = total, 0
        self._description, self._unit, self._forced = description, unit, forced
        self._display_time = time.monotonic() + (0 if forced else delay)
        self._bar: Any = None
        self._lock = Lock()

    def advance(self, count: int = 1, format_postfix: Callable[[], str] | None = None) -> None:
        """Add `count` completed units. `format_postfix` is called only while the bar is visible."""
        with self._lock:
            self._advance(count, format_postfix)

    def _advance(self, count: int, format_postfix: Callable[[], str] | None) -> None:
        if self._bar is None and time.monotonic() >= self._display_time:
            self._bar = tqdm(
                desc=self._description,
                total=self.total,
                initial=self.completed,
                unit=f" {self._unit}",
                # None disables the bar unless stderr is a terminal.
                disable=False if self._forced or "ipykernel" in sys.modules else None,
                leave=self._forced,
            )
        self.completed += count
        if self._bar is not None and not self._bar.disable:
            if format_postfix:
                self._bar.set_postfix_str(format_postfix(), refresh=False)
            self._bar.update(count)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
