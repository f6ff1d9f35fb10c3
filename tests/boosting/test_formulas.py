"""Compares fits with the reference implementation, and checks that each mode changes the scores."""

import numpy as np
import pytest

import arrowgbm as ag
from arrowgbm.boosting.sampling import RowSampler
from arrowgbm.objectives.pointwise import PointwiseObjective

from .reference import Reference

N_ROWS = 500
rng = np.random.default_rng(0)
X = rng.integers(0, 16, (N_ROWS, 4)).astype(float)  # few distinct values, so binning is lossless
SIGNAL = np.sin(X[:, 0] / 3) + (X[:, 1] - 8) * (X[:, 2] - 6) / 40 + (X[:, 3] > 14)
NOISY = SIGNAL + rng.standard_t(4, N_ROWS) / 2
TARGETS = {
    "poisson": rng.poisson(np.exp(SIGNAL / 2)),
    "gamma": rng.gamma(2, np.exp(SIGNAL / 2)),
    "tweedie": rng.gamma(2, np.exp(SIGNAL / 2)) * (rng.random(N_ROWS) < 0.6),
    "logistic": (NOISY > 0.5).astype(int),
    "softmax": np.digitize(NOISY, [-0.3, 0.8]),
}
WEIGHT = rng.uniform(0.3, 3, N_ROWS)  # also prevents ties between the quantile losses' gains
FACTORS = np.column_stack([(X[:, :2] - 7) / 4 + rng.normal(size=(N_ROWS, 2)), np.ones(N_ROWS)])
BASE = {"n_estimators": 5, "learning_rate": 0.5, "max_depth": 3, "lambda_l2": 1.5, "min_data_in_leaf": 8}
MORPH = {"training_mode": "morph", "morph_warmup_iters": 1}
PENALTY = {"neutralization": "split_penalty", "factor_penalty": 0.7}


def get_factors(params):
    return FACTORS if "neutralization" in params else None


def get_target(params, y):
    return TARGETS.get(params.get("objective"), NOISY) if y is None else y


def fit_estimator(params, y=None, weight=WEIGHT, **arguments):
    settings = BASE | params | {"training_policy": "manual"}
    is_classifier = settings.get("objective") in ("logistic", "softmax") and settings.pop("objective")
    estimator = (ag.GBMClassifier if is_classifier else ag.GBMRegressor)(**settings)
    y = get_target(params, y)
    return estimator.fit(X, y, sample_weight=weight, factor_exposures=get_factors(params), **arguments)


def fit_reference(params, y=None, weight=WEIGHT, **arguments):
    weight = np.ones(N_ROWS) if weight is None else weight
    y = get_target(params, y)
    return Reference(X, y, BASE | params, weight=weight, factors=get_factors(params), **arguments)


def predict_scores(estimator, offset=None):
    return estimator.model_.predict_raw(X, offset=offset).reshape(N_ROWS, -1)


def assert_scores_match(estimator, expected, offset=None):
    np.testing.assert_allclose(predict_scores(estimator, offset), expected.scores, atol=2e-5)


OBJECTIVES = [
    *({"objective": name} for name in ("squared_error", "absolute_error", "huber", *TARGETS)),
    {"objective": "tweedie", "tweedie_variance_power": 1.2},
    {"objective": "quantile", "quantile_alpha": 0.8},
    {"objective": "quantile", "quantile_alpha": [0.9, 0.2, 0.5]},
]


@pytest.mark.parametrize("params", OBJECTIVES, ids=str)
def test_objective(params):
    assert_scores_match(fit_estimator(params), fit_reference(params))


@pytest.mark.parametrize("name", ["squared_error", "huber", *TARGETS])
def test_objective_without_weights(name):
    assert_scores_match(
        fit_estimator({"objective": name}, weight=None), fit_reference({"objective": name}, weight=None)
    )


@pytest.mark.parametrize(
    "name", ["squared_error", "quantile", "huber", "poisson", "gamma", "tweedie", "logistic"]
)
def test_offset(name):
    params, offset = {"objective": name}, FACTORS[:, 0] / 3
    assert_scores_match(fit_estimator(params, offset=offset), fit_reference(params, offset=offset), offset)


@pytest.mark.parametrize("name", ["squared_error", "absolute_error", "huber", "gamma"])
def test_multiple_outputs(name):
    params, y = {"objective": name}, np.column_stack([TARGETS["gamma"], np.exp(NOISY / 4)])
    assert_scores_match(fit_estimator(params, y), fit_reference(params, y))


