"""Regression objectives by name. A new objective is one `Objective` subclass and one entry here."""

from collections.abc import Sequence

from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.objectives.base import Objective
from arrowgbm.objectives.custom import CustomObjective, ObjectiveFunction
from arrowgbm.objectives.likelihood import (
    LogNormalLikelihood,
    NegativeBinomialLikelihood,
    NormalLikelihood,
    StudentTLikelihood,
)
from arrowgbm.objectives.logistic import LogisticObjective
from arrowgbm.objectives.regression import AbsoluteError, HuberLoss, QuantileLoss, SquaredError
from arrowgbm.objectives.tweedie import GammaObjective, PoissonObjective, TweedieObjective

DISTRIBUTION_OBJECTIVES: dict[str, type[Objective]] = {
    "normal": NormalLikelihood,
    "lognormal": LogNormalLikelihood,
    "student_t": StudentTLikelihood,
    "negative_binomial": NegativeBinomialLikelihood,
}
REGRESSION_OBJECTIVES: dict[str, type[Objective]] = {
    "squared_error": SquaredError,
    "absolute_error": AbsoluteError,
    "huber": HuberLoss,
    "quantile": QuantileLoss,
    "poisson": PoissonObjective,
    "gamma": GammaObjective,
    "tweedie": TweedieObjective,
    "logistic": LogisticObjective,
    **DISTRIBUTION_OBJECTIVES,
}


def create_regression_objective(
    objective: str | ObjectiveFunction,
    data: Dataset,
    thread_pool: ThreadPool,
    *,
    quantile_alphas: Sequence[float],
    tweedie_variance_power: float,
) -> Objective:
    """Return the objective for a key of `REGRESSION_OBJECTIVES` or for a user's function."""
    if callable(objective):
        return CustomObjective(data, thread_pool, objective)
    options = {"quantile_alphas": quantile_alphas, "tweedie_variance_power": float(tweedie_variance_power)}
    objective_class = REGRESSION_OBJECTIVES[objective]
    return objective_class(data, thread_pool, *(options[name] for name in objective_class.option_names))
