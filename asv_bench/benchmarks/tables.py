"""The data that the benchmarks run on: generated, or read from a directory of real tables."""

import json
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import scipy.sparse as sp

CHUNK_VALUES = 1 << 22
TEST_ROWS = 20_000
QUERY_ROWS = 100
CATEGORY_COUNTS = (4, 12, 30, 200, 2000)  # of the string columns
STRING_CONTENTS = ("strings", "pairs")
NONZERO_FRACTIONS = {"zeros": 0.05, "sparse": 0.01}
DOCUMENT_WORDS = 50
CACHE_DIRECTORY = Path(tempfile.gettempdir(), "arrowgbm-benchmarks")


@dataclass(frozen=True)
class Table:
    rows: int = 100_000
    columns: int = 28
    task: str = "binary"  # or multiclass, regression, positive, counts, ranking
    classes: int = 2
    content: str = "dense"  # or zeros (95%), sparse (99%), tfidf, few-values, nulls, strings, pairs
    container: str = "numpy"  # or polars (float32), polars64, parquet (float64), scipy
    query_rows: int = QUERY_ROWS
    real: str = ""  # a real table's name; then only `rows`, as a limit, applies


@dataclass(frozen=True)
class Data:
    task: str
    X: Any  # an array, a Polars frame, or the path of a Parquet file that includes y
    y: np.ndarray | None
    group: np.ndarray | None = None
    offset: np.ndarray | None = None  # the logarithm of a count's exposure


class UnavailableError(NotImplementedError):
    """The library lacks the feature, or the data is absent. asv skips a benchmark that raises this."""


@lru_cache(maxsize=1)
def load_train_test(table: Table) -> tuple[Data, Data]:
    if table.real:
        return read_real_table(table)
    if table.container == "parquet":
        return Data(table.task, write_parquet(table), None), generate_data(table, TEST_ROWS, seed=1)
    return generate_data(table, table.rows, seed=0), generate_data(table, TEST_ROWS, seed=1)


