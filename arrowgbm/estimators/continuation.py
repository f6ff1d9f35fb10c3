"""Continued training: loading the previous model, inheriting its parameters and checking compatibility."""

import os
from typing import Any

from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.estimators.base import ModelEstimator
from arrowgbm.estimators.reading import find_permutation
from arrowgbm.model.model import Model, load
from arrowgbm.objectives.base import Objective
from arrowgbm.params.by_feature import expand_per_feature
from arrowgbm.params.declaration import from_json, to_json
from arrowgbm.params.groups import Params

INHERITED_PARAMS = ("monotone_constraints", "interaction_constraints", "feature_weights", "class_weight")


def load_init_model(init_model: Any, estimator: ModelEstimator) -> Model:
    estimator_name = estimator._get_estimator_name()
    if isinstance(init_model, ModelEstimator):
        init_model = init_model._model
    elif isinstance(init_model, str | os.PathLike | bytes):
        init_model = load(init_model)
    elif not isinstance(init_model, Model):
        raise ValueError(f"init_model must be an estimator, a Model or a path, not {init_model!r}")
    if (creator := init_model.training.get("estimator")) != estimator_name:
        raise ValueError(f"init_model must come from a {estimator_name}, not from {creator or 'an import'}")
    _validate_default_objective(estimator, init_model.training["params"])
    return init_model


def _validate_default_objective(estimator: ModelEstimator, recorded_params: dict[str, Any]) -> None:
    """Reject a default objective that would silently replace the previous model's, such as a quantile."""
    if (objective := getattr(estimator, "objective", None)) is None:
        return
    for name in ["objective", "quantile_alpha"] if objective == "quantile" else ["objective"]:
        default = getattr(type(estimator), name)
        if to_json(getattr(estimator, name)) == default and recorded_params[name] != default:
            raise ValueError(
                f"init_model has another objective, with {name}={to_json(recorded_params[name])!r}: pass the "
                "same value or, to change it to the default, continue the model with warm_start"
            )


def get_inherited_params(estimator: ModelEstimator, previous: Ensemble) -> dict[str, Any]:
    """Return the constraints and class weights of `previous` that are None on `estimator`."""
    unset_names = [name for name in INHERITED_PARAMS if getattr(estimator, name, ...) is None]
    return {name: from_json(previous.training["params"][name]) for name in unset_names}


def create_continuation_params(params: Params, previous: Ensemble) -> Params:
    """Return `params` with the "auto" values, and a default seed, replaced by those of `previous`."""
    recorded_params = previous.training["params"]
    has_explicit_seed = params.deterministic and params.seed != Params.seed
    seed = params.seed if has_explicit_seed else recorded_params["seed"]
    return params.fill_auto_values(recorded_params).replace(training_policy="manual", seed=seed)


def validate_continuation(previous: Ensemble, objective: Objective, params: Params) -> None:
    recorded_params = previous.training["params"]
    outputs_per_tree = objective.n_outputs if params.multi_strategy == "multi_output_tree" else 1
    requested_directions, previous_directions = (
        expand_per_feature("monotone_constraints", constraints, 0, previous.schema)
        for constraints in (params.monotone_constraints, from_json(recorded_params["monotone_constraints"]))
    )
    has_offset, previous_quantiles = objective.data.offset is not None, list(previous.output.quantiles or ())
    differences = {
        "another objective": previous.output.link != objective.link,
        "another number of outputs": previous.n_outputs != objective.n_outputs,
        "y's columns in another order": find_permutation(objective.data.target_names, previous.output.names),
        "other values of quantile_alpha": previous_quantiles != (objective.quantiles or []),
        "an offset, but this fit has none": previous.output.needs_offset and not has_offset,
        "no offset, but this fit has one": not previous.output.needs_offset and has_offset,
        "another multi_strategy": previous.n_rounds and previous.trees.leaf_width != outputs_per_tree,
        "another neutralization": recorded_params["neutralization"] != params.neutralization,
        "trees that may violate these monotone_constraints": (
            (requested_directions != previous_directions)[requested_directions != 0].any()
        ),
    }
    for description, differs in differences.items():
        if differs:
            raise ValueError(f"the model to continue (init_model or warm_start) has {description}")
