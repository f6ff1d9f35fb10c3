"""Observed against predicted means."""

import numpy as np
from numpy.typing import ArrayLike
lazy import polars as pl

from arrowgbm.evaluation.arrays import validate_weighted_vectors
from arrowgbm.evaluation.ranking import compute_quantile_ranks
from arrowgbm.params.declaration import integer


def calibration_table(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None, n_bins: int = 10
) -> pl.DataFrame:
    """Return `predicted`, `observed`, `standard_error` and `weight` for bins of `y_pred` of equal weight.

    Equal predictions share a bin, so there may be fewer than `n_bins`.
    """
    integer(1).check("n_bins", n_bins)
    vectors = validate_weighted_vectors(y_true, y_pred, sample_weight)
    targets, predictions, weights = (values[vectors[2] > 0] for values in vectors)
    quantiles = np.minimum((compute_quantile_ranks(predictions, weights) * n_bins).astype(int), n_bins - 1)
    _, bins = np.unique(quantiles, return_inverse=True)
    totals = np.bincount(bins, weights)
    predicted, observed = (np.bincount(bins, weights * values) / totals for values in (predictions, targets))
    errors = np.sqrt(np.bincount(bins, np.square(weights * (targets - observed[bins])))) / totals
    return pl.DataFrame(
        {"predicted": predicted, "observed": observed, "standard_error": errors, "weight": totals}
    )
