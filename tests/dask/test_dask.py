"""A real cluster of two worker processes on loopback."""

import os

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import arrowgbm as ag
from arrowgbm.dask.partitions import assign_partitions

FAST_PARAMS = {"training_policy": "manual", "n_estimators": 4, "max_depth": 4}
FEATURES = ["x", "count", "few", "many", "sparse", "late"]


def create_cluster(n_workers, processes):
    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        processes=processes,
        host="127.0.0.1",
        protocol="tcp",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its health routes would take port 8787
        silence_logs=100,
    )


@pytest.fixture(scope="module")
def client():
    no_work_stealing = dask.config.set({"distributed.scheduler.work-stealing": False})
    with no_work_stealing, create_cluster(2, processes=True) as cluster, Client(cluster) as client:
        yield client


def make_frame(n_rows=3000, seed=0):
    """Return a sorted frame, so that each worker lacks some categories, classes and missing values."""
    rng = np.random.default_rng(seed)
    x, is_tail = np.sort(rng.normal(size=n_rows)), np.arange(n_rows) >= n_rows - 30
    many = rng.integers(0, 100, n_rows)
    signal = x + many % 3 + rng.normal(size=n_rows)
    return pd.DataFrame(
        {
            "x": np.where(is_tail, np.nan, x),
            "count": rng.poisson(2, n_rows),
            "few": np.where(is_tail, "a", rng.choice(["p", "q"], n_rows)),
            "many": many.astype(str),
            "sparse": rng.normal(size=n_rows) * (x > 2),
            "late": pd.Series(np.where(is_tail, "only here", None), dtype=object),
            "w": rng.integers(0, 4, n_rows) / 3,
            "t": np.arange(n_rows) // 70,
            "number": signal,
            "positive": np.exp(signal / 3),
            "binary": signal > 1,
            "label": np.where(is_tail, "rare", np.where(signal > 1, "high", "low")),
        }
    )


def partition_frame(frame, *boundaries):
    bounds = zip([0, *boundaries], [*boundaries, len(frame)], strict=True)
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(
            [dask.delayed(frame.iloc[start:stop]) for start, stop in bounds], meta=frame.iloc[:0]
        )


def assert_matches_local_fit(estimator, y, boundaries=(700, 1900), n_rows=3000, **arguments):
    """Fit locally and on the cluster, and assert that the models are identical."""
    columns = [*FEATURES, y, *(value for value in arguments.values() if isinstance(value, str))]
    frame = make_frame(n_rows)[columns]
    expected = clone(estimator).fit(frame, y, **arguments)
    assert ag.dask.fit(estimator, partition_frame(frame, *boundaries), y, **arguments) is estimator
    assert estimator.artifact_bytes == expected.artifact_bytes
    assert estimator.resolved_params_ == expected.resolved_params_
    return estimator


@pytest.mark.parametrize(
    ("estimator", "y", "arguments"),
    [
        (ag.GBMRegressor(**FAST_PARAMS), "number", {}),
        (
            ag.GBMRegressor(**FAST_PARAMS, row_subsample=0.6, col_subsample=0.7),
            "number",
            {"sample_weight": "w"},
        ),
        (ag.GBMRegressor(**FAST_PARAMS, objective="tweedie"), "positive", {"offset": "w"}),
        (
            ag.GBMRegressor(**FAST_PARAMS, boosting_mode="dart", dart_drop_rate=0.5, leaf_solver="dro"),
            "number",
            {},
        ),
        (ag.GBMRegressor(**FAST_PARAMS, training_mode="morph", morph_warmup_iters=1), "number", {}),
        (
            ag.GBMRegressor(
                **FAST_PARAMS, monotone_constraints={"x": -1}, continuous_binning_strategy="linear"
            ),
            "number",
            {},
        ),
        (ag.GBMRegressor(**FAST_PARAMS, categorical_time_aware=True), "number", {"time_index": "t"}),
        (ag.GBMClassifier(**FAST_PARAMS, tree_growth="leaf", min_data_in_leaf=20), "binary", {"group": "t"}),
        (ag.GBMClassifier(**FAST_PARAMS, class_weight="balanced"), "label", {"sample_weight": "w"}),
    ],
)
def test_model_matches_local_fit(client, estimator, y, arguments):
    assert_matches_local_fit(estimator, y, **arguments)


