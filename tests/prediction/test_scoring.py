import multiprocessing
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from arrowgbm import DGBFRegressor

MODEL_OPTIONS = {
    "no trees": {"sizes": ()},
    "only leaves": {"sizes": (0, 0)},
    "small trees": {},
    "about 256 leaves": {"sizes": (254, 255, 255, 256, 300), "digits": 3},
    "one to four pages of leaves": {"sizes": (63, 64, 128, 192, 5, 127, 191, 255), "n_outputs": 4},
    "pages of vectors": {"sizes": (70, 200, 3), "n_outputs": 2, "width": 2},
    "vectors with and without pages": {"sizes": (9,) * 16 + (300,), "n_outputs": 2, "width": 2},
    "trees with a top subtree": {"sizes": (3, 1500, 1501, 9000, 5)},
    "a tree per class": {"n_outputs": 3},
    "narrow vectors": {"n_outputs": 3, "width": 3},
    "a register of outputs": {"n_outputs": 7, "width": 7},
    "wide vectors": {"n_outputs": 215, "width": 215, "sizes": (7, 20, 300)},
    "overlapping vectors": {"n_outputs": 4, "width": 2},
    "linear": {"linear": True},
    "linear vectors": {"linear": True, "n_outputs": 3, "width": 2, "sizes": (5, 400, 2000)},
}


@pytest.mark.parametrize("options", MODEL_OPTIONS.values(), ids=MODEL_OPTIONS)
@pytest.mark.parametrize("missing", [0, 0.1])
def test_scores_are_bitwise_equal_to_the_reference_at_any_batch_size(factory, options, missing):
    model, frame = factory.create_model(**options), factory.create_frame(2100, missing=missing)
    expected = factory.compute_reference_scores(model, frame)
    for n_rows in (0, 1, 2, 9, 40, 255, 256, 257, 512, 513, 2100):
        for n_jobs in (1, 3):
            assert_array_equal(
                model.predict_raw(frame[:n_rows], n_jobs=n_jobs), expected[:n_rows], strict=True
            )


@pytest.mark.parametrize("cover", ["none", "by subtree size", "all at the root"])
def test_scores_are_independent_of_node_covers(factory, cover):
    model, frame = factory.create_model(sizes=(40, 900, 3000)), factory.create_frame(1100)
    right, node_covers = model.forest.right, np.zeros(len(model.forest.right))
    if cover == "by subtree size":
        roots = np.repeat(model.forest.tree_offsets[:-1], np.diff(model.forest.tree_offsets))
        for node in reversed(range(len(right))):
            node_covers[node] = (
                node_covers[node + 1] + node_covers[roots[node] + right[node]] if right[node] else 1
            )
    elif cover == "all at the root":
        node_covers[model.forest.tree_offsets[:-1]] = 1
    model_with_covers = model.replace(forest=replace(model.forest, cover=node_covers))
    assert_array_equal(model_with_covers.predict(frame), factory.compute_reference_scores(model, frame))


def test_ensemble_larger_than_the_cache_is_batch_size_invariant():
    rng = np.random.default_rng(0)
    X = np.where(rng.random((12_000, 4)) < 0.01, np.nan, rng.normal(size=(12_000, 4)))
    model = DGBFRegressor(max_depth=None, random_state=0).fit(X, rng.normal(size=len(X))).model_
    assert len(model.forest.feature) > 900_000
    expected = np.concatenate([model.predict(part, n_jobs=1) for part in np.split(X, 40)])
    for n_rows, n_jobs in (513, 1), (4096, 1), (4097, 1), (12_000, 1), (1030, 2), (12_000, 3):
        assert_array_equal(model.predict(X[:n_rows], n_jobs=n_jobs), expected[:n_rows])


@pytest.mark.parametrize("n_rows", [1, 3, 8])
def test_small_batch_with_many_trees_matches_the_reference(factory, n_rows):
    model, frame = factory.create_model(sizes=(2, 9, 5) * 150, n_outputs=2), factory.create_frame(n_rows)
    assert_array_equal(model.predict(frame), factory.compute_reference_scores(model, frame))


def test_more_than_65535_thresholds_per_feature_match_the_reference(factory):
    model = factory.create_model(sizes=(1000,) * 40 + (30_000,), digits=12)
    forest = model.forest
    threshold = np.random.default_rng(0).normal(size=len(forest.feature))
    empty_category_sets = {"category_offsets": 0 * forest.category_offsets, "category_codes": []}
    model = model.replace(
        forest=replace(forest, feature=forest.feature.clip(-1, 0), threshold=threshold, **empty_category_sets)
    )
    frame = factory.create_frame(600, digits=12)
    frame = pl.concat([frame, frame.with_columns(a=threshold[forest.feature >= 0][:600])])
    assert_array_equal(model.predict(frame), factory.compute_reference_scores(model, frame))


