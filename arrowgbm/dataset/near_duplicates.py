"""Finds repeated entities that have no identifier: small sets of rows that share most columns and the target.

The nearest neighbors of a few query rows show which columns are stable within an entity. In those columns, a
query's own entity is far closer than any other row, and the target stops agreeing at the same distance:

    distance   0  11  14  19  23 | 88  90  95  97 ...
    target     1   1   1   1   1 |  0   1   0   0 ...
"""

import numpy as np

from arrowgbm._kernels.columnar.row_similarity import ROW_BITS, SIGNATURE_BYTES, find_neighbors, link_rows
from arrowgbm.dataset.dataset import RowClusters
from arrowgbm.dataset.entities import MIN_CONSTANCY, MIN_CORRELATION, MIN_ENTITIES
from arrowgbm.dataset.row_hashes import cluster_equal_keys, hash_columns, hash_targets
from arrowgbm.dataset.row_profile import (
    BYTE_LIMIT,
    MIN_STABILITY,
    RowProfile,
    compute_correlation,
    draw_integers,
)

N_QUERIES, MAX_NEIGHBORS = 128, 128
MIN_GAP_RATIO, GAP_OFFSET = 1.6, 8  # of the distances on either side of an entity's boundary
MIN_GAP_FRACTION, MIN_VARYING_CORRELATION = 0.5, 0.6  # of the queries; of the target within the gap
MIN_VARYING_SIZE = 3  # rows; pairs with similar targets also arise among consecutive measurements
# Fewer queries suffice if the targets alone are conclusive: nearly all nearest neighbors have the query's
# target, or distant neighbors nearly never do.
MIN_CONSTANT_GAP_FRACTION, MIN_CONCLUSIVE_RATE = 0.25, 0.92
MAX_CHANCE_RATIO = 0.25
MAX_MISMATCH_RATIO = 0.1  # of the targets within the radius, relative to those of distant neighbors
N_ORDERS, WINDOW = 6, 4
KNOWN_FRACTION = 0.2  # if the target varies; recalling an entity without its identifier costs new ones


