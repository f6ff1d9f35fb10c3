"""Gradient boosting for right-censored times."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.estimators.eval_sets import parse_eval_sets
from arrowgbm.estimators.gbm import GBM
from arrowgbm.estimators.request import FitRequest
from arrowgbm.estimators.scoring import collect_stream, read_row_argument, read_sample_weight
from arrowgbm.evaluation import concordance
from arrowgbm.model.distribution_methods import SurvivalMixin
from arrowgbm.objectives.survival import (
    CoxObjective,
    LogNormalAFTObjective,
    SurvivalObjective,
    WeibullAFTObjective,
)
from arrowgbm.params.conflicts import warn_if_changed
from arrowgbm.params.declaration import document_parameters, one_of, param_group, parameter
from arrowgbm.params.groups import Params
from arrowgbm.prediction.survival_curves import split_structured_target
from arrowgbm.tables.labeled_table import attach_labels
from arrowgbm.tables.row_arguments import RowArguments

AFT_OBJECTIVES = {"weibull": WeibullAFTObjective, "lognormal": LogNormalAFTObjective}


@document_parameters
@param_group
class GBMSurvival(SurvivalMixin, GBM):
    """Gradient-boosted trees for the time until an event, when some rows are right-censored.

    `predict` returns the median time. Offsets, `monotone_constraints` and SHAP values refer to the raw score.
    """

    __metadata_request__fit: ClassVar[dict[str, Any]] = {"event": True}
    __metadata_request__score: ClassVar[dict[str, Any]] = {"event": True}

    objective: str = parameter(
        "cox",
        one_of("cox", "aft"),
        "Proportional hazards, whose raw score is the log hazard ratio, or accelerated failure time, whose "
        "raw score is the log of the median time.",
    )
    aft_distribution: str = parameter(
        "weibull", one_of(*AFT_OBJECTIVES), 'The distribution of the time under "aft".'
    )

    def _create_params(self) -> Params:
        params = super()._create_params()
        conflicts = {
            "neutralization": self.neutralization != "none",
            "score_shift": self.score_shift is not None,
            "target_bounds": self.target_bounds is not None,
        }
        for name, is_set in conflicts.items():
            if is_set:
                raise ValueError(
                    f"{name}={getattr(self, name)!r} cannot apply to objective={self.objective!r}"
                )
        if self.objective != "aft":
            warn_if_changed(self, ["aft_distribution"], "objective='aft'")
        return params

    def _create_objective(self, data: Dataset, thread_pool: ThreadPool) -> SurvivalObjective:
        objective_class = CoxObjective if self.objective == "cox" else AFT_OBJECTIVES[self.aft_distribution]
        return objective_class(data, thread_pool)

    def fit(  # type: ignore[override]
        self,
        X: Any,
        time: Any,
        *,
        event: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        group: Any = None,
        time_index: Any = None,
        categorical_feature_values: Any = None,
        exclude: Any = None,
        eval_set: Any = None,
        eval_event: Any = None,
        eval_sample_weight: Any = None,
        eval_offset: Any = None,
        eval_group: Any = None,
        eval_time_index: Any = None,
        eval_metric: Any = None,
        init_model: Any = None,
        callbacks: Sequence[Any] | None = None,
    ) -> Self:
        """Train on any table. The arguments that are not listed here are those of `GBMRegressor.fit`.

        Parameters
        ----------
        time : array, column name or structured array
            The non-negative time of each row's event or censoring. scikit-survival's structured array holds
            the events too.
        event : array or column name
            True where the event was observed, and false where the row was censored.
        eval_set : (X, time) or a list of such pairs, optional
        eval_event : optional
            The events of `eval_set`. A column name is inherited from `event`.
        eval_metric : "concordance", function or a list of them, optional
        """
        time, event = split_structured_target(time, event)
        row_arguments = RowArguments(time, sample_weight, offset, group, time_index, event=event)
        eval_arguments = RowArguments(
            None, eval_sample_weight, eval_offset, eval_group, eval_time_index, event=eval_event
        ).to_dict()
        eval_sets = parse_eval_sets(eval_set, row_arguments, **eval_arguments)
        for name, (table, arguments) in eval_sets.items():
            eval_time, eval_event = split_structured_target(arguments.y, arguments.event, "eval_event")
            eval_sets[name] = table, replace(arguments, y=eval_time, event=eval_event)
        request = FitRequest(
            attach_labels(X, categorical_feature_values),
            row_arguments,
            eval_sets=eval_sets,
            callbacks=callbacks,
            eval_arguments=eval_arguments,
            eval_metric=eval_metric,
            exclude=exclude,
            previous=self._load_previous(init_model),
        )
        return self._fit(request)

    def score(
        self, X: Any, time: Any, *, event: Any = None, sample_weight: Any = None, **predict_arguments: Any
    ) -> float:
        """Return Harrell's concordance index. `time`, `event` and the weights may name columns."""
        time, event = split_structured_target(time, event)
        X = collect_stream(X, time=time, event=event, sample_weight=sample_weight, **predict_arguments)
        risk = self.predict_risk(X, **predict_arguments)
        return concordance(
            read_row_argument(X, "y", time, len(risk)),
            risk,
            event=read_row_argument(X, "event", event, len(risk)),
            sample_weight=read_sample_weight(X, sample_weight, len(risk)),
        )
