"""The rarest inputs of a very wide table get no feature, so a fit does not slow with the column count."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

import arrowgbm as ag
from arrowgbm.dataset import rare_inputs
from arrowgbm.dataset.reading import BinningConfig, read_dataset
from arrowgbm.runtime.context import ExecutionContext
from arrowgbm.tables.row_arguments import RowArguments

N_ROWS, N_COLUMNS = 5000, 60
COUNTS = np.arange(N_COLUMNS) // 10  # the non-zero values of each column


@pytest.fixture(autouse=True)
def lower_kept_inputs(monkeypatch):
    monkeypatch.setattr(rare_inputs, "MIN_KEPT_INPUTS", 25)


def make_matrix(n_rows=N_ROWS):
    X = (np.arange(n_rows)[:, None] < COUNTS) * 2.5
    X[0, 35] = np.nan
    return X


def read_sources(X, min_data_in_leaf=None, n_rows=N_ROWS):
    """Return the inputs that have a feature, and the `min_data_in_leaf` that the others imply."""
    config = BinningConfig("numbers", min_data_in_leaf=min_data_in_leaf)
    arguments = RowArguments(y=np.arange(n_rows) % 7)
    metadata = read_dataset(X, arguments, config, ExecutionContext.from_n_jobs(1)).metadata
    features = *metadata.features, *metadata.sparse_features
    return sorted(feature.transform.source for feature in features), metadata.min_data_in_leaf


def to_stream(X):
    return pa.table({str(index): column for index, column in enumerate(X.T)}).to_reader(max_chunksize=1000)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, to_stream])
def test_only_the_most_common_inputs_have_features(convert):
    assert read_sources(convert(make_matrix())) == (list(range(30, 60)), 3)


@pytest.mark.parametrize(("min_data_in_leaf", "first_kept"), [(1, 10), (2, 20), (3, 30), (50, 30)])
def test_inputs_with_a_valid_split_are_kept(min_data_in_leaf, first_kept):
    assert read_sources(make_matrix(), min_data_in_leaf)[0] == list(range(first_kept, 60))


def test_short_table_loses_only_empty_inputs():
    assert read_sources(make_matrix(500), n_rows=500) == (list(range(10, 60)), 1)


def test_all_zero_matrix_keeps_one_feature():
    assert read_sources(sparse.csr_array((N_ROWS, N_COLUMNS))) == ([0], 1)


@pytest.mark.parametrize("settings", [{}, {"n_estimators": 5}])
def test_default_fit_omits_rare_inputs_and_is_reproducible(settings):
    X = sparse.random_array((N_ROWS, 2000), density=0.001, rng=0, format="csr")
    y = X.sum(axis=1)
    model = ag.GBMRegressor(training_policy="fast", n_jobs=1, **settings).fit(X, y)
    assert model.resolved_params_["min_data_in_leaf"] == 6
    refitted = ag.GBMRegressor(**model.resolved_params_).fit(X.toarray(), y)
    assert refitted.artifact_bytes == model.artifact_bytes
