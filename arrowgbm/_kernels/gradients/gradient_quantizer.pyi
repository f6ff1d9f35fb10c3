from typing import Any

import numpy as np

from arrowgbm._kernels.runtime.thread_pool import ThreadPool

class GradientQuantizer:
    n_active: int
    n_local_rows: int
    wide: bool
    statistic_indices: list[int]
    def __init__(
        self,
        gradients: np.ndarray,
        hessians: np.ndarray | None,
        thread_pool: ThreadPool,
        communicator: Any,
        multiplier: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        factors: np.ndarray | None = None,
        squares: bool = False,
        count_rows: bool = False,
        assume_no_outliers: bool = False,
    ) -> None: ...
    def sum_by_leaf(self, leaves: np.ndarray, n_leaves: int) -> np.ndarray: ...
    def get_gradient_moments(self) -> np.ndarray: ...
