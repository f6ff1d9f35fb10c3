"""Fitting on a stream gives the same model as fitting on the same rows in memory."""

import tempfile
import tracemalloc

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import arrowgbm as ag
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.dataset import reading, source
from arrowgbm.dataset.reading import BinningConfig, read_dataset
from arrowgbm.runtime.context import ExecutionContext
from arrowgbm.tables import streams
from arrowgbm.tables.row_arguments import RowArguments

N_ROWS = 60_000  # more than the binning sample


def fit_classifier(X, **arguments):
    model = ag.GBMClassifier(training_policy="manual", n_estimators=3, row_subsample=0.8)
    return model.fit(X, "y", **{"sample_weight": "w"} | arguments)


@pytest.fixture(scope="module")
def table():
    """Return a sorted table in which a category, a class and a value first appear in the last rows."""
    rng = np.random.default_rng(0)
    x, is_last_rows = np.sort(rng.normal(size=N_ROWS)), np.arange(N_ROWS) >= N_ROWS - 20
    return pa.table(
        {
            "x": x,
            "rare": is_last_rows.astype(int),
            "few": np.where(is_last_rows, "a late one", rng.choice(["p", "q"], N_ROWS)),
            "many": rng.integers(0, 500, N_ROWS).astype(str),
            "embedding": pa.FixedSizeListArray.from_arrays(rng.normal(size=3 * N_ROWS), 3),
            "w": rng.integers(0, 4, N_ROWS),
            "y": np.where(is_last_rows, 0, 1 + (x + rng.normal(size=N_ROWS) > 0)),
        }
    )


@pytest.fixture(scope="module")
def parquet_directory(table, tmp_path_factory):
    parquet_directory = tmp_path_factory.mktemp("parquet")
    for name, part in enumerate([table[:25_000], table[:0], table[25_000:]]):
        pq.write_table(part, parquet_directory / f"{name}.parquet", row_group_size=9000)
    return parquet_directory


@pytest.fixture(scope="module")
def expected_bytes(table):
    return fit_classifier(table).artifact_bytes


STREAMS = {
    "lazy scan": lambda table, parquet_directory: pl.scan_parquet(parquet_directory),
    "lazy query": lambda table, parquet_directory: pl.scan_parquet(parquet_directory).with_columns(
        pl.col("few").cast(pl.Categorical)
    ),
    "dataset": lambda table, parquet_directory: ds.dataset(parquet_directory),
    "filtered dataset": lambda table, parquet_directory: ds.dataset(parquet_directory).filter(
        ds.field("w") > 0
    ),
    "reader": lambda table, parquet_directory: table.to_reader(max_chunksize=7000),
}


@pytest.mark.parametrize("in_column_groups", [False, True])
@pytest.mark.parametrize("stream", STREAMS)
def test_stream_gives_the_same_model_as_a_table(
    stream, in_column_groups, table, parquet_directory, expected_bytes, monkeypatch
):
    if in_column_groups:
        monkeypatch.setattr(source, "_MAX_SINGLE_SCAN_VALUES", 0)
        monkeypatch.setattr(reading, "_SCANNED_SAMPLE_BYTES", 0)
    assert fit_classifier(STREAMS[stream](table, parquet_directory)).artifact_bytes == expected_bytes


def test_default_policy_gives_the_same_model_for_a_stream(table):
    rows = table.take(np.arange(0, N_ROWS, 200)).select(["few", "many", "w", "y"])
    streamed, in_memory = (ag.GBMClassifier(n_jobs=1).fit(X, "y") for X in (rows.to_reader(70), rows))
    assert streamed.artifact_bytes == in_memory.artifact_bytes


def test_only_plain_parquet_scans_are_read_in_column_groups(parquet_directory):
    scan = pl.scan_parquet(parquet_directory)
    assert streams.is_columnar_scan(scan.filter(pl.col("w") > 0).select("y", "x"))
    for query in scan.unique("x"), scan.sort("w"), scan.with_columns(pl.col("x").shuffle()):
        assert not streams.is_columnar_scan(query)


