from collections.abc import Iterable

import numpy as np

from arrowgbm._kernels.binning.binned_matrix import BinnedMatrix

class SparseBinnedMatrix(BinnedMatrix):
    offsets: np.ndarray
    rows: np.ndarray
    bins: np.ndarray
    default_bins: np.ndarray
    is_sparse: np.ndarray
    def __init__(
        self,
        arrays: Iterable[np.ndarray | None],
        n_rows: int,
        offsets: np.ndarray,
        rows: np.ndarray,
        bins: np.ndarray,
        default_bins: np.ndarray,
    ) -> None: ...
