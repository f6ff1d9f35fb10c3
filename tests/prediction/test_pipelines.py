import datetime as dt
import tracemalloc
from collections import namedtuple
from dataclasses import replace
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
from numpy.testing import assert_array_equal

from arrowgbm.features.feature import Feature
from arrowgbm.features.numeric import NumericTransform
from arrowgbm.tables.schema import Column, Schema

MODEL_OPTIONS = {
    "regressor": {},
    "quantiles": {"n_outputs": 2, "link": "sorted", "quantiles": (0.1, 0.9)},
    "binary": {"link": "logit", "classes": np.array([False, True])},
    "multiclass": {"n_outputs": 3, "link": "softmax", "classes": np.array(["a", "b", "ç"])},
}
OUTPUT_COLUMNS = {
    "regressor": ["prediction"],
    "quantiles": ["prediction_0.1", "prediction_0.9"],
    "binary": ["prediction", "probability_False", "probability_True"],
    "multiclass": ["prediction", "probability_a", "probability_b", "probability_ç"],
}


def compute_expected_columns(model, frame, model_kind):
    values = list(model.predict(frame).reshape(len(frame), -1).T)
    if model.classes is not None:
        values += list(model.predict_proba(frame).T)
    return {name: column.tolist() for name, column in zip(OUTPUT_COLUMNS[model_kind], values, strict=True)}


def create_numeric_model(factory, schema):
    """Return a random model with `schema` and three numeric features."""
    model = factory.create_model()
    forest = model.forest
    empty_category_sets = {"category_offsets": 0 * forest.category_offsets, "category_codes": []}
    forest = replace(
        forest, feature=np.where(forest.feature < 0, -1, forest.feature % 3), **empty_category_sets
    )
    return model.replace(
        schema=schema,
        features=[Feature(NumericTransform(0)), Feature(NumericTransform(1)), Feature(NumericTransform(2))],
        forest=forest,
    )


@pytest.mark.parametrize("model_kind", MODEL_OPTIONS)
def test_transform_preserves_the_table_type_and_matches_predict(factory, model_kind):
    model, frame = (
        factory.create_model(**MODEL_OPTIONS[model_kind]),
        factory.create_frame(700).with_row_index()[:, ::-1],
    )
    expected, table = compute_expected_columns(model, frame, model_kind), frame.to_arrow()
    for X in (frame, frame.lazy(), table, table.to_batches()[0], frame.to_pandas(), frame.to_dict()):
        result = model.transform(X)
        assert type(result) is type(X)
        result = result.collect() if isinstance(result, pl.LazyFrame) else pl.DataFrame(result)
        assert result.columns == frame.columns + OUTPUT_COLUMNS[model_kind]
        assert {name: result[name].to_list() for name in expected} == expected
    assert model.transform(frame[:0]).schema == model.transform(frame).schema


@pytest.mark.parametrize("model_kind", MODEL_OPTIONS)
def test_transform_batches_accepts_any_stream(factory, model_kind):
    model, frame = factory.create_model(**MODEL_OPTIONS[model_kind]), factory.create_frame(700)
    expected, table = compute_expected_columns(model, frame, model_kind), frame.to_arrow()
    for source in (
        table.to_reader(90),
        table,
        table.to_batches(90),
        frame,
        frame.lazy(),
        frame.iter_slices(90),
        pyarrow.dataset.dataset(table),
        duckdb.sql("select * from 'table'", connection=duckdb.connect().register("table", table)),
    ):
        result = model.transform_batches(source).read_all()
        assert result.column_names == frame.columns + OUTPUT_COLUMNS[model_kind]
        assert result.select(OUTPUT_COLUMNS[model_kind]).to_pydict() == expected


def test_transform_batches_reads_lazily(factory):
    batch, yielded_batches = factory.create_frame(10).to_arrow().to_batches()[0], []

    def repeat_batch():
        while True:
            yielded_batches.append(batch)
            yield batch

    reader = factory.create_model().transform_batches(
        pa.RecordBatchReader.from_batches(batch.schema, repeat_batch())
    )
    assert not yielded_batches
    assert len(reader.read_next_batch()) == 10
    assert len(yielded_batches) == 1


