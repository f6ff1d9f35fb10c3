"""The metric history of a fit, and its best round."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from arrowgbm.boosting.metrics import Metric, MetricResult
from arrowgbm.objectives.base import Objective
from arrowgbm.tree.tree import ScoreUpdater, Tree

type EvalsLog = dict[str, dict[str, list[float]]]  # by dataset name, metric name and round


@dataclass(frozen=True)
class DatasetState:
    """One dataset's objective and current raw scores (outputs x rows)."""

    objective: Objective
    score_updater: ScoreUpdater
    scores: np.ndarray

    def add_trees(self, trees: Iterable[Tree], factor: float = 1) -> None:
        for tree in trees:
            self.score_updater.add(tree, factor * tree.weight, self.scores)


class MetricTracker:
    """Logs each round's metrics. The best round is that of the last metric on the last evaluation set."""

    def __init__(self, eval_names: Iterable[str], metrics: Sequence[Metric], min_improvement: float) -> None:
        self.evals_log: EvalsLog = {name: {} for name in ("train", *eval_names)}
        self.min_improvement = min_improvement
        self.best_iteration: int | None = None
        self.best_score: float | None = None
        self._metrics = metrics

    def record_round(self, round_index: int, datasets: Sequence[DatasetState], training_value: float) -> None:
        """Log the metrics of `datasets`. The first is the training set, with metric `training_value`."""
        for index, (log, dataset) in enumerate(zip(self.evals_log.values(), datasets, strict=True)):
            results = self.compute_metrics(dataset, None if index else training_value)
            for name, value in {result.name: result.value for result in results}.items():
                log.setdefault(name, []).append(value)
        if len(datasets) > 1:
            self.update_best(round_index, results[-1])

    def compute_metrics(
        self, dataset: DatasetState, training_value: float | None = None
    ) -> list[MetricResult]:
        """Return the objective's metric and, for an evaluation set, those of `eval_metric`.

        If the objective's loss is unknown, `eval_metric` replaces its metric on every dataset.
        """
        objective, scores = dataset.objective, dataset.scores
        if self._metrics and not objective.has_known_loss:
            return [metric(objective, scores) for metric in self._metrics]
        if training_value is None:
            value, metrics = objective.compute_metric_and_gradients(scores), self._metrics
        else:
            value, metrics = training_value, ()
        result = MetricResult(objective.metric, float(value), objective.higher_is_better)
        return [result, *(metric(objective, scores) for metric in metrics)]

    def update_best(self, round_index: int, result: MetricResult) -> None:
        best, score = self.best_score, result.value
        if (
            best is None
            or math.isnan(best)
            or (score - best if result.higher_is_better else best - score) > self.min_improvement
        ):
            self.best_iteration, self.best_score = round_index, score
