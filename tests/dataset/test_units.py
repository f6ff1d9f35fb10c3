"""String columns of numbers with a unit."""

import numpy as np
import polars as pl
import pytest

import arrowgbm as ag

pytestmark = pytest.mark.filterwarnings("error")
AREAS = np.random.default_rng(0).integers(300, 5000, 400)


def fit_model(values):
    estimator = ag.GBMRegressor(training_policy="manual", derive_features=True, n_estimators=5, n_jobs=1)
    return ag.load(estimator.fit(pl.DataFrame({"x": values}), np.sqrt(AREAS)).artifact_bytes)


@pytest.mark.parametrize("template", ["{} m²", "{:,} sq. ft.", "{}km/h", "{},0 °C"])
def test_numbers_with_one_unit_equal_plain_numbers(template):
    text = [*map(template.format, AREAS)]
    model, expected = fit_model(text), fit_model(AREAS).predict({"x": AREAS})
    assert np.array_equal(model.predict({"x": text}), expected)
    assert np.array_equal(model.predict({"x": AREAS}), expected)
    assert model.predict_row({"x": text[0]}) == expected[0]
    with pytest.warns(UserWarning, match="has '3 acres'"):
        model.predict({"x": [text[0], "3 acres", "N/A"]})


@pytest.mark.parametrize(
    "values",
    [
        [f"{area} {'kg' if area % 9 else 'g'}" for area in AREAS],
        [f"{area}{'k' if area % 20 else ''}" for area in AREAS],
        [f"{area % 5} months" for area in AREAS],
    ],
)
def test_mixed_units_and_few_values_are_not_parsed(values):
    assert fit_model(values).schema.kinds == ("category",)
