import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import arrowgbm as ag
from arrowgbm.features.encoded_integer import EncodedIntegerTransform
from arrowgbm.features.feature import Feature, FeatureSlots
from arrowgbm.tables.reader import TableReader
from arrowgbm.tables.schema import Schema

MANUAL = {"training_policy": "manual", "n_estimators": 40, "max_depth": 3, "learning_rate": 0.3}
STORE_EFFECTS = np.random.default_rng(9).normal(size=600)


def create_frame(seed, n_rows=6000):
    rng = np.random.default_rng(seed)
    store, age = rng.integers(600, size=n_rows), rng.integers(18, 80, n_rows)
    y = STORE_EFFECTS[store] + age / 30 + rng.normal(0, 0.5, n_rows)
    return pl.DataFrame({"store": 1000 + 7 * store, "age": age, "price": rng.random(n_rows), "y": y})


def list_encodings(estimator):
    transforms = (feature.transform for feature in estimator.model_.ensemble.features)
    return [transform for transform in transforms if isinstance(transform, EncodedIntegerTransform)]


def test_reader_looks_up_exact_integers():
    transform = EncodedIntegerTransform(0, np.array([-3, 0, 2**40]), np.array([10.0, 11, 12, 13, 14]))
    X = np.array([[-3, -0.0, 2.0**40, 1, 0.5, 1e300, -np.inf, np.nan]]).T
    slots = FeatureSlots([transform], 1)
    batch = slots.bind(TableReader(Schema.from_numeric_names(1)).read_batch(X))
    assert_array_equal(batch.get_numbers(slots.indices[0]), [12, 13, 14, 10, 10, 10, 10, 11])


def test_only_codes_are_encoded_and_every_scoring_route_agrees():
    train, test = create_frame(0), create_frame(1)
    estimator = ag.GBMRegressor(**MANUAL, integer_encodings=3).fit(train, "y", eval_set=(test, "y"))
    assert [transform.source for transform in list_encodings(estimator)] == [0]
    model = ag.load(estimator.artifact_bytes)
    predictions = model.predict(test)
    assert ag.evaluation.rmse(test["y"], predictions) == pytest.approx(
        estimator.evals_result_["validation"]["rmse"][-1]
    )
    assert_array_equal(model.predict(test.cast({"store": pl.Float32})), predictions)
    assert model.predict_row(test.row(0, named=True)) == predictions[0]
    expected_value, values = model.shap_values(test[:50], include_expected_value=True)
    assert_allclose(expected_value + values.sum(axis=1), predictions[:50], atol=1e-9)


def test_default_fit_of_integer_codes_is_as_good_as_of_string_codes():
    train, test = create_frame(0), create_frame(1)
    errors = [
        ag.evaluation.rmse(test["y"], ag.GBMRegressor().fit(train.cast(types), "y").predict(test.cast(types)))
        for types in ({}, {"store": pl.String})
    ]
    assert errors[0] < 1.03 * errors[1] < 0.6


def test_unseen_values_follow_the_trend():
    rng = np.random.default_rng(0)
    day = np.arange(400).repeat(10)
    frame = pl.DataFrame({"day": day, "y": day / 20 + rng.normal(size=400)[day] + rng.normal(size=4000)})
    estimator = ag.GBMRegressor(**MANUAL, integer_encodings=1).fit(frame, "y")
    assert list_encodings(estimator)
    assert estimator.predict(pl.DataFrame({"day": [410]}))[0] == pytest.approx(20, abs=1.5)


def test_value_of_one_row_is_not_stored():
    frame = create_frame(0).vstack(
        pl.DataFrame({"store": 123_456, "age": 30, "price": 0.5, "y": 9.0}).cast(
            {"store": pl.Int64, "age": pl.Int64}
        )
    )
    [transform] = list_encodings(ag.GBMRegressor(**MANUAL, integer_encodings=1).fit(frame, "y"))
    assert 123_456 not in transform.keys


def test_monotone_column_is_not_encoded():
    estimator = ag.GBMRegressor(**MANUAL, integer_encodings=3, monotone_constraints={"store": 1})
    assert not list_encodings(estimator.fit(create_frame(0), "y"))


def test_continued_fit_lowers_the_error():
    train, test = create_frame(0), create_frame(1)
    first = ag.GBMRegressor(**MANUAL | {"n_estimators": 3}, integer_encodings=1).fit(train, "y")
    continued = ag.GBMRegressor(**MANUAL, integer_encodings=1).fit(
        create_frame(2), "y", init_model=first.model_
    )
    assert_allclose(continued.model_.predict(test, n_rounds=3), first.predict(test))
    assert ag.evaluation.rmse(test["y"], continued.predict(test)) < 0.6


@pytest.mark.parametrize(
    ("keys", "n_values", "message"), [([2, 1], 4, "do not ascend"), ([1, 2], 3, "3 values; expected 4")]
)
def test_table_is_validated(keys, n_values, message):
    model = ag.GBMRegressor(**MANUAL).fit(create_frame(0, 100), "y").model_
    invalid = Feature(EncodedIntegerTransform(0, np.array(keys), np.zeros(n_values)))
    with pytest.raises(ValueError, match=message):
        model.replace(features=(*model.ensemble.features, invalid)).to_bytes()
