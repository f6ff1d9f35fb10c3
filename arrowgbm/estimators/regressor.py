"""Gradient boosting for regression."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.metrics import d2_pinball_score
from sklearn.utils import Tags

from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.boosting.booster import BaseBooster
from arrowgbm.boosting.task import TrainingTask
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.estimators.gbm import GBM
from arrowgbm.estimators.request import FitRequest
from arrowgbm.estimators.scoring import RegressorScoreMixin
from arrowgbm.model.distribution_methods import DistributionMixin
from arrowgbm.objectives.base import Objective
from arrowgbm.objectives.registry import (
    DISTRIBUTION_OBJECTIVES,
    REGRESSION_OBJECTIVES,
    create_regression_objective,
)
from arrowgbm.params.conflicts import warn_if_changed
from arrowgbm.params.declaration import (
    CALLABLE,
    OPEN_FRACTION,
    document_parameters,
    list_of,
    number,
    one_of,
    param_group,
    parameter,
)
from arrowgbm.params.groups import Params
from arrowgbm.runtime.context import ExecutionContext
from arrowgbm.runtime.progress import warn_user
from arrowgbm.tuning.dispersion import add_dispersion, add_pilot_scales


@document_parameters
@param_group
class GBMRegressor(RegressorScoreMixin, DistributionMixin, GBM):
    """Gradient-boosted trees that predict one number per row, or several."""

    objective: Any = parameter(
        "squared_error",
        one_of(*REGRESSION_OBJECTIVES) | CALLABLE,
        "The loss. A function takes `(predictions, targets)` and returns `(gradients, hessians)`.",
    )
    quantile_alpha: Any = parameter(
        0.5,
        OPEN_FRACTION | list_of(OPEN_FRACTION, min_length=1),
        "The quantile to predict, or a list for one column each, which never cross.",
    )
    tweedie_variance_power: float = parameter(1.5, number(1, 2, "()"), "Between Poisson (1) and gamma (2).")

    def _create_params(self) -> Params:
        params = super()._create_params()
        if len(set(alphas := self._get_quantile_alphas())) < len(alphas):
            raise ValueError(f"quantile_alpha must list each quantile once, not {self.quantile_alpha!r}")
        if self.objective != "quantile" and alphas != [0.5]:
            warn_user("quantile_alpha has no effect without objective='quantile'")
        if self.objective != "tweedie":
            warn_if_changed(self, ["tweedie_variance_power"], "objective='tweedie'")
        return params

    def _get_quantile_alphas(self) -> list[float]:
        alphas = self.quantile_alpha
        return [float(alphas)] if OPEN_FRACTION.accepts(alphas) else [*map(float, alphas)]

    def _create_objective(self, data: Dataset, thread_pool: ThreadPool) -> Objective:
        return create_regression_objective(
            self.objective,
            data,
            thread_pool,
            quantile_alphas=self._get_quantile_alphas(),
            tweedie_variance_power=self.tweedie_variance_power,
        )

    @property
    def _has_dispersion(self) -> bool:
        return isinstance(self.objective, str) and self.objective in DISTRIBUTION_OBJECTIVES

    def _create_fit_params(self, request: FitRequest) -> Params:
        conflicts = {
            "init_model or warm_start": request.previous is not None,
            "multi_strategy='multi_output_tree'": self.multi_strategy == "multi_output_tree",
            f"neutralization={self.neutralization!r}": self.neutralization != "none",
        }
        for name, is_set in conflicts.items():
            if is_set and self._has_dispersion:
                raise ValueError(
                    f"{name} cannot apply to objective={self.objective!r}, whose dispersion is fitted to "
                    "out-of-fold residuals after the location"
                )
        return super()._create_fit_params(request)

    def _create_task(
        self,
        request: FitRequest,
        params: Params,
        data: Dataset,
        eval_datasets: dict[str, Dataset],
        context: ExecutionContext,
    ) -> TrainingTask:
        task = super()._create_task(request, params, data, eval_datasets, context)
        return add_pilot_scales(task, params) if self._has_dispersion else task

    def _build_ensemble(self, booster: BaseBooster, training: dict[str, Any]) -> Ensemble:
        ensemble = super()._build_ensemble(booster, training)
        return add_dispersion(ensemble, booster) if self._has_dispersion else ensemble

    def _get_training_metadata(self, request: FitRequest, objective: Objective) -> dict[str, Any]:
        return {"quantiles": objective.quantiles} if objective.quantiles else {}

    def _get_output_names(self, objective: Objective) -> Sequence[str] | None:
        if objective.quantiles:
            return [*map(str, objective.quantiles)]
        return super()._get_output_names(objective)

    def _compute_score(self, y: np.ndarray, predictions: np.ndarray, weight: np.ndarray | None) -> float:
        if not (alphas := self._model.training.get("quantiles")):
            return super()._compute_score(y, predictions, weight)
        columns = zip(alphas, predictions.T, strict=True)
        scores = [d2_pinball_score(y, column, alpha=alpha, sample_weight=weight) for alpha, column in columns]
        return float(np.mean(scores))

    def calibrate(
        self,
        X: Any,
        y: Any,
        *,
        offset: Any = None,
        exposure: Any = None,
        categorical_feature_values: Any = None,
    ) -> Self:
        """Calibrate `predict_interval` on held-out rows. The calibration is saved with the model."""
        self.model_ = self._model.calibrated(
            X,
            y,
            offset=offset,
            exposure=exposure,
            categorical_feature_values=categorical_feature_values,
            n_jobs=self.n_jobs,
        )
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = not self._has_dispersion
        return tags
