"""The interface between the boosting loop and a loss function."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from arrowgbm._kernels.gradients.pointwise_loss import LossKernel
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.ensemble.links import Link, allows_shared_offset, apply_inverse_link
from arrowgbm.ensemble.output_spec import OutputSpec

MAX_LOG_STEP = 5.0  # `max_step` for scores on a log or log-odds scale


class Objective:
    """A loss function bound to one dataset. Scores and gradients have shape (n_outputs, n_rows)."""

    metric: str  # name of the value that `compute_metric_and_gradients` returns
    higher_is_better = False
    link: Link = "identity"
    max_step = np.inf  # bound on a leaf's Newton step, for losses whose hessian can vanish
    has_bounded_gradients = False  # unweighted gradients have a fixed range
    has_constant_hessian = False  # the hessian equals the sample weight, so no hessian buffer is passed
    renews_leaf_values = False  # implements `renew_leaf_values`
    quantiles: list[float] | None = None  # what the outputs estimate, if they are several quantiles
    option_names: tuple[str, ...] = ()  # the registry's options that `__init__` takes after `thread_pool`

    # Capabilities. Callers test these, never the concrete class.
    has_known_loss = True  # False if only the derivatives are known, so `metric` is a substitute
    has_loss_kernels = False  # implements `bind_loss_kernels` and `reduce_loss`
    has_log_likelihood_metric = False  # `metric` is a mean negative log-likelihood, whose zero is arbitrary
    has_coupled_outputs = False  # the outputs must share each tree
    has_independent_outputs = False  # output k depends only on column k of y
    estimates_mean = False  # the predictions are the mean of y, under a log link
    needs_out_of_fold_scores = False  # in `fit_output_spec`
    is_ranking = False  # implements `compute_ndcg`
    supports_distributed = False  # needs only sums over the workers' rows
    supports_target_neutralization = False  # allows neutralization="pre_target"

    def __init__(self, data: Dataset, thread_pool: ThreadPool) -> None:
        self.data, self.thread_pool = data, thread_pool

    @property
    def n_outputs(self) -> int:
        return len(self.targets)

    @property
    def n_hessians(self) -> int:
        """Hessian entries per row: the diagonal, or the lower triangle of the full matrix."""
        return self.n_outputs

    @cached_property
    def targets(self) -> np.ndarray:
        return to_output_major(self.data.target)

    @cached_property
    def offsets(self) -> np.ndarray | None:
        if self.data.offset is None:
            return None
        offsets = to_output_major(self.data.offset)
        if len(offsets) != self.n_outputs and not (len(offsets) == 1 and allows_shared_offset(self.link)):
            raise ValueError(
                f"offset has {len(offsets)} column(s), but the model has {self.n_outputs} output(s)"
            )
        return np.broadcast_to(offsets, (self.n_outputs, self.data.n_rows))

    @cached_property
    def total_weight(self) -> float:
        if self.data.weight is None:
            return self.data.total_rows
        return self.data.communicator.allreduce_reproducible_sum(self.data.weight)[0]

    def validate_target(
        self, is_invalid: np.ndarray, requirement: str, values: np.ndarray | None = None
    ) -> None:
        """Raise ValueError for the first invalid one of `values`, which default to the target."""
        if is_invalid.any():
            data, index = self.data, np.unravel_index(is_invalid.argmax(), is_invalid.shape)
            row = data.first_row + index[0] if data.input_rows is None else data.input_rows[index[0]]
            value = (data.target if values is None else values)[index]
            raise ValueError(f"{requirement}, but row {row} is {value:g}")

    def compute_mean(self, values: np.ndarray) -> float:
        """Return the weighted mean over all workers' rows. The result is independent of row order."""
        weighted = values if self.data.weight is None else values * self.data.weight
        return self.data.communicator.allreduce_reproducible_sum(weighted)[0] / self.total_weight

    def broadcast_scores(self, base_score: np.ndarray) -> np.ndarray:
        """Return the initial scores: `base_score` for every row, plus the offsets."""
        scores = np.repeat(base_score[:, None], self.data.n_rows, axis=1)
        if self.offsets is not None:
            scores += self.offsets
        return scores

    def compute_base_score(self) -> np.ndarray:
        """Return the constant score per output that minimizes the loss."""
        return np.zeros(self.n_outputs)

    def compute_metric_and_gradients(
        self,
        scores: np.ndarray,
        gradients: np.ndarray | None = None,
        hessians: np.ndarray | None = None,
        seed: int = 0,
    ) -> float:
        """Return the metric, and write the weighted derivatives to the buffers that are not None.

        `seed` is used only by stochastic objectives.
        """
        raise NotImplementedError

    def bind_loss_kernels(
        self, scores: np.ndarray, gradients: np.ndarray | None, hessians: np.ndarray | None
    ) -> list[LossKernel]:
        """Return kernels that do the work of `compute_metric_and_gradients` whenever they are evaluated.

        If `renews_leaf_values`, they may be valid only for the current `scores`.
        """
        raise NotImplementedError

    def reduce_loss(self, total_loss: float) -> float:
        """Return the metric, given this worker's sum over the results of the loss kernels."""
        raise NotImplementedError

    def compute_negative_gradients(self, base_score: np.ndarray) -> np.ndarray:
        """Return the unweighted negative gradients of a one-output objective at `base_score`."""
        gradients, hessians = np.empty((2, 1, self.data.n_rows), np.float32)
        self.compute_metric_and_gradients(self.broadcast_scores(base_score), gradients, hessians)
        return np.divide(-gradients[0], 1 if self.data.weight is None else self.data.weight, dtype=np.float64)

    def compute_risk(self, scores: np.ndarray) -> np.ndarray:
        """Return a score per row that is higher for earlier events. Requires `data.event`."""
        raise NotImplementedError

    def compute_ndcg(self, scores: np.ndarray, cutoff: int | None) -> float:
        """Return NDCG at `cutoff`, averaged over queries and outputs. Requires `is_ranking`."""
        raise NotImplementedError

    def compute_predictions(self, scores: np.ndarray) -> np.ndarray:
        """Return what `predict` (or `predict_proba`) would return for `scores`."""
        return to_row_major(apply_inverse_link(self.link, scores))

    def compute_encoding_targets(self, base_score: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the values that target encoding averages: targets or, with offsets, initial residuals."""
        if self.offsets is None:
            return iter(self.targets)
        return iter(
            self.targets - to_output_major(self.compute_predictions(self.broadcast_scores(base_score)))
        )

    def renew_leaf_values(
        self, scores: np.ndarray, output: int, rows: np.ndarray, leaf_offsets: np.ndarray
    ) -> np.ndarray:
        """Return each leaf's loss-minimizing step from the `scores` of one output.

        Leaf i holds `rows[leaf_offsets[i] : leaf_offsets[i + 1]]`. Requires `renews_leaf_values`.
        """
        raise NotImplementedError

    def compute_step_scale(self, scores: np.ndarray, output: int) -> float:
        """Return the factor that converts a Newton step on dimensionless gradients to the target's unit."""
        return 1.0

    def fit_output_spec(self, output: OutputSpec, scores: np.ndarray) -> OutputSpec:
        """Return `output` with the parameters that are estimated after boosting, such as a baseline hazard.

        `scores` are the training rows' final scores or, with `needs_out_of_fold_scores`, cross-fitted ones.
        """
        return output


def to_output_major(values: np.ndarray) -> np.ndarray:
    """Convert shape (n_rows,) or (n_rows, n_outputs) to (n_outputs, n_rows)."""
    return np.ascontiguousarray(values.T) if values.ndim == 2 else values[None]


def to_row_major(values: np.ndarray) -> np.ndarray:
    """Copy shape (n_outputs, n_rows) to (n_rows, n_outputs), or to (n_rows,) for one output."""
    return values[0].copy() if len(values) == 1 else values.T.copy()
