"""The continuous ranked probability score, E|Y - y| - E|Y - Y'| / 2, of frozen SciPy distributions."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import integrate, special, stats

from arrowgbm.evaluation.arrays import validate_vectors, validate_weighted_vectors

# The trapezoidal rule converges geometrically for the smooth integrand of `_compute_negative_binomial`.
LOG_NODES = np.arange(-16, 48, 0.25)


def crps(y_true: ArrayLike, distribution: Any, *, sample_weight: ArrayLike | None = None) -> float:
    """Return the mean continuous ranked probability score of a frozen `scipy.stats` distribution."""
    if not hasattr(distribution, "dist"):
        raise ValueError("distribution must be a frozen scipy.stats distribution, from predict_distribution")
    (targets,) = validate_vectors(y_true=y_true)
    if (shape := np.shape(distribution.support()[0])) not in ((), targets.shape):
        raise ValueError(f"distribution has shape {shape}, but y_true has {len(targets)} rows")
    _, _, weights = validate_weighted_vectors(targets, targets, sample_weight)
    return float(np.average(_compute_row_scores(targets, distribution), weights=weights))


def _compute_row_scores(y: np.ndarray, distribution: Any) -> np.ndarray:
    """Return each row's score: in closed form for the predicted families, and otherwise by quadrature."""
    family = distribution.dist
    names = [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]
    params = dict(zip(names, distribution.args, strict=False)) | distribution.kwds
    loc, scale = params.pop("loc", 0), params.pop("scale", 1)
    z = (y - loc) / scale
    if family.name in _CLOSED_FORMS:
        return scale * _CLOSED_FORMS[family.name](z, **params)
    if not isinstance(family, stats.rv_continuous):
        raise ValueError(f"crps supports continuous distributions and nbinom, not {family.name}")

    def compute_pinball_losses(level: float) -> np.ndarray:
        errors = z - family.ppf(level, **params)
        return 2 * errors * (level - (errors < 0))

    return scale * integrate.quad_vec(compute_pinball_losses, 0, 1, epsrel=1e-5, limit=50)[0]


def _compute_normal(z: np.ndarray) -> np.ndarray:
    return z * (2 * special.ndtr(z) - 1) + 2 * stats.norm.pdf(z) - 1 / np.sqrt(np.pi)


def _compute_lognormal(z: np.ndarray, s: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        standardized = np.log(np.maximum(z, 0)) / s
    tails = special.ndtr(standardized - s) - special.ndtr(-s / np.sqrt(2))
    return z * (2 * special.ndtr(standardized) - 1) - 2 * np.exp(np.square(s) / 2) * tails


def _compute_student_t(z: np.ndarray, df: np.ndarray) -> np.ndarray:
    if np.any(np.less_equal(df, 1)):
        raise ValueError("crps needs a t distribution with df > 1")
    spread = np.sqrt(df) * special.beta(0.5, df - 0.5) / special.beta(0.5, df / 2) ** 2
    return z * (2 * special.stdtr(df, z) - 1) + 2 * (stats.t.pdf(z, df) * (df + z * z) - spread) / (df - 1)


def _compute_negative_binomial(y: np.ndarray, n: np.ndarray, p: np.ndarray) -> np.ndarray:
    """E|Y - Y'| is an integral of the characteristic function. Its hypergeometric form fails for large n."""
    mean, factor = n * (1 - p) / p, 4 * (1 - p) / p**2
    distance = y * (2 * stats.nbinom.cdf(y, n, p) - 1) + mean * (1 - 2 * stats.nbinom.cdf(y - 1, n + 1, p))
    integral = sum(-v * np.expm1(-n * np.log1p(factor / (1 + v * v))) for v in np.exp(LOG_NODES))
    return distance - integral * (LOG_NODES[1] - LOG_NODES[0]) / (2 * np.pi)


_CLOSED_FORMS: dict[str, Any] = {
    "norm": _compute_normal,
    "lognorm": _compute_lognormal,
    "t": _compute_student_t,
    "nbinom": _compute_negative_binomial,
}
