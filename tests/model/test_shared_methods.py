"""The methods that Model and the estimators share, offsets in every form, and serialized queries."""

import inspect
import io
import pickle
import subprocess
import sys
import textwrap

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from polars.testing import assert_frame_equal
from sklearn.ensemble import StackingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import arrowgbm as ag
from arrowgbm._kernels.runtime.elementwise import compute_log
from arrowgbm.model.methods import ModelMixin

SETTINGS = {"training_policy": "manual", "n_estimators": 8, "max_depth": 3, "n_jobs": 1}
rng = np.random.default_rng(0)
FRAME = pl.DataFrame(
    {"age": rng.normal(size=400), "area": rng.choice(["a", "b"], 400), "years": rng.uniform(0.1, 2, 400)}
)
FRAME = FRAME.with_columns(claims=rng.poisson(FRAME["years"] * np.exp(FRAME["age"])))
LOG_YEARS = compute_log(FRAME["years"].to_numpy())


def fit_counts(X=FRAME, **arguments):
    return ag.GBMRegressor(objective="poisson", **SETTINGS).fit(X, "claims", **arguments)


@pytest.fixture(scope="module")
def counts():
    return fit_counts(exposure="years")


def test_estimator_has_every_shared_method(counts, tmp_path):
    for name, _ in inspect.getmembers(ModelMixin, inspect.isfunction):
        assert callable(getattr(counts, name))
    counts.save(tmp_path / "model.arrow")
    model = ag.load(tmp_path / "model.arrow")
    assert_frame_equal(counts.transform(FRAME), model.transform(FRAME))
    assert_frame_equal(counts.nodes(), model.nodes())
    assert not hasattr(counts, "predict_proba")


def test_transform_needs_a_fit_on_named_columns():
    with pytest.raises(NotFittedError):
        ag.GBMRegressor().transform(FRAME)
    with pytest.raises(AttributeError, match="unnamed columns"):
        ag.GBMRegressor(**SETTINGS).fit(np.eye(4), np.arange(4)).transform(FRAME)


def test_transform_works_in_pipelines_and_leaves_stacking_unchanged():
    X, y = FRAME.select("age", "years"), FRAME["claims"]
    pipeline = make_pipeline(StandardScaler(), ag.GBMRegressor(**SETTINGS)).set_output(transform="polars")
    pipeline.fit(X, y).set_output(transform="pandas")
    assert_array_equal(pipeline.transform(X)["prediction"], pipeline.predict(X))
    stack = StackingRegressor([("gbm", ag.GBMRegressor(**SETTINGS))], cv=2).fit(X, y)
    assert_array_equal(stack.transform(X)[:, 0], stack.estimators_[0].predict(X))


@pytest.mark.parametrize(
    "arguments",
    [
        {"exposure": pl.col("years")},
        {"offset": pl.col("years").log()},
        {"X": FRAME.to_pandas(), "exposure": pl.col("years") * 1},
        {"X": FRAME.lazy(), "exposure": "years", "eval_set": (FRAME, "claims")},
        {"X": FRAME.drop("years"), "exposure": FRAME["years"]},
    ],
)
def test_exposure_fits_as_the_offset_of_its_logarithm(arguments):
    expected = fit_counts(FRAME.drop("years"), offset=LOG_YEARS).predict(FRAME, offset=LOG_YEARS)
    assert_allclose(fit_counts(**arguments).predict(FRAME, exposure="years"), expected, rtol=1e-6)


def test_every_route_reads_the_remembered_exposure(counts):
    model, expected = ag.load(counts.to_bytes()), counts.predict(FRAME, offset=LOG_YEARS)
    assert_array_equal(model.predict(FRAME), expected)
    assert_array_equal(model.predict(FRAME.lazy()), expected)
    assert_array_equal(model.transform(FRAME.lazy()).collect()["prediction"], expected)
    assert_array_equal(model.transform_batches(FRAME.to_arrow().to_reader(64)).read_all()[-1], expected)
    assert model.predict_row(FRAME.row(3, named=True)) == expected[3]
    with pytest.raises(ValueError, match="exposure .* 'years', which X lacks"):
        model.predict(FRAME.drop("years"))


def test_expression_offset_is_not_remembered_as_its_column():
    with pytest.raises(ValueError, match="pass offset="):
        fit_counts(offset=pl.col("years").log()).predict(FRAME)


