"""scikit-learn's boosters."""

import warnings
from copy import copy, deepcopy
from functools import partial
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.base import is_classifier
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted
from treelite.sklearn import import_model

from arrowgbm.model.importing.source import SourceModel, compute_float64_threshold, create_import_error

HISTOGRAM_CLASSES = (ensemble.HistGradientBoostingRegressor, ensemble.HistGradientBoostingClassifier)
EXACT_CLASSES = (ensemble.GradientBoostingRegressor, ensemble.GradientBoostingClassifier)


def read_object(model: Any) -> SourceModel:
    if not isinstance(model, HISTOGRAM_CLASSES + EXACT_CLASSES):
        class_names = ", ".join(supported.__name__ for supported in HISTOGRAM_CLASSES + EXACT_CLASSES)
        raise TypeError(
            f"cannot import a {type(model).__name__}; from scikit-learn, import_model takes {class_names}"
        )
    check_is_fitted(model)
    adapted, categories = copy(model), {}
    if isinstance(model, HISTOGRAM_CLASSES):
        categories = _extract_categories(adapted)
    elif model.init in (None, "zero"):
        adapted.n_estimators = model.n_estimators_  # treelite would read past the early-stopped trees
    else:
        raise create_import_error("scikit-learn", f"init is an estimator, {type(model.init).__name__}")
    return SourceModel(
        library="scikit-learn",
        trees=import_model(adapted),
        names=getattr(model, "feature_names_in_", None),
        convert_thresholds=np.asarray if isinstance(model, HISTOGRAM_CLASSES) else _convert_thresholds,
        categories={
            index: [value for value in values if value is not None] for index, values in categories.items()
        },
        null_codes={index: values.index(None) for index, values in categories.items() if None in values},
        classes=getattr(model, "classes_", None),
        predict=partial(_predict_codes, model, categories),
        allows_missing=get_tags(model).input_tags.allow_nan,
    )


def _predict_codes(model: Any, categories: dict[int, list[Any]], rows: np.ndarray) -> np.ndarray:
    """Return the predictions or probabilities of `model` for `rows`, whose categorical columns hold codes."""
    X = rows.astype(object) if categories else rows
    for index, values in categories.items():
        null = None if None in values else np.nan
        X[:, index] = [null if np.isnan(code) else values[int(code)] for code in rows[:, index]]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        return model.predict_proba(X) if is_classifier(model) else model.predict(X)


def _extract_categories(model: Any) -> dict[int, list[Any]]:
    """Replace the categories in `model` with codes, because treelite takes only integers, and return them."""
    if model.is_categorical_ is None:
        return {}
    model._preprocessor = deepcopy(model._preprocessor)
    encoder = model._preprocessor.named_transformers_["encoder"]
    fitted_categories = encoder.categories_
    # Treelite indexes these by bitset position without a bounds check, and scikit-learn's split on a column
    # with one category can refer to another column's bitset. Cover all 256 positions.
    encoder.categories_ = [np.arange(256) for _ in fitted_categories]
    columns = np.flatnonzero(model.is_categorical_).tolist()
    # NaN, if present, is last. Before it may be None, a null from Polars, which is a category of its own.
    return {
        column: [value for value in values.tolist() if value == value]
        for column, values in zip(columns, fitted_categories, strict=True)
    }


def _convert_thresholds(threshold: np.ndarray) -> np.ndarray:
    """Convert for GradientBoosting, which rounds a value to float32 and compares it with a float64."""
    nearest = threshold.astype(np.float32)
    return compute_float64_threshold(
        np.where(nearest > threshold, np.nextafter(nearest, np.float32(-np.inf)), nearest)
    )
