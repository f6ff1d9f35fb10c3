"""The constant that corrects a fit's bias: in the total of its predictions, or in its quantiles' coverage."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from arrowgbm.boosting.task import TrainingTask
from arrowgbm.objectives.base import Objective, to_output_major


def select_score_shift(
    objective: Objective, splits: Sequence[TrainingTask], fold_scores: Sequence[np.ndarray]
) -> str | list[float] | None:
    """Return the value of `score_shift`. `fold_scores` are the out-of-fold raw scores of `splits`."""
    if objective.estimates_mean:
        return "balance"
    # Trees fit quantiles to residuals that they have already shrunk, so new rows are covered too rarely.
    # Residuals of past periods are not exchangeable with future ones.
    if objective.metric != "pinball_loss" or not splits or objective.data.time is not None:
        return None
    holdouts = [split.evals["holdout"] for split in splits]
    target = np.concatenate([holdout.target for holdout in holdouts])
    weights = [np.ones(data.n_rows) if data.weight is None else data.weight for data in holdouts]
    n_rows = len(target)
    pooled = replace(holdouts[0], target=target, weight=np.concatenate(weights), offset=None, n_rows=n_rows)
    objective = splits[0].create_objective(replace(pooled, total_rows=n_rows), objective.thread_pool)
    single_leaf = np.arange(n_rows, dtype=np.uint32), np.array([0, n_rows], np.intp)
    scores = np.hstack(fold_scores)
    # Sorting crossed quantiles widens them. The final fit's lower rate makes them cross less than the
    # trials' did, so its coverage lies between those of their raw and their sorted scores.
    shifts = [
        [objective.renew_leaf_values(row, output, *single_leaf)[0] for output, row in enumerate(predictions)]
        for predictions in (scores, to_output_major(objective.compute_predictions(scores)))
    ]
    return np.mean(shifts, axis=0).astype(np.float32).tolist()
