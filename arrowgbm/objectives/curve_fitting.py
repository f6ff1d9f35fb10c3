"""Nonlinear least squares for a curve's constant parameters, invariant to the scales of x and y."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np
from scipy.optimize import least_squares

from arrowgbm._kernels.runtime.counter_rng import derive_seed, generate_uniform
from arrowgbm.objectives.curve import Curve, validate_finite_predictions
from arrowgbm.objectives.curve_guesses import generate_initial_guesses

SAMPLE_ROWS = 2000
GUESS_SAMPLE_ROWS = 256
N_REFINED_GUESSES = 6
MAX_RESIDUAL = 1e30  # replaces non-finite residuals; in standard deviations of y
RELATIVE_DIFFERENCE_STEP = 1e-6
LINEAR_RESPONSE_RMS = 0.01  # in standard deviations of y; small enough that the response is linear
EXPONENTS_PER_OCTAVE = 64


@dataclass(frozen=True)
class CurveFitProblem:
    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    target_std: float
    curve: Curve

    def sample_rows(self, size: int) -> CurveFitProblem:
        """Return a stratified sample of `size` rows, with probabilities proportional to the weights."""
        cumulative_weights = np.cumsum(self.weights)
        quantiles = (np.arange(size) + generate_uniform(derive_seed(0, "sample"), 0, size)) / size
        rows = np.searchsorted(cumulative_weights, quantiles * cumulative_weights[-1])
        return replace(self, x=self.x[rows], y=self.y[rows], weights=np.ones(size))

    @cached_property
    def _residual_scales(self) -> np.ndarray:
        """Per-row factors that weight the residuals and make them dimensionless."""
        return np.sqrt(self.weights / self.weights.mean()) / self.target_std

    def compute_residuals(self, raw: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            residuals = (self.curve.predict_constant(raw, self.x) - self.y) * self._residual_scales
        return np.fmax(np.fmin(residuals, MAX_RESIDUAL), -MAX_RESIDUAL)

    def compute_loss(self, raw: np.ndarray) -> float:
        return float(np.square(self.compute_residuals(raw)).mean())

    def refine_least_squares(self, raw: np.ndarray, max_evaluations: int) -> np.ndarray:
        scales = self.compute_score_scales(raw)
        with np.errstate(all="ignore"):
            fit = least_squares(
                lambda steps: self.compute_residuals(raw + steps * scales),
                np.zeros(len(raw)),
                lambda steps: self.compute_jacobian(raw + steps * scales, scales).T,
                max_nfev=max_evaluations,
            )
        return raw + fit.x * scales

    def compute_jacobian(self, raw: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """Return the residuals' derivatives with respect to `raw / scales`, shape (n_params, n_rows)."""
        residuals, steps = self.compute_residuals(raw), compute_difference_steps(raw, scales)
        differences = np.array([self.compute_residuals(raw + step) - residuals for step in np.diag(steps)])
        return np.where(np.abs(differences) < MAX_RESIDUAL / 2, differences, 0) * (scales / steps)[:, None]

    def compute_score_scales(self, raw: np.ndarray) -> np.ndarray:
        """Return a characteristic scale for each raw score, which is 1 for logarithms and log-odds.

        For other scores it is the step that changes the curve by one standard deviation of y.
        """
        sample, scales = self.sample_rows(SAMPLE_ROWS), np.ones(len(raw))
        for index, link in enumerate(self.curve.links):
            if link == "identity" or (link == "softplus" and raw[index] > 1):
                scales[index] = sample.find_score_scale(raw, index) or abs(raw[index]) or 1.0
        return scales

    def find_score_scale(self, raw: np.ndarray, index: int) -> float | None:
        """Return the scale of `raw[index]`, or None if the curve does not depend on it.

        Bisect on the exponent, because a finite difference at the wrong scale is lost to rounding error.
        """
        residuals = self.compute_residuals(raw)

        def exceeds_response(exponent: int) -> bool:
            perturbed = raw.copy()
            perturbed[index] += 2 ** (exponent / EXPONENTS_PER_OCTAVE)
            return np.square(self.compute_residuals(perturbed) - residuals).mean() > LINEAR_RESPONSE_RMS**2

        exponents = range(-200 * EXPONENTS_PER_OCTAVE, 200 * EXPONENTS_PER_OCTAVE)
        if not exceeds_response(exponents[-1]):
            return None
        exponent = exponents[bisect_left(exponents, True, key=exceeds_response)]
        return 2 ** (exponent / EXPONENTS_PER_OCTAVE) / LINEAR_RESPONSE_RMS


def compute_difference_steps(raw: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Return the finite-difference step for each raw score."""
    return RELATIVE_DIFFERENCE_STEP * (scales + 1e-4 * np.abs(raw))


def fit_constant_scores(problem: CurveFitProblem, initial_guess: np.ndarray | None) -> np.ndarray:
    """Return the least-squares raw scores, from `initial_guess` or, if it is None, a multi-start search."""
    curve, sample = problem.curve, problem.sample_rows(SAMPLE_ROWS)
    if initial_guess is None:
        guess_sample = problem.sample_rows(GUESS_SAMPLE_ROWS)
        guesses = generate_initial_guesses(curve, guess_sample.x, guess_sample.y, problem.target_std)
    else:
        guesses = initial_guess[None]
    finite_guesses = (raw for raw in guesses if np.isfinite(curve.predict_constant(raw, problem.x)).all())
    if not (starts := list(islice(finite_guesses, N_REFINED_GUESSES))):
        values = curve.predict_constant(guesses[0], problem.x)
        validate_finite_predictions(values, curve.to_parameters(guesses[0]), problem.x, "at the start")
    fits = [sample.refine_least_squares(raw, max_evaluations=40) for raw in starts]
    losses = np.array([sample.compute_loss(raw) for raw in fits])
    # Take the first of near-equal fits, so that rounding error does not select among symmetric solutions.
    best = int(np.argmax(losses <= losses.min() * (1 + 1e-4)))
    start = min(fits[best], starts[best], key=problem.compute_loss)
    return problem.refine_least_squares(start, max_evaluations=20)
