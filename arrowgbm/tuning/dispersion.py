"""Fits a distribution's dispersion, by block coordinate descent around the ordinary fit of its location.

1. A short, robust pilot fit estimates each row's relative scale, which weights the rows for the location.
2. The location is tuned and boosted like any other objective.
3. The dispersion is boosted on the location's out-of-fold residuals. Training residuals are too small.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from arrowgbm._kernels.runtime.counter_rng import derive_seed, generate_uniform
from arrowgbm.boosting.booster import BaseBooster, Booster
from arrowgbm.boosting.task import TrainingTask
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.ensemble.distribution import FAMILY_LAYOUTS, Distribution
from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.ensemble.merging import merge_ensembles
from arrowgbm.objectives.likelihood import (
    DispersionObjective,
    Likelihood,
    NegativeBinomialLikelihood,
    StudentTLikelihood,
)
from arrowgbm.params.groups import Params
from arrowgbm.runtime.context import ExecutionContext
from arrowgbm.tuning.cross_fitting import compute_out_of_fold_scores, cross_fit_scores, fit_rounds
from arrowgbm.tuning.validation_splits import create_validation_splits

SHARED_PARAMS = (
    "seed",
    "feature_weights",
    "interaction_constraints",
    "store_node_stats",
    "categorical_time_aware",
)
# A squared residual carries little information, so the location's settings would overfit it.
# `lambda_l2` is in rows.
DISPERSION_SETTINGS: dict[str, Any] = {
    "n_estimators": 100,
    "learning_rate": 0.14,
    "random_thresholds": True,
    "min_data_in_leaf": 100,
    "path_smoothing": 50.0,
    "lambda_l2": 20.0,
}
# Random thresholds suit a smooth scale, and exact ones a scale that changes abruptly.
DISPERSION_CANDIDATES: tuple[dict[str, Any], ...] = (
    {},
    {"random_thresholds": False, "col_subsample_per_node": 0.3},
)
PILOT_DISPERSION_SETTINGS = DISPERSION_SETTINGS | {"n_estimators": 20, "learning_rate": 0.3, "max_depth": 4}
PILOT_LOCATION_SETTINGS = {"n_estimators": 30, "learning_rate": 0.3, "min_data_in_leaf": 10, "lambda_l2": 2.0}
MAX_ROWS_PER_ROUND = 250_000  # more rows do not improve such small trees
MAX_MIN_LEAF_FRACTION = 0.1  # bounds `min_data_in_leaf` for small tables
EARLY_STOPPING_ROUNDS, MIN_IMPROVEMENT = 10, 1e-4
MIN_PILOT_ROWS, MAX_PILOT_ROWS = 500, 20_000
# Below 1, the weights are flatter than the inverse variances, so noisy rows are not neglected.
PILOT_SHRINKAGE, MAX_PILOT_LOG_RATIO = 0.5, 2.0
DF_GRID = (1.25, 1.5, 2.0, 2.5, 3.0, 3.5, 4.0, 5.0, 6.0, 8.0, 10.0, 15.0, 25.0, 50.0, 100.0)


type Holdouts = list[tuple[Dataset, np.ndarray]]  # each with its log-dispersions


class _Trial(NamedTuple):
    loss: float
    params: Params  # `n_estimators` is 0 if no round improves on a constant dispersion
    holdouts: Holdouts


def add_pilot_scales(task: TrainingTask, params: Params) -> TrainingTask:
    """Return `task` with each row's relative log scale as `model_input`, if the scale varies."""
    likelihood, data = task.create_objective(task.data, task.thread_pool), task.data
    assert isinstance(likelihood, Likelihood)
    # The variance of a count already follows its mean.
    if isinstance(likelihood, NegativeBinomialLikelihood) or data.total_rows < MIN_PILOT_ROWS:
        return task
    draws = generate_uniform(derive_seed(params.seed, "pilot sample"), 0, data.n_rows)
    sample = replace(data, target=likelihood.response).take(draws < MAX_PILOT_ROWS / data.n_rows)
    pilot = TrainingTask(sample, {}, StudentTLikelihood, task.context)
    location_params = _create_params(pilot, params, PILOT_LOCATION_SETTINGS)
    [location] = cross_fit_scores(pilot, location_params, 2, sample.target[None])
    pilot = _create_task(pilot, StudentTLikelihood, location)
    pilot_params = _select_trial(pilot, [_create_params(pilot, params, PILOT_DISPERSION_SETTINGS)]).params
    if not pilot_params.n_estimators:
        return task

    datasets = [data, *task.evals.values()]
    # Only the features of these datasets are read.
    evals = {str(k): replace(item, offset=None, model_input=item.target) for k, item in enumerate(datasets)}
    states = fit_rounds(replace(pilot, evals=evals), pilot_params).datasets
    center, *log_scales = np.median(states[0].scores), *(state.scores[0] for state in states[1:])
    for index, log_scale in enumerate(log_scales):
        relative = (PILOT_SHRINKAGE * (log_scale - center)).clip(-MAX_PILOT_LOG_RATIO, MAX_PILOT_LOG_RATIO)
        datasets[index] = replace(datasets[index], model_input=relative)
    return replace(task, data=datasets[0], evals=dict(zip(task.evals, datasets[1:], strict=True)))


