"""Factor neutralization: removes the component of a target or gradient that the exposures explain."""

from dataclasses import replace

import numpy as np

from arrowgbm._kernels.gradients.factor_projection import compute_factor_products, subtract_factor_fit
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.objectives.base import to_output_major, to_row_major


class FactorProjector:
    """Computes the residuals of a weighted ridge regression on the exposures."""

    def __init__(self, data: Dataset, ridge: float, thread_pool: ThreadPool) -> None:
        assert data.exposures is not None
        self.factors = to_output_major(data.exposures)
        self._weight, self._thread_pool = data.weight, thread_pool
        gram = np.array([self._compute_products(self._apply_weights(factor))[:-1] for factor in self.factors])
        # Scale the ridge down for small-magnitude factors or weights, which it would otherwise dominate.
        gram += np.diag(ridge * gram.diagonal().clip(max=1))
        # Normalize to a unit diagonal, so the pseudo-inverse's rank cutoff is independent of factor scale.
        scale = 1 / np.sqrt(gram.diagonal().clip(1e-300))
        self._inverse = scale[:, None] * np.linalg.pinv(scale[:, None] * gram * scale, 1e-12, True) * scale

    def _apply_weights(self, values: np.ndarray) -> np.ndarray:
        return values if self._weight is None else values * self._weight

    def _compute_products(self, values: np.ndarray) -> np.ndarray:
        return compute_factor_products(self.factors, values, self._thread_pool)

    def project_gradients(self, gradients: np.ndarray) -> tuple[float, float]:
        """Project `gradients` in place, and return their L2 norm before and after."""
        squares_before = squares_after = 0.0
        for gradient in gradients:
            sums = self._compute_products(gradient)
            squares_before += sums[-1]
            squares_after += subtract_factor_fit(
                self.factors, self._inverse @ sums[:-1], self._weight, gradient, self._thread_pool
            )
        return float(squares_before**0.5), float(squares_after**0.5)

    def project_target(self, target: np.ndarray) -> np.ndarray:
        residuals = to_output_major(target).copy()
        for y in residuals:
            loadings = self._inverse @ self._compute_products(self._apply_weights(y))[:-1]
            subtract_factor_fit(self.factors, loadings, None, y, self._thread_pool)
        return to_row_major(residuals)


def neutralize_target(data: Dataset, ridge: float, thread_pool: ThreadPool) -> Dataset:
    return replace(data, target=FactorProjector(data, ridge, thread_pool).project_target(data.target))
