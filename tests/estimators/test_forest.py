import pickle

import numpy as np
import polars as pl
import pytest
from scipy.optimize import nnls
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss, r2_score
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.estimator_checks import check_estimator

import arrowgbm as ag
from arrowgbm.boosting.bagging import BaggingConfig, BaggingUpdater
from arrowgbm.boosting.mixing import compute_condition_number, compute_nnls_weights

FORESTS = [ag.DGBFMultiOutputModel, ag.DGBFClassifier, ag.DGBFRegressor]


def generate_data(n_rows=600, seed=0, n_classes=3):
    """Return low-cardinality features, a noisy continuous target, and its discretized class labels."""
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 25, (n_rows, 5)).astype(float)
    continuous_target = np.sin(X[:, 0] / 4) + X[:, 1] * X[:, 2] / 300 + 0.3 * rng.normal(size=n_rows)
    return X, continuous_target, np.digitize(continuous_target, [0.3, 1.2][: n_classes - 1])


def select_target(forest, continuous_target, labels):
    forest = forest if isinstance(forest, type) else type(forest)
    return dict(zip(FORESTS, [np.eye(3)[labels], labels, continuous_target], strict=True))[forest]


def create_mixed_frame(X):
    """Return `X` as a frame with a categorical column and missing values."""
    frame = pl.DataFrame(X, schema=list("abcde")).with_columns(pl.col("b").replace(3.0, None))
    return frame.with_columns(a=pl.format("level {}", "a"))


@pytest.fixture
def bootstrap_counts(monkeypatch):
    """Record each tree's bootstrap counts. The order is deterministic only with `n_jobs=1`."""
    recorded_counts, bootstrap = [], BaggingUpdater._draw_bootstrap_counts
    monkeypatch.setattr(
        BaggingUpdater,
        "_draw_bootstrap_counts",
        lambda *args: recorded_counts.append(bootstrap(*args)) or recorded_counts[-1],
    )
    return recorded_counts


def assert_matches_reference(forest, X, y, weight, link, bootstrap_counts):
    """Replay each layer with scikit-learn's trees and SciPy's solver, on the same samples."""
    scores, counts = np.tile(forest.prior_, (len(X), 1)), iter(bootstrap_counts)
    for layer, mixing, condition in zip(
        forest.graph_, forest.weights_, forest.layer_condition_numbers_, strict=True
    ):
        p = link(scores) if link else scores
        h = p * (1 - p) if link else np.ones_like(p)
        z = forest.learning_rate * (y - p) / np.maximum(h + forest.hessian_reg, 1e-7)
        h, conditions = h * weight[:, None], []
        for k, trees in enumerate(layer):
            P = np.column_stack([tree.predict(X) for tree in trees])
            for predicted in P.T:
                rows = np.repeat(np.arange(len(X)), next(counts).astype(int))
                reference = DecisionTreeRegressor(
                    max_depth=forest.max_depth, min_weight_fraction_leaf=forest.min_weight_fraction_leaf
                ).fit(X[rows], z[rows, k], h[rows, k])
                errors = [
                    h[rows, k] @ (values - z[rows, k]) ** 2
                    for values in (predicted[rows], reference.predict(X[rows]))
                ]
                assert errors[0] == pytest.approx(errors[1], rel=1e-5)
            mixing_weights = nnls(P * h[:, [k]] ** 0.5, z[:, k] * h[:, k] ** 0.5)[0]
            mixing_weights = mixing_weights if forest.weight_solver == "nnls" else np.ones(forest.n_trees)
            np.testing.assert_allclose(mixing[k], mixing_weights / mixing_weights.sum(), atol=1e-5)
            scores[:, k] += P @ mixing[k]
            conditions.append(np.linalg.cond(P))
        assert condition == pytest.approx(np.mean(conditions))
    np.testing.assert_allclose(forest.predict_raw(X).reshape(scores.shape), scores, atol=1e-10)


