"""AUC, average precision, Brier, Gini, pinball and MAPE, as functions and as `eval_metric`."""

import numpy as np
import pytest
from sklearn import metrics

import arrowgbm as ag
from arrowgbm import evaluation

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 2))
Y, WEIGHT = np.exp(X[:, 0] + rng.normal(size=200)), rng.integers(4, size=200)
PROBABILITIES = rng.dirichlet([1, 1, 1], 200)
SETTINGS = {"training_policy": "manual", "n_estimators": 3, "max_depth": 2, "n_jobs": 1}


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("auc", metrics.roc_auc_score),
        ("average_precision", metrics.average_precision_score),
        ("brier", metrics.brier_score_loss),
    ],
)
def test_probability_metrics_take_any_labels(name, reference):
    function, scores = getattr(evaluation, name), PROBABILITIES[:, 0]
    expected = reference(Y > 1, scores, sample_weight=WEIGHT)
    labels = np.where(Y > 1, "yes", "no")
    assert function(labels, scores, sample_weight=WEIGHT) == pytest.approx(expected)
    reversed_columns = np.column_stack([scores, 1 - scores])
    assert function(labels, reversed_columns, labels=["yes", "no"]) == pytest.approx(
        reference(Y <= 1, 1 - scores)
    )
    classes = np.digitize(Y, [0.5, 2])
    per_class = [reference(classes == k, PROBABILITIES[:, k]) for k in range(3)]
    assert function(classes, PROBABILITIES) == pytest.approx(
        np.sum(per_class) / (1 if name == "brier" else 3)
    )


def test_gini_matches_its_pairwise_definition():
    predictions = X[:, 0].round()
    y, repeated = Y.repeat(WEIGHT), predictions.repeat(WEIGHT)
    differences = y[:, None] - y
    expected = (differences * np.sign(repeated[:, None] - repeated)).sum() / abs(differences).sum()
    assert evaluation.gini(Y, predictions, sample_weight=WEIGHT) == pytest.approx(expected)
    assert evaluation.gini(Y > 1, predictions) == pytest.approx(2 * evaluation.auc(Y > 1, predictions) - 1)
    assert np.isnan(evaluation.gini([1, 1], [1, 2]))


def test_pinball_and_mape_of_known_values():
    assert evaluation.pinball([1, 3], [[2, 2], [2, 5]], alpha=[0.1, 0.9]) == pytest.approx(1.3 / 4)
    assert evaluation.mape([2, 4], [1, 5], sample_weight=[3, 1]) == pytest.approx(1.75 / 4)
    with pytest.raises(ValueError, match="0 at row 1"):
        evaluation.mape([2, 0], [1, 1])


def test_calibration_bins_have_equal_weight_and_keep_ties_together():
    table = evaluation.calibration_table(
        [0, 1, 1, 0, 9], [1, 2, 2, 3, 4], sample_weight=[2, 1, 1, 2, 0], n_bins=3
    )
    assert table["predicted", "observed", "weight"].rows() == [(1, 0, 2), (2, 1, 2), (3, 0, 2)]


@pytest.mark.parametrize("name", ["auc", "average_precision", "brier", "gini", "mape", "pinball"])
def test_eval_metric_matches_the_function_and_selects_the_best_round(name):
    options = {"alpha": [0.2, 0.7]} if name == "pinball" else {}
    if name in ("mape", "pinball"):
        params = {"objective": "quantile", "quantile_alpha": options["alpha"]} if options else {}
        estimator, y = ag.GBMRegressor(**SETTINGS, **params), Y
    else:
        estimator, y = ag.GBMClassifier(**SETTINGS), Y > 1
    estimator.fit(X, y, eval_set=(X, y), eval_sample_weight=WEIGHT, eval_metric=name)
    predictions = estimator.predict(X) if y is Y else estimator.predict_proba(X)[:, 1]
    history = estimator.evals_result_["validation"][name]
    assert history[-1] == pytest.approx(
        getattr(evaluation, name)(y, predictions, sample_weight=WEIGHT, **options)
    )
    assert estimator.best_score_ == (min if name in ("brier", "mape", "pinball") else max)(history)
