"""Imported models compared with their source libraries."""

import json

import lightgbm as lgb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost as xgb
from sklearn import ensemble
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression

import arrowgbm as ag
from arrowgbm.model.importing import assembly, from_lightgbm, from_sklearn, from_xgboost
from arrowgbm.model.importing.treelite_nodes import TreeliteNodes

rng = np.random.default_rng(0)
X_COMPLETE = np.column_stack([rng.normal(size=(400, 3)), rng.integers(-2, 3, 400)])
SIGNAL = X_COMPLETE[:, 0] + X_COMPLETE[:, 1] * X_COMPLETE[:, 3] + np.sin(3 * X_COMPLETE[:, 2])
X = np.where(rng.random(X_COMPLETE.shape) < [0.1, 0.1, 0, 0], np.nan, X_COMPLETE)
TARGETS = {
    "real": SIGNAL,
    "positive": np.exp(SIGNAL / 3),
    "fraction": 1 / (1 + np.exp(-SIGNAL)),
    "binary": (SIGNAL > 0).astype(int),
    "multiclass": np.digitize(SIGNAL, [-1, 1]),
    "strings": np.array(["low", "mid", "high"])[np.digitize(SIGNAL, [-1, 1])],
    "two_targets": np.column_stack([SIGNAL, X_COMPLETE[:, 2]]),
}
SUPPORTS_NON_ASCII = tuple(map(int, xgb.__version__.split(".")[:2])) >= (3, 4)
CITIES = ["東京", "b", "", "Zürich", "a"] if SUPPORTS_NON_ASCII else ["Tokyo", "b", "", "Zurich", "a"]
FRAME = pd.DataFrame(
    {
        "size": X[:, 0],
        "city": pd.Categorical(rng.choice([*CITIES, None], 400), CITIES),
        "shop": pd.Categorical(rng.choice([30, 10, 20, 7], 400)),
    }
)
FRAME_TARGET = (
    X_COMPLETE[:, 0] + 2 * FRAME["city"].isin([CITIES[0], "a"]) - FRAME["city"].isna() + (FRAME["shop"] == 20)
)


def make_xgboost(estimator_class=xgb.XGBRegressor, **parameters):
    return estimator_class(**{"n_estimators": 8, "max_depth": 4, "n_jobs": 1} | parameters)


def make_lightgbm(estimator_class=lgb.LGBMRegressor, **parameters):
    defaults = {
        "n_estimators": 8,
        "min_child_samples": 5,
        "min_data_per_group": 5,
        "verbose": -1,
        "n_jobs": 1,
    }
    return estimator_class(**defaults | parameters)


def make_hist_gradient_boosting(estimator_class=ensemble.HistGradientBoostingRegressor, **parameters):
    return estimator_class(max_iter=4, max_leaf_nodes=8, **parameters)


def make_gradient_boosting(estimator_class=ensemble.GradientBoostingRegressor, **parameters):
    return estimator_class(**{"n_estimators": 8, "random_state": 0} | parameters)


