import datetime as dt

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import pytest
import shap

import arrowgbm as ag

matplotlib.use("Agg")

MATHTEXT_NAME, LONG_NAME = r"$x$ and $\nonsense$", "a column whose name goes on " * 6 + "to the end"
rng = np.random.default_rng(0)
FRAME = pl.DataFrame(
    {
        MATHTEXT_NAME: np.where(rng.random(300) < 0.1, np.nan, rng.normal(size=300)),
        LONG_NAME: rng.normal(size=300),
        "two\nlines": rng.choice(["$a$", "b", None], 300).tolist(),
        "shop": rng.integers(30, size=300).astype(str),
        "day": [dt.date(2024, 1, 1) + dt.timedelta(days) for days in range(300)],
    }
)
SIGNAL = (
    3 * np.nan_to_num(FRAME[MATHTEXT_NAME])
    + FRAME[LONG_NAME].to_numpy()
    + FRAME["two\nlines"].eq_missing("b").to_numpy()
)


@pytest.fixture(scope="module")
def regressor():
    return ag.GBMRegressor(training_policy="manual", n_estimators=20).fit(
        FRAME, SIGNAL, eval_set=(FRAME[:50], SIGNAL[:50])
    )


@pytest.fixture(scope="module")
def classifier():
    return ag.GBMClassifier(training_policy="manual", n_estimators=5).fit(
        FRAME, np.array(["$l$", "m", "h"])[np.digitize(SIGNAL, [-1, 1])]
    )


@pytest.fixture(autouse=True)
def draw_and_close_figures():
    """Draw every figure, which raises if a name is parsed as mathtext."""
    yield
    for number in plt.get_fignums():
        plt.figure(number).draw_without_rendering()
    plt.close("all")


def get_label_texts(labels):
    return [label.get_text().replace(r"\$", "$") for label in labels]


def test_importances(regressor):
    ax = ag.plot.importances(regressor, FRAME, max_features=3)
    assert [bar.get_width() for bar in ax.patches] == [
        value for _, value in regressor.feature_importances(FRAME)[:3]
    ]
    ax = ag.plot.importances(regressor.model_, ax=plt.subplots()[1])
    assert ax.get_xlabel() == "total gain"
    truncated = "a column whose nam…oes on to the end"
    assert set(get_label_texts(ax.get_yticklabels())) == {
        MATHTEXT_NAME,
        truncated,
        "two lines",
        "shop",
        "day",
    }


def test_learning_curves(regressor):
    ax = ag.plot.learning_curves(regressor)
    for line, scores in zip(ax.lines, regressor.evals_result_.values(), strict=False):
        assert list(line.get_ydata()) == scores[ax.get_ylabel()]
    assert get_label_texts(ax.get_legend().texts)[:2] == ["train", "validation"]
    with pytest.raises(ValueError, match="'auc' was not recorded"):
        ag.plot.learning_curves(regressor, "auc")
    with pytest.raises(ValueError, match="evals_result_"):
        ag.plot.learning_curves(regressor.model_)


def test_numeric_dependence_draws_missing_rows_separately(regressor):
    ax = ag.plot.dependence(regressor, FRAME, MATHTEXT_NAME, color=LONG_NAME)
    x, shap_values = FRAME[MATHTEXT_NAME].to_numpy(), regressor.shap_values(FRAME)[:, 0]
    offsets = np.asarray(ax.collections[0].get_offsets())
    np.testing.assert_array_equal(offsets[~np.isnan(x)], np.column_stack([x, shap_values])[~np.isnan(x)])
    np.testing.assert_array_equal(ax.lines[-1].get_ydata(), shap_values[np.isnan(x)])


def test_dependence_on_categories_and_dates(regressor, classifier):
    ax = ag.plot.dependence(classifier, FRAME, "two\nlines", output="$l$")
    assert set(get_label_texts(ax.get_xticklabels())) == {"$a$", "b", "missing"}
    assert get_label_texts(ag.plot.dependence(regressor, FRAME, "shop").get_xticklabels())[-1] == "10 others"
    days = ag.plot.dependence(regressor, FRAME, "day").collections[0].get_offsets()[:, 0]
    assert matplotlib.dates.num2date(days[0]).date() == FRAME["day"][0]
    with pytest.raises(ValueError, match="output must be one of"):
        ag.plot.dependence(classifier, FRAME, 0)
    with pytest.raises(ValueError, match="'absent'"):
        ag.plot.dependence(regressor, FRAME, "absent")


def test_waterfall_ends_at_raw_score(regressor, classifier):
    ax = ag.plot.waterfall(regressor, FRAME, 7, max_features=2)
    assert get_label_texts(ax.get_yticklabels())[2:] == ["3 other features"]
    assert ax.patches[-1].get_x() + ax.patches[-1].get_width() == pytest.approx(regressor.predict(FRAME)[7])
    ax = ag.plot.waterfall(classifier, FRAME.to_arrow().to_reader(5), 7)
    assert get_label_texts([ax.xaxis.label]) == [f"raw score for {classifier.predict(FRAME)[7]}"]
    assert "day = 2024-01-08" in get_label_texts(ax.get_yticklabels())
    with pytest.raises(IndexError, match="300"):
        ag.plot.waterfall(regressor, FRAME, 300)


