import numpy as np
import pytest

import arrowgbm as ag

FEW_TREES = {"training_policy": "manual", "n_estimators": 3, "n_jobs": 1}
X = np.random.default_rng(0).normal(size=(200, 2))
LABELS = np.where(X[:, 0] > 0, "a", "c")


def test_eval_rows_of_an_unseen_class_are_omitted():
    expected = ag.GBMClassifier(**FEW_TREES).fit(X, LABELS, eval_set=(X[1:], LABELS[1:]))
    with pytest.warns(UserWarning, match=r"\['b'\]"):
        fitted = ag.GBMClassifier(**FEW_TREES).fit(X, LABELS, eval_set=(X, ["b", *LABELS[1:]]))
    assert fitted.evals_result_ == expected.evals_result_


def test_eval_set_without_a_known_class_is_rejected():
    with pytest.raises(ValueError, match="not trained on"):
        ag.GBMClassifier(**FEW_TREES).fit(X, LABELS, eval_set=(X, np.char.upper(LABELS)))
