"""Metrics of predicted classes and probabilities."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn import metrics

from arrowgbm.evaluation.arrays import compute_metric, convert_array


def accuracy(y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """Return the fraction of labels predicted exactly."""
    return compute_metric(metrics.accuracy_score, y_true, y_pred, sample_weight)


def log_loss(
    y_true: ArrayLike,
    y_prob: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
) -> float:
    """Return the cross-entropy.

    `y_prob` has one column per class or, for two classes, only the second class's probability.
    `labels` names the columns' classes, as a classifier's `classes_` does. It is needed only when
    `y_true` lacks a class and its labels are not the column indices.
    """
    columns, probabilities, n_classes = _encode_classes(y_true, y_prob, labels)
    return compute_metric(metrics.log_loss, columns, probabilities, sample_weight, labels=range(n_classes))


multiclass_log_loss = log_loss


def brier(
    y_true: ArrayLike,
    y_prob: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
) -> float:
    """Return the Brier score: at most 1 for two classes, and 2 for more. Arguments are as in `log_loss`."""
    columns, probabilities, n_classes = _encode_classes(y_true, y_prob, labels)
    return compute_metric(
        metrics.brier_score_loss, columns, probabilities, sample_weight, labels=range(n_classes)
    )


def auc(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
) -> float:
    """Return the area under the ROC curve, or its one-vs-rest mean. Arguments are as in `log_loss`."""
    return _average_over_classes(metrics.roc_auc_score, y_true, y_score, sample_weight, labels)


def average_precision(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
) -> float:
    """Return the average precision, or its one-vs-rest mean. Arguments are as in `log_loss`."""
    return _average_over_classes(metrics.average_precision_score, y_true, y_score, sample_weight, labels)


def _encode_classes(
    y_true: ArrayLike, y_prob: ArrayLike, labels: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return each row's class as a column index, `y_prob` as an array, and the number of classes."""
    targets, probabilities = convert_array(y_true, "y_true"), convert_array(y_prob, "y_prob")
    n_classes = max(probabilities.shape[1], 2) if probabilities.ndim == 2 else 2
    classes = np.unique(targets) if labels is None else np.asarray(labels)
    if labels is None and set(classes.tolist()) <= set(range(n_classes)):
        classes = np.arange(n_classes)
    if len(classes) != n_classes:
        raise ValueError(
            f"y_prob has {n_classes} classes but there are {len(classes)} labels; pass labels=model.classes_"
        )
    # scikit-learn would take the columns in sorted order, whatever the order of `labels`.
    column_by_label = {label: column for column, label in enumerate(classes.tolist())}
    present, codes = np.unique(targets.ravel(), return_inverse=True)
    if unknown := [label for label in present.tolist() if label not in column_by_label]:
        raise ValueError(f"y_true holds {unknown[0]!r}, which is not among labels")
    columns = np.array([column_by_label[label] for label in present.tolist()], dtype=np.int64)[codes]
    return columns, probabilities, n_classes


def _average_over_classes(
    metric: Callable[..., Any],
    y_true: ArrayLike,
    y_score: ArrayLike,
    sample_weight: ArrayLike | None,
    labels: ArrayLike | None,
) -> float:
    """Return `metric` for the second of two classes, or its mean over the classes that occur in `y_true`."""
    if len(np.unique(convert_array(y_true, "y_true"))) < 2:
        raise ValueError("y_true needs two classes, but has only one")
    columns, scores, n_classes = _encode_classes(y_true, y_score, labels)
    if n_classes == 2:
        return compute_metric(metric, columns, scores.reshape(len(scores), -1)[:, -1], sample_weight)
    values = [compute_metric(metric, columns == k, scores[:, k], sample_weight) for k in np.unique(columns)]
    return float(np.mean(values))
