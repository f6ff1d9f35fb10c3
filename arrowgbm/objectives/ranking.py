"""Learning-to-rank objectives."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from arrowgbm._kernels.gradients.ranking_loss import RankingQueries
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.objectives.base import MAX_LOG_STEP, Objective


class RankingObjective(Objective):
    """Applies the ranking loss `names[i]` to column i of the relevance labels. The metric is mean NDCG."""

    metric, higher_is_better = "ndcg", True
    is_ranking = True

    def __init__(
        self,
        data: Dataset,
        thread_pool: ThreadPool,
        names: Sequence[str],
        truncation_level: int,
        normalize: bool,
    ) -> None:
        super().__init__(data, thread_pool)
        if data.group is None:
            raise ValueError("ranking needs group, one query id per row, and eval_group with an eval_set")
        if (min_relevance := data.target.min()) < 0:
            raise ValueError(f"y holds the negative grade {min_relevance:g}; relevance grades must be >= 0")
        self._names, self._truncation_level, self._group = names, truncation_level, data.group
        self._normalize = normalize
        is_regression = np.equal(names, "queryrmse")  # the other losses' scores are log-odds
        self.has_constant_hessian = bool(is_regression.all())
        if not self.has_constant_hessian:
            self.max_step = float(self.targets[is_regression].max(initial=MAX_LOG_STEP))

    @cached_property
    def _queries(self) -> list[RankingQueries]:
        return [RankingQueries(self._group, relevance, self.data.weight) for relevance in self.targets]

    def compute_metric_and_gradients(
        self,
        scores: np.ndarray,
        gradients: np.ndarray | None = None,
        hessians: np.ndarray | None = None,
        seed: int = 0,
    ) -> float:
        if gradients is None:
            return self.compute_ndcg(scores, None)
        total_ndcg = 0.0
        for output, (name, queries) in enumerate(zip(self._names, self._queries, strict=True)):
            output_hessians = np.empty_like(gradients[output]) if hessians is None else hessians[output]
            total_ndcg += queries.compute_gradients(
                name,
                scores[output],
                gradients[output],
                output_hessians,
                self._truncation_level,
                seed,
                self.thread_pool,
                self._normalize,
            )
        return total_ndcg / len(self._names)

    def compute_ndcg(self, scores: np.ndarray, cutoff: int | None) -> float:
        return sum(
            queries.compute_ndcg(output_scores, cutoff, self.thread_pool)
            for queries, output_scores in zip(self._queries, scores, strict=True)
        ) / len(scores)

    def compute_encoding_targets(self, base_score: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the relevance labels. Offsets are ignored, because they are on a different scale."""
        return iter(self.targets)