def test_time_and_duration_values_are_formatted():
    hours = pl.int_range(24, eager=True)
    frame = pl.select(at=pl.time(hours, 30), wait=pl.duration(hours=hours))
    model = ag.GBMRegressor(training_policy="manual", n_estimators=2).fit(frame, hours)
    assert set(get_label_texts(ag.plot.waterfall(model, frame, 9).get_yticklabels())) == {
        "at = 09:30:00",
        "wait = 32,400 s",
    }
    assert "12:00" in get_label_texts(ag.plot.dependence(model, frame, "at").get_xticklabels())
    assert ag.plot.dependence(model, frame, "wait").get_xlabel() == "wait (seconds)"


def get_bar_end(ax):
    return ax.patches[-1].get_x() + ax.patches[-1].get_width()


def test_waterfall_shows_probabilities(classifier, regressor):
    ax = ag.plot.waterfall(classifier, FRAME, 7, output="m", scale="probability", background=FRAME[:20])
    assert get_bar_end(ax) == pytest.approx(classifier.predict_proba(FRAME)[7, 2])
    with pytest.raises(ValueError, match="'raw' or 'prediction'"):
        ag.plot.waterfall(regressor, FRAME, scale="probability")


@pytest.fixture(scope="module")
def policies():
    frame = FRAME.with_columns(years=np.linspace(0.1, 2, 300), claims=(SIGNAL > 0) * 2)
    estimator = ag.GBMRegressor(objective="poisson", training_policy="manual", n_estimators=5)
    return frame, estimator.fit(frame, "claims", exposure="years")


def test_waterfall_includes_the_offset(policies):
    frame, counts = policies
    ax = ag.plot.waterfall(counts, frame.to_arrow().to_reader(64), 299, scale="prediction")
    assert get_label_texts(ax.get_yticklabels())[0] == "exposure = 2"
    assert get_bar_end(ax) == pytest.approx(counts.predict(frame)[299])
    for offset, arguments in (3, {"offset": np.arange(300)}), (0, {}):
        ax = ag.plot.waterfall(counts, FRAME, 3, **arguments)
        assert get_bar_end(ax) == pytest.approx(counts.predict_raw(FRAME, offset=offset)[3])


def test_waterfall_of_a_distribution_applies_the_exposure_to_its_mean(policies):
    frame, _ = policies
    model = ag.GBMRegressor(objective="negative_binomial", training_policy="manual", n_estimators=3)
    parameters = model.fit(frame, "claims", exposure="years").transform(frame).row(299, named=True)
    for output, name in (None, "mean"), ("dispersion", "dispersion"):
        ax = ag.plot.waterfall(model, frame, 299, output=output, scale="prediction")
        assert (ax.get_xlabel(), get_bar_end(ax)) == (name, pytest.approx(parameters[name]))


def test_calibration_compares_weighted_rates(policies):
    frame, counts = policies
    years, rates = frame["years"].to_numpy(), counts.predict(frame, exposure=1)
    [point] = ag.plot.calibration(counts, frame.lazy(), "claims", n_bins=1).lines[0].get_xydata()
    assert point.tolist() == pytest.approx([rates @ years / years.sum(), frame["claims"].sum() / years.sum()])


def test_calibration_of_a_class(classifier):
    y, weight = classifier.predict(FRAME), np.arange(300)
    ax = ag.plot.calibration(classifier, FRAME, y, output="$l$", sample_weight=weight)
    table = ag.evaluation.calibration_table(
        y == "$l$", classifier.predict_proba(FRAME)[:, 0], sample_weight=weight
    )
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), table["predicted", "observed"])


def test_partial_dependence_draws_the_frame(regressor, classifier):
    frame = regressor.partial_dependence(FRAME, MATHTEXT_NAME)
    curve, missing, _ = ag.plot.partial_dependence(regressor, FRAME, MATHTEXT_NAME).lines
    np.testing.assert_array_equal(curve.get_xydata(), frame)
    assert missing.get_ydata()[0] == frame["prediction"][-1]
    ax = ag.plot.partial_dependence(classifier, FRAME, "two\nlines")
    assert len(ax.lines) == 3 and set(get_label_texts(ax.get_xticklabels())) == {"$a$", "b", "missing"}


def test_shap_plots_do_not_order_categories():
    X = FRAME.select("shop", "day", size=LONG_NAME, kind="two\nlines")
    explanation = ag.GBMRegressor(training_policy="manual", n_estimators=9).fit(X, SIGNAL).shap_explanation(X)
    ax = shap.plots.beeswarm(explanation, show=False)
    names = get_label_texts(ax.get_yticklabels())
    colored = [points for points in ax.collections if points.get_array() is not None]
    assert {names[round(points.get_offsets()[:, 1].mean())] for points in colored} == {"day", "size"}
    ax = shap.plots.scatter(explanation[:, "shop"], color=explanation, show=False)
    assert set(get_label_texts(ax.get_xticklabels())) == set(X["shop"])
