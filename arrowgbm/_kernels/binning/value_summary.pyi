import numpy as np

from arrowgbm._kernels.columnar.batch import Batch

def compute_ranges(batch: Batch, slots: np.ndarray, start: int, stop: int) -> np.ndarray: ...
def count_at_most(
    batch: Batch, slots: np.ndarray, thresholds: np.ndarray, offsets: np.ndarray, start: int, stop: int
) -> np.ndarray: ...
