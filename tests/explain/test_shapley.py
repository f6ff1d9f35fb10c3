"""Attributions compared with brute-force Shapley values, on random ensembles with every node type."""

from dataclasses import replace
from functools import cache
from itertools import combinations
from math import factorial

import numpy as np
import pyarrow as pa
import pytest

from arrowgbm._kernels.columnar.category_table import TABLE_OFFSET
from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.ensemble.tree_arrays import LinearTerms, TreeArrays
from arrowgbm.explain import explainer
from arrowgbm.explain.runner import AttributionRunner
from arrowgbm.features.categorical import CategoricalTransform
from arrowgbm.features.encoded import EncodedTransform
from arrowgbm.features.feature import Feature
from arrowgbm.features.numeric import NumericTransform
from arrowgbm.model.model import Model
from arrowgbm.tables.schema import Column, Schema

CATEGORIES = ["a", "b", "c", "d", "e"]
NAMES = ["x", "native", "y", "encoded", "unused"]
SCHEMA = Schema(
    tuple(
        Column(name, "category", categories=pa.array(CATEGORIES, pa.large_string()))
        if name in ("native", "encoded")
        else Column(name)
        for name in NAMES
    )
)
NATIVE_FEATURE_INDEX = 1
THRESHOLDS = [-1.0, 0.0, 0.5, np.inf]


def attribute_paths(model, X):
    explainer = model._explainer
    return explainer.expected_value, AttributionRunner(
        explainer, explainer.path_contributions, None
    ).explain_table(X)


def build_tree_arrays(trees, width, **fields):
    """Return `TreeArrays` from one preorder node list per tree.

    A node is (feature, right, threshold, missing_left, codes, value, cover).
    """
    feature, right, threshold, missing_left, codes, value, cover = zip(*sum(trees, []), strict=True)
    return TreeArrays(
        tree_offsets=np.cumsum([0, *map(len, trees)]),
        feature=np.array(feature, np.int32),
        right=np.array(right, np.int32),
        threshold=np.array(threshold, float),
        missing_left=np.array(missing_left),
        category_offsets=np.cumsum([0, *map(len, codes)]),
        category_codes=np.array(sum(codes, []), np.int32),
        value=np.array([np.broadcast_to(leaf, width) for leaf in value], float),
        cover=np.array(cover, float),
        gain=(np.array(feature) >= 0).astype(np.float32),
        **fields,
    )


def create_random_model(seed, n_outputs=1, width=1, depth=5, n_trees=3, linear=False):
    rng = np.random.default_rng(seed)
    tables = rng.normal(size=(2, len(CATEGORIES) + TABLE_OFFSET))
    features = (
        Feature(NumericTransform(0)),
        Feature(CategoricalTransform(1), n_bins=len(CATEGORIES) + 1),
        Feature(NumericTransform(2)),
        Feature(EncodedTransform(3, tables[0])),
        Feature(EncodedTransform(3, tables[1])),
        Feature(NumericTransform(4)),
    )

    def append_subtree(nodes, remaining_depth):
        node_index = len(nodes)
        if remaining_depth == 0 or rng.random() < 0.2:
            nodes.append((-1, 0, 0, False, [], rng.normal(size=width), rng.choice([0, 1e-3, 1, 2, 7, 40])))
            return nodes
        nodes.append(None)
        right = len(append_subtree(nodes, remaining_depth - 1))
        append_subtree(nodes, remaining_depth - 1)
        feature = rng.integers(5)
        codes = (
            sorted(rng.choice(5, rng.integers(1, 5), replace=False))
            if feature == NATIVE_FEATURE_INDEX
            else []
        )
        threshold = 0 if codes else rng.choice(THRESHOLDS)
        nodes[node_index] = (
            feature,
            right,
            threshold,
            rng.random() < 0.5,
            codes,
            0,
            nodes[node_index + 1][6] + nodes[right][6],
        )
        return nodes

    forest = build_tree_arrays(
        [append_subtree([], depth) for _ in range(n_trees)],
        width,
        tree_output=rng.integers(n_outputs - width + 1, size=n_trees, dtype=np.int32),
        tree_weight=rng.uniform(0.2, 2, n_trees),
    )
    if linear:
        offsets = np.cumsum([0, *np.where(forest.feature < 0, rng.integers(3, size=len(forest.feature)), 0)])
        term_features = rng.choice([0, 2, 4], offsets[-1]).astype(np.int32)
        terms = LinearTerms(
            offsets,
            term_features,
            rng.normal(size=len(term_features)),
            rng.normal(size=(len(term_features), width)),
            rng.normal(size=6),
        )
        forest = replace(forest, linear=terms)
    return Model(
        Ensemble(SCHEMA, features, forest, np.arange(forest.n_trees + 1), rng.normal(size=n_outputs))
    )


