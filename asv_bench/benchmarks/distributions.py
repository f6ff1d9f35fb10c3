"""Distributions, survival models and their metrics, on generated data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

import arrowgbm as ag
from arrowgbm.evaluation import concordance

N_FEATURES = 28
SETTINGS = {"training_policy": "manual", "n_estimators": 100, "max_depth": 6, "lambda_l2": 1.0}
DISTRIBUTIONS = ["normal", "lognormal", "student_t", "negative_binomial"]
SURVIVAL_PARAMS = {
    "cox": {"objective": "cox"},
    "weibull_aft": {"objective": "aft", "aft_distribution": "weibull"},
    "lognormal_aft": {"objective": "aft", "aft_distribution": "lognormal"},
}
OBJECTIVES = [*DISTRIBUTIONS, *SURVIVAL_PARAMS]


@dataclass(frozen=True)
class Sample:
    X: np.ndarray
    y: np.ndarray
    event: np.ndarray | None = None


def generate_sample(objective: str, n_rows: int, seed: int = 0) -> Sample:
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, N_FEATURES), np.float32)
    location = np.sin(2 * X[:, 0]) + 0.4 * X[:, 1] * X[:, 2] + 0.15 * X[:, 3:12].sum(axis=1, dtype=float)
    scale = np.exp(0.3 * X[:, 3] + 0.3 * np.abs(X[:, 12]) - 1)
    if objective in SURVIVAL_PARAMS:
        time, censoring = np.exp(location) * rng.weibull(1.5, n_rows), rng.exponential(2, n_rows)
        return Sample(X, np.minimum(time, censoring), time <= censoring)
    distributions = {
        "normal": stats.norm(location, scale),
        "lognormal": stats.lognorm(scale, scale=np.exp(location)),
        "student_t": stats.t(5, location, scale),
        "negative_binomial": stats.nbinom(1 / scale, 1 / (1 + scale * np.exp(location + 2))),
    }
    return Sample(X, distributions[objective].rvs(random_state=rng).astype(float))


def fit_estimator(objective: str, sample: Sample, n_jobs: int | None = None) -> Any:
    if objective in SURVIVAL_PARAMS:
        estimator = ag.GBMSurvival(**SURVIVAL_PARAMS[objective], **SETTINGS, n_jobs=n_jobs, verbose=False)
        return estimator.fit(sample.X, sample.y, event=sample.event)
    return ag.GBMRegressor(objective=objective, **SETTINGS, n_jobs=n_jobs, verbose=False).fit(
        sample.X, sample.y
    )


class Fit:
    params, param_names = [OBJECTIVES], ["objective"]

    def setup(self, objective: str) -> None:
        self.sample = generate_sample(objective, 200_000)

    def time_fit(self, objective: str) -> None:
        fit_estimator(objective, self.sample)


class Evaluation:
    def setup(self) -> None:
        self.survival, self.held_out = generate_sample("cox", 200_000), generate_sample("normal", 200_000, 1)
        self.model = fit_estimator("normal", generate_sample("normal", 20_000)).model_
        self.calibrated = self.model.calibrated(self.held_out.X, self.held_out.y)

    def time_concordance(self) -> None:
        concordance(self.survival.y, self.survival.X[:, 0], event=self.survival.event)

    def time_calibrate(self) -> None:
        self.model.calibrated(self.held_out.X, self.held_out.y)

    def time_conformal_interval(self) -> None:
        self.calibrated.predict_interval(self.held_out.X)