SETTINGS = [
    {},
    {"weight_solver": "uniform", "learning_rate": 0.5},
    {"hessian_reg": 0.3, "min_weight_fraction_leaf": 0.171},
]
EXACT = {"n_trees": 4, "n_layers": 3, "max_depth": 2, "split_tolerance": 0, "random_state": 0, "n_jobs": 1}


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_one_hot_layers_match_the_reference(settings, n_classes, bootstrap_counts):
    X, _, labels = generate_data(n_classes=n_classes)
    y = np.eye(n_classes)[labels]
    forest = ag.DGBFMultiOutputModel(**EXACT, **settings).fit(X, y)
    np.testing.assert_allclose(forest.prior_, np.log(y.mean(axis=0)))
    assert np.shape(forest.graph_) == np.shape(forest.weights_) == (3, n_classes, 4)
    assert_matches_reference(forest, X, y, np.ones(len(X)), lambda F: softmax(F, axis=1), bootstrap_counts)
    np.testing.assert_allclose(forest.predict_proba(X), softmax(forest.predict_raw(X), axis=1))


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("task", ["one number", "two numbers", "two classes"])
def test_weighted_layers_match_the_reference(settings, task, bootstrap_counts):
    X, continuous_target, labels = generate_data(n_classes=2)
    weight = np.random.default_rng(1).uniform(0.2, 4, len(X))
    y = {
        "one number": continuous_target,
        "two numbers": np.c_[continuous_target, X[:, 3] * continuous_target],
        "two classes": labels,
    }[task]
    forest_class, link = (ag.DGBFClassifier, expit) if task == "two classes" else (ag.DGBFRegressor, None)
    forest = forest_class(**EXACT, **settings).fit(X, y, sample_weight=weight)
    np.testing.assert_allclose((link or np.asarray)(forest.prior_), np.average(y, 0, weight))
    assert_matches_reference(forest, X, y.reshape(len(X), -1), weight, link, bootstrap_counts)


def test_bootstrap_sample_size_increases_per_layer(bootstrap_counts):
    X, y, _ = generate_data(2000)
    ag.DGBFRegressor(2, 5, 1, subsample_min_frac=0.2, n_jobs=1, random_state=0).fit(X, y)
    assert [counts.sum() for counts in bootstrap_counts] == np.repeat(
        [400, 800, 1200, 1600, 2000], 2
    ).tolist()
    assert np.mean(bootstrap_counts[-1] == 0) == pytest.approx(1 / np.e, abs=0.03)
    assert abs(np.corrcoef(bootstrap_counts[-1], bootstrap_counts[-2])[0, 1]) < 0.07


@pytest.mark.parametrize(
    ("max_features", "expected_count"),
    [(None, 100), (7, 7), (500, 100), (0.29, 29), (1.0, 100), (1, 1), ("sqrt", 10), ("log2", 6)],
)
def test_max_features_resolves_as_in_scikit_learn(max_features, expected_count):
    assert BaggingConfig(1, max_features, 0, 1, "nnls", 0, 0).compute_feature_count(100) == expected_count


def test_features_are_resampled_for_each_split():
    X, _, _ = generate_data()
    forest = ag.DGBFRegressor(200, 1, 2, max_features=2, random_state=0).fit(X, X[:, 0] + X.sum(axis=1) / 9)
    trees = forest.model_.forest
    roots = trees.tree_offsets[:-1]
    splits_on_best_feature = trees.feature[roots] == 0
    assert splits_on_best_feature.mean() == pytest.approx(2 / 5, abs=0.1)
    assert np.mean(trees.feature[roots[~splits_on_best_feature] + 1] == 0) == pytest.approx(2 / 5, abs=0.12)


@pytest.mark.parametrize("max_value_count", [2, 400])
def test_feature_sampling_skips_features_that_are_constant_in_the_node(max_value_count, bootstrap_counts):
    rng = np.random.default_rng(0)
    X = np.c_[np.eye(30)[rng.integers(0, 30, 5000)], rng.integers(0, max_value_count, 5000)]
    y = X @ np.arange(1.0, 32)
    settings = {
        "max_features": 1,
        "learning_rate": 1,
        "split_tolerance": 0,
        "continuous_binning_max_bins": 500,
    }
    forests = [ag.DGBFRegressor(1, 1, random_state=0, n_jobs=n, **settings).fit(X, y) for n in (1, 2)]
    np.testing.assert_allclose(
        forests[0].predict(X)[bootstrap_counts[0] > 0], y[bootstrap_counts[0] > 0], atol=1e-3
    )
    assert forests[0].artifact_bytes == forests[1].artifact_bytes


def test_default_accuracy_matches_a_random_forest():
    (X, y, _), (X_test, y_test, _) = generate_data(1500), generate_data(1500, seed=1)
    baseline_score = RandomForestRegressor(30, random_state=0).fit(X, y).score(X_test, y_test)
    assert ag.DGBFRegressor(random_state=0).fit(X, y).score(X_test, y_test) > baseline_score - 0.01


