"""The search's subsample and validation splits."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from arrowgbm.boosting.task import TrainingTask
from arrowgbm.dataset.reading import BinningConfig, read_dataset
from arrowgbm.objectives.regression import SquaredError
from arrowgbm.runtime.communicator import LOCAL_COMMUNICATOR
from arrowgbm.runtime.context import ExecutionContext
from arrowgbm.tables.row_arguments import RowArguments
from arrowgbm.tuning import validation_splits


def create_frame(n_rows=1000, seed=0):
    """`row` is passed as the offset, which identifies each row in a split."""
    x = np.random.default_rng(seed).normal(size=(n_rows, 5))
    return pl.DataFrame(x[:, :4]).with_columns(y=x[:, 0] + x[:, 4], row=np.arange(n_rows))


def create_splits(frame, evals=(), communicator=LOCAL_COMMUNICATOR, options=(), **arguments):
    config = BinningConfig("numbers" if frame["y"].dtype.is_float() else "classes")
    context, arguments = (
        ExecutionContext.from_n_jobs(1, communicator),
        RowArguments("y", offset="row", **arguments),
    )
    data = read_dataset(frame, arguments, config, context)
    datasets = [read_dataset(X, arguments, config, context, data.metadata, is_eval_set=True) for X in evals]
    task = TrainingTask(data, dict(enumerate(datasets)), SquaredError, context)
    splits = validation_splits.create_validation_splits(task, 0, **dict(options))
    return [(split.data, split.evals["holdout"]) for split in splits]


def get_rows(*datasets):
    return np.concatenate([data.offset for data in datasets]).astype(int)


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(validation_splits, "MAX_SEARCH_ROWS", 2000)


def test_small_table_uses_stratified_folds():
    frame = create_frame().with_columns(pl.col("y").clip(0, 3).cast(int))
    splits = create_splits(frame)
    assert sorted(get_rows(*(holdout for _, holdout in splits))) == list(range(1000))
    for train, holdout in splits:
        assert sorted(get_rows(train, holdout)) == list(range(1000))
        assert np.abs(np.bincount(holdout.target) - np.bincount(frame["y"]) / 5).max() < 2
    assert [len(create_splits(frame, options={"n_splits": count})) for count in (1, 3, 9)] == [1, 3, 5]
    assert not create_splits(frame[:10])


@pytest.mark.parametrize("dtype", [int, str])
def test_time_index_gives_forward_chained_holdouts(dtype):
    frame = create_frame().with_columns(
        t=pl.Series(np.random.default_rng(0).permutation(1000) // 20 + 10).cast(dtype)
    )
    splits = create_splits(frame, time_index="t", options={"n_splits": 1})
    assert [(train.n_rows, holdout.n_rows) for train, holdout in splits] == [
        (900, 100),
        (800, 100),
        (700, 100),
    ]
    assert all(train.time.max() < holdout.time.min() for train, holdout in splits)


@pytest.mark.parametrize(("n_times", "n_splits"), [(1, 5), (2, 1), (4, 2)])
def test_few_distinct_times_leave_enough_training_rows(n_times, n_splits):
    splits = create_splits(create_frame().with_columns(t=pl.col("row") % n_times), time_index="t")
    assert len(splits) == n_splits
    assert min(train.n_rows for train, _ in splits) >= 500


@pytest.mark.usefixtures("small_sample")
def test_subsample_and_holdout_keep_groups_whole():
    for train, holdout in create_splits(create_frame(5000).with_columns(g=pl.col("row") % 1000), group="g"):
        assert not set(get_rows(train) % 1000) & set(get_rows(holdout) % 1000)
        assert set(np.bincount(train.group)) == set(np.bincount(holdout.group)) == {5}
        assert 1700 < train.n_rows + holdout.n_rows < 2300


@pytest.mark.usefixtures("small_sample")
def test_subsample_keeps_rare_classes_and_segments():
    row = pl.col("row")
    frame = create_frame(40_000).with_columns(
        y=pl.when(row < 15).then(2).otherwise(row % 2), flag=row >= 39_980
    )
    rows = get_rows(*create_splits(frame)[0])
    assert (np.count_nonzero(rows < 15), np.count_nonzero(rows >= 39_980)) == (15, 20)
    assert len(rows) < 2300
    assert len(get_rows(*create_splits(frame, options={"sample": False})[0])) == 40_000


@pytest.mark.usefixtures("small_sample")
def test_rare_positives_increase_the_subsample():
    frame = create_frame(20_000).with_columns(y=pl.col("row") % 50 == 0)
    assert 9500 < len(get_rows(*create_splits(frame)[0])) < 10_500


@pytest.mark.usefixtures("small_sample")
def test_subsample_keeps_extreme_targets_without_biasing_the_mean():
    frame = create_frame(40_000).with_columns(y=(1.5 * pl.col("y")).exp())
    train, holdout = create_splits(frame)[0]
    assert set(frame.top_k(100, by="y")["row"]) <= set(get_rows(train, holdout))
    mean = np.average(np.r_[train.target, holdout.target], weights=np.r_[train.weight, holdout.weight])
    assert mean == pytest.approx(frame["y"].mean(), rel=0.1)


def test_duplicate_rows_share_a_fold():
    splits = create_splits(pl.concat([create_frame(300)] * 3))
    assert len(splits) == 5
    assert not any(set(get_rows(train)) & set(get_rows(holdout)) for train, holdout in splits)


def test_eval_set_is_the_holdout_without_its_training_rows():
    frame = create_frame(2000)
    [(train, holdout)] = create_splits(
        frame[:1000], [frame[1500:], frame[800:1300], frame[:500], frame[-30:]]
    )
    assert train.n_rows == 1000
    assert_array_equal(get_rows(holdout), np.arange(1000, 1300))
    assert len(create_splits(frame[:1000], [frame[:1010]])) == 5


def test_eval_set_keeps_rows_that_match_training_rows_by_chance():
    frame = create_frame(2000).with_columns(pl.exclude("row") > 0)
    [(_, holdout)] = create_splits(frame[:1000], [frame[1000:]])
    assert holdout.n_rows == 1000


def create_snapshots():
    customers = create_frame(400).with_columns(customer=pl.col("row").cast(str), y=pl.col("y") > 0)
    return pl.concat(
        customers.with_columns(month=month, row=pl.col("row") + 400 * month) for month in range(5)
    )


@pytest.mark.parametrize("arguments", [{}, {"time_index": "t"}])
def test_holdouts_have_both_new_and_known_entities(arguments):
    frame = create_snapshots().with_columns(**({"t": "month"} if arguments else {}))
    for train, holdout in create_splits(frame, **arguments):
        assert 0.3 < np.isin(get_rows(holdout) % 400, get_rows(train) % 400).mean() < 0.7


@pytest.mark.parametrize(
    ("frame", "has_eval_set", "arguments"),
    [
        (create_snapshots(), False, {}),
        (create_snapshots().drop("customer"), False, {}),
        (create_snapshots(), False, {"group": "customer"}),
        (create_snapshots(), False, {"time_index": "month"}),
        (pl.concat([create_frame(600)] * 3), False, {}),
        (create_frame(5000).with_columns(y=(2 * pl.col("y")).exp(), flag=pl.col("row") < 9), False, {}),
        (create_frame(2000), True, {}),
    ],
)
def test_splits_do_not_depend_on_the_workers(frame, has_eval_set, arguments, monkeypatch, communicators):
    monkeypatch.setattr(validation_splits, "MAX_SEARCH_ROWS", 1200)
    tables = [frame, *([pl.concat([frame[:300], create_frame(500, 1)])] if has_eval_set else [])]

    def split_partition(rows, communicator):
        train, *evals = (table[rows] for table in tables)
        return [*split for split in create_splits(train, evals, communicator, **arguments)]

    with ThreadPoolExecutor(3) as pool:
        parts = list(pool.map(split_partition, [slice(377), slice(0), slice(377, None)], communicators))
    expected = split_partition(slice(None), LOCAL_COMMUNICATOR)
    assert expected
    for data, *worker_data in zip(expected, *parts, strict=True):
        assert_array_equal(get_rows(*worker_data), get_rows(data))