def test_partition_columns_are_features(tmp_path):
    frame = pl.DataFrame({"x": range(40), "y": [0] * 20 + [1] * 20, "w": 1, "part": ["a"] * 20 + ["b"] * 20})
    ds.write_dataset(
        frame.to_arrow(), tmp_path, format="parquet", partitioning=["part"], partitioning_flavor="hive"
    )
    assert (
        fit_classifier(ds.dataset(tmp_path, partitioning="hive")).artifact_bytes
        == fit_classifier(frame).artifact_bytes
    )


def test_stream_accepts_array_arguments_and_a_streamed_eval_set(table, parquet_directory):
    X, weights = table.drop_columns("w"), table["w"].to_numpy()
    in_memory = fit_classifier(X, sample_weight=weights, eval_set=(table, "y"))
    streamed = fit_classifier(
        X.to_reader(7000), sample_weight=weights, eval_set=(pl.scan_parquet(parquet_directory), "y")
    )
    assert streamed.evals_result_ == in_memory.evals_result_


def create_nondeterministic_scan(table, select_rows):
    """Return a lazy frame whose rows are `select_rows(frame, scan_index)`."""
    frame, scans = pl.from_arrow(table), iter(range(100))

    def scan_rows(columns, predicate, n_rows, batch_size):
        yield select_rows(frame, next(scans)).select(columns or frame.columns)

    return pl.io.plugins.register_io_source(scan_rows, schema=frame.schema)


def test_labels_stay_aligned_when_row_order_changes_between_scans():
    table = pa.table({"x": np.arange(200) % 2, "y": np.arange(200) % 2, "w": np.arange(200) % 5})
    model = fit_classifier(
        create_nondeterministic_scan(
            table, lambda frame, scan: frame.sample(fraction=1, shuffle=True, seed=scan)
        )
    )
    assert model.score(table, table["y"].to_numpy()) == 1


@pytest.mark.parametrize("step", [-5, 5])
def test_row_count_change_between_scans_is_rejected(table, step):
    with pytest.raises(ValueError, match="different rows when scanned again"):
        fit_classifier(create_nondeterministic_scan(table, lambda frame, scan: frame.tail(500 + step * scan)))


def test_spool_file_is_deleted_when_the_stream_raises(table, tmp_path, monkeypatch):
    spool_files, paths_while_streaming = [], []

    def open_named_file():
        # TemporaryFile has no directory entry, so its deletion cannot be observed.
        spool_files.append(tempfile.NamedTemporaryFile(dir=tmp_path))  # noqa: SIM115
        return spool_files[-1]

    monkeypatch.setattr(tempfile, "TemporaryFile", open_named_file)

    def generate_then_fail():
        yield from table[:10].to_batches()
        paths_while_streaming.extend(tmp_path.iterdir())
        raise OSError("source disconnected")

    with pytest.raises(OSError, match="source disconnected"):
        fit_classifier(pa.RecordBatchReader.from_batches(table.schema, generate_then_fail()))
    assert len(paths_while_streaming) == 1
    assert [file.closed for file in spool_files] == [True]
    assert not list(tmp_path.iterdir())


def test_stream_is_never_fully_materialized():
    rng = np.random.default_rng(0)
    names = [*"abcdefghijklmnopqr", "w"]
    batch = pa.record_batch([*rng.random((len(names), 10_000)), rng.integers(0, 2, 10_000)], [*names, "y"])
    reader = pa.RecordBatchReader.from_batches(batch.schema, [batch] * 40)
    tracemalloc.start()  # batches read back from the spool are Python objects, so tracemalloc counts them
    read_dataset(reader, RowArguments("y", "w"), BinningConfig("classes"), ExecutionContext(ThreadPool(2)))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 0.5 * 40 * batch.nbytes
