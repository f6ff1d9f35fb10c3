"""Cross-fitting folds, for features that are fitted to the target."""

import numpy as np

from arrowgbm._kernels.runtime.counter_rng import derive_seed, generate_uniform
from arrowgbm.dataset.clusters import attach_clusters, count_ids, get_cluster_ids
from arrowgbm.dataset.dataset import Dataset

FOLD_COUNT = 5


def assign_cross_fitting_folds(train: Dataset, seed: int) -> np.ndarray:
    """Return a uint8 fold index in `[0, FOLD_COUNT)` per local row. The rows of a cluster share a fold.

    Every worker must call it.
    """
    key, ids = derive_seed(seed, "encoding folds"), get_cluster_ids(attach_clusters(train))
    if ids is None:
        return assign_row_folds(train, key)
    draws = generate_uniform(key, 0, count_ids(train, ids))
    # Groups go round-robin over a permutation, so that even a few fall in different folds.
    folds = draws * FOLD_COUNT if train.group is None else np.argsort(draws) % FOLD_COUNT
    return folds.astype(np.uint8)[ids]


def assign_row_folds(train: Dataset, key: int) -> np.ndarray:
    """Return an independent uint8 fold index per local row, from the random stream `key`."""
    draws = generate_uniform(key, train.first_row, train.n_rows)
    return np.multiply(draws, FOLD_COUNT, out=draws).astype(np.uint8)
