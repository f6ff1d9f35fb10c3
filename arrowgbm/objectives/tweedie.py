"""Tweedie deviance with a log link. Poisson is variance power 1 and gamma is power 2."""

from functools import cached_property

import numpy as np

from arrowgbm._kernels.gradients.pointwise_loss import Loss
from arrowgbm._kernels.runtime.elementwise import compute_exp, compute_log
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.objectives.base import MAX_LOG_STEP
from arrowgbm.objectives.pointwise import PointwiseObjective

MAX_ABS_OFFSET = 100


class TweedieObjective(PointwiseObjective):
    link = "log"
    max_step = MAX_LOG_STEP
    option_names: tuple[str, ...] = ("tweedie_variance_power",)
    supports_distributed = True
    has_independent_outputs = True
    estimates_mean = True

    def __init__(self, data: Dataset, thread_pool: ThreadPool, power: float) -> None:
        super().__init__(data, thread_pool)
        self.power = power
        self.loss = {1.0: Loss.POISSON, 2.0: Loss.GAMMA}.get(power, Loss.TWEEDIE)
        self.name = self.loss.name.lower()
        self.metric = f"{self.name}_deviance"
        if self.loss == Loss.GAMMA:
            self.validate_target(data.target <= 0, "objective='gamma' needs a positive y")
        else:
            self.validate_target(data.target < 0, f"objective={self.name!r} needs a non-negative y")

    def compute_loss_parameter(self, scores: np.ndarray, output: int) -> float:
        return self.power

    def compute_base_score(self) -> np.ndarray:
        if self.offsets is None:
            ratios = [self.compute_mean(y) for y in self.targets]
        elif max(self.data.communicator.allgather(np.abs(self.offsets).max(initial=0))) > MAX_ABS_OFFSET:
            raise ValueError(
                f"offset exceeds ±{MAX_ABS_OFFSET}: it is added to the score, "
                "so pass the exposure's logarithm"
            )
        else:
            ratios = [
                self.compute_mean(y * compute_exp((1 - self.power) * offsets))
                / self.compute_mean(compute_exp((2 - self.power) * offsets))
                for y, offsets in zip(self.targets, self.offsets, strict=True)
            ]
        if not all(ratios):
            raise ValueError(f"objective={self.name!r} needs a y that is not all zero")
        return compute_log(ratios)

    def to_metric(self, mean_loss: float) -> float:
        return mean_loss + self._constant_deviance_term

    @cached_property
    def _constant_deviance_term(self) -> float:
        """The part of the mean deviance that depends only on y, which the kernel omits."""
        y, p = self.targets, self.power
        if self.loss == Loss.TWEEDIE:
            terms = y ** (2 - p) / ((1 - p) * (2 - p))
        else:
            log_y = np.log(np.where(y > 0, y, 1))
            terms = y * (log_y - 1) if self.loss == Loss.POISSON else -log_y - 1
        return 2 * float(self.compute_mean(terms.mean(axis=0)))


class PoissonObjective(TweedieObjective):
    option_names = ()

    def __init__(self, data: Dataset, thread_pool: ThreadPool) -> None:
        super().__init__(data, thread_pool, power=1)


class GammaObjective(TweedieObjective):
    option_names = ()

    def __init__(self, data: Dataset, thread_pool: ThreadPool) -> None:
        super().__init__(data, thread_pool, power=2)
