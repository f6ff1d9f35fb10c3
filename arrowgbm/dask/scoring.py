"""Lazy, partition-wise prediction on a Dask frame."""

from copy import copy
from typing import Any

import dask
import dask.dataframe as dd
import pandas as pd

from arrowgbm.estimators.formula import FormulaBoost
from arrowgbm.model.model import Model
from arrowgbm.tables.offsets import is_portable_offset


def predict(
    model: Any,
    frame: dd.DataFrame,
    *,
    offset: Any = None,
    exposure: Any = None,
    model_input: str | None = None,
) -> Any:
    """Return a lazy Series of predictions on the frame's index, or a frame with a column for each output.

    `model` is a Model or a fitted estimator. `offset`, `exposure` and a FormulaBoost's `model_input` name
    columns of the frame. The first two may also be numbers.
    """
    if not isinstance(model, FormulaBoost):
        if model_input is not None:
            raise TypeError(f"model_input needs a FormulaBoost, not {type(model).__name__}")
        return _predict_lazily(
            _get_model(model), frame, "predict", offset=offset, exposure=exposure, n_jobs=1
        )
    if offset is not None or exposure is not None:
        raise TypeError("a FormulaBoost takes no offset or exposure")
    return _predict_lazily(copy(model).set_params(n_jobs=1), frame, "predict", model_input=model_input)


def predict_proba(model: Any, frame: dd.DataFrame, *, offset: Any = None) -> Any:
    """Return a lazy frame with a column of probabilities for each class, named after it."""
    return _predict_lazily(_get_model(model), frame, "predict_proba", offset=offset, n_jobs=1)


def _get_model(model: Any) -> Model:
    return model if isinstance(model, Model) else model._model


def _predict_lazily(model: Any, frame: dd.DataFrame, method: str, **arguments: Any) -> Any:
    """`model` must score on one thread, since Dask provides the parallelism."""
    if not isinstance(frame, dd.DataFrame):
        raise TypeError(f"frame must be a Dask DataFrame, not {type(frame).__name__}")
    for name in ("offset", "exposure", "model_input"):
        if arguments.get(name) is not None and not is_portable_offset(arguments[name]):
            raise TypeError(f"on Dask, {name} must name a column of the frame")
    meta = _predict_partition(frame._meta, model, method, **arguments)  # raises eagerly for a missing column
    # As a separate task, the model is transferred to each worker only once.
    return frame.map_partitions(
        _predict_partition, dask.delayed(model, traverse=False), method, meta=meta, **arguments
    )


def _predict_partition(
    partition: pd.DataFrame, model: Any, method: str, **arguments: Any
) -> pd.Series | pd.DataFrame:
    scores, classes = getattr(model, method)(partition, **arguments), _get_model(model).classes
    if scores.ndim == 1:
        # Dask takes the Parquet schema from an empty partition, in which the object dtype has no type.
        dtype = scores.dtype
        if classes is not None:
            dtype = pd.Series(classes.tolist() if classes.dtype.kind in "OUT" else classes).dtype
        return pd.Series(scores, partition.index, dtype, "prediction")
    if classes is None:
        return pd.DataFrame(scores, partition.index, model.output_names)
    names = classes if classes.dtype.kind in "iuf" else [*map(str, classes)]  # Parquet needs strings
    return pd.DataFrame(scores, partition.index, names)
