import numpy as np

from arrowgbm._kernels.binning.binned_matrix import BinnedMatrix
from arrowgbm._kernels.runtime.thread_pool import ThreadPool

class SparseBlocks:
    def __init__(
        self,
        columns: BinnedMatrix,
        members: np.ndarray,
        block_offsets: np.ndarray,
        is_screened: np.ndarray,
        thread_pool: ThreadPool,
    ) -> None: ...
