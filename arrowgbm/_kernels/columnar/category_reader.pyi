import numpy as np

from arrowgbm._kernels.columnar.batch import ValueReader
from arrowgbm._kernels.columnar.category_combination_table import CategoryCombinationTable

class CategoryReader(ValueReader):
    def __init__(
        self,
        source: int,
        table: np.ndarray | None = None,
        combinations: CategoryCombinationTable | None = None,
    ) -> None: ...
