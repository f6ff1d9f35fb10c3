"""Bins the values of a feature whose transform is fitted per training set, such as a text score."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from arrowgbm._kernels.binning.bin_edges import compute_edges_from_samples
from arrowgbm._kernels.binning.bin_mapper import BinMapper
from arrowgbm.dataset.bin_edges import sample_rows
from arrowgbm.dataset.builder import get_bin_dtype
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.features.feature import Feature
from arrowgbm.features.transform import FeatureTransform


class FeatureColumns(NamedTuple):
    """A feature's bins and, if kept, its values, in the training set and then each evaluation set."""

    feature: Feature
    bins: Sequence[np.ndarray | None]  # None if they are in the dataset's `sparse_bins`
    values: Sequence[np.ndarray | None]


def gather_sample(train: Dataset, values: np.ndarray, seed: int) -> np.ndarray:
    """Return a copy of the binning sample of per-row `values`, which is the same on every worker."""
    rows = sample_rows(train.first_row, train.n_rows, train.total_rows, 1, train.max_bins, seed)
    return np.concatenate(train.communicator.allgather(values if rows is None else values.take(rows)))


def bin_feature_values(
    transform: FeatureTransform, values: list[np.ndarray], train: Dataset, seed: int
) -> FeatureColumns:
    """`values` has a contiguous float64 array for the training set, then for each evaluation set."""
    [(edges, _)] = compute_edges_from_samples(
        gather_sample(train, values[0], seed)[None], train.max_bins - 1, False
    )
    feature, bin_mapper = Feature.from_edges(transform, edges), BinMapper([edges])
    bins = [bin_mapper.compute_bins(0, column).astype(get_bin_dtype([feature])) for column in values]
    return FeatureColumns(feature, bins, [None] * len(values) if train.values is None else values)
