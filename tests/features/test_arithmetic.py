import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import arrowgbm as ag
from arrowgbm.features.arithmetic import LinearCombinationTransform, ProductTransform
from arrowgbm.features.feature import Feature, FeatureSlots
from arrowgbm.tables.reader import TableReader
from arrowgbm.tables.schema import Schema

MANUAL = {"training_policy": "manual", "n_estimators": 40, "max_depth": 3, "learning_rate": 0.3}


def create_frame(seed):
    a, b, c, d = np.random.default_rng(seed).lognormal(size=(4, 3000))
    return pl.DataFrame({"a": a, "b": b, "c": c, "d": d, "y": np.sin(2 * np.log(a / b)) + (c - d > 0.1)})


def test_readers_match_numpy():
    X = np.random.default_rng(0).choice([np.nan, np.inf, 0, -1.5, 0.1, 7], (700, 3))
    transforms = [
        ProductTransform(0, (2,)),
        ProductTransform(2, (1,), True),
        LinearCombinationTransform(0, (1, 2), (0.3, -1.0, 2.0)),
    ]
    slots = FeatureSlots(transforms, 3)
    batch = slots.bind(TableReader(Schema.from_numeric_names(3)).read_batch(X))
    with np.errstate(all="ignore"):
        expected = [X[:, 0] * X[:, 2], X[:, 2] / X[:, 1], 0.3 * X[:, 0] - X[:, 1] + 2 * X[:, 2]]
    assert_array_equal([batch.get_numbers(slot) for slot in slots.indices], expected)


@pytest.mark.parametrize("options", [{"arithmetic_features": 4}, {"oblique_features": 24}])
def test_combined_features_lower_the_error_on_every_scoring_route(options):
    train, test = create_frame(0), create_frame(1)
    estimator = ag.GBMRegressor(**MANUAL, **options).fit(train, "y", eval_set=(test, "y"))
    model, plain = ag.load(estimator.artifact_bytes), ag.GBMRegressor(**MANUAL).fit(train, "y")
    predictions = model.predict(test)
    error = ag.evaluation.rmse(test["y"], predictions)
    assert error < 0.9 * ag.evaluation.rmse(test["y"], plain.predict(test))
    assert error == pytest.approx(estimator.evals_result_["validation"]["rmse"][-1])
    assert (
        model.predict_row(test.drop("y").to_numpy()[0])
        == model.predict_row(test.row(0, named=True))
        == predictions[0]
    )
    expected_value, values = model.shap_values(test[:50], include_expected_value=True)
    assert_allclose(expected_value + values.sum(axis=1), predictions[:50], atol=1e-9)


def test_continued_fit_equals_a_single_fit():
    frame, options = create_frame(0), MANUAL | {"arithmetic_features": 3, "oblique_features": 5}
    first = ag.GBMRegressor(**options).fit(frame, "y")
    continued = ag.GBMRegressor(**options).fit(frame, "y", init_model=first.artifact_bytes)
    single = ag.GBMRegressor(**options | {"n_estimators": 80}).fit(frame, "y")
    assert_array_equal(continued.predict(frame), single.predict(frame))


def test_constrained_columns_are_not_combined():
    options = {
        "arithmetic_features": 4,
        "oblique_features": 9,
        "monotone_constraints": {"a": 1},
        "interaction_constraints": [["b"], ["c", "d"]],
    }
    features = ag.GBMRegressor(**MANUAL, **options).fit(create_frame(0), "y").model_.ensemble.features
    assert {item.transform.sources for item in features if len(item.transform.sources) > 1} == {(2, 3)}


def test_coefficient_count_is_validated():
    model = ag.GBMRegressor(**MANUAL).fit(create_frame(0), "y").model_
    invalid = Feature(LinearCombinationTransform(0, (1,), (1.0,)))
    with pytest.raises(ValueError, match="2 inputs have 1 coefficients"):
        model.replace(features=(*model.ensemble.features, invalid)).to_bytes()
