"""Starting points for least squares on a curve whose parameter scales are unknown."""

import math

import numpy as np

from arrowgbm._kernels.runtime.counter_rng import derive_seed, generate_uniform
from arrowgbm.objectives.curve import Curve

N_STARTS, N_CANDIDATES, N_ITERATIONS = 24, 16, 8
MAX_COST = 1e9


def generate_initial_guesses(curve: Curve, x: np.ndarray, y: np.ndarray, target_std: float) -> np.ndarray:
    """Return raw scores of shape (N_STARTS, n_params), in order of increasing cost.

    Each start is improved by stochastic hill climbing that resamples one parameter at a time.
    """
    starts, n_params = np.arange(N_STARTS), len(curve.links)
    best, costs = np.zeros((N_STARTS, n_params)), np.full(N_STARTS, np.inf)
    for iteration in range(N_ITERATIONS):
        candidates = _sample_candidates(curve, x, y, iteration)
        if iteration:
            is_resampled = (iteration + np.arange(N_CANDIDATES)[:, None]) % n_params == np.arange(n_params)
            candidates = np.where(is_resampled, candidates, best[:, None])
        candidate_costs = _compute_costs(curve, x, y, target_std, candidates.reshape(-1, n_params))
        candidate_costs = candidate_costs.reshape(N_STARTS, N_CANDIDATES)
        improved = candidate_costs.min(axis=1) < costs
        best[improved] = candidates[starts, candidate_costs.argmin(axis=1)][improved]
        costs = np.minimum(costs, candidate_costs.min(axis=1))
    return best[np.argsort(costs, kind="stable")]


def _sample_candidates(curve: Curve, x: np.ndarray, y: np.ndarray, iteration: int) -> np.ndarray:
    """Sample raw scores of shape (N_STARTS, N_CANDIDATES, n_params).

    Each parameter is drawn as a dimensionless number, a magnitude in units of x or y, or a value of x or y.
    """
    links = np.array(curve.links)
    shape = N_STARTS, N_CANDIDATES, len(links)
    draws = generate_uniform(derive_seed(0, "guesses", iteration), 0, 3 * math.prod(shape))
    option_draws, magnitude_draws, sign_draws = draws.reshape(3, *shape)
    x_scale, y_scale = (values.std() or abs(values[0]) or 1.0 for values in (x, y))
    factors, rows = 5 ** (2 * magnitude_draws - 1), (magnitude_draws * len(x)).astype(np.intp)
    magnitudes = [scale * factors for scale in (1, 1, y_scale, x_scale, 1 / x_scale, y_scale / x_scale)]
    options = [np.where(sign_draws < 0.2, -magnitude, magnitude) for magnitude in magnitudes]
    options += [x[rows], y[rows]]
    theta = np.choose((option_draws * len(options)).astype(np.intp), options)
    theta = np.where(links == "identity", theta, np.where(theta == 0, factors, np.abs(theta)))
    theta = np.where(links == "sigmoid", 0.05 + 0.9 * magnitude_draws, theta)
    return curve.to_raw_scores(theta.T).T


def _compute_costs(
    curve: Curve, x: np.ndarray, y: np.ndarray, target_std: float, guesses: np.ndarray
) -> np.ndarray:
    """Return a cost per guess, dominated by the curve's negative correlation with y.

    Least squares corrects a wrong intercept or scale quickly, but cannot escape from a flat curve.
    """
    theta = curve.to_parameters(guesses.T)
    fitted = curve([np.repeat(values, len(x)) for values in theta], np.tile(x, len(guesses)))
    with np.errstate(all="ignore"):
        fitted, y = (fitted.reshape(-1, len(x)) - y.mean()) / target_std, (y - y.mean()) / target_std
        errors, centered = np.square(fitted - y).mean(axis=1), fitted - fitted.mean(axis=1, keepdims=True)
        correlations = (centered * y).mean(axis=1) / np.sqrt(np.square(centered).mean(axis=1) + 1e-6)
        # Among symmetric solutions, prefer the one with positive parameters.
        costs = 0.03 * (np.log(errors + 0.01) + (np.array(theta) < 0).sum(axis=0)) - correlations
    return np.where(np.isfinite(costs), costs, MAX_COST)
