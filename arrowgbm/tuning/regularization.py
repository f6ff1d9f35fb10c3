"""The scale of `lambda_l2`, which makes the search invariant to the units of the weights and the target."""

import numpy as np

from arrowgbm.boosting.booster import Booster
from arrowgbm.boosting.task import TrainingTask
from arrowgbm.objectives.base import Objective
from arrowgbm.params.groups import Params
from arrowgbm.tuning.validation_loss import compute_derivatives, sum_rows

PILOT_PARAMS = Params(
    n_estimators=24, learning_rate=0.5, max_depth=4, path_smoothing=20.0, min_data_in_leaf=10
).to_manual()
MAX_DISPERSION_RATIO = 4  # of the unit to the dispersion of the small predictions


def compute_l2_unit(task: TrainingTask, objective: Objective) -> float:
    """Return the mean hessian or, for log-scale scores, the dispersion (1 for two classes and for counts)."""
    gradients, hessians = compute_derivatives(
        objective, objective.broadcast_scores(objective.compute_base_score())
    )
    if np.isinf(objective.max_step) or not sum_rows(objective, hessians):
        return sum_rows(objective, hessians) / (objective.n_outputs * objective.data.total_rows)
    dispersion = _compute_dispersion(objective, gradients, hessians)
    if objective.link == "softmax":  # many classes mean small hessians
        return dispersion * max(4 / objective.n_outputs, 0.4)
    if objective.estimates_mean and "holdout" in task.evals:
        return min(dispersion, MAX_DISPERSION_RATIO * _estimate_low_dispersion(task) or dispersion)
    return dispersion


def _estimate_low_dispersion(task: TrainingTask) -> float:
    """Return the dispersion of the held-out rows that a short fit scores below average.

    If the means span orders of magnitude, the overall dispersion is that of the largest ones. As a penalty,
    it would exceed the hessians of the small ones, and keep them at the base score.
    """
    booster = Booster(task, PILOT_PARAMS)
    booster.fit_rounds(PILOT_PARAMS.n_estimators)
    objective, scores = booster.datasets[-1].objective, booster.datasets[-1].scores
    is_low = scores <= sum_rows(objective, scores) / (objective.n_outputs * objective.data.total_rows)
    return _compute_dispersion(
        objective, *(values * is_low for values in compute_derivatives(objective, scores))
    )


def _compute_dispersion(objective: Objective, gradients: np.ndarray, hessians: np.ndarray) -> float:
    hessian_sum = sum_rows(objective, hessians)
    return hessian_sum and sum_rows(objective, np.square(gradients, dtype=np.float64)) / hessian_sum
