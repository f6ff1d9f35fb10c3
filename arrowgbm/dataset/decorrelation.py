"""Finds, for each strong numeric input, the part that its most correlated inputs do not explain.

Correlated inputs, such as a length and a weight, lie near a line or a plane. The distance from it is often
informative, and axis-parallel splits cannot isolate it.
"""

from collections.abc import Iterator

import numpy as np

from arrowgbm.features.arithmetic import LinearCombinationTransform

MAX_PREDICTORS = 3
MIN_EXPLAINED_FRACTION = 0.05  # of the remaining variance, by each further predictor
RIDGE = 1e-3  # keeps the regression on collinear inputs stable


def generate_residuals(
    samples: dict[int, np.ndarray], scales: dict[int, float], count: int
) -> Iterator[LinearCombinationTransform]:
    """Yield the first `count` inputs' residuals after each step of a forward stepwise regression.

    `samples` has each input's values on the same rows: clipped, centered, and 0 if missing.
    """
    inputs = list(samples)
    standardized = np.array([samples[source] / scales[source] for source in inputs])
    # `@` would start BLAS threads. Rounding hides the last bits, which depend on the instruction set.
    covariance = (np.einsum("in,jn->ij", standardized, standardized) / standardized.shape[1]).round(5)
    covariance += RIDGE * np.eye(len(inputs))
    for index in range(min(count, len(inputs))):
        for weights in _regress_stepwise(covariance, index):
            terms = sorted((inputs[term], weights[term]) for term in np.flatnonzero(weights))
            first, *others = (source for source, _ in terms)
            coefficients = (float(f"{weight / scales[source]:.4g}") for source, weight in terms)
            yield LinearCombinationTransform(first, tuple(others), tuple(coefficients))


def _regress_stepwise(covariance: np.ndarray, index: int) -> Iterator[np.ndarray]:
    """Yield the weights of the inputs in the residual of input `index`, for one more predictor each time."""
    # Row i holds input i's residual on the predictors so far, and `covariance` those residuals' covariances.
    weights, is_candidate = np.eye(len(covariance)), np.arange(len(covariance)) != index
    for _ in range(MAX_PREDICTORS):
        explained = is_candidate * covariance[index] ** 2 / covariance.diagonal().clip(min=RIDGE)
        predictor = explained.argmax()
        if explained[predictor] <= MIN_EXPLAINED_FRACTION * covariance[index, index]:
            return
        slopes = covariance[:, predictor, None] / covariance[predictor, predictor]
        weights = weights - slopes * weights[predictor]
        covariance = covariance - slopes * covariance[predictor]
        is_candidate[predictor] = False
        yield weights[index]
