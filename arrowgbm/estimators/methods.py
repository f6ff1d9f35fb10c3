"""Adapts the methods of `Model` to scikit-learn's conventions."""

import inspect
from collections.abc import Iterable
from typing import Any, Self

from sklearn.exceptions import NotFittedError
from sklearn.utils import estimator_html_repr

from arrowgbm.explain.explainer import Explainer
from arrowgbm.model.methods import ModelMixin
from arrowgbm.model.model import Model
from arrowgbm.params.spellings import suggest_name
from arrowgbm.prediction.predictor import Predictor


class _FittedTransform:
    """`transform`, present only after a fit on named columns.

    scikit-learn treats an estimator with a `transform` attribute as a transformer of arrays, in its checks
    and when it builds a pipeline. NotFittedError is an AttributeError, so `hasattr` is False before a fit.
    """

    def __get__(self, estimator: EstimatorMixin | None, owner: type) -> Any:
        if estimator is not None and not estimator._model.schema.named:
            raise AttributeError(
                f"transform adds columns to a table, but this {owner.__name__} was fitted on unnamed "
                "columns; use predict, or model_.transform"
            )
        return ModelMixin.transform.__get__(estimator, owner)


class EstimatorMixin(ModelMixin):
    model_: Model
    n_jobs: int | None

    transform = _FittedTransform()

    def __new__(cls, *_: Any, **params: Any) -> Self:
        if params:
            cls._reject_foreign_names(params, TypeError)
        return super().__new__(cls)

    def set_params(self, **params: Any) -> Self:
        """Set constructor parameters by name."""
        self._reject_foreign_names(params, ValueError)
        return super().set_params(**params)  # type: ignore[misc]

    def set_output(self, *, transform: str | None = None) -> Self:
        """Accept a Pipeline's setting. It has no effect: `transform` returns X's kind of table."""
        return self

    def to_bytes(self) -> bytes:
        """Return the contents of the model file. Equal models give equal bytes."""
        return self._model.to_bytes()

    @classmethod
    def _reject_foreign_names(cls, names: Iterable[str], error_type: type[Exception]) -> None:
        """Raise for parameters that LightGBM or XGBoost has under another name than ours."""
        if not (unknown := [name for name in names if name not in getattr(cls, "__dataclass_fields__", ())]):
            return
        declared = inspect.signature(cls.__init__).parameters  # a subclass may add parameters
        if any(item.kind is item.VAR_KEYWORD for item in declared.values()):
            return
        advice = {name: suggest_name(name, declared) for name in unknown if name not in declared}
        if messages := [f"has no parameter {name!r}: {text}" for name, text in advice.items() if text]:
            raise error_type(f"{cls.__name__} {'; it '.join(messages)}")

    def _html_repr(self) -> str:
        """Append the fitted model's summary to scikit-learn's diagram."""
        return estimator_html_repr(self) + (self.model_._repr_html_() if hasattr(self, "model_") else "")

    @property
    def _model(self) -> Model:
        try:
            return self.model_
        except AttributeError:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first") from None

    @property
    def _predictor(self) -> Predictor:  # type: ignore[override]
        return self._model._predictor

    @property
    def _explainer(self) -> Explainer:  # type: ignore[override]
        return self._model._explainer

    def _get_n_jobs(self, n_jobs: int | None) -> int | None:
        return self.n_jobs if n_jobs is None else n_jobs
