"""Out-of-fold scores for the training rows, for parameters that overfitted residuals would bias."""

import math
from dataclasses import replace

import numpy as np

from arrowgbm.boosting.blend import create_booster
from arrowgbm.boosting.booster import BaseBooster
from arrowgbm.boosting.task import TrainingTask
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.dataset.folds import FOLD_COUNT, assign_cross_fitting_folds
from arrowgbm.params.groups import Params
from arrowgbm.runtime.context import ExecutionContext

MAX_RATE, MIN_ROUNDS = 0.2, 50  # the folds' models trade rounds for learning rate, within these limits
MAX_ROWS_FOR_ALL_FOLDS = 200_000  # above this, two folds cost less and are almost as accurate
# Below this many leaves times the learning rate per row, overfitting shrinks the residuals by about 1%.
MIN_OVERFITTING_CAPACITY = 1e-3


def compute_out_of_fold_scores(booster: BaseBooster) -> np.ndarray:
    """Return raw scores for the training rows whose errors are distributed like those of new rows."""
    n_leaves = sum(len(tree.values) for trees in booster.rounds for tree in trees)
    capacity = n_leaves * booster.params.learning_rate / booster.task.data.total_rows
    scores = booster.datasets[0].scores
    if capacity < MIN_OVERFITTING_CAPACITY and booster.task.data.time is None:
        return scores
    n_rounds = len(booster.rounds) - (booster.task.previous.n_rounds if booster.task.previous else 0)
    params = _shorten_schedule(booster.params.replace(n_estimators=max(n_rounds, 1)))
    n_folds = FOLD_COUNT if booster.task.data.total_rows <= MAX_ROWS_FOR_ALL_FOLDS else 2
    return cross_fit_scores(booster.task, params, n_folds, scores)


def cross_fit_scores(task: TrainingTask, params: Params, n_folds: int, fallback: np.ndarray) -> np.ndarray:
    """Score each fold with a model of the other folds, or with `fallback` if those cannot be trained on."""
    folds, scores = _assign_folds(task.data, params.seed, n_folds), fallback.copy()

    def score_fold(fold: int, context: ExecutionContext) -> None:
        if not (is_held_out := folds == fold).any() or is_held_out.all():
            return
        evals = {"holdout": task.data.take(is_held_out)}
        split = replace(
            task, data=task.data.take(~is_held_out), evals=evals, eval_metric=None, context=context
        )
        if is_trainable(split):
            scores[:, is_held_out] = fit_rounds(split, params).datasets[-1].scores

    task.context.map_tasks(score_fold, range(n_folds))
    return scores


def is_trainable(task: TrainingTask) -> bool:
    """Return False for a part of the rows that has, for example, no events or only zero counts."""
    try:
        task.create_objective(task.data, task.thread_pool).compute_base_score()
    except ValueError:
        return False
    return True


def fit_rounds(task: TrainingTask, params: Params) -> BaseBooster:
    """Train for all of `params.n_estimators`, without callbacks or evaluation metrics."""
    booster = create_booster(task, params)
    booster.fit_rounds(params.n_estimators)
    return booster


def _assign_folds(data: Dataset, seed: int, n_folds: int) -> np.ndarray:
    """A series gets contiguous periods: a random fold is interpolated, which understates forecast errors."""
    if data.time is not None:
        times, counts = data.communicator.allgather_value_counts(data.time)
        if len(times) > 1:
            folds = (2 * counts.cumsum() - counts) * n_folds // (2 * data.total_rows)
            return folds[np.searchsorted(times, data.time)]
    return assign_cross_fitting_folds(data, seed) % n_folds


def _shorten_schedule(params: Params) -> Params:
    members = params.blend_members or [{}]
    max_rate = max(member.get("learning_rate", params.learning_rate) for member in members)
    factor = min(MAX_RATE / max_rate, params.n_estimators / MIN_ROUNDS)
    if factor <= 1 or params.boosting_mode == "dart":
        return params
    if params.blend_members:
        members = [
            member | {"learning_rate": factor * member.get("learning_rate", params.learning_rate)}
            for member in members
        ]
        params = params.replace(blend_members=members)
    return params.replace(
        learning_rate=factor * params.learning_rate, n_estimators=math.ceil(params.n_estimators / factor)
    )
