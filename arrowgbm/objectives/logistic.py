"""Cross-entropy for targets in [0, 1]: proportions and soft labels."""

from functools import cached_property

import numpy as np

from arrowgbm._kernels.gradients.pointwise_loss import Loss
from arrowgbm._kernels.runtime.elementwise import compute_log
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.objectives.base import MAX_LOG_STEP
from arrowgbm.objectives.pointwise import PointwiseObjective

MIN_PROPORTION = 1e-12  # bounds the base score of a target that is all 0 or all 1


class LogisticObjective(PointwiseObjective):
    loss, metric, max_step = Loss.CROSS_ENTROPY, "binomial_deviance", MAX_LOG_STEP
    has_bounded_gradients = True
    supports_distributed = True

    def __init__(self, data: Dataset, thread_pool: ThreadPool) -> None:
        super().__init__(data, thread_pool)
        self.link = ("sigmoid",) * self.n_outputs
        self.validate_target(
            (data.target < 0) | (data.target > 1), "objective='logistic' needs a y in [0, 1]"
        )

    def compute_base_score(self) -> np.ndarray:
        means = np.clip([*map(self.compute_mean, self.targets)], MIN_PROPORTION, 1 - MIN_PROPORTION)
        return self.adjust_for_offsets(compute_log(means / (1 - means)))

    def to_metric(self, mean_loss: float) -> float:
        return 2 * (mean_loss - self._entropy)

    @cached_property
    def _entropy(self) -> float:
        """The mean loss of perfect predictions."""
        sides = [side for y in self.targets for side in (y, 1 - y)]
        return -sum(self.compute_mean(p * compute_log(np.maximum(p, 1e-300))) for p in sides) / self.n_outputs
