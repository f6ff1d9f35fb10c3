"""Imported models against their sources, over objectives, boosters and kinds of input."""

from itertools import product

import lightgbm as lgb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.base import is_classifier

import arrowgbm as ag

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")

rng = np.random.default_rng(0)
ROW_COUNT = 300
X = np.where(rng.random((ROW_COUNT, 4)) < 0.3, 0, rng.normal(size=(ROW_COUNT, 4)))
SIGNAL = 2 * (X[:, 0] == 0) + X[:, 1] - X[:, 2] * X[:, 3]
X[:, 2:][rng.random((ROW_COUNT, 2)) < 0.1] = np.nan
TARGETS = {
    "real": SIGNAL,
    "positive": np.exp(SIGNAL / 3),
    "fraction": 1 / (1 + np.exp(-SIGNAL)),
    "targets": np.column_stack([SIGNAL, 10 * X[:, 1]]),
    "binary": (SIGNAL > 0.5).astype(int),
    "classes": np.digitize(SIGNAL, [0, 1.5]),
    "labels": np.column_stack([SIGNAL > 0, SIGNAL > 1, X[:, 1] > 0]).astype(int),
}
XGBOOST_OBJECTIVES = [
    *[(f"reg:{name}", "real", {}) for name in ("squarederror", "pseudohubererror", "absoluteerror")],
    *[(name, "positive", {}) for name in ("reg:squaredlogerror", "reg:gamma", "reg:tweedie")],
    *[(name, "positive", {}) for name in ("count:poisson", "survival:cox")],
    *[("reg:quantileerror", "real", {"quantile_alpha": alpha}) for alpha in (0.7, [0.2, 0.5, 0.8])],
    *[("reg:expectileerror", "real", {"expectile_alpha": alpha}) for alpha in (0.7, [0.2, 0.5, 0.8])],
    ("reg:logistic", "fraction", {}),
    ("reg:squarederror", "targets", {}),
    *product(("binary:logistic", "binary:logitraw"), ("binary", "labels"), [{}]),
    *product(("multi:softprob", "multi:softmax"), ["classes"], [{}]),
]
XGBOOST_BOOSTERS = {
    "gbtree": {},
    "dart": {"rate_drop": 0.5},
    "forest": {"num_parallel_tree": 2, "subsample": 0.7},
    "vector": {"multi_strategy": "multi_output_tree"},
    "vector dart": {"multi_strategy": "multi_output_tree", "rate_drop": 0.5},
}
LIGHTGBM_OBJECTIVES = [
    *product(("l2", "l1", "huber", "fair", "quantile"), ["real"]),
    *product(("poisson", "gamma", "tweedie", "mape"), ["positive"]),
    *product(("cross_entropy", "cross_entropy_lambda"), ["fraction"]),
    ("binary", "binary"),
    *product(("multiclass", "multiclassova"), ["classes"]),
]
LIGHTGBM_BOOSTERS = {
    "gbdt": {},
    "dart": {"boosting_type": "dart", "drop_rate": 0.5, "skip_drop": 0},
    "forest": {"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1},
}
LIGHTGBM_PARAMS = {
    "n_estimators": 5,
    "min_child_samples": 5,
    "min_data_per_group": 5,
    "verbose": -1,
    "n_jobs": 1,
}
CLASS_TARGETS = ("binary", "classes", "labels")


def assert_same_predictions(source, *tables):
    model = ag.load(ag.import_model(source).to_bytes())
    for table in tables:
        assert_allclose(model.predict(table), source.predict(table), rtol=1e-4, atol=1e-5)
        if is_classifier(source) and getattr(source, "objective", None) != "binary:logitraw":
            assert_allclose(model.predict_proba(table), source.predict_proba(table), atol=1e-5)
    return model


def list_containers():
    return X, X.astype(np.float32), pd.DataFrame(X), scipy.sparse.csr_matrix(X), scipy.sparse.csc_matrix(X)


@pytest.mark.parametrize("booster", XGBOOST_BOOSTERS)
@pytest.mark.parametrize(("objective", "target", "params"), XGBOOST_OBJECTIVES)
def test_xgboost(objective, target, params, booster):
    estimator_class = xgb.XGBClassifier if target in CLASS_TARGETS else xgb.XGBRegressor
    params = params | XGBOOST_BOOSTERS[booster]
    source = estimator_class(objective=objective, n_estimators=4, max_depth=3, n_jobs=1, **params)
    model = assert_same_predictions(
        source.fit(scipy.sparse.csr_matrix(X), TARGETS[target]), *list_containers()
    )
    expected = model.predict(X[:5])
    assert_array_equal([model.predict_row(row) for row in X[:5]], expected)
    transformed = model.transform(pl.DataFrame(X[:5], ["f0", "f1", "f2", "f3"])).select("^prediction.*$")
    assert_array_equal(transformed.to_numpy().reshape(expected.shape), expected)


@pytest.mark.parametrize("booster", LIGHTGBM_BOOSTERS)
@pytest.mark.parametrize(("objective", "target"), LIGHTGBM_OBJECTIVES)
def test_lightgbm(objective, target, booster):
    estimator_class = lgb.LGBMClassifier if target in CLASS_TARGETS else lgb.LGBMRegressor
    source = estimator_class(objective=objective, **LIGHTGBM_PARAMS, **LIGHTGBM_BOOSTERS[booster])
    assert_same_predictions(source.fit(X, TARGETS[target]), *list_containers())


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "gamma", "poisson", "quantile"])
def test_hist_gradient_boosting_on_polars_categories_with_nulls(loss):
    city = pl.Series(rng.choice(["a", "b", "c", None], ROW_COUNT).tolist(), dtype=pl.Categorical)
    frame = pl.DataFrame({"x": X[:, 2], "city": city, "grade": city.shift(1).cast(pl.Enum(["c", "b", "a"]))})
    y = (
        TARGETS["positive"]
        + 3 * city.is_null().to_numpy()
        + (frame["grade"] == "b").fill_null(False).to_numpy()
    )
    source = ensemble.HistGradientBoostingRegressor(loss=loss, quantile=0.7, max_iter=3)
    assert_same_predictions(source.fit(frame, y), frame)


