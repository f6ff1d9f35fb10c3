from collections.abc import Iterable

import numpy as np

NODE_DTYPE: np.dtype

class BinnedMatrix:
    arrays: list[np.ndarray]
    n_rows: int
    wide: bool
    def __init__(self, arrays: Iterable[np.ndarray | None], n_rows: int) -> None: ...
