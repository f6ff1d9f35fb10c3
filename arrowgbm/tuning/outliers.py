"""Detection of a few target values that are far from all others and that no feature explains."""

from dataclasses import replace

import numpy as np

from arrowgbm.boosting.booster import Booster
from arrowgbm.boosting.loop import train_booster
from arrowgbm.boosting.task import TrainingTask
from arrowgbm.objectives.base import Objective, to_output_major
from arrowgbm.objectives.regression import SquaredError
from arrowgbm.params.groups import Params
from arrowgbm.tuning.validation_loss import sum_rows
from arrowgbm.tuning.validation_splits import N_FOLDS, create_validation_splits

MIN_ROWS, MAX_OUTLIER_FRACTION, MAX_OUTLIERS = 100, 0.01, 10_000
MIN_GAP_RATIO = 5  # an outlier's distance from the opposite tail, over that of every other value
MIN_LOG_LINK_EXCESS = 0.25  # a loss with a log link tolerates outliers until they add this to the total
MIN_PREDICTABLE_RECALL = 0.2
PROBE_PARAMS = Params(n_estimators=10, learning_rate=0.5, lambda_l2=1.0, verbose=False).to_manual()


def find_target_bounds(task: TrainingTask, objective: Objective, seed: int) -> list[list[float]] | None:
    """Return the interval of each output's other values, or None if there are no such outliers."""
    is_mean = objective.has_independent_outputs and not objective.renews_leaf_values
    if not is_mean or task.data.metadata.classes is not None or task.data.total_rows < MIN_ROWS:
        return None
    bounds, is_clipped = [], False
    for output, target in enumerate(objective.targets):
        lowest, highest = _gather_tails(task, target)
        interval = [-_find_gap(-lowest, -highest[-1]), _find_gap(highest, lowest[-1])]
        if interval != [lowest[0], highest[0]] and _should_clip(task, objective, output, interval, seed):
            is_clipped = True
        else:
            interval = [float(lowest[0]), float(highest[0])]
        bounds.append(interval)
    return bounds if is_clipped else None


def _gather_tails(task: TrainingTask, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest and the highest values of all workers, each starting from the extreme."""
    count = min(int(MAX_OUTLIER_FRACTION * task.data.total_rows), MAX_OUTLIERS) + 1
    if len(target) > 2 * count:
        target = np.delete(np.partition(target, [count, -count - 1]), slice(count, -count))
    values = np.sort(np.concatenate(task.data.communicator.allgather(target)))
    return values[:count], values[::-1][:count]


def _find_gap(descending: np.ndarray, origin: float) -> float:
    """Return the value after the last gap in `descending`, or the first value if there is no gap."""
    distances = descending - origin
    is_after_gap = (distances[:-1] > MIN_GAP_RATIO * distances[1:]) & (distances[1:] > 0)
    return float(descending[np.flatnonzero(is_after_gap).max(initial=-1) + 1])


def _should_clip(
    task: TrainingTask, objective: Objective, output: int, interval: list[float], seed: int
) -> bool:
    """Return whether the targets outside `interval` dominate the loss, and nothing predicts them."""
    target, compute_mean = objective.targets[output], objective.compute_mean
    excess = target - (clipped := target.clip(*interval))
    if objective.link == "log":
        is_dominant = compute_mean(excess) > MIN_LOG_LINK_EXCESS * compute_mean(clipped)
    else:
        is_dominant = compute_mean(excess**2) > compute_mean((clipped - compute_mean(clipped)) ** 2)
    if not is_dominant:
        return False
    is_outlier = 1.0 * (excess != 0)
    if objective.offsets is not None:
        scores = objective.broadcast_scores(objective.compute_base_score())
        expected = to_output_major(objective.compute_predictions(scores))[output]
        # The outliers raise the base score for all rows; only an offset singles them out.
        if sum_rows(objective, is_outlier * np.abs(expected)) > MIN_GAP_RATIO * (
            sum_rows(objective, is_outlier) * compute_mean(np.abs(expected))
        ):
            return False
    return sum_rows(objective, is_outlier) == 1 or not _is_predictable(task, is_outlier, seed)


def _is_predictable(task: TrainingTask, is_outlier: np.ndarray, seed: int) -> bool:
    """Cross-validate a model of which rows are outliers: a rare segment with large targets is signal."""
    data = replace(task.data, target=is_outlier, weight=None, offset=None, time=None, target_names=None)
    splits = create_validation_splits(TrainingTask(data, {}, SquaredError, task.context), seed, N_FOLDS)
    total_score = n_outliers = 0.0
    for split in splits:
        train_booster(booster := Booster(split, PROBE_PARAMS))
        objective, scores = booster.datasets[-1].objective, booster.datasets[-1].scores
        total_score += sum_rows(objective, scores * objective.targets)
        n_outliers += sum_rows(objective, objective.targets)
    return total_score > MIN_PREDICTABLE_RECALL * n_outliers