def test_default_policy_matches_local_fit(client):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.integers(0, 9, 10_000), "c": rng.choice(["a", "b", "c"], 10_000)})
    frame["y"] = np.digitize(frame["x"] / 9 + rng.normal(size=len(frame)), [0, 1])
    fitted = ag.dask.fit(ag.GBMClassifier(), partition_frame(frame, 3000), "y")
    assert fitted.artifact_bytes == ag.GBMClassifier().fit(frame, "y").artifact_bytes


def test_shuffled_parquet_frame_matches_local_fit(client, tmp_path):
    make_frame()[[*FEATURES, "t", "number"]].to_parquet(tmp_path / "all.parquet", row_group_size=500)
    frame = dd.read_parquet(tmp_path, split_row_groups=True).sort_values("number")
    fitted = ag.dask.fit(ag.GBMRegressor(**FAST_PARAMS), frame, "number")
    assert (
        fitted.artifact_bytes == ag.GBMRegressor(**FAST_PARAMS).fit(frame.compute(), "number").artifact_bytes
    )


def test_partitions_are_computed_on_assigned_worker(client):
    def make_partition():
        from distributed import get_worker

        return pd.DataFrame({"x": [0], "y": [get_worker().address]})

    frame = dd.from_delayed(
        [dask.delayed(make_partition)() for _ in range(6)], meta={"x": int, "y": str}, verify_meta=False
    )
    addresses = sorted(client.nthreads())
    assignments = client.gather(assign_partitions(client, frame, addresses))
    assert [[part["y"][0].as_py() for part in tables] for tables in assignments] == [
        [address] * 3 for address in addresses
    ]


def test_all_null_partition_does_not_determine_column_type(client):
    parts = [pd.DataFrame({"c": values, "y": [1, 2]}) for values in ([np.nan] * 2, ["a", "b"])]
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_delayed([*map(dask.delayed, parts)], meta=parts[1], verify_meta=False)
    fitted = ag.dask.fit(ag.GBMRegressor(**FAST_PARAMS), frame, "y")
    assert fitted.model_.schema.categories[0].to_pylist() == ["a", "b"]


def test_table_larger_than_binning_sample(client):
    assert_matches_local_fit(
        ag.GBMRegressor(**FAST_PARAMS), "number", boundaries=[11_111], n_rows=60_000, sample_weight="w"
    )


@pytest.mark.parametrize("boundaries", [(), (0,), (3000,), (1,), (0, 0, 5, 5, 2999), (2990, 3000, 3000)])
def test_empty_and_uneven_partitions(client, boundaries):
    assert_matches_local_fit(
        ag.GBMClassifier(**FAST_PARAMS, row_subsample=0.7), "label", boundaries, sample_weight="w"
    )


def test_early_stopping_and_init_model(client, tmp_path):
    train, validation = (
        make_frame(n_rows, seed)[[*FEATURES, "number"]] for n_rows, seed in [(500, 0), (400, 1)]
    )
    params = FAST_PARAMS | {"n_estimators": 50, "learning_rate": 0.8, "early_stopping_rounds": 2}
    expected = ag.GBMRegressor(**params).fit(train, "number", eval_set=(validation, "number"))
    frame = partition_frame(train, 200)
    fitted = ag.dask.fit(
        ag.GBMRegressor(**params), frame, "number", eval_set=(partition_frame(validation), "number")
    )
    assert fitted.artifact_bytes == expected.artifact_bytes
    assert fitted.rounds_completed_ < 50
    assert_allclose(fitted.evals_result_["validation"]["rmse"], expected.evals_result_["validation"]["rmse"])

    fitted.save_model(tmp_path / "first.arrow")
    assert_matches_local_fit(ag.GBMRegressor(**FAST_PARAMS), "number", init_model=tmp_path / "first.arrow")


