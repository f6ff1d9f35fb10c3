"""LightGBM's boosters, estimators and files."""

import json
import re
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from treelite.frontend import load_lightgbm_model

from arrowgbm.model.importing.lightgbm_categories import assign_categories
from arrowgbm.model.importing.source import SourceModel, create_import_error

ZERO_THRESHOLD = float(np.float32(1e-35))  # LightGBM's kZeroThreshold: smaller magnitudes are read as 0
CATEGORICAL, MISSING_TYPE_MASK, ZERO_IS_MISSING = 1, 12, 4  # bits of a decision type


def read_object(model: Any) -> SourceModel:
    if hasattr(model, "model_to_string"):
        return read_text(model.model_to_string(), model)
    if not hasattr(model, "fit"):
        raise TypeError(f"import_model takes a booster or an estimator, not {type(model).__name__}")
    return read_text(model.booster_.model_to_string(), model.booster_, model)


def read_text(text: str, booster: Any = None, estimator: Any = None) -> SourceModel:
    def find_entries(prefix: str) -> list[str]:
        return re.findall(rf"\n{prefix}([^\r\n]*)", text)

    if not find_entries("end of trees"):
        raise create_import_error("LightGBM", "the file is truncated")
    if "1" in find_entries("is_linear="):
        raise create_import_error(
            "LightGBM", "linear_tree leaves handle missing values differently from arrowgbm's"
        )
    decision_types = {int(token) for line in find_entries("decision_type=") for token in line.split()}
    if any(
        decision_type & (CATEGORICAL | MISSING_TYPE_MASK) == ZERO_IS_MISSING
        for decision_type in decision_types
    ):
        raise create_import_error("LightGBM", "it was trained with zero_as_missing")

    names = find_entries("feature_names=")[0].split(" ")
    has_names = names != [f"Column_{index}" for index in range(len(names))]
    declared = "".join(find_entries(r"\[categorical_feature: ")).rstrip("]").split(",")
    categories, n_unassigned = assign_categories(
        find_entries("feature_infos=")[0].split(" "),
        [int(index) for index in declared if index.isdecimal()],
        json.loads("".join(find_entries("pandas_categorical:")) or "null") or [],
    )
    classes = getattr(estimator, "classes_", None)
    if estimator is None and find_entries("objective=(?:binary|multiclass)"):
        classes = np.arange(max(int(find_entries("num_class=")[0]), 2))
    with TemporaryDirectory() as directory:
        path = Path(directory, "model.txt")
        path.write_text(text, encoding="utf-8")
        trees = load_lightgbm_model(path)
    return SourceModel(
        library="LightGBM",
        trees=trees,
        names=names if has_names else None,
        convert_thresholds=_convert_thresholds,
        categories=categories,
        n_unassigned_categories=n_unassigned,
        classes=classes,
        predict=None if booster is None else partial(booster.predict, num_threads=1),
    )


def _convert_thresholds(threshold: np.ndarray) -> np.ndarray:
    around_zero = np.where(threshold < 0, np.nextafter(-ZERO_THRESHOLD, -1), ZERO_THRESHOLD)
    return np.where(np.abs(threshold) <= ZERO_THRESHOLD, around_zero, threshold)
