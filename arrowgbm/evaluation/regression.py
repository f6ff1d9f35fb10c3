"""Errors and deviances of numeric predictions."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn import metrics

from arrowgbm.evaluation.arrays import compute_metric


def rmse(y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """Return the root mean squared error, over all outputs together."""
    return float(np.sqrt(compute_metric(metrics.mean_squared_error, y_true, y_pred, sample_weight)))


def mae(y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """Return the mean absolute error."""
    return compute_metric(metrics.mean_absolute_error, y_true, y_pred, sample_weight)


def r2_score(y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """Return the coefficient of determination, the fraction of variance explained."""
    return compute_metric(metrics.r2_score, y_true, y_pred, sample_weight)


def mape(y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """Return the mean absolute error relative to `y_true`, as a fraction."""
    if len(zeros := np.argwhere(np.asarray(y_true) == 0)):
        raise ValueError(f"y_true is 0 at row {zeros[0, 0]}, where a relative error is undefined")
    return compute_metric(metrics.mean_absolute_percentage_error, y_true, y_pred, sample_weight)


def pinball(
    y_true: ArrayLike, y_pred: ArrayLike, *, alpha: ArrayLike = 0.5, sample_weight: ArrayLike | None = None
) -> float:
    """Return the mean pinball loss of the quantile `alpha`, or of a list of them with a column each."""
    predictions, alphas = np.asarray(y_pred), np.ravel(alpha).tolist()
    columns = predictions.T if np.ndim(alpha) and predictions.ndim == 2 else [predictions]
    if len(columns) != len(alphas):
        raise ValueError(f"alpha lists {len(alphas)} quantile(s), but y_pred has {len(columns)} column(s)")
    losses = [
        compute_metric(metrics.mean_pinball_loss, y_true, column, sample_weight, alpha=level)
        for level, column in zip(alphas, columns, strict=True)
    ]
    return float(np.mean(losses))


def tweedie_deviance(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    variance_power: float = 1.5,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the mean Tweedie deviance, for a variance proportional to `mean ** variance_power`."""
    return compute_metric(metrics.mean_tweedie_deviance, y_true, y_pred, sample_weight, power=variance_power)


def poisson_deviance(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """Return the mean Poisson deviance."""
    return tweedie_deviance(y_true, y_pred, variance_power=1, sample_weight=sample_weight)


def gamma_deviance(y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """Return the mean gamma deviance."""
    return tweedie_deviance(y_true, y_pred, variance_power=2, sample_weight=sample_weight)
