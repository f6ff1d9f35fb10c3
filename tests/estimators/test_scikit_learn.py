"""Compatibility with scikit-learn's meta-estimators and inspection tools, and with copying and pydoc."""

import copy
import inspect
import pickle
import pydoc
import re

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import arrowgbm as ag

N_ROWS = 600
rng = np.random.default_rng(0)
kind = rng.integers(3, size=N_ROWS)
COLUMNS = {
    "a": rng.normal(size=N_ROWS),
    "unused": rng.normal(size=N_ROWS),
    "kind": np.array(["x", "y", "z"])[kind],
}
Y = 2 * COLUMNS["a"] + kind + rng.normal(size=N_ROWS) / 2
LABELS = np.where(Y > 1, "high", "low")
SETTINGS = {"training_policy": "manual", "n_estimators": 30, "max_depth": 3, "learning_rate": 0.2}
ESTIMATORS = [ag.GBMRegressor, ag.GBMClassifier, ag.GBMRanker, ag.MultiLabelGBMRanker]


@pytest.fixture(params=[pl, pd], ids=["polars", "pandas"])
def library(request):
    return request.param


@pytest.fixture
def X(library):
    return library.DataFrame(COLUMNS)


def get_expected_failed_checks(_):
    reason = "bins, leaf sizes and samples count rows, not weights"
    return {f"check_sample_weight_equivalence_on_{layout}_data": reason for layout in ("dense", "sparse")}


@parametrize_with_checks(
    [ag.GBMRegressor(), ag.GBMClassifier()], expected_failed_checks=get_expected_failed_checks
)
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


def test_pipeline_matches_a_standalone_fit(X, library):
    scaler = make_column_transformer((StandardScaler(), ["a"]), remainder="passthrough")
    pipeline = make_pipeline(scaler, ag.GBMRegressor(**SETTINGS)).set_output(transform=library.__name__)
    weight = 1.0 + kind
    pipeline.fit(X, library.Series(Y), gbmregressor__sample_weight=weight)
    standalone = ag.GBMRegressor(**SETTINGS).fit(X, Y, sample_weight=weight)
    np.testing.assert_allclose(pipeline.predict(X), standalone.predict(X))


def test_grid_search_runs_in_two_processes(X, library):
    grid = {"learning_rate": [1e-3, 0.2]}
    search = GridSearchCV(ag.GBMClassifier(**SETTINGS), grid, scoring="neg_log_loss", cv=2, n_jobs=2)
    search.fit(X, y := library.Series(LABELS))
    assert search.best_params_ == {"learning_rate": 0.2}
    assert search.best_estimator_.artifact_bytes == ag.GBMClassifier(**SETTINGS).fit(X, y).artifact_bytes


def test_cross_val_score_matches_manual_folds(X, library):
    frame, estimator = pl.DataFrame(COLUMNS), ag.GBMRegressor(**SETTINGS)
    expected_scores = [
        r2_score(Y[test], estimator.fit(frame[train], Y[train]).predict(frame[test]))
        for train, test in KFold(3).split(Y)
    ]
    np.testing.assert_allclose(cross_val_score(estimator, X, library.Series(Y), cv=3), expected_scores)
    assert min(expected_scores) > 0.9


def test_metadata_routing_passes_offset_to_fit_and_score(X):
    offset = 100 * rng.normal(size=N_ROWS)
    with sklearn.config_context(enable_metadata_routing=True):
        estimator = ag.GBMRegressor(**SETTINGS).set_fit_request(offset=True).set_score_request(offset=True)
        assert cross_val_score(estimator, X, Y + offset, cv=2, params={"offset": offset}).min() > 0.999


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
def test_calibrated_classifier_reduces_log_loss(X, library, method):
    underconfident = ag.GBMClassifier(**SETTINGS | {"learning_rate": 0.005})
    calibrated = CalibratedClassifierCV(underconfident, method=method, cv=3).fit(X, library.Series(LABELS))
    assert calibrated.classes_.tolist() == ["high", "low"]
    assert (
        log_loss(LABELS, calibrated.predict_proba(X))
        < log_loss(LABELS, underconfident.fit(X, LABELS).predict_proba(X)) / 2
    )


