"""The metrics that `eval_metric` accepts: built-in names and user functions."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from arrowgbm import evaluation
from arrowgbm.objectives.base import Objective
from arrowgbm.params.spellings import suggest_value

_REGRESSION_METRICS = (
    "rmse",
    "mae",
    "r2_score",
    "poisson_deviance",
    "gamma_deviance",
    "tweedie_deviance",
    "pinball",
    "gini",
    "mape",
)
_UNWEIGHTED_METRICS = ("pearson_correlation", "rank_ic", "hit_rate")
_PROBABILITY_METRICS = ("auc", "average_precision", "brier")
_CLASSIFICATION_METRICS = ("accuracy", "gini", "log_loss", "multiclass_log_loss", *_PROBABILITY_METRICS)
_HIGHER_IS_BETTER = (
    "concordance",
    "r2_score",
    "accuracy",
    "auc",
    "average_precision",
    "gini",
    "ndcg",
    *_UNWEIGHTED_METRICS,
)


class MetricResult(NamedTuple):
    name: str
    value: float
    higher_is_better: bool


type Metric = Callable[[Objective, np.ndarray], MetricResult]  # takes raw scores, outputs x rows


def create_metrics(eval_metric: Any, objective: Objective) -> list[Metric]:
    """Validate `eval_metric` against the objective's dataset, and return a Metric for each entry."""
    if eval_metric is None:
        return []
    is_regression = objective.data.metadata.classes is None
    names = {*(_REGRESSION_METRICS + _UNWEIGHTED_METRICS if is_regression else _CLASSIFICATION_METRICS)}
    if objective.data.event is not None:
        names = {"concordance"}
    names.add(objective.metric)
    if objective.data.group is not None:
        names |= {"ndcg", "ndcg@k"}
    metrics: list[Metric] = []
    for item in eval_metric if isinstance(eval_metric, list | tuple) else [eval_metric]:
        if callable(item):
            metrics.append(partial(_compute_custom_metric, item))
        elif (
            isinstance(item, str)
            and item != "ndcg@k"
            and ("ndcg@k" if _parse_cutoff(item) else item) in names
        ):
            metrics.append(partial(_compute_builtin_metric, item))
        else:
            advice = suggest_value("eval_metric", item)
            raise ValueError(
                f"eval_metric must be a function or one of {sorted(names)}, not {item!r}{advice}"
            )
    return metrics


def _parse_cutoff(name: str) -> int | None:
    digits = name.removeprefix("ndcg@")
    return int(digits) if digits != name and digits.isdecimal() else None


def _compute_custom_metric(
    function: Callable[..., Any], objective: Objective, scores: np.ndarray
) -> MetricResult:
    target, classes = objective.data.target, objective.data.metadata.classes
    result = function(
        target.copy() if classes is None else classes[target], objective.compute_predictions(scores)
    )
    if not isinstance(result, tuple | list) or len(result) != 3:
        raise ValueError(
            f"an eval_metric function must return (name, value, higher_is_better), not {result!r}"
        )
    return MetricResult(str(result[0]), float(result[1]), bool(result[2]))


def _compute_builtin_metric(name: str, objective: Objective, scores: np.ndarray) -> MetricResult:
    if objective.metric in (name, f"{name}_loss") or name.endswith("log_loss"):  # pinball at its quantiles
        return MetricResult(name, objective.compute_metric_and_gradients(scores), objective.higher_is_better)
    if objective.is_ranking and name.startswith("ndcg"):  # reuses the objective's sort by query
        return MetricResult(name, objective.compute_ndcg(scores, _parse_cutoff(name)), True)
    try:
        value = _evaluate_predictions(name, objective, scores)
    except ValueError as error:
        raise ValueError(f"eval_metric={name!r} cannot be computed on this dataset: {error}") from error
    return MetricResult(name, float(value), name.partition("@")[0] in _HIGHER_IS_BETTER)


def _evaluate_predictions(name: str, objective: Objective, scores: np.ndarray) -> Any:
    data, function = objective.data, getattr(evaluation, name.partition("@")[0])
    if name not in _UNWEIGHTED_METRICS:
        function = partial(function, sample_weight=data.weight)
    if name == "concordance":
        return function(data.target, objective.compute_risk(scores), event=data.event)
    predictions = objective.compute_predictions(scores)
    if name == "accuracy":
        labels = predictions > 0.5 if predictions.ndim == 1 else predictions.argmax(axis=1)
        return np.average(labels == data.target, weights=data.weight)
    if name in _PROBABILITY_METRICS:
        return function(data.target, predictions)
    if name == "gini" and data.metadata.classes is not None:
        return 2 * evaluation.auc(data.target, predictions, sample_weight=data.weight) - 1
    if name.startswith("ndcg"):
        function = partial(function, group=data.group, k=_parse_cutoff(name))
    values = [*map(function, objective.targets, predictions.reshape(data.n_rows, -1).T, strict=True)]
    return np.mean(np.square(values)) ** 0.5 if name == "rmse" else np.mean(values)
