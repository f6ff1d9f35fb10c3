"""Arguments that are paired with X by position."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

import arrowgbm as ag
from arrowgbm.tables import row_order

FEW_TREES = {"training_policy": "manual", "n_estimators": 2, "n_jobs": 1}
VALUES = np.random.default_rng(0).normal(size=400)
QUERY = pl.LazyFrame({"id": np.arange(400).astype(str), "day": np.arange(400) % 4, "x": VALUES})
UNORDERED = {
    "group_by": QUERY.group_by("id").mean(),
    "join": QUERY.join(QUERY.select("id", z="x"), on="id"),
    "unique": QUERY.unique().filter(pl.col("x") < 100).with_columns(z=1),
    "union": pl.union([QUERY[:200], QUERY[200:]]),
    "function": QUERY.unique().map_batches(lambda frame: frame),
    "sort with ties": QUERY.group_by("id").mean().sort("day"),
    "shuffle": QUERY.select(pl.col("x").shuffle()),
}
ORDERED = {
    "filter": QUERY.filter(pl.col("x") < 100).with_columns(z=pl.col("x").max().over("day")),
    "group_by": QUERY.group_by("id", maintain_order=True).mean(),
    "join": QUERY.join(QUERY.group_by("day").len(), on="day", maintain_order="left"),
    "join_asof": QUERY.sort("x").join_asof(QUERY.select("x").sort("x"), on="x"),
    "sort": QUERY.group_by("id").mean().sort("id"),
    "concat": pl.concat([QUERY[:200], QUERY[200:]]),
    "rolling": QUERY.with_row_index().rolling("index", period="2i").agg(pl.col("x").sum()),
}


@pytest.mark.parametrize("name", UNORDERED)
def test_array_is_rejected_with_an_unordered_query(name):
    with pytest.raises(ValueError, match="^y is paired .* row order .* column name"):
        ag.GBMRegressor(**FEW_TREES).fit(UNORDERED[name], VALUES)


@pytest.mark.parametrize("name", ORDERED)
def test_array_is_accepted_with_an_ordered_query(name):
    lazy, eager = (
        ag.GBMRegressor(**FEW_TREES).fit(X, VALUES) for X in (ORDERED[name], ORDERED[name].collect())
    )
    assert lazy.artifact_bytes == eager.artifact_bytes


def test_executions_are_compared_if_the_private_polars_api_changes(monkeypatch):
    monkeypatch.setattr(row_order, "_reorders_rows", lambda plan: plan.removed_method())
    row_order.validate_row_order(QUERY, y=[1, 2])
    with pytest.raises(ValueError, match="row order can change"):
        row_order.validate_row_order(QUERY.select(pl.all().shuffle()), y=[1, 2])


def test_every_argument_of_an_unordered_query_is_checked():
    query, estimator = UNORDERED["group_by"], ag.GBMRegressor(**FEW_TREES)
    model = estimator.fit(query, "x").model_
    for call in (
        lambda: estimator.fit(query, "x", sample_weight=np.ones(400)),
        lambda: estimator.fit(query, "x", group=["a", "b"] * 200),
        lambda: estimator.fit(QUERY, "x", eval_set=(query, VALUES)),
        lambda: estimator.score(query, VALUES),
        lambda: model.predict(query, offset=VALUES),
        lambda: model.calibrated(query, VALUES),
        lambda: model.transform_batches(query, offset=VALUES),
    ):
        with pytest.raises(ValueError, match="row order"):
            call()


def test_array_is_rejected_with_an_unordered_duckdb_query():
    query = "SELECT range::TEXT AS id, sum(range) AS x FROM range(400) GROUP BY id"
    ag.GBMRegressor(**FEW_TREES).fit(duckdb.sql(f"{query} ORDER BY id"), VALUES)
    with pytest.raises(ValueError, match="row order"):
        ag.GBMRegressor(**FEW_TREES).fit(duckdb.sql(query), VALUES)


@pytest.mark.parametrize(
    "index",
    [pd.RangeIndex(400), pd.Index(["a", "b"] * 200), pd.MultiIndex.from_product([range(200), ["a", "b"]])],
)
def test_permuted_pandas_index_is_rejected(index):
    X, estimator = pd.DataFrame({"x": VALUES}, index), ag.GBMRegressor(**FEW_TREES)
    y = pd.Series(2 * VALUES, index)
    expected = estimator.fit(X, y).artifact_bytes
    assert estimator.fit(X, y.set_axis(range(1, 401))).artifact_bytes == expected
    for call in estimator.fit, estimator.score, lambda X, y: estimator.model_.predict(X, offset=y):
        with pytest.raises(ValueError, match="index of (y|offset)"):
            call(X, y[::-1])
