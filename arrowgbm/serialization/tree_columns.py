"""`TreeArrays` as the tree columns of a model file. Each column lists only the nodes that it applies to.

Format version 2 added two optional reductions, so the same decoder reads both versions.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from arrowgbm._kernels.traversal.preorder import compute_right_children
from arrowgbm._kernels.traversal.subtree_sums import fill_subtree_sums
from arrowgbm.ensemble.tree_arrays import LinearTerms, NodeStats, TreeArrays, counts_to_offsets
from arrowgbm.ensemble.validation import MAX_DEPTH
from arrowgbm.features.feature import Feature, is_categorical
from arrowgbm.runtime.validation import require

TREE_COLUMNS = {
    "tree_size": np.int32,
    "tree_output": np.int32,
    "tree_weight": np.float64,
    "node_feature": np.int32,
    "node_cover": np.float64,
    "split_threshold": np.float64,
    "split_missing_left": np.bool_,
    "split_gain": np.float32,
    "category_count": np.int32,
    "category_codes": np.int32,
    "leaf_value": np.float64,
    "leaf_term_count": np.int32,
    "term_feature": np.int32,
    "term_centre": np.float64,
    "term_slope": np.float64,
    "feature_mean": np.float64,
    "node_gradient": np.float64,
    "node_hessian": np.float64,
    "node_rows": np.int64,
}
THRESHOLD_INDEX_COLUMNS = {"feature_threshold_count": np.int32, "split_threshold_index": np.int32}
_MIN_INDEXED_SPLITS = 256  # a small model lists its thresholds directly, which is easier to read

type Arrays = Mapping[str, np.ndarray]


def encode_trees(
    trees: TreeArrays, features: Sequence[Feature]
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the header entries and the columns."""
    is_split, is_set_split = trees.feature >= 0, is_categorical(trees.feature, features)
    is_threshold_split, leaf_cover = is_split & ~is_set_split, trees.cover[~is_split]
    is_additive = np.array_equal(_sum_covers(leaf_cover, trees.right, trees.tree_offsets), trees.cover)
    columns = {
        "tree_size": np.diff(trees.tree_offsets),
        "tree_output": trees.tree_output,
        "tree_weight": trees.tree_weight,
        "node_feature": trees.feature,
        "node_cover": leaf_cover if is_additive else trees.cover,
        "split_missing_left": trees.missing_left[is_split],
        "split_gain": trees.gain[is_split],
        "category_count": np.diff(trees.category_offsets)[is_set_split],
        "category_codes": trees.category_codes,
        "leaf_value": trees.value[~is_split],
        **_encode_thresholds(
            trees.threshold[is_threshold_split], trees.feature[is_threshold_split], len(features)
        ),
    }
    if linear := trees.linear:
        columns |= {
            "leaf_term_count": np.diff(linear.offsets)[~is_split],
            "term_feature": linear.feature,
            "term_centre": linear.centre,
            "term_slope": linear.slope,
            "feature_mean": linear.feature_means,
        }
    if stats := trees.stats:
        columns |= {"node_gradient": stats.gradient, "node_hessian": stats.hessian, "node_rows": stats.rows}
    return {"leaf_width": trees.leaf_width, "linear": bool(linear), "node_stats": bool(stats)}, columns


