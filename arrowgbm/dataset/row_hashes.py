"""64-bit hashes of a dataset's rows, and the rows that share one."""

import numpy as np

from arrowgbm.dataset.dataset import Dataset

HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def list_hashed_columns(data: Dataset, n_training_rows: int) -> list[np.ndarray]:
    """Return the features, except row identifiers, which even copies differ in."""
    schema = data.metadata.schema
    columns = [*data.bins.values(), *([data.sparse_bins.hash_rows()] if data.sparse_bins else [])]
    columns += [
        codes for source, codes in data.codes.items() if schema.count_categories(source) < n_training_rows
    ]
    return columns or [np.zeros(data.n_rows, np.uint8)]


def hash_targets(data: Dataset) -> np.ndarray:
    bits = np.ascontiguousarray(np.atleast_2d(data.target.T) + 0.0).view(np.uint64)  # -0.0 becomes 0.0
    return hash_columns(list(bits ^ bits >> np.uint64(32)))


def hash_columns(columns: list[np.ndarray]) -> np.ndarray:
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes += column
        hashes *= HASH_MULTIPLIER
    return hashes


def cluster_equal_keys(keys: np.ndarray, max_size: float) -> np.ndarray:
    """Return the first row with each row's key, or the row itself if over `max_size` rows have that key."""
    _, first_rows, inverse, counts = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    return np.where(counts[inverse] <= max_size, first_rows[inverse], np.arange(len(keys))).astype(np.int32)


def count_matches(data: Dataset, hashes: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return how many rows of all workers have each of `queries` among their local `hashes`."""
    hashes = np.sort(hashes)
    return data.communicator.allreduce_sum(
        hashes.searchsorted(queries, "right") - hashes.searchsorted(queries)
    )
