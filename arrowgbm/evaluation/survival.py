"""Metrics for right-censored times."""

import numpy as np
from numpy.typing import ArrayLike

from arrowgbm._kernels.gradients.concordance import count_concordant_pairs
from arrowgbm.evaluation.arrays import validate_vectors
from arrowgbm.prediction.survival_curves import estimate_kaplan_meier, read_survival_data, read_times


def concordance(
    time: ArrayLike,
    risk: ArrayLike,
    *,
    event: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return Harrell's concordance: the fraction of comparable pairs whose earlier event has the higher risk.

    Tied risks count as half. `time` may be scikit-survival's structured array, which holds the events.
    """
    time, event, weight = read_survival_data(time, event, sample_weight)
    time, risk = validate_vectors(time=time, risk=risk)
    concordant, comparable = count_concordant_pairs(time, event, risk, weight)
    if not comparable:
        raise ValueError("no pair of rows is comparable: no event precedes another row's time")
    return concordant / comparable


def integrated_brier_score(
    time: ArrayLike,
    survival: ArrayLike,
    times: ArrayLike,
    *,
    event: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the mean over `times` of the Brier score of `survival`, the result of `predict_survival`.

    Rows are weighted by the inverse of the Kaplan-Meier probability of being uncensored. `times` must ascend.
    """
    time, event, weight = read_survival_data(time, event, sample_weight)
    survival, times = np.asarray(survival, np.float64), read_times(times)
    if len(times) < 2 or not (np.diff(times) > 0).all():
        raise ValueError("times must hold at least two values, in ascending order")
    if survival.shape != (len(time), len(times)) or not ((survival >= 0) & (survival <= 1)).all():
        raise ValueError(f"survival must hold probabilities, in the shape {len(time), len(times)}")
    scores = _compute_brier_scores(time, event, weight, survival, times)
    return float(np.trapezoid(scores, times) / (times[-1] - times[0]))


def _compute_brier_scores(
    time: np.ndarray, event: np.ndarray, weight: np.ndarray, survival: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """Return the Brier score at each of `times`, with inverse-probability-of-censoring weights."""
    knots, uncensored = estimate_kaplan_meier(time, event, weight, of_censoring=True)
    survivor_probabilities = uncensored[np.searchsorted(knots, times, "right")]
    if not survivor_probabilities.all():
        raise ValueError(f"times must be below {time[weight > 0].max():g}, where follow-up ends")
    event_weights = np.divide(
        weight, uncensored[np.searchsorted(knots, time)], out=np.zeros(len(time)), where=weight * event > 0
    )
    totals = [
        np.where(time > cutoff, weight / probability * (1 - column) ** 2, event_weights * column**2).sum()
        for cutoff, column, probability in zip(times, survival.T, survivor_probabilities, strict=True)
    ]
    return np.array(totals) / weight.sum()
