"""Text columns, from detection to scoring."""

import pickle
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

import arrowgbm as ag
from arrowgbm.dataset import text_columns, text_encoder
from arrowgbm.features.text import TextScoreTransform

PARAMS = {"training_policy": "manual", "derive_features": True, "n_estimators": 20, "n_jobs": 1}
ALPHABETS = {
    "latin": "abcdefghijklmnopqrstuvwxyzéü",
    "cyrillic": "".join(map(chr, range(0x430, 0x450))),
    "chinese": "".join(map(chr, range(0x4E00, 0x4F00))),
    "thai": "".join(map(chr, range(0xE01, 0xE2F))),
    "emoji": "".join(map(chr, range(0x1F400, 0x1F500))),
}


def make_frame(row_count=1200, script="latin", seed=0):
    """Return unique texts whose words' effects add up to the target."""
    rng = np.random.default_rng(0)
    words = np.array(["".join(rng.choice(list(ALPHABETS[script]), 4)) for _ in range(80)])
    effects, separator = rng.normal(size=80), " " if script in ("latin", "cyrillic") else ""
    rng = np.random.default_rng(seed + 1)
    review, title = rng.integers(80, size=(row_count, 6)), rng.integers(80, size=(row_count, 2))
    x = rng.normal(size=row_count)
    return pl.DataFrame(
        {
            "x": x,
            "review": [*map(separator.join, words[review])],
            "title": [" ".join(row) if index % 9 else None for index, row in enumerate(words[title])],
            "y": effects[review].sum(axis=1) - effects[title].sum(axis=1) + x,
        }
    )


def list_scores(model):
    transforms = (feature.transform for feature in model.ensemble.features)
    return [transform for transform in transforms if isinstance(transform, TextScoreTransform)]


@pytest.fixture(scope="module")
def fitted():
    return ag.GBMRegressor(**PARAMS).fit(make_frame(), "y")


@pytest.mark.parametrize("script", ALPHABETS)
def test_unseen_texts_are_predicted(script):
    test = make_frame(script=script, seed=1)
    assert ag.GBMRegressor(**PARAMS).fit(make_frame(script=script), "y").score(test, "y") > 0.65


def test_default_fit_learns_classes_and_tokenizes_once(monkeypatch):
    def add_classes(frame):
        return frame.select("review", y=(pl.col("y") > -1).cast(int) + (pl.col("y") > 1))

    tokenize, calls = text_columns.Corpus._tokenize, []
    monkeypatch.setattr(text_columns.Corpus, "_tokenize", lambda self: calls.append(self) or tokenize(self))
    classifier = ag.GBMClassifier(n_jobs=1).fit(add_classes(make_frame(600)), "y")
    test = add_classes(make_frame(seed=1))
    assert roc_auc_score(test["y"], classifier.predict_proba(test), multi_class="ovr") > 0.7
    assert len(calls) == 1


def test_unknown_words_are_scored_by_their_ngrams(fitted):
    test = make_frame(seed=1).with_columns(pl.col("review", "title").str.replace_all(r"(\w+)", "${1}s"))
    assert fitted.score(test, "y") > 0.5


def test_all_routes_give_identical_scores(fitted):
    test, model = make_frame(700, seed=1), ag.load(fitted.artifact_bytes)
    expected, table = fitted.predict(test), test.to_arrow()
    for container in (
        test.to_pandas(),
        test.lazy(),
        test.with_columns(pl.col("review", "title").cast(pl.Categorical)),
        test.with_columns(" " + pl.col("review").str.to_uppercase()),
        pa.concat_tables([table[:5], table[5:300], table[300:]]),
        table.to_reader(100),
    ):
        assert_array_equal(model.predict(container, n_jobs=3), expected)
    assert_array_equal(test.select(model.expr()).to_series(), expected)
    assert_array_equal([model.predict_row(row) for row in test[:20].iter_rows(named=True)], expected[:20])
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(test), expected)
    base_value, contributions = model.shap_values(test, include_expected_value=True)
    assert_allclose(base_value + contributions.sum(axis=1), expected, atol=1e-6)
    assert {transform.sources for transform in list_scores(model)} == {(1,), (2,), (1, 2)}


def test_model_does_not_depend_on_threads_or_chunks():
    frame = make_frame(9000)
    expected = ag.GBMRegressor(**PARAMS).fit(frame, "y").artifact_bytes
    threaded = ag.GBMRegressor(**PARAMS | {"n_jobs": 3})
    assert threaded.fit(frame.to_arrow().to_reader(700), "y").artifact_bytes == expected


def test_eval_set_is_scored_as_in_prediction():
    test = make_frame(2500, seed=1)
    regressor = ag.GBMRegressor(**PARAMS).fit(make_frame(), "y", eval_set=(test, "y"))
    logged = [*regressor.evals_result_.values()][-1]["rmse"][-1]
    assert logged == pytest.approx(np.sqrt(np.mean((regressor.predict(test) - test["y"].to_numpy()) ** 2)))


def test_continued_fit_improves_on_new_texts(fitted):
    continued = ag.GBMRegressor(**PARAMS).fit(make_frame(seed=2), "y", init_model=fitted.model_)
    assert continued.score(make_frame(seed=1), "y") > fitted.score(make_frame(seed=1), "y")


