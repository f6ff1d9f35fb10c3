"""Attributes the change that sorting makes to a row whose quantiles cross."""

import numpy as np


def attribute_sorting(values: np.ndarray, expected_value: np.ndarray, ascending: np.ndarray) -> None:
    """Update SHAP values or interaction values in place, so that they add up to the sorted quantiles.

    An output that takes another's score differs from it through the inputs whose values differ between the
    two, so the change is shared in proportion to those differences. It tends to 0 with the crossing.
    """
    totals = values if values.ndim == 3 else values.sum(axis=2)
    scores = expected_value + totals.sum(axis=1)
    rows = np.flatnonzero((np.diff(scores[:, ascending]) < 0).any(axis=1))
    totals, scores = totals[rows], scores[rows]
    source = np.argsort(scores, kind="stable")[:, np.argsort(ascending)]
    weights = np.abs(np.take_along_axis(totals, source[:, None], axis=2) - totals)
    weights += ~weights.any(axis=1, keepdims=True)  # only the expected values cross: share equally
    change = np.take_along_axis(scores, source, axis=1) - scores
    main_effects = values if values.ndim == 3 else np.einsum("riik->rik", values)
    main_effects[rows] += weights * (change / weights.sum(axis=1))[:, None]
