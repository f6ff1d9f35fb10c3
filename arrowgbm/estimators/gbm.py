"""The base class of the gradient-boosted regressor, classifier and rankers."""

import copy
import secrets
from collections.abc import Sequence
from typing import Any, ClassVar, Self

from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.boosting.neutralization import neutralize_target
from arrowgbm.boosting.task import TrainingTask
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.dataset.previous_features import bin_by_thresholds
from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.ensemble.recoding import recode_ensemble
from arrowgbm.estimators.base import ModelEstimator
from arrowgbm.estimators.continuation import (
    create_continuation_params,
    get_inherited_params,
    load_init_model,
    validate_continuation,
)
from arrowgbm.estimators.eval_sets import parse_eval_sets
from arrowgbm.estimators.reading import validate_magnitudes
from arrowgbm.estimators.request import FitRequest
from arrowgbm.objectives.base import Objective
from arrowgbm.params.conflicts import is_monotone
from arrowgbm.params.declaration import param_group, validate_params
from arrowgbm.params.groups import BoostingParams, Params
from arrowgbm.runtime.context import ExecutionContext
from arrowgbm.tables.labeled_table import attach_labels
from arrowgbm.tables.offsets import validate_exposure_link
from arrowgbm.tables.row_arguments import RowArguments


@param_group
class GBM(ModelEstimator, BoostingParams):
    """Subclasses implement `_create_objective`."""

    # Exposes to metadata routing the argument that `score` forwards to `predict`.
    __metadata_request__score: ClassVar[dict[str, Any]] = {"offset": None, "exposure": None}

    def _create_objective(self, data: Dataset, thread_pool: ThreadPool) -> Objective:
        raise NotImplementedError

    def _apply_class_weights(self, data: Dataset) -> Dataset:
        """Return the training set with any class weights multiplied into its sample weights."""
        return data

    def _create_params(self) -> Params:
        validate_params(self)
        return Params.from_estimator(self)

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        offset: Any = None,
        exposure: Any = None,
        group: Any = None,
        time_index: Any = None,
        factor_exposures: Any = None,
        categorical_feature_values: Any = None,
        exclude: Any = None,
        eval_set: Any = None,
        eval_sample_weight: Any = None,
        eval_offset: Any = None,
        eval_exposure: Any = None,
        eval_group: Any = None,
        eval_time_index: Any = None,
        eval_factor_exposures: Any = None,
        eval_metric: Any = None,
        init_model: Any = None,
        callbacks: Sequence[Any] | None = None,
    ) -> Self:
        """Train on any table. Each per-row argument may name columns of X, which are then not features.

        The exception is a date or timestamp column named as `time_index`, which stays a feature.

        Parameters
        ----------
        X : table
            A Polars, Arrow or pandas table or stream, an array, or a sparse matrix.
        y : array or column name(s)
            The target.
        sample_weight : array or column name, optional
            Non-negative weights. Rows of weight 0 are dropped.
        offset : array, column name(s), scalar or Polars expression, optional
            Added to the raw score, here and in `predict`, which reads a named column by default.
        exposure : array, column name, scalar or Polars expression, optional
            The offset `log(exposure)`, for an objective with the log link.
        group : array or column name, optional
            A query or group id for each row. Holdouts and encoding folds keep groups whole.
        time_index : array or column name, optional
            Each row's time. The automatic policy then validates on the latest rows.
        factor_exposures : n x k array or column names, optional
            The factors that `neutralization` projects out.
        categorical_feature_values : optional
            Labels for the declared categorical columns of a numeric X.
        exclude : column name(s), optional
            Columns of X that are not features.
        eval_set : (X, y) or a list of such pairs, optional
            Datasets to evaluate after each round. The last pair drives early stopping.
        eval_offset, eval_exposure : optional
            The same for `eval_set`. Column names, scalars and expressions are inherited automatically.
        eval_sample_weight, eval_group, eval_time_index, eval_factor_exposures : optional
            The same for `eval_set`, as lists if it is a list. Column names are inherited automatically.
        eval_metric : name, function or a list of them, optional
            Further metrics for `eval_set`; the last drives early stopping. A function takes
            `(y_true, y_pred)` and returns `(name, value, higher_is_better)`.
        init_model : estimator, Model or path, optional
            A model to continue.
        callbacks : list, optional
            See `arrowgbm.Callback`.
        """
        row_arguments = RowArguments(
            y, sample_weight, offset, group, time_index, factor_exposures, exposure=exposure
        )
        eval_arguments = RowArguments(
            None,
            eval_sample_weight,
            eval_offset,
            eval_group,
            eval_time_index,
            eval_factor_exposures,
            exposure=eval_exposure,
        ).to_dict()
        request = FitRequest(
            attach_labels(X, categorical_feature_values),
            row_arguments,
            eval_sets=parse_eval_sets(eval_set, row_arguments, **eval_arguments),
            callbacks=callbacks,
            eval_arguments=eval_arguments,
            eval_metric=eval_metric,
            exclude=exclude,
            previous=self._load_previous(init_model),
        )
        return self._fit(request)

    def _load_previous(self, init_model: Any) -> Ensemble | None:
        """Return the ensemble to continue: that of `init_model` or, with `warm_start`, the fitted one."""
        if init_model is not None:
            return bin_by_thresholds(load_init_model(init_model, self).ensemble)
        if self.warm_start and hasattr(self, "model_"):
            return bin_by_thresholds(self.model_.ensemble)
        return None

    def _inherit_params(self, previous: Ensemble | None) -> Self:
        """Return this estimator or, to continue `previous`, a copy with the inherited parameters set."""
        return copy.copy(self).set_params(**get_inherited_params(self, previous)) if previous else self

    def _create_fit_params(self, request: FitRequest) -> Params:
        params = self._inherit_params(request.previous)._create_params()
        if request.previous:
            params = create_continuation_params(params, request.previous)
            # These describe how the previous model was made from its own data.
            params = params.replace(blend_members=None, score_shift=None, target_bounds=None)
        elif not params.deterministic:
            params = params.replace(seed=self._communicator.allgather(secrets.randbits(63))[0])
        return params.replace(deterministic=True)

    def _create_task(
        self,
        request: FitRequest,
        params: Params,
        data: Dataset,
        eval_datasets: dict[str, Dataset],
        context: ExecutionContext,
    ) -> TrainingTask:
        data = self._inherit_params(request.previous)._apply_class_weights(data)
        validate_magnitudes(data)
        objective = self._create_objective(data, context.thread_pool)
        _validate_objective(objective, params, request.previous)
        if request.row_arguments.exposure is not None and objective.has_known_loss:
            validate_exposure_link(objective.link)
        if params.neutralization == "pre_target":
            ridge, thread_pool = params.factor_neutralization_lambda, context.thread_pool
            data = neutralize_target(data, ridge, thread_pool)
            eval_datasets = {
                name: neutralize_target(dataset, ridge, thread_pool)
                for name, dataset in eval_datasets.items()
            }
        return TrainingTask(
            data,
            eval_datasets,
            self._create_objective,
            context,
            eval_metric=request.eval_metric,
            previous=recode_ensemble(request.previous, data.metadata.schema) if request.previous else None,
        )

    def _get_resolved_params(self, request: FitRequest, params: Params) -> dict[str, Any]:
        constructor_params = self._inherit_params(request.previous).get_params(deep=False)
        return {name: vars(params).get(name, value) for name, value in constructor_params.items()}


def _validate_objective(objective: Objective, params: Params, previous: Ensemble | None) -> None:
    """Check the parameter conflicts that depend on the data or the objective."""
    if params.neutralization == "pre_target" and not objective.supports_target_neutralization:
        raise ValueError("neutralization='pre_target' needs objective='squared_error'")
    if is_monotone(params) and objective.link == "softmax":
        raise ValueError("monotone_constraints cannot apply to a multiclass model (a y of over two classes)")
    if previous:
        validate_continuation(previous, objective, params)
