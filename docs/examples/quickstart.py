"""Fit a classifier on a Polars frame, save it, load it and score Arrow batches."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import arrowgbm as ag

rng = np.random.default_rng(0)
n_rows = 20_000
flights = pl.DataFrame(
    {
        "carrier": rng.choice(["AA", "DL", "UA", "WN"], n_rows),
        "origin": [f"airport {number}" for number in rng.integers(80, size=n_rows)],
        "departure": np.datetime64("2024-01-01", "ms") + rng.integers(365 * 24, size=n_rows).astype("m8[h]"),
        "wind": pl.Series(rng.gamma(2, 8, n_rows)).scatter(rng.choice(n_rows, n_rows // 10), None),
        "noise": rng.logistic(size=n_rows),
    }
)
risk = (
    pl.col("wind").fill_null(10) / 6
    + 2 * (pl.col("carrier") == "UA")
    + 2 * pl.col("origin").str.ends_with("7")
    + 2 * (pl.col("departure").dt.month() == 12)
)
flights = flights.with_columns(late=risk + pl.col("noise") > 4).drop("noise")
train, test = flights.head(15_000), flights.tail(5_000)

# Strings, timestamps and nulls need no preprocessing.
classifier = ag.GBMClassifier().fit(train, "late")
print(f"accuracy on held-out rows: {classifier.score(test, test['late']):.3f}")

with tempfile.TemporaryDirectory() as output_directory:
    path = Path(output_directory) / "late.arrow"
    classifier.save_model(path)
    model = ag.load(path)

for batch in model.transform_batches(test.to_arrow().to_reader(max_chunksize=2_000)):
    print(f"scored {batch.num_rows} rows, {sum(batch['prediction'].to_pylist())} of them late")

print(test.lazy().with_columns(predicted=model.expr()).head(3).collect())
