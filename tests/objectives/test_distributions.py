"""The distribution objectives and "logistic"."""

import pickle
from functools import cache

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import arrowgbm as ag
from arrowgbm.evaluation import crps

COLUMNS = {
    "normal": ["loc", "scale"],
    "lognormal": ["mu", "sigma"],
    "student_t": ["loc", "scale", "df"],
    "negative_binomial": ["mean", "dispersion"],
}
MANUAL = {"training_policy": "manual", "n_estimators": 40, "learning_rate": 0.2, "max_depth": 2, "n_jobs": 1}


def generate_data(objective, n_rows, seed=0):
    """Return a frame with `y`, and the true distribution. Only `b` and `shop` change the dispersion."""
    rng = np.random.default_rng(seed)
    a, b, shop = rng.random(n_rows), rng.random(n_rows), rng.integers(40, size=n_rows)
    location, scale = 2 * a + 1, np.exp(b + 0.5 * (shop % 2) - 1.7)
    truth = {
        "normal": stats.norm(location, scale),
        "lognormal": stats.lognorm(scale, scale=np.exp(location)),
        "student_t": stats.t(3, location, scale),
        "negative_binomial": stats.nbinom(1 / scale, 1 / (1 + scale * np.exp(location))),
    }[objective]
    return pl.DataFrame({"a": a, "b": b, "shop": shop.astype(str), "y": truth.rvs(random_state=rng)}), truth


@cache
def fit_regressor(objective):
    return ag.GBMRegressor(objective=objective, **MANUAL).fit(generate_data(objective, 8000)[0], "y")


def compute_log_likelihoods(distribution, y):
    return distribution.logpmf(y) if hasattr(distribution, "pmf") else distribution.logpdf(y)


@pytest.mark.parametrize("objective", COLUMNS)
def test_parameters_of_generated_data_are_recovered(objective):
    model, (frame, truth) = fit_regressor(objective), generate_data(objective, 5000, seed=1)
    predicted, y = model.predict_distribution(frame), frame["y"].to_numpy()
    assert (compute_log_likelihoods(truth, y) - compute_log_likelihoods(predicted, y)).mean() < 0.02
    assert_allclose(model.predict(frame), predicted.mean(), rtol=1e-6)
    assert np.median(model.predict(frame) / truth.mean()) == pytest.approx(1, abs=0.02)
    assert crps(y, predicted) < 1.02 * crps(y, truth)
    if objective == "student_t":
        assert 2.5 <= model.transform(frame)["df"][0] <= 4


@pytest.mark.parametrize("objective", ["normal", "lognormal", "student_t"])
def test_intervals_cover_each_quintile_of_the_scale(objective):
    model, (frame, _) = fit_regressor(objective), generate_data(objective, 10_000, seed=1)
    low, high = model.predict_interval(frame).T
    is_covered = frame["y"].is_between(pl.Series(low), pl.Series(high)).to_numpy()
    for rows in np.split(np.argsort(frame["b"].to_numpy()), 5):
        assert 0.87 < is_covered[rows].mean() < 0.93


@pytest.mark.parametrize("objective", COLUMNS)
def test_saved_model_gives_the_same_outputs_by_every_method(objective):
    estimator, frame = fit_regressor(objective), generate_data(objective, 20)[0]
    model, expected = ag.load(estimator.artifact_bytes), estimator.transform(frame)
    assert expected.columns[4:] == ["prediction", *COLUMNS[objective]]
    assert_array_equal(expected["prediction"], estimator.predict(frame))
    assert model.transform(frame.lazy()).collect().equals(expected)
    for name in expected.columns[4:]:
        assert frame.select(model.expr(name))[name].equals(expected[name])
        assert model.predict_row(frame.row(3, named=True), name) == expected[name][3]
    assert_array_equal(
        pickle.loads(pickle.dumps(estimator)).predict_interval(frame), model.predict_interval(frame)
    )
    assert model.predict(frame[:0]).shape == (0,)


def test_each_output_is_explained_by_its_own_features():
    model, frame = fit_regressor("normal"), generate_data("normal", 200)[0]
    expected_value, values = model.shap_values(frame, include_expected_value=True)
    assert_allclose(values.sum(axis=1) + expected_value, model.predict_raw(frame), atol=1e-6)
    location, scale = np.abs(values).mean(axis=0).T
    assert location[0] > 10 * location[1:].max()
    assert scale[1:].min() > 3 * scale[0]


def test_scale_is_not_fitted_to_overfitted_residuals():
    train, test = (generate_data("normal", 1500, seed)[0] for seed in (0, 1))
    settings = MANUAL | {"max_depth": 10, "learning_rate": 0.5}
    model = ag.GBMRegressor(objective="normal", **settings).fit(train, "y")
    training_z, test_z = (
        model.transform(frame).select((pl.col("y") - pl.col("loc")) / pl.col("scale")).to_series().std()
        for frame in (train, test)
    )
    assert training_z < 0.7
    assert test_z == pytest.approx(1, abs=0.1)


def test_default_fit_is_reproduced_by_its_parameters_on_any_thread_count():
    frame = generate_data("student_t", 600)[0]
    model = ag.GBMRegressor(objective="student_t", n_jobs=1, training_policy="fast").fit(frame, "y")
    for params in model.resolved_params_, model.get_params():
        assert (
            ag.GBMRegressor(**params | {"n_jobs": 3}).fit(frame, "y").artifact_bytes == model.artifact_bytes
        )


