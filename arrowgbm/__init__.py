"""Gradient boosting for data that lives in Polars and Arrow."""

# Lazy imports, so that a service that only scores never imports scikit-learn.
lazy from arrowgbm import dask as dask
lazy from arrowgbm import evaluation as evaluation
lazy from arrowgbm import plot as plot
lazy from arrowgbm import validation as validation
lazy from arrowgbm.boosting.callbacks import Callback, EarlyStopping, EvaluationLogger, LearningRateScheduler
lazy from arrowgbm.estimators.classifier import GBMClassifier
lazy from arrowgbm.estimators.forest import DGBFClassifier, DGBFMultiOutputModel, DGBFRegressor
lazy from arrowgbm.estimators.formula import FormulaBoost
lazy from arrowgbm.estimators.ranker import GBMRanker, MultiLabelGBMRanker
lazy from arrowgbm.estimators.regressor import GBMRegressor
lazy from arrowgbm.estimators.survival import GBMSurvival
lazy from arrowgbm.model.importing import import_model
lazy from arrowgbm.model.model import Model, load

__version__ = "0.2.0"

__all__ = [
    "Callback",
    "DGBFClassifier",
    "DGBFMultiOutputModel",
    "DGBFRegressor",
    "EarlyStopping",
    "EvaluationLogger",
    "FormulaBoost",
    "GBMClassifier",
    "GBMRanker",
    "GBMRegressor",
    "GBMSurvival",
    "LearningRateScheduler",
    "Model",
    "MultiLabelGBMRanker",
    "import_model",
    "load",
]
