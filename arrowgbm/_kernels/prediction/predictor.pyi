from enum import IntEnum
from typing import Any

import numpy as np

from arrowgbm._kernels.columnar.batch import Batch
from arrowgbm._kernels.runtime.thread_pool import ThreadPool

class OutputType(IntEnum):
    RAW = 0
    LINKED = 1
    PROBABILITIES = 2

class PredictorKernel:
    def __init__(self, compiled: Any) -> None: ...
    def estimate_cost_ns(self, n_rows: int) -> float: ...
    def predict_batch(
        self, batch: Batch, offset: np.ndarray | None, output_type: OutputType, thread_pool: ThreadPool | None
    ) -> np.ndarray: ...
    def predict_row(self, row: np.ndarray, output_type: OutputType) -> np.ndarray | None: ...
