"""Converts between training trees, which split on bins, and `TreeArrays`, which split on values."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from arrowgbm._kernels.binning.binned_matrix import NODE_DTYPE
from arrowgbm._kernels.growth.linear_leaves import MAX_LINEAR_TERMS
from arrowgbm.ensemble.tree_arrays import LinearTerms, NodeStats, TreeArrays, counts_to_offsets
from arrowgbm.features.feature import Feature
from arrowgbm.tree.tree import LinearLeafModel, Tree


def to_tree_arrays(
    trees: Sequence[Tree], features: Sequence[Feature], feature_means: np.ndarray | None
) -> TreeArrays:
    """`feature_means` is required if any tree has linear leaves."""
    width = trees[0].values.shape[1] if trees else 1
    nodes = _concatenate([tree.nodes.view(np.uint8) for tree in trees], np.uint8).view(NODE_DTYPE)
    is_leaf, is_set_split = nodes["feature"] < 0, nodes["category_set"] >= 0
    is_threshold_split = ~is_leaf & ~is_set_split
    edges, first_edge = _create_edge_table(features)
    threshold = np.zeros(len(nodes))
    threshold[is_threshold_split] = edges[
        first_edge[nodes["feature"][is_threshold_split]] + nodes["bin_threshold"][is_threshold_split] - 1
    ]
    value = np.zeros((len(nodes), width))
    value[is_leaf] = _concatenate([tree.values.ravel() for tree in trees]).reshape(-1, width)
    code_counts = np.zeros(len(nodes), np.int64)
    code_counts[is_set_split], codes = _collect_left_codes(trees, nodes["feature"][is_set_split], features)
    stats = None
    if trees and all(tree.stats is not None for tree in trees):
        table = np.concatenate([tree.stats for tree in trees if tree.stats is not None])
        stats = NodeStats(table[:, :width].copy(), table[:, width:-1].copy(), table[:, -1].astype(np.int64))
    return TreeArrays(
        tree_offsets=counts_to_offsets([len(tree.nodes) for tree in trees]),
        tree_output=np.array([tree.output for tree in trees], np.int32),
        tree_weight=np.array([tree.weight for tree in trees], np.float64),
        feature=nodes["feature"].copy(),
        right=nodes["right"].copy(),
        threshold=threshold,
        missing_left=nodes["missing_left"].astype(bool),
        category_offsets=counts_to_offsets(code_counts),
        category_codes=codes,
        value=value,
        cover=_concatenate([tree.cover for tree in trees]),
        gain=_concatenate([tree.gain for tree in trees])
        .clip(max=np.finfo(np.float32).max)
        .astype(np.float32),
        linear=None if feature_means is None else _collect_linear_terms(trees, is_leaf, width, feature_means),
        stats=stats,
    )


def from_tree_arrays(arrays: TreeArrays, features: Sequence[Feature]) -> list[Tree]:
    """Invert `to_tree_arrays`, for trees whose thresholds are edges of `features`."""
    nodes = np.zeros(len(arrays.feature), NODE_DTYPE)
    nodes["feature"], nodes["right"], nodes["missing_left"] = (
        arrays.feature,
        arrays.right,
        arrays.missing_left,
    )
    by_feature = np.argsort(arrays.feature)
    starts = np.searchsorted(arrays.feature[by_feature], np.arange(len(features) + 1))
    for feature, (start, end) in zip(features, pairwise(starts), strict=True):
        if feature.edges is not None:
            splits = by_feature[start:end]
            nodes["bin_threshold"][splits] = np.searchsorted(feature.edges, arrays.threshold[splits]) + 1
    max_bins = max((feature.n_bins for feature in features if feature.transform.is_categorical), default=0)
    trees = []
    for index, (start, end) in enumerate(pairwise(arrays.tree_offsets)):
        tree_nodes, node_range = nodes[start:end], slice(start, end)
        is_leaf = tree_nodes["feature"] < 0
        sets = _restore_category_sets(arrays, start, tree_nodes, max(max_bins, 256))
        tree = Tree(
            tree_nodes,
            sets,
            arrays.gain[node_range],
            arrays.cover[node_range],
            arrays.value[node_range][is_leaf],
        )
        tree.output, tree.weight = int(arrays.tree_output[index]), float(arrays.tree_weight[index])
        if arrays.linear:
            tree.linear = _restore_linear_leaves(arrays.linear, start, is_leaf)
        if stats := arrays.stats:
            tree.stats = np.column_stack(
                [stats.gradient[node_range], stats.hessian[node_range], stats.rows[node_range]]
            )
        trees.append(tree)
    return trees


def _concatenate(arrays: list[np.ndarray], dtype: type = np.float64) -> np.ndarray:
    return np.concatenate([np.empty(0, dtype), *arrays])


def _create_edge_table(features: Sequence[Feature]) -> tuple[np.ndarray, np.ndarray]:
    """Return all features' bin thresholds, and their offsets. A final infinity isolates NaN."""
    edges = [np.empty(0) if feature.edges is None else feature.edges for feature in features]
    offsets = counts_to_offsets([*map(len, edges)])
    return np.insert(_concatenate(edges), offsets[1:], np.inf), offsets + np.arange(len(offsets))