@pytest.mark.parametrize("objective", ["squared_error", "logistic", "softmax", "quantile"])
@pytest.mark.parametrize(
    ("base_params", "mode_params"),
    [
        ({}, {"feature_weights": [0.3, 1, 0, 2]}),
        ({}, {"interaction_constraints": [[0, 1], [2]]}),
        ({}, {"interaction_constraints": [[0, 1], [0, 2], [2, 3]]}),
        ({}, {"lr_schedule": "warmup_cosine"}),
        ({"lr_schedule": "warmup_cosine"}, {"lr_warmup_frac": 0.45}),
        ({}, {"leaf_model": "linear"}),
        ({}, {"leaf_solver": "dro", "dro_radius": 0.8}),
        ({"leaf_solver": "dro", "dro_radius": 0.5}, {"lambda_l1": 2.0}),
        ({}, {"neutralization": "per_round_gradient"}),
        ({"neutralization": "per_round_gradient"}, {"factor_neutralization_lambda": 900}),
        ({"neutralization": "split_penalty"}, {"factor_penalty": 0.7}),
        ({}, MORPH),
        (MORPH, {"morph_rate": 0.6}),
        (MORPH, {"depth_penalty_base": 0.5}),
        (MORPH, {"leaf_model": "linear"}),
        (MORPH | {"leaf_solver": "dro", "dro_radius": 0.5, "feature_weights": [1, 0.5, 1, 1]}, PENALTY),
    ],
    ids=str,
)
def test_mode(objective, base_params, mode_params):
    base_params = base_params | {"objective": objective}
    estimator = fit_estimator(base_params | mode_params)
    assert_scores_match(estimator, fit_reference(base_params | mode_params))
    assert np.abs(predict_scores(estimator) - predict_scores(fit_estimator(base_params))).max() > 1e-3


@pytest.mark.parametrize(
    "change",
    [
        {"info_score_weight": 0.2},
        {"evolution_pressure": 1},
        {"balance_penalty": False},
        {"morph_warmup_iters": 6},
    ],
    ids=str,
)
def test_morph_gain_parameters(change):
    params = MORPH | {"objective": "logistic", "info_score_weight": 0.7, "n_estimators": 8}
    estimator = fit_estimator(params | change)
    assert_scores_match(estimator, fit_reference(params | change))
    assert np.abs(predict_scores(estimator) - predict_scores(fit_estimator(params))).max() > 1e-3


@pytest.mark.parametrize("weight", [WEIGHT, None], ids=["weighted", "unweighted"])
def test_pre_target(weight):
    params = {"neutralization": "pre_target"}
    estimator = fit_estimator(params, weight=weight)
    assert_scores_match(estimator, fit_reference(params, weight=weight))
    assert np.abs(predict_scores(estimator) - predict_scores(fit_estimator({}, weight=weight))).max() > 0.1


@pytest.mark.parametrize(
    "no_op_params", [{"leaf_solver": "dro", "dro_radius": 0}, {"training_mode": "manual"}], ids=str
)
def test_no_op_parameters_leave_scores_unchanged(no_op_params):
    np.testing.assert_array_equal(
        predict_scores(fit_estimator(no_op_params)), predict_scores(fit_estimator({}))
    )


@pytest.fixture
def multipliers(monkeypatch):
    """Record each round's row multipliers. A kernel that fits whole rounds would hide them."""
    monkeypatch.setattr(PointwiseObjective, "has_loss_kernels", False)
    recorded, sample_rows = [], RowSampler.sample_rows

    def record_multiplier(*arguments):
        recorded.append(sample_rows(*arguments).copy())
        return recorded[-1]

    monkeypatch.setattr(RowSampler, "sample_rows", record_multiplier)
    return recorded


@pytest.mark.parametrize(
    "params",
    [{}, {"objective": "softmax"}, {"objective": "huber"}, {"neutralization": "per_round_gradient"}, MORPH],
    ids=str,
)
def test_goss(params, multipliers):
    params = params | {"boosting_mode": "goss", "goss_top_rate": 0.301, "goss_other_rate": 0.401}
    params |= {"max_depth": 2, "row_subsample": 0.1}
    n_top, n_other = 151, 201

    def check_multiplier(t, gradients):
        sorted_multiplier = multipliers[t][np.argsort(-np.abs(gradients).sum(1))]
        assert (sorted_multiplier[:n_top] == 1).all()
        np.testing.assert_allclose(
            sorted_multiplier[n_top:][sorted_multiplier[n_top:] > 0], [(N_ROWS - n_top) / n_other] * n_other
        )
        return multipliers[t].astype(float)

    estimator = fit_estimator(params)
    assert_scores_match(estimator, fit_reference(params, sample_rows=check_multiplier))
    assert [entry["n_active_rows"] for entry in estimator.diagnostics_per_round_] == [n_top + n_other] * 5


@pytest.mark.parametrize("params", [{}, {"objective": "quantile"}, {"leaf_model": "linear"}], ids=str)
def test_out_of_bag_rows_are_scored_and_used_for_leaf_refit(params, multipliers):
    params = params | {"row_subsample": 0.8, "max_depth": 2}
    assert_scores_match(fit_estimator(params), fit_reference(params, sample_rows=lambda t, _: multipliers[t]))
    assert np.mean(multipliers) == pytest.approx(0.8, abs=0.03)


