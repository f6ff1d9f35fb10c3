"""The search's subsample of a large table: random rows, plus the rare ones that those would miss."""

import math
from dataclasses import replace

import numpy as np

from arrowgbm._kernels.columnar.category_table import TABLE_OFFSET
from arrowgbm._kernels.columnar.code_aggregation import count_by_code, gather_by_code
from arrowgbm._kernels.runtime.counter_rng import derive_seed, generate_uniform
from arrowgbm.dataset.clusters import count_ids, get_cluster_ids
from arrowgbm.dataset.dataset import Dataset

MIN_SAMPLED_CLUSTERS = 100
MIN_STRATUM_ROWS = 100
MAX_RARE_FRACTION = 0.1  # of the sample size, which rare classes may add, and rare segments too
MAX_SEGMENT_VALUES = 64  # a column with more bins or categories does not define segments
N_EXTREMES, MIN_EXTREME_VARIANCE = 200, 0.1


def sample_search_rows(data: Dataset, max_rows: float, seed: int) -> Dataset:
    """Return about `max_rows` rows, in whole clusters, plus rare classes, segments and extreme targets.

    Rare classes and segments keep their weight, so the search learns them from as many rows as the final fit.
    Extreme targets are weighted down to their share, since they would bias the mean.
    """
    key, fraction = derive_seed(seed, "search sample"), max_rows / data.total_rows
    if fraction >= 1:
        return data
    ids = get_cluster_ids(data) if data.clusters else data.group
    if ids is not None and (n_ids := count_ids(data, ids)) * fraction >= MIN_SAMPLED_CLUSTERS:
        draws = generate_uniform(key, 0, n_ids)[ids]
    else:
        draws = generate_uniform(key, data.first_row, data.n_rows)
    is_sampled = draws < fraction
    if (classes := data.metadata.classes) is not None:
        target = data.target.astype(np.min_scalar_type(len(classes)))
        is_sampled |= _sample_rare_strata(data, [(target, len(classes))], draws, fraction)
    if data.group is not None:  # a ranking query must stay whole
        return data.take(is_sampled)
    schema = data.metadata.schema
    columns = [(bins, feature.n_bins) for feature, bins in data.bins.items()]
    columns += [
        (codes, schema.count_categories(source) + TABLE_OFFSET) for source, codes in data.codes.items()
    ]
    columns = [item for item in columns if item[1] <= MAX_SEGMENT_VALUES]
    is_segment = np.array([item.n_bins <= MAX_SEGMENT_VALUES for item in data.metadata.sparse_features])
    entries = data.sparse_bins.list_entries(is_segment) if data.sparse_bins else None
    is_sampled |= _sample_rare_strata(data, columns, draws, fraction, entries)
    if classes is None and (is_extreme := _find_extremes(data)) is not None:
        weight = np.where(is_extreme, fraction, 1.0) * (1 if data.weight is None else data.weight)
        return replace(data, weight=weight).take(is_sampled | is_extreme)
    return data.take(is_sampled)


def _sample_rare_strata(
    data: Dataset,
    columns: list[tuple[np.ndarray, int]],
    draws: np.ndarray,
    fraction: float,
    sparse_entries: tuple[np.ndarray, np.ndarray] | None = None,
) -> np.ndarray:
    """Return a mask of about MIN_STRATUM_ROWS rows for each value of which `fraction` would sample fewer."""
    counts = [data.communicator.allreduce_sum(count_by_code(codes, size)) for codes, size in columns]
    rare_masks = [(item > 0) & (item * fraction < MIN_STRATUM_ROWS) for item in counts]
    budget = MAX_RARE_FRACTION * fraction * data.total_rows
    entry_rows, entry_counts = sparse_entries or np.empty((2, 0), np.intp)
    is_rare_entry = entry_counts * fraction < MIN_STRATUM_ROWS
    n_rare = sum(map(np.count_nonzero, rare_masks)) + round((1 / entry_counts[is_rare_entry]).sum())
    quota = min(MIN_STRATUM_ROWS, budget / max(n_rare, 1))
    is_sampled = np.zeros(data.n_rows, bool)
    is_sampled[entry_rows[is_rare_entry & (draws[entry_rows] * entry_counts < quota)]] = True
    for (codes, _), code_counts, is_rare in zip(columns, counts, rare_masks, strict=True):
        if is_rare.any():
            rows = np.flatnonzero(gather_by_code(is_rare.astype(np.uint8), codes))
            is_sampled[rows] |= draws[rows] * code_counts[codes[rows]] < quota
    return is_sampled


def _find_extremes(data: Dataset) -> np.ndarray | None:
    """Return a mask of the rows farthest from an output's mean, if they hold much of its variance."""
    sum_rows, masks = data.communicator.allreduce_reproducible_sum, []
    count = max(N_EXTREMES // math.prod(data.target.shape[1:]), 1)
    for target in np.atleast_2d(data.target.T):
        target = np.where(np.isfinite(target), target, 0)
        squares = (target - sum_rows(target)[0] / data.total_rows) ** 2
        local = np.partition(squares, -count - 1)[-count - 1 :] if len(squares) > count else squares
        threshold, *largest = np.sort(np.concatenate(data.communicator.allgather(local)))[-count - 1 :]
        if sum(value for value in largest if value > threshold) > MIN_EXTREME_VARIANCE * sum_rows(squares)[0]:
            masks.append(squares > threshold)
    return np.any(masks, axis=0) if masks else None
