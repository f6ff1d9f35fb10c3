import numpy as np

from arrowgbm._kernels.runtime.thread_pool import ThreadPool

def shrink_leaf_values(values: np.ndarray, learning_rate: float) -> None: ...
def compute_leaf_depths(node_array: np.ndarray) -> np.ndarray: ...
def enforce_monotonicity(
    node_array: np.ndarray, values: np.ndarray, cover: np.ndarray, directions: np.ndarray
) -> None: ...
def add_leaf_values(
    scores: np.ndarray,
    output: int,
    leaves: np.ndarray,
    values: np.ndarray,
    weight: float,
    thread_pool: ThreadPool,
) -> None: ...
def group_rows_by_leaf(leaves: np.ndarray, n_leaves: int) -> tuple[np.ndarray, np.ndarray]: ...
