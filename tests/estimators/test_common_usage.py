"""Common input variations give the same result as canonical input, or an error that names the cause."""

import datetime as dt
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.dataset as ds
import pytest

import arrowgbm as ag
from arrowgbm.runtime import memory

N_ROWS = 300
rng = np.random.default_rng(0)
A, B, NOISE = rng.normal(size=(3, N_ROWS))
SHOP = rng.integers(40, size=N_ROWS)
X, Y = pl.DataFrame({"a": A, "b": B, "shop": SHOP.astype(str)}), 2 * A + SHOP % 3 + NOISE / 3
TABLE = X.with_columns(y=Y)
SMALL_MODEL_PARAMS = {"training_policy": "manual", "n_estimators": 10, "max_depth": 3}


def create_regressor(**params):
    return ag.GBMRegressor(**SMALL_MODEL_PARAMS | params)


def create_classifier(**params):
    return ag.GBMClassifier(**SMALL_MODEL_PARAMS | params)


@pytest.mark.parametrize(
    ("table", "y"),
    [
        (TABLE, TABLE["y"]),
        (TABLE, TABLE.select("y")),
        (TABLE.lazy(), TABLE["y"]),
        (TABLE.to_pandas(), TABLE.to_pandas()["y"]),
        (TABLE.to_arrow(), TABLE.to_arrow()["y"]),
    ],
)
def test_fit_excludes_target_column_from_features(table, y):
    assert (
        create_regressor().fit(table, y).artifact_bytes == create_regressor().fit(TABLE, "y").artifact_bytes
    )


def test_target_exclusion_covers_labels_and_multiple_targets_and_requires_equal_values():
    assert ag.DGBFClassifier(1, 1).fit(X, X["shop"]).feature_names_ == ["a", "b"]
    assert create_regressor().fit(TABLE, TABLE.select("y", "b")).feature_names_ == ["a", "shop"]
    assert create_regressor().fit(TABLE, TABLE["y"].shift(-1, fill_value=0)).feature_names_ == TABLE.columns


def test_formula_fit_excludes_model_input_from_features():
    model = ag.FormulaBoost(lambda theta, x: theta[0] * x, 1, ["identity"], n_trees=2)
    assert model.fit(TABLE, TABLE["y"], TABLE["a"]).feature_names_ == ["b", "shop"]


def test_unnamed_targets_exclude_only_equal_columns():
    assert create_regressor().fit(X, pd.DataFrame(np.column_stack([Y, A]))).feature_names_ == ["b", "shop"]


def test_query_ids_may_be_uuids():
    ids, relevance = [uuid.UUID(int=int(shop)) for shop in SHOP], Y > 1
    ranker = ag.GBMRanker(**SMALL_MODEL_PARAMS)
    expected = ranker.fit(X, relevance, group=SHOP).score(X, relevance, group=SHOP)
    assert ranker.fit(X, relevance, group=ids).score(X, relevance, group=ids) == expected


def test_metrics_do_not_overflow_for_float16():
    assert ag.evaluation.rmse(np.float16([1000, 1000]), np.float16([0, 0])) == 1000


def test_forest_exceeding_memory_raises_before_training(monkeypatch):
    monkeypatch.setattr(memory, "get_total_memory", lambda: 10**7)
    assert ag.DGBFRegressor(n_layers=2).fit(X, Y).n_estimators_ == 2
    with pytest.raises(MemoryError, match="20,000,000 trees"):
        ag.DGBFRegressor(n_layers=10**6).fit(X, Y)


def test_reordered_integer_pandas_columns_are_rejected():
    baseline = pd.DataFrame(np.column_stack([A, B]))
    for trained, scored in (baseline, baseline[[1, 0]]), (baseline[[1, 0]], baseline):
        model = create_regressor().fit(trained, Y)
        np.testing.assert_array_equal(model.predict(trained), model.predict(trained.to_numpy()))
        with pytest.raises(ValueError, match="numbered columns in another order"):
            model.predict(scored)


@pytest.mark.parametrize("unit", [2.0**-70, 2.0**-8, 2.0**30])
def test_target_encoding_is_invariant_to_weight_scale(unit):
    weight = 1 + SHOP % 2 + (B > 0)
    scaled, baseline = (
        create_regressor().fit(X, Y, sample_weight=weight * scale).predict(X) for scale in (unit, 1)
    )
    np.testing.assert_allclose(scaled, baseline, atol=1e-6)


@pytest.mark.parametrize("mode", ["pre_target", "per_round_gradient"])
@pytest.mark.parametrize(("factor_unit", "weight"), [(2.0**-30, 1), (2.0**-10, 2.0**-12)])
def test_neutralization_is_invariant_to_exposure_and_weight_scale(mode, factor_unit, weight):
    model = create_regressor(neutralization=mode)
    baseline = model.fit(X, Y, factor_exposures=A).predict(X)
    model.fit(X, Y, factor_exposures=A * factor_unit, sample_weight=np.full(N_ROWS, weight))
    np.testing.assert_allclose(model.predict(X), baseline, atol=1e-4)


