"""Conversion of the tables and per-row arguments of `fit` to Datasets."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from arrowgbm.dataset.dataset import Dataset, DatasetMetadata
from arrowgbm.dataset.reading import BinningConfig, read_dataset
from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.estimators.eval_sets import EvalSets
from arrowgbm.params.declaration import FEATURE, is_auto, parse_column_names
from arrowgbm.params.groups import NUMERIC_FEATURE_NAMES, Params
from arrowgbm.runtime.context import ExecutionContext
from arrowgbm.tables.containers import get_column
from arrowgbm.tables.labeled_table import detach_labels
from arrowgbm.tables.reader import list_column_names
from arrowgbm.tables.row_arguments import RowArguments
from arrowgbm.tables.streams import get_empty_table, is_one_shot, is_stream, iterate_batches

MAX_MAGNITUDE = 1e32
MAX_SEARCH_VALUES = 1 << 23
MIN_WEIGHT = 1e-30


def read_tables(
    X: Any,
    arguments: RowArguments,
    evals: EvalSets,
    target_type: Literal["numbers", "classes"],
    params: Params,
    context: ExecutionContext,
    previous: Ensemble | None = None,
    exclude: Any = None,
) -> tuple[Dataset, dict[str, Dataset]]:
    """Return the training set, and the evaluation sets binned with the same edges and categories."""
    declared_categoricals = [params.categorical_feature_indices, params.categorical_feature_index]
    config = BinningConfig(
        target=target_type,
        strategy=params.continuous_binning_strategy,  # type: ignore[arg-type]
        max_bins=params.continuous_binning_max_bins,
        categorical=[
            *([keys] if FEATURE.accepts(keys) else keys) for keys in declared_categoricals if keys is not None
        ],
        column_types=params.column_types or {},
        derive_features=params.derive_features,
        exclude=parse_column_names("exclude", exclude),
        monotone_constraints=params.monotone_constraints,
        seed=params.seed,
        min_data_in_leaf=_get_min_data_in_leaf(params),
        max_kept_values=_get_max_kept_values(params, previous),
    )
    reference = None
    if previous:
        features = tuple(feature for feature in previous.features if not feature.transform.reads_codes)
        reference = DatasetMetadata(previous.schema, (), previous.output.classes, previous_features=features)
    for name in ("y", "model_input", "event"):  # none may become a feature
        if source_columns := _find_source_columns(detach_labels(X)[0], getattr(arguments, name)):
            arguments = replace(arguments, **{name: source_columns})
    if is_stream(X):
        config = replace(config, label_names=list(_get_named_columns(arguments.y)))
    data = read_dataset(X, arguments, config, context, reference)
    config = replace(config, max_kept_values=0 if data.values is None else math.inf)
    eval_datasets = {
        name: read_dataset(table, eval_arguments, config, context, data.metadata, is_eval_set=True)
        for name, (table, eval_arguments) in evals.items()
    }
    return data, {name: _align_targets(data, dataset) for name, dataset in eval_datasets.items()}


def _get_min_data_in_leaf(params: Params) -> int | None:
    """Return the smallest value that any tree will use, or None if tuning chooses it."""
    if is_auto(params.min_data_in_leaf) and params.training_policy != "manual" and not params.blend_members:
        return None
    shared = params.to_manual().min_data_in_leaf
    return min(member.get("min_data_in_leaf", shared) for member in params.blend_members or [{}])


def _get_max_kept_values(params: Params, previous: Ensemble | None) -> float:
    """Linear leaves and arithmetic features need unbinned values. The search may try them."""
    combines_columns = any(
        not is_auto(count := settings.get(name)) and count
        for settings in (vars(params), *(params.blend_members or ()))
        for name in NUMERIC_FEATURE_NAMES
    )
    if combines_columns or params.leaf_model == "linear" or (previous and previous.trees.linear):
        return math.inf
    return 0 if params.training_policy == "manual" else MAX_SEARCH_VALUES


def _get_named_columns(y: Any) -> dict[str, Any]:
    """Return the columns of a Series or frame by name, and none for any other `y`."""
    if (name := getattr(y, "name", getattr(y, "_name", None))) is not None:  # pyarrow uses `_name`
        return {str(name): y}
    if hasattr(y, "columns") and not is_stream(y):
        return {name: get_column(y, name) for name in list_column_names(y)}
    return {}


def _find_source_columns(X: Any, y: Any) -> list[str]:
    """Return the column names of the Series or frame `y`, if X has identical columns with those names."""
    columns = _get_named_columns(y)
    if not columns or is_one_shot(X):  # inspecting a one-shot stream would consume it
        return []
    if not columns.keys() <= set(list_column_names(get_empty_table(X) if is_stream(X) else X)):
        return []
    expected = {name: np.asarray(column) for name, column in columns.items()}
    start = 0
    for batch in iterate_batches(X, list(expected)):
        for name, values in expected.items():
            part = np.asarray(get_column(batch, name))
            if not np.array_equal(part, values[start : start + len(part)]):
                return []
        start += len(part)
    return list(expected) if all(len(values) == start for values in expected.values()) else []


def find_permutation(names: Iterable[str] | None, expected_names: Sequence[str] | None) -> list[int] | None:
    """Return the index in `names` of each expected name, or None unless only their order differs."""
    names, expected_names = [] if names is None else list(names), list(expected_names or ())
    if names == expected_names or Counter(names) != Counter(expected_names):
        return None
    return [*map(names.index, expected_names)]


def _align_targets(training: Dataset, dataset: Dataset) -> Dataset:
    if dataset.target.shape[1:] != training.target.shape[1:]:
        raise ValueError("eval_set's y must have as many columns as the training y")
    if (order := find_permutation(dataset.target_names, training.target_names)) is None:
        return dataset
    if dataset.offset is not None:
        raise ValueError("with an offset, eval_set's y must have its columns in the training y's order")
    return replace(dataset, target=dataset.target[:, order], target_names=training.target_names)


def normalize_weights(data: Dataset) -> Dataset:
    """Return `data` with weights scaled to a mean of 1, and clipped to avoid float32 underflow."""
    if data.weight is None:
        return data
    weight = data.weight / data.weight.max()
    return replace(data, weight=np.maximum(weight / weight.mean(), MIN_WEIGHT))


def validate_magnitudes(data: Dataset) -> None:
    """Reject targets and weights whose float32 gradients would underflow or overflow."""

    def compute_magnitude(values: np.ndarray | None) -> float:
        if values is None:
            return 1.0
        return max(data.communicator.allgather(float(max(values.max(initial=0), -values.min(initial=0)))))

    y, weight = compute_magnitude(data.target), compute_magnitude(data.weight)
    for name, magnitude in ("y", y), ("sample_weight", weight), ("y times sample_weight", y * weight):
        if magnitude and not 1 / MAX_MAGNITUDE < magnitude < MAX_MAGNITUDE:
            raise ValueError(
                f"{name} reaches {magnitude:g}, but its maximum absolute value must be between "
                f"{1 / MAX_MAGNITUDE:g} and {MAX_MAGNITUDE:g}: rescale it"
            )
