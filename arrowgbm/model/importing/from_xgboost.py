"""XGBoost's boosters, estimators and files."""

import json
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import softmax
from treelite.frontend import from_xgboost_json
lazy import xgboost

from arrowgbm.ensemble.links import ELEMENTWISE_LINKS
from arrowgbm.ensemble.output_spec import OutputSpec
from arrowgbm.model.importing.source import SourceModel, compute_float64_threshold, create_import_error

CLASSIFICATION_OBJECTIVES = ("binary:logistic", "multi:softprob", "multi:softmax")
MIN_EXPECTILE_GAP = 1e-6  # XGBoost's kRtEps


def read_object(model: Any) -> SourceModel:
    if hasattr(model, "save_raw"):
        return read_json(model.save_raw("json"), model)
    if not hasattr(model, "get_booster"):
        raise TypeError(f"import_model takes a booster or an estimator, not {type(model).__name__}")
    booster = model.get_booster()
    if model.missing is not None and not np.isnan(model.missing):
        raise create_import_error(
            "XGBoost",
            f"it reads {model.missing} as missing. Import its get_booster(), and pass nulls for that value",
        )
    if booster.attr("best_iteration") is not None and model.booster != "gblinear":
        booster = booster[: booster.best_iteration + 1]
    return read_json(booster.save_raw("json"), booster, model)


def read_binary(content: bytes) -> SourceModel:
    """Read UBJSON through XGBoost, because treelite's own loader drops the feature names."""
    try:
        return read_object(xgboost.Booster(model_file=bytearray(content)))
    except xgboost.core.XGBoostError as error:
        raise create_import_error("XGBoost", "the file is corrupt") from error


def read_json(content: bytes, booster: Any = None, estimator: Any = None) -> SourceModel:
    document = json.loads(content)
    learner = document["learner"]
    gradient_booster, objective = learner["gradient_booster"], learner["objective"]
    if gradient_booster["name"] == "gblinear":
        raise create_import_error("XGBoost", "booster='gblinear' has no trees")
    # Before 3.4, XGBoost truncated non-ASCII categories and did not sort quantiles.
    since_3_4 = document["version"] >= [3, 4]
    forest = gradient_booster.get("gbtree", gradient_booster)["model"]
    model_params = learner["learner_model_param"]
    # Treelite 5 parses "cats", but it is withheld because older versions of XGBoost may have truncated it.
    encodings = forest.pop("cats", {}).get("enc")
    categories = {
        index: _decode_categories(encodings[index], since_3_4) if encodings else None
        for index, feature_type in enumerate(learner.get("feature_types", ()))
        if feature_type == "c"
    }
    tree_weights = _pop_vector_leaf_weights(gradient_booster, forest)
    overrides = {}
    if objective["name"] == "reg:expectileerror":
        overrides = _describe_expectiles(objective, json.loads(model_params["base_score"]))
        learner["objective"] = {"name": "reg:squarederror"}
    alphas = _parse_numbers(objective.get("quantile_loss_param", {}).get("quantile_alpha", ""))
    classes = _get_classes(learner, objective["name"], estimator)
    # A classifier compares each label's probability with 0.5, and even a raw score.
    is_thresholded = int(model_params.get("num_target", 1)) > 1 or objective["name"] == "binary:logitraw"
    return SourceModel(
        library="XGBoost",
        trees=from_xgboost_json(json.dumps(document)),
        names=learner.get("feature_names") or None,
        convert_thresholds=_convert_thresholds,
        categories=categories,
        classes=classes,
        quantiles=sorted(alphas) if since_3_4 else (),
        threshold=0.5 if is_thresholded and classes is not None else None,
        tree_weights=tree_weights,
        round_offsets=forest.get("iteration_indptr"),
        sparse_is_missing=True,
        predict=None if booster is None else partial(_predict_codes, booster, objective["name"]),
        **overrides,
    )


def _get_classes(learner: dict[str, Any], objective: str, estimator: Any) -> np.ndarray | None:
    if estimator is not None:
        return getattr(estimator, "classes_", None)
    saved_estimator = json.loads(learner.get("attributes", {}).get("scikit_learn", "{}"))
    if objective in CLASSIFICATION_OBJECTIVES or saved_estimator.get("_estimator_type") == "classifier":
        return np.arange(max(int(learner["learner_model_param"]["num_class"]), 2))
    return None


def _pop_vector_leaf_weights(gradient_booster: dict[str, Any], forest: dict[str, Any]) -> np.ndarray | float:
    """Return DART's tree weights, which treelite applies only to scalar leaves, and set them to 1."""
    owner = gradient_booster if "weight_drop" in gradient_booster else forest
    has_vector_leaves = any(
        int(tree["tree_param"].get("size_leaf_vector", 1)) > 1 for tree in forest["trees"]
    )
    if not (has_vector_leaves and (weights := owner.get("weight_drop"))):
        return 1.0
    if len(weights) != len(forest["trees"]):
        raise create_import_error(
            "XGBoost", f"it has {len(weights)} weights for {len(forest['trees'])} trees"
        )
    owner["weight_drop"] = [1.0] * len(weights)
    return np.array(weights, np.float64)


def _describe_expectiles(objective: dict[str, Any], base_scores: list[float]) -> dict[str, Any]:
    """Each expectile after the first is the previous one plus the softplus of its raw score."""
    alphas = _parse_numbers(objective["expectile_loss_param"]["expectile_alpha"])
    if len(alphas) == 1:
        return {}
    gaps = np.maximum(
        np.diff(np.float32(base_scores)).astype(np.float64) - MIN_EXPECTILE_GAP, MIN_EXPECTILE_GAP
    )
    links = ("identity",) + ("softplus",) * len(gaps)
    return {
        "base_scores": np.append(base_scores[0], ELEMENTWISE_LINKS["softplus"].link(gaps)),
        "output": OutputSpec(links, names=tuple(map(str, alphas)), is_cumulative=True),
    }


def _parse_numbers(text: str) -> list[float]:
    return [float(number) for number in text.strip("[]()").split(",") if number]


def _predict_codes(booster: Any, objective: str, rows: np.ndarray) -> np.ndarray:
    """Return the predictions or probabilities of `booster` for `rows`, which hold category codes."""
    matrix = xgboost.DMatrix(rows, nthread=1)
    if objective == "multi:softmax":  # predicts class indices by default
        return softmax(booster.predict(matrix, output_margin=True, validate_features=False), axis=1)
    return booster.predict(matrix, validate_features=False)


def _decode_categories(encoding: dict[str, Any], since_3_4: bool) -> list[Any] | None:
    if "offsets" not in encoding:
        return encoding["values"]
    text = bytes(byte & 0xFF for byte in encoding["values"])
    if not since_3_4 and not text.isascii():
        return None
    return [text[start:stop].decode() for start, stop in pairwise(encoding["offsets"])]


def _convert_thresholds(threshold: np.ndarray) -> np.ndarray:
    """Convert for XGBoost, which sends a value left if its float32 rounding is below the threshold."""
    return compute_float64_threshold(np.nextafter(threshold.astype(np.float32), np.float32(-np.inf)))
