"""The default policy: validate a portfolio of candidates, and plan a blend of the best on all rows."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from arrowgbm.boosting.blend import clip_target
from arrowgbm.boosting.task import TrainingTask
from arrowgbm.dataset.clusters import warn_about_entities
from arrowgbm.objectives.base import Objective
from arrowgbm.params.declaration import is_auto
from arrowgbm.params.groups import Params
from arrowgbm.runtime.progress import DelayedProgressBar, warn_user
from arrowgbm.tuning.blending import Weights, blend_fold_scores, select_members
from arrowgbm.tuning.candidates import create_fallback_settings
from arrowgbm.tuning.effort import Effort, select_effort
from arrowgbm.tuning.label_leaks import find_leaking_column
from arrowgbm.tuning.outliers import find_target_bounds
from arrowgbm.tuning.portfolio import get_tunable_values, run_portfolio
from arrowgbm.tuning.schedule import FitScheduler, compute_short_fit_rate
from arrowgbm.tuning.score_shift import select_score_shift
from arrowgbm.tuning.trials import TrialRunner
from arrowgbm.tuning.validation_loss import ValidationLoss
from arrowgbm.tuning.validation_splits import N_FOLDS, create_validation_splits

SHORT_FIT_ROUNDS = 20  # fits with at most this many rounds skip the search
NEAR_ZERO_ROUNDS = 2


@dataclass(frozen=True)
class TuningResult:
    """`params` has no "auto" value left, and gives the same model without a search."""

    params: Params
    trials: list[dict[str, Any]] = field(default_factory=list)  # the rows of `search_results_`
    validation_score: float | None = None


def tune_params(task: TrainingTask, params: Params, has_callbacks: bool = False) -> TuningResult:
    """Resolve the parameters that are left on "auto"."""
    if params.training_policy == "manual" or params.blend_members is not None or not params.get_auto_names():
        return TuningResult(params.to_manual())
    if not is_auto(params.n_estimators) and params.n_estimators <= SHORT_FIT_ROUNDS:
        rate, min_rows = compute_short_fit_rate(params.n_estimators), task.data.metadata.min_data_in_leaf
        params = params.fill_auto_values({"learning_rate": rate, "min_data_in_leaf": min_rows})
        return TuningResult(params.to_manual())
    objective = task.create_objective(task.data, task.thread_pool)
    if params.target_bounds is None and (bounds := find_target_bounds(task, objective, params.seed)):
        warn_user(
            f"y has a few values far outside {bounds[0] if len(bounds) == 1 else bounds} that no feature "
            "explains, so training clips them to that range. Pass target_bounds to set another."
        )
        params = params.replace(target_bounds=bounds)
    if params.target_bounds is not None:
        task = replace(task, data=clip_target(task.data, params.target_bounds))
    effort = select_effort(params, objective, has_callbacks)
    if not (splits := create_validation_splits(task, params.seed, effort.n_splits)):
        params = params.fill_auto_values(create_fallback_settings(task, objective)).to_manual()
        return TuningResult(_add_score_shift(params, objective, [], []))
    warn_about_entities(splits[0].data)
    progress = DelayedProgressBar("searching", unit="rounds", forced=not is_auto(params.verbose))
    with closing(progress):
        try:
            return _search(task, params, effort, splits, progress.advance if params.verbose else None)
        except Exception as error:
            error.add_note(
                'Raised during the search for the parameters left on "auto", which trains on parts of the '
                'rows. training_policy="manual" does no search.'
            )
            raise


def _search(
    task: TrainingTask,
    params: Params,
    effort: Effort,
    splits: list[TrainingTask],
    report_rounds: Callable[[int], None] | None,
) -> TuningResult:
    trials = run_portfolio(runner := TrialRunner(splits, report_rounds), params, effort)
    if trials[0].best_round <= NEAR_ZERO_ROUNDS:
        # The signal may lie in a few rows, which a sample or a single holdout can miss.
        all_splits = create_validation_splits(task, params.seed, N_FOLDS, sample=False)
        if _count_rows(all_splits) > _count_rows(splits):
            effort, splits = replace(effort, trees=("exact", "shallow exact"), features=()), all_splits
            trials = run_portfolio(runner := TrialRunner(splits, report_rounds), params, effort)
    if column := find_leaking_column(runner, trials[0]):
        warn_user(
            f"column {column!r} alone predicts the held-out labels almost perfectly. If it is not known at "
            "prediction time, it leaks the label: pass it in exclude."
        )
    weights = select_members(trials, ValidationLoss(splits), effort.max_members)
    fold_scores = blend_fold_scores(weights)
    params = _resolve_params(params, weights, FitScheduler(params, effort, task.data.total_rows, splits))
    params = _add_score_shift(params, task.create_objective(task.data, task.thread_pool), splits, fold_scores)
    objectives = [split.create_eval_objectives()[0] for split in splits]

    def compute_score(fold_scores: list[np.ndarray]) -> float:
        pairs = zip(objectives, fold_scores, strict=True)
        return float(np.mean([objective.compute_metric_and_gradients(scores) for objective, scores in pairs]))

    rows = [
        {
            "candidate": trial.name,
            "weight": weights.get(trial, 0.0),
            "validation_score": compute_score(trial.scores),
            "relative_loss": trial.loss,
            "best_round": trial.best_round,
            **get_tunable_values(trial.params),
        }
        for trial in trials
    ]
    return TuningResult(params, rows, compute_score(fold_scores))


def _resolve_params(params: Params, weights: Weights, scheduler: FitScheduler) -> Params:
    """Return the first member's parameters, and in `blend_members` how each member differs from them."""
    if len(weights) == 1:
        return params.fill_auto_values(scheduler.schedule_trial(*weights)).to_manual()
    n_rounds, members = scheduler.schedule_blend(weights)
    params = params.fill_auto_values(members[0] | {"n_estimators": n_rounds}).to_manual()
    shared = vars(params) | {"steps": 1}
    differences = [
        {
            name: value
            for name, value in member.items()
            if name != "n_estimators" and value != shared.get(name, ...)
        }
        for member in members
    ]
    return params.replace(blend_members=differences)


def _add_score_shift(
    params: Params, objective: Objective, splits: list[TrainingTask], fold_scores: list[np.ndarray]
) -> Params:
    if params.score_shift is not None:
        return params
    return params.replace(score_shift=select_score_shift(objective, splits, fold_scores))


def _count_rows(splits: list[TrainingTask]) -> int:
    return sum(split.data.total_rows for split in splits)