@pytest.mark.parametrize(
    ("objective", "target"), [("binary:logitraw", "binary"), ("binary:logistic", "labels")]
)
def test_xgboost_classifier_file_predicts_labels(objective, target, tmp_path):
    source = xgb.XGBClassifier(objective=objective, n_estimators=4, n_jobs=1).fit(X, TARGETS[target])
    source.save_model(tmp_path / "model.json")
    assert_array_equal(ag.import_model(tmp_path / "model.json").predict(X), source.predict(X))


def test_xgboost_sparse_contributions_match():
    matrix = scipy.sparse.csr_matrix(X)
    booster = xgb.XGBRegressor(n_estimators=4, n_jobs=1).fit(matrix, SIGNAL).get_booster()
    expected = booster.predict(xgb.DMatrix(matrix, nthread=1), pred_contribs=True)[:, :-1]
    assert_allclose(ag.import_model(booster).shap_values(matrix), expected, atol=1e-5)


def test_fractional_category_codes_are_truncated():
    codes = np.column_stack([X[:, 1], rng.integers(0, 6, ROW_COUNT)])
    y = codes[:, 0] + 3 * np.isin(codes[:, 1], [0, 2, 5])
    fractional = codes + np.column_stack([np.zeros(ROW_COUNT), 0.9 * rng.random(ROW_COUNT)])
    source = lgb.LGBMRegressor(**LIGHTGBM_PARAMS).fit(codes, y, categorical_feature=[1])
    assert_same_predictions(source, fractional, fractional - 1, fractional.astype(np.float32))
    source = xgb.XGBRegressor(n_estimators=4, n_jobs=1, feature_types=["q", "c"], enable_categorical=True)
    model = ag.import_model(source.fit(codes, y), categories={1: range(6)})
    assert_allclose(model.predict(fractional), source.predict(fractional), atol=1e-5)


@pytest.mark.parametrize("is_reversed", [False, True])
@pytest.mark.parametrize("is_ordered", [False, True])
@pytest.mark.parametrize("weekday_count", [3, 5, 7])
@pytest.mark.parametrize("declared", ["auto", ["weekday"], ["stars"], ["weekday", "stars"]])
def test_lightgbm_category_lists_are_assigned_or_requested(declared, weekday_count, is_ordered, is_reversed):
    weekday, stars = rng.integers(0, [[weekday_count], [5]], (2, ROW_COUNT))
    frame = pd.DataFrame({"weekday": weekday, "stars": pd.Categorical(stars + 1, ordered=is_ordered)})
    frame = frame.iloc[:, ::-1] if is_reversed else frame
    source = lgb.LGBMRegressor(**LIGHTGBM_PARAMS)
    source.fit(frame, weekday % 3 + 2.0 * stars, categorical_feature=declared)
    try:
        model = ag.import_model(source)
    except ValueError:
        assert weekday_count <= 5  # otherwise, the weekdays cannot be codes of five categories
        model = ag.import_model(source, categories={"stars": range(1, 6)})
    assert_allclose(model.predict(frame), source.predict(frame))


def test_lightgbm_integer_columns_do_not_make_ordinary_categories_ambiguous():
    flag, sex, shop = rng.integers(0, [[2], [2], [4]], (3, ROW_COUNT))
    frame = pd.DataFrame(
        {
            "flag": flag,
            "sex": pd.Categorical.from_codes(sex, ["f", "m"]),
            "shop": pd.Categorical(10 * shop),
            "count": shop % 3,
        }
    )
    assert_same_predictions(lgb.LGBMRegressor(**LIGHTGBM_PARAMS).fit(frame, flag + sex + shop), frame)
