"""Labels, class weights and probabilities."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from scipy.special import softmax
from sklearn.utils.class_weight import compute_sample_weight

import arrowgbm as ag

rng = np.random.default_rng(0)
X = rng.normal(size=(600, 3))
CODES = np.digitize(X[:, 0] + rng.normal(size=600) / 2, [0.5, 1.5])
WEIGHT = rng.uniform(0.5, 2, 600)


def create_classifier(**params):
    return ag.GBMClassifier(**{"training_policy": "manual", "n_estimators": 6, "max_depth": 3} | params)


@pytest.mark.parametrize(
    "labels",
    [[0, 2, 5], [-1.0, 1.0], ["a", "b", "é"], [False, True], [date(2020, 1, 1), date(2021, 1, 1)]],
    ids=str,
)
def test_labels_round_trip_with_their_type(labels):
    codes = CODES.clip(max=len(labels) - 1)
    fitted = create_classifier().fit(X, pl.Series([labels[code] for code in codes]))
    for estimator in fitted, ag.GBMClassifier.load_model(fitted.artifact_bytes):
        assert repr(estimator.classes_.tolist()) == repr(labels)
        assert estimator.predict(X).tolist() == [
            labels[code] for code in create_classifier().fit(X, codes).predict(X)
        ]


@pytest.mark.parametrize("y", [CODES, CODES > 0], ids=["multiclass", "binary"])
def test_prediction_methods_are_consistent(y):
    fitted = create_classifier().fit(X, y)
    raw, probabilities = fitted.decision_function(X), fitted.predict_proba(X)
    np.testing.assert_allclose(
        probabilities, softmax(raw if raw.ndim == 2 else np.outer(raw, [0, 1]), axis=1)
    )
    np.testing.assert_allclose(fitted.predict_log_proba(X), np.log(probabilities))
    np.testing.assert_array_equal(fitted.predict(X), fitted.classes_[probabilities.argmax(axis=1)])


@pytest.mark.parametrize("class_weight", ["balanced", {0: 0.2, 2: 7}], ids=str)
def test_class_weight_equals_equivalent_sample_weight(class_weight):
    weight = compute_sample_weight(class_weight, CODES)
    with_class_weight = (
        create_classifier(class_weight=class_weight, lambda_l2=1).fit(X, CODES).predict_proba(X)
    )
    with_sample_weight = create_classifier(lambda_l2=1).fit(X, CODES, sample_weight=weight).predict_proba(X)
    np.testing.assert_allclose(with_class_weight, with_sample_weight, atol=1e-6)
    assert (
        np.abs(with_class_weight - create_classifier(lambda_l2=1).fit(X, CODES).predict_proba(X)).mean()
        > 0.05
    )


def test_zero_weight_class_is_kept_but_never_predicted():
    fitted = create_classifier(class_weight={1: 0}).fit(X, CODES)
    assert fitted.classes_.tolist() == [0, 1, 2] and fitted.predict_proba(X)[:, 1].max() < 1e-8


def test_balanced_class_weight_accounts_for_sample_weight():
    fitted = create_classifier(class_weight="balanced").fit(0 * X, CODES, sample_weight=WEIGHT * (1 + CODES))
    np.testing.assert_allclose(fitted.predict_proba(X[:1]), 1 / 3, rtol=1e-5)


@pytest.mark.parametrize("y", [CODES, CODES > 0], ids=["multiclass", "binary"])
def test_base_score_is_optimal_with_offset(y):
    offset = 2 * X if y is CODES else 2 * X[:, 0] + 30
    fitted = create_classifier(n_estimators=1, learning_rate=1e-9).fit(
        X, y, offset=offset, sample_weight=WEIGHT
    )
    mean_probabilities = np.average(fitted.predict_proba(X, offset=offset), axis=0, weights=WEIGHT)
    np.testing.assert_allclose(mean_probabilities, np.bincount(y, WEIGHT) / WEIGHT.sum(), atol=1e-5)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_separable_classes_keep_finite_scores(n_classes):
    y = np.digitize(X[:, 0].round(1), [2, 2.4][: n_classes - 1])
    fitted = create_classifier(n_estimators=300, learning_rate=1).fit(X.round(1), y)
    assert np.abs(fitted.model_.forest.value).max() == 5
    assert fitted.score(X.round(1), y) == 1 and np.isfinite(fitted.predict_log_proba(X)).all()
