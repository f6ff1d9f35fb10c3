"""Plots of a model's importances, attributions, dependence and fit.

Each function takes a Model or a fitted estimator, draws on `ax` or on a new figure, and returns the axes.
"""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("arrowgbm.plot needs matplotlib: pip install 'arrowgbm[plot]'") from error

from arrowgbm.plot.attributions import importances, waterfall
from arrowgbm.plot.diagnostics import calibration, learning_curves
from arrowgbm.plot.effects import dependence, partial_dependence
from arrowgbm.plot.survival import survival_curves

__all__ = [
    "calibration",
    "dependence",
    "importances",
    "learning_curves",
    "partial_dependence",
    "survival_curves",
    "waterfall",
]
