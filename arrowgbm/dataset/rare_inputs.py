"""Finds the inputs of a very wide table that are too rarely non-zero to be worth a feature.

Each feature costs time in every node of every tree, however few values it has. An input with fewer non-zero
values than `min_data_in_leaf` has no valid split, so omitting it loses nothing.
"""

import numpy as np

from arrowgbm._kernels.binning.sparse_binning import count_nonzeros
from arrowgbm.dataset.source import TrainingSource
from arrowgbm.runtime.communicator import Communicator
from arrowgbm.tables.reader import TableReader

MIN_KEPT_INPUTS = 1 << 12
# An input is always kept if it is non-zero in this many rows, or in more than this fraction of the rows.
COMMON_ROWS, COMMON_FRACTION = 20, 0.001


def find_rare_inputs(
    source: TrainingSource, reader: TableReader, min_data_in_leaf: int | None, communicator: Communicator
) -> tuple[np.ndarray, int]:
    """Return a mask of the rare inputs, and the least `min_data_in_leaf` at which none of them can be split.

    The `min_data_in_leaf` argument is None if the search chooses it.
    """
    is_number = np.array([kind == "number" for kind in reader.schema.kinds])
    if is_number.sum() <= MIN_KEPT_INPUTS:
        return np.zeros_like(is_number), 1
    counts = np.zeros(len(is_number), np.int64)
    for scan in source.plan_scans(len(counts)):
        inputs = scan.start + np.flatnonzero(is_number[scan.start : scan.stop])
        for _, batch in source.scan_batches(reader, scan):
            counts[inputs] += count_nonzeros(batch, inputs)
    counts = communicator.allreduce_sum(counts)
    min_count = min(
        max(np.sort(counts)[-MIN_KEPT_INPUTS], 1),
        int(COMMON_FRACTION * source.total_rows) + 1,
        min_data_in_leaf or COMMON_ROWS,
        COMMON_ROWS,
    )
    is_rare = is_number & (counts < min_count)
    is_rare[counts.argmax()] = False  # training needs a feature, even if every value is zero
    return is_rare, int(counts[is_rare].max(initial=0)) + 1
