import numpy as np

from arrowgbm._kernels.columnar.batch import Batch

def read_feature_values(batch: Batch, slots: np.ndarray, start: int, stop: int) -> np.ndarray: ...