SOURCES = {
    "xgboost": (make_xgboost(), "real"),
    "xgboost pruned": (make_xgboost(tree_method="exact", gamma=20), "real"),
    "xgboost dart": (make_xgboost(rate_drop=0.5), "real"),
    "xgboost forest": (make_xgboost(num_parallel_tree=3, subsample=0.5), "real"),
    "xgboost poisson": (make_xgboost(objective="count:poisson"), "positive"),
    "xgboost logistic": (make_xgboost(objective="reg:logistic"), "fraction"),
    "xgboost two targets": (make_xgboost(), "two_targets"),
    "xgboost vector leaves": (make_xgboost(multi_strategy="multi_output_tree"), "two_targets"),
    "xgboost quantiles": (
        make_xgboost(objective="reg:quantileerror", quantile_alpha=[0.45, 0.5, 0.55]),
        "real",
    ),
    "xgboost binary": (make_xgboost(xgb.XGBClassifier), "binary"),
    "xgboost classes": (make_xgboost(xgb.XGBClassifier), "multiclass"),
    "xgboost softmax": (make_xgboost(xgb.XGBClassifier, objective="multi:softmax"), "multiclass"),
    "xgboost class vectors": (
        make_xgboost(xgb.XGBClassifier, multi_strategy="multi_output_tree"),
        "multiclass",
    ),
    "lightgbm": (make_lightgbm(), "real"),
    "lightgbm dart": (make_lightgbm(boosting_type="dart", drop_rate=0.5), "real"),
    "lightgbm forest": (make_lightgbm(boosting_type="rf", subsample=0.5, subsample_freq=1), "real"),
    "lightgbm class forest": (
        make_lightgbm(lgb.LGBMClassifier, boosting_type="rf", colsample_bytree=0.5),
        "strings",
    ),
    "lightgbm no splits": (make_lightgbm(min_child_samples=1000), "real"),
    "lightgbm tweedie": (make_lightgbm(objective="tweedie"), "positive"),
    "lightgbm cross-entropy": (make_lightgbm(objective="cross_entropy"), "fraction"),
    "lightgbm softplus": (make_lightgbm(objective="cross_entropy_lambda"), "fraction"),
    "lightgbm steep sigmoid": (make_lightgbm(lgb.LGBMClassifier, sigmoid=2.5), "binary"),
    "lightgbm classes": (make_lightgbm(lgb.LGBMClassifier), "strings"),
    "lightgbm one versus all": (make_lightgbm(lgb.LGBMClassifier, objective="multiclassova"), "strings"),
    "histogram": (make_hist_gradient_boosting(), "real"),
    "histogram gamma": (make_hist_gradient_boosting(loss="gamma"), "positive"),
    "histogram quantile": (make_hist_gradient_boosting(loss="quantile", quantile=0.8), "real"),
    "histogram binary": (make_hist_gradient_boosting(ensemble.HistGradientBoostingClassifier), "binary"),
    "histogram classes": (make_hist_gradient_boosting(ensemble.HistGradientBoostingClassifier), "strings"),
    "exact": (make_gradient_boosting(), "real"),
    "exact stopped early": (
        make_gradient_boosting(n_estimators=500, n_iter_no_change=1, learning_rate=1),
        "real",
    ),
    "exact exponential": (
        make_gradient_boosting(ensemble.GradientBoostingClassifier, loss="exponential"),
        "binary",
    ),
    "exact from zero": (make_gradient_boosting(ensemble.GradientBoostingClassifier, init="zero"), "binary"),
    "exact classes": (make_gradient_boosting(ensemble.GradientBoostingClassifier), "strings"),
}


def make_threshold_rows(model, base):
    """Return `base` and rows whose values equal or are adjacent to the model's thresholds."""
    probe_rng = np.random.default_rng(1)
    rows = np.tile(base, (5, 1))
    for column in range(rows.shape[1]):
        thresholds = model.forest.threshold[model.forest.feature == column]
        thresholds = np.append(thresholds[np.abs(thresholds) < 1e30], 0.0)
        candidates = [
            thresholds,
            np.nextafter(thresholds, 9),
            np.nextafter(thresholds, -9),
            thresholds.astype(np.float32),
        ]
        candidates += [np.nextafter(candidates[-1], np.float32(side)) for side in (-9, 9)]
        rows[:, column] = probe_rng.choice(np.concatenate(candidates), len(rows))
    if np.isnan(base).any():
        rows[probe_rng.random(rows.shape) < 0.1] = np.nan
    return np.concatenate([base, rows])


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("name", SOURCES)
def test_scores_match_at_thresholds_and_missing_values(name):
    source, target = SOURCES[name]
    base = X_COMPLETE if name.startswith("exact") else X
    model = ag.load(ag.import_model(source.fit(base, TARGETS[target])).to_bytes())
    rows = make_threshold_rows(model, base)
    if hasattr(source, "classes_"):
        assert_close(model.predict_proba(rows), source.predict_proba(rows))
        np.testing.assert_array_equal(model.predict(base), source.predict(base))
    else:
        assert_close(model.predict(rows), source.predict(rows))


