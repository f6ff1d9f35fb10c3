import numpy as np

from arrowgbm._kernels.columnar.batch import Batch

def extract_nonzeros(batch: Batch, features: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
def bin_nonzeros(
    values: np.ndarray, offsets: np.ndarray, edges: np.ndarray, edge_offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]: ...