def _collect_left_codes(
    trees: Sequence[Tree], split_features: np.ndarray, features: Sequence[Feature]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the number of codes that each categorical split sends left, and those codes."""
    n_bins = np.array([feature.n_bins for feature in features])[split_features]
    width = -(-n_bins.max(initial=1) // 8)
    sets = _concatenate([tree.category_bitsets[:, :width].ravel() for tree in trees], np.uint8).reshape(
        -1, width
    )
    left = np.unpackbits(sets, axis=1, bitorder="little").view(bool) & (
        np.arange(8 * width) < n_bins[:, None]
    )
    splits, codes = np.nonzero(left[:, 1:])
    return np.bincount(splits, minlength=len(n_bins)), codes.astype(np.int32)


def _restore_category_sets(arrays: TreeArrays, start: int, nodes: np.ndarray, n_bits: int) -> np.ndarray:
    offsets = arrays.category_offsets[start : start + len(nodes) + 1]
    counts = np.diff(offsets)
    nodes["category_set"] = np.where(counts > 0, np.cumsum(counts > 0) - 1, -1)
    left = np.zeros((np.count_nonzero(counts), n_bits), bool)
    left[:, 0] = nodes["missing_left"][counts > 0]
    left[np.repeat(nodes["category_set"], counts), arrays.category_codes[offsets[0] : offsets[-1]] + 1] = True
    return np.packbits(left, axis=1, bitorder="little")


def _collect_linear_terms(
    trees: Sequence[Tree], is_leaf: np.ndarray, width: int, means: np.ndarray
) -> LinearTerms:
    parts = [tree.linear or _create_empty_linear_leaves(len(tree.values), width) for tree in trees] or [
        _create_empty_linear_leaves(0, width)
    ]
    features = np.concatenate([part.features for part in parts])
    slopes = np.concatenate([part.slopes for part in parts])
    is_used = (features >= 0) & slopes.any(axis=2)
    counts = np.zeros(len(is_leaf), np.int64)
    counts[is_leaf] = is_used.sum(axis=1)
    centres = np.concatenate([part.centers for part in parts])
    return LinearTerms(counts_to_offsets(counts), features[is_used], centres[is_used], slopes[is_used], means)


def _restore_linear_leaves(terms: LinearTerms, start: int, is_leaf: np.ndarray) -> LinearLeafModel:
    offsets = terms.offsets[start : start + len(is_leaf) + 1]
    is_used = np.arange(MAX_LINEAR_TERMS) < np.diff(offsets)[is_leaf, None]
    restored, term_range = (
        _create_empty_linear_leaves(len(is_used), terms.slope.shape[1]),
        slice(offsets[0], offsets[-1]),
    )
    restored.features[is_used], restored.centers[is_used] = (
        terms.feature[term_range],
        terms.centre[term_range],
    )
    restored.slopes[is_used] = terms.slope[term_range]
    return restored


def _create_empty_linear_leaves(n_leaves: int, width: int) -> LinearLeafModel:
    shape = (n_leaves, MAX_LINEAR_TERMS)
    return LinearLeafModel(np.full(shape, -1, np.int32), np.zeros(shape), np.zeros((*shape, width)))
