"""The loss that the search minimizes: 1 at the base score, and robust to single rows, outputs or periods."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from arrowgbm.boosting.task import TrainingTask
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.ensemble.links import apply_inverse_link
from arrowgbm.objectives.base import Objective

# A row's weight is reduced until its initial loss is at most this share of the holdout's, or this many means.
MAX_ROW_SHARE, MAX_ROW_MULTIPLE = 0.05, 10
DRIFT_DISCOUNT = 0.25  # the most that one period's loss counts above its baseline
# Classes under this fraction of the mean class size together have this share of the initial loss.
RARE_CLASS_FRACTION, RARE_CLASS_SHARE = 0.005, 0.03
QUADRATURE_POINTS = 4


class ValidationLoss:
    """The mean over folds and outputs of the holdout loss, relative to that of the training set's base score.

    Scores are given as one (n_outputs, n_rows) array per fold. An instance is used by one thread at a time.
    """

    def __init__(self, tasks: Sequence[TrainingTask]) -> None:
        self._is_temporal = tasks[0].data.time is not None and len(tasks) > 1
        self._losses = [_create_output_losses(task) for task in tasks]
        self.base_scores = [np.concatenate([scores for _, scores in losses]) for losses in self._losses]
        self._baselines = self._compute_losses(self.base_scores)

    def __call__(self, fold_scores: Sequence[np.ndarray]) -> float:
        losses, baselines = self._compute_losses(fold_scores), self._baselines
        if not self._is_temporal:
            losses, baselines = losses.sum(axis=0), baselines.sum(axis=0)
        ratios = np.divide(losses, baselines, out=np.ones_like(losses), where=baselines > 0)
        if self._is_temporal:  # no model can foresee a level shift, so that period must not veto the others
            ratios = np.minimum(ratios, 1) + DRIFT_DISCOUNT * (1 - 1 / np.maximum(ratios, 1))
        mean = float(ratios.mean())
        # The last bits depend on how the rows are divided among workers, so they must not break ties.
        return math.inf if math.isnan(mean) else round(mean, 9)

    def _compute_losses(self, fold_scores: Sequence[np.ndarray]) -> np.ndarray:
        fold_losses = []
        for losses, scores in zip(self._losses, fold_scores, strict=True):
            parts = scores.reshape(len(losses), len(scores) // len(losses), scores.shape[1])
            fold_losses.append([loss(part) for (loss, _), part in zip(losses, parts, strict=True)])
        return np.array(fold_losses)


def compute_derivatives(objective: Objective, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    gradients, hessians = np.empty((2, *scores.shape), np.float32)
    if objective.has_constant_hessian:
        hessians[:] = 1 if objective.data.weight is None else objective.data.weight
    objective.compute_metric_and_gradients(
        scores, gradients, None if objective.has_constant_hessian else hessians
    )
    return gradients, hessians


def sum_rows(objective: Objective, values: np.ndarray) -> float:
    """Return the sum of `values` over all workers."""
    return float(objective.data.communicator.allreduce_reproducible_sum(values.ravel())[0])


def _create_output_losses(task: TrainingTask) -> list[tuple[Callable[[np.ndarray], float], np.ndarray]]:
    """Return a loss function and the base scores for each column of y, or one pair for all outputs."""
    holdout, objective = task.evals["holdout"], task.create_objective(task.data, task.thread_pool)
    base_score = objective.compute_base_score()
    parts = [(holdout, base_score)]
    if objective.has_independent_outputs and holdout.target.ndim == 2:
        parts = [(_select_output(holdout, k), base_score[k : k + 1]) for k in range(len(base_score))]
    losses = []
    for data, score in parts:
        objective = task.create_objective(data, task.thread_pool)
        scores = objective.broadcast_scores(score)
        if (weight := _cap_row_influence(objective, scores)) is not None:
            objective = task.create_objective(replace(data, weight=weight), task.thread_pool)
        losses.append((_create_loss(objective, scores), scores))
    return losses


def _select_output(data: Dataset, output: int) -> Dataset:
    offset = data.offset
    if offset is not None and offset.ndim == 2:
        offset = offset[:, output].copy()
    return replace(data, target=data.target[:, output].copy(), offset=offset, target_names=None)


def _cap_row_influence(objective: Objective, base_scores: np.ndarray) -> np.ndarray | None:
    """Return sample weights under which no row dominates the loss, or None if none does."""
    data = objective.data
    if objective.is_ranking or not objective.has_known_loss:
        return None
    weight = influence = np.ones(data.n_rows) if data.weight is None else data.weight
    if objective.renews_leaf_values:
        influence = weight * np.abs(objective.targets - base_scores).mean(axis=0)
    elif not objective.has_bounded_gradients:
        influence = _compute_newton_gains(objective, base_scores).sum(axis=0)
    share = max(MAX_ROW_SHARE, MAX_ROW_MULTIPLE / data.total_rows)
    cap = max(data.communicator.allgather(influence.max(initial=0)))
    is_capped = False
    for _ in range(8):  # capping a row lowers the total, and with it the cap
        if not 0 < (limit := share * sum_rows(objective, influence.clip(max=cap))) < 0.9 * cap:
            break
        cap, is_capped = limit, True
    return weight * (cap / influence.clip(min=cap)) if is_capped else None


def _compute_newton_gains(objective: Objective, scores: np.ndarray) -> np.ndarray:
    """Return each row's loss, as estimated by the gain of its own Newton step."""
    gradients, hessians = compute_derivatives(objective, scores)
    squares = np.square(gradients, dtype=np.float64)
    return np.divide(squares, 2 * hessians, out=np.zeros_like(squares), where=hessians > 0)


