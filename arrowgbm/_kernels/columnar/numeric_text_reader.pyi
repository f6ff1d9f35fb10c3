from arrowgbm._kernels.columnar.batch import ValueReader

class NumericTextReader(ValueReader):
    def __init__(self, source: int) -> None: ...
