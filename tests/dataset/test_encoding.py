"""Target encoding: agreement with a reference implementation, and absence of target leakage."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.dataset.encoding import EncodingConfig, encode_datasets
from arrowgbm.dataset.reading import BinningConfig, read_dataset
from arrowgbm.runtime.context import ExecutionContext
from arrowgbm.tables.row_arguments import RowArguments

THREAD_POOL = ThreadPool(1)


def create_frame(n_rows=600, n_categories=50, seed=0):
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "c": pl.Series(rng.integers(0, n_categories, n_rows)).cast(str).replace("0", None),
            "y": rng.normal(size=n_rows),
            "w": rng.uniform(0.1, 3, n_rows),
            "t": rng.integers(0, 20, n_rows),
        }
    )


def encode_frame(frame, evals=(), arguments=(), previous=(), reference=None, **options):
    arguments = RowArguments("y", **dict(arguments))
    config = BinningConfig("numbers", max_kept_values=np.inf)
    column_names = ["c", *arguments.to_dict().values()]
    train = read_dataset(
        frame.select(column_names), arguments, config, ExecutionContext(THREAD_POOL), reference=reference
    )
    eval_datasets = [
        read_dataset(
            X, arguments, config, ExecutionContext(THREAD_POOL), reference=train.metadata, is_eval_set=True
        )
        for X in evals
    ]
    return train, encode_datasets(
        train,
        eval_datasets,
        lambda: [train.target],
        EncodingConfig(**options),
        THREAD_POOL,
        previous=previous,
    )


def compute_reference_mean(frame, is_included, smoothing=20, min_rows=2):
    """Return the smoothed weighted target mean of the rows where `is_included` is true."""
    y, w = frame["y"].to_numpy(), frame["w"].to_numpy()
    prior, w = np.average(y, weights=w), w / w.mean()
    return (
        (w[is_included] @ y[is_included] + smoothing * prior) / (w[is_included].sum() + smoothing)
        if is_included.sum() >= min_rows
        else prior
    )


@pytest.mark.parametrize(("smoothing", "min_rows"), [(20, 2), (0, 2), (3, 12)])
def test_encoding_table_holds_smoothed_weighted_means(smoothing, min_rows):
    frame = create_frame()
    train, result = encode_frame(
        frame, arguments={"sample_weight": "w"}, smoothing=smoothing, min_samples_leaf=min_rows
    )
    categories = ["unseen", None, *train.metadata.schema.categories[0].to_pylist()]
    expected = [
        compute_reference_mean(frame, frame["c"].eq_missing(category).to_numpy(), smoothing, min_rows)
        for category in categories
    ]
    assert_allclose(result.features[0].transform.table, expected, atol=1e-11)


def test_training_encoding_excludes_the_rows_group():
    frame = create_frame().with_columns(pl.col("t") % 3)
    _, result = encode_frame(frame, arguments={"sample_weight": "w", "group": "t"}, smoothing=25)
    masks = [(frame["c"].eq_missing(c) & (frame["t"] != t)).to_numpy() for c, t in frame["c", "t"].rows()]
    # The smoothing is scaled by the visible share of the category's weight.
    totals = frame.select(pl.col("w").sum().over("c"))["w"]
    expected = [
        compute_reference_mean(frame, mask, 25 * frame["w"].filter(mask).sum() / total)
        for mask, total in zip(masks, totals, strict=True)
    ]
    assert_allclose(result.train.values[0], expected, atol=1e-11)


@pytest.mark.parametrize("time", [pl.col("t"), pl.col("t").cast(pl.Date), pl.col("t").cast(str).str.zfill(2)])
def test_time_aware_encoding_uses_only_strictly_earlier_rows(time):
    frame, eval_frame = (
        create_frame().with_columns(time),
        create_frame(99, 60, seed=1).with_columns(pl.col("t") + 5).with_columns(time),
    )
    _, result = encode_frame(
        frame, [eval_frame], {"sample_weight": "w", "time_index": "t"}, time_aware=True, smoothing=20
    )
    for rows, matrix in (frame, result.train), (eval_frame, result.evals[0]):
        masks = [(frame["c"].eq_missing(c) & (frame["t"] < t)).to_numpy() for c, t in rows["c", "t"].rows()]
        assert_allclose(matrix.values[0], [compute_reference_mean(frame, mask) for mask in masks], atol=1e-11)


def test_unique_categories_share_one_encoded_value():
    frame = create_frame().with_columns(c=pl.int_range(pl.len()).cast(str))
    _, result = encode_frame(frame, arguments={"sample_weight": "w"})
    assert len(set(result.train.values[0])) == 1


@pytest.mark.parametrize("n_categories", [40, 1000, 10_000, 40_000])
def test_noise_target_gives_no_significant_split_gain(n_categories):
    frame = create_frame(20_000, n_categories).with_columns(y=(pl.col("y") > 0.5).cast(float))
    train, result = encode_frame(frame)
    bins, centred = result.train.columns.arrays[0], train.target - train.target.mean()
    rows, sums = np.cumsum(np.bincount(bins))[1:-1], np.cumsum(np.bincount(bins, centred))[1:-1]
    best_gain = np.max(sums**2 / rows + sums**2 / (len(bins) - rows)) / centred.var()
    assert best_gain < 25  # an unrelated feature reaches about 10; a leak, hundreds


def test_native_target_and_count_encodings_give_expected_values():
    frame = pl.DataFrame({"c": ["b", "a", None, "b", "b"], "y": [1.0, 2, 3, 4, 2.5]})
    unseen = pl.DataFrame({"c": ["new", "b"], "y": [0, 0]})
    _, result = encode_frame(frame, [unseen], max_cat_threshold=2, encode_all=True, counts=True)
    assert [feature.transform.kind for feature in result.features] == ["category", "encoded", "encoded"]
    assert result.train.columns.arrays[0].tolist() == [2, 1, 0, 2, 2]
    assert result.evals[0].columns.arrays[0].tolist() == [0, 2]
    assert result.evals[0].values[1][0] == 2.5
    assert result.features[2].transform.table.tolist() == [0, 0, 0, 0.6]
    assert result.train.values[2].tolist() == [0.4, 0, 0, 0.4, 0.4]
    assert [feature.transform.kind for feature in encode_frame(frame, max_cat_threshold=1)[1].features] == [
        "encoded"
    ]


def test_more_than_255_native_categories_use_wide_bins():
    train, result = encode_frame(create_frame(3000, 300), max_cat_threshold=1000)
    assert result.train.columns.wide
    assert_array_equal(result.train.columns.arrays[0], train.codes[0] - 1)


def test_continuation_reuses_an_encoding_only_for_identical_data():
    train, first = encode_frame(create_frame())
    _, same = encode_frame(create_frame(), reference=train.metadata, previous=first.features)
    assert (len(same.features), same.previous_indices.tolist()) == (1, [0])
    assert_array_equal(same.train.columns.arrays[0], first.train.columns.arrays[0])

    other, changed = encode_frame(create_frame(seed=1), reference=train.metadata, previous=first.features)
    assert changed.features[1] is first.features[0]
    assert (changed.is_splittable.tolist(), changed.previous_indices.tolist()) == ([True, False], [1])
    assert_array_equal(changed.train.values[1], first.features[0].transform.table[other.codes[0]])
