import numpy as np

def count_by_code(codes: np.ndarray, n_codes: int) -> np.ndarray: ...
def sum_by_code(
    codes: np.ndarray,
    n_codes: int,
    values: np.ndarray | None,
    weights: np.ndarray | None,
    center: float,
    scale: float,
) -> np.ndarray: ...
def gather_by_code(table: np.ndarray, codes: np.ndarray) -> np.ndarray: ...
