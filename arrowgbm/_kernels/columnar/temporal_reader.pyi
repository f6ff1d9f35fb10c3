from typing import Any

from arrowgbm._kernels.columnar.batch import ValueReader

class CalendarReader(ValueReader):
    def __init__(self, source: int, field: int, time_zone: Any) -> None: ...

class DifferenceReader(ValueReader):
    def __init__(self, source: int, subtrahend: int) -> None: ...
