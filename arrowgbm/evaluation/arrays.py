"""Conversion and validation of the arguments of the metrics."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def compute_metric(
    metric: Callable[..., Any],
    y_true: ArrayLike,
    y_pred: ArrayLike,
    sample_weight: ArrayLike | None,
    **options: Any,
) -> float:
    """Call the scikit-learn function `metric` on NumPy arrays."""
    weights = None if sample_weight is None else validate_weights(sample_weight)
    arrays = convert_array(y_true, "y_true"), convert_array(y_pred, "y_pred")
    return float(metric(*arrays, sample_weight=weights, **options))


def convert_array(column: ArrayLike, name: str) -> np.ndarray:
    """Convert to NumPy, upcasting float16, which overflows when scikit-learn squares it."""
    array = np.asarray(column)
    if array.dtype == object and len(nulls := np.argwhere(np.equal(array, None) | (array != array))):
        raise ValueError(f"{name} is missing at row {nulls[0, 0]}")
    return array.astype(np.float64) if array.dtype == np.float16 else array


def validate_vectors(**columns: ArrayLike) -> list[np.ndarray]:
    """Convert to float64 vectors, and check that they are finite, non-empty and of equal length."""
    vectors = {}
    for name, column in columns.items():
        values = np.asarray(column, dtype=np.float64)
        if values.size == 0 or values.shape[1:] not in ((), (1,)):
            raise ValueError(f"{name} must be one column with at least one row, got shape {values.shape}")
        if not np.isfinite(values).all():
            raise ValueError(f"{name} is missing or infinite at row {np.argmin(np.isfinite(values))}")
        vectors[name] = values.ravel()
    if len({len(values) for values in vectors.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(values)}" for name, values in vectors.items())
        raise ValueError(f"the numbers of rows differ: {lengths}")
    return list(vectors.values())


def validate_weights(sample_weight: ArrayLike) -> np.ndarray:
    [weights] = validate_vectors(sample_weight=sample_weight)
    if weights.min() < 0:
        raise ValueError(f"sample_weight is negative at row {np.argmax(weights < 0)}")
    if not weights.any():
        raise ValueError("sample_weight is zero in every row")
    return weights


def validate_weighted_vectors(
    y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None
) -> list[np.ndarray]:
    """Return the three arguments as float64 vectors. The default weights are 1."""
    if sample_weight is None:
        targets, predictions = validate_vectors(y_true=y_true, y_pred=y_pred)
        return [targets, predictions, np.ones(len(targets))]
    return validate_vectors(y_true=y_true, y_pred=y_pred, sample_weight=validate_weights(sample_weight))
