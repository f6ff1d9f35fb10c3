from typing import Any

import numpy as np

from arrowgbm._kernels.runtime.thread_pool import ThreadPool

def compute_node_means(forest: Any) -> np.ndarray: ...

class PathAttributionKernel:
    def __init__(self, forest: Any, feature_groups: np.ndarray, means: np.ndarray | None) -> None: ...
    def add_contributions(self, values: np.ndarray, out: np.ndarray, thread_pool: ThreadPool) -> None: ...
