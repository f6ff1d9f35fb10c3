"""Squared error of a formula whose parameters are the model's outputs, with Gauss-Newton hessians."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np

from arrowgbm._kernels.runtime.parallel_map import parallel_map
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.objectives.base import Objective
from arrowgbm.objectives.curve import Curve, validate_finite_predictions
from arrowgbm.objectives.curve_fitting import CurveFitProblem, compute_difference_steps, fit_constant_scores

BLOCK_ROWS = 1 << 17  # for smaller blocks, GIL contention outweighs the parallel speedup
ROW_COST_NS = 20
MAX_DERIVATIVE = 1e12  # larger values indicate a discontinuity, and their squares would overflow

type BlockEvaluation = tuple[list[np.ndarray], np.ndarray]  # theta and formula(theta, x)


class FormulaLoss(Objective):
    """Derivatives are normalized by the std of y and by `score_scales`, so damping is dimensionless."""

    metric = "rmse"
    has_coupled_outputs = True

    def __init__(
        self,
        data: Dataset,
        thread_pool: ThreadPool,
        curve: Curve,
        precond: str,
        initial_guess: np.ndarray | None,
    ) -> None:
        super().__init__(data, thread_pool)
        assert data.model_input is not None
        if data.target.ndim != 1 or data.model_input.ndim != 1:
            raise ValueError("y and model_input must each hold one number per row")
        self.x, self.curve, self.link = data.model_input, curve, curve.links
        self.has_constant_hessian = precond == "plain"
        self._initial_guess = initial_guess
        outputs = range(self.n_outputs)
        self._hessian_indices = [
            (k, j) for k in outputs for j in (range(k + 1) if precond == "full" else [k])
        ]
        n_blocks = 1 << ((data.n_rows - 1) // BLOCK_ROWS).bit_length()
        self._blocks = [
            slice(*bounds) for bounds in pairwise(np.arange(n_blocks + 1) * data.n_rows // n_blocks)
        ]
        self._cached_evaluations: dict[int, BlockEvaluation] = {}  # keyed by the block's first row

    @property
    def n_outputs(self) -> int:
        return len(self.curve.links)

    @property
    def n_hessians(self) -> int:
        return len(self._hessian_indices)

    @cached_property
    def _target_std(self) -> float:
        y = self.data.target
        mean = self.compute_mean(y)
        return self.compute_mean(np.square(y - mean)) ** 0.5 if np.ptp(y) else abs(mean) or 1.0

    @cached_property
    def _problem(self) -> CurveFitProblem:
        weight = np.ones(self.data.n_rows) if self.data.weight is None else self.data.weight
        return CurveFitProblem(
            x=self.x, y=self.data.target, weights=weight, target_std=self._target_std, curve=self.curve
        )

    def compute_base_score(self) -> np.ndarray:
        raw = fit_constant_scores(self._problem, self._initial_guess)
        self.score_scales = self._problem.compute_score_scales(raw)
        self._difference_steps = compute_difference_steps(raw, self.score_scales)
        return raw

    def compute_encoding_targets(self, base_score: np.ndarray) -> Iterator[np.ndarray]:
        yield self.data.target - self.curve.predict_constant(base_score, self.x)

    def evaluate_candidate_scores(self, scores: np.ndarray, row_losses: np.ndarray) -> float:
        """Write the weighted squared errors, which may be non-finite, to `row_losses`; return their sum.

        The next `compute_metric_and_gradients` call must pass the same `scores`: it reuses cached values.
        """

        def fill_block_losses(rows: slice) -> float:
            theta, predicted = self._evaluate_formula(scores, rows)
            self._cached_evaluations[rows.start] = theta, predicted
            losses = np.square(predicted - self.data.target[rows], out=row_losses[rows])
            if self.data.weight is not None:
                losses *= self.data.weight[rows]
            return losses.sum()

        return self._sum_over_blocks(fill_block_losses)

    def compute_metric_and_gradients(
        self,
        scores: np.ndarray,
        gradients: np.ndarray | None = None,
        hessians: np.ndarray | None = None,
        seed: int = 0,
    ) -> float:
        def evaluate_block(rows: slice) -> float:
            cached = self._cached_evaluations.pop(rows.start, None)
            theta, predicted = cached or self._evaluate_formula(scores, rows)
            residuals = predicted - self.data.target[rows]
            weighted = residuals if self.data.weight is None else residuals * self.data.weight[rows]
            if not np.isfinite(loss := np.einsum("n,n", weighted, residuals)):
                validate_finite_predictions(predicted, theta, self.x[rows], "during training")
            if gradients is not None:
                jacobian = self._compute_jacobian(scores[:, rows], theta, predicted, self.x[rows])
                normalized = (weighted / self._target_std).astype(np.float32)
                np.multiply(jacobian, normalized, out=gradients[:, rows])
                if hessians is not None:
                    self._fill_hessians(jacobian, rows, hessians)
            return loss

        return (self._sum_over_blocks(evaluate_block) / self.total_weight) ** 0.5

    def _sum_over_blocks(self, function: Callable[[slice], float]) -> float:
        """Return the sum of `function` over the row blocks, in an order independent of the thread count."""

        def run_block(index: int) -> float:
            with np.errstate(all="ignore"):
                return function(self._blocks[index])

        cost_ns = ROW_COST_NS * self.data.n_rows if len(self._blocks) > 1 else 0
        return sum(parallel_map(self.thread_pool, run_block, len(self._blocks), cost_ns))

    def _evaluate_formula(self, scores: np.ndarray, rows: slice) -> BlockEvaluation:
        theta = self.curve.to_parameters(scores[:, rows])
        return theta, self.curve(theta, self.x[rows]).copy()  # the formula may reuse its output buffer

    def _compute_jacobian(
        self, raw: np.ndarray, theta: list[np.ndarray], predicted: np.ndarray, x: np.ndarray
    ) -> np.ndarray:
        """Return forward differences of shape (n_params, n_rows); zero at the formula's domain boundary."""
        jacobian = np.empty(raw.shape, np.float32)
        for k, step in enumerate(self._difference_steps):
            perturbed = [*theta[:k], self.curve.apply_link(k, raw[k] + step), *theta[k + 1 :]]
            difference = self.curve(perturbed, x) - predicted
            np.multiply(difference, self.score_scales[k] / (step * self._target_std), out=jacobian[k])
        if not -MAX_DERIVATIVE < jacobian.min() <= jacobian.max() < MAX_DERIVATIVE:
            jacobian[~(np.abs(jacobian) < MAX_DERIVATIVE)] = 0
        return jacobian

    def _fill_hessians(self, jacobian: np.ndarray, rows: slice, hessians: np.ndarray) -> None:
        weight = self.data.weight
        weighted = jacobian if weight is None else jacobian * weight[rows].astype(np.float32)
        for hessian, (k, j) in zip(hessians, self._hessian_indices, strict=True):
            np.multiply(weighted[k], jacobian[j], out=hessian[rows])
