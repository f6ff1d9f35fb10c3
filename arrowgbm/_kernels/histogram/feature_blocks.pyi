import numpy as np

from arrowgbm._kernels.binning.binned_matrix import BinnedMatrix
from arrowgbm._kernels.histogram.sparse_feature_blocks import SparseBlocks
from arrowgbm._kernels.runtime.thread_pool import ThreadPool

class RowMajorBinMatrix:
    n_blocks: int
    n_sparse_blocks: int
    def __init__(
        self,
        columns: BinnedMatrix,
        members: np.ndarray,
        bundle_offsets: np.ndarray,
        sparse_blocks: SparseBlocks,
        n_threads: int,
    ) -> None: ...
    def copy_layout(self) -> RowMajorBinMatrix: ...
    def pack(self, active: np.ndarray, thread_pool: ThreadPool) -> None: ...
