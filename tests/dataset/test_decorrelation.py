import numpy as np
import polars as pl
from numpy.testing import assert_allclose

import arrowgbm as ag
from arrowgbm.dataset.decorrelation import generate_residuals


def test_residuals_match_least_squares():
    a, b, unrelated, noise = np.random.default_rng(0).normal(size=(4, 5000))
    columns = {0: 300 * a - 100 * b + 50 * noise, 2: a, 3: unrelated, 5: 0.01 * b}
    samples = {source: values - values.mean() for source, values in columns.items()}
    scales = {source: values.std() for source, values in samples.items()}
    transforms = [*generate_residuals(samples, scales, 1)]
    assert [transform.sources for transform in transforms] == [(0, 2), (0, 2, 5)]
    for transform in transforms:
        predictors = np.column_stack([samples[source] for source in transform.other_inputs])
        slopes = -np.array(transform.coefficients[1:]) / transform.coefficients[0]
        assert_allclose(slopes, np.linalg.lstsq(predictors, samples[0])[0], rtol=3e-3)


def test_independent_and_constant_inputs_have_no_residuals():
    samples = dict(enumerate([*np.random.default_rng(0).normal(size=(3, 5000)), np.zeros(5000)]))
    assert not [*generate_residuals(samples, dict.fromkeys(samples, 1.0), 4)]


def test_default_fit_finds_the_distance_from_a_line():
    height, excess, noise = np.random.default_rng(0).normal(size=(3, 6000))
    frame = pl.DataFrame({"height": height, "weight": 7.3 * height + 0.3 * excess, "y": excess + 0.1 * noise})
    predictions = ag.GBMRegressor().fit(frame[:3000], "y").predict(frame[3000:])
    assert ag.evaluation.rmse(frame["y"][3000:], predictions) < 0.13