@pytest.mark.parametrize(
    ("link", "n_outputs", "inverse"),
    [
        ("identity", 2, lambda raw: raw),
        ("log", 1, np.exp),
        ("logit", 1, special.expit),
        ("softmax", 4, lambda raw: special.softmax(raw, axis=1)),
        ("sorted", 5, lambda raw: np.sort(raw, axis=1)),
        (
            ("identity", "log", "softplus", "sigmoid"),
            4,
            lambda r: np.c_[r[:, 0], np.exp(r[:, 1]), np.logaddexp(0, r[:, 2]), special.expit(r[:, 3])],
        ),
    ],
)
@pytest.mark.parametrize("scale", [1, 500])
def test_predict_applies_the_inverse_link(factory, link, n_outputs, inverse, scale):
    model, frame = factory.create_model(n_outputs=n_outputs, link=link), factory.create_frame(700)
    model = model.replace(forest=replace(model.forest, tree_weight=scale * model.forest.tree_weight))
    with np.errstate(over="ignore"):
        assert_allclose(model.predict(frame), inverse(model.predict_raw(frame)), rtol=1e-12, atol=1e-300)


@pytest.mark.parametrize("classes", [["no", "yes"], [False, True], [0, 2, 5]])
def test_classifier_predicts_the_most_probable_class_label(factory, classes):
    classes, frame = np.array(classes), factory.create_frame(300)
    options = {"link": "logit"} if len(classes) == 2 else {"link": "softmax", "n_outputs": 3}
    model = factory.create_model(classes=classes, **options)
    probabilities = model.predict_proba(frame)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(model.predict(frame), classes[probabilities.argmax(axis=1)], strict=True)
    assert set(model.predict(frame)) == set(classes)
    assert model.predict_proba(frame[:0]).shape == (0, len(classes))


def test_regressor_rejects_predict_proba(factory):
    with pytest.raises(ValueError, match="no output 'probability'"):
        factory.create_model().predict_proba(factory.create_frame(1))


@pytest.mark.parametrize("n_outputs", [1, 2])
def test_offset_accepts_values_or_column_names_for_tables_and_streams(factory, n_outputs):
    model, frame = factory.create_model(n_outputs=n_outputs, needs_offset=True), factory.create_frame(900)
    offset = np.random.default_rng(0).normal(size=(900, n_outputs))
    expected = factory.compute_reference_scores(model, frame, offset)
    names = ["o0", "o1"][:n_outputs]
    columns = pl.DataFrame(offset, names)
    frame = frame.hstack(columns)
    for offset_argument in (offset, offset.squeeze(), offset.tolist(), columns, names):
        for X in (frame, frame.lazy(), frame.to_arrow().to_reader(100)):
            assert_array_equal(model.predict(X, offset=offset_argument), expected)


