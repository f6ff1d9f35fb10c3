"""Total gains and split counts."""

import numpy as np

from arrowgbm.ensemble.ensemble import Ensemble


def sum_splits_by_feature(ensemble: Ensemble, by_gain: bool) -> np.ndarray:
    trees = ensemble.trees
    is_split = trees.feature >= 0
    return np.bincount(
        trees.feature[is_split], trees.gain[is_split] if by_gain else None, len(ensemble.features)
    )


def compute_split_importances(ensemble: Ensemble, by_gain: bool) -> np.ndarray:
    """Return each input's total gain or split count. A feature's sources share its value equally."""
    sources = [feature.transform.sources for feature in ensemble.features]
    counts = np.array([*map(len, sources)], np.intp)
    inputs = np.array([*indices for indices in sources], np.intp)
    shares = (sum_splits_by_feature(ensemble, by_gain) / counts).repeat(counts)
    return np.bincount(inputs, shares, len(ensemble.schema.names)).astype(np.float64)


def compute_gain_fractions(ensemble: Ensemble) -> np.ndarray:
    """Return each column's fraction of the total gain."""
    gains = np.bincount(ensemble.schema.column_indices, compute_split_importances(ensemble, by_gain=True))
    return gains / (gains.sum() or 1)
