"""Collective operations between the workers of a fit."""

import numpy as np


class Communicator:
    """A single-worker communicator, and the base class of distributed ones.

    All workers must make the same calls in the same order. Each holds one contiguous, possibly empty range
    of the table's rows, in rank order.
    """

    size = 1
    rank = 0

    def allgather[T](self, value: T) -> list[T]:
        """Return every worker's `value`, in rank order."""
        return [value]

    def allreduce_sum(self, values: np.ndarray) -> np.ndarray:
        """Return the elementwise sum of `values` over all workers."""
        return values

    def allgather_value_counts(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the sorted distinct values of all workers, and their counts."""
        gathered = self.allgather(np.unique(values, return_counts=True))
        worker_values, worker_counts = zip(*gathered, strict=True)
        distinct, inverse = np.unique(np.concatenate(worker_values), return_inverse=True)
        return distinct, np.bincount(inverse, np.concatenate(worker_counts))

    def allreduce_reproducible_sum(
        self, values: np.ndarray, groups: np.ndarray | None = None, n_groups: int = 1
    ) -> np.ndarray:
        """Return the sums of the finite `values` by group over all workers, independent of row order.

        Each value is split into a coarse and a fine fixed-point part, which float64 sums exactly.
        """
        extents = self.allgather((max(values.max(initial=0), -float(values.min(initial=0))), len(values)))
        grid_bits = 52 - sum(count for _, count in extents).bit_length()
        exponent = int(np.frexp(float(max(magnitude for magnitude, _ in extents)))[1]) - grid_bits
        sums = np.zeros((2, n_groups))
        chunk_size = max(1 << 16, n_groups)
        for start in range(0, len(values), chunk_size):
            scaled = np.ldexp(values[start : start + chunk_size].astype(np.float64), -exponent)
            coarse = np.rint(scaled)
            for total, part in zip(sums, (coarse, np.rint((scaled - coarse) * 2.0**grid_bits)), strict=True):
                total += (
                    part.sum()
                    if groups is None
                    else np.bincount(groups[start : start + chunk_size], part, n_groups)
                )
        coarse, fine = self.allreduce_sum(sums)
        return np.ldexp(coarse + fine * 2.0**-grid_bits, exponent)


LOCAL_COMMUNICATOR = Communicator()
