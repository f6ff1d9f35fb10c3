"""`check` against NumPy references, and what the training profile may store."""

import datetime as dt
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import arrowgbm as ag

SETTINGS = {"training_policy": "manual", "n_estimators": 20, "max_depth": 4, "n_jobs": 1}
STATISTICS = ["null_fraction", "unseen_fraction", "out_of_range_fraction", "psi"]


def create_frame(n_rows, seed, shift=0.0, plans=(0.2, 0.5, 0.3, 0)):
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame(
        {
            "age": rng.integers(18, 80, n_rows) + int(10 * shift),
            "income": np.where(rng.random(n_rows) < 0.1 + shift / 5, np.nan, rng.normal(shift, 1, n_rows)),
            "plan": rng.choice(["a", "b", "c", "new"], n_rows, p=plans),
            "flag": rng.random(n_rows) < 0.97,
            "day": (19_723 + rng.integers(100, size=n_rows) + int(100 * shift)).astype("M8[D]"),
            "vector": rng.normal(size=(n_rows, 2)),
            "constant": ["secret"] * n_rows,
        }
    )
    signal = pl.col("age") / 20 + pl.col("income").fill_nan(0) + (pl.col("plan") == "a") + 3 * pl.col("flag")
    return frame.with_columns(y=signal + (pl.col("day") > dt.date(2024, 2, 1)) + pl.col("vector").arr.first())


TRAINING, DRIFTED = create_frame(3000, 0), create_frame(40_000, 1, 1.0, (0.4, 0.3, 0.2, 0.1))


@pytest.fixture(scope="module")
def model():
    return ag.load(ag.GBMRegressor(**SETTINGS).fit(TRAINING, "y").to_bytes())


def get_rows(report):
    return report.rows_by_key("column", named=True, unique=True)


def compute_psi(actual, expected):
    actual, expected = np.maximum(actual, 1e-4), np.maximum(expected, 1e-4)
    return np.sum((actual - expected) * np.log(actual / expected))


def test_training_rows_show_no_drift(model):
    report = model.check(TRAINING)
    assert report["column"].to_list() == TRAINING.columns[:-1]
    used = report.filter("is_used")
    assert used.select(STATISTICS[1:]).to_numpy().max() == 0
    assert used["null_fraction"].to_list() == used["training_null_fraction"].to_list()
    assert (get_rows(report)["age"]["training_min"], get_rows(report)["age"]["training_max"]) == (18, 79)
    assert [get_rows(report)["constant"][name] for name in STATISTICS] == [None] * 4


def test_statistics_match_numpy(model):
    rows = get_rows(model.check(DRIFTED))
    assert rows["age"]["out_of_range_fraction"] == (DRIFTED["age"] > 79).mean()
    assert rows["day"]["out_of_range_fraction"] == 1
    assert rows["income"]["null_fraction"] == DRIFTED["income"].is_nan().mean()
    assert rows["plan"]["unseen_fraction"] == (DRIFTED["plan"] == "new").mean()
    fractions = [
        [(frame["plan"] == x).mean() for x in ("a", "b", "c", "new")] for frame in (DRIFTED, TRAINING)
    ]
    assert rows["plan"]["psi"] == pytest.approx(compute_psi(*fractions))
    edges = [*np.nanquantile(TRAINING["income"], np.arange(1, 10) / 10), np.inf]  # NaN sorts last
    fractions = [np.bincount(np.searchsorted(edges, x["income"])) / len(x) for x in (DRIFTED, TRAINING)]
    assert rows["income"]["psi"] == pytest.approx(compute_psi(*fractions), rel=0.02)
    assert max(rows["flag"]["psi"], rows["vector"]["psi"]) < 0.02
    assert get_rows(model.check(DRIFTED.with_columns(flag=False)))["flag"]["psi"] > 5


def test_report_does_not_depend_on_the_container_or_threads(model):
    expected = model.check(DRIFTED, n_jobs=1)
    for X in (DRIFTED.lazy(), DRIFTED.to_arrow().to_reader(999), DRIFTED.to_arrow()):
        assert_frame_equal(model.check(X, n_jobs=2), expected, check_exact=True)
    assert model.check(DRIFTED[:0])["psi"].null_count() == len(expected)


