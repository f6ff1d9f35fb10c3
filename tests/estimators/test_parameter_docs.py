"""`help()` and the API reference list the common parameters first."""

import inspect
import re

import pytest

import arrowgbm as ag


@pytest.mark.parametrize(
    ("estimator_class", "first_name"),
    [
        (ag.GBMRegressor, "objective"),
        (ag.GBMClassifier, "class_weight"),
        (ag.GBMRanker, "ranking_objective"),
        (ag.DGBFRegressor, "n_trees"),
        (ag.FormulaBoost, "formula"),
    ],
)
def test_signature_and_docstring_list_common_parameters_first(estimator_class, first_name):
    common, others = (
        re.findall(r"^(\w+) : ", section, re.MULTILINE)
        for section in estimator_class.__doc__.split("Other Parameters")
    )
    assert common[0] == first_name and "n_jobs" in common and len(common) <= 15
    assert list(inspect.signature(estimator_class).parameters) == common + others
