"""A model's bytes are independent of the feature layout, the thread count and the instruction set."""

import hashlib
import json
import os
import subprocess
import sys
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import arrowgbm as ag
from arrowgbm import _kernels
from arrowgbm._kernels.runtime.cpu import get_supported_isas
from arrowgbm.tree import layout, learner

SETTINGS = [
    {},
    {"max_depth": None, "tree_growth": "leaf", "max_leaves": 200, "row_subsample": 0.6},
    {"min_data_in_leaf": 7, "col_subsample": 0.5, "col_subsample_per_node": 0.5},
    {"multi_strategy": "multi_output_tree", "min_child_hessian": 0.5},
    {"multi_strategy": "multi_output_tree", "leaf_solver": "dro", "random_thresholds": True},
    {"lambda_l1": 0.1, "max_depth": 9},
]
ESTIMATORS = {
    **{f"multiclass-{index}": (ag.GBMClassifier, settings) for index, settings in enumerate(SETTINGS)},
    "squared_error": (ag.GBMRegressor, {}),
    "quantile": (ag.GBMRegressor, {"objective": "quantile", "quantile_alpha": [0.2, 0.8]}),
    "huber": (ag.GBMRegressor, {"objective": "huber"}),
    "tweedie": (ag.GBMRegressor, {"objective": "tweedie"}),
    "goss": (ag.GBMRegressor, {"boosting_mode": "goss"}),
    "dart": (ag.GBMRegressor, {"boosting_mode": "dart", "dart_drop_rate": 0.9}),
    "morph": (ag.GBMRegressor, {"training_mode": "morph", "morph_warmup_iters": 0}),
    "linear_leaves": (ag.GBMRegressor, {"leaf_model": "linear"}),
    "monotone": (ag.GBMRegressor, {"monotone_constraints": {0: 1, 3: -1}}),
    "target_encoding": (ag.GBMRegressor, {"max_cat_threshold": 0}),
    "wide_bins": (ag.GBMRegressor, {"continuous_binning_max_bins": 1000}),
    "rank:ndcg": (ag.GBMRanker, {"ranking_objective": "rank:ndcg"}),
    "yetirank": (ag.GBMRanker, {"ranking_objective": "yetirank"}),
}


@pytest.fixture(autouse=True)
def simulate_many_cpus(monkeypatch):
    """Thread pools use at most one thread per CPU, which would leave the larger thread counts untested."""
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)


@cache
def make_mixed_table(n_rows):
    """Return dense, low-cardinality, sparse and categorical columns, and a target in 0..4.

    The sparse columns' most frequent value is their minimum, median, maximum or null.
    """
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 60))
    X[:, 5:20] = np.floor(X[:, 5:20] * np.linspace(0.1, 3, 15))
    is_non_default = rng.random((n_rows, 40)) < np.geomspace(0.002, 0.25, 40)
    is_non_default[::97] = True  # rows with far more sparse entries than the mean
    X[:, 20:] = np.where(is_non_default, X[:, 20:], np.resize([0, -9, np.nan, 9], 40))
    categories = np.where(rng.random(n_rows) < 0.95, "frequent", rng.integers(20, size=n_rows).astype(str))
    signal = np.nan_to_num(X[:, ::3]).clip(-2, 2) @ rng.normal(size=(20, 5))
    signal[:, 0] += 5 * (categories < "3")
    return pl.DataFrame(X).with_columns(level=categories), np.argmax(
        signal + rng.gumbel(size=signal.shape), 1
    )


def fit_artifact(settings, n_rows=2500, n_jobs=1, estimator_class=ag.GBMClassifier):
    model = estimator_class(training_policy="manual", n_estimators=2, lambda_l2=1, n_jobs=n_jobs, **settings)
    fit_arguments = {"group": np.arange(n_rows) // 25} if estimator_class is ag.GBMRanker else {}
    return model.fit(*make_mixed_table(n_rows), **fit_arguments).artifact_bytes


def compute_model_digest(name, n_rows=2500, n_jobs=1):
    estimator_class, settings = ESTIMATORS[name]
    return hashlib.sha256(fit_artifact(settings, n_rows, n_jobs, estimator_class)).hexdigest()


def compute_all_digests():
    return {name: compute_model_digest(name) for name in ESTIMATORS}


@pytest.mark.parametrize("settings", SETTINGS)
def test_sparse_and_bundled_layouts_match_dense_layout(settings, monkeypatch):
    matrices = []

    def record_bin_matrix(*args):
        matrices.append(layout.build_bin_matrix(*args))
        return matrices[-1]

    monkeypatch.setattr(learner, "build_bin_matrix", record_bin_matrix)
    monkeypatch.setattr(learner, "compute_max_bundle_bins", lambda *_: 256)
    compact_artifact = fit_artifact(settings, n_jobs=3)
    monkeypatch.setattr(learner, "compute_max_bundle_bins", lambda *_: 1)
    monkeypatch.setattr(layout, "MIN_SAVED_UPDATES", np.inf)
    assert fit_artifact(settings) == compact_artifact
    assert [matrix.n_sparse_blocks > 0 for matrix in matrices] == [True, False]


@pytest.mark.parametrize("n_jobs", [4, 7])
def test_row_parallel_histograms_match_single_thread(n_jobs):
    settings = {"row_subsample": 0.9}
    assert fit_artifact(settings, 150_000, n_jobs) == fit_artifact(settings, 150_000)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_model_is_independent_of_thread_count(name):
    expected = compute_model_digest(name, n_rows=20_000, n_jobs=1)
    for n_jobs in (2, 8, 17, 64):
        assert compute_model_digest(name, n_rows=20_000, n_jobs=n_jobs) == expected, f"{n_jobs=}"


def is_isa_built(isa):
    """Return whether arrowgbm/_kernels/<isa>/<stage>/ holds any extension module."""
    return any(Path(_kernels.__file__).parent.glob(f"{isa}/*/*{EXTENSION_SUFFIXES[0]}"))


def test_active_instruction_set_build_is_found():
    """If the build layout changes, this fails, where the next test would only skip."""
    assert is_isa_built(_kernels.ISA)


@pytest.mark.parametrize("isa", [isa for isa in get_supported_isas() if isa != _kernels.ISA])
def test_model_is_independent_of_instruction_set(isa):
    if not is_isa_built(isa):
        pytest.skip(f"ARROWGBM_BUILD_ISAS excluded {isa} from this build")
    # The child must import this copy of the package, even if another one is installed.
    env = os.environ | {"ARROWGBM_ISA": isa, "PYTHONPATH": str(Path(ag.__file__).parents[1])}
    output = subprocess.check_output([sys.executable, __file__], env=env)
    assert json.loads(output) == {"isa": isa, "digests": compute_all_digests()}


if __name__ == "__main__":
    print(json.dumps({"isa": _kernels.ISA, "digests": compute_all_digests()}))
