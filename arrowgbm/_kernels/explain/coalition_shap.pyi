from typing import Any

import numpy as np

from arrowgbm._kernels.runtime.thread_pool import ThreadPool

MAX_FEATURE_PLAYERS: int
BACKGROUND_ROWS: int

class CoalitionShapKernel:
    def __init__(
        self, forest: Any, trees: np.ndarray, players: np.ndarray, mixed_offsets: np.ndarray
    ) -> None: ...
    def set_background(self, background: np.ndarray) -> None: ...
    def add_contributions(
        self, values: np.ndarray, mixed: np.ndarray, scale: float, out: np.ndarray, thread_pool: ThreadPool
    ) -> None: ...