def decode_trees(header: Mapping[str, Any], arrays: Arrays, features: Sequence[Feature]) -> TreeArrays:
    feature, width = arrays["node_feature"], header["leaf_width"]
    n_nodes, n_trees = len(feature), len(arrays["tree_size"])
    require(type(width) is int and 1 <= width <= len(arrays["base_score"]), "leaf_width exceeds its outputs")
    require(((feature >= -1) & (feature < len(features))).all(), "a split's feature does not exist")
    tree_offsets = read_offsets(arrays["tree_size"], n_nodes, "nodes")
    right = compute_right_children(feature, tree_offsets, MAX_DEPTH)
    is_set_split = is_categorical(feature, features)
    splits, leaves = np.flatnonzero(feature >= 0), np.flatnonzero(feature < 0)
    set_splits, threshold_splits = np.flatnonzero(is_set_split), splits[~is_set_split[splits]]

    def scatter_column(name: str, nodes: np.ndarray, *shape: int) -> np.ndarray:
        result = np.zeros((n_nodes, *shape), arrays[name].dtype)
        result[nodes] = read_column(arrays, name, len(nodes), *shape)
        return result

    if len(arrays.get("split_threshold_index", ())):
        thresholds = _decode_thresholds(arrays, feature[threshold_splits], len(features))
        arrays = {**arrays, "split_threshold": thresholds}
    cover, codes, terms = arrays["node_cover"], arrays["category_codes"], arrays["term_feature"]
    if len(cover) == len(leaves):
        cover = _sum_covers(cover, right, tree_offsets)
    else:
        cover = read_column(arrays, "node_cover", n_nodes)
    linear = stats = None
    if header["linear"]:
        linear = LinearTerms(
            offsets=read_offsets(scatter_column("leaf_term_count", leaves), len(terms), "linear terms"),
            feature=terms,
            centre=read_column(arrays, "term_centre", len(terms)),
            slope=read_column(arrays, "term_slope", len(terms), width),
            feature_means=read_column(arrays, "feature_mean", len(features)),
        )
    if header["node_stats"]:
        stats = NodeStats(
            gradient=read_column(arrays, "node_gradient", n_nodes, width),
            hessian=read_column(arrays, "node_hessian", n_nodes, width),
            rows=read_column(arrays, "node_rows", n_nodes),
        )
    read_column(arrays, "leaf_value", len(leaves), width)  # before allocating (n_nodes, width)
    return TreeArrays(
        tree_offsets=tree_offsets,
        tree_output=read_column(arrays, "tree_output", n_trees),
        tree_weight=read_column(arrays, "tree_weight", n_trees),
        feature=feature,
        right=right,
        threshold=scatter_column("split_threshold", threshold_splits),
        missing_left=scatter_column("split_missing_left", splits),
        category_offsets=read_offsets(scatter_column("category_count", set_splits), len(codes), "categories"),
        category_codes=codes,
        value=scatter_column("leaf_value", leaves, width),
        cover=cover,
        gain=scatter_column("split_gain", splits),
        linear=linear,
        stats=stats,
    )


def read_offsets(counts: np.ndarray, total: int, description: str) -> np.ndarray:
    offsets = counts_to_offsets(counts)
    require((counts >= 0).all() and offsets[-1] == total, f"the counts of its {description} do not add up")
    return offsets


def read_column(arrays: Arrays, name: str, *shape: int) -> np.ndarray:
    require(len(arrays[name]) == np.prod(shape), f"its column {name} has the wrong length")
    return arrays[name].reshape(shape)


def _sum_covers(leaf_cover: np.ndarray, right: np.ndarray, tree_offsets: np.ndarray) -> np.ndarray:
    cover, is_leaf = np.zeros(len(right)), right == 0
    cover[np.flatnonzero(is_leaf)] = leaf_cover
    roots = np.repeat(tree_offsets[:-1].astype(np.int32), np.diff(tree_offsets))
    fill_subtree_sums(cover, (right + roots) * ~is_leaf)
    return cover


def _encode_thresholds(
    thresholds: np.ndarray, features: np.ndarray, n_features: int
) -> dict[str, np.ndarray]:
    if len(thresholds) < _MIN_INDEXED_SPLITS:
        return {"split_threshold": thresholds}
    values, ranks = np.unique(thresholds, return_inverse=True)
    keys, indices = np.unique(features.astype(np.int64) * len(values) + ranks, return_inverse=True)
    counts = np.bincount(keys // len(values), minlength=n_features)
    return {
        "split_threshold": values[keys % len(values)],
        "feature_threshold_count": counts,
        "split_threshold_index": indices - counts_to_offsets(counts)[features],
    }


def _decode_thresholds(arrays: Arrays, features: np.ndarray, n_features: int) -> np.ndarray:
    counts, values = read_column(arrays, "feature_threshold_count", n_features), arrays["split_threshold"]
    indices = read_column(arrays, "split_threshold_index", len(features))
    require(((indices >= 0) & (indices < counts.take(features))).all(), "a split's threshold does not exist")
    return values.take(read_offsets(counts, len(values), "thresholds").take(features) + indices)
