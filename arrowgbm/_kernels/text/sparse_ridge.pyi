from collections.abc import Callable

import numpy as np

from arrowgbm._kernels.runtime.thread_pool import ThreadPool

type SparseMatrix = tuple[np.ndarray, np.ndarray]

LANE_COUNT: int

def select_submatrix(matrix: SparseMatrix, rows: np.ndarray, column_map: np.ndarray) -> SparseMatrix: ...
def mark_used_columns(matrix: SparseMatrix, rows: np.ndarray, n_columns: int) -> np.ndarray: ...
def transpose_matrix(matrix: SparseMatrix, n_columns: int) -> SparseMatrix: ...
def multiply_matrix(
    matrix: SparseMatrix, dense: np.ndarray, row_scales: np.ndarray | None, thread_pool: ThreadPool
) -> np.ndarray: ...
def solve_ridge(
    multiply_gram: Callable[[np.ndarray], np.ndarray],
    gram_diagonal: np.ndarray,
    penalties: np.ndarray,
    residual: np.ndarray,
    tolerance: float,
    max_iterations: int,
) -> np.ndarray: ...
