"""Fitting and scoring a text column, on one thread."""

import numpy as np
import polars as pl

import arrowgbm as ag

VOCABULARY_SIZE, WORDS_PER_TEXT = 50_000, 25


def generate_reviews(n_rows: int, n_classes: int) -> pl.DataFrame:
    """Return texts of Zipf-distributed words, and classes that depend on those words."""
    rng = np.random.default_rng(0)
    letters = rng.integers(ord("a"), ord("z") + 1, (VOCABULARY_SIZE, 9), np.uint8)
    letters[np.arange(9) > rng.integers(1, 9, (VOCABULARY_SIZE, 1))] = 0
    vocabulary = pl.Series(letters.view("S9").ravel().astype(str))
    words = (VOCABULARY_SIZE ** rng.random((n_rows, WORDS_PER_TEXT))).astype(np.int32) - 1
    signal = rng.normal(size=VOCABULARY_SIZE)[words].sum(axis=1) + rng.normal(0, 2, n_rows)
    texts = pl.concat(
        vocabulary.gather(block.ravel()).reshape(block.shape).arr.join(" ")
        for block in np.array_split(words, n_rows // 50_000 + 1)
    )
    return pl.DataFrame({"review": texts, "y": signal.argsort().argsort() * n_classes // n_rows})


class Text:
    params, param_names = [[10_000, 100_000], [2, 10]], ["n_rows", "n_classes"]

    def setup(self, n_rows: int, n_classes: int) -> None:
        self.frame = generate_reviews(n_rows, n_classes)
        self.estimator = ag.GBMClassifier(
            training_policy="manual", derive_features=True, n_estimators=10, n_jobs=1, verbose=False
        ).fit(self.frame[:10_000], "y")

    def time_fit(self, n_rows: int, n_classes: int) -> None:
        self.estimator.fit(self.frame, "y")

    def peakmem_fit(self, n_rows: int, n_classes: int) -> None:
        self.estimator.fit(self.frame, "y")

    def time_predict(self, n_rows: int, n_classes: int) -> None:
        self.estimator.predict_proba(self.frame)
