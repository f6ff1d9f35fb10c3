"""An objective defined by a user's function."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
lazy from scipy import optimize

from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.objectives.base import Objective, to_output_major, to_row_major
from arrowgbm.objectives.regression import SquaredError

type ObjectiveFunction = Callable[[np.ndarray, np.ndarray], Any]

DERIVATIVE_NAMES = ("gradients", "hessians")
MAX_BASE_SCORE = 4.0**54  # exceeds the largest valid target
STATIONARY_TOLERANCE = 1e-9  # of the summed gradient, relative to the sum of its magnitudes


class CustomObjective(Objective):
    """`function(predictions, targets)` returns gradients and hessians. RMSE is reported as the metric."""

    metric = "rmse"
    has_known_loss = False

    def __init__(self, data: Dataset, thread_pool: ThreadPool, function: ObjectiveFunction) -> None:
        super().__init__(data, thread_pool)
        self._function = function
        self._squared_error = SquaredError(data, thread_pool)

    def compute_base_score(self) -> np.ndarray:
        """Return a root of each output's summed gradient. With an offset, training starts from the offset."""
        base_score = np.zeros(self.n_outputs)
        if self.offsets is None:
            with np.errstate(all="ignore"):
                for output in range(self.n_outputs):
                    base_score[output] = self._find_gradient_root(base_score.copy(), output)
        return base_score

    def _find_gradient_root(self, base_score: np.ndarray, output: int) -> float:
        """Bracket the root and refine it, or return 0. The hessians may be substitutes, so none is used."""

        @cache
        def compute_gradient(score: float) -> float:
            base_score[output] = score
            gradients = self._call_function(self.broadcast_scores(base_score))[0][output]
            if not np.isfinite(gradients).all():
                return np.nan
            mean = self.compute_mean(gradients)
            return mean if abs(mean) > STATIONARY_TOLERANCE * self.compute_mean(np.abs(gradients)) else 0.0

        inner, outer = 0.0, -float(np.sign(compute_gradient(0.0)))
        while 0 < abs(outer) <= MAX_BASE_SCORE:
            if compute_gradient(outer) * outer > 0:
                return optimize.brentq(compute_gradient, inner, outer, xtol=1e-40, rtol=1e-12, disp=False)
            # A zero gradient may be an asymptote, so only a change of sign ends the search.
            if compute_gradient(outer) * outer < 0:
                inner = outer
            outer *= 4
        return 0.0

    def compute_metric_and_gradients(
        self,
        scores: np.ndarray,
        gradients: np.ndarray | None = None,
        hessians: np.ndarray | None = None,
        seed: int = 0,
    ) -> float:
        if gradients is not None and hessians is not None:
            derivatives = self._call_function(scores)
            for name, values in zip(DERIVATIVE_NAMES, derivatives, strict=True):
                if not np.isfinite(values).all():
                    raise ValueError(f"the objective function returned {name} that are not finite")
            weight = 1 if self.data.weight is None else self.data.weight
            gradients[:] = derivatives[0] * weight
            # A Newton step is undefined for a negative hessian.
            hessians[:] = derivatives[1].clip(0) * weight
            if gradients.any() and not hessians.any():
                raise ValueError(
                    "the objective function returned hessians that are all zero or less, which give no step; "
                    "return ones for a loss without curvature"
                )
        return self._squared_error.compute_metric_and_gradients(scores)

    def _call_function(self, scores: np.ndarray) -> list[np.ndarray]:
        """Return the unweighted gradients and hessians, each of shape (n_outputs, n_rows)."""
        result = self._function(to_row_major(scores), self.data.target.copy())
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise ValueError("the objective function must return a pair (gradients, hessians)")
        return [*map(self._convert_derivatives, result, DERIVATIVE_NAMES, strict=True)]

    def _convert_derivatives(self, result: Any, name: str) -> np.ndarray:
        values, shape = np.asarray(result, np.float64), self.data.target.shape
        if values.shape not in (shape, ()):
            raise ValueError(f"the objective function returned {name} of shape {values.shape}, not {shape}")
        return to_output_major(np.broadcast_to(values, shape))
