"""Losses that are a sum over rows and outputs."""

import numpy as np

from arrowgbm._kernels.gradients.pointwise_loss import Loss, LossKernel
from arrowgbm.objectives.base import Objective


class PointwiseObjective(Objective):
    """An objective whose loss and derivatives the `pointwise_loss` kernel computes in one pass."""

    loss: Loss
    has_loss_kernels = True

    def compute_loss_parameter(self, scores: np.ndarray, output: int) -> float:
        """Return the kernel's scalar parameter: quantile alpha, Huber delta or Tweedie power."""
        return 0.0

    def to_metric(self, mean_loss: float) -> float:
        """Convert the mean of the kernel's per-row loss to the reported metric."""
        return mean_loss

    def adjust_for_offsets(self, base_score: np.ndarray) -> np.ndarray:
        """Return the best constant given the offsets, by Newton's method from the best one without them.

        Steps for several outputs are halved, because the softmax's diagonal hessian overshoots.
        """
        if self.offsets is None:
            return base_score
        base_score = base_score - [*map(self.compute_mean, self.offsets)]
        gradients, hessians = np.empty((2, self.n_outputs, self.data.n_rows), np.float32)
        sum_rows = self.data.communicator.allreduce_reproducible_sum
        for _ in range(50):
            self.compute_metric_and_gradients(self.broadcast_scores(base_score), gradients, hessians)
            steps = [
                -sum_rows(g)[0] / (sum_rows(h)[0] + 1e-30) for g, h in zip(gradients, hessians, strict=True)
            ]
            base_score = base_score + np.clip(steps, -1, 1) / min(self.n_outputs, 2)
            if np.abs(steps).max() < 1e-6:
                break
        return base_score

    def compute_metric_and_gradients(
        self,
        scores: np.ndarray,
        gradients: np.ndarray | None = None,
        hessians: np.ndarray | None = None,
        seed: int = 0,
    ) -> float:
        return self.reduce_loss(sum_kernel_losses(self.bind_loss_kernels(scores, gradients, hessians)))

    def bind_loss_kernels(
        self, scores: np.ndarray, gradients: np.ndarray | None, hessians: np.ndarray | None
    ) -> list[LossKernel]:
        # Huber's metric is the MAE, so its delta is needed only for gradients.
        needs_parameter = gradients is not None or self.loss != Loss.HUBER

        def bind_kernel(output: int, target: np.ndarray) -> LossKernel:
            outputs = slice(None) if self.loss == Loss.SOFTMAX else slice(output, output + 1)
            return LossKernel(
                self.loss,
                self.compute_loss_parameter(scores, output) if needs_parameter else 0.0,
                scores[outputs],
                target,
                self.data.weight,
                None if gradients is None else gradients[outputs],
                None if hessians is None else hessians[outputs],
                self.thread_pool,
            )

        return [bind_kernel(output, target) for output, target in enumerate(self.targets)]

    def reduce_loss(self, total_loss: float) -> float:
        total_loss = sum(self.data.communicator.allgather(total_loss))
        return self.to_metric(total_loss / (self.total_weight * len(self.targets)))


def sum_kernel_losses(kernels: list[LossKernel]) -> float:
    """Evaluate `kernels`, and add their losses as round_loop.pyx does: without the compensation of `sum`."""
    total_loss = 0.0
    for kernel in kernels:
        total_loss += kernel.evaluate()
    return total_loss
