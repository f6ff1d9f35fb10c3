"""Conformal intervals that adapt to the prediction."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import arrowgbm as ag
from arrowgbm.prediction.fingerprint import create_fingerprint
from arrowgbm.runtime.communicator import LOCAL_COMMUNICATOR, Communicator

STORED_DIRECTORY = Path(__file__).parents[1] / "serialization" / "stored"
SAMPLERS = {
    "poisson": lambda rng, x: rng.poisson(np.exp(5 * x - 2)),
    "squared_error": lambda rng, x: rng.normal(10 * x, 0.2 + 3 * x),
    "gamma": lambda rng, x: rng.gamma(2, np.exp(4 * x)),
    "logistic": lambda rng, x: rng.beta(0.2 + 4 * x, 1),
    "lognormal": lambda rng, x: rng.gamma(1 + 5 * x, np.exp(3 * x)),  # misspecified
    "negative_binomial": lambda rng, x: rng.geometric(np.exp(-4 * x)),
}


def generate_data(objective, n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 2))
    return X, SAMPLERS[objective](rng, X[:, 0])


def fit_regressor(objective, X, y):
    settings = {"training_policy": "manual", "n_estimators": 30, "learning_rate": 0.2, "max_depth": 3}
    return ag.GBMRegressor(objective=objective, n_jobs=1, **settings).fit(X, y)


@pytest.mark.parametrize("objective", SAMPLERS)
def test_intervals_cover_each_quintile_of_the_predictions(objective):
    model = fit_regressor(objective, *generate_data(objective, 4000, 0))
    model = ag.load(model.calibrate(*generate_data(objective, 6000, 1)).artifact_bytes)
    X, y = generate_data(objective, 20_000, 2)
    low, high = model.predict_interval(X).T
    for rows in np.split(np.argsort(model.predict(X)), 5):
        assert 0.86 < np.mean((low[rows] <= y[rows]) & (y[rows] <= high[rows])) < 0.94
    assert objective == "squared_error" or low.min() >= 0
    assert objective != "logistic" or high.max() == 1


def test_strata_are_pooled_for_a_coverage_that_they_cannot_resolve():
    model = fit_regressor("gamma", *generate_data("gamma", 1000, 0)).calibrate(
        *generate_data("gamma", 2000, 1)
    )
    X, y = generate_data("gamma", 5000, 2)
    assert np.mean(y <= model.predict_interval(X, 0.999)[:, 1]) > 0.995


def test_calibrated_file_of_format_version_1_keeps_its_single_margin():
    model = ag.load(STORED_DIRECTORY / "calibrated_quantiles.arrow")
    rows = pl.read_parquet(STORED_DIRECTORY / "rows.parquet")
    margin = model.ensemble.calibration[45]  # ceil((50 + 1) * 0.9) - 1
    bounds = model.predict_interval(rows)
    assert_allclose(bounds, np.sort(model.predict(rows)) + np.array([-margin, margin]))
    assert_array_equal(ag.load(model.to_bytes()).predict_interval(rows), bounds)


@pytest.mark.parametrize("objective", ["gamma", "poisson"])
def test_calibrating_on_training_rows_is_refused(objective):
    X, y = generate_data(objective, 4000, 0)
    model = ag.load(fit_regressor(objective, X[:3000], y[:3000]).artifact_bytes)
    selections = [slice(3000), slice(1000, 1600), slice(None)]
    if objective == "gamma":  # distinct values identify a row in any order
        selections.append(np.random.default_rng(0).permutation(3000)[:500])
    for rows in selections:
        with pytest.raises(ValueError, match="hold training rows"):
            model.calibrated(X[rows], y[rows])
    model.calibrated(X[3000:], y[3000:])


@pytest.mark.parametrize("mean", [0.01, 1, 300])
@pytest.mark.parametrize("arrange", [np.asarray, np.sort])
def test_held_out_rows_that_repeat_training_values_are_accepted(mean, arrange):
    rng = np.random.default_rng(0)
    X, (y, held_out) = rng.integers(2, size=(3000, 1)), arrange(rng.poisson(mean, (2, 3000)))
    assert fit_regressor("poisson", X, y).calibrate(X, held_out).model_.ensemble.calibration is not None


def test_fingerprint_does_not_depend_on_the_partition_of_the_rows():
    target = generate_data("poisson", 3000, 0)[1].astype(float)
    parts, expected = np.split(target, [1000, 1003]), create_fingerprint(target, LOCAL_COMMUNICATOR)
    samples = []

    class WorkerCommunicator(Communicator):
        def allgather(self, value):
            return [(len(part), part[-512:]) for part in parts] if isinstance(value, tuple) else [[1, 1, 0]]

        def allgather_value_counts(self, values):
            samples.append(values)
            return expected.hashes, np.ones(len(expected.hashes))

    for rank, part in enumerate(parts):
        communicator = WorkerCommunicator()
        communicator.rank = rank
        create_fingerprint(part, communicator)
    assert expected.window > 1
    assert np.isin(expected.hashes, np.concatenate(samples)).all()