def test_transform_batches_does_not_retain_yielded_batches(factory):
    batch = factory.create_frame(2000).to_arrow().to_batches()[0]
    reader = factory.create_model().transform_batches(batch.take(np.arange(2000)) for _ in range(50))
    initial_bytes = pa.total_allocated_bytes()
    tracemalloc.start()
    peak_bytes = max(
        pa.total_allocated_bytes() - initial_bytes + tracemalloc.get_traced_memory()[0] for _ in reader
    )
    tracemalloc.stop()
    assert peak_bytes < 3 * batch.nbytes


def test_transform_never_overwrites_a_column(factory):
    model = factory.create_model()
    scored = model.transform(factory.create_frame(3))
    for X in (scored, scored.lazy(), scored.to_arrow().to_reader()):
        with pytest.raises(ValueError, match="already has .*'prediction'"):
            model.transform(X)
    assert model.transform(scored, prefix="new_").columns[-2:] == ["prediction", "new_prediction"]


def test_missing_column_error_names_the_column_in_every_method(factory):
    model, frame = factory.create_model(), factory.create_frame(3).drop("city")
    with pytest.raises(ValueError, match="'city'"):
        model.transform_batches(frame.to_arrow().to_reader())
    with pytest.raises(ValueError, match="'city'"):
        model.predict_row(frame.row(0, named=True))
    with pytest.raises(pl.exceptions.ColumnNotFoundError, match="city"):
        frame.select(model.expr())


@pytest.mark.parametrize("model_kind", MODEL_OPTIONS)
@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_polars_expressions_match_predict(factory, model_kind, engine, tmp_path):
    model, frame = factory.create_model(**MODEL_OPTIONS[model_kind]), factory.create_frame(3000)
    frame.write_parquet(tmp_path / "rows.parquet", row_group_size=400)
    outputs = {"raw": model.predict_raw(frame).tolist(), "prediction": model.predict(frame).tolist()}
    outputs |= compute_expected_columns(model, frame, model_kind)
    query = pl.scan_parquet(tmp_path / "rows.parquet").select(model.expr(name) for name in outputs)
    result = query.collect(engine=engine)
    assert result.to_dict(as_series=False) == outputs
    assert result.schema == query.collect_schema()
    assert frame.select(model.expr()).equals(result.select("prediction"))
    assert frame.select(model.expr().over("city")).equals(result.select("prediction"))
    assert frame[:0].select(model.expr()).schema == result.select("prediction").schema


def test_offset_is_supported_by_every_scoring_method(factory):
    model, frame = (
        factory.create_model(needs_offset=True),
        factory.create_frame(50).with_columns(o=np.arange(50.0)),
    )
    expected = model.predict(frame, offset="o").tolist()
    for offset in ("o", pl.col("o") + 0):
        assert frame.select(model.expr(offset=offset))["prediction"].to_list() == expected
    constant = frame.select(model.expr(offset=pl.lit(2.0)))["prediction"]
    assert_array_equal(constant, model.predict(frame, offset=np.full(50, 2)))
    assert model.transform(frame.lazy(), offset="o").collect()["prediction"].to_list() == expected
    reader = model.transform_batches(frame.to_arrow().to_reader(7), offset=frame["o"])
    assert reader.read_all()["prediction"].to_pylist() == expected
    record = frame.row(9, named=True)
    assert model.predict_row(record, offset="o") == model.predict_row(record, offset=9) == expected[9]
    for predict_without_offset in (
        model.expr,
        lambda: model.predict_row(record),
        lambda: model.transform_batches(frame),
    ):
        with pytest.raises(ValueError, match="fitted with an offset"):
            predict_without_offset()


