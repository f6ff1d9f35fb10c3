"""Reason codes, partial dependence, the node table's categories, summaries and the shap package."""

import datetime as dt
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import shap
from numpy.testing import assert_allclose, assert_array_equal
from polars.testing import assert_frame_equal
from sklearn.inspection import partial_dependence

import arrowgbm as ag

SETTINGS = {"training_policy": "manual", "n_estimators": 10, "max_depth": 4, "n_jobs": 1}
rng = np.random.default_rng(0)
FRAME = pl.DataFrame(
    {
        "id": np.arange(600),
        "age": np.where(rng.random(600) < 0.1, np.nan, rng.normal(size=600).round(2)),
        "plan": rng.choice(["a", "<b>", None], 600, p=[0.5, 0.3, 0.2]).tolist(),
        "postcode": rng.integers(10, 50, 600).astype(str),
        "day": [dt.date(2024, 1, 1) + dt.timedelta(days % 30) for days in range(600)],
        "years": rng.uniform(0.5, 2, 600),
    }
)
Y = (
    np.nan_to_num(FRAME["age"], nan=2)
    + FRAME["plan"].eq_missing("a").to_numpy()
    + FRAME["id"].to_numpy() % 30 / 20
)
Y = Y + FRAME["postcode"].cast(int).to_numpy() % 2


@pytest.fixture(scope="module")
def model():
    return ag.GBMRegressor(**SETTINGS).fit(FRAME.drop("id", "years"), Y)


@pytest.mark.parametrize("direction", ["both", "positive", "negative"])
def test_reason_codes_are_the_largest_values(model, direction):
    X = FRAME[:60].with_columns(pl.col("postcode").replace(FRAME["postcode"][0], "never seen"))
    reasons = model.explain(X, top_k=3, keep=["id"], direction=direction)
    assert reasons.columns[:4] == ["id", "reason_1", "value_1", "shap_1"]
    for reason, row, values in zip(
        reasons.to_dicts(), X.fill_nan(None).to_dicts(), model.shap_values(X), strict=True
    ):
        sizes = {"both": abs(values), "positive": values, "negative": -values}[direction]
        for rank, index in enumerate(np.argsort(-sizes, kind="stable")[:3], 1):
            name = model.feature_names_[index]
            expected = [name, row[name] if row[name] is None else str(row[name]), values[index]]
            actual = [reason[f"{stem}_{rank}"] for stem in ("reason", "value", "shap")]
            assert actual == (expected if sizes[index] > 0 else [None] * 3)


@pytest.mark.parametrize("options", [{"top_k": 2}, {"background": FRAME[:9]}])
def test_explain_keeps_columns_in_every_container(model, options):
    expected = model.explain(FRAME, keep=["id", "plan"], **options)
    assert_frame_equal(expected[:, :2], FRAME["id", "plan"])
    pandas = FRAME.to_pandas(date_as_object=True).set_index(np.arange(600)[::-1])
    for X in (FRAME.lazy(), FRAME.to_arrow(), FRAME.to_arrow().to_reader(250), pandas):
        result = model.explain(X, keep=["id", "plan"], **options)
        result = result.collect() if isinstance(result, pl.LazyFrame) else pl.DataFrame(result)
        assert_frame_equal(result, expected)


def test_classifier_gives_reasons_for_its_predicted_class():
    X = np.column_stack([np.nan_to_num(FRAME["age"]), FRAME["years"]])
    classifier = ag.GBMClassifier(**SETTINGS).fit(X, np.array(["l", "m", "h"])[np.digitize(Y, [1, 2])])
    reasons, values = classifier.explain(scipy.sparse.csr_array(X), top_k=1), classifier.shap_values(X)
    assert_array_equal(reasons["class"], classifier.predict(X))
    chosen = values[np.arange(600), :, classifier.predict_proba(X).argmax(axis=1)]
    assert_array_equal(reasons["shap_1"].abs(), abs(chosen).max(axis=1))
    assert_array_equal(reasons["value_1"].cast(float), X[np.arange(600), abs(chosen).argmax(axis=1)])


