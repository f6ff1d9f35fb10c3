from collections.abc import Iterable

import numpy as np

from arrowgbm._kernels.runtime.thread_pool import ThreadPool

MAX_LINEAR_TERMS: int

def collect_path_features(node_array: np.ndarray, is_numeric: np.ndarray) -> np.ndarray: ...

class LinearLeafSolver:
    def __init__(self, arrays: Iterable[np.ndarray | None], n_rows: int) -> None: ...
    def fit(
        self,
        features: np.ndarray,
        rows: np.ndarray,
        starts: np.ndarray,
        gradients: np.ndarray,
        hessians: np.ndarray | None,
        multiplier: np.ndarray | None,
        l2: float,
        max_step: float,
        thread_pool: ThreadPool,
    ) -> tuple[np.ndarray, np.ndarray]: ...
    def add_predictions(
        self,
        scores: np.ndarray,
        output: int,
        leaves: np.ndarray,
        values: np.ndarray,
        features: np.ndarray,
        centers: np.ndarray,
        slopes: np.ndarray,
        weight: float,
        thread_pool: ThreadPool,
    ) -> None: ...
