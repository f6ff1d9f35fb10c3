"""Metrics of the order and the sign of predictions."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from arrowgbm._kernels.gradients.ranking_loss import RankingQueries
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.evaluation.arrays import validate_vectors, validate_weighted_vectors
from arrowgbm.params.declaration import NONE, integer
from arrowgbm.runtime.threads import get_thread_count
from arrowgbm.tables.factorization import factorize_values


def ndcg(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    group: ArrayLike,
    k: int | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the mean NDCG of the top `k` rows (None for all) of each query, with gain 2^relevance - 1.

    `group` holds one query id per row. A query with no relevant rows scores 1. Ties are averaged over
    their permutations. A query's weight is the mean of its rows' weights.
    """
    (integer(1) | NONE).check("k", k)
    relevance, scores, weights = validate_weighted_vectors(y_true, y_pred, sample_weight)
    if relevance.min() < 0:
        raise ValueError(f"y_true is negative at row {np.argmax(relevance < 0)}")
    query_ids = factorize_values(group, "group")
    if len(query_ids) != len(relevance):
        raise ValueError(
            f"group has {len(query_ids)} ids for {len(relevance)} rows; pass one query id per row"
        )
    queries = RankingQueries(query_ids, relevance, weights)
    return queries.compute_ndcg(scores, k, ThreadPool(get_thread_count(None)))


def gini(y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """Return the normalized Gini coefficient: 1 if `y_pred` orders the rows as `y_true` does, 0 if at random.

    It is 2 * AUC - 1 for labels of 0 and 1, and NaN for a constant `y_true`. Tied rows share their rank.
    """
    targets, predictions, weights = validate_weighted_vectors(y_true, y_pred, sample_weight)
    if not np.ptp(targets[weights > 0]):
        return np.nan
    centered = weights * (targets - np.average(targets, weights=weights))
    actual, best = (centered @ compute_quantile_ranks(values, weights) for values in (predictions, targets))
    return float(actual / best)


def pearson_correlation(y_true: ArrayLike, y_pred: ArrayLike) -> float:
    """Return Pearson's correlation; NaN, with a warning, if either side is constant."""
    return float(stats.pearsonr(*validate_vectors(y_true=y_true, y_pred=y_pred)).statistic)


def rank_ic(y_true: ArrayLike, y_pred: ArrayLike) -> float:
    """Return the rank information coefficient, Spearman's correlation; NaN if either side is constant."""
    return float(stats.spearmanr(*validate_vectors(y_true=y_true, y_pred=y_pred)).statistic)


def hit_rate(y_true: ArrayLike, y_pred: ArrayLike, *, threshold: float = 0.0) -> float:
    """Return the fraction of rows where both values are above, both below or both equal to `threshold`."""
    targets, predictions = validate_vectors(y_true=y_true, y_pred=y_pred)
    return float(np.mean(np.sign(targets - threshold) == np.sign(predictions - threshold)))


def icir(ic_values: ArrayLike) -> float:
    """Return the mean of `ic_values` divided by their standard deviation; NaN if they are constant."""
    (values,) = validate_vectors(ic_values=ic_values)
    return float(values.mean() / values.std()) if np.ptp(values) else np.nan


def compute_quantile_ranks(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the fraction of the weight below each value, counting half of its ties."""
    _, inverse = np.unique(values, return_inverse=True)
    totals = np.bincount(inverse, weights)
    return ((totals.cumsum() - totals / 2) / totals.sum())[inverse]
