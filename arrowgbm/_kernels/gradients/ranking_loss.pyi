import numpy as np

from arrowgbm._kernels.runtime.thread_pool import ThreadPool

OBJECTIVES: dict[str, int]

class RankingQueries:
    def __init__(
        self, group: np.ndarray, relevance: np.ndarray, weights: np.ndarray | None = None
    ) -> None: ...
    def compute_gradients(
        self,
        objective: str,
        scores: np.ndarray,
        out_gradients: np.ndarray,
        out_hessians: np.ndarray,
        truncation_level: int,
        seed: int,
        thread_pool: ThreadPool,
        normalize: bool = False,
    ) -> float: ...
    def compute_ndcg(self, scores: np.ndarray, k: int | None, thread_pool: ThreadPool) -> float: ...
