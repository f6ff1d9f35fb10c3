import numpy as np

from arrowgbm._kernels.columnar.batch import ValueReader

class TokenScorer:
    def __init__(self, hashes: np.ndarray, weights: np.ndarray) -> None: ...

class TextScoreReader(ValueReader):
    def __init__(self, sources: np.ndarray, scorers: tuple[TokenScorer, ...], output: int) -> None: ...

class TextLengthReader(ValueReader):
    def __init__(self, source: int, counts_words: bool) -> None: ...