@pytest.mark.parametrize(
    "source",
    [
        make_xgboost(enable_categorical=True),
        make_xgboost(enable_categorical=True, max_cat_to_onehot=1),
        make_lightgbm(),
        make_hist_gradient_boosting(),
    ],
)
def test_categories_and_columns_are_matched_by_value_and_name(source):
    model = ag.import_model(source.fit(FRAME, FRAME_TARGET))
    assert len(model.forest.category_codes)
    polars_frame = pl.DataFrame(
        {name: FRAME[name].to_numpy(object, na_value=None).tolist() for name in ["shop", "city", "size"]}
    )
    assert_close(model.predict(polars_frame), source.predict(FRAME))
    no_city = FRAME.assign(city=FRAME["city"].where(np.zeros(400, bool)))
    assert_close(model.predict(polars_frame.with_columns(city=pl.lit("Oslo"))), source.predict(no_city))


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_integer_codes_are_categories():
    codes = np.column_stack([X[:, 0], rng.integers(0, 12, 400)])
    y = X_COMPLETE[:, 0] + np.isin(codes[:, 1], [1, 5, 6])
    rows = np.vstack([codes, [[0, 40], [0, np.nan]]])
    for source in (
        make_lightgbm().fit(codes, y, categorical_feature=[1]),
        make_hist_gradient_boosting(categorical_features=[1]).fit(codes, y),
    ):
        assert_close(ag.import_model(source).predict(rows), source.predict(rows))

    codes[:40, 1] = np.where(y[:40] > 0, np.nan, codes[:40, 1])
    source = make_xgboost(enable_categorical=True, feature_types=["q", "c"]).fit(codes, y)
    with pytest.raises(ValueError, match="categories of column 'f1'"):
        ag.import_model(source)
    assert_close(ag.import_model(source, categories={1: range(12)}).predict(codes), source.predict(codes))


def test_non_ascii_categories_are_required_before_xgboost_3_4():
    frame = FRAME.assign(city=FRAME["city"].cat.rename_categories({"a": "été"}))
    source = make_xgboost(enable_categorical=True).fit(frame, FRAME_TARGET)
    document = json.loads(source.get_booster().save_raw("json"))
    legacy_content = json.dumps(document | {"version": [3, 3, 0]}).encode()
    with pytest.raises(ValueError, match="categories of column 'city'"):
        ag.import_model(legacy_content)
    model = ag.import_model(legacy_content, categories={"city": frame["city"].cat.categories})
    assert_close(model.predict(frame), source.predict(frame))


def test_lightgbm_ordered_columns_require_categories():
    frame = FRAME.assign(city=FRAME["city"].cat.as_ordered(), flag=np.arange(400) % 2)
    source = make_lightgbm().fit(frame, FRAME_TARGET)
    with pytest.raises(ValueError, match="which 2 of its columns were pandas categories"):
        ag.import_model(source)
    model = ag.import_model(
        source, categories={name: frame[name].cat.categories for name in ("city", "shop")}
    )
    assert_close(ag.load(model.to_bytes()).predict(frame), source.predict(frame))


def test_feature_names_override_lightgbm_names():
    frame = FRAME.rename(columns={"size": "floor size"})
    source = make_lightgbm().fit(frame, FRAME_TARGET)
    assert ag.import_model(source).schema.names == ("floor_size", "city", "shop")
    assert_close(ag.import_model(source, feature_names=frame.columns).predict(frame), source.predict(frame))
    with pytest.raises(ValueError, match="3 distinct names"):
        ag.import_model(source, feature_names=["a", "b"])
    with pytest.raises(ValueError, match="'town'"):
        ag.import_model(source, categories={"town": ["a"]})


