"""Invalid parameters, arguments and labels raise an error that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.exceptions import NotFittedError

import arrowgbm as ag

rng = np.random.default_rng(0)
X = pl.DataFrame({"a": rng.normal(size=30), "b": rng.normal(size=30), "kind": ["x", "y", "z"] * 10})
Y, CLASSES, ONES = rng.uniform(1, 2, 30), np.arange(30) % 3, np.ones(30)
ESTIMATORS = [ag.GBMRegressor, ag.GBMClassifier, ag.GBMRanker, ag.MultiLabelGBMRanker]


def fit_estimator(estimator_class=ag.GBMRegressor, params=None, y=Y, **arguments):
    return estimator_class(**{"training_policy": "manual", "n_estimators": 2} | (params or {})).fit(
        X, y, **arguments
    )


def replace_row_7(value, y=Y):
    return [*y[:7], value, *y[8:]]


@pytest.mark.parametrize("estimator_class", ESTIMATORS)
def test_fit_validates_every_parameter(estimator_class):
    for name in estimator_class().get_params():
        for value in 1j, np.nan, -np.inf, [[1j]]:
            estimator = estimator_class(**{name: value})
            with pytest.raises(ValueError, match=f"^{name} must be .*, not "):
                estimator.fit(X, CLASSES)


OUT_OF_RANGE = {
    "training_policy": ["slow", None],
    "n_estimators": [0, 2.0, True, "10"],
    "learning_rate": [0, 1.1],
    "max_depth": [0, -1],
    "max_leaves": [1],
    "row_subsample": [0, 1.1],
    "col_subsample": [0, 1.1],
    "min_data_in_leaf": [0, 0.5],
    "lambda_l1": [-1, np.inf],
    "lambda_l2": [-1],
    "objective": ["l2", None],
    "quantile_alpha": [0, 1, [], [0.5, 1.5], [0.5, 0.5], {0.1, 0.9}, np.array(0.5)],
    "tweedie_variance_power": [1, 2],
    "goss_top_rate": [0, 1, 0.95],
    "dart_drop_rate": [0, 1],
    "dart_max_drop": [0],
    "early_stopping_rounds": [0],
    "monotone_constraints": [[2, 0, 0], [0.5, 0, 0], [1], {"d": 1}, {3: 1}, {-1: 1}, {"kind": 1}, {0, 1, -1}],
    "feature_weights": [[-1, 1, 1], [1, 1], {"d": 1}, pd.Series({"b": 1, "a": 0, "kind": 1})],
    "interaction_constraints": [[0, 1], ["a", "b"], [["a", "d"]], [[3]]],
    "continuous_binning_max_bins": [1, 65_536],
    "categorical_feature_indices": [["d"], [3], [True, False, False]],
    "dro_radius": [-0.1],
    "dro_metric": ["kl"],
    "factor_penalty": [-1, np.inf],
    "morph_rate": [-0.1, 1.1],
    "seed": [-1, None],
    "n_jobs": [0],
}


@pytest.mark.parametrize("name", OUT_OF_RANGE)
def test_out_of_range_parameter_values_are_rejected(name):
    for value in OUT_OF_RANGE[name]:
        with pytest.raises(ValueError, match=name):
            fit_estimator(params={name: value})


def test_unknown_parameter_is_rejected():
    with pytest.raises(TypeError, match="num_leaves"):
        ag.GBMRegressor(num_leaves=31)
    with pytest.raises(ValueError, match="num_leaves"):
        ag.GBMRegressor().set_params(num_leaves=31)


@pytest.mark.parametrize("container_type", [np.array, tuple, pd.Index, pl.Series])
def test_list_parameters_accept_any_sequence_type(container_type):
    def fit_and_serialize(container):
        lists = {"monotone_constraints": [1, -1, 0], "quantile_alpha": [0.7, 0.2]}
        params = {name: container(values) for name, values in lists.items()}
        params |= {"objective": "quantile", "interaction_constraints": [container(["a", "kind"]), ["b"]]}
        return fit_estimator(params=params).artifact_bytes

    assert fit_and_serialize(container_type) == fit_and_serialize(list)


@pytest.mark.parametrize(
    ("params", "arguments", "message"),
    [
        ({}, {"y": replace_row_7(np.nan)}, "y must be finite, but row 7 is null or NaN"),
        ({}, {"y": replace_row_7(None)}, "y must be finite, but row 7"),
        ({}, {"y": replace_row_7(np.inf)}, "y must be finite, but row 7 is inf"),
        ({}, {"y": Y * -1e200}, "y reaches .*e.200.*rescale"),
        ({}, {"y": Y * 1e-50}, "y reaches .*e-50.*rescale"),
        ({}, {"sample_weight": Y * 1e-50}, "sample_weight reaches"),
        ({}, {"y": Y * 1e-25, "sample_weight": Y * 1e-25}, "y times sample_weight reaches"),
        (
            {},
            {
                "y": ["a", "b"],
                "offset": np.ones((30, 2)),
                "eval_set": (X, ["b", "a"]),
                "eval_offset": np.ones((30, 2)),
            },
            "training y's order",
        ),
        ({}, {"y": Y[1:]}, "y has 29 rows, but X has 30"),
        ({}, {"y": None}, "y is None"),
        ({}, {"y": "price"}, "y names columns that X does not have.*price"),
        ({}, {"y": "kind"}, "y must hold numbers"),
        (
            {"objective": "poisson"},
            {"y": replace_row_7(-1)},
            "'poisson' needs a non-negative y, but row 7 is -1",
        ),
        ({"objective": "tweedie"}, {"y": replace_row_7(-1)}, "'tweedie' needs a non-negative y"),
        ({"objective": "gamma"}, {"y": replace_row_7(0)}, "'gamma' needs a positive y, but row 7 is 0"),
        ({"objective": "gamma"}, {"eval_set": (X, replace_row_7(0))}, "in eval_set.*needs a positive y"),
        ({"objective": "poisson"}, {"y": 0 * Y}, "not all zero"),
        ({"objective": "poisson"}, {"offset": 1000 * Y}, "offset.*logarithm"),
        ({"objective": "gamma"}, {"offset": 1000 * Y}, "offset.*logarithm"),
        (
            {"objective": "quantile", "quantile_alpha": [0.1, 0.9]},
            {"y": ["a", "b"]},
            "quantile_alpha.*one column",
        ),
        ({}, {"sample_weight": replace_row_7(-1)}, "sample_weight must not be negative, but row 7"),
        ({}, {"sample_weight": 0 * Y}, "weight.*zero"),
        ({}, {"offset": replace_row_7(np.nan)}, "offset must be finite, but row 7"),
        ({}, {"offset": np.ones((30, 2))}, "offset has 2 column.*1 output"),
        ({}, {"offset": Y, "eval_set": (X, Y)}, "offset.*eval_offset"),
        ({}, {"factor_exposures": Y}, "factor_exposures.*neutralization"),
        ({"neutralization": "pre_target"}, {}, "neutralization.*factor_exposures"),
        (
            {"neutralization": "split_penalty"},
            {"factor_exposures": replace_row_7(np.inf)},
            "factor_exposures.*row 7",
        ),
        (
            {"neutralization": "pre_target"},
            {"factor_exposures": Y, "eval_set": (X, Y)},
            "neutralization.*eval_factor_exposures",
        ),
        ({"categorical_time_aware": True}, {}, "categorical_time_aware.*time_index"),
        (
            {"categorical_time_aware": True},
            {"time_index": Y, "eval_set": (X, Y)},
            "categorical_time_aware.*eval_time_index",
        ),
        ({"early_stopping_rounds": 3}, {}, "early_stopping_rounds needs eval_set"),
        ({}, {"callbacks": [ag.EarlyStopping(3)]}, "EarlyStopping.*needs eval_set"),
        *(
            ({}, {f"eval_{name}": ONES}, f"eval_{name} needs eval_set")
            for name in ("sample_weight", "offset", "group", "time_index", "metric")
        ),
        ({}, {"eval_set": X}, "eval_set must be a pair"),
        ({}, {"eval_set": (X, Y, ONES)}, "eval_set must be a pair"),
        ({}, {"eval_set": (X.drop("b"), Y)}, "eval_set.*'b'"),
        ({}, {"eval_set": (X, Y[1:])}, "eval_set.*29 rows"),
        ({}, {"eval_set": (X.clear(), [])}, "eval_set"),
        ({}, {"eval_set": (X, np.ones((30, 2)))}, "eval_set's y must have as many columns"),
        ({}, {"eval_set": [(X, Y)] * 2, "eval_sample_weight": ONES}, "eval_sample_weight must be a list"),
        ({}, {"eval_set": (X, Y), "eval_metric": "auc"}, "eval_metric must be .*'mae'.*not 'auc'"),
        ({}, {"eval_set": (X, Y), "eval_metric": lambda y, p: 0.5}, r"\(name, value, higher_is_better\)"),
        ({}, {"callbacks": ag.EarlyStopping(3)}, "callbacks must be a list"),
        ({}, {"callbacks": [print]}, "callbacks must be objects"),
        ({}, {"callbacks": [ag.EarlyStopping]}, "callbacks must be objects"),
        ({}, {"callbacks": [ag.EarlyStopping(0)], "eval_set": (X, Y)}, "patience"),
        ({}, {"callbacks": [ag.LearningRateScheduler([0.1])]}, "schedule lists 1 rates"),
        ({}, {"callbacks": [ag.LearningRateScheduler(lambda _: np.nan)]}, "scheduled learning rate"),
        ({}, {"init_model": 3}, "init_model must be"),
        ({"objective": lambda p, y: p - y}, {}, "pair"),
        ({"objective": lambda p, y: (p[1:], y)}, {}, r"gradients of shape \(29,\)"),
        ({"objective": lambda p, y: (p, y * np.nan)}, {}, "hessians that are not finite"),
        ({"objective": lambda p, y: (p - y, 0 * y)}, {}, "hessians.*zero"),
    ],
)
def test_regressor_fit_errors_name_the_cause(params, arguments, message):
    with pytest.raises(ValueError, match=message):
        fit_estimator(params=params, **arguments)


@pytest.mark.parametrize(
    ("params", "arguments", "message"),
    [
        ({}, {"y": Y}, "y is continuous"),
        ({}, {"y": ["a"] * 30}, "only one class, 'a'"),
        ({}, {"y": replace_row_7(None, ["a", "b"] * 15)}, "y must have no missing values, but row 7"),
        ({}, {"y": replace_row_7(np.nan, CLASSES)}, "y must have no missing values, but row 7"),
        ({}, {"y": np.column_stack([CLASSES, CLASSES])}, "1d array"),
        ({}, {"sample_weight": CLASSES == 0}, "only one class"),
        ({}, {"eval_set": (X, CLASSES + 3)}, r"eval_set.*not trained on: \[3, 4, 5\]"),
        ({}, {"offset": Y}, "offset has 1 column.*3 output"),
        ({"class_weight": {"0": 2}}, {}, r"class_weight has \['0'\], but the classes are \[0, 1, 2\]"),
        ({"class_weight": {0: -1}}, {}, "class_weight must be"),
        ({"class_weight": dict.fromkeys(range(3), 0)}, {}, "class_weight is zero"),
    ],
)
def test_classifier_fit_errors_name_the_cause(params, arguments, message):
    with pytest.raises(ValueError, match=message):
        fit_estimator(ag.GBMClassifier, params, **{"y": CLASSES} | arguments)


def test_failed_fit_preserves_the_previous_model():
    estimator = fit_estimator()
    initial_state = estimator.artifact_bytes, estimator.evals_result_
    with pytest.raises(ValueError, match="schedule"):
        estimator.fit(X.drop("a"), Y, callbacks=[ag.LearningRateScheduler([0.1])])
    assert (estimator.artifact_bytes, estimator.evals_result_, estimator.n_features_in_) == (
        *initial_state,
        3,
    )


@pytest.mark.parametrize("method", ["predict", "predict_interval", "shap_values", "save_model"])
def test_unfitted_estimator_raises_not_fitted_error(method):
    with pytest.raises(NotFittedError, match="call fit first"):
        getattr(ag.GBMRegressor(), method)(X)


def test_load_model_rejects_a_file_of_another_estimator_class():
    with pytest.raises(ValueError, match="made by GBMRegressor, not by GBMClassifier"):
        ag.GBMClassifier.load_model(fit_estimator().artifact_bytes)


@pytest.mark.parametrize("estimator_class", [ag.GBMRegressor, ag.GBMClassifier])
def test_score_rejects_invalid_rows(estimator_class):
    X, y = np.eye(4), np.array([0, 1, 0, 1])
    estimator = estimator_class(n_estimators=1).fit(X, y)
    for arguments, message in [
        ((X, y, [1, -1, 1, 1]), "sample_weight is negative at row 1"),
        ((X, y, np.zeros(4)), "sample_weight is zero in every row"),
        ((X, y[:3]), "y has .*3.*, but X has 4"),
        ((X[:0], y[:0]), "X has no rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            estimator.score(*arguments)
