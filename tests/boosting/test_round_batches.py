"""Rounds that one kernel call fits, against the same rounds with Python between their steps."""

import numpy as np
import pytest
from scipy import sparse

import arrowgbm as ag
from arrowgbm.boosting.booster import Booster
from arrowgbm.tree.assembly import to_tree_arrays

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2500, 5)) * (RNG.random((2500, 5)) < [1, 1, 1, 0.02, 0.02])
X[:, 2] = RNG.integers(6, size=len(X))
Y = X[:, 0] * X[:, 1] + X[:, 2] % 2 + 3 * X[:, 3] + RNG.normal(size=len(X))
CLASSES = np.digitize(Y, [-1, 1])


class BoosterRecorder:
    def after_training(self, booster):
        self.booster = booster


def create_booster(estimator_type, table, y, weight=None, n_jobs=1, **settings):
    estimator = estimator_type(
        training_policy="manual", n_estimators=9, max_depth=4, n_jobs=n_jobs, **settings
    )
    evaluation = table[:700], y[:700]
    estimator.fit(
        table, y, sample_weight=weight, eval_set=evaluation, callbacks=[recorder := BoosterRecorder()]
    )
    return Booster(recorder.booster.task, recorder.booster.params)


@pytest.mark.parametrize(
    ("estimator_type", "table", "y", "settings"),
    [
        (ag.GBMRegressor, X, Y, {"lr_schedule": "warmup_cosine", "row_subsample": 0.6}),
        (ag.GBMRegressor, X, np.column_stack([Y, Y**2]), {"weight": RNG.random(len(X))}),
        (ag.GBMRegressor, X, np.exp(Y / 4), {"objective": "tweedie", "categorical_feature_indices": [2]}),
        (ag.GBMRegressor, sparse.csr_array(X), Y, {"tree_growth": "leaf", "learning_rate": 1.0}),
        (ag.GBMClassifier, X, CLASSES, {"row_subsample": 0.7, "random_thresholds": True}),
        (ag.GBMClassifier, X, np.digitize(Y, np.arange(-3, 3)), {"row_subsample": 0.7, "n_jobs": 2}),
        (ag.GBMClassifier, X, CLASSES, {"multi_strategy": "multi_output_tree", "path_smoothing": 5.0}),
    ],
)
def test_batches_equal_single_rounds(estimator_type, table, y, settings):
    actual = create_booster(estimator_type, table, y, **settings)
    expected = Booster(actual.task, actual.params)
    actual._batcher.max_rounds, expected._batcher = min(actual._batcher.max_rounds, 3), None
    for booster in actual, expected:
        booster.fit_rounds(8)
    assert actual.fit_round() == expected.fit_round()
    assert actual.diagnostics == expected.diagnostics
    for actual_state, expected_state in zip(actual.datasets, expected.datasets, strict=True):
        np.testing.assert_array_equal(actual_state.scores, expected_state.scores)
    actual_trees, expected_trees = (
        to_tree_arrays([*trees for trees in booster.rounds], booster.matrices.encoded.features, None)
        for booster in (actual, expected)
    )
    np.testing.assert_equal(vars(actual_trees), vars(expected_trees))


def test_diverging_batch_raises_value_error():
    booster = create_booster(ag.GBMRegressor, X, Y)
    booster.learning_rate = 1e30
    with pytest.raises(ValueError, match="gradients or hessians are not finite"):
        booster.fit_rounds(5)