@pytest.mark.parametrize("suffix", ["json", "ubj", "txt"])
def test_files_preserve_names_categories_and_task(suffix, tmp_path):
    path, y = tmp_path / f"model.{suffix}", (FRAME_TARGET > 1).astype(int)
    if suffix == "txt":
        source = make_lightgbm(lgb.LGBMClassifier).fit(FRAME, y)
        source.booster_.save_model(path)
    else:
        source = make_xgboost(xgb.XGBClassifier, enable_categorical=True).fit(FRAME, y)
        source.save_model(path)
    for path_or_bytes in (path, str(path), path.read_bytes()):
        assert_close(
            ag.import_model(path_or_bytes).predict_proba(FRAME[["shop", "city", "size"]]),
            source.predict_proba(FRAME),
        )
    with pytest.raises(ValueError, match="cannot import"):
        ag.import_model(path.read_bytes()[:1500])


def test_early_stopping_imports_the_rounds_used_by_predict():
    noise = rng.normal(size=400)
    source = make_xgboost(n_estimators=50, early_stopping_rounds=5).fit(
        X, SIGNAL, eval_set=[(X, noise)], verbose=False
    )
    assert source.best_iteration + 1 < source.get_booster().num_boosted_rounds()
    assert_close(ag.import_model(source).predict(X), source.predict(X))
    assert_close(ag.import_model(source.get_booster()).predict(X), source.get_booster().inplace_predict(X))


@pytest.mark.filterwarnings("ignore:.*gblinear")
@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (xgb.XGBRegressor(booster="gblinear", n_estimators=2, n_jobs=1), "gblinear"),
        (make_xgboost(missing=0.0), "reads 0.0 as missing"),
        (make_xgboost(objective="binary:hinge"), "hinge"),
        (make_lightgbm(linear_tree=True), "linear_tree"),
        (make_lightgbm(zero_as_missing=True), "zero_as_missing"),
        (make_lightgbm(reg_sqrt=True), "signed_square"),
        (make_gradient_boosting(init=LinearRegression()), "init"),
    ],
)
def test_unsupported_settings_raise(source, reason):
    with pytest.raises(ValueError, match=reason):
        ag.import_model(source.fit(X_COMPLETE, TARGETS["binary"]))


def test_unsupported_objects_raise():
    for unsupported in (LinearRegression(), 3, xgb.DMatrix(X)):
        with pytest.raises(TypeError, match=type(unsupported).__name__):
            ag.import_model(unsupported)
    for unfitted in (make_xgboost(), make_lightgbm(), make_hist_gradient_boosting()):
        with pytest.raises(NotFittedError):
            ag.import_model(unfitted)
    with pytest.raises(ValueError, match="neither"):
        ag.import_model(b"a,b\n1,2\n")


@pytest.mark.parametrize(
    ("field", "value"), [("left_children", 0), ("left_children", 10**6), ("split_indices", 99)]
)
def test_malformed_tree_raises(field, value):
    document = json.loads(make_xgboost().fit(X, SIGNAL).get_booster().save_raw("json"))
    document["learner"]["gradient_booster"]["model"]["trees"][0][field][1] = value
    with pytest.raises(ValueError, match="cannot import"):
        ag.import_model(json.dumps(document).encode())