def generate_chunks(table: Table, rows: int, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield features, and noisy labels from a random one-hidden-layer network with unequal column weights."""
    network_rng, rng = np.random.default_rng(table.columns), np.random.default_rng(seed)
    hidden_weights = network_rng.normal(size=(table.columns, 12)) * (
        network_rng.random((table.columns, 12)) < 0.3
    )
    hidden_weights /= np.sqrt(1 + network_rng.permutation(table.columns))[:, None]
    hidden_weights = (hidden_weights / hidden_weights.std() / np.sqrt(table.columns) * 2).astype(np.float32)
    output_weights = network_rng.normal(size=(12, table.classes)).astype(np.float32) / 2
    effects = network_rng.normal(size=max(CATEGORY_COUNTS))
    chunk_rows = CHUNK_VALUES // table.columns
    for start in range(0, rows, chunk_rows):
        X = rng.standard_normal((min(chunk_rows, rows - start), table.columns), dtype=np.float32)
        if table.content in NONZERO_FRACTIONS:
            X *= 3 * (rng.random(X.shape, dtype=np.float32) < NONZERO_FRACTIONS[table.content])
        elif table.content == "few-values":
            X = np.clip(np.floor(X) + 0.5, -(bound := 0.5 + np.arange(table.columns) % 4), bound).astype("f4")
        inputs = X.copy() if table.content in STRING_CONTENTS else X
        for column, n_categories in enumerate(CATEGORY_COUNTS if table.content in STRING_CONTENTS else ()):
            codes = (n_categories * rng.random(len(X)) ** 2).astype(int)
            X[:, column], inputs[:, column] = codes, effects[codes]
        signal = np.sin(inputs @ hidden_weights + 1) @ output_weights
        if table.content == "pairs":  # one effect per combination of two columns' categories
            signal[:, 0] += effects[(X[:, 2] * CATEGORY_COUNTS[3] + X[:, 3]).astype(int) % len(effects)] / 2
        if table.content == "nulls":
            X[rng.random(X.shape, dtype=np.float32) < 0.4] = np.nan
        yield X, generate_labels(table.task, signal, rng)


def generate_labels(task: str, signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if task in ("binary", "multiclass"):
        return np.argmax(2 * signal + rng.gumbel(size=signal.shape), axis=1)
    noisy = signal[:, 0] + 0.5 * rng.normal(size=len(signal))
    if task == "ranking":
        return np.digitize(noisy - signal[:, 0].mean(), [0, 0.8, 1.4, 2])
    if task == "counts":
        return rng.poisson(np.exp(signal[:, 0] / 2))
    return np.exp(noisy / 2) if task == "positive" else noisy


def generate_documents(table: Table, rows: int, seed: int) -> Data:
    """Return TF-IDF rows of words with Zipf frequencies. A tenth of the words affect the label."""
    word_rng, rng = np.random.default_rng(table.columns), np.random.default_rng(seed)
    effects = word_rng.normal(size=(table.columns, table.classes)) * (
        word_rng.random((table.columns, 1)) < 0.1
    )
    words = (table.columns ** rng.random(rows * DOCUMENT_WORDS)).astype(np.int32) - 1
    offsets = np.arange(rows + 1, dtype=np.int32) * DOCUMENT_WORDS
    X = sp.csr_matrix((np.log(words + 2, dtype=np.float32), words, offsets), (rows, table.columns))
    X.sum_duplicates()
    X.data /= np.repeat(np.sqrt(np.add.reduceat(X.data**2, X.indptr[:-1])), np.diff(X.indptr))
    return Data(table.task, X, generate_labels(table.task, 4 * (X @ effects), rng).astype(np.float32))


def generate_data(table: Table, rows: int, seed: int) -> Data:
    """Generate `rows` rows in chunks, so that data generation does not determine the peak memory."""
    if table.content == "tfidf":
        return generate_documents(table, rows, seed)
    is_frame = table.container not in ("numpy", "scipy")
    dtype = np.float64 if table.container in ("polars64", "parquet") else np.float32
    X = np.empty((rows, table.columns), dtype, order="F" if is_frame else "C")
    y, start = np.empty(rows, np.float32), 0
    for X_chunk, y_chunk in generate_chunks(table, rows, seed):
        X[start : start + len(y_chunk)], y[start : start + len(y_chunk)] = X_chunk, y_chunk
        start += len(y_chunk)
    group = np.arange(rows) // table.query_rows if table.task == "ranking" else None
    if table.container == "scipy":
        X = sp.csr_matrix(X)
    return Data(table.task, create_frame(X, table) if is_frame else X, y, group)


def create_frame(X: np.ndarray, table: Table) -> pl.DataFrame:
    frame = pl.DataFrame({f"f{column}": X[:, column] for column in range(table.columns)})
    string_columns = frame.columns[: len(CATEGORY_COUNTS)] if table.content in STRING_CONTENTS else []
    return frame.with_columns(
        pl.format("level {}", pl.col(name).cast(int)).alias(name) for name in string_columns
    )


def write_parquet(table: Table) -> Path:
    path = CACHE_DIRECTORY / f"{table.task}-{table.content}-{table.rows}x{table.columns}.parquet"
    if not path.exists():
        CACHE_DIRECTORY.mkdir(exist_ok=True)
        batches = (
            create_frame(X.astype(np.float64), table).with_columns(y=y.astype(np.float64)).to_arrow()
            for X, y in generate_chunks(table, table.rows, seed=0)
        )
        first_batch, temporary_path = next(batches), path.with_suffix(".partial")
        with pq.ParquetWriter(
            temporary_path, first_batch.schema, compression="none", use_dictionary=False
        ) as writer:
            writer.write_table(first_batch)
            for batch in batches:
                writer.write_table(batch)
        temporary_path.rename(path)
    return path


def read_task(data_directory: Path, table_name: str) -> str:
    entries = json.loads((data_directory / "index.json").read_text())
    return {entry["name"]: entry["task"] for entry in entries}[table_name]


def read_real_table(table: Table) -> tuple[Data, Data]:
    if "ARROWGBM_BENCH_DATA" not in os.environ:
        raise UnavailableError("neither --data nor ARROWGBM_BENCH_DATA is set")
    data_directory = Path(os.environ["ARROWGBM_BENCH_DATA"])
    task = read_task(data_directory, table.real).replace("poisson", "counts")
    frame = pl.read_parquet(data_directory / f"{table.real}.parquet").drop("exposure", strict=False)
    if task != "ranking":
        frame = frame.sample(min(table.rows, frame.height), shuffle=True, seed=0)
    target = frame["target"].rank("dense") - 1 if task in ("binary", "multiclass") else frame["target"]
    data = Data(task, frame.drop("target", "query", strict=False), target.to_numpy().astype(np.float32))
    if task == "ranking":
        data = replace(data, group=frame["query"].to_numpy())
    n_train = frame.height * 3 // 4
    return tuple(
        Data(task, data.X[rows], data.y[rows], None if data.group is None else data.group[rows])
        for rows in (slice(n_train), slice(n_train, None))
    )
