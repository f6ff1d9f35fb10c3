import numpy as np

def compute_edges_from_counts(
    values: np.ndarray, counts: np.ndarray, n_bins: int, by_rank: bool
) -> list[tuple[np.ndarray, int]]: ...
def compute_edges_from_samples(
    samples: np.ndarray, n_bins: int, by_rank: bool
) -> list[tuple[np.ndarray, int]]: ...
