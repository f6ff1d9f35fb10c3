"""Training and validation splits for the parameter search."""

import math
from dataclasses import replace

import numpy as np

from arrowgbm._kernels.runtime.counter_rng import derive_seed, generate_uniform
from arrowgbm.boosting.booster import TrainingTask
from arrowgbm.dataset.clusters import attach_clusters, count_ids
from arrowgbm.dataset.dataset import Dataset, RowClusters
from arrowgbm.dataset.duplicates import find_training_rows
from arrowgbm.tuning.cross_fitting import is_trainable
from arrowgbm.tuning.search_sample import sample_search_rows

N_FOLDS = 5
MIN_ROWS = 20
MAX_SEARCH_ROWS = 60_000
MIN_VALIDATION_ROWS = 1_500
RARE_TARGET_FRACTION = 0.1
MAX_CLASS_FOLDS = 100  # bounds n_classes * n_folds, to which the search's cost is proportional
MIN_TIME_SPLITS, TIME_HOLDOUT_FRACTION = 3, 0.1  # with one holdout, a shift at its boundary would decide
MIN_EVAL_FRACTION = 0.05  # of the training rows; a smaller `eval_set` needs MIN_EVAL_ROWS to be the holdout
MIN_EVAL_ROWS = 300
MAX_COPIED_FRACTION = 0.05  # of an `eval_set`, if training has duplicates: the rest would be a biased sample

type _Masks = tuple[np.ndarray, np.ndarray]  # of a split's training rows and its holdout


def create_validation_splits(
    task: TrainingTask, seed: int, n_splits: int | None = None, sample: bool = True
) -> list[TrainingTask]:
    """Return tasks with one evaluation set each, named "holdout".

    A large table gives one task, a small table several cross-validation folds, and a tiny table none.
    `n_splits` requests that many of the N_FOLDS folds instead. The data may allow fewer, and `time_index`
    needs more. With `sample`, a large table is subsampled.
    """
    if task.data.total_rows < MIN_ROWS:
        return []
    data = attach_clusters(task.data, task.thread_pool)
    effective_fraction = _compute_effective_row_fraction(data)
    max_rows = MAX_SEARCH_ROWS / effective_fraction if sample else math.inf
    if (eval_data := _select_eval_set(data, list(task.evals.values()), max_rows, seed)) is not None:
        splits = [(sample_search_rows(data, max_rows, seed), eval_data)]
    else:
        data = sample_search_rows(data, max_rows if data.time is None else max_rows / 2, seed)
        if not data.total_rows:
            return []
        if n_splits is None:
            n_splits = math.ceil(MIN_VALIDATION_ROWS * N_FOLDS / (effective_fraction * data.total_rows))
            if data.metadata.classes is not None:
                n_splits = min(n_splits, math.ceil(MAX_CLASS_FOLDS / len(data.metadata.classes)))
        masks = _split_rows(data, min(n_splits, N_FOLDS), derive_seed(seed, "holdout"))
        splits = [(data.take(is_training), data.take(is_held_out)) for is_training, is_held_out in masks]
    return [
        replace(task, data=train_data, evals={"holdout": holdout}, eval_metric=None)
        for train_data, validation_data in splits
        if _is_trainable(task, train_data)
        and (holdout := _drop_unseen_classes(validation_data, train_data)).total_rows
    ]


def _select_eval_set(train: Dataset, evals: list[Dataset], max_rows: float, seed: int) -> Dataset | None:
    """Return the rows that are not training rows of the last evaluation set that has enough of them."""
    assert train.clusters
    has_duplicates = train.clusters.ids is not None and not train.clusters.is_entity
    for data in reversed(evals):
        data = sample_search_rows(data, max_rows, seed)
        if data.total_rows < MIN_ROWS:
            continue
        new_rows = data.take(~find_training_rows(data, train))
        min_rows = max(
            MIN_ROWS,
            min(MIN_EVAL_ROWS, MIN_EVAL_FRACTION * train.total_rows),
            (1 - MAX_COPIED_FRACTION) * data.total_rows if has_duplicates else 0,
        )
        if new_rows.total_rows >= min_rows:
            return new_rows
    return None


