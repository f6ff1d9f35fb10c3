"""Every pair of options either trains and round-trips, or raises an error that names both parameters."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest

import arrowgbm as ag

N_ROWS = 240
rng = np.random.default_rng(0)
a, b, c, factor, noise = rng.normal(size=(5, N_ROWS))
shop, kind = rng.integers(40, size=N_ROWS), rng.integers(3, size=N_ROWS)
X = pl.DataFrame(
    {
        "a": a,
        "b": np.where(rng.random(N_ROWS) < 0.1, np.nan, b),
        "c": c,
        "kind": np.array(["x", "y", "z"])[kind],
        "shop": shop.astype(str),
    }
)
Y = np.exp((a + b * c + kind + shop % 2 + noise) / 3)
RELEVANCE = np.digitize(Y, np.quantile(Y, [0.4, 0.7]))
EXPOSURES = {"factor_exposures": np.column_stack([factor + a, c])}
QUERIES = {"group": np.arange(N_ROWS) // 12}
FIT_ARGUMENTS = {"y", "sample_weight", "offset", "group", "time_index", "factor_exposures", "eval_set"}


def compute_l2_gradients(predictions, targets):
    return predictions - targets, np.ones_like(targets)


# The options in one group are mutually exclusive.
TASKS = {
    **{
        name: {"estimator": ag.GBMRegressor, "objective": name}
        for name in ("squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie")
    },
    "quantiles": {"estimator": ag.GBMRegressor, "objective": "quantile", "quantile_alpha": [0.8, 0.3]},
    "callable": {"estimator": ag.GBMRegressor, "objective": compute_l2_gradients},
    "outputs": {"estimator": ag.GBMRegressor, "y": np.column_stack([Y, 2 * a])},
    "vectors": {
        "estimator": ag.GBMRegressor,
        "y": np.column_stack([Y, 2 * a]),
        "multi_strategy": "multi_output_tree",
    },
    "binary": {"estimator": ag.GBMClassifier, "y": RELEVANCE > 0, "class_weight": "balanced"},
    "multiclass": {"estimator": ag.GBMClassifier, "y": RELEVANCE},
    "multiclass vectors": {
        "estimator": ag.GBMClassifier,
        "y": RELEVANCE,
        "multi_strategy": "multi_output_tree",
    },
    "ranking": {"estimator": ag.GBMRanker, "y": RELEVANCE, **QUERIES},
    "labels": {"estimator": ag.MultiLabelGBMRanker, "y": np.column_stack([RELEVANCE, a > 0]), **QUERIES},
}
OPTION_GROUPS = [
    TASKS,
    {
        "goss": {"boosting_mode": "goss"},
        "dart": {"boosting_mode": "dart", "dart_drop_rate": 0.6},
        "dart forest": {
            "boosting_mode": "dart",
            "dart_drop_rate": 0.6,
            "dart_normalize_type": "forest",
            "dart_sample_type": "weighted",
        },
    },
    {
        "pre_target": {"neutralization": "pre_target", **EXPOSURES},
        "per_round": {"neutralization": "per_round_gradient", **EXPOSURES},
        "split_penalty": {"neutralization": "split_penalty", "factor_penalty": 0.1, **EXPOSURES},
    },
    {"few bins": {"continuous_binning_max_bins": 8}, "many bins": {"continuous_binning_max_bins": 1000}},
    {
        "native": {"max_cat_threshold": 100},
        "encoded": {"max_cat_threshold": 0, "categorical_extras": True},
        "time-aware": {"categorical_time_aware": True, "time_index": np.arange(N_ROWS) // 10},
    },
    {"linear": {"leaf_model": "linear"}},
    {"dro": {"leaf_solver": "dro", "dro_radius": 0.3}},
    {"morph": {"training_mode": "morph", "morph_warmup_iters": 1}},
    {"cosine": {"lr_schedule": "warmup_cosine"}},
    {"monotone": {"monotone_constraints": {"a": 1, "c": -1}}},
    {"interaction": {"interaction_constraints": [["a", "kind"], ["b", "c", "shop"]]}},
    {"feature weights": {"feature_weights": {"a": 0.5, "b": 0}}},
    {"leaf-wise": {"tree_growth": "leaf", "max_leaves": 5}},
    {"sampling": {"row_subsample": 0.7, "col_subsample": 0.7, "col_subsample_per_node": 0.7}},
    {"penalties": {"lambda_l1": 0.01, "lambda_l2": 1.0, "path_smoothing": 5.0, "min_child_hessian": 0.01}},
    {"statistics": {"store_node_stats": True}},
    {"weights": {"sample_weight": rng.integers(4, size=N_ROWS)}},
    {"offset": {"offset": factor / 5}},
    {"stopping": {"early_stopping_rounds": 2}},
    {"continued": {"warm_start": True}},
]
OPTIONS = {name: option for options in OPTION_GROUPS for name, option in options.items()}
PAIRS = [
    (first, second)
    for first_options, second_options in combinations(OPTION_GROUPS, 2)
    for first in first_options
    for second in second_options
]
REJECTED_PAIRS = {
    ("linear", "dro"): ["leaf_model", "leaf_solver"],
    ("split_penalty", "linear"): ["leaf_model", "neutralization"],
    ("linear", "monotone"): ["leaf_model", "monotone_constraints"],
    **{(task, "monotone"): ["monotone_constraints", "multiclass"] for task in TASKS if "multiclass" in task},
    **{
        (task, "pre_target"): ["neutralization", "objective"]
        for task in TASKS.keys() - {"squared_error", "outputs", "vectors"}
    },
}


def fit_option_pair(pair):
    """Fit with the training rows as `eval_set`; return the estimator, arguments and last eval predictions."""
    params = {"estimator": ag.GBMRegressor, "y": Y} | OPTIONS[pair[0]] | OPTIONS[pair[1]]
    arguments = {name: params.pop(name) for name in FIT_ARGUMENTS & params.keys()}
    y, recorded_predictions = arguments.pop("y"), []
    n_outputs = {"quantiles": 2, "multiclass": 3, "multiclass vectors": 3}.get(pair[0], y[0].size)
    if "offset" in arguments:
        arguments["offset"] = np.outer(arguments["offset"], np.linspace(1, 2, n_outputs))
    arguments |= {f"eval_{name}": value for name, value in arguments.items()}

    def record_predictions(_, predicted):
        recorded_predictions.append(predicted)
        return "round", len(recorded_predictions), True

    settings = {"training_policy": "manual", "n_estimators": 4, "max_depth": 3, "min_data_in_leaf": 5}
    estimator = params.pop("estimator")(**settings | params)
    for _ in range(1 + estimator.warm_start):
        estimator.fit(X, y, eval_set=(X, y), eval_metric=record_predictions, **arguments)
    return estimator, arguments, recorded_predictions[-1]


@pytest.mark.parametrize("pair", [pair for pair in PAIRS if pair not in REJECTED_PAIRS], ids="+".join)
def test_compatible_option_pair_trains_and_round_trips(pair):
    estimator, arguments, training_predictions = fit_option_pair(pair)
    offset, model = arguments.get("offset"), estimator.model_
    loaded = type(estimator).load_model(estimator.artifact_bytes)
    np.testing.assert_array_equal(loaded.predict(X, offset=offset), estimator.predict(X, offset=offset))
    assert loaded.n_estimators_ == 4 * (1 + estimator.warm_start)

    predicted = (model.predict if model.classes is None else model.predict_proba)(X, offset=offset)
    assert np.isfinite(predicted).all() and (model.forest.feature >= 0).any()
    if "time-aware" not in pair:  # time-aware evaluation rows are encoded from earlier rows only
        predicted = predicted[:, 1] if "binary" in pair else predicted
        has_weight = arguments.get("sample_weight", np.ones(N_ROWS)) > 0
        np.testing.assert_allclose(predicted[has_weight], training_predictions, rtol=1e-6, atol=1e-6)
    if "monotone" in pair:
        for name, direction in OPTIONS["monotone"]["monotone_constraints"].items():
            shifted = X.with_columns(pl.col(name) + direction)
            assert (model.predict_raw(shifted, offset=offset) >= model.predict_raw(X, offset=offset)).all()


@pytest.mark.parametrize("pair", sorted(REJECTED_PAIRS), ids="+".join)
def test_incompatible_option_pair_error_names_both_parameters(pair):
    with pytest.raises(ValueError) as error:
        fit_option_pair(pair)
    assert all(name in str(error.value) for name in REJECTED_PAIRS[pair])
