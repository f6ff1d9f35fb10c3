"""The size, error and throughput of default models exported to DuckDB, PostgreSQL and onnxruntime.

python -m asv_bench.export DATA_DIRECTORY

PostgreSQL needs $ARROWGBM_POSTGRES, and onnxruntime $ARROWGBM_ONNXRUNTIME_PYTHON.
"""

import argparse
import os
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import arrowgbm as ag
from asv_bench import engines

# Each table's estimator and further arguments of `fit`.
TABLES = {
    "adult": (ag.GBMClassifier, {}),
    "flights_late": (ag.GBMClassifier, {}),
    "fremtpl2_freq": (partial(ag.GBMRegressor, objective="poisson"), {"exposure": "exposure"}),
    "bike_hourly": (ag.GBMRegressor, {"time_index": "date"}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=[*TABLES])
    parser.add_argument("--training-rows", type=int, default=60_000)
    parser.add_argument("--scored-rows", type=int, default=20_000)
    parser.add_argument("--n-jobs", type=int)
    options = parser.parse_args()
    runners = {"DuckDB": engines.run_duckdb}
    if connection_string := os.environ.get(engines.POSTGRES_VARIABLE):
        runners["PostgreSQL"] = partial(engines.run_postgres, connection_string=connection_string)
    if python := os.environ.get(engines.ONNXRUNTIME_VARIABLE):
        runners["onnxruntime"] = partial(engines.run_onnx, python=python)

    print("| Table | Trees | Nodes | Engine | Size, MB | Largest error | Rows/s |")
    print("|---|--:|--:|---|--:|--:|--:|")
    for table in options.tables:
        frame = pl.read_parquet(options.data_directory / f"{table}.parquet")
        create_estimator, arguments = TABLES[table]
        training = frame.sample(fraction=1, shuffle=True, seed=0)[: options.training_rows]
        model = (
            create_estimator(verbose=False, n_jobs=options.n_jobs).fit(training, "target", **arguments).model_
        )
        scored = frame.drop("target").sample(options.scored_rows, with_replacement=True, seed=1)
        expected = model.transform(scored)
        for engine, run in runners.items():
            columns, seconds, size_bytes = run(model, scored)
            error = max(np.abs(values - expected[name].to_numpy()).max() for name, values in columns.items())
            print(
                f"| {table} | {model.forest.n_trees:,} | {len(model.forest.feature):,} | {engine} "
                f"| {size_bytes / 1e6:.1f} | {error:.0e} | {len(scored) / seconds:,.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
