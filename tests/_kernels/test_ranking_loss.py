import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax

from arrowgbm._kernels.gradients.ranking_loss import OBJECTIVES, RankingQueries
from arrowgbm._kernels.runtime.counter_rng import generate_uniform
from arrowgbm._kernels.runtime.thread_pool import ThreadPool

SEED = 7


def generate_queries(sizes=(1, 2, 3, 7, 8, 9, 33, 128, 129, 300), score_scale=1.0):
    rng = np.random.default_rng(0)
    group = rng.permutation(np.repeat(np.arange(len(sizes)) * 3, sizes))
    return group, rng.integers(0, 5, len(group)).astype(float), score_scale * rng.normal(size=len(group))


def compute_gradients(
    objective,
    group,
    relevance,
    scores,
    truncation_level=32,
    weights=None,
    seed=SEED,
    n_threads=2,
    normalize=False,
):
    g, h = np.full((2, len(group)), np.nan, np.float32)
    RankingQueries(group, relevance, weights).compute_gradients(
        objective, scores, g, h, truncation_level, seed, ThreadPool(n_threads), normalize
    )
    return g, h


def compute_reference_pair_gradients(
    relevance, scores, truncation_level, by_ndcg, ranked_by=None, normalize=False
):
    rank = np.argsort(np.lexsort((relevance, -(scores if ranked_by is None else ranked_by))))
    gain, discount = 2**relevance - 1, 1 / np.log2(rank + 2)
    weight = 1.0 * (relevance[:, None] > relevance) * (np.minimum.outer(rank, rank) < truncation_level)
    if by_ndcg and weight.any():
        ideal = np.sort(gain) @ np.sort(discount)
        weight *= abs(np.subtract.outer(gain, gain) * np.subtract.outer(discount, discount)) / ideal
    if normalize:
        weight /= 0.01 + abs(np.subtract.outer(scores, scores))
    rho = expit(scores - scores[:, None])
    lambdas, hessians = rho * weight, rho * (1 - rho) * weight
    derivatives = np.array([lambdas.sum(0) - lambdas.sum(1), hessians.sum(0) + hessians.sum(1)])
    gradient_norm = abs(derivatives[0]).sum()
    return derivatives * (np.log2(1 + gradient_norm) / gradient_norm if normalize and gradient_norm else 1)


def apply_per_query(group, compute_reference):
    result = np.empty((2, len(group)))
    for query in np.unique(group):
        result[:, group == query] = compute_reference(group == query)
    return result


@pytest.mark.parametrize("objective", ["rank:pairwise", "rank:ndcg"])
@pytest.mark.parametrize("truncation_level", [1, 32, 1000])
@pytest.mark.parametrize("score_scale", [0, 1, 500])
@pytest.mark.parametrize("normalize", [False, True])
def test_pair_gradients_match_the_formula(objective, truncation_level, score_scale, normalize):
    group, relevance, scores = generate_queries(score_scale=score_scale)
    scores += 1e6
    expected = apply_per_query(
        group,
        lambda q: compute_reference_pair_gradients(
            relevance[q], scores[q], truncation_level, objective == "rank:ndcg", None, normalize
        ),
    )
    actual = compute_gradients(objective, group, relevance, scores, truncation_level, normalize=normalize)
    assert_allclose(actual, expected, rtol=1e-4, atol=2e-5)


def test_pairwise_weight_ignores_relevance_difference():
    g, _ = compute_gradients("rank:pairwise", np.zeros(3, int), np.array([0, 1e-12, 1e12]), np.zeros(3))
    assert_array_equal(g, [1, 0, -1])


def test_yetirank_averages_over_noisy_rankings():
    group, relevance, scores = generate_queries(sizes=[12])
    rng = np.random.default_rng(1)
    expected = [
        compute_reference_pair_gradients(relevance, scores, 5, True, scores + rng.logistic(size=12))
        for _ in range(3000)
    ]
    samples = [
        compute_gradients("yetirank", group, relevance, scores, truncation_level=5, seed=seed)
        for seed in range(1000)
    ]
    assert_allclose(np.mean(samples, axis=0), np.mean(expected, axis=0), atol=0.01)
    assert (
        abs(np.mean(samples, axis=0) - compute_reference_pair_gradients(relevance, scores, 5, True)).max()
        > 0.03
    )


def test_xendcg_is_the_cross_entropy_gradient():
    group, relevance, scores = generate_queries()
    targets = 2**relevance - generate_uniform(SEED, 0, len(group))

    def compute_reference(q):
        probability = softmax(scores[q])
        return probability - targets[q] / targets[q].sum(), probability * (1 - probability)

    assert_allclose(
        compute_gradients("rank:xendcg", group, relevance, scores),
        apply_per_query(group, compute_reference),
        atol=1e-6,
    )


def test_queryrmse_removes_the_weighted_mean_residual():
    group, relevance, scores = generate_queries()
    weights, residual = np.linspace(0.1, 3, len(group)), scores - relevance
    expected = apply_per_query(
        group,
        lambda q: (weights[q] * (residual[q] - np.average(residual[q], weights=weights[q])), weights[q]),
    )
    assert_allclose(
        compute_gradients("queryrmse", group, relevance, scores, weights=weights), expected, atol=1e-5
    )


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_threads_do_not_change_gradients(objective):
    data = generate_queries(sizes=[90] * 200 + [100_000])
    assert_array_equal(
        compute_gradients(objective, *data, n_threads=1), compute_gradients(objective, *data, n_threads=5)
    )


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_large_relevance_gives_finite_gradients(objective):
    group, relevance, scores = generate_queries()
    assert np.isfinite(compute_gradients(objective, group, relevance * 1000, scores)).all()


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_non_finite_scores_do_not_affect_other_queries(objective):
    group, relevance, scores = generate_queries()
    non_finite_scores, in_last_query = scores.copy(), group == group.max()
    non_finite_scores[in_last_query] = np.resize([np.nan, np.inf, 0, -np.inf], in_last_query.sum())
    expected, actual = (
        np.array(compute_gradients(objective, group, relevance, s)) for s in (scores, non_finite_scores)
    )
    assert_array_equal(actual[:, ~in_last_query], expected[:, ~in_last_query])
