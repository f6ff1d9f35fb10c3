"""Compares an imported model's predictions with those of the source object, on synthetic probe rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgbm.model.importing.inputs import CategoryMaps
from arrowgbm.model.importing.source import SourceModel, create_import_error
from arrowgbm.model.importing.treelite_nodes import NUMERICAL, TreeliteNodes
from arrowgbm.model.model import Model

_MIN_PROBE_ROWS, _MAX_PROBE_ROWS = 16, 256
_MAX_PROBE_VALUES = 1 << 20
_MISSING_FRACTION = 0.1
_FLOAT32 = np.finfo(np.float32)


def verify_predictions(
    model: Model, nodes: TreeliteNodes, names: Sequence[str], categories: CategoryMaps
) -> None:
    """Raise ValueError if `model` and its source predict differently. A model file is not checked."""
    source = nodes.source
    if source.predict is None:
        return
    rows = _generate_probe_rows(nodes, len(names), categories)
    columns = dict(zip(names, rows.T, strict=True))
    for index, category_by_code in categories.items():
        columns[names[index]] = pa.array(map(category_by_code.get, rows[:, index].tolist()))
    if (output := model.ensemble.output).threshold is not None:  # compare the scores, not the labels
        model = Model(replace(model.ensemble, output=replace(output, classes=None, threshold=None)))
    predict = model.predict if model.classes is None else model.predict_proba
    actual = predict(columns, n_jobs=1).reshape(len(rows), -1)
    expected = source.predict(rows).reshape(len(rows), -1)
    if model.classes is not None and expected.shape[1] == 1:
        actual = actual[:, 1:]  # a binary booster returns only the positive class's probability
    if actual.shape != expected.shape:
        reason = f"it predicts {expected.shape[1]} outputs, but the imported model predicts {actual.shape[1]}"
        raise create_import_error(source.library, reason)

    is_finite = np.isfinite(expected)  # a float32 exponential can overflow where ours does not
    tolerance = _compute_tolerance(nodes, np.where(is_finite, expected, 0))
    is_mismatch = is_finite & ~np.isclose(actual, expected, rtol=0, atol=tolerance)
    if is_mismatch.any():
        raise create_import_error(
            source.library,
            f"the imported model's predictions differ on {is_mismatch.any(axis=1).sum()} of {len(rows)} "
            f"probe rows (expected {expected[is_mismatch][0]:.9g}, got {actual[is_mismatch][0]:.9g}). "
            f"The installed version of treelite or {source.library} may be unsupported",
        )


def _generate_probe_rows(nodes: TreeliteNodes, n_columns: int, categories: CategoryMaps) -> np.ndarray:
    """Return rows of values adjacent to split thresholds, the source's category codes, and NaN."""
    source, rng = nodes.source, np.random.default_rng(0)
    n_rows = np.clip(_MAX_PROBE_VALUES // n_columns, _MIN_PROBE_ROWS, _MAX_PROBE_ROWS)
    is_numerical = nodes.node_type == NUMERICAL
    thresholds = source.convert_thresholds(nodes.get_node_field("threshold")[is_numerical])
    in_range = np.abs(thresholds) < _FLOAT32.max  # some libraries reject values that overflow float32
    # Appending 0 to every column's thresholds gives a value to the columns without splits.
    features = np.concatenate([nodes.feature[is_numerical][in_range], np.arange(n_columns)])
    thresholds = np.concatenate([thresholds[in_range], np.zeros(n_columns)])[features.argsort(kind="stable")]
    counts = np.bincount(features)
    rows = thresholds[counts.cumsum() - counts + rng.integers(counts, size=(n_rows, n_columns))]
    # A threshold is the largest value that goes left, so its successor is the smallest that goes right.
    np.nextafter(rows, np.inf, out=rows, where=rng.random(rows.shape) < 0.5)
    for index, category_by_code in categories.items():
        codes = _list_known_codes(source, index, category_by_code)
        rows[:, index] = rng.choice(codes, n_rows) if codes else np.nan
    if source.allows_missing:
        rows[rng.random(rows.shape) < _MISSING_FRACTION] = np.nan
    return rows


def _list_known_codes(source: SourceModel, index: int, category_by_code: Mapping[int, Any]) -> list[int]:
    """Return the codes of column `index`, without any that `categories=` added beyond the recorded ones."""
    recorded = source.categories.get(index)
    return [code for code in category_by_code if recorded is None or code < len(recorded)]


def _compute_tolerance(nodes: TreeliteNodes, expected: np.ndarray) -> np.ndarray:
    """Return each output's absolute tolerance, which covers the source's rounding errors."""
    magnitude = np.abs(expected).max(axis=0).astype(np.float64)
    postprocessor = nodes.get_header_field("postprocessor")
    if postprocessor.startswith("identity"):  # the leaf values may cancel the base score
        magnitude += np.abs(nodes.get_header_field("base_scores")).max()
    elif postprocessor != "exponential":  # probabilities may underflow
        magnitude = np.maximum(magnitude, 1)
    if expected.dtype == np.float32:  # XGBoost rounds its sum after every tree
        return (1e-4 + nodes.source.trees.num_tree * _FLOAT32.eps) * magnitude
    return 1e-6 * magnitude  # treelite stores the sigmoid's factor as float32