@pytest.mark.parametrize("model_kind", MODEL_OPTIONS)
def test_predict_row_equals_predict(factory, model_kind):
    model, frame = factory.create_model(**MODEL_OPTIONS[model_kind]), factory.create_frame(100, missing=0.3)
    expected = model.predict(frame).tolist()
    assert [model.predict_row(row) for row in frame[:, ::-1].with_row_index().to_dicts()] == expected
    assert [model.predict_row(row) for row in frame.rows()] == expected
    assert [model.predict_row(row) for _, row in frame.to_pandas().iterrows()] == expected
    assert model.predict_row(frame[:1], "raw") == model.predict_raw(frame)[0].tolist()
    with pytest.raises(ValueError, match="one record, not 100"):
        model.predict_row(frame)


def test_predict_row_accepts_any_scalar_type(factory):
    model = create_numeric_model(factory, Schema((Column("when", "instant"), Column("pair", width=2))))
    for timestamp in (dt.date(1970, 1, 1), dt.datetime(1970, 1, 1), np.datetime64(0, "ns")):
        assert model.predict_row({"pair": [1, None], "when": timestamp}) == model.predict_row(
            {"pair": np.array([1, np.nan]), "when": dt.datetime(1970, 1, 1, tzinfo=dt.UTC)}
        )
    model = create_numeric_model(factory, Schema.from_numeric_names("xyz"))
    expected = model.predict(np.array([[1, 0, 1e30]]))[0]
    for one in (1, True, np.True_, np.int8(1), np.float32(1), Decimal(1)):
        assert model.predict_row({"x": one, "y": 0, "z": 10**30}) == expected
    assert model.predict_row(namedtuple("Row", "z x y")(1e30, 1, 0)) == expected
    with pytest.raises(TypeError, match="'y' .* holds text"):
        model.predict_row({"x": 1, "y": "zero", "z": 1})


def test_unnamed_columns_match_by_position(factory):
    model, X = (
        create_numeric_model(factory, Schema.from_numeric_names(3)),
        np.random.default_rng(0).normal(size=(20, 3)),
    )
    frame, expected = pl.DataFrame(X, ["p", "q", "r"]), model.predict(X)
    assert_array_equal(frame.select(model.expr())["prediction"], expected)
    assert_array_equal(frame[:, ::-1].select(model.expr(columns=["p", "q", "r"]))["prediction"], expected)
    assert model.predict_row(X[3]) == expected[3]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f8", "i8", "O"])
@pytest.mark.parametrize("order", "CF")
def test_single_numpy_row_matches_the_batch_score(factory, dtype, order):
    model = create_numeric_model(factory, Schema.from_numeric_names(3))
    X = np.random.default_rng(0).normal(size=(30, 3)).round(1).astype(dtype, order=order)[:, ::-1]
    if dtype != "i8":
        X[:3] = np.diag([np.nan, np.inf, -np.inf])
    expected = model.predict(X).tolist()
    assert [model.predict_row(row) for row in X] == expected
    assert [model.predict(row[None])[0] for row in X] == expected
    with pytest.raises(ValueError, match="has 2 features"):
        model.predict_row(X[0, :2])


def test_node_table_reproduces_predictions(factory):
    model, frame = factory.create_model(stats=True), factory.create_frame(5, missing=0)
    nodes = model.nodes()
    nodes = nodes.filter((pl.col("split") != "encoded").all().over("tree"))
    is_kept = np.isin(np.arange(len(model.forest.tree_weight)), nodes["tree"])
    model = model.replace(forest=replace(model.forest, tree_weight=model.forest.tree_weight * is_kept))
    for record in frame.to_dicts():
        score = model.base_score[0]
        for tree in nodes.partition_by("tree"):
            node, depth = tree.row(0, named=True), 0
            while node["feature"] is not None:
                value = record[node["feature"]]
                left = (
                    value in node["categories"] if node["split"] == "category" else value <= node["threshold"]
                )
                node, depth = tree.row(node["left" if left else "right"], named=True), depth + 1
            assert node["depth"] == depth
            score += node["tree_weight"] * node["value"]
        assert score == model.predict_row(record)
    assert {"gradient", "hessian", "rows"} < set(nodes.columns)
    assert factory.create_model(linear=True, width=2, n_outputs=2).nodes()["terms"].list.len().max() == 3
