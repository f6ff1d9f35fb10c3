"""Category pairs and triples: selection, encoding, scoring, explanation and serialization."""

from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import arrowgbm as ag
from arrowgbm.dataset import encoder_inputs
from arrowgbm.features.encoded import EncodedTransform
from arrowgbm.features.feature import Feature
from arrowgbm.serialization import container, format_v1
from arrowgbm.tables.schema import Column, Schema

INTERACTION_EFFECTS = np.random.default_rng(0).normal(size=(40, 15))


def create_frame(n_rows=4000, seed=1, interaction_scale=1.0):
    rng = np.random.default_rng(seed)
    person, shop, kind = rng.integers([[40], [30], [15]], size=(3, n_rows))
    x = rng.normal(size=n_rows)
    y = (
        interaction_scale * INTERACTION_EFFECTS[person, kind]
        + x
        + person % 3
        + shop % 4
        + rng.normal(0, 0.5, n_rows)
    )
    frame = pl.DataFrame({"person": person, "shop": shop, "kind": kind}).cast(pl.String)
    return frame.with_columns(pl.col("kind").replace("0", None), x=x, y=y)


def fit_regressor(frame, **parameters):
    settings = {"training_policy": "manual", "n_estimators": 30, "learning_rate": 0.3, "max_depth": 3}
    return ag.GBMRegressor(
        **settings | {"categorical_pairs": 1, "categorical_smoothing": 20} | parameters
    ).fit(frame, "y")


def get_selected_pairs(fitted):
    return {
        feature.transform.sources
        for feature in fitted.model_.ensemble.features
        if len(feature.transform.sources) > 1
    }


def compute_residual_std(fitted, frame):
    return np.std(fitted.predict(frame) - frame["y"].to_numpy())


@pytest.fixture(scope="module")
def fitted():
    return fit_regressor(create_frame())


@pytest.fixture(scope="module")
def new_rows():
    unseen = pl.when(pl.int_range(pl.len()) % 50 == 0).then(pl.lit("new")).otherwise("person")
    return create_frame(1500, seed=2).with_columns(person=unseen)


def test_only_the_interacting_pair_is_selected(fitted):
    assert get_selected_pairs(fitted) == {(0, 2)}
    assert get_selected_pairs(fit_regressor(create_frame(interaction_scale=0))) == set()


def test_default_policy_selects_pairs_and_reduces_error(new_rows):
    with_pairs = ag.GBMRegressor().fit(create_frame(), "y")
    without_pairs = ag.GBMRegressor(categorical_pairs=0, categorical_triples=0).fit(create_frame(), "y")
    assert compute_residual_std(with_pairs, new_rows) < 0.95 * compute_residual_std(without_pairs, new_rows)
    assert (
        ag.GBMRegressor(**with_pairs.resolved_params_).fit(create_frame(), "y").artifact_bytes
        == with_pairs.artifact_bytes
    )


@pytest.mark.parametrize("names", [["person", "kind"], ["person", "shop", "kind"]])
def test_combination_scores_and_shap_match_a_concatenated_column(names, new_rows):
    def add_joined_column(frame):
        return frame.with_columns(both=pl.concat_str(pl.col(names).fill_null("-"), separator="|"))

    train = create_frame().with_columns(pl.col("shop").str.tail(1))
    model = fit_regressor(train, categorical_pairs=3 - len(names), categorical_triples=len(names) - 2).model_
    prior = train["y"].mean()
    expected = (
        add_joined_column(train)
        .group_by("both")
        .agg(mean=(pl.sum("y") + 20 * prior) / (pl.len() + 20), count=pl.len())
        .filter(pl.col("count") > 1)
        .sort("both")
    )

    def create_reference_feature(feature):
        if len(feature.transform.sources) == 1:
            return feature
        if feature.transform.table[0]:
            return Feature(EncodedTransform(4, np.r_[prior, prior, expected["mean"]]))
        return Feature(EncodedTransform(4, np.r_[0, 0, expected["count"].to_numpy() / len(train)]))

    column = Column("both", "category", categories=pa.array(expected["both"].to_list(), pa.large_string()))
    reference = model.replace(
        schema=Schema((*model.schema.columns, column)),
        features=[*map(create_reference_feature, model.ensemble.features)],
    )
    assert sum(feature.transform.source == 4 for feature in reference.ensemble.features) == 2
    new_rows = new_rows.with_columns(pl.col("shop").str.tail(1))
    rows = add_joined_column(new_rows)
    attribution_matrix = np.vstack([np.eye(4), np.isin(model.schema.names, names) / len(names)])
    assert_array_equal(ag.load(model.to_bytes()).predict(new_rows), reference.predict(rows))
    assert [model.predict_row(row) for row in rows[:60].to_dicts()] == reference.predict(rows[:60]).tolist()
    assert_allclose(model.shap_values(new_rows), reference.shap_values(rows) @ attribution_matrix, atol=1e-12)
    interactions = attribution_matrix.T @ reference.shap_interaction_values(rows) @ attribution_matrix
    assert_allclose(model.shap_interaction_values(new_rows), interactions, atol=1e-12)
    gains = [dict(candidate.feature_importances(method="gain")) for candidate in (model, reference)]
    assert gains[0]["kind"] == pytest.approx(gains[1]["kind"] + gains[1]["both"] / len(names))