def test_split_tolerance_reduces_node_count_without_increasing_loss():
    (X, _, y), (X_test, _, y_test) = generate_data(), generate_data(seed=1)
    full, pruned = (
        ag.DGBFClassifier(random_state=0, **params).fit(X, y) for params in ({"split_tolerance": 0}, {})
    )
    assert len(pruned.model_.forest.feature) < 0.6 * len(full.model_.forest.feature)
    assert log_loss(y_test, pruned.predict_proba(X_test)) < 1.02 * log_loss(
        y_test, full.predict_proba(X_test)
    )


def test_target_outliers_do_not_degrade_other_rows():
    X, y, _ = generate_data()
    X[:10], y[:10] = -1, 1e6
    predicted = ag.DGBFRegressor(n_layers=3, learning_rate=1, random_state=0).fit(X, y).predict(X)
    assert r2_score(y[10:], predicted[10:]) > 0.9


def test_leaf_values_stay_bounded_as_hessians_vanish():
    X, _, labels = generate_data(n_classes=2)
    labels = np.where(np.arange(len(X)) % 100 == 0, 2, X[:, 0] > 12)
    forest = ag.DGBFMultiOutputModel(3, 40, learning_rate=1, random_state=0).fit(X, np.eye(3)[labels])
    assert np.abs(forest.model_.forest.value).max() == 5
    assert forest.predict(X).tolist() == labels.tolist()


def test_nnls_weights_handle_duplicate_and_uninformative_trees():
    rng = np.random.default_rng(0)
    (z, noise), h = rng.normal(size=(2, 50)), np.ones(50, np.float32)
    mixing_weights = compute_nnls_weights(np.array([z, z, noise]), -z, h)
    np.testing.assert_allclose([mixing_weights[:2].sum(), mixing_weights[2]], [1, 0], atol=1e-7)
    for uninformative in np.zeros((2, 50)), np.array([-z, -2 * z]):
        assert compute_nnls_weights(uninformative, -z, h).tolist() == [0.5, 0.5]
        assert compute_condition_number(uninformative) == np.inf


@pytest.mark.parametrize("forest_class", FORESTS)
def test_contributions_and_shap_values_sum_to_the_raw_score(forest_class):
    X, continuous_target, labels = generate_data()
    frame = create_mixed_frame(X)
    forest = forest_class(3, 3, random_state=0).fit(
        frame, select_target(forest_class, continuous_target, labels)
    )
    raw = forest.predict_raw(frame[:50])
    bias, per_class = forest.feature_contributions(frame[:50], per_class=True)
    assert per_class.shape == (50, 5, len(forest.prior_))
    np.testing.assert_allclose(bias + per_class.sum(axis=1), raw.reshape(50, -1), atol=1e-9)
    prior, summed = forest.feature_contributions(frame[:50])
    np.testing.assert_array_equal(prior, forest.prior_)
    np.testing.assert_allclose(summed, per_class.sum(axis=2))
    expected, values = forest.shap_values(frame[:50], include_expected_value=True)
    np.testing.assert_allclose(expected + values.sum(axis=1), raw, atol=1e-6)


def test_split_contribution_equals_the_change_in_node_mean(bootstrap_counts):
    X = np.random.default_rng(0).integers(0, 2, (200, 3)).astype(float)
    y = 10 * X[:, 2] + X[:, 0] * (1 + X[:, 2])
    forest = ag.DGBFRegressor(1, 1, learning_rate=1, split_tolerance=0, random_state=0).fit(X, y)
    bias, contributions = forest.feature_contributions(X, per_class=True)
    root_mean = np.average(y, weights=bootstrap_counts[0])
    child_means = np.array(
        [np.average(y, weights=bootstrap_counts[0] * (X[:, 2] == side)) for side in X[:, 2]]
    )
    assert bias == pytest.approx(root_mean)
    np.testing.assert_allclose(
        contributions[..., 0], np.c_[y - child_means, 0 * y, child_means - root_mean], atol=1e-5
    )


