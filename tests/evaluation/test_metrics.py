import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import ndcg_score

from arrowgbm import evaluation as ev

Y_TRUE, Y_PRED = [1.0, 2.0, 4.0], [2.0, 2.0, 1.0]


@pytest.mark.parametrize("container", [list, np.array, pl.Series, pd.Series, lambda x: pa.chunked_array([x])])
@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        (ev.rmse, (10 / 3) ** 0.5),
        (ev.mae, 4 / 3),
        (ev.r2_score, 1 - 10 / (14 / 3)),
        (ev.accuracy, 1 / 3),
        (ev.poisson_deviance, 2 * (np.log(0.5) + 1 + 4 * np.log(4) - 3) / 3),
        (ev.gamma_deviance, 2 * (np.log(2) - 0.5 - np.log(4) + 3) / 3),
        (ev.tweedie_deviance, 4 * ((1 - 2**0.5) ** 2 / 2**0.5 + 1) / 3),
        (ev.pearson_correlation, -5 / 28**0.5),
        (ev.rank_ic, -(0.75**0.5)),
    ],
)
def test_metric_matches_closed_form(metric, expected, container):
    assert metric(container(Y_TRUE), container(Y_PRED)) == pytest.approx(expected)


@pytest.mark.parametrize("metric", [ev.rmse, ev.mae, ev.r2_score, ev.accuracy, ev.poisson_deviance])
def test_integer_weight_equals_row_repetition(metric):
    weighted = metric(Y_TRUE, Y_PRED, sample_weight=pl.Series([1, 1, 2]))
    assert weighted == pytest.approx(metric([*Y_TRUE, Y_TRUE[-1]], [*Y_PRED, Y_PRED[-1]]))


def test_log_loss_maps_labels_to_columns():
    assert ev.log_loss([True, True], [0.5, 0.25]) == pytest.approx(1.5 * np.log(2))
    assert ev.log_loss(["no", "yes"], [0.5, 0.25]) == pytest.approx(1.5 * np.log(2))
    probabilities = [[0.5, 0.25, 0.25], [0.75, 0.125, 0.125]]
    assert ev.multiclass_log_loss([0, 2], probabilities) == pytest.approx(2 * np.log(2))
    assert ev.multiclass_log_loss(["c", "a"], probabilities, labels=["c", "b", "a"]) == pytest.approx(
        2 * np.log(2)
    )
    with pytest.raises(ValueError, match="pass labels="):
        ev.multiclass_log_loss(["c", "a"], probabilities)
    with pytest.raises(ValueError, match="'z', which is not among labels"):
        ev.multiclass_log_loss(["c", "z"], probabilities, labels=["a", "b", "c"])


@pytest.mark.parametrize("k", [None, 1, 10])
def test_ndcg_matches_scikit_learn_with_ties_and_shuffled_queries(k):
    rng = np.random.default_rng(0)
    group = rng.permutation(np.repeat(["a", "b", "c"], [9, 128, 700]))
    relevance, scores = rng.integers(0, 4, len(group)), rng.normal(size=len(group)).round(1)
    query_scores = [ndcg_score([2.0 ** relevance[group == q] - 1], [scores[group == q]], k=k) for q in "abc"]
    assert ev.ndcg(relevance, scores, group=group, k=k) == pytest.approx(np.mean(query_scores))
    weighted = ev.ndcg(relevance, scores, group=group, k=k, sample_weight=1 + 2 * (group == "a"))
    assert weighted == pytest.approx(np.average(query_scores, weights=[3, 1, 1]))


def test_ndcg_is_one_without_relevant_rows():
    assert ev.ndcg([0, 0, 1, 0], [1, 2, 1, 2], group=[5, 5, 6, 6], k=1) == 0.5


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"y_true": [1, -1, 0]}, "y_true is negative at row 1"),
        ({"y_pred": pl.Series([1, 2, None])}, "y_pred is missing or infinite at row 2"),
        ({"y_pred": [1, 2]}, "y_true has 3, y_pred has 2"),
        ({"y_pred": np.ones((3, 2))}, "y_pred must be one column"),
        ({"group": [3]}, "one query id per row"),
        ({"group": ["a", None, "b"]}, "group is missing at row 1"),
        ({"k": 0}, "k must be"),
        ({"sample_weight": [1, 1, -1]}, "sample_weight is negative at row 2"),
        ({"sample_weight": [0, 0, 0]}, "zero in every row"),
    ],
)
def test_ndcg_rejects_invalid_arguments(overrides, message):
    with pytest.raises(ValueError, match=message):
        ev.ndcg(**{"y_true": Y_TRUE, "y_pred": Y_PRED, "group": [0, 0, 0]} | overrides)


@pytest.mark.parametrize("metric", [ev.rmse, ev.accuracy, ev.auc, ev.gini])
def test_negative_weight_is_rejected(metric):
    with pytest.raises(ValueError, match="sample_weight is negative at row 1"):
        metric([0, 1, 1], [0, 1, 0], sample_weight=[2, -1, 2])


@pytest.mark.parametrize("metric", [ev.accuracy, ev.auc, ev.log_loss])
@pytest.mark.parametrize("labels", [pl.Series([True, False, None]), pd.Series(["a", "b", None])])
def test_null_label_is_reported_with_its_row(metric, labels):
    with pytest.raises(ValueError, match="y_true is missing at row 2"):
        metric(labels, [0, 1, 0])


def test_hit_rate():
    assert ev.hit_rate([1, -1, 0, 0], [2, 3, 0, 1]) == 0.5
    assert ev.hit_rate(Y_TRUE, Y_PRED, threshold=0.5) == 1
    assert ev.hit_rate(Y_TRUE, Y_PRED, threshold=3) == 2 / 3


def test_icir():
    assert ev.icir([0.1, 0.3]) == pytest.approx(2)
    assert np.isnan(ev.icir([0.1] * 3))
