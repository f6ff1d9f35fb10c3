"""Objectives for right-censored times: Cox's proportional hazards and accelerated failure time (AFT)."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from arrowgbm._kernels.gradients.cox_loss import RiskSets
from arrowgbm._kernels.gradients.likelihood_loss import Family
from arrowgbm._kernels.runtime.elementwise import compute_exp, compute_log
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.ensemble.distribution import FAMILY_LAYOUTS, Distribution
from arrowgbm.ensemble.output_spec import OutputSpec
from arrowgbm.objectives.base import MAX_LOG_STEP, Objective
from arrowgbm.objectives.likelihood import LOSS_TOLERANCE, MAX_ITERATIONS, Likelihood

MAX_BASELINE_STEPS = 4096


class SurvivalObjective(Objective):
    """`data.target` is the time, and `data.event` is 1 where the event was observed at that time."""

    has_log_likelihood_metric = True

    def __init__(self, data: Dataset, thread_pool: ThreadPool) -> None:
        assert data.event is not None
        for name, values in ("time", data.target), ("event", data.event):
            if values.ndim > 1:
                raise ValueError(f"{name} must have one value per row, but has shape {values.shape}")
        super().__init__(data, thread_pool)
        self.event = data.event
        self.validate_target(data.target < 0, "time must not be negative")
        self.validate_target(
            (self.event != 0) & (self.event != 1), "event must be boolean, or 0 or 1", self.event
        )

    def validate_has_events(self) -> None:
        if not self.event.any():
            raise ValueError("event is false in every row, but training needs at least one observed event")

    def compute_encoding_targets(self, base_score: np.ndarray) -> Iterator[np.ndarray]:
        """Yield residuals that account for censoring: for Cox, the martingale residuals."""
        yield self.compute_negative_gradients(base_score)


class CoxObjective(SurvivalObjective):
    """The raw score is the log hazard ratio. The metric is the partial likelihood's mean over events."""

    metric, max_step = "cox_negative_log_likelihood", MAX_LOG_STEP

    @cached_property
    def _risk_sets(self) -> RiskSets:
        return RiskSets(self.data.target, self.event, self.data.weight)

    @cached_property
    def _event_weight(self) -> float:
        return self.compute_mean(self.event) * self.total_weight

    def compute_base_score(self) -> np.ndarray:
        """The loss has no intercept, so this only centers the offsets."""
        self.validate_has_events()
        return np.array([0.0 if self.offsets is None else -self.compute_mean(self.offsets[0])])

    def compute_metric_and_gradients(
        self,
        scores: np.ndarray,
        gradients: np.ndarray | None = None,
        hessians: np.ndarray | None = None,
        seed: int = 0,
    ) -> float:
        if gradients is not None and hessians is not None:
            gradients, hessians = gradients[0], hessians[0]
        else:
            gradients = hessians = None
        loss = self._risk_sets.compute_loss(scores[0], gradients, hessians, self.thread_pool)
        return loss / (self._event_weight or 1)

    def compute_risk(self, scores: np.ndarray) -> np.ndarray:
        return scores[0]

    def fit_output_spec(self, output: OutputSpec, scores: np.ndarray) -> OutputSpec:
        times, hazards = self._risk_sets.compute_baseline_hazard(scores[0], self.thread_pool)
        n_steps = min(len(times), MAX_BASELINE_STEPS)
        steps = np.arange(n_steps) * (len(times) - 1) // max(n_steps - 1, 1)
        distribution = Distribution("cox", times=times[steps], cumulative_hazards=hazards[steps])
        return replace(output, names=FAMILY_LAYOUTS["cox"].names, distribution=distribution)


class AFTObjective(SurvivalObjective, Likelihood):
    """The raw score is the log of the median time. All rows share the scale of the log time."""

    link = "log"
    needs_out_of_fold_scores = True

    @cached_property
    def response(self) -> np.ndarray:
        """The log time. A time of 0 was too short to record, so it counts as half the shortest other."""
        time = self.data.target
        shortest = time.min(initial=np.inf, where=time > 0)
        return compute_log(np.maximum(time, shortest / 2 if shortest < np.inf else 1.0))

    @cached_property
    def constant_loss(self) -> float:
        return self.compute_mean(self.event * self.response)

    def compute_base_score(self) -> np.ndarray:
        """Alternate between the scale's optimum and a Newton step for the location."""
        self.validate_has_events()
        base_score = super().compute_base_score()
        for _ in range(MAX_ITERATIONS):
            location = self.broadcast_scores(base_score)[0]
            if self.shift is None:
                self.fit_shift(location, None)
            assert self.shift is not None
            sums = self._sum_terms(location, None, self.shift)
            step = -sums.location_gradient / sums.location_hessian
            base_score += step
            gain = self._update_shift(self.shift, sums) - step * sums.location_gradient / 2
            if gain < 100 * LOSS_TOLERANCE * self.total_weight:
                break
        return base_score

    def compute_risk(self, scores: np.ndarray) -> np.ndarray:
        return -scores[0]

    def fit_output_spec(self, output: OutputSpec, scores: np.ndarray) -> OutputSpec:
        scale = compute_exp(self.fit_shift(scores[0], None)[0])
        return replace(output, distribution=Distribution(self.family, float(scale)))


class WeibullAFTObjective(AFTObjective):
    family, kernel_family = "weibull_aft", Family.CENSORED_GUMBEL


class LogNormalAFTObjective(AFTObjective):
    family, kernel_family = "lognormal_aft", Family.CENSORED_NORMAL
