"""Rejects the options that need more than sums over rows, and so cannot be distributed."""

from collections.abc import Mapping, Sequence
from typing import Any

import dask.dataframe as dd

from arrowgbm.estimators.classifier import GBMClassifier
from arrowgbm.estimators.regressor import GBMRegressor
from arrowgbm.objectives.registry import REGRESSION_OBJECTIVES
from arrowgbm.tables.row_arguments import get_column_names

_SUPPORTED_VALUES = {
    "objective": tuple(name for name, loss in REGRESSION_OBJECTIVES.items() if loss.supports_distributed),
    "boosting_mode": ("standard", "dart"),
    "leaf_model": ("constant",),
    "neutralization": ("none",),
}
_COLUMN_ARGUMENTS = ("sample_weight", "offset", "exposure", "group", "time_index")
_OTHER_ARGUMENTS = ("init_model", "callbacks", "exclude")


def list_eval_pairs(eval_set: Any) -> list[Any]:
    def is_pair(value: Any) -> bool:
        return isinstance(value, list | tuple) and len(value) == 2 and not isinstance(value[0], list | tuple)

    pairs = [] if eval_set is None else [eval_set] if is_pair(eval_set) else eval_set
    if not isinstance(pairs, list | tuple) or not all(map(is_pair, pairs)):
        raise ValueError("eval_set must be a pair of a Dask frame and its y, or a list of such pairs")
    return list(pairs)


def validate_fit_arguments(
    estimator: Any, frames: Sequence[Any], targets: Sequence[Any], arguments: Mapping[str, Any]
) -> None:
    """Raise for what Dask does not support. `frames` and `targets` list the training set first."""
    if not isinstance(estimator, GBMRegressor | GBMClassifier):
        raise TypeError(
            f"on Dask, the estimator must be a GBMRegressor or GBMClassifier, not {type(estimator).__name__}"
        )
    estimator._create_params()
    for name, supported in _SUPPORTED_VALUES.items():
        if (value := getattr(estimator, name, supported[0])) not in supported:
            raise ValueError(
                f"{name}={value!r} is not available on Dask; it can be {' or '.join(map(repr, supported))}"
            )
    for frame, y in zip(frames, targets, strict=True):
        if not isinstance(frame, dd.DataFrame):
            raise TypeError(
                f"the frame and each eval_set must be a Dask DataFrame, not {type(frame).__name__}"
            )
        _validate_column_names("y", y, frame)
    for name, value in arguments.items():
        if value is None or name in _OTHER_ARGUMENTS:
            continue
        if name.removeprefix("eval_") not in _COLUMN_ARGUMENTS:
            raise ValueError(f"{name} is not available on Dask")
        for frame in frames[1:] if name.startswith("eval_") else frames[:1]:
            _validate_column_names(name, value, frame)


def _validate_column_names(argument_name: str, value: Any, frame: dd.DataFrame) -> None:
    names = get_column_names(value)
    if not names or not set(names) <= set(frame.columns):
        description = repr(value) if names else type(value).__name__
        raise ValueError(f"on Dask, {argument_name} must name columns of the frame, but is {description}")
