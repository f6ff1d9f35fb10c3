"""The explanation API: tables, streams, `shap.Explanation`, progress and interruption."""

import gc
import io
import signal
import weakref

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
import xgboost as xgb
from polars.testing import assert_frame_equal

import arrowgbm as ag
from arrowgbm.explain import runner

rng = np.random.default_rng(0)
NAMES = ["d, km [x]", "^цена$", "expected_value"]
FRAME = pl.DataFrame(rng.normal(size=(300, 3)), NAMES).with_columns(id=pl.int_range(300))
FEATURES = FRAME.to_numpy()[:, :3]
TARGET = FEATURES[:, 0] * FEATURES[:, 1] + FEATURES[:, 2]


def fit_and_import(estimator, y):
    return ag.import_model(estimator(n_estimators=5, n_jobs=1).fit(FEATURES, y), feature_names=NAMES)


@pytest.fixture(scope="module")
def model():
    return fit_and_import(xgb.XGBRegressor, TARGET)


@pytest.fixture(scope="module")
def classifier():
    return fit_and_import(xgb.XGBClassifier, np.digitize(TARGET, [-1, 1])).replace(
        classes=np.array(["a", "b", "c"])
    )


@pytest.fixture(scope="module")
def expected_table(model):
    expected, values = model.shap_values(FRAME, include_expected_value=True)
    return pl.DataFrame(values, NAMES).with_columns(expected_value_=expected)


@pytest.mark.parametrize(
    ("convert", "table_type"),
    [
        (lambda frame: frame, pl.DataFrame),
        (lambda frame: frame.lazy(), pl.LazyFrame),
        (lambda frame: frame.to_arrow(), pa.Table),
        (lambda frame: frame.to_arrow().to_batches()[0], pa.RecordBatch),
        (lambda frame: frame.to_arrow().to_reader(64), pa.RecordBatchReader),
        (lambda frame: ds.dataset(frame.to_arrow()), pa.RecordBatchReader),
        (lambda frame: frame.to_pandas(), pd.DataFrame),
        (lambda frame: frame.to_dict(), dict),
        (lambda frame: FEATURES, pl.DataFrame),
    ],
)
def test_explain_returns_the_input_table_type(model, expected_table, convert, table_type):
    table = model.explain(convert(FRAME[:, ::-1]))
    assert isinstance(table, table_type)
    assert (table.collect() if table_type is pl.LazyFrame else pl.DataFrame(table)).equals(expected_table)


def test_explain_preserves_a_pandas_index_and_accepts_zero_rows(model, expected_table):
    frame = FRAME.to_pandas().iloc[::-7]
    assert model.explain(frame).index.equals(frame.index)
    assert_frame_equal(model.explain(FRAME.clear()), expected_table.clear())


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_lazy_filter_applies_to_contributions_not_inputs(model, expected_table, engine):
    def run_query(frame):
        return frame.filter(pl.col(NAMES[0]) > 0.1).select("expected_value").head(9).collect(engine=engine)

    assert_frame_equal(run_query(model.explain(FRAME.lazy())), run_query(expected_table.lazy()))


def test_reader_is_explained_batch_by_batch(model):
    table, consumed_batches = FRAME.to_arrow(), []

    def generate_batches():
        for batch in table.to_batches(100):
            consumed_batches.append(batch)
            yield batch

    reader = model.explain(pa.RecordBatchReader.from_batches(table.schema, generate_batches()))
    assert reader.read_next_batch().num_rows == 100
    assert len(consumed_batches) == 1
    for stream in (table.drop_columns(NAMES[0]).to_reader(), FRAME.lazy().drop(NAMES[0])):
        with pytest.raises(ValueError, match="d, km"):
            model.explain(stream)


def test_multiclass_explanation_has_columns_per_class(classifier):
    table = classifier.explain(FRAME)
    assert table.columns[4:8] == [f"{name}:b" for name in NAMES] + ["expected_value:b_"]
    np.testing.assert_allclose(table.to_numpy().reshape(300, 3, 4).sum(axis=2), classifier.predict_raw(FRAME))


def test_feature_importances_rejects_invalid_arguments(model):
    for arguments, message in [
        ({"method": "cover"}, "'shap', 'gain' or 'split'"),
        ({}, "pass X"),
        ({"X": FRAME.clear()}, "at least one row"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.feature_importances(**arguments)


def test_shap_explanation_holds_names_data_and_additive_values(model, classifier):
    explanation = model.shap_explanation(FRAME.to_arrow().to_reader(64))
    assert explanation.feature_names == NAMES
    np.testing.assert_array_equal(explanation.data, FEATURES)
    np.testing.assert_allclose(
        explanation.base_values + explanation.values.sum(axis=1), model.predict_raw(FRAME)
    )
    class_b_explanation = classifier.shap_explanation(FRAME)[:, :, "b"]
    np.testing.assert_allclose(
        class_b_explanation.base_values + class_b_explanation.values.sum(axis=1),
        classifier.predict_raw(FRAME)[:, 1],
    )


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("stream", [FakeTerminal, io.StringIO])
def test_progress_is_shown_only_on_a_terminal(model, monkeypatch, stream):
    monkeypatch.setattr(runner, "PROGRESS_DELAY_SECONDS", 0)
    monkeypatch.setattr(runner, "CHUNK_COST_NS", 1)
    monkeypatch.setattr("sys.stderr", stderr := stream())
    model.shap_values(FRAME, n_jobs=1)
    assert ("/300" in stderr.getvalue()) == (stream is FakeTerminal)


def test_keyboard_interrupt_stops_shap_values():
    forest = ag.import_model(xgb.XGBRegressor(n_estimators=30, n_jobs=1).fit(FEATURES, TARGET))
    previous_handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            forest.shap_values(np.broadcast_to(FEATURES[0], (10**7, 3)), n_jobs=2)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)


def test_explained_model_is_garbage_collected(model):
    copy = model.replace()
    copy.shap_interaction_values(FRAME)
    reference = weakref.ref(copy)
    del copy
    gc.collect()
    assert reference() is None
