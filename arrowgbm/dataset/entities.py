"""Finds a categorical input that identifies repeated entities, such as customers in monthly snapshots.

Its encoding recalls each entity's target, which validates well and fails on new entities.
"""

import numpy as np

from arrowgbm._kernels.columnar.category_table import TABLE_OFFSET
from arrowgbm._kernels.columnar.code_aggregation import count_by_code, gather_by_code
from arrowgbm.dataset.dataset import RowClusters
from arrowgbm.dataset.row_profile import (
    MIN_STABILITY,
    RowProfile,
    compute_correlation,
    draw_integers,
    list_sources,
)

MIN_ENTITIES = 50
MIN_PRESENT_FRACTION = 0.8  # of the rows, whose identifier is not null
# Rows of entities seen once train the model for new entities, which suffices if the target varies within one.
MAX_SINGLETON_FRACTION, MAX_VARYING_SINGLETON_FRACTION = 0.4, 0.05
MIN_EVENNESS = 0.35  # the effective over the actual number of categories; attributes have a few frequent ones
MIN_CORRELATION, MIN_CONSTANCY = 0.3, 0.95  # of the target, within an entity
KNOWN_FRACTION = 0.5
SAMPLE_ROWS = 16_384


def find_entity_column(profile: RowProfile) -> RowClusters | None:
    """Return the clusters of the categorical input that best identifies entities, if there is one."""
    data = profile.data
    if not data.codes or len(data.metadata.schema.kinds) < 2:
        return None
    correlations = {source: _measure_entity_column(profile, source) for source in data.codes}
    source = max(correlations, key=correlations.__getitem__)
    if correlations[source] < MIN_CORRELATION:
        return None
    codes, n_codes = data.codes[source], data.metadata.schema.count_categories(source) + TABLE_OFFSET
    rows = np.arange(data.first_row, data.first_row + data.n_rows)
    ids = np.where(codes >= TABLE_OFFSET, codes, n_codes + rows).astype(np.int32)
    return RowClusters(ids, source, is_entity=True, known_fraction=KNOWN_FRACTION)


def _measure_entity_column(profile: RowProfile, source: int) -> float:
    """Return the correlation of the target within the input's categories, or 0 if they are not entities."""
    data, n_codes = profile.data, profile.data.metadata.schema.count_categories(source) + TABLE_OFFSET
    if n_codes < MIN_ENTITIES + TABLE_OFFSET:
        return 0
    counts = data.communicator.allreduce_sum(count_by_code(data.codes[source], n_codes))
    counts[:TABLE_OFFSET] = 0
    n_rows, n_entities, n_singletons = (int(item.sum()) for item in (counts, counts > 0, counts == 1))
    if (
        n_rows < MIN_PRESENT_FRACTION * data.total_rows
        or n_entities < MIN_ENTITIES
        or n_rows**2 < MIN_EVENNESS * n_entities * int(counts @ counts)
        or n_singletons > MAX_SINGLETON_FRACTION * n_rows
        or (pairs := _pair_entity_rows(profile, data.codes[source], counts)) is None
    ):
        return 0
    first, second = (profile.gather_rows(data.target, rows) for rows in pairs)
    random = profile.sample_targets[draw_integers("random pairs", len(profile.sample), len(first))]
    correlation = compute_correlation(
        profile.compare_targets(first, second), profile.compare_targets(first, random)
    )
    if (
        correlation < MIN_CORRELATION
        or compute_correlation(first != second, first != random) >= MIN_CONSTANCY
    ):
        return correlation
    if n_singletons > MAX_VARYING_SINGLETON_FRACTION * n_rows:
        return 0
    # Unless other columns describe the entity, the prior is the right encoding of a new one.
    stability = profile.compute_stability(*(profile.gather_rows(profile.signatures, rows) for rows in pairs))
    others = np.flatnonzero(list_sources(data)[profile.signature_columns] != source)
    return correlation if stability[others].max(initial=0) >= MIN_STABILITY else 0


def _pair_entity_rows(
    profile: RowProfile, codes: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return a sample of pairs of global rows with equal codes, or None if most such rows are copies."""
    data, n_rows, n_codes = profile.data, int(counts.sum()), len(counts)
    sample_size = max(SAMPLE_ROWS, MIN_ENTITIES * n_rows // np.count_nonzero(counts))
    is_sampled = (draw_integers("entity sample", n_rows, n_codes) < sample_size) & (counts > 1)
    rows = profile.gather_all(
        np.flatnonzero(gather_by_code(is_sampled.astype(np.uint8), codes)) + data.first_row
    )
    row_codes, hashes = (profile.gather_rows(values, rows) for values in (codes, profile.hashes))
    order = np.lexsort([hashes, row_codes])  # the hashes shuffle each entity's rows
    is_same_entity = np.diff(row_codes[order]) == 0
    is_pair = is_same_entity & (np.diff(hashes[order]) != 0)
    if 2 * np.count_nonzero(is_pair) <= np.count_nonzero(is_same_entity):
        return None
    return rows[order[:-1][is_pair]], rows[order[1:][is_pair]]