@pytest.mark.parametrize("n_classes", [1, 3])
def test_explanations_match_source(n_classes):
    y = FRAME_TARGET if n_classes == 1 else np.digitize(FRAME_TARGET, [0, 1.5])
    frame = FRAME.assign(noise=X[:, 1])

    def compute_contributions(model):
        expected, values = model.shap_values(frame, include_expected_value=True)
        by_class = values.reshape(400, 4, n_classes).transpose(0, 2, 1)
        return np.dstack([by_class, np.tile(expected, (400, 1))])

    booster = make_xgboost(xgb.XGBRegressor if n_classes == 1 else xgb.XGBClassifier, enable_categorical=True)
    booster, matrix = (
        booster.fit(frame, y).get_booster(),
        xgb.DMatrix(frame, enable_categorical=True, nthread=1),
    )
    model = ag.import_model(booster)
    assert_close(
        compute_contributions(model), booster.predict(matrix, pred_contribs=True).reshape(400, n_classes, 5)
    )
    interactions = booster.predict(matrix, pred_interactions=True).reshape(400, n_classes, 5, 5)[:, :, :4, :4]
    assert_close(
        model.shap_interaction_values(frame).reshape(400, 4, 4, n_classes), interactions.transpose(0, 2, 3, 1)
    )
    assert dict(model.feature_importances(method="gain")) == pytest.approx(
        booster.get_score(importance_type="total_gain"), 1e-5
    )

    booster = (
        make_lightgbm(lgb.LGBMRegressor if n_classes == 1 else lgb.LGBMClassifier).fit(frame, y).booster_
    )
    lightgbm_contributions = booster.predict(frame, pred_contrib=True, num_threads=1).reshape(
        400, n_classes, 5
    )
    np.testing.assert_allclose(
        compute_contributions(ag.import_model(booster)), lightgbm_contributions, atol=1e-12
    )


def alter_treelite_field(monkeypatch, method, field, transform):
    """Simulate a treelite release that changes the meaning of `field`."""
    original = getattr(TreeliteNodes, method)

    def get_field(nodes, name):
        return transform(original(nodes, name)) if name == field else original(nodes, name)

    monkeypatch.setattr(TreeliteNodes, method, get_field)


@pytest.mark.parametrize("factor", [0.5, 2])
def test_verification_detects_wrong_exponential_loss_factor(factor, monkeypatch):
    source = make_gradient_boosting(ensemble.GradientBoostingClassifier, loss="exponential")
    alter_treelite_field(monkeypatch, "get_header_field", "sigmoid_alpha", lambda alpha: factor * alpha)
    with pytest.raises(ValueError, match=r"scikit-learn model: .* differ on \d+ of 256 probe rows"):
        ag.import_model(source.fit(X_COMPLETE, TARGETS["binary"]))


@pytest.mark.parametrize(
    ("method", "field", "transform"),
    [
        ("get_header_field", "base_scores", lambda scores: scores + 0.01),
        ("get_header_field", "postprocessor", lambda name: "exponential"),
        ("get_node_field", "leaf_value", lambda values: 1.01 * values),
        ("get_node_field", "default_left", np.logical_not),
        ("get_node_field", "category_list_right_child", np.logical_not),
    ],
)
@pytest.mark.parametrize(
    "source", [make_xgboost(enable_categorical=True), make_lightgbm(), make_hist_gradient_boosting()]
)
def test_verification_detects_changed_treelite_field(source, method, field, transform, monkeypatch):
    alter_treelite_field(monkeypatch, method, field, transform)
    with pytest.raises(ValueError, match="probe rows"):
        ag.import_model(source.fit(FRAME, FRAME_TARGET))


@pytest.mark.parametrize("direction", [-np.inf, np.inf])
@pytest.mark.parametrize(
    ("module", "source"),
    [
        (from_xgboost, make_xgboost()),
        (from_lightgbm, make_lightgbm()),
        (from_sklearn, make_gradient_boosting()),
    ],
)
def test_verification_detects_one_ulp_threshold_error(module, source, direction, monkeypatch):
    convert = module._convert_thresholds
    monkeypatch.setattr(
        module, "_convert_thresholds", lambda values: np.nextafter(convert(values), direction)
    )
    with pytest.raises(ValueError, match="probe rows"):
        ag.import_model(source.fit(X_COMPLETE, SIGNAL))


