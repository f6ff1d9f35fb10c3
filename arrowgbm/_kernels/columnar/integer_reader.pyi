import numpy as np

from arrowgbm._kernels.columnar.batch import ValueReader
from arrowgbm._kernels.columnar.category_table import CategoryTable

class IntegerReader(ValueReader):
    def __init__(self, source: int, codes: CategoryTable, table: np.ndarray) -> None: ...
