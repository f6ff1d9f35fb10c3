"""Metrics. Each takes the true values, then the predictions, from NumPy, Polars, Arrow, pandas or lists."""

from arrowgbm.evaluation.calibration import calibration_table
from arrowgbm.evaluation.classification import (
    accuracy,
    auc,
    average_precision,
    brier,
    log_loss,
    multiclass_log_loss,
)
from arrowgbm.evaluation.distributions import crps
from arrowgbm.evaluation.ranking import gini, hit_rate, icir, ndcg, pearson_correlation, rank_ic
from arrowgbm.evaluation.regression import (
    gamma_deviance,
    mae,
    mape,
    pinball,
    poisson_deviance,
    r2_score,
    rmse,
    tweedie_deviance,
)
from arrowgbm.evaluation.survival import concordance, integrated_brier_score

__all__ = [
    "accuracy",
    "auc",
    "average_precision",
    "brier",
    "calibration_table",
    "concordance",
    "crps",
    "gamma_deviance",
    "gini",
    "hit_rate",
    "icir",
    "integrated_brier_score",
    "log_loss",
    "mae",
    "mape",
    "multiclass_log_loss",
    "ndcg",
    "pearson_correlation",
    "pinball",
    "poisson_deviance",
    "r2_score",
    "rank_ic",
    "rmse",
    "tweedie_deviance",
]