@pytest.mark.parametrize("forest_class", FORESTS)
def test_loaded_pickled_and_refitted_forests_predict_identically(forest_class, tmp_path):
    X, continuous_target, labels = generate_data()
    frame, y = create_mixed_frame(X), select_target(forest_class, continuous_target, labels)
    forest = forest_class(3, 3, max_features="sqrt", random_state=np.random.RandomState(0), n_jobs=1).fit(
        frame, y
    )
    forest.save_model(tmp_path / "forest.arrow")
    loaded = forest_class.load_model(tmp_path / "forest.arrow")
    for copy in loaded, pickle.loads(pickle.dumps(forest)), ag.load(tmp_path / "forest.arrow"):
        reordered = frame.select(reversed(frame.columns)).to_arrow()
        np.testing.assert_array_equal(copy.predict_raw(reordered), forest.predict_raw(frame))
    np.testing.assert_array_equal(loaded.weights_, forest.weights_)
    np.testing.assert_array_equal(*(model.graph_[2][0][1].predict(frame) for model in (loaded, forest)))
    for n_jobs in 2, 7, 30:
        assert clone(loaded).set_params(n_jobs=n_jobs).fit(frame, y).artifact_bytes == forest.artifact_bytes
    assert not np.allclose(clone(loaded).set_params(random_state=1).fit(frame, y).weights_, forest.weights_)


def test_evals_are_logged_by_name_and_drive_early_stopping():
    (X, _, labels), (X_test, _, test_labels) = generate_data(300), generate_data(300, seed=1)
    y, y_test = np.eye(3)[labels], np.eye(3)[test_labels]
    forest = ag.DGBFMultiOutputModel(3, 50, learning_rate=0.5, random_state=0)
    forest.fit(X, y, [ag.EarlyStopping(2)], [(X, y, "train"), (X_test, y_test, "held out")])
    assert list(forest.evals_result_) == ["train", "held out"]
    losses, n_layers = forest.evals_result_["held out"]["logloss"], len(forest.graph_)
    assert n_layers == np.argmin(losses) + 1 == len(losses) - 2 == len(forest.layer_condition_numbers_) < 20
    assert losses[n_layers - 1] == pytest.approx(
        log_loss(test_labels, forest.predict_proba(X_test)), rel=1e-5
    )
    training_loss = forest.evals_result_["train"]["logloss"][n_layers - 1]
    assert training_loss == pytest.approx(log_loss(labels, forest.predict_proba(X)), rel=1e-5)


@pytest.mark.parametrize("forest_class", FORESTS[1:])
def test_early_stopping_rounds_keep_the_best_layer(forest_class):
    frames = [
        create_mixed_frame(X).with_columns(y=select_target(forest_class, *targets), w=1 + X[:, 4])
        for X, *targets in (generate_data(300), generate_data(300, seed=1))
    ]
    forest = forest_class(3, 60, learning_rate=0.5, early_stopping_rounds=2, random_state=0)
    forest.fit(frames[0], "y", sample_weight="w", eval_set=(frames[1], "y"))
    (losses,) = forest.evals_result_["validation"].values()
    assert len(forest.weights_) == np.argmin(losses) + 1 == len(losses) - 2 < 30
    assert forest.feature_names_ == list("abcde")


def test_scheduler_sets_the_learning_rate_per_layer():
    X, y, _ = generate_data()
    scheduled = ag.DGBFRegressor(3, 3, random_state=0).fit(
        X, y, callbacks=[ag.LearningRateScheduler([0.3] * 3)]
    )
    fixed = ag.DGBFRegressor(3, 3, learning_rate=0.3, random_state=0).fit(X, y)
    np.testing.assert_array_equal(scheduled.predict(X), fixed.predict(X))
    zero_rate_forest = ag.DGBFClassifier(2, 2).fit(
        X, y > 0.5, callbacks=[ag.LearningRateScheduler([0.3, 0.0])]
    )
    assert [bool(layer[0][0].predict(X).any()) for layer in zero_rate_forest.graph_] == [True, False]


def test_weights_are_scale_invariant_and_zero_weight_drops_a_row():
    X, y, _ = generate_data()
    weight = np.random.default_rng(2).integers(0, 4, len(X)).astype(float)
    forest, is_kept = ag.DGBFRegressor(3, 3, hessian_reg=0.5, random_state=0), weight > 0
    expected = clone(forest).fit(X[is_kept], y[is_kept], sample_weight=weight[is_kept]).predict(X)
    for unit in 1, 2.0**-200, 2.0**200:
        np.testing.assert_allclose(forest.fit(X, y, sample_weight=weight * unit).predict(X), expected)