def test_triple_learns_an_interaction_that_no_pair_shows():
    rng = np.random.default_rng(0)
    codes = rng.integers(10, size=(3, 8000))
    y = rng.normal(size=(10, 10, 10))[*codes] + rng.normal(0, 0.3, 8000)
    frame = pl.DataFrame(dict(zip("abc", codes.astype(str), strict=True)) | {"y": y})
    parameters = {"categorical_pairs": 3, "categorical_smoothing": "auto"}
    assert compute_residual_std(fit_regressor(frame[:6000], **parameters), frame[6000:]) > 0.8
    with_triple = fit_regressor(frame[:6000], categorical_triples=1, **parameters)
    assert compute_residual_std(with_triple, frame[6000:]) < 0.45


def test_pair_encoding_does_not_leak_the_target():
    rng = np.random.default_rng(0)
    repeated, singletons = (
        create_frame(),
        create_frame(2000).with_columns(person=pl.int_range(2000).cast(str) + "!"),
    )
    singletons = singletons.with_columns(y=rng.normal(repeated["y"].mean(), 1, 2000))
    model = fit_regressor(pl.concat([repeated, singletons]), n_estimators=10)
    assert (0, 2) in get_selected_pairs(model)
    assert model.evals_result_["train"]["rmse"][-1] > 0.75  # the singleton rows' noise alone gives 0.58


@pytest.mark.parametrize(
    "constraint", [{"feature_weights": {"kind": 0}}, {"interaction_constraints": [["person"], ["kind"]]}]
)
def test_constraints_exclude_the_pair_from_splits(constraint):
    assert get_selected_pairs(fit_regressor(create_frame(), **constraint)) == set()


def test_warm_start_with_pairs_continues_training(fitted, new_rows):
    continued = fit_regressor(create_frame(), n_estimators=15, warm_start=True).fit(create_frame(), "y")
    assert_array_equal(continued.predict(new_rows), fitted.predict(new_rows))
    other = fit_regressor(create_frame(), warm_start=True).fit(new_rows, "y")
    assert compute_residual_std(
        ag.load(other.artifact_bytes), create_frame(seed=3)
    ) < 1.15 * compute_residual_std(fitted, create_frame(seed=3))


def test_only_the_most_frequent_combinations_are_kept(monkeypatch):
    monkeypatch.setattr(encoder_inputs, "MAX_KEYS", 100)
    counts = create_frame().group_by("person", "kind").len()["len"].sort(descending=True)
    [pair] = {
        feature.transform.combination
        for feature in fit_regressor(create_frame()).model_.ensemble.features
        if len(feature.transform.sources) > 1
    }
    assert len(pair.keys) == (counts > counts[100]).sum()


@pytest.mark.parametrize(
    ("column", "corrupt", "message"),
    [
        ("pair_partner", lambda values: values + 1, "cannot read"),
        ("pair_partner", lambda values: values + 9, "not one of the 7 inputs"),
        ("pair_keys", lambda values: values[::-1], "ascend"),
        ("pair_size", lambda values: values - 1, "add up"),
        ("feature_pair", lambda values: values * 0, "pair|encoding"),
        ("feature_pair", lambda values: values + 5, "does not fit"),
    ],
)
def test_load_rejects_corrupt_pair_columns(column, corrupt, message):
    arrays = container.unpack(
        (Path(__file__).parents[1] / "serialization/stored/paired.arrow").read_bytes(), format_v1.TYPES
    )
    with pytest.raises(ValueError, match=message):
        ag.load(container.pack({**arrays, column: corrupt(arrays[column].to_numpy())}, format_v1.TYPES, 1))
