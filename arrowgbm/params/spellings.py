"""LightGBM's and XGBoost's names for parameters and values, so that an error can give ours."""

from collections.abc import Collection
from typing import Any

# Each of ours, followed by the others' spellings.
_NAMES = {
    "seed": "random_state random_seed",
    "random_state": "seed random_seed",
    "n_estimators": "num_iterations num_boost_round num_round num_trees n_iter max_iter iterations",
    "n_trees": "n_estimators num_iterations num_boost_round",
    "learning_rate": "eta shrinkage_rate",
    "max_depth": "depth",
    "max_leaves": "num_leaves max_leaf_nodes",
    "tree_growth": "grow_policy",
    "min_data_in_leaf": "min_child_samples min_samples_leaf min_data",
    "min_child_hessian": "min_child_weight min_sum_hessian_in_leaf",
    "min_split_gain": "gamma min_split_loss min_gain_to_split",
    "row_subsample": "subsample bagging_fraction subsample_freq bagging_freq",
    "col_subsample": "colsample_bytree feature_fraction",
    "col_subsample_per_node": "colsample_bynode colsample_bylevel feature_fraction_bynode",
    "random_thresholds": "extra_trees",
    "lambda_l1": "reg_alpha",
    "lambda_l2": "reg_lambda lambda l2_regularization l2_leaf_reg",
    "path_smoothing": "path_smooth",
    "leaf_model": "linear_tree",
    "boosting_mode": "boosting boosting_type booster data_sample_strategy",
    "goss_top_rate": "top_rate",
    "goss_other_rate": "other_rate",
    "dart_drop_rate": "drop_rate rate_drop",
    "dart_max_drop": "max_drop",
    "dart_normalize_type": "normalize_type",
    "dart_sample_type": "sample_type uniform_drop",
    "continuous_binning_max_bins": "max_bin max_bins",
    "categorical_feature_indices": "categorical_feature categorical_features cat_features",
    "categorical_smoothing": "cat_smooth",
    "early_stopping_rounds": "early_stopping_round n_iter_no_change",
    "class_weight": "is_unbalance scale_pos_weight",
    "quantile_alpha": "alpha",
    "objective": "loss loss_function",
    "ranking_objective": "objective",
    "n_jobs": "num_threads nthread thread_count",
    "verbose": "verbosity silent",
}
_ADVICE = {
    "eval_metric metric": "pass eval_metric to fit",
    "callbacks": "pass callbacks to fit",
    "objective num_class": "the classes of y select the loss, so omit it",
    "enable_categorical use_label_encoder": "categorical columns are detected, so omit it",
    "tree_method device device_type": "training always uses histograms on the CPU, so omit it",
    "importance_type": "pass method to feature_importances",
}
_VALUES = {
    "objective": {
        "squared_error": "regression regression_l2 l2 mse rmse reg:squarederror reg:linear",
        "absolute_error": "regression_l1 l1 mae mean_absolute_error reg:absoluteerror",
        "poisson": "count:poisson",
        "gamma": "reg:gamma",
        "tweedie": "reg:tweedie",
        "quantile": "reg:quantileerror",
    },
    "ranking_objective": {"rank:ndcg": "lambdarank", "rank:xendcg": "rank_xendcg xendcg"},
    "tree_growth": {"level": "depthwise", "leaf": "lossguide"},
    "boosting_mode": {"standard": "gbdt gbtree"},
    "eval_metric": {
        "log_loss": "logloss binary_logloss multi_logloss mlogloss",
        "rmse": "l2 mse l2_root",
        "mae": "l1",
        "accuracy": "error binary_error multi_error merror",
        "auc": "roc_auc",
        "average_precision": "aucpr",
        "pinball": "quantile",
        "r2_score": "r2",
        "poisson_deviance": "poisson poisson-nloglik",
        "gamma_deviance": "gamma gamma-deviance gamma-nloglik",
        "tweedie_deviance": "tweedie",
    },
}
_CLASSIFICATION_OBJECTIVES = "binary multiclass softmax binary:logistic multi:softmax multi:softprob"
_UNLIMITED_SPELLINGS = {"max_depth": (-1, 0), "max_leaves": (-1, 0), "early_stopping_rounds": (-1, 0)}


def suggest_name(name: str, valid_names: Collection[str]) -> str | None:
    """Return advice for a parameter that is not among `valid_names`, if another library has it."""
    for ours, spellings in _NAMES.items():
        if ours in valid_names and name in spellings.split():
            return f"use {ours}"
    return next((advice for spellings, advice in _ADVICE.items() if name in spellings.split()), None)


def suggest_value(name: str, value: Any) -> str:
    """Return a suffix for the error about an invalid `value`: empty unless it is another library's."""
    if type(value) is int and value in _UNLIMITED_SPELLINGS.get(name, ()):
        return f"; use {name}=None for no limit"
    if name == "verbose" and type(value) is int and value < 0:
        return "; use verbose=False"
    if not isinstance(value, str):
        return ""
    if name == "objective" and value in _CLASSIFICATION_OBJECTIVES.split():
        return "; use GBMClassifier"
    options = (ours for ours, spellings in _VALUES.get(name, {}).items() if value in spellings.split())
    return next((f"; use {name}={ours!r}" for ours in options), "")
