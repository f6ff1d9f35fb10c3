import numpy as np

SIGNATURE_BYTES: int
ROW_BITS: int

def find_neighbors(
    signatures: np.ndarray, queries: np.ndarray, limits: np.ndarray, first_row: int, n_neighbors: int
) -> np.ndarray: ...
def link_rows(
    parents: np.ndarray,
    signatures: np.ndarray,
    limits: np.ndarray,
    orders: np.ndarray,
    window: int,
    radii: np.ndarray,
    max_size: int,
) -> None: ...