def _compute_effective_row_fraction(data: Dataset) -> float:
    """Return the effective sample size per row: below 1 if minority classes, non-zeros or events are rare."""
    if data.metadata.classes is None:
        values = data.target if data.event is None else data.event
        n_informative = sum(data.communicator.allgather(np.count_nonzero(values))) / math.prod(
            values.shape[1:]
        )
    else:
        n_informative = data.total_rows - _count_classes(data).max()
    return min(max(n_informative, 1) / data.total_rows / RARE_TARGET_FRACTION, 1.0)


def _split_rows(data: Dataset, n_splits: int, key: int) -> list[_Masks]:
    clusters = data.clusters or RowClusters()
    if data.time is not None and (periods := _split_by_time(data, data.time, max(n_splits, MIN_TIME_SPLITS))):
        if not clusters.is_entity:
            return periods
        folds = _assign_stratified_folds(data, clusters, key)  # the later rows of known and of new entities
        return [
            (is_earlier & (folds != fold), ~is_earlier & (folds == fold))
            for fold, (is_earlier, _) in enumerate(periods)
        ]
    if data.group is not None and (n_groups := data.count_groups()) > 1:
        folds = (np.argsort(generate_uniform(key, 0, n_groups)) % N_FOLDS)[data.group]
        n_splits = min(n_splits, n_groups)
    else:
        folds = _assign_stratified_folds(data, clusters, key)
    return [(folds != fold, folds == fold) for fold in range(n_splits)]


def _split_by_time(data: Dataset, time: np.ndarray, n_splits: int) -> list[_Masks]:
    """Return forward-chained splits, the latest first: each holds out the period after its training rows."""
    times, counts = data.communicator.allgather_value_counts(time)
    if len(times) < 2:
        return []
    fractions, end = counts.cumsum() / data.total_rows, len(times) - 1
    splits: list[tuple[np.ndarray, np.ndarray]] = []
    # The first holdout is the latest period; each further one ends where the previous one begins.
    while end and len(splits) < n_splits:
        last_training = int(np.abs(fractions[:end] - (fractions[end] - TIME_HOLDOUT_FRACTION)).argmin())
        if splits and fractions[last_training] < 1 - (N_FOLDS + 1) * TIME_HOLDOUT_FRACTION:
            break
        is_training = time <= times[last_training]
        splits.append((is_training, ~is_training & (time <= times[end])))
        end = last_training
    return splits


def _assign_stratified_folds(data: Dataset, clusters: RowClusters, key: int) -> np.ndarray:
    """Return a fold index in `[0, N_FOLDS)` per row, stratified by target. A cluster's rows share a fold.

    The exception is `known_fraction` of the clusters, whose held-out rows stand for entities seen before.
    """
    rows = np.arange(data.first_row, data.first_row + data.n_rows)
    ids = rows
    if clusters.ids is not None:
        n_ids = count_ids(data, clusters.ids)
        is_known = generate_uniform(derive_seed(key, "known entities"), 0, n_ids) < clusters.known_fraction
        ids = np.where(is_known[clusters.ids], n_ids + rows, clusters.ids)
    first_output = data.target if data.target.ndim == 1 else data.target[:, 0]
    ids, target = (np.concatenate(data.communicator.allgather(values)) for values in (ids, first_output))
    _, first_rows, inverse = np.unique(ids, return_index=True, return_inverse=True)
    ranks = np.argsort(np.argsort(target[first_rows], kind="stable"))[inverse[rows]]
    # Each run of N_FOLDS consecutive ranks has one cluster in each fold.
    rotations = (generate_uniform(key, 0, len(first_rows) // N_FOLDS + 1) * N_FOLDS).astype(np.intp)
    return (ranks + rotations[ranks // N_FOLDS]) % N_FOLDS


def _is_trainable(task: TrainingTask, train_data: Dataset) -> bool:
    if train_data.metadata.classes is not None:
        return int(np.count_nonzero(_count_classes(train_data))) > 1
    return bool(train_data.total_rows) and is_trainable(replace(task, data=train_data))


def _drop_unseen_classes(validation_data: Dataset, train_data: Dataset) -> Dataset:
    """Drop rows whose class is absent from `train_data`, because their loss would dominate the mean."""
    if train_data.metadata.classes is None or (is_seen := _count_classes(train_data) > 0).all():
        return validation_data
    return validation_data.take(is_seen[validation_data.target])


def _count_classes(data: Dataset) -> np.ndarray:
    assert data.metadata.classes is not None
    return data.communicator.allreduce_sum(np.bincount(data.target, minlength=len(data.metadata.classes)))
