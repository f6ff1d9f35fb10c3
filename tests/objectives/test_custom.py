import numpy as np
import pytest
from scipy import special

import arrowgbm as ag

RNG = np.random.default_rng(0)
X = RNG.random((1000, 3))
Y = X[:, 0] + RNG.normal(0, 0.05, 1000)


def fit_regressor(objective, y, n_estimators=1, **arguments):
    regressor = ag.GBMRegressor(objective=objective, training_policy="manual", n_estimators=n_estimators)
    return regressor.fit(X, y, **arguments)


def compute_squared_error_derivatives(scores, y):
    return scores - y, 1


@pytest.mark.parametrize("shift", [1e6, -1e9])
def test_manual_fit_learns_target_far_from_zero(shift):
    predictions = fit_regressor(compute_squared_error_derivatives, Y + shift, 50).predict(X)
    assert np.abs(predictions - shift - X[:, 0]).mean() < 0.03


@pytest.mark.parametrize(
    ("objective", "y", "expected"),
    [
        (compute_squared_error_derivatives, Y * 1e-12, Y.mean() * 1e-12),
        (compute_squared_error_derivatives, np.full(1000, 4.0), 4),
        (lambda scores, y: (np.sign(scores - y), 1), np.round(Y * 10) + 1e6, 1e6 + 5),
        (lambda scores, y: (np.exp(scores) - y, np.exp(scores)), Y + 1e6, np.log(Y.mean() + 1e6)),
        (lambda scores, y: (special.expit(scores) - y, 1), Y > 0.9, special.logit((Y > 0.9).mean())),
        (lambda scores, y: (special.expit(scores) - y, 1), np.zeros(1000), 0),  # no finite minimum
        (lambda scores, y: ((scores - y) - (scores - y).mean(), 1), Y + 1e3, 0),  # shift-invariant
    ],
)
def test_base_score_minimizes_the_loss(objective, y, expected):
    np.testing.assert_allclose(fit_regressor(objective, y).model_.base_score, expected, rtol=1e-7)


def test_fit_with_offset_starts_from_the_offset():
    assert (
        fit_regressor(compute_squared_error_derivatives, Y + 9, offset=np.zeros(1000)).model_.base_score == 0
    )
