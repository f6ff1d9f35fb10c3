"""Negative log-likelihoods, as functions of the location or of the dispersion while the other is fixed."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
lazy from scipy import special

from arrowgbm._kernels.gradients.likelihood_loss import Family, compute_likelihood
from arrowgbm._kernels.runtime.elementwise import compute_exp, compute_log
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.ensemble.distribution import FamilyName
from arrowgbm.objectives.base import MAX_LOG_STEP, Objective
from arrowgbm.objectives.regression import AbsoluteError
from arrowgbm.objectives.tweedie import PoissonObjective

# Any value gives consistent estimates of a symmetric location and of relative scales; it is fitted last.
BOOSTING_DF = 4.0
NEARLY_NORMAL_DF = 100.0
MAX_ITERATIONS, LOSS_TOLERANCE = 60, 1e-8
MAX_SHIFT_DISTANCE = 30  # from the initial log-dispersion; an exact fit would drive it to -inf
HALF_LOG_2_PI = 0.9189385332046728


class LikelihoodSums(NamedTuple):
    loss: float
    location_gradient: float
    location_hessian: float
    dispersion_gradient: float
    dispersion_hessian: float


class Likelihood(Objective):
    """Boosts the location. A row's log-dispersion is `data.model_input` (or 0) plus a constant, `shift`.

    Each evaluation re-estimates `shift`, so the metric is a profile likelihood.
    """

    metric = "negative_log_likelihood"
    has_log_likelihood_metric = True
    family: ClassVar[FamilyName]
    kernel_family: ClassVar[Family]
    df = BOOSTING_DF

    def __init__(self, data: Dataset, thread_pool: ThreadPool) -> None:
        super().__init__(data, thread_pool)
        if data.target.ndim > 1:
            raise ValueError(f"objective={self.family!r} needs a y of one column")
        self.shift: float | None = None

    @cached_property
    def response(self) -> np.ndarray:
        """The target, on the scale of the kernel's family."""
        return np.ascontiguousarray(self.data.target)

    @cached_property
    def constant_loss(self) -> float:
        """The part of the mean loss that the kernel omits."""
        return 0.0

    @cached_property
    def _initial_shift(self) -> float:
        spread = np.ptp(self.response) / 8 or abs(self.response[0]) or 1.0
        return round(math.log(spread), 3)

    def _sum_terms(
        self, location: np.ndarray, log_dispersion: np.ndarray | None, shift: float, **outputs: Any
    ) -> LikelihoodSums:
        inputs = self.kernel_family, self.response, location, log_dispersion, shift, self.thread_pool
        return LikelihoodSums(
            *compute_likelihood(
                *inputs, weights=self.data.weight, event=self.data.event, df=self.df, **outputs
            )
        )

    def _update_shift(self, shift: float, sums: LikelihoodSums) -> float:
        """Take a Newton step, and return the loss that it is expected to remove."""
        step = -sums.dispersion_gradient / sums.dispersion_hessian if sums.dispersion_hessian > 0 else 0.0
        self.shift = max(shift + min(max(step, -1), 1), min(self._initial_shift - MAX_SHIFT_DISTANCE, shift))
        return (shift - self.shift) * sums.dispersion_gradient / 2

    def fit_shift(self, location: np.ndarray, log_dispersion: np.ndarray | None) -> tuple[float, float]:
        """Return the constant that is best added to `log_dispersion`, and the mean loss with it."""
        for _ in range(MAX_ITERATIONS):
            shift = self._initial_shift if self.shift is None else self.shift
            sums = self._sum_terms(location, log_dispersion, shift)
            if (gain := self._update_shift(shift, sums)) < LOSS_TOLERANCE * self.total_weight:
                break
        assert self.shift is not None
        return self.shift, (sums.loss - gain) / self.total_weight + self.constant_loss

    def compute_dispersion_loss(
        self,
        location: np.ndarray,
        log_dispersion: np.ndarray,
        gradients: np.ndarray | None,
        hessians: np.ndarray | None,
    ) -> float:
        """Return the mean loss, and write the `gradients` and `hessians` in the log-dispersion."""
        outputs = {"gradients": gradients, "hessians": hessians, "differentiate_dispersion": True}
        sums = self._sum_terms(location, log_dispersion, 0, **outputs)
        return sums.loss / self.total_weight + self.constant_loss

    def compute_base_score(self) -> np.ndarray:
        residuals = self.response if self.offsets is None else self.response - self.offsets[0]
        return np.array([self.compute_mean(residuals)])

    def compute_metric_and_gradients(
        self,
        scores: np.ndarray,
        gradients: np.ndarray | None = None,
        hessians: np.ndarray | None = None,
        seed: int = 0,
    ) -> float:
        location, log_dispersion, shift = scores[0], self.data.model_input, self.shift
        if gradients is None or hessians is None:
            return self.fit_shift(location, log_dispersion)[1]
        if shift is None:
            shift = self.fit_shift(location, log_dispersion)[0]
        outputs = {"gradients": gradients[0], "hessians": hessians[0], "multiplier": self._get_unit(shift)}
        sums = self._sum_terms(location, log_dispersion, shift, **outputs)
        # One step per round is enough to track the shrinking residuals.
        return (sums.loss - self._update_shift(shift, sums)) / self.total_weight + self.constant_loss

    def _get_unit(self, shift: float) -> float:
        """Return the factor that makes a typical hessian 1, so `lambda_l2` counts rows in every round."""
        return float(compute_exp(2 * shift))


