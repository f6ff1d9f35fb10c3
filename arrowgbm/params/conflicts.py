"""Validation of incompatible combinations of parameters and `fit` arguments."""

from collections.abc import Collection, Mapping

from arrowgbm.params.declaration import AUTO
from arrowgbm.params.groups import BoostingParams
from arrowgbm.runtime.progress import warn_user

# The parameters that are read only if another parameter has a given value.
_PARAMS_BY_MODE = {
    ("lr_schedule", "warmup_cosine"): ["lr_warmup_frac"],
    ("leaf_solver", "dro"): ["dro_radius"],
    ("boosting_mode", "goss"): ["goss_top_rate", "goss_other_rate"],
    ("boosting_mode", "dart"): ["dart_drop_rate", "dart_max_drop", "dart_normalize_type", "dart_sample_type"],
    ("training_mode", "morph"): [
        "morph_rate",
        "evolution_pressure",
        "info_score_weight",
        "morph_warmup_iters",
        "depth_penalty_base",
        "balance_penalty",
    ],
    ("neutralization", "split_penalty"): ["factor_penalty"],
}


def is_monotone(params: BoostingParams) -> bool:
    directions = params.monotone_constraints
    if isinstance(directions, Mapping):
        return any(directions.values())
    return directions is not None and any(directions)


def validate_param_combinations(params: BoostingParams, fit_arguments: Collection[str]) -> None:
    """Raise ValueError for the first conflict. `fit_arguments` names those of `fit` that are not None."""
    is_linear = params.leaf_model == "linear"
    neutralization = f"neutralization={params.neutralization!r}"
    has_eval_set = "eval_set" in fit_arguments
    conflicts = {
        "leaf_model='linear' cannot be combined with leaf_solver='dro'": (
            is_linear and params.leaf_solver == "dro"
        ),
        f"leaf_model='linear' cannot be combined with {neutralization}": (
            is_linear and params.neutralization == "split_penalty"
        ),
        "leaf_model='linear' cannot be combined with monotone_constraints": (
            is_linear and is_monotone(params)
        ),
        "goss_top_rate and goss_other_rate must add up to at most 1": (
            params.goss_top_rate + params.goss_other_rate > 1 + 1e-12
        ),
        "factor_exposures needs a neutralization other than 'none'": (
            params.neutralization == "none"
            and not {"factor_exposures", "eval_factor_exposures"}.isdisjoint(fit_arguments)
        ),
        f"{neutralization} needs factor_exposures": (
            params.neutralization != "none" and "factor_exposures" not in fit_arguments
        ),
        f"{neutralization} with an eval_set needs eval_factor_exposures": (
            params.neutralization == "pre_target"
            and has_eval_set
            and "eval_factor_exposures" not in fit_arguments
        ),
        "categorical_time_aware needs time_index": (
            params.categorical_time_aware and "time_index" not in fit_arguments
        ),
        "categorical_time_aware with an eval_set needs eval_time_index": (
            params.categorical_time_aware and has_eval_set and "eval_time_index" not in fit_arguments
        ),
        "pass offset or exposure, not both: exposure is the offset log(exposure)": (
            any({f"{prefix}offset", f"{prefix}exposure"} <= {*fit_arguments} for prefix in ("", "eval_"))
        ),
        **{
            f"{name} with an eval_set needs eval_{name}, and the reverse": (
                has_eval_set and (name in fit_arguments) != (f"eval_{name}" in fit_arguments)
            )
            for name in ("offset", "exposure")
        },
        "early_stopping_rounds needs eval_set": (
            params.early_stopping_rounds is not None and not has_eval_set
        ),
    }
    conflicts |= {
        f"{name} needs eval_set": not has_eval_set for name in fit_arguments if name.startswith("eval_")
    }
    for message, is_violated in conflicts.items():
        if is_violated:
            raise ValueError(message)
    _warn_about_ignored_params(params)
    if not has_eval_set:
        warn_if_changed(params, ["min_validation_improvement"], "eval_set")


def warn_if_changed(params: BoostingParams, names: Collection[str], requirement: str) -> None:
    """Warn about each of `names` that is not at its default, although `requirement` is not met."""
    for name in names:
        if getattr(params, name) != getattr(type(params), name):
            warn_user(f"{name} has no effect without {requirement}")


def _warn_about_ignored_params(params: BoostingParams) -> None:
    for (mode_name, mode), names in _PARAMS_BY_MODE.items():
        if getattr(params, mode_name) != mode:
            warn_if_changed(params, names, f"{mode_name}={mode!r}")
    if params.neutralization == "none":
        warn_if_changed(params, ["factor_neutralization_lambda"], "a neutralization")
    if params.boosting_mode == "goss" and params.row_subsample not in (AUTO, 1):
        warn_user("row_subsample has no effect with boosting_mode='goss'")