def test_verification_covers_boosters_but_not_files(monkeypatch):
    xgboost_booster = make_xgboost().fit(X, SIGNAL).get_booster()
    lightgbm_booster = make_lightgbm().fit(X, SIGNAL).booster_
    monkeypatch.setitem(assembly.LINKS, "identity", "log")
    for booster in (xgboost_booster, lightgbm_booster):
        with pytest.raises(ValueError, match="probe rows"):
            ag.import_model(booster)
    ag.import_model(xgboost_booster.save_raw("json"))
    ag.import_model(lightgbm_booster.model_to_string().encode())


@pytest.mark.parametrize(
    ("parameters", "y"),
    [
        ({"n_estimators": 1000, "max_depth": 2, "learning_rate": 0.01}, 1e6 + SIGNAL),
        ({"n_estimators": 100, "base_score": 0.5}, 1e-8 * SIGNAL),
        ({"n_estimators": 300, "objective": "reg:gamma"}, 1e9 * TARGETS["positive"]),
        ({"objective": "binary:logistic"}, np.column_stack([SIGNAL > 0, SIGNAL > 1])),
        ({"objective": "binary:logitraw"}, TARGETS["binary"]),
        ({"objective": "survival:cox"}, TARGETS["positive"]),
    ],
)
def test_verification_tolerates_float32_rounding(parameters, y):
    source = make_xgboost(**parameters).fit(X, y)
    assert ag.import_model(source).ensemble.n_rounds == source.get_booster().num_boosted_rounds()


@pytest.mark.parametrize(
    "source", [make_xgboost(enable_categorical=True), make_lightgbm(), make_hist_gradient_boosting()]
)
def test_verification_accepts_relabelled_and_extra_categories(source):
    model = ag.import_model(source.fit(FRAME, FRAME_TARGET), categories={"shop": list("zyxwvu")})
    assert model.schema.categories[model.schema.names.index("shop")].to_pylist() == list("uvwxyz")


@pytest.mark.parametrize("values", [[False, True], [0.5, -1.5], [2**60, 2**60 + 1]])
def test_verification_accepts_any_category_type(values):
    frame = FRAME.assign(shop=pd.Categorical(np.where(FRAME["shop"] == 20, *values)))
    for source in (make_lightgbm(), make_hist_gradient_boosting()):
        assert_close(ag.import_model(source.fit(frame, FRAME_TARGET)).predict(frame), source.predict(frame))


def test_single_category_column_does_not_read_out_of_bounds():
    frame = FRAME.assign(shop=pd.Categorical(np.where(FRAME["shop"] == 20, np.nan, 3.0)))
    source = make_hist_gradient_boosting().fit(frame, FRAME_TARGET)
    nodes = TreeliteNodes(from_sklearn.read_object(source))
    assert set(np.concatenate(list(nodes.category_lists.values()))) <= set(range(len(CITIES)))
    assert_close(ag.import_model(source).predict(frame), source.predict(frame))


@pytest.mark.parametrize(
    ("source", "rounds_parameter"),
    [
        (make_xgboost(xgb.XGBClassifier, num_parallel_tree=2), "n_estimators"),
        (make_xgboost(xgb.XGBClassifier, multi_strategy="multi_output_tree"), "n_estimators"),
        (make_lightgbm(lgb.LGBMClassifier), "n_estimators"),
        (make_hist_gradient_boosting(ensemble.HistGradientBoostingClassifier), "max_iter"),
        (make_gradient_boosting(ensemble.GradientBoostingClassifier), "n_estimators"),
    ],
)
def test_n_rounds_counts_the_rounds_of_the_source(source, rounds_parameter):
    model = ag.import_model(source.fit(X_COMPLETE, TARGETS["multiclass"]))
    shorter = source.set_params(**{rounds_parameter: 2}).fit(X_COMPLETE, TARGETS["multiclass"])
    assert_close(model.predict_proba(X_COMPLETE, n_rounds=2), shorter.predict_proba(X_COMPLETE))