class NormalLikelihood(Likelihood):
    family, kernel_family = "normal", Family.NORMAL
    has_independent_outputs = True
    constant_loss = HALF_LOG_2_PI


class LogNormalLikelihood(Likelihood):
    family, kernel_family, link = "lognormal", Family.NORMAL, "log"

    def __init__(self, data: Dataset, thread_pool: ThreadPool) -> None:
        super().__init__(data, thread_pool)
        self.validate_target(data.target <= 0, "objective='lognormal' needs a positive y")

    @cached_property
    def response(self) -> np.ndarray:
        return compute_log(self.data.target)

    @cached_property
    def constant_loss(self) -> float:
        return HALF_LOG_2_PI + self.compute_mean(self.response)

    def compute_predictions(self, scores: np.ndarray) -> np.ndarray:
        log_sigma = self.fit_shift(scores[0], self.data.model_input)[0]
        if self.data.model_input is not None:
            log_sigma += self.data.model_input
        return compute_exp(scores[0] + compute_exp(2 * log_sigma) / 2)

    def compute_encoding_targets(self, base_score: np.ndarray) -> Iterator[np.ndarray]:
        yield self.response - self.broadcast_scores(base_score)[0]


class StudentTLikelihood(Likelihood):
    family, kernel_family = "student_t", Family.STUDENT_T

    def __init__(self, data: Dataset, thread_pool: ThreadPool, df: float = BOOSTING_DF) -> None:
        super().__init__(data, thread_pool)
        self.df = df
        log_gamma_ratio = math.lgamma(df / 2) - math.lgamma((df + 1) / 2)
        self.constant_loss = round(log_gamma_ratio + math.log(df * math.pi) / 2, 10)

    def compute_base_score(self) -> np.ndarray:
        return AbsoluteError(self.data, self.thread_pool).compute_base_score()

    def compute_encoding_targets(self, base_score: np.ndarray) -> Iterator[np.ndarray]:
        """Yield clipped residuals, because the mean of a heavy-tailed target is unstable."""
        residuals = self.response - self.broadcast_scores(base_score)[0]
        yield residuals.clip(*np.quantile(residuals, [0.01, 0.99], method="nearest"))


class NegativeBinomialLikelihood(Likelihood):
    family, kernel_family, link = "negative_binomial", Family.NEGATIVE_BINOMIAL, "log"
    max_step = MAX_LOG_STEP
    has_independent_outputs = True
    _initial_shift = 0.0

    def __init__(self, data: Dataset, thread_pool: ThreadPool) -> None:
        super().__init__(data, thread_pool)
        is_invalid = (data.target < 0) | (data.target != np.floor(data.target))
        self.validate_target(is_invalid, "objective='negative_binomial' needs a y of non-negative integers")

    @cached_property
    def constant_loss(self) -> float:
        return round(self.compute_mean(special.gammaln(self.response + 1)), 8)

    def compute_base_score(self) -> np.ndarray:
        if not self.response.any():
            raise ValueError("objective='negative_binomial' needs a y that is not all zero")
        return PoissonObjective(self.data, self.thread_pool).compute_base_score()

    def _get_unit(self, shift: float) -> float:
        return 1.0


class DispersionObjective(Objective):
    """Boosts the log-dispersion of `likelihood_class` around the fixed raw location `data.model_input`."""

    metric, link, max_step = Likelihood.metric, "log", 2.0
    has_log_likelihood_metric = True

    def __init__(self, likelihood_class: type[Likelihood], data: Dataset, thread_pool: ThreadPool) -> None:
        super().__init__(data, thread_pool)
        assert data.model_input is not None
        self.location = data.model_input
        self.likelihood = likelihood_class(replace(data, model_input=None), thread_pool)

    def compute_base_score(self) -> np.ndarray:
        return np.array([self.likelihood.fit_shift(self.location, None)[0]])

    def compute_metric_and_gradients(
        self,
        scores: np.ndarray,
        gradients: np.ndarray | None = None,
        hessians: np.ndarray | None = None,
        seed: int = 0,
    ) -> float:
        outputs = (None, None) if gradients is None or hessians is None else (gradients[0], hessians[0])
        return self.likelihood.compute_dispersion_loss(self.location, scores[0], *outputs)

    def compute_robust_loss(self, scores: np.ndarray) -> float:
        """Return a loss for early stopping, which one outlier under a normal cannot dominate."""
        return self._robust_likelihood.compute_dispersion_loss(self.location, scores[0], None, None)

    @cached_property
    def _robust_likelihood(self) -> Likelihood:
        if self.likelihood.kernel_family != Family.NORMAL:
            return self.likelihood
        data = replace(self.likelihood.data, target=self.likelihood.response)
        return StudentTLikelihood(data, self.thread_pool, NEARLY_NORMAL_DF)

    def compute_encoding_targets(self, base_score: np.ndarray) -> Iterator[np.ndarray]:
        yield self.compute_negative_gradients(base_score).clip(max=MAX_LOG_STEP)
