from collections.abc import Iterable

import numpy as np

MAX_EDGES: int

class BinMapper:
    size: int
    def __init__(self, edge_lists: Iterable[np.ndarray | None]) -> None: ...
    def compute_bins(self, feature_index: int, values: np.ndarray) -> np.ndarray: ...
