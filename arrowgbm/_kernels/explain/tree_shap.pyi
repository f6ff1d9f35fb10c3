from typing import Any

import numpy as np

from arrowgbm._kernels.runtime.thread_pool import ThreadPool

class TreeShapKernel:
    value_costs: np.ndarray
    interaction_costs: np.ndarray
    interaction_scratch_bytes: int
    def __init__(self, forest: Any, feature_groups: np.ndarray, n_groups: int) -> None: ...
    def add_contributions(
        self,
        values: np.ndarray,
        trees: np.ndarray,
        output: int,
        out: np.ndarray,
        cost: float,
        thread_pool: ThreadPool,
    ) -> None: ...
