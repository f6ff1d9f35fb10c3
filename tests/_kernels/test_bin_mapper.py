import numpy as np
import pytest

from arrowgbm._kernels.binning.bin_mapper import BinMapper

FLOAT_MAX = np.finfo(float).max
DISTRIBUTIONS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.lognormal(0, 6, n),
    "heavy tails": lambda rng, n: rng.standard_cauchy(n) ** 3,
    "tiny": lambda rng, n: rng.normal(size=n) * 1e-310,
    "huge": lambda rng, n: rng.uniform(-1, 1, n) * FLOAT_MAX,
    "adjacent": lambda rng, n: 1 + np.arange(n) * 2.0**-52,
    "infinite": lambda rng, n: np.r_[-np.inf, np.inf, -FLOAT_MAX, rng.normal(size=n)][:n],
}


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("n_edges", [0, 1, 2, 5, 254, 65534])
def test_bins_equal_searchsorted(distribution, n_edges):
    rng = np.random.default_rng(0)
    edges = np.unique(DISTRIBUTIONS[distribution](rng, n_edges))
    with np.errstate(over="ignore"):
        neighbors = [np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf)]
    values = np.concatenate(
        [edges, *neighbors, DISTRIBUTIONS[distribution](rng, 999), [np.nan, np.inf, -np.inf, 0, -0.0]]
    )
    expected = np.where(np.isnan(values), 0, np.searchsorted(edges, values) + 1)
    np.testing.assert_array_equal(BinMapper([None, edges]).compute_bins(1, values), expected)


@pytest.mark.parametrize("edges", [[2.0, 1.0], [np.nan], [0.0, np.nan], np.arange(65535.0)])
def test_invalid_edges_raise_value_error(edges):
    with pytest.raises(ValueError, match="edges"):
        BinMapper([np.array(edges)])


@pytest.mark.parametrize("n_edges", [0, 1, 15, 16, 31, 32, 63, 64, 127, 128, 254, 255, 256, 511, 512])
def test_simd_search_is_exact_with_and_without_float32_ties(n_edges):
    rng = np.random.default_rng(0)
    edges = np.sort(rng.normal(size=n_edges))
    values = np.r_[rng.permutation(np.r_[edges + 1e-6, edges - 1e-6, np.nan, np.inf]), rng.normal(size=2000)]
    values[-900::300] = np.nextafter(edges.max(initial=0), 9)
    expected = np.where(np.isnan(values), 0, np.searchsorted(edges, values) + 1)
    np.testing.assert_array_equal(BinMapper([edges]).compute_bins(0, values), expected)