def test_invalid_offset_errors_name_the_argument(factory):
    model, frame = factory.create_model(needs_offset=True), factory.create_frame(5)
    for offset, message in [
        (None, "fitted with an offset"),
        ([0, 0, 0, None, 0], "offset .* row 3"),
        ([0, np.inf, 0, 0, 0], "offset .* row 1"),
        (np.zeros(4), "offset has 4 rows"),
        (np.zeros(6), "offset has 6 rows"),
        (np.zeros((5, 2)), "offset has 2 value"),
        ("exposure", "offset names the column 'exposure'"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(frame, offset=offset)
    with pytest.raises(ValueError, match="offset must hold numbers"):
        model.predict(frame, offset="city")


@pytest.mark.parametrize("options", [{}, {"n_outputs": 3, "link": "sorted"}])
@pytest.mark.parametrize("noise", [0.1, 5])
def test_intervals_reach_the_requested_coverage(factory, options, noise):
    model, frame = factory.create_model(**options), factory.create_frame(6000)
    predictions = model.predict(frame).reshape(6000, -1)
    frame = frame.with_columns(y=predictions.mean(axis=1) + np.random.default_rng(0).laplace(0, noise, 6000))
    calibrated = model.calibrated(frame[:3000].lazy(), "y")
    assert_array_equal(
        calibrated.ensemble.calibration,
        model.calibrated(frame[:3000], frame["y"][:3000]).ensemble.calibration,
    )
    for coverage in (0.7, 0.9):
        low, high = calibrated.predict_interval(frame[3000:], coverage).T
        y = frame["y"][3000:].to_numpy()
        assert np.all(low <= high)
        assert np.mean((low <= y) & (y <= high)) == pytest.approx(coverage, abs=0.03)


def test_intervals_use_the_finite_sample_rank(factory):
    model, frame = factory.create_model(sizes=()).replace(base_score=[0]), factory.create_frame(9)
    with pytest.raises(ValueError, match="not calibrated"):
        model.predict_interval(frame)
    model = model.calibrated(frame, np.arange(1, 10))
    assert model.predict_interval(frame[:1], 0.9).tolist() == [[-9, 9]]
    assert model.predict_interval(frame[:1], 0.7).tolist() == [[-7, 7]]
    with pytest.raises(ValueError, match="needs 19 calibration rows"):
        model.predict_interval(frame, 0.95)
    with pytest.raises(ValueError, match="coverage must be"):
        model.predict_interval(frame, 90)


def test_model_is_immutable(factory):
    model = factory.create_model(training={"seed": 0})
    with pytest.raises(AttributeError):
        model.link = "log"
    with pytest.raises(ValueError, match="read-only"):
        model.forest.value[0] = 1
    with pytest.raises(TypeError):
        model.training["seed"] = 1


def test_concurrent_predict_calls_are_thread_safe(factory):
    frames = [factory.create_frame(n_rows, seed=n_rows) for n_rows in (1, 30, 700, 5000)]
    frames[1] = frames[1][:, ::-1]
    baselines = [factory.create_model().predict(frame) for frame in frames]
    with ThreadPoolExecutor(8) as pool:
        for actual, expected in zip(
            pool.map(factory.create_model().predict, frames * 25), baselines * 25, strict=True
        ):
            assert_array_equal(actual, expected)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_child_gives_the_same_scores(factory):
    model, table = factory.create_model(), factory.create_frame(20_000).to_arrow()
    expected = model.predict(table, n_jobs=2)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_array_equal(model.predict(table, n_jobs=2), expected), daemon=True
    )
    child.start()
    child.join(30)
    assert child.exitcode == 0


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_model_remains_usable_after_an_interrupted_predict(factory, n_jobs):
    model, frame = factory.create_model(sizes=(63,) * 1000, linear=True), factory.create_frame(5000)
    expected = model.predict(frame[:600])
    many_rows = pa.concat_tables([frame.to_arrow()] * 10_000)
    previous_handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        with pytest.raises(KeyboardInterrupt):
            model.predict(many_rows, n_jobs=n_jobs)
    finally:
        signal.signal(signal.SIGALRM, previous_handler)
    assert_array_equal(model.predict(frame[:600], n_jobs=n_jobs), expected)


def test_predict_does_not_rechunk_or_convert_columns_to_numpy(factory):
    model, frame = factory.create_model(), pl.concat([factory.create_frame(5000)] * 40, rechunk=False)
    model.predict(frame[:5000])
    tracemalloc.start()
    scores = model.predict(frame)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.2 * scores.nbytes
    assert frame.n_chunks("all") == [40] * frame.width


PEAK_RSS_SCRIPT = r"""
import re, sys
from pathlib import Path
import arrowgbm, polars as pl

def read_peak_rss():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

model, chunk = arrowgbm.load(sys.argv[1]), pl.read_parquet(sys.argv[2])
frame = pl.concat([chunk] * 800, rechunk=False)  # the chunks share one buffer
model.predict(frame[:10_000], n_jobs=2)
initial_peak = read_peak_rss()
scores = model.predict(frame, n_jobs=2)
predict_peak = read_peak_rss()
column_copy = frame.to_series(1).rechunk()
print((predict_peak - initial_peak) / scores.nbytes, (read_peak_rss() - initial_peak) / scores.nbytes)
"""


# tracemalloc misses Arrow, Polars and malloc memory, and ru_maxrss is inherited from the parent process.
@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads peak RSS from procfs")
def test_predict_increases_peak_rss_only_by_the_output_size(factory, tmp_path):
    model_path, frame_path = tmp_path / "model.arrow", tmp_path / "frame.parquet"
    factory.create_model().save(model_path)
    factory.create_frame(5000).write_parquet(frame_path)
    command = [sys.executable, "-c", PEAK_RSS_SCRIPT, model_path, frame_path]
    predict_ratio, ratio_with_copy = map(float, subprocess.check_output(command).split())
    assert predict_ratio < 1.2
    assert ratio_with_copy > 1.5  # the measurement detects one copied column


def test_loading_and_scoring_do_not_import_optional_libraries(factory, tmp_path):
    factory.create_model().save(tmp_path / "model.arrow")
    script = f"""
import sys, arrowgbm
arrowgbm.load(sys.argv[1]).predict_row({factory.create_frame(1).row(0, named=True)!r})
print(*{{"sklearn", "scipy", "pandas", "polars", "joblib", "pyarrow.compute"}} & set(sys.modules))
"""
    command = [sys.executable, "-c", "nan = inf = 1\n" + script, tmp_path / "model.arrow"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip() == ""
