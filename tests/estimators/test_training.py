"""Evaluation sets, metrics, early stopping, callbacks and fitted attributes."""

import io
import sys

import numpy as np
import polars as pl
import pytest
from scipy.stats import spearmanr
from sklearn import metrics

import arrowgbm as ag
from arrowgbm.boosting import callbacks

rng = np.random.default_rng(0)
a, b, noise = rng.normal(size=(3, 500))
TABLE = pl.DataFrame(
    {
        "a": a,
        "b": b,
        "y": np.exp((a + noise) / 2),
        "w": rng.uniform(0.1, 3, 500),
        "shift": rng.normal(size=500) / 9,
    }
)
TRAIN, TEST = TABLE[:300], TABLE[300:]
(X, Y), (X_TEST, Y_TEST) = ((rows.select("a", "b"), rows["y"].to_numpy()) for rows in (TRAIN, TEST))
EVAL_ARGUMENTS = {"eval_set": (X_TEST, Y_TEST)}


def create_regressor(**params):
    return ag.GBMRegressor(**{"training_policy": "manual", "n_estimators": 8, "max_depth": 3} | params)


def create_labels(y, n_classes):
    return np.array(["low", "mid", "high"])[np.digitize(y, [1, 1.7][: n_classes - 1])]


def compute_rmse(estimator, X, y):
    return metrics.root_mean_squared_error(y, estimator.predict(X))


def test_each_round_logs_the_loss_of_the_partial_model():
    log = create_regressor().fit(X, Y, **EVAL_ARGUMENTS).evals_result_
    truncated_fits = [create_regressor(n_estimators=rounds).fit(X, Y) for rounds in range(1, 9)]
    assert log == {
        "train": {"rmse": pytest.approx([compute_rmse(model, X, Y) for model in truncated_fits])},
        "validation": {
            "rmse": pytest.approx([compute_rmse(model, X_TEST, Y_TEST) for model in truncated_fits])
        },
    }


def compute_mean_pinball_loss(y, predicted, sample_weight):
    columns = zip([0.55, 0.45], predicted.T, strict=True)
    return np.mean(
        [
            metrics.mean_pinball_loss(y, column, alpha=alpha, sample_weight=sample_weight)
            for alpha, column in columns
        ]
    )


@pytest.mark.parametrize(
    ("params", "name", "metric"),
    [
        ({}, "rmse", metrics.root_mean_squared_error),
        ({"objective": "absolute_error"}, "mae", metrics.mean_absolute_error),
        ({"objective": "huber"}, "mae", metrics.mean_absolute_error),
        ({"objective": "poisson"}, "poisson_deviance", metrics.mean_poisson_deviance),
        ({"objective": "gamma"}, "gamma_deviance", metrics.mean_gamma_deviance),
        (
            {"objective": "tweedie", "tweedie_variance_power": 1.3},
            "tweedie_deviance",
            lambda *pair, **weights: metrics.mean_tweedie_deviance(*pair, **weights, power=1.3),
        ),
        (
            {"objective": "quantile", "quantile_alpha": [0.55, 0.45]},
            "pinball_loss",
            compute_mean_pinball_loss,
        ),
    ],
)
def test_objective_logs_its_loss_with_named_weights_and_offsets(params, name, metric):
    offset = ["shift"] * len(params.get("quantile_alpha", [1]))
    fitted = create_regressor(**params).fit(
        TRAIN, "y", sample_weight="w", offset=offset, eval_set=(TEST, "y")
    )
    expected = metric(Y_TEST, fitted.predict(TEST, offset=offset), sample_weight=TEST["w"])
    assert list(fitted.evals_result_["train"]) == [name] and fitted.feature_names_ == ["a", "b"]
    assert fitted.evals_result_["validation"][name][-1] == pytest.approx(expected)


