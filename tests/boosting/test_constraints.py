"""Constraints hold for the whole model, including on unseen rows."""

import numpy as np
import polars as pl
import pytest
lazy import lightgbm

import arrowgbm as ag

rng = np.random.default_rng(0)
X = rng.normal(size=(1500, 4))
Y = X[:, 0] + np.sin(4 * X[:, 0]) - X[:, 1] * (1 + X[:, 2]) + X[:, 2] * X[:, 3] + rng.normal(size=1500)
X[rng.random(X.shape) < 0.05] = np.nan


def create_regressor(**params):
    return ag.GBMRegressor(**{"training_policy": "manual", "n_estimators": 15, "learning_rate": 0.3} | params)


def compute_prediction_steps(estimator, feature):
    rows = np.repeat(X[:40, None], 120, axis=1)
    rows[:, :, feature] = np.r_[-np.inf, np.linspace(-4, 4, 118), np.inf]
    return np.diff(estimator.predict(rows.reshape(-1, 4)).reshape(40, 120, -1), axis=1)


@pytest.mark.parametrize(
    "mode",
    [
        {},
        {"tree_growth": "leaf", "max_depth": None, "path_smoothing": 20},
        {"objective": "quantile", "quantile_alpha": [0.9, 0.5]},
        {"objective": "huber"},
        {"training_mode": "morph", "depth_penalty_base": 0.3},
        {"boosting_mode": "dart", "dart_drop_rate": 0.4},
        {"boosting_mode": "goss", "leaf_solver": "dro", "dro_radius": 1},
    ],
    ids=str,
)
def test_predictions_satisfy_monotone_constraints(mode):
    unconstrained, constrained = (
        create_regressor(**mode, monotone_constraints=constraints).fit(X, Y)
        for constraints in (None, [1, -1, 0, 0])
    )
    for feature, direction in enumerate([1, -1]):
        assert (direction * compute_prediction_steps(unconstrained, feature)).min() < -0.01
        steps = direction * compute_prediction_steps(constrained, feature)
        assert steps.min() >= 0 and steps.sum(axis=1).mean() > 0.3
    assert compute_prediction_steps(constrained, 2).min() < 0 < compute_prediction_steps(constrained, 2).max()


def test_monotone_fit_matches_lightgbm_rmse():
    params = {"n_estimators": 40, "learning_rate": 0.2, "max_depth": 4, "monotone_constraints": [1, -1, 0, 0]}
    estimators = (
        create_regressor(**params),
        lightgbm.LGBMRegressor(**params, min_child_samples=1, n_jobs=1, verbose=-1),
    )
    arrowgbm_rmse, lightgbm_rmse = (
        ag.evaluation.rmse(Y[1000:], estimator.fit(X[:1000], Y[:1000]).predict(X[1000:]))
        for estimator in estimators
    )
    assert arrowgbm_rmse < 1.02 * lightgbm_rmse


def iterate_path_features(model):
    for (_,), tree in model.nodes().group_by("tree"):
        ancestor_features = {0: frozenset()}
        for node, feature, left, right in tree.select("node", "feature", "left", "right").iter_rows():
            if feature is None:
                yield ancestor_features[node]
            else:
                ancestor_features[left] = ancestor_features[right] = ancestor_features[node] | {feature}


def test_paths_satisfy_overlapping_interaction_constraints():
    features = rng.normal(size=(600, 72))
    y = features[:, 60:].prod(axis=1, where=np.arange(12) % 5 == 0) + features[:, 60:].sum(axis=1)
    groups = [{f"f{index}", f"f{index + 1}"} for index in range(70)]  # f71 is unconstrained

    def is_allowed(path):
        return any(path - {"f71"} <= group for group in groups)

    constrained = [
        *iterate_path_features(
            create_regressor(max_depth=4, interaction_constraints=groups).fit(features, y).model_
        )
    ]
    assert all(map(is_allowed, constrained)) and {"f68", "f69", "f71"} in constrained
    assert not all(
        map(is_allowed, iterate_path_features(create_regressor(max_depth=4).fit(features, y).model_))
    )


def test_constraints_apply_to_all_features_of_an_input_column():
    shop, embedding = rng.integers(50, size=1500), rng.normal(size=(1500, 2))
    y = Y + 3 * (shop % 2) + embedding.sum(axis=1)
    frame = pl.DataFrame({"y": y, "shop": shop.astype(str), "vector": embedding, "a": X[:, 0], "b": X[:, 1]})
    zero_weighted = create_regressor(feature_weights={"shop": 0, "vector": 0}, categorical_extras=True).fit(
        frame, "y"
    )
    assert set().union(*iterate_path_features(zero_weighted.model_)) == {"a", "b"}
    separated = create_regressor(
        interaction_constraints=[["shop"], ["vector"], ["a", "b"]], categorical_extras=True
    )
    path_initials = {
        frozenset(name[0] for name in path)
        for path in iterate_path_features(separated.fit(frame, "y").model_)
    }
    assert (
        {frozenset("s"), frozenset("v"), frozenset("ab")}
        <= path_initials
        <= {*map(frozenset, ["s", "v", "a", "b", "ab"])}
    )
