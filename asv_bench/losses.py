"""Test losses, computed by the same code for every library."""

from functools import partial

import numpy as np

# Lazy, so that the processes that measure a peer's peak memory do not load them.
lazy from sklearn.metrics import mean_pinball_loss

from asv_bench.benchmarks.libraries import Settings
from asv_bench.benchmarks.tables import Data
lazy from arrowgbm import evaluation


def compute_test_loss(test: Data, predictions: np.ndarray, settings: Settings) -> float:
    """Return the log loss, 1 - NDCG@10, or the loss of the regression objective in `settings`."""
    predictions = np.asarray(predictions, dtype=np.float64)
    if test.task in ("binary", "multiclass"):
        if predictions.ndim == 2:  # float32 probabilities can miss a sum of 1 by enough to raise a warning
            predictions = predictions / predictions.sum(axis=1, keepdims=True)
        return evaluation.log_loss(test.y, predictions)
    if test.task == "ranking":
        return 1 - evaluation.ndcg(test.y, predictions, group=test.group, k=10)
    metric = {
        "poisson": evaluation.poisson_deviance,
        "gamma": evaluation.gamma_deviance,
        "tweedie": evaluation.tweedie_deviance,
        "absolute_error": evaluation.mae,
        "quantile": partial(mean_pinball_loss, alpha=settings.get("quantile_alpha")),
    }.get(settings.get("objective"), evaluation.rmse)
    return float(metric(test.y, predictions))