@pytest.mark.parametrize(
    ("params", "y"),
    [({"objective": "quantile", "quantile_alpha": [0.9, 0.1]}, Y), ({}, np.column_stack([Y, -Y]))],
)
def test_single_offset_column_broadcasts_to_all_outputs(params, y):
    offset_per_output = np.column_stack([B, B])
    expected = (
        create_regressor(**params).fit(X, y, offset=offset_per_output).predict(X, offset=offset_per_output)
    )
    model = create_regressor(**params).fit(X, y, offset=B, eval_set=(X, y), eval_offset=B).model_
    np.testing.assert_array_equal(model.predict(X, offset="b"), expected)
    np.testing.assert_array_equal(model.predict_row(X.row(0, named=True), offset="b"), expected[0])
    np.testing.assert_array_equal(model.transform(X.lazy(), offset="b").collect()[:, 3:], expected)


def test_multiclass_rejects_a_single_offset_column():
    with pytest.raises(ValueError, match="offset has 1 column"):
        create_classifier().fit(X, SHOP % 3, offset=B)
    with pytest.raises(ValueError, match="offset has 1 value"):
        create_classifier().fit(X, SHOP % 3).predict(X, offset=B)


@pytest.mark.parametrize(
    "labels",
    [
        (A > 0).astype(object),
        (A > 0).astype(int).astype(object),
        np.where(A > 0, b"up", b"down"),
        pd.cut(pd.Series(A), [-9, 0, 9]),
        pl.Series(A > 0).cast(pl.Int8).cast(pl.Decimal(3, 1)),
        pl.Series(A > 0).cast(pl.Int32).cast(pl.Date),
    ],
)
def test_score_accepts_the_same_label_types_as_fit(labels):
    expected = create_classifier().fit(X, A > 0).score(X, A > 0)
    assert create_classifier().fit(X, labels).score(X, labels) == expected > 0.95


def test_score_accepts_streams_and_reports_invalid_arguments():
    table = TABLE.with_columns(up=A > 0, w=B**2)
    for model, y in (create_regressor().fit(X, Y), "y"), (create_classifier().fit(X, A > NOISE), "up"):
        for stream in table.lazy(), table.to_arrow().to_reader(70), ds.dataset(table.to_arrow()):
            assert model.score(stream, y, "w") == model.score(X, table[y], B**2)
        for arguments in ["absent"], [y, "absent"]:
            with pytest.raises(ValueError, match=r"names.*absent"):
                model.score(table.to_pandas(), *arguments)
    with pytest.raises(ValueError, match="the classes are like"):
        model.score(X, X["shop"])


def test_continuation_inherits_constraints_and_class_weights():
    params = {"monotone_constraints": {"b": 1}, "feature_weights": {"shop": 0}, "class_weight": {True: 9}}
    first = create_classifier(**params).fit(X, Y > 1)
    continued = create_classifier().fit(X, Y > 1, init_model=first.artifact_bytes)
    single_fit = create_classifier(**params, n_estimators=20).fit(X, Y > 1)
    np.testing.assert_array_equal(continued.predict_proba(X), single_fit.predict_proba(X))
    assert continued.class_weight is None
    assert (
        create_classifier(class_weight={}).fit(X, Y > 1, init_model=first).resolved_params_["class_weight"]
        == {}
    )


@pytest.mark.parametrize("params", [{}, {"objective": "quantile"}])
def test_continuation_rejects_a_default_objective_after_a_quantile_fit(params):
    first = create_regressor(objective="quantile", quantile_alpha=0.9).fit(X, Y)
    with pytest.raises(ValueError, match="init_model has another objective"):
        create_regressor(**params).fit(X, Y, init_model=first)


def test_class_weights_keyed_by_date_round_trip():
    days = pl.Series(A > 0).cast(pl.Int32).cast(pl.Date)
    model_bytes = create_classifier(class_weight={dt.date(1970, 1, 2): 3}).fit(X, days).artifact_bytes
    assert ag.GBMClassifier.load_model(model_bytes).fit(X, days).artifact_bytes == model_bytes


def test_ineffective_or_incompatible_settings_are_reported():
    with pytest.warns(UserWarning, match="without objective='quantile'"):
        create_regressor(quantile_alpha=0.9).fit(X, Y)
    with pytest.raises(ValueError, match="'auc'.* needs two classes"):
        create_classifier().fit(X, A > 0, eval_set=(X, A > -9), eval_metric="auc")
    with pytest.raises(ValueError, match="eval_metric='poisson_deviance' cannot be computed"):
        create_regressor().fit(X, Y, eval_set=(X, Y), eval_metric="poisson_deviance")
    with pytest.raises(ValueError, match=r"y must .* be a column's name, as a string"):
        create_regressor().fit(X, pl.col("a"))
    with pytest.raises(ValueError, match="rescale it"):
        ag.DGBFRegressor().fit(X, Y * 1e-50)