def _create_loss(objective: Objective, base_scores: np.ndarray) -> Callable[[np.ndarray], float]:
    """Return a function of the scores whose value is about 0 for perfect predictions."""
    compute_metric = objective.compute_metric_and_gradients
    if not objective.has_known_loss:
        baseline = sum_rows(objective, _compute_newton_gains(objective, base_scores))
        return partial(_integrate_gradient, objective, base_scores, baseline)
    if objective.higher_is_better:
        return lambda scores: 1 - compute_metric(scores)
    if objective.has_log_likelihood_metric:
        baseline = compute_metric(base_scores)
        return lambda scores: float(np.exp(min(compute_metric(scores) - baseline, 100)))
    return _add_rare_class_loss(objective, base_scores) if objective.link == "softmax" else compute_metric


def _add_rare_class_loss(objective: Objective, base_scores: np.ndarray) -> Callable[[np.ndarray], float]:
    """Return the log loss plus the rare classes' one-vs-rest log loss, scaled up so that it counts."""
    data, compute_metric = objective.data, objective.compute_metric_and_gradients
    counts = data.communicator.allreduce_sum(np.bincount(data.target, minlength=objective.n_outputs))
    rare_classes = np.flatnonzero((counts > 0) & (counts < RARE_CLASS_FRACTION * counts.mean()))
    if not len(rare_classes):
        return compute_metric
    is_member = data.target == rare_classes[:, None]

    def compute_rare_loss(scores: np.ndarray) -> float:
        probabilities = apply_inverse_link("softmax", scores)[rare_classes]
        likelihoods = np.where(is_member, probabilities, 1 - probabilities).clip(min=1e-15)
        return -objective.compute_mean(np.log(likelihoods).sum(axis=0))

    factor = RARE_CLASS_SHARE * compute_metric(base_scores) / compute_rare_loss(base_scores)
    return lambda scores: compute_metric(scores) + factor * compute_rare_loss(scores)


def _integrate_gradient(objective: Objective, start: np.ndarray, start_loss: float, end: np.ndarray) -> float:
    """Return a custom objective's loss at `end`, by Gauss-Legendre quadrature along the line from `start`."""
    step = end - start
    mean_gradients = sum(
        weight / 2 * compute_derivatives(objective, start + (node + 1) / 2 * step)[0]
        for node, weight in zip(*np.polynomial.legendre.leggauss(QUADRATURE_POINTS), strict=True)
    )
    return start_loss + sum_rows(objective, mean_gradients * step)