def test_regressor_metrics_match_reference_values():
    names, weight = ["mae", "r2_score", "gamma_deviance", "rank_ic", "ndcg@3"], TEST["w"].to_numpy()
    groups = {"group": np.arange(300) // 10, "eval_group": np.arange(200) // 10}
    fitted = create_regressor().fit(
        X, Y, **EVAL_ARGUMENTS, **groups, eval_sample_weight=weight, eval_metric=names
    )
    pair = Y_TEST, fitted.predict(X_TEST)
    expected = [
        metrics.root_mean_squared_error(*pair, sample_weight=weight),
        metrics.mean_absolute_error(*pair, sample_weight=weight),
        metrics.r2_score(*pair, sample_weight=weight),
        metrics.mean_gamma_deviance(*pair, sample_weight=weight),
        spearmanr(*pair).statistic,
        ag.evaluation.ndcg(*pair, group=groups["eval_group"], k=3, sample_weight=weight),
    ]
    last = {name: values[-1] for name, values in fitted.evals_result_["validation"].items()}
    assert last == pytest.approx(dict(zip(["rmse", *names], expected, strict=True)))
    assert fitted.best_score_ == max(fitted.evals_result_["validation"]["ndcg@3"])


@pytest.mark.parametrize(("n_classes", "loss_name"), [(2, "log_loss"), (3, "multiclass_log_loss")])
def test_classifier_metrics_match_reference_values(n_classes, loss_name):
    y, metric_calls = create_labels(Y_TEST, n_classes), []
    fitted = ag.GBMClassifier(training_policy="manual", n_estimators=4).fit(
        X,
        create_labels(Y, n_classes),
        eval_set=(X_TEST, y),
        eval_metric=["accuracy", "auc", lambda *pair: ("custom", metric_calls.append(pair) or 0, False)],
    )
    probabilities = fitted.predict_proba(X_TEST)
    metric_input = probabilities[:, 1] if n_classes == 2 else probabilities
    assert {name: values[-1] for name, values in fitted.evals_result_["validation"].items()} == pytest.approx(
        {
            loss_name: metrics.log_loss(y, probabilities),
            "accuracy": metrics.accuracy_score(y, fitted.predict(X_TEST)),
            "auc": metrics.roc_auc_score(y, metric_input, multi_class="ovr"),
            "custom": 0,
        }
    )
    np.testing.assert_array_equal(metric_calls[-1][0], y)
    np.testing.assert_allclose(metric_calls[-1][1], metric_input)


def test_eval_sets_have_separate_weights_and_the_last_drives_early_stopping():
    weight = TEST["w"].to_numpy()
    fitted = create_regressor(n_estimators=200, early_stopping_rounds=4)
    fitted.fit(X, Y, eval_set=[(X, Y), (X_TEST, Y_TEST)], eval_sample_weight=[None, weight])
    log = fitted.evals_result_
    assert list(log) == ["train", "validation_0", "validation_1"] and log["validation_0"] == log["train"]
    assert fitted.best_iteration_ == np.argmin(log["validation_1"]["rmse"]) < 100
    expected = metrics.root_mean_squared_error(Y_TEST, fitted.predict(X_TEST), sample_weight=weight)
    assert fitted.best_score_ == pytest.approx(expected)


def test_multiple_targets_are_matched_by_name():
    fitted = create_regressor().fit(
        TRAIN, ["y", "w"], eval_set=[(TEST, ["y", "w"]), (TEST, TEST.select("w", "y"))]
    )
    assert fitted.evals_result_["validation_0"] == fitted.evals_result_["validation_1"]
    expected = metrics.r2_score(TEST.select("y", "w"), fitted.predict(TEST))
    swapped = TEST.select("w", "y")
    for y in swapped.columns, swapped, swapped.to_pandas(), swapped.to_arrow():
        assert fitted.score(TEST, y) == pytest.approx(expected)


def test_auc_averages_over_classes_present_in_the_eval_set():
    y, rows = create_labels(Y, 3), Y > 1
    fitted = ag.GBMClassifier(training_policy="manual", n_estimators=1, max_depth=2)
    fitted.fit(X, y, eval_set=(X.filter(rows), y[rows]), eval_metric="auc")
    by_class = dict(zip(fitted.classes_, fitted.predict_proba(X)[rows].T, strict=True))
    expected = np.mean(
        [metrics.roc_auc_score(y[rows] == label, by_class[label]) for label in ("mid", "high")]
    )
    assert fitted.best_score_ == pytest.approx(expected)


def test_parameters_may_be_numpy_scalars():
    numpy_params = {
        "max_depth": np.int64(3),
        "max_leaves": np.uint8(5),
        "seed": np.uint64(1),
        "n_jobs": np.int32(1),
    }
    numpy_params |= {
        "row_subsample": np.float32(0.5),
        "objective": np.str_("tweedie"),
        "tweedie_variance_power": np.float32(1.25),
    }
    python_params = {name: value.item() for name, value in numpy_params.items()}
    assert (
        create_regressor(**numpy_params).fit(X, Y).artifact_bytes
        == create_regressor(**python_params).fit(X, Y).artifact_bytes
    )


def test_multi_quantile_score_is_mean_d2_pinball():
    fitted = create_regressor(objective="quantile", quantile_alpha=[0.7, 0.2]).fit(X, Y)
    high, low = fitted.predict(X).T
    expected = metrics.d2_pinball_score(Y, high, alpha=0.7) + metrics.d2_pinball_score(Y, low, alpha=0.2)
    assert fitted.score(X, Y) == pytest.approx(expected / 2)


def test_string_list_time_index_is_not_read_as_column_names():
    days = [f"day {index:03}" for index in range(300)]
    assert create_regressor().fit(X, Y, time_index=days, **EVAL_ARGUMENTS).best_score_ > 0


@pytest.mark.parametrize("mode", [{}, {"boosting_mode": "dart"}, {"leaf_model": "linear"}], ids=str)
def test_early_stopping_keeps_the_best_round(mode):
    mode = mode | {"learning_rate": 0.5}
    fitted = create_regressor(n_estimators=200, early_stopping_rounds=6, **mode).fit(X, Y, **EVAL_ARGUMENTS)
    losses = fitted.evals_result_["validation"]["rmse"]
    best = np.argmin(losses)
    assert (fitted.best_iteration_, fitted.best_score_) == (best, losses[best])
    assert (fitted.n_estimators_, fitted.stop_reason_) == (best + 1, "early_stopping")
    assert fitted.rounds_completed_ == len(losses) == len(fitted.diagnostics_per_round_) == best + 7
    truncated_fit = create_regressor(n_estimators=best + 1, **mode).fit(X, Y)
    np.testing.assert_array_equal(fitted.predict(X_TEST), truncated_fit.predict(X_TEST))


def create_scripted_eval_arguments(values, higher_is_better=False):
    values = iter(values)
    return EVAL_ARGUMENTS | {"eval_metric": lambda *_: ("scripted", next(values), higher_is_better)}


@pytest.mark.parametrize(
    ("values", "improvement", "best", "completed"),
    [
        ([9, 8, 8, 8, 1, 1, 1, 1], 0, 1, 4),
        ([9, 8.6, 8.2, 7.9, 7.8, 7.7, 1, 1], 0.5, 2, 5),
        ([np.nan, 9, np.nan, 8, 9, 9, 9, 9], 0, 3, 6),
        ([9, 8, 7, 6, 5, 4, 3, 4], 0, 6, 8),
    ],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_early_stopping_applies_the_minimum_improvement(values, improvement, best, completed, sign):
    values = np.multiply(values, sign)
    by_parameter = create_regressor(early_stopping_rounds=2, min_validation_improvement=improvement)
    by_parameter.fit(X, Y, **create_scripted_eval_arguments(values, sign < 0))
    by_callback = create_regressor().fit(
        X, Y, **create_scripted_eval_arguments(values, sign < 0), callbacks=[ag.EarlyStopping(2, improvement)]
    )
    for fitted in by_parameter, by_callback:
        assert (fitted.best_iteration_, fitted.n_estimators_) == (best, best + 1)
        assert fitted.rounds_completed_ == completed


def test_last_round_is_kept_without_restore_best():
    stopper = ag.EarlyStopping(2, restore_best=False)
    for callback_list, rounds in ([], 8), ([stopper], 3), ([stopper], 3):  # a callback instance is reusable
        fitted = create_regressor().fit(
            X, Y, **create_scripted_eval_arguments(range(8)), callbacks=callback_list
        )
        assert (fitted.best_iteration_, fitted.n_estimators_) == (0, rounds)


class RecordingCallback(ag.Callback):
    def __init__(self, stop_call=None):
        self.calls, self._stop_call = [], stop_call

    def _record(self, *call):
        self.calls.append(call)
        return call == self._stop_call

    def before_training(self, model):
        return self._record("start")

    def before_iteration(self, model, epoch, evals_log):
        return self._record("before", epoch, len(evals_log["train"].get("rmse", [])))

    def after_iteration(self, model, epoch, evals_log):
        return self._record("after", epoch, len(evals_log["train"]["rmse"]))

    def after_training(self, model):
        return self._record("end")


CALLS = [("start",), ("before", 0, 0), ("after", 0, 1), ("before", 1, 1), ("after", 1, 2)]


@pytest.mark.parametrize("stop_call", [*CALLS, None], ids=str)
def test_callbacks_are_called_in_order_and_any_can_stop_training(stop_call):
    first, second = RecordingCallback(stop_call), RecordingCallback()
    fitted = create_regressor(n_estimators=2).fit(X, Y, callbacks=[first, second])
    expected = CALLS[: CALLS.index(stop_call) + 1] if stop_call else CALLS
    assert first.calls == second.calls == [*expected, ("end",)]
    assert fitted.stop_reason_ == ("callback" if stop_call else "completed")
    assert fitted.n_estimators_ == sum(call[0] == "after" for call in expected)
    assert ag.load(fitted.artifact_bytes).predict(X).mean() == pytest.approx(Y.mean())


@pytest.mark.parametrize("schedule", [[0.5, 0, 0.2], lambda epoch: [0.5, 0, 0.2][epoch]])
def test_scheduler_sets_the_learning_rate_per_round(schedule):
    scheduled = create_regressor(n_estimators=3).fit(X, Y, callbacks=[ag.LearningRateScheduler(schedule)])
    first = create_regressor(n_estimators=1, learning_rate=0.5).fit(X, Y)
    both = create_regressor(n_estimators=1, learning_rate=0.2).fit(X, Y, init_model=first)
    np.testing.assert_allclose(scheduled.predict(X), both.predict(X))


def test_evaluation_logger_prints_every_period(capsys):
    log = (
        create_regressor()
        .fit(X, Y, **EVAL_ARGUMENTS, callbacks=[ag.EvaluationLogger(period=4)])
        .evals_result_
    )
    train, validation = (history["rmse"] for history in log.values())
    assert capsys.readouterr().out.splitlines() == [
        f"[{index}] train rmse {train[index]:.6g}  validation rmse {validation[index]:.6g}"
        for index in (3, 7)
    ]


@pytest.mark.parametrize(
    ("verbose", "destination", "exceeds_delay", "is_shown"),
    [
        (True, "file", False, True),
        (False, "terminal", True, False),
        ("auto", "terminal", True, True),
        ("auto", "notebook", True, True),
        ("auto", "terminal", False, False),
        ("auto", "file", True, False),
    ],
)
def test_progress_bar_depends_on_verbose_destination_and_delay(
    verbose, destination, exceeds_delay, is_shown, monkeypatch
):
    stderr = io.StringIO()
    stderr.isatty = lambda: destination == "terminal"
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setattr(callbacks, "PROGRESS_DELAY_SECONDS", 0 if exceeds_delay else 1e6)
    if destination == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", None)
    create_regressor(verbose=verbose).fit(X, Y)
    assert "/8 " in stderr.getvalue() if is_shown else not stderr.getvalue()


def test_fit_sets_fitted_attributes():
    fitted = create_regressor(learning_rate=0.3, col_subsample=0.5).fit(X, Y)
    assert (fitted.best_iteration_, fitted.best_score_, fitted.stop_reason_) == (None, None, "completed")
    assert (fitted.n_estimators_, fitted.rounds_completed_, fitted.n_features_in_) == (8, 8, 2)
    assert fitted.feature_names_ == fitted.feature_names_in_.tolist() == ["a", "b"]
    assert {diagnostics["n_active_features"] for diagnostics in fitted.diagnostics_per_round_} == {1}
    gains = (
        fitted.model_.nodes()
        .drop_nulls("gain")
        .group_by("feature")
        .agg(pl.sum("gain"))
        .sort("feature")["gain"]
    )
    np.testing.assert_allclose(fitted.feature_importances_, gains / gains.sum(), rtol=1e-5)
    timing = fitted.fit_timing_
    assert (
        0
        < timing["preparation_seconds"]
        == pytest.approx(timing["total_fit_seconds"] - timing["boosting_seconds"])
    )
    fitted.fit(X.to_numpy(), Y)
    assert fitted.feature_names_ == ["f0", "f1"] and not hasattr(fitted, "feature_names_in_")


def test_manual_policy_uses_fixed_defaults():
    estimator = ag.GBMRegressor(training_policy="manual")
    expected = {
        "n_estimators": 100,
        "learning_rate": 0.1,
        "max_depth": 6,
        "min_data_in_leaf": 1,
        "lambda_l2": 0,
    }
    expected |= {"row_subsample": 1, "col_subsample": 1, "max_cat_threshold": 32}
    assert expected.items() <= estimator.fit(X, Y).resolved_params_.items()
    assert {estimator.get_params()[name] for name in expected} == {"auto"}


def test_seed_and_deterministic_control_reproducibility():
    def fit_and_predict(**params):
        fitted = create_regressor(**{"row_subsample": 0.5} | params).fit(X, Y)
        return tuple(fitted.predict(X)), fitted.resolved_params_

    assert fit_and_predict(seed=1) == fit_and_predict(seed=1) != fit_and_predict(seed=2)
    unseeded_predictions, resolved = fit_and_predict(deterministic=False)
    assert fit_and_predict(deterministic=False)[0] != unseeded_predictions == fit_and_predict(**resolved)[0]


def test_load_model_restores_params_and_predictions(tmp_path):
    params = {
        "monotone_constraints": {"a": 1, 1: 0},
        "class_weight": {"low": 2.0},
        "n_jobs": 1,
        "verbose": False,
    }
    fitted = ag.GBMClassifier(training_policy="manual", n_estimators=3, **params).fit(X, create_labels(Y, 2))
    fitted.save_model(tmp_path / "model.arrow")
    assert (tmp_path / "model.arrow").read_bytes() == fitted.artifact_bytes
    loaded = ag.GBMClassifier.load_model(tmp_path / "model.arrow")
    assert loaded.get_params() == fitted.resolved_params_ | {"n_jobs": None, "verbose": "auto"}
    assert loaded.classes_.tolist() == ["low", "mid"]
    np.testing.assert_array_equal(loaded.predict_proba(X), fitted.predict_proba(X))
    np.testing.assert_array_equal(loaded.predict_from_artifact(fitted.artifact_bytes, X), fitted.predict(X))


def test_score_reads_named_columns():
    fitted = create_regressor().fit(X, Y)
    expected = metrics.r2_score(Y_TEST, fitted.predict(X_TEST), sample_weight=TEST["w"])
    assert fitted.score(TEST.lazy(), "y", sample_weight="w") == pytest.approx(expected)
