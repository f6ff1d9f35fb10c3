"""Recognizes training rows by their targets, without storing them."""

import numpy as np

from arrowgbm._kernels.gradients.window_hash import sample_window_hashes
from arrowgbm.ensemble.calibration import TargetFingerprint
from arrowgbm.runtime.communicator import Communicator

WINDOWS = (1, 8, 64, 512)
SAMPLE_SIZE, FINGERPRINT_SIZE = 256, 160
MAX_REPEATED_FRACTION = 0.02  # of the runs; it estimates the probability that a new run matches by chance
MIN_UNSORTED_FRACTION = 0.1
MIN_MATCHES, MIN_MATCHED_FRACTION = 5, 0.4


def create_fingerprint(target: np.ndarray, communicator: Communicator) -> TargetFingerprint | None:
    """Return None if no window tells rows apart, as for a constant target. Every worker must call it."""
    lengths, tails = zip(*communicator.allgather((len(target), target[-WINDOWS[-1] :])), strict=True)
    preceding = np.concatenate([target[:0], *tails[: communicator.rank]])

    def prepend_rows(count: int) -> np.ndarray:
        prefix = preceding[max(len(preceding) - count, 0) :]
        return np.concatenate([prefix, target]) if len(prefix) else target

    # Other rows can repeat values that are unique here, if these are ranks, or runs of a sorted column.
    values = prepend_rows(1)
    masks = [values[1:] > values[:-1], values[1:] < values[:-1], target != np.rint(target)]
    n_rises, n_falls, n_fractional = np.sum(communicator.allgather([*map(np.count_nonzero, masks)]), axis=0)
    is_sorted = min(n_rises, n_falls) < MIN_UNSORTED_FRACTION * max(n_rises, n_falls)
    for window in WINDOWS[0 if n_fractional else 1 : 1 if is_sorted else None]:
        if (n_runs := sum(lengths) - window + 1) < 2 * MIN_MATCHES:
            break
        expected_count = min(SAMPLE_SIZE, n_runs)
        max_hash = (2**63 - 1) * expected_count // n_runs
        sample = sample_window_hashes(prepend_rows(window - 1), window, max_hash)
        hashes, counts = communicator.allgather_value_counts(sample)
        if len(hashes) >= max((1 - MAX_REPEATED_FRACTION) * counts.sum(), 0.75 * expected_count):
            return TargetFingerprint(window, hashes[:FINGERPRINT_SIZE])
    return None


def has_training_rows(fingerprint: TargetFingerprint, target: np.ndarray) -> bool:
    hashes = np.unique(sample_window_hashes(target, fingerprint.window, fingerprint.hashes[-1]))
    n_matches = np.count_nonzero(np.isin(hashes, fingerprint.hashes))
    return bool(n_matches >= max(MIN_MATCHES, MIN_MATCHED_FRACTION * len(hashes)))
