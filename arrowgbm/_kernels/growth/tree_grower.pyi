from typing import Any

import numpy as np

from arrowgbm._kernels.histogram.feature_blocks import RowMajorBinMatrix
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm._kernels.split.split_params import SplitParams

class TreeGrower:
    def __init__(
        self,
        matrix: RowMajorBinMatrix,
        params: SplitParams,
        thread_pool: ThreadPool,
        communicator: Any,
        *,
        workspace: np.ndarray,
        max_depth: int | None,
        max_leaves: int | None,
        best_first: bool,
        node_fraction: float,
        samples_features: bool,
        skip_constant_features: bool,
        groups: np.ndarray,
        max_categories: int,
    ) -> None: ...