class DropRecorder:
    """Infers the rounds that DART dropped from the tree weights that changed."""

    def __init__(self):
        self.rounds, self.weights = [], [[]]

    def after_iteration(self, model, epoch, evals_log):
        self.weights.append([trees[0].weight for trees in model.rounds])
        self.rounds.append(np.flatnonzero(np.not_equal(self.weights[-1][:-1], self.weights[-2])).tolist())


@pytest.mark.parametrize("normalize", ["tree", "forest"])
@pytest.mark.parametrize(
    "params",
    [
        {"dart_sample_type": "weighted"},
        {"objective": "softmax"},
        {"objective": "quantile"},
        {"leaf_model": "linear"},
    ],
    ids=str,
)
def test_dart(normalize, params):
    params = params | {"boosting_mode": "dart", "dart_drop_rate": 0.5, "dart_normalize_type": normalize}
    params |= {"n_estimators": 7}
    estimator = fit_estimator(params, callbacks=[recorder := DropRecorder()])
    expected = fit_reference(params, dropped_rounds=recorder.rounds)
    assert max(map(len, recorder.rounds)) >= 2
    assert_scores_match(estimator, expected)
    saved = ag.load(estimator.artifact_bytes).forest.tree_weight
    np.testing.assert_allclose(saved.reshape(7, -1)[:, 0], expected.tree_weights)


@pytest.mark.parametrize("sample_type", ["uniform", "weighted"])
def test_dart_drop_probability(sample_type):
    params = {"boosting_mode": "dart", "dart_sample_type": sample_type, "dart_drop_rate": 0.04}
    fit_estimator(params | {"n_estimators": 300, "max_depth": 1}, callbacks=[recorder := DropRecorder()])
    relative = np.concatenate([weights / np.mean(weights) for weights in recorder.weights[1:-1]])
    dropped = np.concatenate([np.isin(range(t), indices) for t, indices in enumerate(recorder.rounds)])
    probability = 0.04 * (relative if sample_type == "weighted" else np.ones_like(relative))
    for mask in relative < 0.8, relative > 1.2:
        assert dropped[mask].sum() == pytest.approx(probability[mask].sum(), rel=0.15)


def test_dart_respects_max_drop():
    params = {"boosting_mode": "dart", "dart_drop_rate": 0.9, "dart_max_drop": 3, "n_estimators": 40}
    fit_estimator(params, callbacks=[recorder := DropRecorder()])
    assert {*map(len, recorder.rounds[10:])} == {3}
    assert max(map(max, recorder.rounds[10:])) > 25  # the limit does not favor the earliest rounds


@pytest.mark.parametrize(
    "params", [{}, {"objective": "softmax"}, {"neutralization": "per_round_gradient"}], ids=str
)
def test_diagnostics(params):
    expected = fit_reference(params)
    for diagnostics, g, h in zip(
        fit_estimator(params).diagnostics_per_round_, expected.gradients, expected.hessians, strict=True
    ):
        assert diagnostics["gradient_l2_norm"] == pytest.approx(np.linalg.norm(g), rel=1e-5)
        assert diagnostics["gradient_variance"] == pytest.approx(g.var(), rel=1e-5)
        assert diagnostics["hessian_l2_norm"] == pytest.approx(np.linalg.norm(h), rel=1e-5)
        assert (diagnostics["n_active_rows"], diagnostics["n_active_features"]) == (N_ROWS, 4)
        assert (diagnostics["neutralization_effectiveness"] is None) == ("neutralization" not in params)


def test_projection_diagnostics():
    params = {"neutralization": "per_round_gradient"}
    before, after = (np.linalg.norm(fit_reference(case).gradients[0]) for case in ({}, params))
    diagnostics = fit_estimator(params).diagnostics_per_round_[0]
    assert diagnostics["original_gradient_l2_norm"] == pytest.approx(before, rel=1e-5)
    assert diagnostics["projected_gradient_l2_norm"] == pytest.approx(after, rel=1e-5)
    assert diagnostics["neutralization_effectiveness"] == pytest.approx(1 - after / before, rel=1e-4)


def test_node_statistics():
    params = {"objective": "logistic", "store_node_stats": True}
    expected, nodes = fit_reference(params), ag.load(fit_estimator(params).artifact_bytes).nodes()
    for t, (g, h) in enumerate(zip(expected.gradients, expected.hessians, strict=True)):
        root, left = nodes.filter(tree=t).head(2).iter_rows(named=True)
        rows = X[:, int(root["feature"][1:])] <= root["threshold"]
        assert (root["rows"], left["rows"]) == (N_ROWS, rows.sum())
        assert [left["gradient"], left["hessian"]] == pytest.approx([g[rows].sum(), h[rows].sum()], rel=1e-4)
        score = [g[mask].sum() ** 2 / (h[mask].sum() + 1.5) for mask in (rows, ~rows, slice(None))]
        assert root["gain"] == pytest.approx(score[0] + score[1] - score[2], rel=1e-3)
    assert "gradient" not in fit_estimator({}).model_.nodes().columns
