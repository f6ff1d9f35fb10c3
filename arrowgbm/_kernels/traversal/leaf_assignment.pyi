import numpy as np

from arrowgbm._kernels.binning.binned_matrix import BinnedMatrix
from arrowgbm._kernels.runtime.thread_pool import ThreadPool

class LeafAssigner:
    def __init__(self, columns: BinnedMatrix, leaves: np.ndarray, thread_pool: ThreadPool) -> None: ...
    def assign(self, nodes: np.ndarray, category_sets: np.ndarray | None) -> None: ...
