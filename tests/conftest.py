"""Factories for random models and matching frames, and a NumPy reference scorer."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from arrowgbm import Model
from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.ensemble.output_spec import OutputSpec
from arrowgbm.ensemble.tree_arrays import LinearTerms, NodeStats, TreeArrays
from arrowgbm.features.categorical import CategoricalTransform
from arrowgbm.features.encoded import EncodedTransform
from arrowgbm.features.feature import Feature
from arrowgbm.features.numeric import NumericTransform
from arrowgbm.tables.schema import Column, Schema

N_NUMERIC_COLUMNS = 4
CATEGORIES = {
    "city": [f"é{index:02}" for index in range(40)],
    "shop": [f"s{index:03}" for index in range(300)],
}
SCHEMA = Schema(
    (
        *(Column(name) for name in ("a", "d, km [x]", "^цена$", "*")),
        *(
            Column(name, "category", categories=pa.array(values, pa.large_string()))
            for name, values in CATEGORIES.items()
        ),
    )
)


def generate_right_children(rng, n_splits):
    """Return the right child index of each node of a random tree, in preorder; 0 at leaves."""
    right, pending = np.zeros(2 * n_splits + 1, np.int32), [(0, n_splits)]
    while pending:
        node_index, size = pending.pop()
        if size:
            left_size = int(size * rng.random())
            right[node_index] = node_index + 2 * left_size + 2
            pending += [(node_index + 1, left_size), (right[node_index], size - 1 - left_size)]
    return right


def create_random_model(
    seed=0, sizes=(0, 1, 7, 30, 63) * 8, n_outputs=1, width=1, linear=False, stats=False, digits=1, **fields
):
    rng = np.random.default_rng(seed)
    table = np.append(np.nan, rng.normal(size=301).round(1))
    features = (
        *(
            Feature(NumericTransform(index), edges=np.array([-1.0, 1.0]), n_bins=4)
            for index in range(N_NUMERIC_COLUMNS)
        ),
        Feature(EncodedTransform(5, table)),
        Feature(EncodedTransform(5, -table)),
        Feature(CategoricalTransform(4), n_bins=41),
        Feature(CategoricalTransform(5)),
    )
    right = np.concatenate([np.zeros(0, np.int32), *(generate_right_children(rng, size) for size in sizes)])
    n_nodes, is_split = len(right), right > 0
    feature = np.where(is_split, rng.choice([0, 0, 0, 0, *range(8)], n_nodes), -1)
    threshold = rng.normal(size=n_nodes).round(digits)
    threshold[rng.random(n_nodes) < 0.02] = np.inf
    threshold[rng.random(n_nodes) < 0.01] = -np.inf
    goes_left = rng.random((np.sum(feature >= 6), 300)) < rng.random((np.sum(feature >= 6), 1))
    goes_left[feature[feature >= 6] == 6, 37:] = False
    n_codes = np.zeros(n_nodes, int)
    n_codes[feature >= 6] = goes_left.sum(axis=1)
    n_terms = rng.integers(4, size=n_nodes) * ~is_split
    terms = LinearTerms(
        offsets=np.append(0, n_terms.cumsum()),
        feature=rng.integers(6, size=n_terms.sum()),
        centre=rng.normal(size=n_terms.sum()),
        slope=rng.normal(size=(n_terms.sum(), width)),
        feature_means=rng.normal(size=8),
    )
    forest = TreeArrays(
        tree_offsets=np.append(0, np.cumsum(2 * np.array(sizes) + 1)),
        tree_output=np.arange(len(sizes)) % (n_outputs - width + 1),
        tree_weight=rng.random(len(sizes)),
        feature=feature,
        right=right,
        threshold=np.where(is_split & (feature < 6), threshold, 0),
        missing_left=is_split & (rng.random(n_nodes) < 0.5),
        category_offsets=np.append(0, n_codes.cumsum()),
        category_codes=np.nonzero(goes_left)[1],
        value=np.where(is_split[:, None], 0, rng.normal(size=(n_nodes, width))),
        cover=rng.random(n_nodes),
        gain=rng.random(n_nodes) * is_split,
        linear=terms if linear else None,
        stats=NodeStats(*rng.random((2, n_nodes, width)), np.arange(n_nodes)) if stats else None,
    )
    output = OutputSpec(quantiles=fields.pop("quantiles", None))
    return Model(
        Ensemble(SCHEMA, features, forest, np.arange(forest.n_trees + 1), rng.normal(size=n_outputs), output)
    ).replace(**fields)


def create_random_frame(n_rows, seed=0, missing=0.1, digits=1):
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(N_NUMERIC_COLUMNS, n_rows)).round(digits)
    is_special = rng.random(numbers.shape) < missing
    numbers[is_special] = rng.choice([np.nan, np.nan, np.inf, -np.inf], is_special.sum())
    columns = {name: pl.Series(values) for name, values in zip(SCHEMA.names, numbers, strict=False)}
    columns["a"] = columns["a"].fill_nan(None)
    for name, categories in CATEGORIES.items():
        choices = np.array(categories + [None, "unseen"] * int(missing * len(categories)), object)
        columns[name] = pl.Series(rng.choice(choices, n_rows).tolist(), dtype=pl.String)
    return pl.DataFrame(columns)


def compute_reference_scores(model, frame, offset=0):
    forest, n_rows = model.forest, len(frame)
    x = np.empty((len(model.ensemble.features), n_rows))
    for index, feature in enumerate(model.ensemble.features):
        column = frame.to_series(feature.transform.source)
        if feature.transform.kind == "number":
            x[index] = column.to_numpy()
            continue
        code_by_category = {None: -1} | {
            category: code for code, category in enumerate(CATEGORIES[column.name])
        }
        codes = np.array([code_by_category.get(category, -2) for category in column], int)
        x[index] = (
            feature.transform.table[codes + 2]
            if feature.transform.kind == "encoded"
            else np.where(codes < 0, np.nan, codes)
        )
    is_category = np.array([feature.transform.kind == "category" for feature in model.ensemble.features])
    in_set = np.zeros((len(forest.feature), 300), bool)
    in_set[np.repeat(np.arange(len(in_set)), np.diff(forest.category_offsets)), forest.category_codes] = True

    scores = np.tile(model.base_score, (n_rows, 1)) + offset
    for root, output, weight in zip(
        forest.tree_offsets, forest.tree_output, forest.tree_weight, strict=False
    ):
        node_index = np.full(n_rows, root)
        while len(rows := np.flatnonzero(forest.feature[node_index] >= 0)):
            node = node_index[rows]
            value = x[forest.feature[node], rows]
            left = value <= forest.threshold[node]
            is_set_split = is_category[forest.feature[node]] & ~np.isnan(value)
            left[is_set_split] = in_set[node[is_set_split], value[is_set_split].astype(int)]
            left = np.where(np.isnan(value), forest.missing_left[node], left)
            node_index[rows] = np.where(left, node + 1, root + forest.right[node])
        leaf = forest.value[node_index]
        if linear := forest.linear:
            for term_index in range(np.diff(linear.offsets).max()):
                rows = np.flatnonzero(
                    linear.offsets[node_index] + term_index < linear.offsets[node_index + 1]
                )
                term = linear.offsets[node_index[rows]] + term_index
                shift = x[linear.feature[term], rows] - linear.centre[term]
                leaf[rows] += linear.slope[term] * np.where(np.isfinite(shift), shift, 0)[:, None]
        scores[:, output : output + leaf.shape[1]] += weight * leaf
    return scores[:, 0] if scores.shape[1] == 1 else scores


@pytest.fixture(scope="session")
def factory():
    return SimpleNamespace(
        create_model=create_random_model,
        create_frame=create_random_frame,
        compute_reference_scores=compute_reference_scores,
    )
