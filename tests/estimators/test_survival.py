"""GBMSurvival, its metrics and its plot."""

from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.model_selection import cross_val_score

import arrowgbm as ag
from arrowgbm.evaluation import concordance, integrated_brier_score

PARAMS = {
    "cox": {},
    "weibull": {"objective": "aft"},
    "lognormal": {"objective": "aft", "aft_distribution": "lognormal"},
}
MANUAL = {"training_policy": "manual", "n_estimators": 40, "learning_rate": 0.2, "max_depth": 2, "n_jobs": 1}
SCALE, TIMES = 0.6, np.array([0, 0.5, 1, 2, 4])


def generate_data(name, n_rows, seed=0):
    rng = np.random.default_rng(seed)
    a, shop = rng.random(n_rows), rng.integers(40, size=n_rows)
    scale = np.exp(1.5 * a + 0.5 * (shop % 2) - 0.5)
    truth = (
        stats.lognorm(SCALE, scale=scale)
        if name == "lognormal"
        else stats.weibull_min(1 / SCALE, scale=scale)
    )
    time, censoring = truth.rvs(random_state=rng), rng.exponential(4, n_rows)
    columns = {
        "a": a,
        "shop": shop.astype(str),
        "days": np.minimum(time, censoring),
        "died": time <= censoring,
    }
    return pl.DataFrame(columns), truth


def fit_survival(frame, name="cox", **arguments):
    return ag.GBMSurvival(**PARAMS[name], **MANUAL).fit(frame, "days", event="died", **arguments)


@cache
def get_fitted(name):
    return fit_survival(generate_data(name, 6000)[0], name)


def to_structured(frame):
    return np.rec.fromarrays([frame["died"].to_numpy(), frame["days"].to_numpy()], names="status,time")


def estimate_survival(frame, times):
    censored = stats.CensoredData.right_censored(frame["days"], ~frame["died"])
    return stats.ecdf(censored).sf.evaluate(times)


@pytest.mark.parametrize("name", PARAMS)
def test_curves_medians_and_scale_are_recovered(name):
    model, (frame, truth) = ag.load(get_fitted(name).artifact_bytes), generate_data(name, 2000, seed=1)
    survival = model.predict_survival(frame, TIMES)
    assert np.abs(survival - truth.sf(TIMES[:, None]).T).mean() < 0.02
    assert (np.diff(survival) <= 0).all()
    assert np.abs(np.log(model.predict(frame) / truth.median())).mean() < 0.08
    assert (np.diff(model.predict(frame)[np.argsort(model.predict_risk(frame))]) <= 0).all()
    assert name == "cox" or model.ensemble.output.distribution.shape == pytest.approx(SCALE, rel=0.04)
    assert model.transform(frame).columns[4:] == ["prediction", "risk"][: 1 + (name == "cox")]
    assert model.schema.names == ("a", "shop")


def test_cox_median_is_where_the_curve_reaches_one_half():
    frame = generate_data("cox", 2000)[0].with_columns(
        died=pl.col("died") & (pl.col("days") < 1.5), days=pl.col("days").clip(0, 1.5)
    )
    model, times = fit_survival(frame), np.append(np.unique(frame["days"]), np.inf)
    has_passed = model.predict_survival(frame[:200], times) <= 0.5
    medians = model.predict(frame[:200])
    assert_array_equal(medians, np.where(has_passed.any(axis=1), times[has_passed.argmax(axis=1)], np.inf))
    assert 0 < np.isinf(medians).mean() < 1


def test_cox_curves_match_kaplan_meier_by_risk_group_with_heavy_ties_and_zeros():
    frame = generate_data("cox", 8000)[0].with_columns(pl.col("days").floor())
    model = fit_survival(frame)
    for rows in np.split(np.argsort(model.predict_risk(frame)), 4):
        predicted = model.predict_survival(frame[rows], [0, 1, 2]).mean(axis=0)
        assert_allclose(predicted, estimate_survival(frame[rows], [0, 1, 2]), atol=0.05)


@pytest.mark.parametrize("name", PARAMS)
def test_weights_are_close_to_repeated_rows(name):
    frame = generate_data(name, 3000)[0].drop("shop").with_columns(pl.col("a").round(1))  # the same bins
    weights = np.where(frame["died"], 1, 3)
    weighted = fit_survival(frame, name, sample_weight=weights)
    repeated = fit_survival(frame[np.repeat(np.arange(3000), weights)], name)
    assert (
        np.abs(weighted.predict_survival(frame, TIMES) - repeated.predict_survival(frame, TIMES)).mean()
        < 0.01
    )


@pytest.mark.parametrize("name", PARAMS)
def test_default_policy_is_accurate_and_independent_of_threads(name):
    frame = generate_data(name, 500)[0].with_columns(pl.col("days").round(1))
    assert (frame["days"] == 0).any()
    first, second = (
        ag.GBMSurvival(**PARAMS[name], training_policy="fast", n_jobs=n_jobs).fit(frame, "days", event="died")
        for n_jobs in (1, 3)
    )
    assert first.artifact_bytes == second.artifact_bytes
    assert first.score(generate_data(name, 2000, seed=1)[0], "days", event="died") > 0.68


def test_structured_target_series_and_column_names_give_the_same_model():
    frame = generate_data("cox", 300)[0]
    X, y, expected = frame.drop("days", "died"), to_structured(frame), fit_survival(frame)
    for arguments, event in ((X, y), None), ((frame, frame["days"]), frame["died"]):
        assert ag.GBMSurvival(**MANUAL).fit(*arguments, event=event).artifact_bytes == expected.artifact_bytes
    assert expected.score(X, y) == expected.score(frame.lazy(), "days", event="died")
    assert cross_val_score(ag.GBMSurvival(**MANUAL), X, y, cv=2).min() > 0.6


