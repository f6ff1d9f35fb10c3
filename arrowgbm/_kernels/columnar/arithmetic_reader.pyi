import numpy as np

from arrowgbm._kernels.columnar.batch import ValueReader

class ProductReader(ValueReader):
    def __init__(self, first: int, second: int, divides: bool) -> None: ...

class LinearCombinationReader(ValueReader):
    def __init__(self, sources: np.ndarray, coefficients: np.ndarray) -> None: ...
