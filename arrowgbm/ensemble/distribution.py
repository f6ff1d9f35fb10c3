"""The distribution of the target, for a model whose outputs are that distribution's parameters."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
lazy from scipy import stats

from arrowgbm.ensemble.links import Link
from arrowgbm.features.transform import validate_array
from arrowgbm.runtime.validation import require

type FamilyName = Literal[
    "normal", "lognormal", "student_t", "negative_binomial", "cox", "weibull_aft", "lognormal_aft"
]

LOG_2 = 0.6931471805599453
MIN_DISPERSION = 1e-11  # SciPy's `p` rounds to 1 below this


class FamilyLayout(NamedTuple):
    link: Link
    names: tuple[str, ...] | None  # of the linked outputs; `transform` adds a column for each


FAMILY_LAYOUTS: dict[FamilyName, FamilyLayout] = {
    "normal": FamilyLayout(("identity", "log"), ("loc", "scale")),
    "lognormal": FamilyLayout(("identity", "log"), ("mu", "sigma")),
    "student_t": FamilyLayout(("identity", "log"), ("loc", "scale")),
    "negative_binomial": FamilyLayout(("log", "log"), ("mean", "dispersion")),
    "cox": FamilyLayout("identity", ("risk",)),
    "weibull_aft": FamilyLayout("log", None),
    "lognormal_aft": FamilyLayout("log", None),
}


@dataclass(frozen=True, eq=False)
class Distribution:
    """The methods take linked scores: (n_rows, 2) for a location and a dispersion, or else (n_rows,)."""

    family: FamilyName
    shape: float | None = None  # Student's degrees of freedom, or the scale of an AFT model's log time
    times: np.ndarray | None = None  # Cox: where the baseline hazard steps
    cumulative_hazards: np.ndarray | None = None  # Cox: at `times`, for a risk of 0

    @property
    def has_dispersion(self) -> bool:
        """Whether output 1 is a dispersion. An offset then applies only to output 0."""
        return isinstance(FAMILY_LAYOUTS[self.family].link, tuple)

    @cached_property
    def median_steps(self) -> tuple[np.ndarray, np.ndarray]:
        """Cox's median time as a step function: `values[searchsorted(thresholds, risk, "right")]`."""
        assert self.times is not None and self.cumulative_hazards is not None
        return np.log(LOG_2 / self.cumulative_hazards[::-1]), np.append(np.inf, self.times[::-1])

    def compute_prediction(self, linked: np.ndarray) -> np.ndarray:
        """Return the mean or, for a survival model, the median time."""
        if self.family == "cox":
            thresholds, values = self.median_steps
            return values[np.searchsorted(thresholds, linked, "right")]
        if self.family == "lognormal":
            return np.exp(linked[:, 0] + np.square(linked[:, 1]) / 2)
        return linked[:, 0].copy() if self.has_dispersion else linked

    def freeze(self, linked: np.ndarray) -> Any:
        """Return a frozen `scipy.stats` distribution with one set of parameters per row."""
        match self.family:
            case "normal":
                return stats.norm(*linked.T)
            case "lognormal":
                return stats.lognorm(linked[:, 1], scale=np.exp(linked[:, 0]))
            case "student_t":
                return stats.t(self.shape, *linked.T)
            case "negative_binomial":
                mean = linked[:, 0]
                excess = np.maximum(linked[:, 1] * mean, MIN_DISPERSION)  # variance / mean - 1
                return stats.nbinom(mean / excess, 1 / (1 + excess))
            case "lognormal_aft":
                return stats.lognorm(self.shape, scale=linked)
            case "weibull_aft":
                assert self.shape is not None
                return stats.weibull_min(1 / self.shape, scale=linked / LOG_2**self.shape)
        raise ValueError("a Cox model has no parametric distribution; use predict_survival")

    def compute_survival(self, linked: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return P(time > t) of shape (n_rows, len(times))."""
        with np.errstate(over="ignore"):
            if self.times is None or self.cumulative_hazards is None:
                return self.freeze(linked[:, None]).sf(times)
            hazards = np.append(0, self.cumulative_hazards)[np.searchsorted(self.times, times, "right")]
            survival = np.multiply.outer(-np.exp(np.minimum(linked, 700)), hazards)
            return np.exp(survival, out=survival)

    def validate(self, link: Link, names: tuple[str, ...] | None, n_outputs: int) -> None:
        is_valid = FAMILY_LAYOUTS.get(self.family) == (link, names) and n_outputs == 1 + self.has_dispersion
        require(is_valid, f"its outputs do not match the distribution {self.family!r}")
        if self.family in ("student_t", "weibull_aft", "lognormal_aft"):
            require(0 < (self.shape or 0) < np.inf, "its distribution's shape is not a positive number")
        times, hazards = self.times, self.cumulative_hazards
        has_baseline = self.family == "cox"
        require(
            (times is not None) == (hazards is not None) == has_baseline, "its baseline hazard is misplaced"
        )
        if times is not None and hazards is not None:
            for name, values in ("times", times), ("cumulative_hazards", hazards):
                validate_array(values, name, np.float64)
                is_sorted = np.isfinite(values).all() and (np.diff(values, prepend=0) >= 0).all()
                require(is_sorted, f"its baseline hazard's {name} are not non-negative and ascending")
            require(len(times) == len(hazards) and hazards.all(), "its baseline hazard is malformed")
