import numpy as np

from arrowgbm._kernels.runtime.thread_pool import ThreadPool

class ResidualQuantiles:
    def __init__(self, targets: np.ndarray, weights: np.ndarray | None, thread_pool: ThreadPool) -> None: ...
    def compute_group_quantiles(
        self, scores: np.ndarray, rows: np.ndarray, starts: np.ndarray, alpha: float, huber_delta: float = 0
    ) -> np.ndarray: ...
    def compute_absolute_quantile(self, scores: np.ndarray, alpha: float) -> float: ...
