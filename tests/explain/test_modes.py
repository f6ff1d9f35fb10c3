"""Attributions of fitted models sum to the raw score in every training mode."""

import numpy as np
import polars as pl
import pytest
from sklearn.exceptions import NotFittedError

import arrowgbm as ag
from arrowgbm.explain.runner import AttributionRunner

rng = np.random.default_rng(0)
N_ROWS = 600
x, shop, vector = rng.normal(size=N_ROWS), rng.integers(80, size=N_ROWS), rng.normal(size=(N_ROWS, 2))
colour = rng.choice(["red", "green", "blue", None], N_ROWS)
FRAME = pl.DataFrame(
    {
        "x": np.where(rng.random(N_ROWS) < 0.1, np.nan, x),
        "colour": colour.tolist(),
        "shop": shop.astype(str),
        "vector": vector,
        "constant": np.ones(N_ROWS),
    }
)
TEST_FRAME = pl.concat(
    [FRAME[:70], FRAME[:9].with_columns(colour=pl.lit("teal"), shop=pl.lit("new"), x=np.inf)]
)
TARGET = x * (1 + (colour == "red")) + shop % 3 + vector[:, 1]
CLASSES = np.array(["a", "b", "c"])[np.digitize(TARGET, [0, 2])]
MODES = {
    "plain": (ag.GBMRegressor, {}, TARGET),
    "large unit": (ag.GBMRegressor, {}, 1e9 * TARGET),
    "unlimited depth": (ag.GBMRegressor, {"max_depth": None, "min_data_in_leaf": 1}, TARGET),
    "leaf-wise": (ag.GBMRegressor, {"tree_growth": "leaf"}, TARGET),
    "sampled": (ag.GBMRegressor, {"row_subsample": 0.5, "col_subsample": 0.5}, TARGET),
    "goss": (ag.GBMRegressor, {"boosting_mode": "goss"}, TARGET),
    "dart": (ag.GBMRegressor, {"boosting_mode": "dart", "dart_drop_rate": 0.5}, TARGET),
    "morph": (ag.GBMRegressor, {"training_mode": "morph"}, TARGET),
    "dro": (ag.GBMRegressor, {"leaf_solver": "dro"}, TARGET),
    "monotone": (ag.GBMRegressor, {"monotone_constraints": {"x": 1}}, TARGET),
    "linear": (ag.GBMRegressor, {"leaf_model": "linear", "min_data_in_leaf": 20}, TARGET),
    "poisson": (ag.GBMRegressor, {"objective": "poisson"}, np.exp(TARGET / 3)),
    "quantiles": (ag.GBMRegressor, {"objective": "quantile", "quantile_alpha": [0.45, 0.55]}, TARGET),
    "two targets": (ag.GBMRegressor, {}, np.column_stack([TARGET, x])),
    "binary": (ag.GBMClassifier, {}, TARGET > 1),
    "classes": (ag.GBMClassifier, {}, CLASSES),
    "classes, dart, linear": (ag.GBMClassifier, {"boosting_mode": "dart", "leaf_model": "linear"}, CLASSES),
}
RELEVANCE, QUERIES = np.digitize(TARGET, [0, 2]), {"group": np.arange(N_ROWS) // 20}
EXPOSURES = {"factor_exposures": vector[:, :1] + vector[:, 1:]}
MODES |= {
    "ranker": (ag.GBMRanker, {}, RELEVANCE, QUERIES),
    "two labels": (ag.MultiLabelGBMRanker, {}, np.c_[RELEVANCE, x > 0], QUERIES),
    "joint labels": (ag.MultiLabelGBMRanker, {"multi_label_mode": "joint"}, np.c_[RELEVANCE, x > 0], QUERIES),
    "neutral target": (ag.GBMRegressor, {"neutralization": "pre_target"}, TARGET, EXPOSURES),
    "split penalty": (
        ag.GBMRegressor,
        {"neutralization": "split_penalty", "factor_penalty": 1},
        TARGET,
        EXPOSURES,
    ),
    "neutral ranker": (
        ag.GBMRanker,
        {"neutralization": "per_round_gradient"},
        RELEVANCE,
        QUERIES | EXPOSURES,
    ),
}


def attribute_paths(model, X):
    explainer = model._explainer
    return explainer.expected_value, AttributionRunner(
        explainer, explainer.path_contributions, None
    ).explain_table(X)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-10 * np.abs(expected).max())


def fit_mode(mode, **fit_arguments):
    estimator_class, parameters, y, *arguments = MODES[mode]
    estimator = estimator_class(n_estimators=10, max_cat_threshold=32, **parameters)
    return estimator.fit(FRAME, y, **dict(*arguments), **fit_arguments)


@pytest.mark.parametrize("mode", MODES)
def test_explanations_sum_to_the_raw_score(mode):
    assert_additive(fit_mode(mode))


@pytest.mark.parametrize("mode", ["plain", "dart", "linear", "classes", "neutral target", "neutral ranker"])
def test_continued_fit_explanations_sum_to_the_raw_score(mode):
    first = fit_mode(mode).model_
    continued = fit_mode(mode, init_model=first)
    assert len(continued.model_.forest.tree_output) == 2 * len(first.forest.tree_output)
    assert_additive(continued)


def assert_additive(estimator):
    raw = estimator.model_.predict_raw(TEST_FRAME)
    expected, values = estimator.shap_values(TEST_FRAME, include_expected_value=True)
    assert values.shape == (len(TEST_FRAME), 6, *raw.shape[1:])
    is_sorted = estimator.model_.link == "sorted"
    assert_close(expected + values.sum(axis=1), estimator.predict(TEST_FRAME) if is_sorted else raw)
    assert_close(estimator.shap_interaction_values(TEST_FRAME).sum(axis=2), values)
    assert values[:, 0].any()
    assert not values[:, 5].any()
    bias, contributions = attribute_paths(estimator.model_, TEST_FRAME)
    assert_close((bias + contributions.sum(axis=1)).reshape(raw.shape), raw)
    np.testing.assert_array_equal(ag.load(estimator.artifact_bytes).shap_values(TEST_FRAME), values)


def test_expected_value_is_the_weighted_mean_training_score():
    numbers, weight = FRAME.drop("shop"), rng.uniform(0, 3, N_ROWS)
    model = ag.GBMRegressor(n_estimators=10, training_policy="manual", objective="absolute_error")
    model.fit(numbers, TARGET, sample_weight=weight)
    expected, _ = model.shap_values(numbers, include_expected_value=True)
    assert expected == pytest.approx(np.average(model.predict(numbers), weights=weight), rel=1e-5)


def test_explanations_exclude_the_offset():
    model = ag.GBMRegressor(n_estimators=5).fit(FRAME, TARGET, offset=x)
    assert_close(model.explain(FRAME).sum_horizontal().to_numpy() + x, model.predict(FRAME, offset=x))


def test_unfitted_estimator_raises_not_fitted_error():
    with pytest.raises(NotFittedError):
        ag.GBMRegressor().shap_values(FRAME)