def create_random_table(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    numbers, texts = [*THRESHOLDS, -np.inf, np.nan, -2.0, 0.25, 3.0], [*CATEGORIES, "new", None]
    return pa.table(
        {
            name: rng.choice(texts if name in ("native", "encoded") else numbers, n_rows).tolist()
            for name in NAMES
        }
    )


def compute_feature_values(model, record):
    def read_feature(feature):
        value = record[NAMES[feature.transform.source]]
        if feature.transform.kind == "number":
            return value
        code = CATEGORIES.index(value) if value in CATEGORIES else -1 if value is None else -2
        return (
            feature.transform.table[code + TABLE_OFFSET]
            if feature.transform.kind == "encoded"
            else code
            if code >= 0
            else np.nan
        )

    return [read_feature(feature) for feature in model.ensemble.features]


def get_children(forest, root, node, x):
    """Return (child, cover fraction) for both children, starting with the child that `x` reaches."""
    pair = [node + 1, root + forest.right[node]]
    value, codes = (
        x[forest.feature[node]],
        forest.category_codes[slice(*forest.category_offsets[node : node + 2])],
    )
    goes_left = value in codes if len(codes) else value <= forest.threshold[node]
    if not (forest.missing_left[node] if np.isnan(value) else goes_left):
        pair.reverse()
    total = forest.cover[pair].sum()
    return [(child, forest.cover[child] / total if total else 0.5) for child in pair]


def get_linear_terms(forest, leaf):
    terms = forest.linear
    term_indices = range(*terms.offsets[leaf : leaf + 2]) if terms else ()
    return [
        (terms.feature[i], terms.slope[i], terms.centre[i], terms.feature_means[terms.feature[i]])
        for i in term_indices
    ]


def compute_subtree_mean(model, root, node, x, coalition):
    forest = model.forest
    if forest.feature[node] < 0:
        return forest.value[node] + sum(
            slope * (mean - centre) for _, slope, centre, mean in get_linear_terms(forest, node)
        )
    pair = get_children(forest, root, node, x)
    if model.ensemble.features[forest.feature[node]].transform.source in coalition:
        return compute_subtree_mean(model, root, pair[0][0], x, coalition)
    return sum(
        cover_fraction * compute_subtree_mean(model, root, child, x, coalition)
        for child, cover_fraction in pair
    )


def iterate_trees(model):
    forest = model.forest
    for root, first_output, weight in zip(
        forest.tree_offsets, forest.tree_output, forest.tree_weight, strict=False
    ):
        yield root, slice(first_output, first_output + forest.value.shape[1]), weight


def compute_path_contributions(model, x):
    """Return the contributions from node mean differences and from the reached leaves' linear terms."""
    contributions, terms = np.zeros((2, len(NAMES), len(model.base_score)))
    for root, outputs, weight in iterate_trees(model):
        node = root
        while model.forest.feature[node] >= 0:
            child = get_children(model.forest, root, node, x)[0][0]
            change = compute_subtree_mean(model, root, child, x, ()) - compute_subtree_mean(
                model, root, node, x, ()
            )
            contributions[model.ensemble.features[model.forest.feature[node]].transform.source, outputs] += (
                weight * change
            )
            node = child
        for feature, slope, centre, mean in get_linear_terms(model.forest, node):
            value = x[feature] if np.isfinite(x[feature]) else centre
            terms[model.ensemble.features[feature].transform.source, outputs] += (
                weight * slope * (value - mean)
            )
    return contributions, terms


def compute_exact_shapley(model, x):
    """Return the expected value, Shapley values and interactions by enumerating all column subsets."""

    @cache
    def compute_coalition_value(coalition):
        total = model.base_score.copy()
        for root, outputs, weight in iterate_trees(model):
            total[outputs] += weight * compute_subtree_mean(model, root, root, x, coalition)
        return total

    def average_over_subsets(others, effect):
        m = len(others)
        subsets = [frozenset(s) for size in range(m + 1) for s in combinations(others, size)]
        return sum(factorial(len(s)) * factorial(m - len(s)) / factorial(m + 1) * effect(s) for s in subsets)

    all_columns = set(range(len(NAMES)))
    values = compute_path_contributions(model, x)[1]
    interactions = np.zeros((len(NAMES), *values.shape))
    for i in all_columns:
        values[i] += average_over_subsets(
            all_columns - {i}, lambda s, i=i: compute_coalition_value(s | {i}) - compute_coalition_value(s)
        )
        for j in all_columns - {i}:
            interactions[i, j] = average_over_subsets(
                all_columns - {i, j},
                lambda s, i=i, j=j: (
                    (
                        compute_coalition_value(s | {i, j})
                        - compute_coalition_value(s | {i})
                        - compute_coalition_value(s | {j})
                        + compute_coalition_value(s)
                    )
                    / 2
                ),
            )
        interactions[i, i] = values[i] - interactions[i].sum(axis=0)
    return compute_coalition_value(frozenset()), values, interactions


MODEL_OPTIONS = {
    "scalar": {},
    "stumps": {"depth": 1, "n_trees": 8},
    "deep": {"depth": 9, "n_trees": 1},
    "one tree per class": {"n_outputs": 3, "n_trees": 4},
    "vector leaves": {"n_outputs": 3, "width": 2},
    "linear leaves": {"linear": True},
    "linear vector leaves": {"linear": True, "n_outputs": 2, "width": 2},
}


def assert_close(actual, expected):
    np.testing.assert_allclose(np.squeeze(actual), np.squeeze(expected), rtol=0, atol=1e-11)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("model_kind", MODEL_OPTIONS)
def test_attributions_match_brute_force(model_kind, seed):
    model, X = create_random_model(seed, **MODEL_OPTIONS[model_kind]), create_random_table(5, seed)
    expected, values = model.shap_values(X, include_expected_value=True)
    interactions = model.shap_interaction_values(X)
    bias, contributions = attribute_paths(model, X)
    for row, record in enumerate(X.to_pylist()):
        x = compute_feature_values(model, record)
        for actual, reference in zip(
            (expected, values[row], interactions[row]), compute_exact_shapley(model, x), strict=True
        ):
            assert_close(actual, reference)
        assert_close(contributions[row], sum(compute_path_contributions(model, x)))
    assert_close(bias, expected)


@pytest.mark.parametrize("model_kind", MODEL_OPTIONS)
def test_attributions_sum_to_the_raw_score(model_kind):
    model, X = create_random_model(3, **MODEL_OPTIONS[model_kind] | {"n_trees": 20}), create_random_table(333)
    expected, values = model.shap_values(X, include_expected_value=True)
    interactions = model.shap_interaction_values(X)
    bias, contributions = attribute_paths(model, X)
    assert_close(expected + values.sum(axis=1), model.predict_raw(X))
    assert_close(bias + contributions.sum(axis=1), model.predict_raw(X))
    assert_close(interactions.sum(axis=2), values)
    np.testing.assert_array_equal(interactions, interactions.swapaxes(1, 2))
    assert not values[:, NAMES.index("unused")].any()


@pytest.mark.parametrize("method", ["shap_values", "shap_interaction_values"])
def test_attributions_are_invariant_to_thread_count_and_batching(method, monkeypatch):
    model, X = create_random_model(4, n_outputs=2, n_trees=40, linear=True), create_random_table(1000)
    single_stage_result = getattr(model.replace(), method)(X)
    monkeypatch.setattr(explainer, "MAX_STAGE_COST", 200)
    explain = getattr(model, method)
    baseline = explain(X, n_jobs=1)
    for n_jobs in (2, 8):
        np.testing.assert_array_equal(explain(X, n_jobs=n_jobs), baseline)
    np.testing.assert_array_equal(explain(X.slice(517, 1)), baseline[517:518])
    np.testing.assert_array_equal(explain(X.to_reader(77)), baseline)
    assert explain(X.slice(0, 0)).shape == (0, *baseline.shape[1:])
    assert_close(baseline, single_stage_result)


def create_chain_model(depth, n_features):
    """Return a one-tree model that scores 1 if x <= 0 at every split, else 0. Left children get 99% cover."""
    splits = [(i % n_features, 2 * depth - i, 0.0, False, [], 0, 0.99**i) for i in range(depth)]
    leaves = [(-1, 0, 0, False, [], 0, 0.01 * 0.99**i) for i in reversed(range(depth))]
    tree = [*splits, (-1, 0, 0, False, [], 1, 0.99**depth), *leaves]
    forest = build_tree_arrays([tree], 1, tree_output=np.zeros(1, np.int32), tree_weight=np.ones(1))
    features = [Feature(NumericTransform(index)) for index in range(n_features)]
    return Model(Ensemble(Schema.from_numeric_names(n_features), features, forest, [0, 1], np.zeros(1)))


@pytest.mark.parametrize(("depth", "n_features"), [(120, 120), (600, 3)])
def test_symmetric_features_of_a_deep_tree_get_equal_attributions(depth, n_features):
    model, X = create_chain_model(depth, n_features), -np.ones((2, n_features))
    values, interactions = model.shap_values(X), model.shap_interaction_values(X)
    assert_close(values, np.full(X.shape, (1 - 0.99**depth) / n_features))
    assert_close(interactions.sum(axis=2), values)
    assert np.ptp(interactions[0][~np.eye(n_features, dtype=bool)]) < 1e-12


@pytest.mark.parametrize(("n_codes", "max_code"), [(3, 7), (13, 15), (13, 16), (900, 4000), (13, 4999)])
def test_attributions_handle_short_long_and_sparse_category_sets(n_codes, max_code):
    codes = [*sorted(np.random.default_rng(0).choice(max_code, n_codes - 1, replace=False)), max_code]
    stump = [(0, 2, 0, False, codes, 0, 4), (-1, 0, 0, False, [], 4, 1), (-1, 0, 0, False, [], 0, 3)]
    forest = build_tree_arrays(
        [stump, stump], 1, tree_output=np.zeros(2, np.int32), tree_weight=np.full(2, 0.5)
    )
    schema = Schema((Column("id", "category", categories=pa.array(range(5000))),))
    model = Model(
        Ensemble(
            schema,
            (Feature(CategoricalTransform(0), n_bins=5001),),
            forest,
            np.arange(forest.n_trees + 1),
            np.zeros(1),
        )
    )
    ids = np.append(np.arange(5003.0), np.nan)
    expected = np.where(np.isin(ids, codes), 3, -1)
    assert_close(model.shap_values({"id": ids}), expected)
    assert_close(attribute_paths(model, {"id": ids})[1], expected)


def test_single_leaf_trees_give_zero_attributions():
    model = create_random_model(0, depth=0)
    expected, values = model.shap_values(create_random_table(3), include_expected_value=True)
    assert not values.any()
    assert_close(expected, model.predict_raw(create_random_table(1)))


def test_oversized_interaction_output_raises_memory_error():
    X = np.broadcast_to(np.zeros(120), (10**9, 120))
    with pytest.raises(MemoryError, match=r"1,000,000,000 x 120 x 120.* 115,200.0 GB"):
        create_chain_model(120, 120).shap_interaction_values(X)


def test_importances_sum_over_the_encodings_of_a_column():
    model, X = create_random_model(5, n_outputs=2, n_trees=10), create_random_table(500)
    counts = np.bincount(model.forest.feature[model.forest.feature >= 0])
    splits = dict(zip(NAMES, [*counts[:3], counts[3] + counts[4], 0], strict=True))
    assert dict(model.feature_importances(method="split")) == splits
    ranked = model.feature_importances(X)
    mean_magnitudes = np.abs(model.shap_values(X)).mean(axis=0).sum(axis=1)
    assert [name for name, _ in ranked] == [NAMES[i] for i in np.argsort(-mean_magnitudes)]
    assert_close([value for _, value in ranked], np.sort(mean_magnitudes)[::-1])
    assert model.feature_importances(X.to_reader(33), n_jobs=3) == ranked
