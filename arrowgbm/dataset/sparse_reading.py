"""Selects and bins the features of a SciPy matrix that are stored as `SparseBins`.

Their bins, and so the model, are the same as with dense storage.
"""

from itertools import compress

import numpy as np
from scipy import sparse

from arrowgbm._kernels.binning.sparse_binning import bin_nonzeros, count_nonzeros, extract_nonzeros
from arrowgbm.dataset.source import TrainingSource
from arrowgbm.dataset.sparse_bins import SparseBins
from arrowgbm.features.feature import Feature
from arrowgbm.features.numeric import NumericTransform
from arrowgbm.runtime.memory import check_memory_limit
from arrowgbm.tables.reader import TableReader

MAX_DENSITY = 1 / 32  # above it, a dense column is faster and at most a few times larger
MIN_DENSE_FEATURES = 64  # the search for similar rows compares only dense columns

type Features = tuple[Feature, ...]


def separate_sparse_features(
    features: Features, source: TrainingSource, reader: TableReader, keep_values: bool
) -> tuple[Features, Features]:
    """Return the features to store densely, and those to store sparsely."""
    if not source.is_sparse:
        return features, ()
    is_sparse = np.zeros(len(features), bool)
    if not keep_values:
        sources = _list_sources(features)
        [(_, batch)] = source.scan_batches(reader, ())
        is_sparse[:] = [type(item.transform) is NumericTransform and item.n_bins <= 256 for item in features]
        counts = count_nonzeros(batch, sources[is_sparse])
        is_rare = counts <= MAX_DENSITY * source.n_rows
        is_rare[np.argsort(-counts, kind="stable")[:MIN_DENSE_FEATURES]] = False
        is_sparse[is_sparse] = is_rare
    dense_features = tuple(compress(features, ~is_sparse))
    check_memory_limit(
        f"the bins of {source.table_name}'s {source.n_rows:,} rows x {len(dense_features):,} dense columns",
        source.n_rows * len(dense_features) * (10 if keep_values else 2),
        0,
        'Use fewer rows or columns, or leaf_model="constant", which keeps sparse columns sparse.',
    )
    return dense_features, tuple(compress(features, is_sparse))


def read_sparse_bins(features: Features, source: TrainingSource, reader: TableReader) -> SparseBins | None:
    """`source` can be any container, since an evaluation set follows the training set's storage."""
    if not features:
        return None
    sources = _list_sources(features)
    edges = np.concatenate([np.asarray(feature.edges) for feature in features])
    edge_offsets = np.cumsum([0, *(feature.n_bins - 2 for feature in features)])
    parts = []
    for _, batch in source.scan_batches(reader, sources.tolist()):
        values, rows, offsets = extract_nonzeros(batch, sources)
        bins, zero_bins = bin_nonzeros(values, offsets, edges, edge_offsets)
        is_kept = bins != np.repeat(zero_bins, np.diff(offsets))
        offsets = np.append(0, is_kept.cumsum())[offsets]
        parts.append(sparse.csc_array((bins[is_kept], rows[is_kept], offsets), (batch.n_rows, len(features))))
    return SparseBins(sparse.vstack(parts, "csc").sorted_indices(), zero_bins)


def _list_sources(features: Features) -> np.ndarray:
    return np.array([feature.transform.source for feature in features], np.intp)
