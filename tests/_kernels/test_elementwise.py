import numpy as np
from numpy.testing import assert_array_max_ulp

from arrowgbm._kernels.runtime.elementwise import compute_exp, compute_log


def test_exp_and_log_match_numpy_in_any_layout():
    rng = np.random.default_rng(0)
    exponents = np.stack([rng.uniform(-700, 700, 10_000), rng.normal(size=10_000)]).T
    assert_array_max_ulp(compute_exp(exponents), np.exp(exponents), 2)
    assert_array_max_ulp(compute_log(np.exp(exponents)), np.log(np.exp(exponents)), 2)


def test_special_values():
    assert compute_exp(0) == 1 and compute_log(1) == 0
    low, high, missing = compute_exp([-np.inf, np.inf, np.nan])
    assert 0 < low < 1e-307 and 1e307 < high < np.inf and np.isnan(missing)