def add_dispersion(location: Ensemble, location_booster: BaseBooster) -> Ensemble:
    """Return an ensemble whose outputs are the location and the log-dispersion."""
    likelihood, [scores] = location_booster.objective, compute_out_of_fold_scores(location_booster)
    assert isinstance(likelihood, Likelihood)
    task = _create_task(location_booster.task, type(likelihood), scores)
    settings = [DISPERSION_SETTINGS | changes for changes in DISPERSION_CANDIDATES]
    candidates = [_create_params(task, location_booster.params, item) for item in settings]
    _, params, holdouts = _select_trial(task, candidates)
    booster, shift, df = fit_rounds(task, params), 0.0, None
    if isinstance(likelihood, StudentTLikelihood):
        shift, df = _fit_tails(task, holdouts or [(task.data, booster.datasets[0].scores[0])])

    dispersion = booster.build_ensemble({}, None)
    base_score = np.append(location.base_score, dispersion.base_score + shift)
    if params.n_estimators:
        trees = replace(dispersion.trees, tree_output=dispersion.trees.tree_output + 1)
        # As part of the first round, these trees apply to every prefix of the location's rounds.
        dispersion = replace(dispersion, trees=trees, round_offsets=np.array([0, trees.n_trees]))
        location = merge_ensembles([location, dispersion], [1.0, 1.0])
    link, names = FAMILY_LAYOUTS[likelihood.family]
    output = replace(
        location.output, link=link, names=names, distribution=Distribution(likelihood.family, df)
    )
    return replace(location, base_score=base_score, output=output)


def _create_task(
    task: TrainingTask, likelihood_class: type[Likelihood], location: np.ndarray
) -> TrainingTask:
    data = replace(task.data, offset=None, model_input=location)
    return TrainingTask(data, {}, partial(DispersionObjective, likelihood_class), task.context)


def _create_params(task: TrainingTask, params: Params, settings: dict[str, Any]) -> Params:
    n_rows, total_weight = (
        task.data.total_rows,
        task.create_objective(task.data, task.thread_pool).total_weight,
    )
    scaled = {
        "lambda_l2": settings["lambda_l2"] * total_weight / n_rows,
        "row_subsample": min(MAX_ROWS_PER_ROUND / n_rows, 1.0),
        "min_data_in_leaf": min(settings["min_data_in_leaf"], int(MAX_MIN_LEAF_FRACTION * n_rows) + 1),
    }
    return Params(**settings | scaled | {name: getattr(params, name) for name in SHARED_PARAMS}).to_manual()


def _select_trial(task: TrainingTask, candidates: list[Params]) -> _Trial:
    """Return the best candidate, with `n_estimators` set by early stopping on the splits' mean loss."""
    if not (splits := create_validation_splits(task, candidates[0].seed)):
        return _Trial(np.inf, candidates[0].replace(n_estimators=0), [])

    def run_trial(params: Params, context: ExecutionContext) -> _Trial:
        boosters = [Booster(replace(split, context=context), params) for split in splits]
        states: list[Any] = [booster.datasets[-1] for booster in boosters]
        best = _Trial(np.inf, params.replace(n_estimators=0), [])
        for n_rounds in range(params.n_estimators + 1):
            loss = float(np.mean([state.objective.compute_robust_loss(state.scores) for state in states]))
            if loss < best.loss - MIN_IMPROVEMENT:
                holdouts = [(state.objective.data, state.scores[0].copy()) for state in states]
                best = _Trial(loss, params.replace(n_estimators=n_rounds), holdouts)
            if n_rounds in (params.n_estimators, best.params.n_estimators + EARLY_STOPPING_ROUNDS):
                break
            for booster in boosters:
                booster.fit_round()
        return best

    return min(task.context.map_tasks(run_trial, candidates), key=lambda trial: trial.loss)


def _fit_tails(task: TrainingTask, holdouts: Holdouts) -> tuple[float, float]:
    """Return the shift of the log scale, and Student's degrees of freedom, that fit `holdouts` best."""
    names = [name for name in ("target", "weight", "model_input") if getattr(task.data, name) is not None]
    pooled: dict[str, Any] = {
        name: np.concatenate([getattr(data, name) for data, _ in holdouts]) for name in names
    }
    log_scale = np.concatenate([scores for _, scores in holdouts])
    data = replace(task.data, **pooled, n_rows=len(log_scale), total_rows=len(log_scale))
    fits = {}
    for df in DF_GRID:
        likelihood = StudentTLikelihood(data, task.thread_pool, df)
        likelihood.shift = 0.0
        fits[df] = likelihood.fit_shift(pooled["model_input"], log_scale)
    best_df = min(fits, key=lambda df: fits[df][1])
    return fits[best_df][0], best_df
