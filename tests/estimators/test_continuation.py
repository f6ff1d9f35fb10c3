"""Continued training with `init_model` and `warm_start`."""

import numpy as np
import polars as pl
import pytest

import arrowgbm as ag


def generate_data(seed, n_rows=5000):
    rng = np.random.default_rng(seed)
    a, b, noise = rng.normal(size=(3, n_rows)) + seed
    kind, shop = rng.integers(3 + seed, size=n_rows), rng.integers(60 + seed, size=n_rows)
    columns = {"a": a, "b": np.where(b > 1.5, np.nan, b), "kind": kind.astype(str), "shop": shop.astype(str)}
    return pl.DataFrame(columns), np.exp((np.sin(a) + b / 2 + kind % 2 + shop % 2 + noise) / 3)


X, Y = generate_data(0)
EXPOSURES = {"factor_exposures": X["a"].to_numpy() + np.cos(np.arange(len(Y)))}
CLASSES = {"y": np.digitize(Y, [1.2, 1.7])}


def fit_estimator(params, n_rounds, X=X, y=Y, **arguments):
    estimator_class = ag.GBMRegressor if np.asarray(y).dtype.kind == "f" else ag.GBMClassifier
    settings = {"training_policy": "manual", "n_estimators": n_rounds, "max_depth": 3}
    return estimator_class(**settings | params).fit(X, y, **arguments)


