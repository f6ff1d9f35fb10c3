"""Edge cases of linear leaves. test_formulas.py checks their formula."""

import numpy as np
import polars as pl
import pytest

import arrowgbm as ag

rng = np.random.default_rng(0)


def create_single_tree_regressor(**params):
    defaults = {"training_policy": "manual", "n_estimators": 1, "learning_rate": 1, "leaf_model": "linear"}
    return ag.GBMRegressor(**defaults | params)


@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (1.7e9, 10), (0, 1e-12), (0, 1e30)])
def test_linear_fit_extrapolates_at_any_feature_scale(origin, unit):
    x = rng.normal(size=(5000, 1))
    model = create_single_tree_regressor(max_depth=1).fit(origin + unit * x, 3 * x[:, 0] + 1)
    np.testing.assert_allclose(
        model.predict(origin + unit * np.array([[-50.0], [50]])), [-149, 151], rtol=1e-4
    )


def test_non_finite_values_are_imputed_with_the_leaf_center():
    x = np.r_[np.linspace(0, 1, 100), np.linspace(2, 3, 100), [np.nan] * 30, np.inf]
    y = np.r_[x[:100], 100 + 2 * x[100:200], [105] * 31]
    np.testing.assert_allclose(
        create_single_tree_regressor(max_depth=1).fit(x[:, None], y).predict(x[:, None]), y, atol=1e-4
    )


def test_singular_system_falls_back_to_constant_leaf():
    X = np.array([[0, 0], [1, 1], [9, 0], [9, 0], [0, 9], [0, 9], [9, 9], [9, 9]], float)
    model = create_single_tree_regressor(max_depth=2, min_data_in_leaf=2).fit(
        X, [0, 2, 50, 50, 100, 100, 200, 200]
    )
    np.testing.assert_allclose(model.predict(X[:2]), [1, 1], atol=1e-4)


def test_regressors_are_the_first_eight_numeric_path_features():
    X, category = rng.normal(size=(12_000, 12)), rng.integers(2, size=12_000)
    frame = pl.DataFrame(X).with_columns(category=category.astype(str))
    nodes = (
        create_single_tree_regressor(max_depth=10, lambda_l2=0.1, min_data_in_leaf=3)
        .fit(frame, X.sum(1) + 9 * category)
        .model_.nodes()
    )
    ancestor_features, max_numeric_count = {0: []}, 0
    for node, feature, left, right, terms in nodes.select(
        "node", "feature", "left", "right", "terms"
    ).iter_rows():
        if feature is None:
            numeric_features = [name for name in dict.fromkeys(ancestor_features[node]) if name != "category"]
            assert [term["feature"] for term in terms] == numeric_features[:8]
            max_numeric_count = max(max_numeric_count, len(numeric_features))
        else:
            ancestor_features[left] = ancestor_features[right] = [*ancestor_features[node], feature]
    assert max_numeric_count > 8 and nodes["feature"][0] == "category"


def test_vector_leaves_have_a_slope_for_each_output():
    x = rng.normal(size=(300, 1))
    model = create_single_tree_regressor(max_depth=2, multi_strategy="multi_output_tree").fit(x, x * [2, -5])
    np.testing.assert_allclose(model.predict([[10.0]]), [[20, -50]], rtol=1e-4)


def test_linear_term_is_limited_to_max_step():
    x = np.r_[rng.uniform(size=500), 100]  # the gamma hessian of the last row is nearly 0
    y = np.r_[np.exp(3 * x[:-1]), 1e-9]
    model = (
        create_single_tree_regressor(objective="gamma", max_depth=1, min_data_in_leaf=100)
        .fit(x[:, None], y)
        .model_
    )
    linear_part = model.predict_raw([[100.0]]) - model.base_score - model.forest.value[-1]
    assert np.abs(linear_part) == pytest.approx(5)
