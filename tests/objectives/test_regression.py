"""Properties of the regression objectives. Their formulas are tested in tests/boosting."""

import numpy as np
import polars as pl
import pytest

import arrowgbm as ag
from arrowgbm.objectives.registry import REGRESSION_OBJECTIVES

rng = np.random.default_rng(0)
X = rng.uniform(size=(9000, 3))
Y = 4 * X[:, 0] + (0.2 + 2 * X[:, 1]) * rng.normal(size=9000)
TRAIN, CALIBRATION, TEST = ((X[split::3], Y[split::3]) for split in range(3))


def create_regressor(**params):
    settings = {"training_policy": "manual", "n_estimators": 30, "learning_rate": 0.2, "max_depth": 3}
    return ag.GBMRegressor(**settings | params)


def test_quantiles_keep_given_order_and_never_cross():
    alphas = [0.9, 0.1, 0.52, 0.5]
    model = create_regressor(objective="quantile", quantile_alpha=alphas).fit(*TRAIN).model_
    model, ascending_order = ag.load(model.to_bytes()), np.argsort(alphas)
    raw, predicted = model.predict_raw(TEST[0]), model.predict(TEST[0])
    assert np.diff(raw[:, ascending_order]).min() < 0
    np.testing.assert_array_equal(predicted[:, ascending_order], np.sort(raw))
    np.testing.assert_allclose((TEST[1][:, None] <= predicted).mean(axis=0), alphas, atol=0.035)
    assert model.predict_row(TEST[0][0]) == predicted[0].tolist()
    added_columns = model.transform(pl.DataFrame(TEST[0])).columns[3:]
    assert added_columns == [f"prediction_{alpha}" for alpha in alphas]


@pytest.mark.parametrize(
    "params", [{}, {"objective": "quantile", "quantile_alpha": [0.8, 0.2, 0.5]}], ids=str
)
@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_conformal_intervals(params, coverage):
    fitted = create_regressor(**params).fit(*TRAIN).calibrate(*CALIBRATION)
    bounds = ag.GBMRegressor.load_model(fitted.artifact_bytes).predict_interval(TEST[0], coverage)
    np.testing.assert_array_equal(bounds, fitted.predict_interval(TEST[0], coverage))
    assert (bounds[:, 0] <= bounds[:, 1]).all()
    covered = (bounds[:, 0] <= TEST[1]) & (TEST[1] <= bounds[:, 1])
    assert covered.mean() == pytest.approx(coverage, abs=4 * np.sqrt(2 * coverage * (1 - coverage) / 3000))


def test_predict_interval_rejects_unattainable_coverage():
    fitted = create_regressor(n_estimators=1).fit(*TRAIN).calibrate(X[:8], Y[:8])
    with pytest.raises(ValueError, match="needs 9 calibration rows"):
        fitted.predict_interval(X, 0.9)
    with pytest.raises(ValueError, match="coverage must"):
        fitted.predict_interval(X, 90)


@pytest.mark.parametrize("objective", ["absolute_error", "quantile", "huber"])
@pytest.mark.parametrize("sign", [1, -1])
def test_robust_losses_fit_target_that_mostly_equals_its_median(objective, sign):
    y = sign * (X[:, 0].round(1) > 0.7)
    np.testing.assert_allclose(
        create_regressor(objective=objective).fit(X.round(1), y).predict(X.round(1)), y, atol=0.01
    )


def test_poisson_prediction_scales_with_exposure():
    fitted = create_regressor(objective="poisson").fit([[0], [0]], [1, 2], offset=np.log([1, 2]))
    assert fitted.predict([[0]], offset=np.log([4])) == pytest.approx(4)
    with pytest.raises(ValueError, match="fitted with an offset"):
        fitted.predict([[0]])


@pytest.mark.parametrize("objective", ["poisson", "gamma", "tweedie"])
def test_log_link_steps_are_capped(objective):
    x, y = np.arange(2000)[:, None] == 0, np.ones(2000)
    y[0] = 1e-9 if objective == "gamma" else 1e9
    options = {"tweedie_variance_power": 1.01} if objective == "tweedie" else {}
    fitted = create_regressor(objective=objective, n_estimators=1, learning_rate=1, **options).fit(x, y)
    assert np.abs(fitted.model_.forest.value).max() == 5
    np.testing.assert_allclose(fitted.set_params(n_estimators=50).fit(x, y).predict(x), y, rtol=1e-3)


