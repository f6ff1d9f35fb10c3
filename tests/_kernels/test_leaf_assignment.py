import numpy as np
import pytest

from arrowgbm._kernels.binning.binned_matrix import NODE_DTYPE, BinnedMatrix
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm._kernels.traversal.leaf_assignment import LeafAssigner


def make_random_tree(rng, n_splits, n_features, n_bins, categorical_fraction, left_deep=False):
    nodes = np.zeros(2 * n_splits + 1, NODE_DTYPE)
    nodes["feature"] = nodes["category_set"] = -1
    category_sets = rng.integers(
        0, 256, (8 if categorical_fraction else 0, max(32, n_bins // 8 + 1)), dtype=np.uint8
    )
    pending = [(0, n_splits)]
    while pending:
        index, subtree_splits = pending.pop()
        if subtree_splits == 0:
            continue
        n_left = subtree_splits - 1 if left_deep else rng.binomial(subtree_splits - 1, rng.uniform(0.2, 0.8))
        threshold = n_bins - 2 if left_deep else rng.choice([0, n_bins - 1, *rng.integers(n_bins, size=12)])
        category_set = rng.integers(len(category_sets)) if rng.random() < categorical_fraction else -1
        right = index + 2 * n_left + 2
        nodes[index] = rng.integers(n_features), right, category_set, threshold, rng.integers(2), 0
        pending += [(index + 1, n_left), (right, subtree_splits - 1 - n_left)]
    return nodes, category_sets


def compute_expected_leaves(nodes, category_sets, bins):
    index = np.zeros(bins.shape[1], int)
    bits = np.unpackbits(category_sets, axis=1, bitorder="little")
    while len(rows := np.flatnonzero(nodes["feature"][index] >= 0)):
        node = nodes[index[rows]]
        row_bins = bins[node["feature"], rows]
        goes_left = np.where(row_bins == 0, node["missing_left"], row_bins <= node["bin_threshold"])
        is_categorical = node["category_set"] >= 0
        goes_left[is_categorical] = bits[node["category_set"][is_categorical], row_bins[is_categorical]]
        index[rows] = np.where(goes_left, index[rows] + 1, node["right"])
    return (np.cumsum(nodes["feature"] < 0) - 1)[index]


def assert_leaves_match_reference(nodes, category_sets, bins):
    leaves = np.full(bins.shape[1], 2**32 - 1, np.uint32)
    LeafAssigner(BinnedMatrix(bins, bins.shape[1]), leaves, ThreadPool(2)).assign(nodes, category_sets)
    np.testing.assert_array_equal(leaves, compute_expected_leaves(nodes, category_sets, bins))


@pytest.mark.parametrize("n_splits", [0, 1, 7, 8, 63, 255, 256, 300, 301, 400, 3000])
@pytest.mark.parametrize(("n_bins", "dtype"), [(256, np.uint8), (5, np.uint8), (65535, np.uint16)])
@pytest.mark.parametrize("categorical_fraction", [0, 0.4])
def test_assign_leaves_matches_reference_traversal(n_splits, n_bins, dtype, categorical_fraction):
    rng = np.random.default_rng(n_splits)
    nodes, category_sets = make_random_tree(rng, n_splits, 9, n_bins, categorical_fraction)
    for n_rows in (0, 1, 256, 257, 20_000):
        assert_leaves_match_reference(
            nodes, category_sets, rng.integers(n_bins, size=(9, n_rows)).astype(dtype)
        )


@pytest.mark.parametrize("n_splits", [300, 5000])
def test_assign_leaves_supports_left_deep_tree(n_splits):
    rng = np.random.default_rng(0)
    nodes, category_sets = make_random_tree(rng, n_splits, 400, 256, 0, left_deep=True)
    bins = rng.integers(256, size=(400, 700)).astype(np.uint8)
    bins[:, 0] = 1
    assert_leaves_match_reference(nodes, category_sets, bins)