def test_permutation_importance_ranks_features(X):
    estimator = ag.GBMRegressor(**SETTINGS).fit(X, Y)
    a, unused, kind = permutation_importance(estimator, X, Y, n_repeats=2, random_state=0).importances_mean
    assert a > 1 > kind > 0.1 > unused


def test_partial_dependence_matches_the_true_effect(X):
    rows = pd.DataFrame(COLUMNS)  # partial_dependence does not support Polars frames
    dependence = partial_dependence(ag.GBMRegressor(**SETTINGS).fit(X, Y), rows, ["a"], grid_resolution=5)
    np.testing.assert_allclose(dependence["average"][0], 2 * dependence["grid_values"][0] + 1, atol=0.3)
    classifier = ag.GBMClassifier(**SETTINGS).fit(X, LABELS)
    dependence = partial_dependence(classifier, rows, ["kind"], categorical_features=["kind"])
    np.testing.assert_allclose(dependence["average"][0], [0.69, 0.5, 0.31], atol=0.07)


def copy_with_joblib(estimator, directory):
    joblib.dump(estimator, directory / "estimator.joblib")
    return joblib.load(directory / "estimator.joblib", mmap_mode="r")


@pytest.mark.parametrize(
    "copy_estimator",
    [
        lambda estimator, _: pickle.loads(pickle.dumps(estimator)),
        lambda estimator, _: copy.deepcopy(estimator),
        copy_with_joblib,
    ],
    ids=["pickle", "deepcopy", "joblib"],
)
@pytest.mark.parametrize("estimator_class", ESTIMATORS)
def test_copies_preserve_model_params_and_history(estimator_class, copy_estimator, tmp_path):
    X, y, group = pl.DataFrame(COLUMNS), np.digitize(Y, [0, 2]), np.arange(N_ROWS) // 20
    estimator = estimator_class(**SETTINGS | {"n_estimators": 3, "n_jobs": 1})
    assert copy_estimator(estimator, tmp_path).get_params() == estimator.get_params()
    # A function given to `fit` cannot be pickled, so it must not be kept.
    eval_arguments = {
        "eval_set": (X, y),
        "eval_group": group,
        "eval_metric": lambda y, p: ("sum", p.sum(), True),
    }
    predicted = estimator.fit(X, y, group=group, **eval_arguments).predict(X)
    estimator_copy = copy_estimator(estimator, tmp_path)
    np.testing.assert_array_equal(estimator_copy.predict(X), predicted)
    assert estimator_copy.artifact_bytes == estimator.artifact_bytes
    np.testing.assert_equal(vars(estimator_copy) | {"model_": None}, vars(estimator) | {"model_": None})
    assert not hasattr(clone(estimator_copy), "model_")


@pytest.mark.parametrize("estimator_class", ESTIMATORS)
def test_help_documents_every_parameter(estimator_class):
    text = re.sub(r"(?m)^ \| *", "", pydoc.plain(pydoc.render_doc(estimator_class)))
    signature = inspect.signature(estimator_class).parameters
    assert signature.keys() == estimator_class().get_params().keys()
    for name, parameter in signature.items():
        assert parameter.kind is parameter.KEYWORD_ONLY
        assert re.search(rf"(?m)^{name} : .*default={re.escape(repr(parameter.default))}\n\S.{{10}}", text), (
            name
        )
    for name in list(inspect.signature(estimator_class.fit).parameters)[1:]:
        assert re.search(rf"(?m)^(\w+, )*{name}(, \w+)* : ", text), name


def test_repr_shows_only_non_default_parameters():
    assert repr(ag.GBMClassifier(max_depth=3)) == "GBMClassifier(max_depth=3)"
