"""Interventional SHAP values against the definition, and leaf indices against scores."""

from dataclasses import replace
from itertools import product
from math import comb

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import arrowgbm as ag
from arrowgbm.ensemble.tree_arrays import counts_to_offsets
from arrowgbm.features.arithmetic import LinearCombinationTransform, ProductTransform
from arrowgbm.features.encoded import CategoryCombination, EncodedTransform, pack_keys
from arrowgbm.features.feature import Feature
from arrowgbm.features.numeric import NumericTransform
from arrowgbm.tables.schema import Schema


def compute_brute_force(model, X, background):
    """Return the Shapley values of X's columns, from the raw scores of every mixed row."""
    n_columns, values = X.width, 0
    left, right = X[np.arange(len(X)).repeat(len(background))], pl.concat([background] * len(X))
    for coalition in product([False, True], repeat=n_columns):
        mixed = pl.DataFrame([(left if known else right)[:, index] for index, known in enumerate(coalition)])
        means = model.predict_raw(mixed).reshape(len(X), len(background), -1).mean(axis=1)
        size = sum(coalition)
        weights = [(1 if known else -1) / comb(n_columns - 1, size - known) for known in coalition]
        values = values + means[:, None] * np.array(weights)[:, None] / n_columns
    return values.squeeze()


@pytest.mark.parametrize(
    "options", [{}, {"n_outputs": 3}, {"n_outputs": 3, "width": 2, "linear": True}, {"sizes": (400,)}]
)
def test_values_equal_brute_force(factory, options):
    model, X, background = (
        factory.create_model(**options),
        factory.create_frame(9),
        factory.create_frame(25, 1),
    )
    expected_value, values = model.shap_values(X, background=background, include_expected_value=True)
    assert_allclose(values, compute_brute_force(model, X, background), atol=1e-10)
    assert_allclose(expected_value, model.predict_raw(background).mean(axis=0))


def create_chain_model(factory, n_columns):
    """One tree whose splits test each column in turn, and continue on the left."""
    model = factory.create_model(sizes=(n_columns,))
    is_split = np.arange(2 * n_columns + 1) < n_columns
    trees = replace(
        model.forest,
        feature=np.where(is_split, np.arange(len(is_split)), -1),
        right=np.where(is_split, 2 * n_columns - np.arange(len(is_split)), 0),
        threshold=1.0 * is_split,
        category_offsets=counts_to_offsets(0 * is_split),
        category_codes=[],
        value=np.where(is_split, 0, np.sin(np.arange(len(is_split))))[:, None],
    )
    features = [Feature(NumericTransform(index)) for index in range(n_columns)]
    return model.replace(forest=trees, features=features, schema=Schema.from_numeric_names(n_columns))


@pytest.mark.parametrize("n_columns", [63, 70])  # a pattern has 63 bits
def test_long_paths_are_additive(factory, n_columns):
    X, model = (
        np.random.default_rng(0).normal(-1, size=(400, n_columns)),
        create_chain_model(factory, n_columns),
    )
    expected_value, values = model.shap_values(X, background=X[:200], include_expected_value=True)
    assert_allclose(expected_value + values.sum(axis=1), model.predict(X), atol=1e-12)


def add_joint_features(model):
    """Replace three features by a ratio, a sum of four columns and a pair of categories."""
    rng, features = np.random.default_rng(0), list(model.ensemble.features)
    keys = np.unique(pack_keys([rng.integers(1, 42, 9000), rng.integers(1, 302, 9000)]))
    features[1] = Feature(ProductTransform(1, (0,), divides=True))
    features[2] = Feature(LinearCombinationTransform(2, (0, 3, 1), (1.0, -0.5, 0.5, 0.2)))
    features[4] = Feature(
        EncodedTransform(4, rng.normal(size=len(keys) + 2), CategoryCombination((5,), keys))
    )
    trees = model.forest
    if linear := trees.linear:  # terms read features of one column
        trees = replace(trees, linear=replace(linear, feature=np.array([0, 3, 5])[linear.feature % 3]))
    return model.replace(features=features, forest=trees)


@pytest.mark.parametrize("options", [{}, {"n_outputs": 3, "width": 2, "linear": True}])
def test_features_of_several_columns_equal_brute_force(factory, options):
    model = add_joint_features(factory.create_model(**options))
    X, background = factory.create_frame(4), factory.create_frame(140, 1)
    assert_allclose(
        model.shap_values(X, background=background), compute_brute_force(model, X, background), atol=1e-10
    )


def test_values_do_not_depend_on_threads_or_batches(factory):
    model, X = add_joint_features(factory.create_model(sizes=(30, 63, 1, 1, 1))), factory.create_frame(4500)
    expected = model.shap_values(X, background=X[:50], n_jobs=1)
    assert_array_equal(model.shap_values(X, background=X[:50].to_arrow().to_reader(7), n_jobs=3), expected)
    assert_array_equal(model.shap_values(X[5:6], background=X[:50]), expected[5:6])


def test_invalid_background_is_rejected(factory):
    model, X = factory.create_model(), factory.create_frame(5)
    with pytest.raises(ValueError, match="background has no rows"):
        model.shap_values(X, background=X[:0])
    with pytest.raises(ValueError, match="background lacks columns"):
        model.shap_values(X, background=X.drop("a"))


def test_constant_model_has_zero_values():
    X = np.ones((20, 2))
    model = ag.GBMRegressor(training_policy="manual", n_estimators=2).fit(X, np.arange(20))
    assert not model.shap_values(X, background=X).any()
    assert not model.predict_leaves(X).any()


@pytest.mark.parametrize("has_background", [False, True])
def test_values_add_up_to_sorted_quantiles(factory, has_background):
    model = factory.create_model(n_outputs=3, link="sorted", quantiles=(0.5, 0.9, 0.1))
    X = factory.create_frame(50)
    assert (model.predict(X) != model.predict_raw(X)).any()
    background = X[:20] if has_background else None
    expected_value, values = model.shap_values(X, background=background, include_expected_value=True)
    assert_allclose(expected_value + values.sum(axis=1), model.predict(X))


def test_leaves_index_the_node_table(factory):
    model, X = factory.create_model(), factory.create_frame(700)
    leaves, nodes = model.predict_leaves(X.to_arrow().to_reader(300)), model.nodes()
    values = (nodes["value"] * nodes["tree_weight"]).to_numpy()[leaves + model.forest.tree_offsets[:-1]]
    assert_allclose(model.base_score + values.sum(axis=1), model.predict(X))
