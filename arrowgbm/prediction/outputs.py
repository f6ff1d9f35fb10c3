"""A model's named outputs, as `transform`, `expr` and `predict_row` return them."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from arrowgbm._kernels.prediction.predictor import OutputType
from arrowgbm.ensemble.distribution import FAMILY_LAYOUTS, Distribution
from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.ensemble.output_spec import OutputSpec
from arrowgbm.tables.reader import format_names


@dataclass(frozen=True)
class Output:
    """Selects from scores of `output_type`: all columns, one `column`, or the most probable of `classes`."""

    output_type: OutputType
    column: int | None = None
    classes: np.ndarray | None = None
    function: Callable[[np.ndarray], np.ndarray] | None = None  # of the scores, before the selection

    def to_numpy(self, scores: np.ndarray) -> np.ndarray:
        if self.function is not None:
            scores = self.function(scores)
        if self.classes is not None:
            return self.classes.take(_find_best_class(scores))
        return scores if self.column is None else np.ascontiguousarray(scores[:, self.column])

    def to_arrow(self, scores: np.ndarray) -> pa.Array:
        if self.classes is not None:
            best_class = _find_best_class(self.function(scores) if self.function else scores)
            return self._arrow_classes.take(_view_as_arrow(best_class.astype(np.int32), pa.int32()))
        values = self.to_numpy(scores)
        flat = _view_as_arrow(values, pa.float64())
        return flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])

    @cached_property
    def _arrow_classes(self) -> pa.Array:
        assert self.classes is not None
        return pa.array(self.classes.tolist() if self.classes.dtype.kind == "T" else self.classes)


class Outputs(dict[str, Output]):
    """`columns` are the outputs that `transform` adds. All of them select from scores of `output_type`."""

    def __init__(self, ensemble: Ensemble) -> None:
        classes, has_probabilities = ensemble.output.classes, ensemble.output.has_probabilities
        is_probabilistic = has_probabilities and classes is not None
        self.output_type = OutputType.PROBABILITIES if is_probabilistic else OutputType.LINKED
        super().__init__(prediction=Output(self.output_type), raw=Output(OutputType.RAW))
        if has_probabilities:
            self["probability"] = Output(OutputType.PROBABILITIES)
        self.columns = {"prediction": Output(self.output_type, classes=classes)}
        if (distribution := ensemble.output.distribution) is not None:
            self.columns = _create_distribution_columns(distribution)
        elif classes is None and ensemble.n_outputs > 1:
            self.columns = self._create_columns("prediction", ensemble.output_labels)
        elif classes is not None and has_probabilities:
            self.columns |= self._create_columns("probability", classes.tolist())
        if function := _get_postprocessor(ensemble.output):
            self["prediction"] = Output(self.output_type, function=function)
            self.columns = {name: replace(column, function=function) for name, column in self.columns.items()}
        self.update(self.columns)

    def __missing__(self, name: str) -> Output:
        raise ValueError(f"the model has no output {name!r}; it has {format_names([*self])}")

    def to_arrow(self, scores: np.ndarray) -> list[pa.Array]:
        return [output.to_arrow(scores) for output in self.columns.values()]

    def replace_columns(self, columns: dict[str, Output]) -> Outputs:
        """Return outputs that are "raw" and `columns`."""
        outputs = copy.copy(self)
        outputs.clear()
        outputs.update({"raw": self["raw"], **columns})
        outputs.columns = columns
        return outputs

    def _create_columns(self, stem: str, labels: list[object]) -> dict[str, Output]:
        names = [
            f"{stem}_{label.decode(errors='replace') if isinstance(label, bytes) else label}"
            for label in labels
        ]
        if len(set(names)) < len(names):
            names = [f"{stem}_{index}" for index in range(len(names))]
        return {name: Output(self.output_type, index) for index, name in enumerate(names)}


def _get_postprocessor(output: OutputSpec) -> Callable[[np.ndarray], np.ndarray] | None:
    if (threshold := output.threshold) is not None:
        return lambda scores: (scores > threshold).astype(np.float64)
    return partial(np.cumsum, axis=1) if output.is_cumulative else None


def _create_distribution_columns(distribution: Distribution) -> dict[str, Output]:
    columns = {"prediction": Output(OutputType.LINKED, function=distribution.compute_prediction)}
    for index, name in enumerate(FAMILY_LAYOUTS[distribution.family].names or ()):
        columns[name] = Output(OutputType.LINKED, index if distribution.has_dispersion else None)
    if distribution.family == "student_t":
        df = distribution.shape
        columns["df"] = Output(OutputType.LINKED, function=lambda scores: np.full(len(scores), df, float))
    return columns


def _find_best_class(scores: np.ndarray) -> np.ndarray:
    if scores.ndim == 1:
        return scores > 0
    if scores.size > 128 and scores.shape[1] == 2:  # argmax is slow on short rows
        return scores[:, 1] > scores[:, 0]
    return scores.argmax(1)


def _view_as_arrow(values: np.ndarray, arrow_type: pa.DataType) -> pa.Array:
    return pa.Array.from_buffers(arrow_type, values.size, [None, pa.py_buffer(values.ravel())])