@pytest.mark.parametrize("forest_class", FORESTS[1:])
def test_fit_tolerates_near_zero_weights(forest_class):
    X, *targets = generate_data()
    y, weight = select_target(forest_class, *targets), np.exp(-np.maximum(np.arange(600.0) - 300, 0))
    forest = forest_class(hessian_reg=0.01, random_state=0).fit(X, y, sample_weight=weight)
    assert forest.score(X[:300], y[:300]) > 0.98


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_accuracy_is_invariant_to_target_scale(unit):
    (X, y, _), (X_test, y_test, _) = generate_data(), generate_data(seed=1)
    forest = ag.DGBFRegressor(random_state=0)
    scores = [r2_score(y_test, forest.fit(X, y * scale).predict(X_test) / scale) for scale in (1, unit)]
    assert scores[1] == pytest.approx(scores[0], abs=0.01)


def test_degenerate_inputs_predict_the_prior():
    X, y, labels = generate_data(50)
    np.testing.assert_allclose(ag.DGBFRegressor().fit(X, np.full(50, 3.0)).predict(X), 3)
    assert np.ptp(ag.DGBFRegressor().fit(X * 0, y).predict(X)) == 0
    unused = ag.DGBFMultiOutputModel(2, 2).fit(X, np.eye(4)[labels])
    assert unused.predict_proba(X)[:, 3].max() < 1e-6
    stop = type("Stop", (), {"before_training": lambda *_: True})()
    empty = ag.DGBFRegressor().fit(X, y, callbacks=[stop])
    assert empty.graph_ == empty.weights_ == []
    np.testing.assert_allclose(empty.predict(X), y.mean())


def test_one_hot_target_accepts_column_names():
    X, _, labels = generate_data()
    frame = create_mixed_frame(X).with_columns(label=labels).to_dummies("label")
    named = ag.DGBFMultiOutputModel(2, 2, random_state=0).fit(frame, frame.columns[5:])
    from_array = clone(named).fit(create_mixed_frame(X), np.eye(3, dtype=bool)[labels])
    np.testing.assert_array_equal(named.predict_proba(frame), from_array.predict_proba(frame))


@pytest.mark.parametrize(
    "y", [[0, 1, 0], [[1], [1], [1]], [[1, 1], [0, 1], [1, 0]], [[0.5, 0.5]] * 3, [[0, 0]] * 3]
)
def test_y_must_be_one_hot(y):
    with pytest.raises(ValueError, match="one-hot"):
        ag.DGBFMultiOutputModel().fit(np.eye(3), np.array(y))


@pytest.mark.parametrize(
    ("evals", "message"),
    [
        ([(np.eye(3), np.eye(3))], "triples"),
        ([(np.eye(3), np.eye(3), "a")] * 2, "must differ"),
        ([(np.eye(3), np.eye(3)[:, :2], "a")], "as many columns"),
        ([(np.eye(3), np.ones((3, 3)), "a")], "y in evals must be one-hot"),
    ],
)
def test_invalid_evals_are_rejected(evals, message):
    with pytest.raises(ValueError, match=message):
        ag.DGBFMultiOutputModel().fit(np.eye(3), np.eye(3), evals=evals)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_trees", 0),
        ("n_layers", 1.5),
        ("max_features", "all"),
        ("max_features", 1.5),
        ("min_weight_fraction_leaf", 0.6),
        ("subsample_min_frac", 0),
        ("weight_solver", "ridge"),
        ("hessian_reg", -1),
        ("random_state", "seed"),
        ("early_stopping_rounds", 3),
    ],
)
def test_invalid_parameter_errors_name_the_parameter(name, value):
    with pytest.raises(ValueError, match=name):
        ag.DGBFRegressor(**{name: value}).fit(np.eye(3), np.arange(3.0))


def test_unfitted_forest_has_default_params_and_a_complete_repr():
    forest = ag.DGBFMultiOutputModel(4)
    assert all(f"{name}={value!r}" in repr(forest) for name, value in forest.get_params().items())
    assert [
        (forest_class().n_trees, forest_class().n_layers, forest_class().learning_rate)
        for forest_class in FORESTS
    ] == [
        (10, 10, 0.1),
        (5, 20, 0.1),
        (20, 5, 0.8),
    ]
    with pytest.raises(NotFittedError):
        forest.predict_raw(np.eye(3))


@pytest.mark.parametrize(
    "forest", [ag.DGBFRegressor(3, 2, n_jobs=1), ag.DGBFClassifier(3, 4, n_jobs=1)], ids=str
)
def test_forest_passes_scikit_learn_checks(forest):
    reason = "repeating rows changes a bootstrap's draws, as in scikit-learn's own forests"
    expected = {f"check_sample_weight_equivalence_on_{layout}_data": reason for layout in ("dense", "sparse")}
    check_estimator(forest, expected_failed_checks=expected, on_skip=None)
