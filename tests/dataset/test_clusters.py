"""Detection of the rows that belong together, and its effect on encodings and default fits."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import arrowgbm as ag
from arrowgbm._kernels.columnar.row_similarity import ROW_BITS, SIGNATURE_BYTES, find_neighbors, link_rows
from arrowgbm.dataset.clusters import attach_clusters
from arrowgbm.dataset.folds import assign_cross_fitting_folds
from arrowgbm.dataset.reading import BinningConfig, read_dataset
from arrowgbm.evaluation import log_loss
from arrowgbm.runtime.context import ExecutionContext
from arrowgbm.tables.row_arguments import RowArguments


def read_frame(X, y="y", target="classes"):
    return read_dataset(
        X, RowArguments(y), BinningConfig(target, derive_features=True), ExecutionContext.from_n_jobs(1)
    )


def create_snapshots(n_customers=500, n_months=5, seed=0):
    """Four constant columns, three that drift, one that is redrawn, and a constant label."""
    rng = np.random.default_rng(seed)
    attributes = rng.normal(size=(n_customers, 7))
    label = attributes[:, 0] + attributes[:, 4] + 1.5 * rng.normal(size=n_customers) > 0
    customer = np.tile(np.arange(n_customers), n_months)
    values = attributes[customer] + rng.normal(size=(len(customer), 7)) * np.repeat([0, 0.05], [4, 3])
    return pl.DataFrame(values).with_columns(
        noise=rng.normal(size=len(customer)),
        customer=pl.Series(customer + seed * n_customers).cast(str),
        y=label[customer],
    )


def test_neighbors_match_a_numpy_reference():
    rng = np.random.default_rng(0)
    signatures, limits = (
        rng.integers(256, size=(700, SIGNATURE_BYTES), dtype=np.uint8),
        np.arange(32, dtype=np.uint8),
    )
    distances = np.minimum(np.abs(signatures[:9, None].astype(int) - signatures), limits).sum(axis=2)
    expected = np.sort(distances << ROW_BITS | np.arange(50, 750))[:, :20]
    assert_array_equal(find_neighbors(signatures, signatures[:9], limits, 50, 20), expected)


def test_linking_prefers_close_rows_and_respects_the_size_limit():
    signatures = np.zeros((6, SIGNATURE_BYTES), np.uint8)
    signatures[:, 0] = [0, 9, 10, 11, 40, 45]
    ids, orders = np.arange(6, dtype=np.int32), np.arange(6, dtype=np.int32)[None]
    link_rows(ids, signatures, np.full(SIGNATURE_BYTES, 32, np.uint8), orders, 2, np.array([2, 10]), 3)
    assert ids.tolist() == [0, 1, 1, 1, 4, 4]


@pytest.mark.parametrize(
    "dropped", [[], ["customer"], ["customer", "column_0", "column_1", "column_2", "column_3"]]
)
def test_snapshots_of_a_customer_share_a_fold(dropped):
    frame = create_snapshots()
    if len(dropped) > 1:  # no column is constant
        frame = frame.with_columns(pl.nth(range(4)).name.suffix("_drifting") + pl.col("noise") / 30)
    data = attach_clusters(read_frame(frame.drop(dropped)))
    folds = assign_cross_fitting_folds(data, 0).reshape(5, -1)
    assert data.clusters.entity_input == (None if dropped else 8)
    assert (folds == folds[0]).all(axis=0).mean() > 0.97
    assert np.bincount(folds[0]).min() > 60


def create_clean_tables():
    rng = np.random.default_rng(0)
    x, bits, store = rng.normal(size=(3000, 4)), rng.integers(2, size=(3000, 7)), np.arange(3000) % 300
    lookup = rng.normal(size=128)[bits @ 2 ** np.arange(7)]
    return {
        "smooth": (x, x[:, 0] * x[:, 1]),
        "separable": (x[:, :2], x[:, 0] > x[:, 1]),
        "redundant": (np.repeat(x[:, :3], 3, axis=1), x[:, 0] > x[:, 1]),
        "lookup": (bits, lookup),
        "lookup with noise column": (np.c_[bits, x[:, 0]], lookup),
        "xor": (bits[:, :2], bits[:, 0] != bits[:, 1]),
        "replicates": (x[store], x[store, 0] + 0.3 * x[:, 1]),
        "category effect": (
            pl.DataFrame({"store": store.astype(str), "x": x[:, 0]}),
            5 * x[store, 1] + x[:, 2],
        ),
        "constant": (np.ones((300, 2)), np.ones(300)),
        "sparse": (sparse.random_array((3000, 900), density=0.002, rng=rng), np.arange(3000) % 9 == 0),
    }


@pytest.mark.parametrize(("X", "y"), create_clean_tables().values(), ids=create_clean_tables())
def test_clean_table_has_no_clusters(X, y):
    assert attach_clusters(read_frame(X, y, "classes" if y.dtype == bool else "numbers")).clusters.ids is None


@pytest.mark.parametrize("row_id", [False, True])
def test_oversampling_does_not_leak_into_encodings(row_id):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"a": rng.integers(600, size=3000).astype(str), "x": rng.normal(size=3000)})
    frame = frame.with_columns(y=rng.random(3000) < 0.1)
    frame = pl.concat([frame, *[frame.filter("y")] * 4])
    if row_id:
        frame = frame.with_columns(row=pl.int_range(pl.len()).cast(str))
    parameters = {"training_policy": "manual", "n_estimators": 1, "max_depth": 2, "learning_rate": 1.0}
    model = ag.GBMClassifier(categorical_extras=True, **parameters).fit(frame, "y")
    constant_loss = log_loss(frame["y"], np.full(len(frame), frame["y"].mean()))
    assert model.evals_result_["train"]["log_loss"][-1] > 0.97 * constant_loss  # a leak gives under 0.6


@pytest.mark.parametrize("dropped", [[], ["customer"]])
def test_default_fit_scores_new_customers_like_a_grouped_fit(dropped):
    frame, new = create_snapshots(), create_snapshots(3000, 1, seed=1)
    grouped = ag.GBMClassifier(training_policy="fast").fit(frame, "y", group="customer")
    with pytest.warns(UserWarning, match="group="):
        fitted = ag.GBMClassifier(training_policy="fast").fit(frame.drop(dropped), "y")

    def compute_loss(model, rows):
        return log_loss(rows["y"], model.predict_proba(rows)[:, 1])

    assert compute_loss(fitted, new) < 1.04 * compute_loss(grouped, new)
    if not dropped:
        assert compute_loss(fitted, frame) < 0.5 * compute_loss(grouped, frame)
        repeated = ag.GBMClassifier(**fitted.resolved_params_).fit(frame, "y")
        assert repeated.artifact_bytes == fitted.artifact_bytes
