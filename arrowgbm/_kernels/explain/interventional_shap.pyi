from typing import Any

import numpy as np

from arrowgbm._kernels.runtime.thread_pool import ThreadPool

BLOCK_ROWS: int

class InterventionalShapKernel:
    is_supported: np.ndarray
    def __init__(self, forest: Any, feature_groups: np.ndarray, background: np.ndarray) -> None: ...
    def add_contributions(
        self, values: np.ndarray, trees: np.ndarray, out: np.ndarray, thread_pool: ThreadPool
    ) -> None: ...
