import numpy as np

from arrowgbm._kernels.runtime.thread_pool import ThreadPool

def compute_factor_products(
    factors: np.ndarray, values: np.ndarray, thread_pool: ThreadPool
) -> np.ndarray: ...
def subtract_factor_fit(
    factors: np.ndarray,
    loadings: np.ndarray,
    weights: np.ndarray | None,
    values: np.ndarray,
    thread_pool: ThreadPool,
) -> float: ...
