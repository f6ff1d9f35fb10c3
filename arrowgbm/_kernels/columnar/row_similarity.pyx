"""Nearest neighbors and single-linkage clusters of rows, each summarized by a signature of a few bytes.

The distance of two signatures is the sum over bytes of `min(abs(a - b), limit)`, with a limit per byte. The
limit keeps a few unrelated columns from hiding that the others agree.
"""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t
from libc.string cimport memcpy, memset

import numpy as np

cpdef enum:
    SIGNATURE_BYTES = 32
    ROW_BITS = 40  # a neighbor is `distance << ROW_BITS | row`

cdef enum:
    TILE_ROWS = 256  # transposed once for all queries, so that the loop over rows vectorizes
    BYTES_PER_SUM = 4  # their distances are added in one byte, so a limit is at most 63


cdef inline uint8_t measure_byte(uint8_t a, uint8_t b, uint8_t limit) noexcept nogil:
    cdef uint8_t difference = max(a, b) - min(a, b)
    return min(difference, limit)


cdef inline int measure_distance(const uint8_t* a, const uint8_t* b, const uint8_t* limits) noexcept nogil:
    cdef uint16_t distance = 0
    cdef int i
    for i in range(SIGNATURE_BYTES):
        distance += measure_byte(a[i], b[i], limits[i])
    return distance


cdef inline uint16_t measure_tile(
    const uint8_t* tile, const uint8_t* query, const uint8_t* limits, uint16_t* distances
) noexcept nogil:
    """Write the distances of a (SIGNATURE_BYTES, TILE_ROWS) `tile`'s rows, and return their minimum."""
    cdef uint8_t total
    cdef uint8_t[BYTES_PER_SUM] values, group_limits  # copies, which stores to `distances` cannot alias
    cdef uint16_t minimum = 0xFFFF
    cdef Py_ssize_t group, first, i, row
    memset(distances, 0, 2 * TILE_ROWS)
    for group in range(SIGNATURE_BYTES // BYTES_PER_SUM):
        first = group * BYTES_PER_SUM
        memcpy(values, query + first, BYTES_PER_SUM)
        memcpy(group_limits, limits + first, BYTES_PER_SUM)
        if not (group_limits[0] or group_limits[1] or group_limits[2] or group_limits[3]):
            continue
        for row in range(TILE_ROWS):
            total = 0
            for i in range(BYTES_PER_SUM):
                total += measure_byte(tile[(first + i) * TILE_ROWS + row], values[i], group_limits[i])
            distances[row] += total
    for row in range(TILE_ROWS):
        minimum = min(minimum, distances[row])
    return minimum


cdef inline void insert_neighbors(
    const uint16_t* distances, Py_ssize_t n_rows, int64_t first_row, int64_t* nearest, Py_ssize_t n_neighbors
) noexcept nogil:
    cdef Py_ssize_t row, index
    cdef int64_t neighbor
    for row in range(n_rows):
        neighbor, index = <int64_t>distances[row] << ROW_BITS | first_row + row, n_neighbors - 1
        if neighbor < nearest[index]:
            while index and nearest[index - 1] > neighbor:
                nearest[index] = nearest[index - 1]
                index -= 1
            nearest[index] = neighbor


def find_neighbors(
    const uint8_t[:, ::1] signatures, const uint8_t[:, ::1] queries, const uint8_t[::1] limits,
    int64_t first_row, Py_ssize_t n_neighbors,
):
    """Return each query's nearest rows as int64 (n_queries, n_neighbors), ascending, padded with the maximum.

    `signatures` and `queries` have SIGNATURE_BYTES columns, and `limits` that length. Rows count from
    `first_row`.
    """
    result = np.full((queries.shape[0], n_neighbors), np.iinfo(np.int64).max)
    cdef int64_t[:, ::1] neighbors = result
    cdef uint8_t[SIGNATURE_BYTES][TILE_ROWS] tile
    cdef uint16_t[TILE_ROWS] distances
    cdef Py_ssize_t query, row, column, size, start, index
    # Scattered tiles find near rows early. In a sorted table, each next row would displace a neighbor.
    tile_starts = np.arange(0, signatures.shape[0], TILE_ROWS)
    cdef int64_t[::1] starts = tile_starts[np.argsort(np.arange(len(tile_starts)) * 0.6180339887 % 1)]
    memset(tile, 0, sizeof(tile))
    with nogil:
        for index in range(starts.shape[0]):
            start = starts[index]
            size = min(signatures.shape[0] - start, TILE_ROWS)
            for row in range(size):
                for column in range(SIGNATURE_BYTES):
                    tile[column][row] = signatures[start + row, column]
            for query in range(queries.shape[0]):
                if measure_tile(&tile[0][0], &queries[query, 0], &limits[0], distances) <= (
                    neighbors[query, n_neighbors - 1] >> ROW_BITS
                ):
                    insert_neighbors(distances, size, first_row + start, &neighbors[query, 0], n_neighbors)
    return result


cdef inline int32_t find_root(int32_t* parents, int32_t row) noexcept nogil:
    while parents[row] != row:
        parents[row] = parents[parents[row]]
        row = parents[row]
    return row


def link_rows(
    int32_t[::1] parents, const uint8_t[:, ::1] signatures, const uint8_t[::1] limits,
    const int32_t[:, ::1] orders, Py_ssize_t window, const int64_t[::1] radii, Py_ssize_t max_size,
):
    """Merge clusters. `parents` (input and output) has the index of the first row of each row's cluster.

    Each row of `orders` is a permutation of the rows. Two rows that are at most `window` apart in one of them
    are linked if their distance is within a radius, unless the cluster would exceed `max_size` rows. `radii`
    ascend, so that the closest rows are linked first.
    """
    cdef Py_ssize_t n_rows = signatures.shape[0], step, order, i, j
    cdef int32_t[::1] sizes = np.bincount(parents, minlength=n_rows).astype(np.int32)
    cdef int32_t first, second
    with nogil:
        for step in range(radii.shape[0]):
            for order in range(orders.shape[0]):
                for i in range(n_rows):
                    for j in range(max(i - window, 0), i):
                        first, second = orders[order, i], orders[order, j]
                        if measure_distance(
                            &signatures[first, 0], &signatures[second, 0], &limits[0]
                        ) > radii[step]:
                            continue
                        first, second = find_root(&parents[0], first), find_root(&parents[0], second)
                        first, second = min(first, second), max(first, second)
                        if first != second and sizes[first] + sizes[second] <= max_size:
                            parents[second] = first
                            sizes[first] += sizes[second]
        for i in range(n_rows):
            parents[i] = parents[parents[i]]
