import numpy as np

from arrowgbm._kernels.columnar.category_table import CategoryTable

class CategoryCombinationTable(CategoryTable):
    def __init__(self, other_inputs: tuple[int, ...], keys: np.ndarray) -> None: ...
    def find_codes(self, keys: np.ndarray) -> np.ndarray: ...
