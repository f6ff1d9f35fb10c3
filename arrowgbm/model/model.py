"""The public facade over a trained `Ensemble`."""

import dataclasses
import os
from collections.abc import Buffer, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np

from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.ensemble.links import Link
from arrowgbm.ensemble.tree_arrays import TreeArrays
from arrowgbm.ensemble.validation import validate_ensemble
from arrowgbm.explain.explainer import Explainer
from arrowgbm.model.distribution_methods import SurvivalMixin
from arrowgbm.model.methods import ProbabilityMixin
from arrowgbm.model.summary import format_html, format_repr
from arrowgbm.prediction.intervals import calibrate_ensemble
from arrowgbm.prediction.predictor import Predictor
from arrowgbm.serialization import container, model_file
from arrowgbm.tables.labeled_table import attach_labels
from arrowgbm.tables.offsets import select_offset
from arrowgbm.tables.schema import Schema


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model(SurvivalMixin, ProbabilityMixin):
    """An immutable tree ensemble with its input schema and link. Any number of threads may use it at once."""

    ensemble: Ensemble

    @property
    def schema(self) -> Schema:
        """The input columns."""
        return self.ensemble.schema

    @property
    def forest(self) -> TreeArrays:
        return self.ensemble.trees

    @property
    def base_score(self) -> np.ndarray:
        return self.ensemble.base_score

    @property
    def link(self) -> Link:
        return self.ensemble.output.link

    @property
    def classes(self) -> np.ndarray | None:
        """A classifier's labels, in the order of `predict_proba`'s columns."""
        return self.ensemble.output.classes

    @property
    def output_names(self) -> tuple[str, ...] | None:
        return self.ensemble.output.names

    @property
    def needs_offset(self) -> bool:
        return self.ensemble.output.needs_offset

    @property
    def training(self) -> Mapping[str, Any]:
        """The estimator, parameters and number of rounds of the fit."""
        return self.ensemble.training

    def __repr__(self) -> str:
        return format_repr(self.ensemble)

    def _repr_html_(self) -> str:
        return format_html(self.ensemble)

    def __reduce__(self) -> tuple[Any, ...]:
        return load, (self.to_bytes(),)

    # skops ignores a `__reduce__` that calls a function, and stores the state instead.
    def __getstate__(self) -> dict[str, bytes]:
        return {"file": self.to_bytes()}

    def __setstate__(self, state: dict[str, bytes]) -> None:
        vars(self).update(vars(load(state["file"])))

    def replace(self, **changes: Any) -> Self:
        """Return a new model with these attributes changed."""
        output_fields = {
            "link": "link",
            "classes": "classes",
            "output_names": "names",
            "needs_offset": "needs_offset",
        }
        output_changes = {
            field: changes.pop(name) for name, field in output_fields.items() if name in changes
        }
        output = dataclasses.replace(self.ensemble.output, **output_changes)
        trees = changes.pop("forest", self.forest)
        return type(self)(dataclasses.replace(self.ensemble, output=output, trees=trees, **changes))

    def calibrated(
        self,
        X: Any,
        y: Any,
        *,
        offset: Any = None,
        exposure: Any = None,
        categorical_feature_values: Any = None,
        n_jobs: int | None = None,
    ) -> Self:
        """Return a copy that supports `predict_interval`, given held-out rows. `y` may name a column."""
        X, offset = attach_labels(X, categorical_feature_values), select_offset(offset, exposure)
        return type(self)(calibrate_ensemble(self._predictor, X, y, offset, n_jobs))

    def to_bytes(self) -> bytes:
        """Return the contents of the model file. Equal models give equal bytes."""
        try:
            self._validate()
        except ValueError as error:
            raise ValueError(f"cannot save the model: {error}") from None
        return model_file.encode_ensemble(self.ensemble)

    def _validate(self) -> None:
        validate_ensemble(self.ensemble)
        _ = self._predictor  # compilation detects duplicate categories, and sizes beyond the kernel's limits

    @cached_property
    def _predictor(self) -> Predictor:  # type: ignore[override]
        return Predictor(self.ensemble)

    @cached_property
    def _explainer(self) -> Explainer:  # type: ignore[override]
        return Explainer(self._predictor)


def load(source: str | os.PathLike[str] | bytes | bytearray | memoryview) -> Model:
    """Read a model from its file's path or bytes. A damaged, foreign or newer file raises ValueError."""
    if not isinstance(source, str | os.PathLike | Buffer):
        raise TypeError(f"load takes a model file's path or bytes, not a {type(source).__name__}")
    try:
        if isinstance(source, str | os.PathLike):
            data = container.read_file(source)
        else:  # the model views these bytes, so they must be immutable
            data = source if isinstance(source, bytes) else bytes(memoryview(source))
        model = Model(model_file.decode_ensemble(data))
        model._validate()
    except ValueError as error:
        name = repr(os.fspath(source)) if isinstance(source, str | os.PathLike) else "the model"
        raise ValueError(f"cannot load {name}: {error}") from None
    return model