FIT_CASES = [
    ({}, {}),
    ({"row_subsample": 0.6, "col_subsample": 0.6, "random_thresholds": True, "seed": 5}, {}),
    ({"boosting_mode": "goss"}, CLASSES),
    ({"boosting_mode": "dart", "dart_drop_rate": 0.5, "dart_sample_type": "weighted"}, CLASSES),
    ({"boosting_mode": "dart", "dart_drop_rate": 0.5, "leaf_model": "linear"}, {}),
    ({"multi_strategy": "multi_output_tree", "class_weight": "balanced", "store_node_stats": True}, CLASSES),
    ({"objective": "quantile", "quantile_alpha": [0.9, 0.1], "leaf_model": "linear"}, {}),
    ({"objective": "huber", "categorical_extras": True}, {"sample_weight": np.arange(len(Y)) % 3}),
    (
        {"objective": "gamma", "continuous_binning_max_bins": 900},
        {"offset": EXPOSURES["factor_exposures"] / 9},
    ),
    ({"categorical_time_aware": True, "leaf_solver": "dro"}, {"time_index": np.arange(len(Y)) // 50}),
    ({"monotone_constraints": {"b": 1}, "max_cat_threshold": 100}, {}),
    ({"neutralization": "pre_target"}, EXPOSURES),
    ({"neutralization": "split_penalty", "factor_penalty": 0.5}, EXPOSURES),
]


@pytest.mark.parametrize(("params", "arguments"), FIT_CASES, ids=[str(params) for params, _ in FIT_CASES])
def test_continued_fit_equals_a_single_fit_for_any_thread_count(params, arguments):
    single_fit = fit_estimator(params | {"n_jobs": 1}, 7, **arguments)
    assert fit_estimator(params | {"n_jobs": 3}, 7, **arguments).artifact_bytes == single_fit.artifact_bytes
    continued = fit_estimator(
        params, 3, **arguments, init_model=fit_estimator(params, 4, **arguments).artifact_bytes
    )
    assert (continued.n_estimators_, continued.rounds_completed_) == (7, 7)
    new_rows, offset = generate_data(1)[0], arguments.get("offset")
    actual, expected = (
        estimator.model_.predict_raw(new_rows, offset=offset) for estimator in (continued, single_fit)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-6)
    assert continued.model_.nodes().columns == single_fit.model_.nodes().columns
    for name, values in single_fit.evals_result_["train"].items():
        assert continued.evals_result_["train"][name] == pytest.approx(values[4:])


def test_init_model_accepts_an_estimator_model_or_path(tmp_path):
    first, expected = fit_estimator({}, 2), fit_estimator({}, 4).predict(X)
    initial_bytes = first.artifact_bytes
    first.save_model(path := tmp_path / "first.arrow")
    for init_model in first, first.model_, path, str(path):
        np.testing.assert_array_equal(fit_estimator({}, 2, init_model=init_model).predict(X), expected)
    assert first.artifact_bytes == initial_bytes
    for estimator in ag.GBMRegressor.load_model(path), first:
        np.testing.assert_array_equal(estimator.set_params(warm_start=True).fit(X, Y).predict(X), expected)
    assert first.set_params(warm_start=False).fit(X, Y).artifact_bytes == initial_bytes


@pytest.mark.parametrize("seeding", [{"seed": 7}, {"deterministic": False}])
def test_continuation_inherits_resolved_params_and_seed(seeding):
    first = fit_estimator({"learning_rate": 0.4, "row_subsample": 0.5} | seeding, 2)
    continued = ag.GBMRegressor(n_estimators=2).fit(X, Y, init_model=first)
    np.testing.assert_array_equal(
        continued.predict(X), fit_estimator(first.resolved_params_ | {"n_estimators": 4}, 4).predict(X)
    )
    assert ag.GBMRegressor(seed=8).fit(X, Y, init_model=first).resolved_params_["seed"] == 8


@pytest.mark.parametrize("params", [{}, {"leaf_model": "linear"}, {"max_cat_threshold": 100}], ids=str)
def test_continuation_on_new_data_preserves_existing_trees(params):
    first, (new_X, new_y) = fit_estimator(params, 5), generate_data(1)
    zero_rate_callbacks = [ag.LearningRateScheduler(lambda _: 0)]
    unchanged = fit_estimator(
        {}, 2, new_X.select("shop", "b", "kind", "a"), new_y, init_model=first, callbacks=zero_rate_callbacks
    )
    for rows in X, new_X:
        np.testing.assert_allclose(unchanged.predict(rows), first.predict(rows), rtol=1e-12)
    assert unchanged.evals_result_["train"]["rmse"][0] == pytest.approx(
        np.sqrt(np.mean((first.predict(new_X) - new_y) ** 2))
    )
    improved = fit_estimator({}, 20, new_X, new_y, init_model=first)
    assert improved.score(new_X, new_y) > max(first.score(new_X, new_y), 0) + 0.2


def test_continuation_accepts_data_with_a_subset_of_classes():
    first, rows = fit_estimator({}, 2, **CLASSES), CLASSES["y"] == 2
    continued = fit_estimator({}, 5, X.filter(rows), CLASSES["y"][rows], init_model=first)
    assert continued.classes_.tolist() == [0, 1, 2]
    assert (continued.predict_proba(X)[:, 2] > first.predict_proba(X)[:, 2]).all()


def test_early_stopping_can_restore_the_initial_model():
    first = fit_estimator({}, 10)
    continued = fit_estimator({"early_stopping_rounds": 2}, 10, y=-Y, init_model=first, eval_set=(X, Y))
    assert (continued.best_iteration_, continued.n_estimators_, continued.rounds_completed_) == (9, 10, 12)
    np.testing.assert_array_equal(continued.predict(X), first.predict(X))


def test_continuation_discards_the_calibration():
    with pytest.raises(ValueError, match="not calibrated"):
        fit_estimator({"warm_start": True}, 2).calibrate(*generate_data(2)).fit(X, Y).predict_interval(X)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (({}, {}), ({"objective": "gamma"}, {}), "another objective"),
        (({}, {}), ({}, {"y": np.column_stack([Y, Y])}), "number of outputs"),
        (({}, {"y": pl.DataFrame({"u": Y, "v": -Y})}), ({}, {"y": pl.DataFrame({"v": -Y, "u": Y})}), "order"),
        (({}, {}), ({}, CLASSES), "must come from a GBMClassifier"),
        (({}, CLASSES), ({}, {"y": CLASSES["y"] + 1}), "classes that the model was not trained on"),
        (({}, CLASSES), ({"multi_strategy": "multi_output_tree"}, CLASSES), "multi_strategy"),
        (({}, {}), ({}, {"X": X.drop("b")}), "'b'"),
        (({}, {"offset": Y}), ({}, {}), "has an offset"),
        (({}, {}), ({}, {"offset": Y}), "has no offset"),
        (({"neutralization": "per_round_gradient"}, EXPOSURES), ({}, {}), "neutralization"),
        (({"monotone_constraints": {"a": 1}}, {}), ({"monotone_constraints": [1, 1, 0, 0]}, {}), "monotone"),
        (
            ({"objective": "quantile", "quantile_alpha": [0.1, 0.9]}, {}),
            ({"objective": "quantile", "quantile_alpha": [0.9, 0.1]}, {}),
            "quantile_alpha",
        ),
    ],
)
def test_incompatible_init_model_is_rejected(first, second, message):
    with pytest.raises(ValueError, match=message):
        fit_estimator(second[0], 1, **second[1], init_model=fit_estimator(first[0], 1, **first[1]))
