import numpy as np

from arrowgbm._kernels.runtime.thread_pool import ThreadPool

class RiskSets:
    def __init__(self, time: np.ndarray, event: np.ndarray, weights: np.ndarray | None = None) -> None: ...
    def compute_loss(
        self,
        scores: np.ndarray,
        gradients: np.ndarray | None,
        hessians: np.ndarray | None,
        thread_pool: ThreadPool,
    ) -> float: ...
    def compute_baseline_hazard(
        self, scores: np.ndarray, thread_pool: ThreadPool
    ) -> tuple[np.ndarray, np.ndarray]: ...