@pytest.mark.parametrize("is_lazy", [False, True])
def test_every_absent_or_retyped_column_is_reported(model, is_lazy):
    X = DRIFTED.drop("age", "day", "constant").with_columns(plan=1, income=dt.date(2020, 1, 1))
    report = model.check(X.lazy() if is_lazy else X)
    broken = report.drop_nulls("problem")
    assert broken["column"].to_list() == ["age", "income", "plan", "day"]
    assert all(repr(column) in problem for column, problem in broken["column", "problem"].rows())
    assert broken["psi"].is_infinite().all()
    assert get_rows(report)["flag"] == get_rows(model.check(DRIFTED))["flag"]


def test_new_free_text_is_not_drift():
    def create_texts(seed):
        words = np.random.default_rng(seed).choice(["good", "bad", *map(str, range(99))], (500, 9))
        return pl.DataFrame({"review": [*map(" ".join, words)]})

    X = create_texts(0)
    model = ag.GBMRegressor(**SETTINGS, derive_features=True).fit(X, X["review"].str.count_matches("good"))
    assert model.check(create_texts(1)).select(STATISTICS).rows() == [(0, 0, 0, 0)]


def fit_integer_text(*markers):
    codes = np.random.default_rng(0).choice([*map(str, range(10 - len(markers))), *markers], 1000)
    y = np.unique(codes, return_inverse=True)[1] % 3
    return ag.GBMRegressor(**SETTINGS, derive_features=True).fit({"code": codes}, y), codes


@pytest.mark.parametrize("training_markers", [(), ("N/A",)])
def test_null_markers_in_integer_text_count_as_null(training_markers):
    model, _ = fit_integer_text(*training_markers)
    report = model.check({"code": ["N/A", " n/a", "NULL", "", None, "1", "2", "other"]})
    assert report.select("null_fraction", "unseen_fraction").row(0) == (5 / 8, 1 / 8)


def test_training_null_markers_are_not_drift():
    model, codes = fit_integer_text("N/A")
    report = model.check({"code": codes})
    assert report.select("training_null_fraction", "psi").row(0) == (np.mean(codes == "N/A"), 0)


def test_table_of_another_width_raises():
    model = ag.GBMRegressor(**SETTINGS).fit(np.eye(3), np.arange(3))
    with pytest.raises(ValueError, match="X has 2 features"):
        model.check(np.eye(2))


def test_infinite_and_all_null_training_values():
    X = pl.DataFrame({"a": [-np.inf, 1, 2, np.inf] * 10, "b": [[1.0, None], [2.0, None]] * 20})
    X = X.cast({"b": pl.Array(pl.Float64, 2)})
    model = ag.GBMRegressor(**SETTINGS).fit(X, np.arange(40) % 4 + 9 * (np.arange(40) % 2))
    assert model.check(X).select("out_of_range_fraction", "psi").to_numpy().max() == 0
    assert model.check({"a": [0], "b": np.array([[1, 1]])})["out_of_range_fraction"].to_list() == [0, 0.5]


def test_model_without_a_profile_reports_null_and_unseen_fractions(factory):
    frame = factory.create_frame(500)
    rows = get_rows(factory.create_model().check(frame))
    assert rows["city"]["unseen_fraction"] == (frame["city"] == "unseen").sum() / 500
    assert rows["a"]["null_fraction"] == frame["a"].null_count() / 500
    assert rows["a"]["psi"] is rows["a"]["out_of_range_fraction"] is None


def test_profile_stores_no_unused_rare_or_identifying_value():
    rng = np.random.default_rng(0)
    X = pl.DataFrame(
        {
            "email": ["shared@example.org"] * 300 + [f"{index}@example.org" for index in range(700)],
            "town": ["hamlet"] * 3 + ["north", "south"] * 498 + ["north"],
            "salary": rng.uniform(1e4, 1e5, 1000),
            "unused": ["secret"] * 1000,
        }
    )
    y = (X["town"] == "north").to_numpy() + X["salary"].to_numpy() / 1e4 + (np.arange(1000) < 300)
    profile = ag.GBMRegressor(**SETTINGS).fit(X, y).model_.ensemble.profile
    assert sorted(value for values in profile.categories for value in values.to_pylist()) == [
        "north",
        "south",
    ]
    assert 3 not in profile.inputs
    assert not np.isin(profile.ranges, X["salary"]).any()


@pytest.mark.parametrize("field", ["inputs", "n_edges", "edges", "ranges", "bin_counts", "categories"])
def test_inconsistent_profile_is_rejected(model, field):
    profile = model.ensemble.profile
    with pytest.raises(ValueError, match="profile"):
        model.replace(profile=replace(profile, **{field: getattr(profile, field)[1:]})).to_bytes()
