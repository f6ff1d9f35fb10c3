"""Squared error and the robust regression losses: quantile, absolute error and Huber."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from arrowgbm._kernels.gradients.pointwise_loss import Loss
from arrowgbm._kernels.gradients.weighted_quantile import ResidualQuantiles
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.objectives.pointwise import PointwiseObjective

HUBER_QUANTILE = 0.9  # delta is this quantile of the absolute residuals


class SquaredError(PointwiseObjective):
    loss, metric = Loss.SQUARED, "rmse"
    has_constant_hessian = True
    has_independent_outputs = True
    supports_distributed = True
    supports_target_neutralization = True

    def compute_base_score(self) -> np.ndarray:
        targets = self.targets if self.offsets is None else self.targets - self.offsets
        return np.array([self.compute_mean(y) for y in targets])

    def to_metric(self, mean_loss: float) -> float:
        return float(mean_loss**0.5)


class _LeafRenewalObjective(PointwiseObjective):
    """A loss whose gradient does not determine the step size, so leaf values come from the residuals."""

    has_constant_hessian = True
    has_independent_outputs = True
    renews_leaf_values = True

    @cached_property
    def _residual_quantiles(self) -> list[ResidualQuantiles]:
        return [ResidualQuantiles(target, self.data.weight, self.thread_pool) for target in self.targets]

    def _renew_base_score(self, base_score: np.ndarray) -> np.ndarray:
        """Return `base_score` plus the renewed value of a single leaf that holds all rows."""
        single_leaf = np.arange(self.data.n_rows, dtype=np.uint32), np.array([0, self.data.n_rows], np.intp)
        return base_score + [
            self.renew_leaf_values(output_scores, output, *single_leaf)[0]
            for output, output_scores in enumerate(self.broadcast_scores(base_score))
        ]

    def compute_base_score(self) -> np.ndarray:
        return self._renew_base_score(np.zeros(self.n_outputs))


class QuantileLoss(_LeafRenewalObjective):
    loss, metric = Loss.PINBALL, "pinball_loss"
    has_bounded_gradients = True
    option_names: tuple[str, ...] = ("quantile_alphas",)

    def __init__(self, data: Dataset, thread_pool: ThreadPool, alphas: Sequence[float]) -> None:
        super().__init__(data, thread_pool)
        if len(alphas) > 1 and data.target.ndim > 1:
            raise ValueError("a list of quantile_alpha needs a y of one column")
        self.alphas = np.broadcast_to(alphas, max(len(alphas), len(self.targets)))
        if len(alphas) > 1:
            self.targets = np.broadcast_to(self.targets, (len(alphas), data.n_rows))
            self.link, self.quantiles = "sorted", list(alphas)
            self.has_independent_outputs = False

    def compute_loss_parameter(self, scores: np.ndarray, output: int) -> float:
        return self.alphas[output]

    def _sort_quantiles(self, scores: np.ndarray) -> np.ndarray:
        return np.sort(scores, axis=0)[self.alphas.argsort().argsort()] if self.quantiles else scores

    def compute_metric_and_gradients(
        self,
        scores: np.ndarray,
        gradients: np.ndarray | None = None,
        hessians: np.ndarray | None = None,
        seed: int = 0,
    ) -> float:
        """Compute gradients on the raw scores, but a metric alone on sorted scores, as `predict` does."""
        return super().compute_metric_and_gradients(
            self._sort_quantiles(scores) if gradients is None else scores, gradients, hessians
        )

    def compute_predictions(self, scores: np.ndarray) -> np.ndarray:
        return super().compute_predictions(self._sort_quantiles(scores))

    def compute_encoding_targets(self, base_score: np.ndarray) -> Iterator[np.ndarray]:
        targets = super().compute_encoding_targets(base_score)
        return iter([next(targets)]) if self.quantiles else targets

    def renew_leaf_values(
        self, scores: np.ndarray, output: int, rows: np.ndarray, leaf_offsets: np.ndarray
    ) -> np.ndarray:
        return self._residual_quantiles[output].compute_group_quantiles(
            scores, rows, leaf_offsets, self.alphas[output]
        )

    def compute_step_scale(self, scores: np.ndarray, output: int) -> float:
        return self._residual_quantiles[output].compute_absolute_quantile(scores, 0.5)


class AbsoluteError(QuantileLoss):
    """Trained as the pinball loss at alpha=0.5, which is half the absolute error."""

    metric = "mae"
    option_names = ()

    def __init__(self, data: Dataset, thread_pool: ThreadPool) -> None:
        super().__init__(data, thread_pool, [0.5])

    def to_metric(self, mean_loss: float) -> float:
        return 2 * mean_loss


class HuberLoss(_LeafRenewalObjective):
    loss, metric = Loss.HUBER, "mae"

    def __init__(self, data: Dataset, thread_pool: ThreadPool) -> None:
        super().__init__(data, thread_pool)
        self._deltas = np.zeros(self.n_outputs)  # from the most recent gradient computation

    def compute_loss_parameter(self, scores: np.ndarray, output: int) -> float:
        delta = self._residual_quantiles[output].compute_absolute_quantile(scores[output], HUBER_QUANTILE)
        # If 90% of the residuals are zero, delta=0 would make every gradient zero.
        self._deltas[output] = delta or self.compute_mean(np.abs(self.targets[output] - scores[output]))
        return self._deltas[output]

    def compute_base_score(self) -> np.ndarray:
        """Start from the median, because delta must be estimated from centered residuals."""
        medians = AbsoluteError(self.data, self.thread_pool).compute_base_score()
        scores = self.broadcast_scores(medians)
        for output in range(self.n_outputs):
            self.compute_loss_parameter(scores, output)
        return self._renew_base_score(medians)

    def renew_leaf_values(
        self, scores: np.ndarray, output: int, rows: np.ndarray, leaf_offsets: np.ndarray
    ) -> np.ndarray:
        """Take one step of Huber's M-estimator from each leaf's median residual."""
        return self._residual_quantiles[output].compute_group_quantiles(
            scores, rows, leaf_offsets, 0.5, self._deltas[output]
        )