def test_sampled_regression_scores_all_rows(monkeypatch):
    monkeypatch.setattr(text_encoder, "MAX_REGRESSION_ROWS", 600)
    assert ag.GBMRegressor(**PARAMS).fit(make_frame(), "y").score(make_frame(seed=1), "y") > 0.6


def test_random_target_gets_no_score():
    frame = make_frame().with_columns(y=np.random.default_rng(0).normal(size=1200))
    assert not list_scores(ag.GBMRegressor(**PARAMS).fit(frame, "y").model_)


def compute_training_scores(frame, is_time_aware=False):
    fit_scores, results = text_encoder._fit_scores, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_encoder, "_is_informative", lambda *args: True)
        patch.setattr(text_encoder, "_fit_scores", lambda *args: results.extend(fit_scores(*args)) or [])
        regressor = ag.GBMRegressor(**PARAMS, categorical_time_aware=is_time_aware)
        regressor.fit(frame, "y", time_index=np.arange(len(frame)) if is_time_aware else None)
    return results[0].values


def test_duplicate_rows_do_not_see_their_target():
    frame = pl.concat([make_frame().with_columns(y=np.random.default_rng(0).normal(size=1200))] * 3)
    assert abs(np.corrcoef(compute_training_scores(frame), frame["y"])[0, 1]) < 0.12


@pytest.mark.parametrize("is_time_aware", [False, True])
def test_training_score_does_not_depend_on_own_target(is_time_aware):
    frame = make_frame()
    y = frame["y"].to_numpy(writable=True)
    first, second = 700, 700 + np.abs(y[700:720] - y[700]).argmax()
    y[[first, second]] = y[[second, first]]
    if not is_time_aware:  # rows with no word in common
        assert not set(frame["review"][first].split()) & set(frame["review"][int(second)].split())
    changes = np.abs(
        compute_training_scores(frame.with_columns(y=y), is_time_aware)
        - compute_training_scores(frame, is_time_aware)
    )
    assert changes[[first, second]].max() < 0.2 * changes.max()
    assert (changes[:700].max() < 0.05 * changes.max()) == is_time_aware


def test_file_holds_no_text_and_no_rare_token():
    frame = make_frame()
    frame[[3, 4], "review"] = pl.Series(["confidential one", "confidential two"])
    frame[[5, 6, 7], "review"] = "0123456789"
    model = ag.GBMRegressor(**PARAMS).fit(frame, "y").model_
    content = model.to_bytes()
    assert not any(text.encode() in content for text in frame["review"])
    rare = text_columns.Corpus(pa.array(["confidential", "0123456789"])).get_tokens()
    words = rare.hashes[rare.text_terms[1]]
    assert not any(np.isin(words, part.hashes).any() for score in list_scores(model) for part in score.parts)


def test_outliers_do_not_spoil_the_scores():
    frame = make_frame()
    frame[0, "review"] = " ".join(frame["review"].to_list() * 30)
    frame[1, "y"] = 1e9
    regressor = ag.GBMRegressor(**PARAMS, objective="absolute_error").fit(frame, "y")
    assert regressor.score(make_frame(seed=1), "y") > 0.55
    assert np.isfinite(regressor.predict(frame[:1])).all()


@pytest.mark.parametrize(
    ("values", "params", "expected"),
    [
        ([f"item {index}" for index in range(60)], {}, True),
        ([f"AB{index:03}X" for index in range(900)], {}, True),
        ([f"AB{index:03}X" for index in range(300)], {}, False),
        ([f"AB{index:09}X" for index in range(300)], {}, True),
        ([f"AB{index:03}X" for index in range(50)], {}, False),
        ([f"item {index}" for index in range(30)], {}, False),
        (["few words", "more words"], {"column_types": {"value": "text"}, "derive_features": False}, True),
        ([f"item {index}" for index in range(60)], {"column_types": {"value": "category"}}, False),
        ([f"item {index}" for index in range(60)], {"derive_features": False}, False),
    ],
)
def test_detection(values, params, expected):
    frame = pl.DataFrame({"value": np.resize(values, 1500), "y": np.arange(1500) % len(values)})
    model = ag.GBMRegressor(**PARAMS | params).fit(frame, "y").model_
    assert model.schema.columns[0].is_text == expected


@pytest.mark.parametrize("values", [["one row"], [None, None], ["", " ", None], ["a b", "a c", "a d"]])
def test_degenerate_text_column_is_accepted(values):
    frame = pl.DataFrame({"text": pl.Series(values, dtype=pl.String), "y": np.arange(len(values))})
    regressor = ag.GBMRegressor(**PARAMS, column_types={"text": "text"}).fit(frame, "y")
    assert np.isfinite(regressor.predict(frame)).all()


def test_malformed_token_weights_are_rejected(fitted):
    score = list_scores(fitted.model_)[0]
    part = score.parts[0]
    for changes in (
        {"output": 1},
        {"parts": ()},
        {"parts": (replace(part, weights=part.weights[1:]),)},
        {"parts": (replace(part, hashes=part.hashes[::-1]),)},
        {"parts": (replace(part, hashes=part.hashes.astype(np.int32)),)},
        {"parts": (part, replace(part, source=9))},
    ):
        with pytest.raises(ValueError, match=r"hashes|weights|source"):
            replace(score, **changes).validate(fitted.model_.schema)