@pytest.mark.parametrize("scale", [1e-9, 1e12])
@pytest.mark.parametrize(
    "params",
    [
        *(
            {"objective": name}
            for name in ("squared_error", "huber", "quantile", "poisson", "gamma", "tweedie")
        ),
        {"objective": "quantile", "leaf_model": "linear"},
        {"leaf_solver": "dro", "dro_radius": 1, "training_mode": "morph", "lambda_l2": 5},
    ],
    ids=str,
)
def test_predictions_are_equivariant_to_target_scale(params, scale):
    x, y = np.round(TRAIN[0], 1), np.exp(TRAIN[1] / 3)
    unscaled, scaled = (
        create_regressor(**params, n_estimators=8).fit(x, y * factor).predict(x) / factor
        for factor in (1, scale)
    )
    np.testing.assert_allclose(scaled, unscaled, rtol=1e-4)


def test_extreme_label_does_not_affect_other_rows():
    flagged = np.column_stack([X, np.arange(len(X)) == 0])
    fits = (
        create_regressor(n_estimators=3, learning_rate=1, max_depth=5).fit(flagged, np.r_[outlier, Y[1:]])
        for outlier in (1e3, 1e6)
    )
    moderate, huge = (fit.predict(flagged)[1:] for fit in fits)
    np.testing.assert_allclose(huge, moderate, atol=1e-3)


@pytest.mark.parametrize("objective", ["absolute_error", "huber"])
def test_robust_losses_tolerate_outliers(objective):
    contaminated = np.where(np.arange(3000) % 25 == 0, 500, TRAIN[1])
    robust, squared = (
        create_regressor(objective=loss, min_data_in_leaf=20).fit(TRAIN[0], contaminated).score(*TEST)
        for loss in (objective, "squared_error")
    )
    assert robust > 0.35 and squared < -10


@pytest.mark.parametrize("y", [Y, np.column_stack([Y, X[:, 2]])], ids=["one output", "two"])
def test_custom_objective_matches_equivalent_builtin(y):
    weight = 0.5 + X[:, 2]

    def doubled_squared_error(predictions, targets):
        targets -= predictions  # the function receives copies, so it may modify them
        return -2 * targets, np.full_like(targets, 2)

    custom, builtin = (
        create_regressor(objective=loss, n_estimators=5).fit(X, y, sample_weight=weight)
        for loss in (doubled_squared_error, "squared_error")
    )
    np.testing.assert_allclose(ag.load(custom.artifact_bytes).predict(X), builtin.predict(X), atol=1e-6)
    assert custom.evals_result_["train"]["rmse"] == pytest.approx(builtin.evals_result_["train"]["rmse"])


def test_custom_objective_without_minimum_has_zero_base_score_and_reports_eval_metric():
    def constant_gradient(predictions, _):
        return -np.ones_like(predictions), 4

    fitted = create_regressor(objective=constant_gradient, n_estimators=2).fit(
        *TRAIN, eval_set=TEST, eval_metric="mae"
    )
    np.testing.assert_allclose(fitted.predict(X), 2 * 0.2 / 4)
    assert [*map(list, fitted.evals_result_.values())] == [["mae"], ["mae"]]


def test_zero_weight_rows_are_equivalent_to_removed_rows():
    has_weight = np.arange(len(Y)) % 4 > 0
    weighted = create_regressor().fit(np.where(has_weight[:, None], X, 9 * X), Y, sample_weight=has_weight)
    np.testing.assert_allclose(
        weighted.predict(X), create_regressor().fit(X[has_weight], Y[has_weight]).predict(X), atol=1e-6
    )


@pytest.mark.parametrize("objective", REGRESSION_OBJECTIVES)
@pytest.mark.parametrize("n_rows", [1, 50])
def test_constant_target_is_predicted(objective, n_rows):
    modes = {"boosting_mode": "goss", "training_mode": "morph", "leaf_model": "linear", "n_estimators": 8}
    value = {"logistic": 0.25, "negative_binomial": 3}.get(objective, 2.5)
    fitted = create_regressor(objective=objective, **modes).fit(X[:n_rows], np.full(n_rows, value))
    np.testing.assert_allclose(fitted.predict(X), value)