@pytest.mark.parametrize("value", [2, np.float32(2), pl.lit(2), pl.col("years") * 0 + 2])
def test_scalars_and_expressions_override_the_remembered_column(counts, value):
    expected = 2 * counts.predict(FRAME) / FRAME["years"].to_numpy()
    assert_allclose(counts.predict(FRAME.to_arrow().to_reader(64), exposure=value), expected)
    assert_allclose(FRAME.select(counts.expr(exposure=value)).to_series(), expected)
    assert_allclose(counts.predict_row(FRAME.row(0, named=True), exposure=value), expected[0])
    assert_allclose(counts.predict(FRAME, offset=value), expected * np.exp(2) / 2)


def test_invalid_exposures_are_rejected(counts):
    for arguments, message in [
        ({"exposure": 0}, "exposure must be positive, but row 0 is 0"),
        ({"exposure": 1, "offset": 0}, "not both"),
        ({"exposure": pl.col("years").cum_sum()}, "depends on other rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            counts.predict(FRAME, **arguments)
        with pytest.raises(ValueError, match=message):
            fit_counts(**arguments)
    with pytest.raises(ValueError, match="log link"):
        ag.GBMRegressor(**SETTINGS).fit(FRAME, "claims", exposure="years")


def test_n_rounds_matches_a_shorter_fit():
    X, y = FRAME.drop("claims"), FRAME["claims"].clip(0, 2)
    full = ag.GBMClassifier(**SETTINGS).fit(X, y)
    for n_rounds in (3, 1):
        short = ag.GBMClassifier(**SETTINGS | {"n_estimators": n_rounds}).fit(X, y)
        assert_array_equal(full.predict_proba(X, n_rounds=n_rounds), short.predict_proba(X))
    assert_array_equal(full.predict_raw(X, n_rounds=0)[0], full.model_.base_score)
    with pytest.raises(ValueError, match="from 0 to 8, not 9"):
        full.predict(X, n_rounds=9)


def test_expr_reads_columns_in_the_given_order():
    X = rng.normal(size=(100, 2))
    model = ag.GBMRegressor(**SETTINGS).fit(X, X @ [1, 3])
    frame = pl.DataFrame(X, ["f0", "f1"])
    assert_array_equal(frame.select(model.expr(columns=["f1", "f0"])).to_series(), model.predict(X[:, ::-1]))
    assert_array_equal(
        frame.select(model.expr(columns=["f1", "f1"])).to_series(), model.predict(X[:, [1, 1]])
    )


@pytest.mark.parametrize("method", ["transform", "explain", "expr"])
def test_lazy_query_survives_pickling_and_serialization(counts, method):
    frame = FRAME.lazy()
    if method == "expr":
        query = frame.select(pickle.loads(pickle.dumps(counts.expr())))
    else:
        query = getattr(counts, method)(frame)
    expected = query.collect()
    assert_frame_equal(pickle.loads(pickle.dumps(query)).collect(), expected)
    assert_frame_equal(pl.LazyFrame.deserialize(io.BytesIO(query.serialize())).collect(), expected)


def test_expr_is_a_join_key():
    classifier = ag.GBMClassifier(**SETTINGS).fit(FRAME, "area")
    prices = pl.DataFrame({"label": ["a", "b"], "price": [1, 2]})
    joined = FRAME.join(prices, left_on=classifier.expr(), right_on="label", maintain_order="left")
    assert_array_equal(joined["price"], np.where(classifier.predict(FRAME) == "a", 1, 2))


def test_nodes_raises_in_a_child_forked_after_polars_started():
    script = """
        import os, signal, numpy as np, polars as pl, arrowgbm as ag
        model = ag.GBMRegressor(training_policy="manual", n_estimators=2).fit(np.eye(4), np.arange(4))
        for _ in range(2):
            if not os.fork():
                signal.alarm(20)
                try:
                    print(len(model.nodes()) > 0, flush=True)
                except RuntimeError as error:
                    print(error, flush=True)
                os._exit(0)
            os.wait()
            model.nodes()
    """
    result = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True)
    assert "do not survive a fork" in result.stdout.splitlines()[1]
    assert result.stdout.splitlines()[0] == "True" or sys.platform != "linux"


def test_formula_estimator_does_not_call_a_parameter_the_prediction():
    estimator = ag.FormulaBoost(lambda theta, x: theta[0] * x, 1, ["log"], ["rate"], n_trees=2, n_jobs=1)
    estimator.fit(FRAME, "claims", "years")
    assert_array_equal(estimator.transform(FRAME)["prediction_rate"], estimator.predict_params(FRAME)["rate"])
    with pytest.raises(ValueError, match="no output 'prediction'"):
        estimator.expr()