@pytest.mark.parametrize("name", ["cox", "weibull"])
def test_early_stopping_on_concordance_and_continuation(name):
    train, test = (generate_data(name, 500, seed)[0] for seed in (0, 1))
    model = ag.GBMSurvival(**PARAMS[name], **MANUAL, early_stopping_rounds=3)
    model.fit(train, "days", event="died", eval_set=(test, "days"), eval_metric="concordance")
    assert model.best_score_ == pytest.approx(model.score(test, "days", event="died"))
    assert fit_survival(train, name, init_model=model).n_estimators_ == model.n_estimators_ + 40


@pytest.mark.parametrize(
    ("params", "arguments", "message"),
    [
        ({}, {"time": [1, 2, -1]}, "time must not be negative, but row 2 is -1"),
        ({}, {"time": [1, None, 1]}, "time must be finite, but row 1"),
        ({}, {"event": [1, 2, 0]}, "event must be boolean, or 0 or 1, but row 1 is 2"),
        ({}, {"event": [0, 0, 0]}, "event is false in every row"),
        ({"objective": "aft"}, {"event": [0, 0, 0]}, "event is false in every row"),
        ({}, {"event": None}, "event is required"),
        ({}, {"eval_set": (np.eye(3), [1, 2, 3])}, "eval_event is required"),
        (
            {},
            {"eval_set": (np.eye(3), [1, 2, 3]), "eval_event": [1, 1, 0], "eval_metric": "rmse"},
            "concordance",
        ),
        ({"score_shift": np.ones(2)}, {}, "score_shift=.* cannot apply"),
        ({"neutralization": "pre_target"}, {}, "neutralization='pre_target' cannot apply"),
    ],
)
def test_fit_errors_name_the_cause(params, arguments, message):
    with pytest.raises(ValueError, match=message):
        ag.GBMSurvival(**params).fit(np.eye(3), **{"time": [1, 2, 3], "event": [1, 1, 0]} | arguments)


def test_aft_distribution_warns_under_cox():
    with pytest.warns(UserWarning, match="aft_distribution has no effect without objective='aft'"):
        ag.GBMSurvival(aft_distribution="lognormal").fit(np.eye(3), [1, 2, 3], event=[1, 1, 0])


def test_aft_interval_is_where_the_curve_crosses_the_tail_probabilities():
    estimator, row = get_fitted("lognormal"), generate_data("lognormal", 1)[0]
    [bounds] = estimator.predict_interval(row, 0.8)
    assert estimator.predict_survival(row, bounds)[0] == pytest.approx([0.9, 0.1])


def test_scoring_errors_name_the_cause():
    model, frame = get_fitted("cox").model_, generate_data("cox", 9)[0]
    with pytest.raises(ValueError, match="times must not be negative or NaN, but item 1"):
        model.predict_survival(frame, [1, np.nan])
    with pytest.raises(ValueError, match="cannot be calibrated"):
        model.calibrated(frame, "days")
    output = model.ensemble.output
    descending = replace(output.distribution, times=output.distribution.times[::-1])
    with pytest.raises(ValueError, match="baseline hazard's times"):
        ag.Model(replace(model.ensemble, output=replace(output, distribution=descending))).to_bytes()


def test_concordance_matches_the_sum_over_pairs():
    rng = np.random.default_rng(0)
    (time, risk), event, weight = rng.integers(9, size=(2, 300)), rng.random(300) < 0.6, rng.random(300)
    is_comparable = event[:, None] & ((time[:, None] < time) | ((time[:, None] == time) & ~event))
    pair_weights = is_comparable * np.outer(weight, weight)
    expected = np.average((np.sign(risk[:, None] - risk) + 1) / 2, weights=pair_weights)
    assert concordance(time, risk, event=event, sample_weight=weight) == pytest.approx(expected)
    with pytest.raises(ValueError, match="no pair of rows is comparable"):
        concordance(time, risk, event=0 * event)


def test_integrated_brier_score_corrects_for_censoring():
    (frame, truth), times = generate_data("cox", 20_000), TIMES[1:]
    survival = truth.sf(times[:, None]).T
    expected = np.trapezoid((survival * (1 - survival)).mean(axis=0), times) / np.ptp(times)
    assert integrated_brier_score(to_structured(frame), survival, times) == pytest.approx(expected, rel=0.03)
    with pytest.raises(ValueError, match="where follow-up ends"):
        integrated_brier_score([1, 2], np.ones((2, 2)), [1, 3], event=[1, 0])


@pytest.mark.parametrize("name", ["cox", "weibull"])
def test_plot_draws_predicted_and_kaplan_meier_curves(name):
    model, frame = get_fitted(name), generate_data(name, 400)[0]
    ax = ag.plot.survival_curves(model, frame, "days", event="died", n_groups=1, ax=Figure().add_subplot())
    (times, predicted), (knots, observed) = (line.get_data() for line in ax.lines[:2])
    assert_allclose(predicted, model.predict_survival(frame, times).mean(axis=0))
    assert_allclose(observed, estimate_survival(frame, knots), atol=1e-12)
    ax = ag.plot.survival_curves(model, frame[:2], ax=Figure().add_subplot())
    assert {line.get_label() for line in ax.lines} == {"row 0", "row 1"}
