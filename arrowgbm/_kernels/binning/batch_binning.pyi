import numpy as np

from arrowgbm._kernels.binning.bin_mapper import BinMapper
from arrowgbm._kernels.columnar.batch import Batch

def read_numbers(batch: Batch, features: np.ndarray, out: np.ndarray, row_offset: int) -> None: ...
def read_bins(
    batch: Batch,
    features: np.ndarray,
    bin_mapper: BinMapper,
    out: np.ndarray,
    row_offset: int,
    row_range: tuple[int, int],
    feature_range: tuple[int, int],
) -> None: ...