def test_exposure_scales_the_mean_but_not_the_dispersion():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"a": rng.random(6000), "years": rng.uniform(0.1, 5, 6000)})
    frame = frame.with_columns(y=rng.negative_binomial(2, 2 / (2 + 3 * frame["years"].to_numpy())))
    model = ag.GBMRegressor(objective="negative_binomial", **MANUAL).fit(frame, "y", exposure="years")
    annual, actual = model.transform(frame, exposure=1), model.transform(frame)
    assert annual["mean"].mean() == pytest.approx(3, rel=0.05)
    assert annual["dispersion"].median() == pytest.approx(0.5, rel=0.15)
    assert_allclose(actual["mean"], annual["mean"] * frame["years"])
    assert actual["dispersion"].equals(annual["dispersion"])
    assert model.predict_row(frame.row(0, named=True), "dispersion") == annual["dispersion"][0]


def test_sample_weights_apply_to_both_parameters():
    rng = np.random.default_rng(0)
    X, is_wide = rng.random((4000, 2)), np.arange(4000) % 2 == 0
    y = np.where(is_wide, rng.normal(5, 3, 4000), rng.normal(0, 1, 4000))
    model = ag.GBMRegressor(objective="normal", **MANUAL).fit(
        X, y, sample_weight=np.where(is_wide, 1e-3, 1e-9)
    )
    distribution = model.predict_distribution(X)
    assert_allclose([distribution.mean().mean(), distribution.std().mean()], [5, 3], rtol=0.06)


def test_monotone_constraints_apply_to_the_location_only():
    frame = generate_data("normal", 3000)[0]
    model = ag.GBMRegressor(objective="normal", monotone_constraints={"b": -1}, **MANUAL).fit(frame, "y")
    grid = model.transform(pl.DataFrame({"a": 0.5, "b": np.linspace(0, 1, 30), "shop": "1"}))
    assert (np.diff(grid["loc"]) <= 0).all()
    assert grid["scale"][-1] > 1.5 * grid["scale"][0]


def test_early_stopping_monitors_the_likelihood():
    train, test = (generate_data("lognormal", 800, seed)[0] for seed in (0, 1))
    settings = MANUAL | {"max_depth": 6, "early_stopping_rounds": 3}
    model = ag.GBMRegressor(objective="lognormal", **settings).fit(train, "y", eval_set=(test, "y"))
    assert model.n_estimators_ == model.best_iteration_ + 1 < 30
    assert model.best_score_ == pytest.approx(
        -model.predict_distribution(test).logpdf(test["y"]).mean(), abs=0.1
    )


@pytest.mark.parametrize(
    ("objective", "value", "message"),
    [
        ("lognormal", 0, "needs a positive y, but row 5 is 0"),
        ("negative_binomial", 1.5, "non-negative integers, but row 5 is 1.5"),
        ("negative_binomial", -1, "non-negative integers, but row 5 is -1"),
        ("logistic", 1.1, r"needs a y in \[0, 1\], but row 5 is 1.1"),
    ],
)
def test_target_outside_the_support_is_reported_with_its_input_row(objective, value, message):
    X, y = np.arange(9.0)[:, None], np.where(np.arange(9) == 5, value, 1)
    with pytest.raises(ValueError, match=message):
        ag.GBMRegressor(objective=objective).fit(X, y, sample_weight=np.arange(9) > 1)


def test_options_that_cannot_apply_are_refused_by_name():
    frame = generate_data("normal", 50)[0]
    with pytest.raises(ValueError, match="multi_strategy='multi_output_tree' cannot apply"):
        ag.GBMRegressor(objective="normal", multi_strategy="multi_output_tree").fit(frame, "y")
    with pytest.raises(ValueError, match="init_model or warm_start cannot apply"):
        ag.GBMRegressor(objective="normal").fit(frame, "y", init_model=fit_regressor("normal"))
    with pytest.raises(ValueError, match="needs a y of one column"):
        ag.GBMRegressor(objective="normal").fit(frame, ["y", "b"])
    with pytest.raises(ValueError, match="predict_distribution needs objective="):
        ag.GBMRegressor(**MANUAL).fit(frame, "y").predict_distribution(frame)


def test_logistic_recovers_proportions_and_equals_the_classifier_on_hard_labels():
    rng = np.random.default_rng(0)
    X, offset = rng.random((3000, 2)), rng.normal(size=3000)
    probability = special.expit(4 * X[:, 0] - 3 + offset)
    model = ag.GBMRegressor(objective="logistic", **MANUAL)
    predictions = model.fit(X, rng.binomial(20, probability) / 20, offset=offset).predict(X, offset=offset)
    assert np.abs(predictions - probability).mean() < 0.01
    labels = rng.random(3000) < probability
    expected = ag.GBMClassifier(**MANUAL).fit(X, labels).predict_proba(X)[:, 1]
    assert_allclose(ag.load(model.fit(X, labels).artifact_bytes).predict(X), expected, atol=1e-5)


@pytest.mark.parametrize(
    "distribution",
    [stats.norm(1, 2), stats.lognorm(0.7, scale=3), stats.t(2.5, 1, 2), stats.gamma(2, scale=3)],
    ids=lambda distribution: distribution.dist.name,
)
@pytest.mark.parametrize("y", [-1.0, 4.0])
def test_crps_matches_its_integral(distribution, y):
    grid = np.arange(-400, 400, 0.01) + 0.005
    expected = np.square(distribution.cdf(grid) - (grid > y)).sum() * 0.01
    assert crps([y], distribution) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("size", "mean"), [(0.2, 0.5), (3, 40), (1e9, 7)])
def test_negative_binomial_crps_matches_its_sum(size, mean):
    distribution, counts, y = stats.nbinom(size, size / (size + mean)), np.arange(2000), np.array([0, 5, 60])
    expected = np.square(distribution.cdf(counts) - (counts >= y[:, None])).sum(axis=1)
    assert crps(y, distribution, sample_weight=[1, 2, 3]) == pytest.approx(expected @ [1, 2, 3] / 6, rel=1e-5)
