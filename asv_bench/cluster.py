"""Times trees on two Dask workers of one thread each, beside one machine's one thread and two.

python -m asv_bench.cluster --rows 10000 1000000
"""

import argparse
from typing import Any

import dask.dataframe as dd
import pandas as pd
from distributed import Client, LocalCluster, get_client

import arrowgbm as ag
from asv_bench.benchmarks.cases import create_settings
from asv_bench.benchmarks.tables import Table, generate_data


def create_estimator(n_jobs: int, n_rounds: int, depth: int) -> Any:
    return ag.GBMClassifier(
        **create_settings(n_rounds, max_depth=depth), training_policy="manual", n_jobs=n_jobs, verbose=False
    )


def measure_table_row(rows: int, n_rounds: int, depth: int) -> str:
    data = generate_data(Table(container="polars"), rows, seed=0)
    frame: pd.DataFrame = data.X.to_pandas().assign(y=data.y)
    halves = [frame[: rows // 2], frame[rows // 2 :]]
    dask_frame = dd.from_delayed(get_client().scatter(halves, hash=False), meta=frame[:0])
    # The difference between the two fits excludes the fixed cost of a fit.
    short_fit, long_fit = (
        ag.dask.fit(create_estimator(1, count, depth), dask_frame, "y") for count in (1, n_rounds + 1)
    )
    local_fits = [create_estimator(n_jobs, n_rounds + 1, depth).fit(frame, "y") for n_jobs in (1, 2)]
    assert long_fit.artifact_bytes == local_fits[0].artifact_bytes
    round_trips, bytes_sent = (
        (long_fit.fit_timing_[name] - short_fit.fit_timing_[name]) / n_rounds
        for name in ("round_trips", "bytes_sent")
    )
    times = [
        1e3 * fitted.fit_timing_["boosting_seconds"] / (n_rounds + 1) for fitted in (*local_fits, long_fit)
    ]
    cells = [
        f"{rows:,}",
        *(f"{milliseconds:.1f} ms" for milliseconds in times),
        f"{round_trips:.0f}",
        f"{bytes_sent / 1e6:.2f} MB",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", nargs="+", type=int, default=[10_000, 100_000, 1_000_000, 4_000_000])
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--depth", type=int, default=6)
    args = parser.parse_args()
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster):
        print("| Rows | One thread | Two threads | Two workers | Round trips | Sent by each worker |")
        print("|--:" * 6 + "|")
        for rows in args.rows:
            print(measure_table_row(rows, args.rounds, args.depth), flush=True)


if __name__ == "__main__":
    main()
