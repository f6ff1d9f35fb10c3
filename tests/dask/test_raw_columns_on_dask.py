import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from sklearn.base import clone

import arrowgbm as ag


def test_workers_agree_on_formats_offsets_and_zones():
    """Only the last partition settles the order of day and month, or has a decimal comma."""
    rng, is_tail = np.random.default_rng(0), np.arange(900) >= 895
    day, month, amount = (
        np.where(is_tail, 25, rng.integers(1, 13, 900)),
        rng.integers(1, 13, 900),
        rng.integers(0, 99, 900),
    )
    frame = pd.DataFrame(
        {
            "day": [f"{first}/{second}/2024" for first, second in zip(day, month, strict=True)],
            "amount": [
                f"{value},5" if has_comma else str(value)
                for value, has_comma in zip(amount, is_tail, strict=True)
            ],
            "id": 2**60 + rng.integers(0, 9, 900),
            "time": pd.date_range("2024-03-01", periods=900, freq="h", tz="Europe/Oslo"),
            "note": "ignored",
        }
    )
    frame["y"] = month + amount / 10 + frame["id"] % 16 + frame["time"].dt.hour / 3
    estimator = ag.GBMRegressor(training_policy="manual", derive_features=True, n_estimators=5, n_jobs=1)
    expected = clone(estimator).fit(frame, "y", exclude=["note"])
    assert [column.text_format for column in expected.model_.schema.columns[:2]] == [
        "%d/%m/%Y",
        "decimal_comma",
    ]
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=False,
        host="127.0.0.1",
        protocol="tcp",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=100,
    )
    with dask.config.set({"distributed.scheduler.work-stealing": False}), cluster, Client(cluster):
        partitions = dd.from_pandas(frame, npartitions=3)
        ag.dask.fit(estimator, partitions, "y", exclude=["note"])
        predictions = ag.dask.predict(estimator, partitions).compute()
    assert estimator.artifact_bytes == expected.artifact_bytes
    np.testing.assert_array_equal(predictions, expected.predict(frame))
