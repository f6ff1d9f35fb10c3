"""A model's bytes do not depend on the last bit of NumPy's and SciPy's functions, which varies by CPU."""

from functools import partial

import numpy as np
import pytest
from scipy import special

import arrowgbm as ag

rng = np.random.default_rng(0)
X = {"x": rng.normal(size=300), "city": rng.integers(40, size=300).astype(str)}
COUNTS, SCALES = rng.poisson(1 + X["x"] ** 2), rng.uniform(0.5, 2, (300, 3))
SETTINGS = {"training_policy": "manual", "n_estimators": 3, "max_cat_threshold": 0, "n_jobs": 1}


@pytest.mark.parametrize(
    ("estimator_class", "y", "arguments"),
    [
        (ag.GBMClassifier, COUNTS > 1, {}),
        (ag.GBMClassifier, COUNTS > 1, {"offset": SCALES[:, 0]}),
        (ag.GBMClassifier, COUNTS.clip(0, 2), {"offset": SCALES}),
        (partial(ag.GBMRegressor, objective="poisson"), COUNTS, {"exposure": SCALES[:, 0]}),
        (partial(ag.GBMRegressor, objective="tweedie"), COUNTS, {"offset": SCALES[:, 0]}),
    ],
)
def test_model_ignores_the_rounding_of_library_functions(estimator_class, y, arguments, monkeypatch):
    def call_and_perturb(function, *values, **options):
        return function(*values, **options) * (1 + 1e-15)

    expected = estimator_class(**SETTINGS).fit(X, y, **arguments).to_bytes()
    for module, name in (np, "exp"), (np, "log"), (special, "expit"), (special, "softmax"):
        monkeypatch.setattr(module, name, partial(call_and_perturb, getattr(module, name)))
    assert estimator_class(**SETTINGS).fit(X, y, **arguments).to_bytes() == expected
