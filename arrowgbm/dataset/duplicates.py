"""Exact copies of rows, within the training set and between it and an evaluation set."""

import math

import numpy as np

from arrowgbm.dataset.dataset import Dataset, RowClusters
from arrowgbm.dataset.row_hashes import (
    cluster_equal_keys,
    count_matches,
    hash_columns,
    hash_targets,
    list_hashed_columns,
)
from arrowgbm.dataset.row_profile import RowProfile, draw_integers

MIN_DUPLICATE_FRACTION = 0.01
MAX_REPEAT_FRACTION = 0.04  # a more frequent row is a common value, such as all zeros, not a duplicate
MAX_CHANCE_RATIO = 0.5  # the copies that independent columns would give, over those found
MAX_CONFLICT_RATIO = 0.25  # how often copies differ in the target, relative to random rows


def find_duplicates(profile: RowProfile) -> RowClusters | None:
    """Return the clusters of equal rows, unless they coincide naturally, as new rows then will too.

    That is assumed if the features have too few values to identify a row, or equal rows' targets differ.
    """
    data, sample = profile.data, profile.sample
    max_count = max(MAX_REPEAT_FRACTION * data.total_rows, 3)
    counts = count_matches(data, profile.hashes, profile.gather_rows(profile.hashes, sample))
    n_copies = (counts - 1) * (counts <= max_count)
    if (
        np.mean(n_copies > 0) < MIN_DUPLICATE_FRACTION
        or profile.count_chance_copies() > MAX_CHANCE_RATIO * n_copies.mean()
    ):
        return None
    ids = cluster_equal_keys(profile.gather_all(profile.hashes), max_count)
    copies = np.flatnonzero(ids != np.arange(data.total_rows))
    targets = profile.gather_all(hash_targets(data))
    n_conflicts, chance_conflicts = (
        np.count_nonzero(targets[copies] != targets[others])
        for others in (ids[copies], draw_integers("random pairs", data.total_rows, len(copies)))
    )
    if n_conflicts > MAX_CONFLICT_RATIO * chance_conflicts:
        return None
    return RowClusters(profile.get_local_rows(ids))


def find_training_rows(evaluation: Dataset, train: Dataset) -> np.ndarray:
    """Return a mask of the local rows of `evaluation` that are copies of training rows, targets included.

    It is all False if they match no more often than training rows, without duplicates, match each other.
    """
    assert train.clusters
    profile = RowProfile(train)
    hashes, train_hashes = (
        hash_columns([*list_hashed_columns(data, train.total_rows), hash_targets(data)])
        for data in (evaluation, train)
    )
    is_copy = count_matches(train, train_hashes, profile.gather_all(hashes)) > 0
    if train.clusters.ids is None:
        repeats = count_matches(train, train_hashes, profile.gather_rows(train_hashes, profile.sample))
        natural_rate = np.mean(repeats > 1)
        standard_error = math.sqrt(natural_rate * (1 - natural_rate) * (1 / len(is_copy) + 2 / len(repeats)))
        is_copy &= is_copy.mean() > natural_rate + 3 * standard_error
    return is_copy[evaluation.first_row : evaluation.first_row + evaluation.n_rows]
