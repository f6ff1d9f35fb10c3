import numpy as np

from arrowgbm._kernels.runtime.thread_pool import ThreadPool

class BernoulliSampler:
    def __init__(
        self, mask: np.ndarray, first_row: int, probability: float, thread_pool: ThreadPool
    ) -> None: ...
    def fill_mask(self, seed: int) -> int: ...

class GossSortKeys:
    def __init__(self, gradients: np.ndarray, seed: int, top_threshold: int = 0) -> None: ...
    def compute_keys(self, rows: np.ndarray) -> np.ndarray: ...
    def filter_by_key_range(
        self,
        low: int,
        high: int,
        row_buffer: np.ndarray,
        out: np.ndarray | None,
        weight: float,
        thread_pool: ThreadPool,
    ) -> tuple[int, np.ndarray]: ...
