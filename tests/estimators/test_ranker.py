import pickle
from functools import partial

import numpy as np
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score

import arrowgbm as ag
from arrowgbm._kernels.gradients.ranking_loss import OBJECTIVES
from arrowgbm.evaluation import ndcg

SMALL_MODEL_PARAMS = {"training_policy": "manual", "n_estimators": 20, "max_depth": 3}
create_ranker, create_multi_label_ranker = (
    partial(ag.GBMRanker, **SMALL_MODEL_PARAMS),
    partial(ag.MultiLabelGBMRanker, **SMALL_MODEL_PARAMS),
)


def generate_queries(seed, n_rows=1200):
    """Return features, two relevance labels that depend on different columns, and shuffled query ids."""
    rng = np.random.default_rng(seed)
    X, group = rng.normal(size=(n_rows, 5)), rng.integers(n_rows // 20, size=n_rows)
    latent_scores = np.column_stack([X[:, 0] - X[:, 1], X[:, 2] + X[:, 0]]) + 0.5 * rng.normal(
        size=(n_rows, 2)
    )
    return X, np.digitize(latent_scores, [0, 1, 2]), group


X, RELEVANCE, GROUP = generate_queries(0)
X_TEST, RELEVANCE_TEST, GROUP_TEST = generate_queries(1)
Y, Y_TEST = RELEVANCE[:, 0], RELEVANCE_TEST[:, 0]
EVAL_ARGUMENTS = {"eval_set": (X_TEST, Y_TEST), "eval_group": GROUP_TEST}
FRAME = pl.DataFrame(X).with_columns(
    clicks=Y, sales=RELEVANCE[:, 1], query=np.char.add("q", GROUP.astype(str))
)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_each_objective_learns_and_logs_exact_ndcg(objective):
    model = create_ranker(ranking_objective=objective).fit(X, Y, group=GROUP, **EVAL_ARGUMENTS)
    assert model.score(X_TEST, Y_TEST, group=GROUP_TEST) > 0.9  # random scores give 0.67
    log = model.evals_result_
    assert log["train"]["ndcg"][-1] == pytest.approx(ndcg(Y, model.predict(X), group=GROUP))
    assert log["validation"]["ndcg"][-1] == pytest.approx(
        ndcg(Y_TEST, model.predict(X_TEST), group=GROUP_TEST)
    )


def test_single_pair_gets_the_newton_step():
    model = create_ranker(ranking_objective="rank:pairwise", n_estimators=1, learning_rate=1)
    assert_allclose(model.fit([[0], [1]], [0, 1], group=["a", "a"]).predict([[0], [1]]), [-2, 2])


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_between_query_differences_are_ignored(objective):
    """Relevance increases with x across queries, and decreases with x within each query."""
    group, within = np.repeat(np.arange(4), 30), np.tile([0, 1], 60)
    x = (2 * group + within)[:, None]
    scores = create_ranker(ranking_objective=objective).fit(x, 2 * group + 1 - within, group=group).predict(x)
    assert (scores[within == 0] > scores[within == 1]).all()


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize(("y", "group"), [(0 * Y, GROUP), (Y, np.arange(len(Y)))])
def test_queries_without_ordered_pairs_give_finite_scores(objective, y, group):
    scores = create_ranker(ranking_objective=objective).fit(X, y, group=group).predict(X)
    assert np.isfinite(scores).all()
    assert objective == "rank:xendcg" or np.ptp(scores) == 0  # its targets are noisy


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_group_accepts_a_string_or_categorical_column_name(dtype):
    frame = FRAME.drop("sales").cast({"query": dtype})
    model = create_ranker().fit(frame.lazy(), "clicks", group="query", eval_set=(frame, "clicks"))
    assert_array_equal(model.predict(frame), create_ranker().fit(X, Y, group=GROUP).predict(X))
    assert model.score(frame, "clicks", group="query") == pytest.approx(
        model.evals_result_["validation"]["ndcg"][-1]
    )


def test_model_is_invariant_to_query_interleaving():
    rows = np.argsort(GROUP, kind="stable")
    expected = create_ranker().fit(X, Y, group=GROUP).predict(X_TEST)
    assert_allclose(
        create_ranker().fit(X[rows], Y[rows], group=GROUP[rows]).predict(X_TEST), expected, atol=1e-6
    )


MODES = [
    {"boosting_mode": "goss"},
    {"boosting_mode": "dart"},
    {"training_mode": "morph"},
    {"leaf_solver": "dro"},
    {"leaf_model": "linear"},
    {"tree_growth": "leaf", "max_leaves": 5},
    {"row_subsample": 0.7, "col_subsample": 0.8},
    {"monotone_constraints": {1: 1}},  # opposite to the true effect
    {"interaction_constraints": [[0], [1, 2]]},
    {"neutralization": "per_round_gradient"},
    {"neutralization": "split_penalty", "factor_penalty": 0.1},
    {"lambdarank_truncation_level": 3},
]


@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize("labels", ["one", "independent", "joint"])
def test_each_mode_changes_scores_and_round_trips(mode, labels, tmp_path):
    create_estimator = (
        create_ranker if labels == "one" else partial(create_multi_label_ranker, multi_label_mode=labels)
    )
    y, y_test = (Y, Y_TEST) if labels == "one" else (RELEVANCE, RELEVANCE_TEST)
    exposures = {"factor_exposures": X[:, 3:]} if "neutralization" in mode else {}
    model = create_estimator(**mode).fit(X, y, group=GROUP, **exposures)
    scores = model.predict(X_TEST)
    assert model.score(X_TEST, y_test, group=GROUP_TEST) > 0.8
    assert not np.allclose(scores, create_estimator().fit(X, y, group=GROUP).predict(X_TEST))
    model.save_model(tmp_path / "model.mlrk")
    assert_array_equal(type(model).load_model(tmp_path / "model.mlrk").predict(X_TEST), scores)
    base, values = model.shap_values(X_TEST[:20], include_expected_value=True)
    assert_allclose(base + values.sum(axis=1), scores[:20], atol=1e-4)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_continued_fit_equals_a_single_fit_for_any_thread_count(objective):
    create_estimator = partial(create_ranker, ranking_objective=objective, row_subsample=0.8)
    first = create_estimator(n_estimators=8, n_jobs=1).fit(X, Y, group=GROUP)
    continued = create_estimator(n_estimators=12, n_jobs=3).fit(X, Y, group=GROUP, init_model=first)
    assert_array_equal(continued.predict(X_TEST), create_estimator().fit(X, Y, group=GROUP).predict(X_TEST))


def test_sample_weights_resolve_conflicting_queries():
    x, y, group = [[0], [1], [0], [1]], [0, 1, 1, 0], [0, 0, 1, 1]
    for weights, best in ([3, 3, 1, 1], 1), ([1, 1, 3, 3], 0):
        assert create_ranker().fit(x, y, group=group, sample_weight=weights).predict(x[:2]).argmax() == best


def test_offset_with_perfect_ranking_gives_near_zero_scores():
    model = create_ranker(lambda_l2=1.0).fit(X, Y, group=GROUP, offset=20.0 * Y)
    assert abs(model.predict(X, offset=np.zeros(len(Y)))).max() < 1e-6


def test_early_stopping_keeps_the_round_with_highest_ndcg():
    model = create_ranker(n_estimators=200, learning_rate=0.5, early_stopping_rounds=5)
    log = model.fit(X, Y, group=GROUP, **EVAL_ARGUMENTS, eval_metric="ndcg@5").evals_result_["validation"][
        "ndcg@5"
    ]
    assert len(log) == np.argmax(log) + 6 == model.n_estimators_ + 5
    assert model.score(X_TEST, Y_TEST, group=GROUP_TEST, k=5) == pytest.approx(max(log))


def test_custom_metric_receives_relevance_and_scores():
    model = create_ranker().fit(
        X, Y, group=GROUP, **EVAL_ARGUMENTS, eval_metric=lambda y, scores: ("dot", y @ scores, True)
    )
    assert model.evals_result_["validation"]["dot"][-1] == pytest.approx(Y_TEST @ model.predict(X_TEST))


def test_target_encoded_category_generalizes_to_new_queries():
    rng = np.random.default_rng(0)
    item = rng.integers(100, size=4000)
    frame = pl.DataFrame({"item": item.astype(str), "grade": item % 3, "query": np.arange(4000) // 10})
    model = create_ranker().fit(frame[:3000], "grade", group="query")
    assert model.score(frame[3000:], "grade", group="query") > 0.99


def test_default_policy_reaches_high_ndcg():
    assert ag.GBMRanker().fit(X, Y, group=GROUP).score(X_TEST, Y_TEST, group=GROUP_TEST) > 0.92


def test_cross_validation_routes_the_group_argument():
    folds = GroupKFold(3)
    expected = [
        create_ranker().fit(X[train], Y[train], group=GROUP[train]).score(X[test], Y[test], group=GROUP[test])
        for train, test in folds.split(X, Y, GROUP)
    ]
    with sklearn.config_context(enable_metadata_routing=True):
        scores = cross_val_score(create_ranker(), X, Y, cv=folds, params={"group": GROUP, "groups": GROUP})
        search = GridSearchCV(create_ranker(), {"max_depth": [3]}, cv=folds)
        search.fit(FRAME.drop("clicks", "sales"), Y, group="query", groups=GROUP)
    assert_allclose(scores, expected)
    assert search.best_score_ == pytest.approx(np.mean(expected))


def test_independent_labels_equal_separate_rankers():
    objectives = ["yetirank", "queryrmse"]
    scores = (
        create_multi_label_ranker(ranking_objective=objectives).fit(X, RELEVANCE, group=GROUP).predict(X_TEST)
    )
    for label, objective in enumerate(objectives):
        single_label_ranker = create_ranker(ranking_objective=objective).fit(
            X, RELEVANCE[:, label], group=GROUP
        )
        assert_allclose(scores[:, label], single_label_ranker.predict(X_TEST), atol=1e-6)


@pytest.mark.parametrize("objective", ["rank:ndcg", "queryrmse", ["rank:xendcg", "yetirank"]])
def test_joint_labels_share_one_tree_per_round(objective):
    model = create_multi_label_ranker(multi_label_mode="joint", ranking_objective=objective)
    model.fit(FRAME, ["clicks", "sales"], group="query", eval_set=(FRAME, ["clicks", "sales"]))
    assert model.model_.nodes()["tree"].n_unique() == 20
    score = model.score(FRAME, ["clicks", "sales"], group="query")
    assert 0.9 < score == pytest.approx(model.evals_result_["validation"]["ndcg"][-1])
    assert model.model_.transform(FRAME).columns[-2:] == ["prediction_clicks", "prediction_sales"]
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(FRAME), model.predict(FRAME))


@pytest.mark.parametrize("labels", [["a"], ["a", "b"]])
def test_predict_returns_one_column_per_ranking_label(labels):
    model = create_multi_label_ranker(ranking_labels=labels).fit(X, RELEVANCE[:, : len(labels)], group=GROUP)
    assert model.predict(X).shape == (len(X), len(labels))
    assert_array_equal(model.predict_from_artifact(model.artifact_bytes, X), model.predict(X))
    assert type(model).load_model(model.artifact_bytes).ranking_labels_ == labels


@pytest.mark.parametrize(
    ("model", "overrides", "message"),
    [
        (create_ranker(), {"group": None}, "needs group"),
        (create_ranker(), {"eval_set": (X, Y)}, "eval_group"),
        (create_ranker(), {"group": [20] * 60}, "group has 60"),
        (create_ranker(), {"group": [None, *GROUP[1:].tolist()]}, "group.*row 0"),
        (create_ranker(), {"y": Y - 1}, "negative grade -1"),
        (create_ranker(), {"y": RELEVANCE}, "MultiLabelGBMRanker"),
        (create_ranker(ranking_objective="quantile"), {}, "ranking_objective must be"),
        (create_ranker(neutralization="pre_target"), {"factor_exposures": X}, "pre_target.*objective"),
        (
            create_multi_label_ranker(ranking_objective=["yetirank"]),
            {"y": RELEVANCE},
            "ranking_objective has 1 entries",
        ),
        (create_multi_label_ranker(ranking_labels=["a"]), {"y": RELEVANCE}, "ranking_labels has 1 entries"),
        (create_multi_label_ranker(ranking_labels=["a", "a"]), {"y": RELEVANCE}, "must all differ"),
        (
            create_multi_label_ranker(ranking_labels={"a", "b"}),
            {"y": RELEVANCE},
            "ranking_labels must be a list",
        ),
        (
            create_multi_label_ranker(multi_strategy="multi_output_tree"),
            {},
            "multi_strategy.*multi_label_mode",
        ),
    ],
)
def test_fit_errors_name_the_cause(model, overrides, message):
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": X, "y": Y, "group": GROUP} | overrides)


def test_score_rejects_missing_group_and_wrong_label_count():
    model = create_ranker().fit(X, Y, group=GROUP)
    with pytest.raises(ValueError, match="score needs group"):
        model.score(X, Y)
    with pytest.raises(ValueError, match="y has 2 column"):
        model.score(X, RELEVANCE, group=GROUP)


def test_lambdarank_norm_improves_ndcg_on_long_queries():
    rng = np.random.default_rng(0)
    rows, group = rng.normal(size=(40_000, 10)), np.arange(40_000) // 100
    relevance = np.digitize(np.sin(rows @ rng.normal(size=(10, 6)) / 2).sum(axis=1), [0, 1, 2, 3])
    baseline, normalized = (
        ag.GBMRanker(training_policy="manual", n_estimators=40, lambdarank_norm=norm)
        .fit(rows[:20_000], relevance[:20_000], group=group[:20_000])
        .score(rows[20_000:], relevance[20_000:], group=group[20_000:], k=10)
        for norm in (False, True)
    )
    assert normalized > baseline + 0.01, (baseline, normalized)
