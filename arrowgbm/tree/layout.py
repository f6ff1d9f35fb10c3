"""Selects the memory layout that histogram construction reads. It affects speed only, never the model.

Features with few bins are bundled into one byte, so that one update of a joint histogram serves all of them.
Sparse features store only the values that differ from their most frequent bin.
"""

import numpy as np

from arrowgbm._kernels.binning.binned_matrix import BinnedMatrix
from arrowgbm._kernels.binning.sparse_binned_matrix import SparseBinnedMatrix
from arrowgbm._kernels.histogram.feature_blocks import RowMajorBinMatrix
from arrowgbm._kernels.histogram.sparse_feature_blocks import SparseBlocks
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.runtime.communicator import Communicator

SAMPLE_ROWS = 256
SPARSE_ENTRY_COST = 3  # relative to one dense histogram update
MIN_SAVED_UPDATES = 10  # per row, to cover the fixed cost of the sparse layout
CACHED_BLOCK_BINS = 1 << 15  # a sparse block's histogram of this size stays in the L2 cache
MIN_SPARSE_ROW_ENTRIES, MAX_SPARSE_ROW_ENTRIES = 3, 10  # mean entries per row in one sparse block


def build_bin_matrix(
    columns: BinnedMatrix,
    feature_table: np.ndarray,
    max_bundle_bins: int,
    n_threads: int,
    thread_pool: ThreadPool,
    communicator: Communicator,
) -> RowMajorBinMatrix:
    """Lay out the features in `feature_table`, for trees that are grown on `n_threads` threads.

    Its rows are (feature index, minimum bin, bin count, whether sparse_screening.pyx can search the feature).
    """
    features, min_bins, bin_counts, is_screenable = feature_table.T
    most_frequent_bins, density = min_bins.copy(), np.ones(len(features))
    is_stored_sparsely = np.zeros(len(features), bool)
    if isinstance(columns, SparseBinnedMatrix):
        is_stored_sparsely = columns.is_sparse[features]
        stored = features[is_stored_sparsely]
        most_frequent_bins[is_stored_sparsely] = columns.default_bins[stored]
        density[is_stored_sparsely] = np.diff(columns.offsets)[stored] / max(columns.n_rows, 1)
    rest = np.flatnonzero(~is_stored_sparsely)
    if len(rest) >= MIN_SAVED_UPDATES and not columns.wide:
        # Histograms are summed across workers, so all use the estimate of the worker with the most rows.
        local_estimate = _estimate_sparsity(columns.arrays, features[rest]) if columns.n_rows else None
        _, estimate = max(communicator.allgather((columns.n_rows, local_estimate)), key=lambda item: item[0])
        assert estimate is not None
        most_frequent_bins[rest], density[rest] = estimate
    members = np.column_stack([features, min_bins, bin_counts, most_frequent_bins - min_bins]).astype(
        np.int32
    )
    is_sparse = is_stored_sparsely | _select_sparse_features(bin_counts, density, max_bundle_bins)
    order, bundle_offsets = _bundle_features(bin_counts[~is_sparse], max_bundle_bins)
    kinds = (2 * is_stored_sparsely + is_screenable)[is_sparse]
    sparse_order = np.flatnonzero(is_sparse)[np.argsort(kinds, kind="stable")]
    block_offsets = _partition_sparse_blocks(bin_counts[sparse_order], density[sparse_order], np.sort(kinds))
    is_screened = is_screenable[sparse_order[block_offsets[:-1]]]
    sparse_blocks = SparseBlocks(columns, members[sparse_order], block_offsets, is_screened, thread_pool)
    return RowMajorBinMatrix(columns, members[~is_sparse][order], bundle_offsets, sparse_blocks, n_threads)


def _estimate_sparsity(columns: list[np.ndarray], features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's median bin in a row sample, and the fraction of rows in other bins.

    For a sparse feature, the median is the most frequent bin.
    """
    # Golden-ratio sequence: evenly spread, and not aliased with periodic data.
    rows = (np.arange(SAMPLE_ROWS) * 0.6180339887 % 1 * len(columns[features[0]])).astype(np.intp)
    sample = np.sort([columns[feature].take(rows) for feature in features], kind="stable")
    median = sample[:, SAMPLE_ROWS // 2]
    return median, (np.count_nonzero(sample != median[:, None], axis=1) + 0.5) / SAMPLE_ROWS


def _select_sparse_features(bin_counts: np.ndarray, density: np.ndarray, max_bundle_bins: int) -> np.ndarray:
    """Return a mask of the features for which the sparse layout needs fewer histogram updates."""
    dense_updates = 1 / np.maximum(np.log2(max(max_bundle_bins, 1)) // np.log2(bin_counts), 1)
    saved_updates = np.maximum(dense_updates - SPARSE_ENTRY_COST * density, 0)
    return (saved_updates > 0) & (saved_updates.sum() >= MIN_SAVED_UPDATES)


def _partition_sparse_blocks(bin_counts: np.ndarray, density: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """Return offsets that divide the features, sorted by `kinds`, into blocks of one kind and equal load."""
    if not len(kinds):
        return np.zeros(1, np.int32)
    # Every block has an offset for every row, so only the entries per row can pay for more blocks.
    block_bins = max(CACHED_BLOCK_BINS, bin_counts.sum() / max(density.sum() / MIN_SPARSE_ROW_ENTRIES, 1))
    load = np.cumsum(np.maximum(bin_counts / block_bins, density / MAX_SPARSE_ROW_ENTRIES))
    kind_starts = np.flatnonzero(np.diff(kinds)) + 1
    n_blocks = max(int(load[-1]) + 1, 2 - len(kind_starts))
    boundaries = np.searchsorted(load, load[-1] * np.arange(1, n_blocks) / n_blocks)
    return np.unique([0, *boundaries, *kind_starts, len(load)]).astype(np.int32)


def _bundle_features(bin_counts: np.ndarray, max_bundle_bins: int) -> tuple[list[int], np.ndarray]:
    """Return a permutation of the features, and each bundle's offset in it.

    Each bundle takes the remaining feature with the most bins and is filled with those with the fewest. The
    largest comes last, so that marginalizing the joint histogram operates on long contiguous ranges.
    """
    remaining, sizes = np.argsort(bin_counts, kind="stable").tolist(), bin_counts.tolist()
    order: list[int] = []
    offsets = [0]
    next_smallest = 0
    while next_smallest < len(remaining):
        largest = remaining.pop()
        joint_bins = sizes[largest]
        while (
            next_smallest < len(remaining) and joint_bins * sizes[remaining[next_smallest]] <= max_bundle_bins
        ):
            order.append(remaining[next_smallest])
            joint_bins *= sizes[order[-1]]
            next_smallest += 1
        order.append(largest)
        offsets.append(len(order))
    return order, np.array(offsets, np.int32)


def compute_max_bundle_bins(
    n_rows: int, max_depth: int | None, max_leaves: int | None, n_tree_outputs: int
) -> int:
    """Return the largest joint bin count for which bundling saves time.

    With one output, marginalizing a joint histogram costs about one row update per bin, because several bins
    fit in a SIMD vector. The cost grows with `n_tree_outputs`.
    """
    depth = min(max_depth or 20, 20)
    n_histograms = min(2 ** (depth - 1), max_leaves or n_rows)
    return min(
        n_rows * (2 + n_histograms.bit_length()) // (10 * min(n_tree_outputs, 8) * max(n_histograms, 1)), 256
    )
