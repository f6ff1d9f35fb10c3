"""The names, categories and features of an imported model's columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgbm.features.categorical import CategoricalTransform
from arrowgbm.features.encoded import EncodedTransform
from arrowgbm.features.feature import Feature
from arrowgbm.features.numeric import NumericTransform
from arrowgbm.model.importing.source import SourceModel, create_import_error
from arrowgbm.model.importing.treelite_nodes import CATEGORICAL, LEAF, TreeliteNodes
from arrowgbm.tables.schema import Column, Schema

CATEGORY_TYPES = {
    pa.types.is_string: pa.large_string(),
    pa.types.is_binary: pa.large_binary(),
    pa.types.is_boolean: pa.int64(),
    pa.types.is_integer: pa.int64(),
    pa.types.is_floating: pa.float64(),
}

# Column index -> the source's category code -> category.
type CategoryMaps = Mapping[int, Mapping[int, Any]]


def resolve_names(names: Sequence[str] | None, n_columns: int) -> Sequence[str]:
    if names is None:
        return Schema.from_numeric_names(n_columns).names
    if isinstance(names, str) or len(names) != n_columns or len(set(names)) != n_columns:
        raise ValueError(
            f"feature_names must be {n_columns} distinct names, one for each of the model's columns"
        )
    return [str(name) for name in names]


def resolve_categories(
    nodes: TreeliteNodes, names: Sequence[str], overrides: Mapping[str | int, Sequence[Any]]
) -> CategoryMaps:
    """Return, for each categorical column, the category of each of the source's codes."""
    source = nodes.source
    known = {index: values for index, values in source.categories.items() if values is not None}
    for key, values in overrides.items():
        if key not in names and key not in range(len(names)):
            raise ValueError(f"categories names {key!r}, which is not one of the model's columns")
        known[names.index(key) if isinstance(key, str) else key] = values
    if len(known) < source.n_unassigned_categories:
        raise create_import_error(
            source.library,
            f"it does not record which {source.n_unassigned_categories} of its columns were pandas "
            "categories. Pass categories={column: its categories, in order} for each",
        )
    identity_maps: dict[int, dict[int, Any]] = {index: {} for index in source.categories}
    for node, codes in nodes.category_lists.items():
        index = int(nodes.feature[node])
        if index in known:
            continue
        # A code in no split's list is unseen to arrowgbm, so it must take the same branch as missing values.
        if nodes.missing_left[node] != nodes.list_goes_right[node]:
            raise create_import_error(
                source.library,
                f"it does not record the categories of column {names[index]!r}. "
                f"Pass categories={{{names[index]!r}: the values of codes 0, 1, ...}}",
            )
        identity_maps.setdefault(index, {}).update((code, code) for code in codes.tolist())
    return identity_maps | {index: dict(enumerate(values)) for index, values in known.items()}


def list_code_columns(source: SourceModel, category_maps: CategoryMaps) -> tuple[int, ...]:
    """Return the columns whose values are the codes themselves, which the libraries cast to integers."""
    return tuple(
        index
        for index, category_by_code in category_maps.items()
        if source.categories.get(index, ()) is None and [*category_by_code] == [*category_by_code.values()]
    )


def build_input(
    nodes: TreeliteNodes, index: int, name: str, values: Mapping[int, Any] | None
) -> tuple[Column, Feature, dict[int, int]]:
    """Return column `index`, its feature, and the map from the source's category codes to arrowgbm's."""
    if values is None:
        return Column(name), Feature(NumericTransform(index)), {}
    if not values:
        return Column(name, "missing"), Feature(NumericTransform(index)), {}
    categories = _convert_categories(name, list(values.values()))
    order = pc.sort_indices(categories).to_numpy()
    codes = np.array(list(values))[order]
    column = Column(name, "category", categories=categories.take(order))
    if not np.isin(nodes.node_type[nodes.feature == index], (LEAF, CATEGORICAL)).all():
        # An ordered category, whose codes the library splits as numbers.
        return column, Feature(EncodedTransform(index, np.concatenate([[np.nan, np.nan], codes]))), {}
    feature = Feature(CategoricalTransform(index), n_bins=len(categories) + 1)
    return column, feature, {source_code: code for code, source_code in enumerate(codes.tolist())}


def _convert_categories(name: str, values: list[Any]) -> pa.Array:
    try:
        categories = pa.array(values, from_pandas=True)
    except pa.ArrowException, OverflowError:
        categories = pa.nulls(1)
    for matches_type, category_type in CATEGORY_TYPES.items():
        if (
            matches_type(categories.type)
            and categories.null_count == 0
            and len(categories.unique()) == len(categories)
        ):
            return categories.cast(category_type)
    raise ValueError(f"the categories of column {name!r} must be distinct, and all text or all numbers")
