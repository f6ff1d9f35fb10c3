"""Mixing weights for a layer's trees. `steps` is trees x rows: each tree's prediction for each row.

The products over rows use einsum, because BLAS rounds differently on different thread counts.
"""

import math

import numpy as np
from scipy.optimize import nnls

RANK_TOLERANCE = 1e-14  # eigenvalues below this fraction of the largest are treated as zero


def compute_nnls_weights(steps: np.ndarray, gradients: np.ndarray, hessians: np.ndarray) -> np.ndarray:
    """Return the w >= 0 that minimizes sum(h (w @ steps + g / h)^2), normalized to sum to 1."""
    eigenvalues, eigenvectors = np.linalg.eigh(np.einsum("in,jn->ij", steps * hessians, steps))
    is_nonzero = eigenvalues > RANK_TOLERANCE * eigenvalues[-1]
    weights = np.zeros(len(steps))
    if is_nonzero.any():
        # The Gram matrix's square root gives an equivalent problem whose size is independent of n_rows.
        roots, basis = np.sqrt(eigenvalues[is_nonzero] / eigenvalues[-1]), eigenvectors[:, is_nonzero].T
        right_hand_side = np.einsum("in,n->i", steps, gradients.astype(np.float64)) / -eigenvalues[-1]
        weights = nnls(roots[:, None] * basis, basis @ right_hand_side / roots, maxiter=30 * len(steps))[0]
    return weights / weights.sum() if weights.any() else np.full(len(steps), 1 / len(steps))


def compute_condition_number(steps: np.ndarray) -> float:
    """Return the condition number of `steps`, or infinity above 1e7 (numerically rank-deficient)."""
    eigenvalues = np.linalg.eigvalsh(np.einsum("in,jn->ij", steps, steps))
    return (
        math.sqrt(eigenvalues[-1] / eigenvalues[0])
        if eigenvalues[0] > RANK_TOLERANCE * eigenvalues[-1]
        else math.inf
    )
