"""An ensemble's trees as a table of nodes."""

from typing import Any

import numpy as np
import pyarrow as pa

from arrowgbm._kernels.columnar.category_table import NULL_CODE, TABLE_OFFSET, UNSEEN_CODE
from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.ensemble.tree_arrays import counts_to_offsets
from arrowgbm.features.encoded import EncodedTransform, unpack_keys
from arrowgbm.params.declaration import integer
from arrowgbm.tables.schema import Schema


def create_node_table(ensemble: Ensemble, max_categories: int) -> pa.Table:
    integer(0).check("max_categories", max_categories)
    trees, input_names = ensemble.trees, ensemble.schema.names
    transforms = [feature.transform for feature in ensemble.features]
    tree = np.repeat(np.arange(trees.n_trees), np.diff(trees.tree_offsets))
    root = trees.tree_offsets[tree]
    node = np.arange(len(tree)) - root
    is_leaf = trees.feature < 0
    categories, missing_left, unseen_left = _describe_category_splits(ensemble, max_categories)
    is_set_split = categories.is_valid().to_numpy(zero_copy_only=False)
    feature = pa.array(trees.feature, mask=is_leaf)
    names = pa.array([input_names[transform.source] for transform in transforms], pa.large_string())
    columns = {
        "tree": tree,
        "node": node,
        "depth": _compute_depths(trees.tree_offsets[:-1], is_leaf, root + trees.right),
        "output": trees.tree_output[tree],
        "tree_weight": trees.tree_weight[tree],
        "feature": names.take(feature),
        "split": pa.array([transform.kind for transform in transforms], pa.large_string()).take(feature),
        "threshold": pa.array(trees.threshold, mask=is_leaf | is_set_split),
        "categories": categories,
        "missing_left": pa.array(missing_left, mask=is_leaf),
        "unseen_left": unseen_left,
        "left": pa.array(node + 1, mask=is_leaf),
        "right": pa.array(trees.right.astype(np.int64), mask=is_leaf),
        "value": _create_vectors(trees.value, ~is_leaf),
        "cover": trees.cover,
        "gain": pa.array(trees.gain, mask=is_leaf),
    }
    if any(len(transform.sources) > 1 for transform in transforms):
        others = [", ".join(input_names[index] for index in item.sources[1:]) or None for item in transforms]
        columns["paired_with"] = pa.array(others, pa.large_string()).take(feature)
    if linear := trees.linear:
        terms = [names.take(linear.feature), pa.array(linear.centre), _create_vectors(linear.slope)]
        structs = pa.StructArray.from_arrays(terms, ["feature", "centre", "slope"])
        columns["terms"] = _create_lists(linear.offsets, structs, ~is_leaf)
    if stats := trees.stats:
        columns["gradient"], columns["hessian"] = map(_create_vectors, (stats.gradient, stats.hessian))
        columns["rows"] = stats.rows
    return pa.table(columns)


def _compute_depths(roots: np.ndarray, is_leaf: np.ndarray, right: np.ndarray) -> np.ndarray:
    depths, frontier, depth = np.zeros(len(is_leaf), np.int32), roots, 0
    while len(splits := frontier[~is_leaf[frontier]]):
        frontier, depth = np.concatenate([splits + 1, right[splits]]), depth + 1
        depths[frontier] = depth
    return depths


def _describe_category_splits(
    ensemble: Ensemble, max_categories: int
) -> tuple[pa.Array, np.ndarray, pa.Array]:
    """Return, for each node, the categories that go left, and whether null and unseen ones do."""
    trees, schema = ensemble.trees, ensemble.schema
    codes = np.split(trees.category_codes, trees.category_offsets[1:-1]) if len(trees.feature) else []
    missing_left, unseen_left = trees.missing_left.copy(), trees.missing_left.copy()
    is_listed, reads_categories = np.zeros((2, len(trees.feature)), bool)
    labels: list[str] = []
    starts = np.zeros(len(trees.feature), np.int64)
    for index, feature in enumerate(ensemble.features):
        transform = feature.transform
        if not transform.is_categorical and not isinstance(transform, EncodedTransform):
            continue
        nodes = np.flatnonzero(trees.feature == index)
        is_listed[nodes], reads_categories[nodes], starts[nodes] = True, True, len(labels)
        if not isinstance(transform, EncodedTransform):
            labels += _list_labels(schema, transform.source)
            continue
        for sides, code in (missing_left, NULL_CODE), (unseen_left, UNSEEN_CODE):
            if not np.isnan(value := transform.table[code + TABLE_OFFSET]):
                sides[nodes] = value <= trees.threshold[nodes]
        table = transform.table[TABLE_OFFSET:]
        order, missing_codes = np.argsort(table, kind="stable"), np.flatnonzero(np.isnan(table))
        counts = np.searchsorted(table[order], trees.threshold[nodes], "right")
        is_listed[nodes] = counts + len(missing_codes) * trees.missing_left[nodes] <= max_categories
        for node, count in zip(nodes[is_listed[nodes]], counts[is_listed[nodes]], strict=True):
            codes[node] = np.sort(order[:count])
            if trees.missing_left[node]:
                codes[node] = np.union1d(codes[node], missing_codes)
        if is_listed[nodes].any():
            labels += _list_encoded_labels(schema, transform)
    lengths = [*map(len, codes)]
    indices = np.concatenate([np.empty(0, np.int64), *codes]) + starts.repeat(lengths)
    texts = pa.array(labels, pa.large_string()).take(indices)
    categories = _create_lists(counts_to_offsets(lengths), texts, ~is_listed)
    return categories, missing_left, pa.array(unseen_left, mask=~reads_categories)


def _list_labels(schema: Schema, source: int) -> list[str]:
    categories = schema.categories[source]
    assert categories is not None
    return [*map(_format_category, categories.to_pylist())]


def _list_encoded_labels(schema: Schema, transform: EncodedTransform) -> list[str]:
    """A combination's label joins those of its columns."""
    if transform.combination is None:
        return _list_labels(schema, transform.source)
    codes = unpack_keys(transform.combination.keys, len(transform.sources))
    parts = []
    for source, source_codes in zip(transform.sources, codes, strict=True):
        labels = np.array(["null"] * TABLE_OFFSET + _list_labels(schema, source), object)
        parts.append(labels.take(source_codes, mode="clip"))
    return [*map(" | ".join, zip(*parts, strict=True))]


def _format_category(value: Any) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def _create_lists(offsets: np.ndarray, values: pa.Array, is_null: np.ndarray) -> pa.Array:
    return pa.LargeListArray.from_arrays(offsets, values, mask=pa.array(is_null))


def _create_vectors(values: np.ndarray, is_null: np.ndarray | None = None) -> pa.Array:
    """Return scalars for a leaf width of 1, and fixed-size lists otherwise."""
    if values.shape[1] == 1:
        return pa.array(values[:, 0], mask=is_null)
    mask = None if is_null is None else pa.array(is_null)
    return pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), values.shape[1], mask=mask)