def test_invalid_explain_arguments_are_rejected(model):
    for options, message in [
        ({"top_k": 0}, "top_k"),
        ({"keep": "key"}, "'key'"),
        ({"direction": "up"}, "up"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.explain(FRAME.lazy(), **options)


@pytest.mark.parametrize("column", ["age", "plan", "day"])
def test_partial_dependence_is_the_weighted_mean_prediction(column):
    counts = ag.GBMRegressor(objective="poisson", **SETTINGS).fit(
        FRAME.drop("id"), np.exp(Y), exposure="years"
    )
    result = counts.partial_dependence(FRAME, column, n_points=5, sample_weight="id")
    assert result.schema == {column: FRAME.schema[column], "prediction": pl.Float64}
    assert result[column].null_count() == (column != "day")
    assert len(result) == {"age": 6, "plan": 3, "day": 5}[column]
    for value, mean in result.rows():
        X = FRAME.with_columns(pl.lit(value, FRAME.schema[column]).alias(column))
        assert mean == pytest.approx(np.average(counts.predict(X), weights=FRAME["id"]))
    for X in (FRAME.to_arrow().to_reader(250), FRAME.to_pandas()):
        other = counts.partial_dependence(X, column, n_points=5, sample_weight="id")
        assert_allclose(other["prediction"], result["prediction"])


@pytest.mark.filterwarnings("error")
def test_partial_dependence_matches_scikit_learn_on_arrays():
    X = FRAME["id", "years"].to_numpy()
    classifier = ag.GBMClassifier(**SETTINGS).fit(X, Y > 1.5)
    expected = partial_dependence(classifier, X, [0], grid_resolution=4)
    result = classifier.partial_dependence(X, 0, values=expected["grid_values"][0])
    assert_allclose(result["probability_True"], expected["average"][0])
    assert classifier.partial_dependence(X, "f1", values=[None], raw=True).columns == ["f1", "raw"]


def test_nodes_list_the_categories_of_encoded_splits():
    X = FRAME.select(postcode=pl.col("postcode").replace("10", None))
    stumps = ag.GBMRegressor(**SETTINGS | {"max_depth": 1}).fit(X, Y)
    X = pl.concat([X, pl.DataFrame({"postcode": ["unseen"]})])
    splits = stumps.nodes().filter(split="encoded")
    assert len(splits) == splits["threshold"].null_count() == 10
    for split, leaves in zip(splits.to_dicts(), stumps.predict_leaves(X).T, strict=True):
        special = {None: split["missing_left"], "unseen": split["unseen_left"]}
        assert_array_equal(leaves == 1, [special.get(x, x in split["categories"]) for x in X["postcode"]])
    assert stumps.nodes(max_categories=0).filter(split="encoded")["threshold"].null_count() == 0


def test_summaries_describe_the_model_and_escape_names():
    X = FRAME.select("age", pl.col("plan").alias("<script>"), constant=0)
    classifier = ag.GBMClassifier(**SETTINGS).fit(X, np.where(Y > 1, "<i>", "no"))
    assert repr(classifier.model_) == (
        "<arrowgbm.Model: GBMClassifier; 10 trees in 10 rounds; 2 of 3 columns used; trained on 600 rows; "
        "2 classes ['<i>', 'no']; link 'logit'>"
    )
    html = classifier.model_._repr_html_()
    assert "&lt;script&gt;" in html and "<script>" not in html and "<i>" not in html
    assert html in classifier._repr_mimebundle_()["text/html"]


def test_shap_explainer_accepts_an_estimator():
    X = pd.DataFrame(rng.normal(size=(50, 3)), columns=["a", "b", "c"])
    classifier = ag.GBMClassifier(**SETTINGS).fit(X, X["a"] * X["b"] > X["c"])
    explanation = shap.Explainer(classifier, X)(X[:4])
    assert_allclose(explanation.values, classifier.shap_values(X[:4], background=X), atol=1e-10)


def test_transform_adds_interval_bounds(model):
    with pytest.raises(ValueError, match="not calibrated"):
        model.transform(FRAME.lazy(), coverage=0.9)
    calibrated = model.model_.calibrated(FRAME, Y + rng.normal(size=600))
    lazy = pickle.loads(pickle.dumps(calibrated.transform(FRAME.lazy(), coverage=0.8, prefix="p_")))
    batches = calibrated.transform_batches(FRAME.to_arrow().to_reader(250), coverage=0.8, prefix="p_")
    for result in (lazy.collect(), pl.DataFrame(batches)):
        assert_array_equal(
            result["p_prediction_lower", "p_prediction_upper"], calibrated.predict_interval(FRAME, 0.8)
        )
    assert calibrated.transform(FRAME).columns == [*FRAME.columns, "prediction"]