class _NeighborSearch:
    def __init__(self, profile: RowProfile) -> None:
        self._profile, self.rows = profile, _select_queries(profile)
        self.queries = profile.gather_rows(profile.signatures, self.rows)
        self.limits = np.zeros(SIGNATURE_BYTES, np.uint8)  # 0 ignores a column
        self.limits[: len(profile.signature_columns)] = BYTE_LIMIT

    def find_neighbors(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the distances and the global rows of each query's neighbors, nearest first."""
        data = self._profile.data
        count = min(MAX_NEIGHBORS, data.total_rows // 20)
        signatures = self._profile.signatures
        chunks = self._profile.map_chunks(
            lambda rows: find_neighbors(
                signatures[rows], queries, self.limits, data.first_row + rows.start, count
            ),
            per_thread=True,
        )
        local = np.sort(np.hstack(chunks))[:, :count]
        neighbors = np.sort(np.hstack(data.communicator.allgather(local)))[:, :count]
        return neighbors >> ROW_BITS, neighbors & (1 << ROW_BITS) - 1

    def compare_targets(self, neighbors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the distance of each neighbor's target from its query's, and whether the two differ."""
        profile, pairs = self._profile, (np.repeat(self.rows, neighbors.shape[1]), neighbors.ravel())
        first, second = (profile.gather_rows(profile.data.target, rows) for rows in pairs)
        differs = (first != second).reshape(*neighbors.shape, -1).any(axis=2)
        return profile.compare_targets(first, second).reshape(neighbors.shape), differs

    def count_chance_neighbors(self, radius: float) -> float:
        """Return the mean number of rows within `radius` of a query whose columns are independent."""
        rows = draw_integers("shuffled queries", len(self.rows), self.queries.size).reshape(
            self.queries.shape
        )
        distances, _ = self.find_neighbors(np.take_along_axis(self.queries, rows, axis=0))
        return np.count_nonzero(distances <= radius) / len(rows)


class _Neighborhoods:
    """Each query's neighbors, divided at the largest gap in distance. Arrays are (n_queries, n_neighbors)."""

    def __init__(self, profile: RowProfile, search: _NeighborSearch) -> None:
        self.distances, self.rows = search.find_neighbors(search.queries)
        ratios = (self.distances[:, 2:] + GAP_OFFSET) / (self.distances[:, 1:-1] + GAP_OFFSET)
        self._sizes = ratios.argmax(axis=1) + 2
        is_before_gap = np.arange(self.rows.shape[1]) < self._sizes[:, None]
        hashes, query_hashes = (
            profile.gather_rows(profile.hashes, rows) for rows in (self.rows, search.rows)
        )
        self._is_distinct = hashes != query_hashes[:, None]  # exact copies say nothing about entities
        self.has_gap = (ratios.max(axis=1) >= MIN_GAP_RATIO) & (is_before_gap & self._is_distinct).any(axis=1)
        self.inside = self.has_gap[:, None] & is_before_gap & self._is_distinct
        self.outside = self.has_gap[:, None] & ~is_before_gap

    def measure_typical_entity(self) -> tuple[int, float]:
        """Return the median distance at the middle of a gap, and the median row count before it."""
        sizes, distances = self._sizes[self.has_gap], self.distances[self.has_gap]
        gaps = np.take_along_axis(distances, sizes[:, None] - [1, 0], axis=1)
        return int(np.median(gaps.mean(axis=1))), float(np.median(sizes))

    def find_agreement_radius(self, differs: np.ndarray) -> int:
        """Return the distance up to which the targets agree. The largest gap can lie within an entity."""
        distances, mismatches = self.distances[self._is_distinct], differs[self._is_distinct]
        order = np.argsort(distances, kind="stable")
        rates = mismatches[order].cumsum() / np.arange(1, len(order) + 1)
        return int(
            distances[order][rates <= MAX_MISMATCH_RATIO * differs[self.outside].mean()].max(initial=0)
        )


def find_near_duplicates(profile: RowProfile) -> RowClusters | None:
    """Return the clusters of similar rows, if they are typical of the table."""
    search = _NeighborSearch(profile)
    _, neighbors = search.find_neighbors(search.queries)
    is_nearest = np.arange(neighbors.shape[1]) == (neighbors[:, :1] == search.rows[:, None])  # not the query
    target_distances, _ = search.compare_targets(neighbors)
    nearest_correlation = compute_correlation(target_distances[is_nearest], target_distances[:, -2:])
    if nearest_correlation < MIN_CORRELATION:
        return None
    nearest = profile.gather_rows(profile.signatures, neighbors[is_nearest])
    search.limits *= profile.compute_stability(search.queries, nearest) >= MIN_STABILITY

    neighborhoods = _Neighborhoods(profile, search)
    gap_fraction, inside, outside = neighborhoods.has_gap.mean(), neighborhoods.inside, neighborhoods.outside
    if gap_fraction < MIN_CONSTANT_GAP_FRACTION:
        return None
    target_distances, differs = search.compare_targets(neighborhoods.rows)
    correlation = compute_correlation(target_distances[inside], target_distances[outside])
    is_constant = compute_correlation(differs[inside], differs[outside]) >= MIN_CONSTANCY
    is_conclusive = is_constant and max(nearest_correlation, differs[outside].mean()) >= MIN_CONCLUSIVE_RATE
    if not is_conclusive and (gap_fraction < MIN_GAP_FRACTION or correlation < MIN_VARYING_CORRELATION):
        return None
    radius, size = neighborhoods.measure_typical_entity()
    if not is_constant and size < MIN_VARYING_SIZE:
        return None
    if search.count_chance_neighbors(radius) > MAX_CHANCE_RATIO * size:
        return None  # the stable columns have few values, so new rows will have such neighbors too

    keys = _hash_constant_columns(profile, search.queries[np.nonzero(inside)[0]], neighborhoods.rows[inside])
    if is_constant:
        radius = max(radius, neighborhoods.find_agreement_radius(differs))
        if profile.data.metadata.classes is None:
            keys += hash_targets(profile.data)
    # Merging a few entities is harmless, so equal keys suffice. They also link rows that are far apart.
    ids = cluster_equal_keys(profile.gather_all(keys), profile.data.total_rows / MIN_ENTITIES)
    max_size = 2 * int(np.quantile(np.count_nonzero(neighborhoods.distances <= radius, axis=1), 0.75))
    _link_close_rows(ids, profile.gather_all(profile.signatures), search.limits, radius, max_size)
    return RowClusters(
        profile.get_local_rows(ids), is_entity=True, known_fraction=0 if is_constant else KNOWN_FRACTION
    )


def _select_queries(profile: RowProfile) -> np.ndarray:
    """Return global rows. Half avoid the most frequent target, whose neighbors agree with it in any case."""
    _, inverse, counts = np.unique(profile.sample_targets, axis=0, return_inverse=True, return_counts=True)
    pools = [pool for pool in (profile.sample, profile.sample[inverse != counts.argmax()]) if len(pool)]
    return np.unique(
        [
            pool[draw_integers(f"queries {index}", len(pool), N_QUERIES // 2)]
            for index, pool in enumerate(pools)
        ]
    )


def _hash_constant_columns(profile: RowProfile, queries: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
    """Return a hash of each local row's signature bytes in which nearly all pairs of one entity are equal."""
    is_equal = queries == profile.gather_rows(profile.signatures, neighbors)
    is_constant = is_equal.mean(axis=0) >= MIN_CONSTANCY
    return hash_columns(list(profile.signatures.T * is_constant[:, None]))


def _link_close_rows(
    ids: np.ndarray, signatures: np.ndarray, limits: np.ndarray, radius: int, max_size: int
) -> None:
    """Update `ids`. Sorting by a locality-sensitive hash of 64 random thresholds brings close rows near."""
    stable, orders = np.flatnonzero(limits), np.empty((N_ORDERS, len(signatures)), np.int32)
    for index, order in enumerate(orders):
        columns = stable[draw_integers(f"hash columns {index}", len(stable), 64)]
        thresholds = draw_integers(f"hash thresholds {index}", 255, 64).astype(np.uint8)
        keys = np.packbits(signatures.take(columns, axis=1) > thresholds).view(">u8")
        order[:] = keys.astype(np.uint64).argsort(kind="stable")
    link_rows(ids, signatures, limits, orders, WINDOW, np.array([radius // 2, radius]), max_size)