def test_predictions_are_lazy_and_keep_the_index(client):
    frame = make_frame()[[*FEATURES, "label"]].rename(index=lambda row: 2 * row)
    model = ag.GBMClassifier(**FAST_PARAMS).fit(frame, "label")
    parts = partition_frame(frame, 0, 1000)
    predictions = ag.dask.predict(model, parts)
    assert predictions.npartitions == 3
    assert predictions.compute().to_dict() == dict(zip(frame.index, model.predict(frame), strict=True))
    probabilities = ag.dask.predict_proba(model.model_, parts).compute()
    assert probabilities.columns.tolist() == ["high", "low", "rare"]
    assert_array_equal(probabilities, model.predict_proba(frame))
    with pytest.raises(ValueError, match="'x'"):
        ag.dask.predict(model, parts.drop(columns="x"))


@pytest.mark.parametrize("exposure", [None, "months", 1])
def test_predict_takes_an_exposure(client, exposure):
    frame = pd.DataFrame({"x": np.arange(50.0), "years": 0.5, "months": 6.0})
    model = ag.GBMRegressor(objective="poisson", **FAST_PARAMS).fit(
        frame, np.arange(50) // 9, exposure="years"
    )
    predictions = ag.dask.predict(model, partition_frame(frame, 20), exposure=exposure).compute()
    assert_array_equal(predictions, model.predict(frame, exposure=exposure))


@pytest.mark.parametrize(
    ("estimator", "arguments", "message"),
    [
        (ag.GBMRegressor(objective="quantile"), {}, "objective='quantile'"),
        (ag.GBMRegressor(boosting_mode="goss"), {}, "boosting_mode='goss'"),
        (ag.GBMRegressor(leaf_model="linear"), {}, "leaf_model='linear'"),
        (ag.GBMRegressor(neutralization="pre_target"), {}, "neutralization="),
        (ag.GBMRegressor(learning_rate=-1), {}, "learning_rate"),
        (ag.GBMRegressor(), {"eval_metric": "mae"}, "eval_metric"),
        (ag.GBMRegressor(), {"sample_weight": np.ones(3)}, "sample_weight must name"),
        (ag.GBMRegressor(), {"offset": "absent"}, "offset must name.*'absent'"),
    ],
)
def test_unsupported_options_raise_before_computation(estimator, arguments, message):
    never_computed = dd.from_delayed([dask.delayed(pytest.fail)("computed")], meta=make_frame(1))
    with pytest.raises(ValueError, match=message):
        ag.dask.fit(estimator, never_computed, "number", **arguments)


def test_invalid_row_is_reported_by_global_index(client):
    frame = make_frame()[[*FEATURES, "number"]]
    frame.loc[2500, "number"] = np.nan
    with pytest.raises(ValueError, match="y must be finite, but row 2500"):
        ag.dask.fit(ag.GBMRegressor(**FAST_PARAMS), partition_frame(frame, 1000), "number")


def make_last_worker_callbacks(client, action):
    """Return callbacks that call `action` on the last worker only, in the third round."""
    address = max(client.nthreads())

    class Callback:
        def after_iteration(self, model, epoch, evals_log):
            from distributed import get_worker

            return epoch == 2 and get_worker().address == address and action()

    return [Callback()]


def test_desynchronized_workers_raise_without_deadlock(client):
    with pytest.raises(RuntimeError, match="out of sync"):
        ag.dask.fit(
            ag.GBMRegressor(**FAST_PARAMS),
            partition_frame(make_frame(), 1000),
            "number",
            callbacks=make_last_worker_callbacks(client, lambda: True),
        )


def test_lost_worker_raises_and_cluster_remains_usable(client):
    estimator = ag.GBMRegressor(**FAST_PARAMS)
    with pytest.raises(RuntimeError, match="worker was lost"):
        ag.dask.fit(
            estimator,
            partition_frame(make_frame(), 1000),
            "number",
            callbacks=make_last_worker_callbacks(client, lambda: os._exit(1)),
        )
    assert not hasattr(estimator, "model_")
    assert_matches_local_fit(estimator, "number")


def test_three_workers_reduce_scatter_histograms():
    with create_cluster(3, processes=False) as cluster, Client(cluster):
        assert_matches_local_fit(ag.GBMRegressor(**FAST_PARAMS | {"max_depth": 7}), "number")
