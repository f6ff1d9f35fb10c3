"""Format version 1: the decoder for the files of release 0.1.0. docs/file-format.md describes the layout."""

import json
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgbm._kernels.columnar.category_table import TABLE_OFFSET
from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.ensemble.output_spec import OutputSpec
from arrowgbm.features.categorical import CategoricalTransform
from arrowgbm.features.encoded import CategoryCombination, EncodedTransform, count_codes
from arrowgbm.features.feature import Feature
from arrowgbm.features.numeric import NumericTransform
from arrowgbm.runtime.validation import require
from arrowgbm.serialization.container import as_numpy, unpack
from arrowgbm.serialization.labels import decode_labels
from arrowgbm.serialization.tree_columns import TREE_COLUMNS, Arrays, decode_trees, read_column, read_offsets
from arrowgbm.tables.schema import Schema

_CATEGORY_TYPES = {
    "text_levels": pa.large_string(),
    "binary_levels": pa.large_binary(),
    "integer_levels": pa.int64(),
    "float_levels": pa.float64(),
}
_NUMBER_TYPES = {
    "base_score": pa.float64(),
    "calibration": pa.float64(),
    "feature_source": pa.int32(),
    "feature_kind": pa.uint8(),
    "feature_bins": pa.int32(),
    "feature_edge_count": pa.int32(),
    "feature_edges": pa.float64(),
    "feature_encoding": pa.float64(),
    "feature_pair": pa.int32(),
    "pair_partner": pa.int32(),
    "pair_size": pa.int32(),
    "pair_keys": pa.int64(),
    **{name: pa.from_numpy_dtype(dtype) for name, dtype in TREE_COLUMNS.items()},
}
TYPES = {"header": pa.large_string(), **_CATEGORY_TYPES, **_NUMBER_TYPES}
_FEATURE_KINDS = ("number", "category", "encoded")


def decode_ensemble(data: bytes) -> Ensemble:
    columns = unpack(data, TYPES)
    arrays = {name: as_numpy(columns[name]) for name in _NUMBER_TYPES}
    header = json.loads(columns["header"][0].as_py())
    # Every input occupies some bytes of a valid file, which bounds what a header can allocate.
    n_inputs = sum(abs(int(width or 1)) for _, _, width in header["schema"]["columns"])
    require(n_inputs <= len(data), "it claims more inputs than it can hold")
    schema = Schema.from_json(header["schema"], list(_decode_categories(header["levels"], columns)))
    features = _decode_features(arrays, schema)
    trees, training = decode_trees(header, arrays, features), {**header["training"]}
    return Ensemble(
        schema=schema,
        features=features,
        trees=trees,
        round_offsets=_infer_round_offsets(trees.n_trees, training.get("rounds")),
        base_score=arrays["base_score"],
        output=_decode_output(header),
        calibration=arrays["calibration"] if header["calibrated"] else None,
        training=training,
    )


def _decode_output(header: Mapping[str, Any]) -> OutputSpec:
    link, names, quantiles = header["link"], header["output_names"], header["training"].get("quantiles")
    return OutputSpec(
        link=tuple(link) if isinstance(link, list) else link,
        classes=None if header["classes"] is None else decode_labels(header["classes"]),
        names=None if names is None else tuple(names),
        quantiles=tuple(quantiles) if quantiles else None,
        needs_offset=bool(header["needs_offset"]),
    )


def _infer_round_offsets(n_trees: int, n_rounds: Any) -> np.ndarray:
    """All rounds of a version 1 model have equally many trees. An imported model records no rounds."""
    is_recorded = type(n_rounds) is int and 0 < n_rounds <= n_trees and n_trees % n_rounds == 0
    return np.arange(0, n_trees + 1, n_trees // n_rounds if is_recorded else 1)


def _split_by_counts(values: np.ndarray, counts: np.ndarray, description: str) -> list[np.ndarray]:
    offsets = read_offsets(counts, len(values), description).tolist()
    return [values[start:end] for start, end in pairwise(offsets)]


def _decode_categories(parts: list[Any], columns: Mapping[str, pa.Array]) -> Iterator[pa.Array]:
    positions = dict.fromkeys(_CATEGORY_TYPES, 0)
    for name, count in parts:
        require(
            type(count) is int and 0 <= count <= len(columns[name]) - positions[name],
            "its categories are truncated",
        )
        yield columns[name].slice(positions[name], count)
        positions[name] += count


def _decode_features(arrays: Arrays, schema: Schema) -> tuple[Feature, ...]:
    sources = arrays["feature_source"].tolist()
    require(all(0 <= source < len(schema.kinds) for source in sources), "a feature has no input column")
    kinds = [_FEATURE_KINDS[kind] for kind in read_column(arrays, "feature_kind", len(sources)).tolist()]
    bins = read_column(arrays, "feature_bins", len(sources)).tolist()
    edge_counts = read_column(arrays, "feature_edge_count", len(sources))
    edges = _split_by_counts(arrays["feature_edges"], edge_counts.clip(0), "bin edges")
    pairs = _decode_pairs(arrays, len(sources))
    table_sizes = [
        count_codes(schema, source, pair) + TABLE_OFFSET if kind == "encoded" else 0
        for source, kind, pair in zip(sources, kinds, pairs, strict=True)
    ]
    tables = _split_by_counts(arrays["feature_encoding"], np.array(table_sizes, np.int64), "encodings")
    transforms = [
        EncodedTransform(source, table, pair)
        if kind == "encoded"
        else {"number": NumericTransform, "category": CategoricalTransform}[kind](source)
        for source, kind, table, pair in zip(sources, kinds, tables, pairs, strict=True)
    ]
    optional_edges = [None if count < 0 else values for count, values in zip(edge_counts, edges, strict=True)]
    return tuple(map(Feature, transforms, optional_edges, bins, strict=True))


def _decode_pairs(arrays: Arrays, n_features: int) -> list[CategoryCombination | None]:
    """Return each feature's pair."""
    keys = _split_by_counts(arrays["pair_keys"], arrays["pair_size"], "pairs")
    partners = read_column(arrays, "pair_partner", len(keys)).tolist()
    pairs = list(map(CategoryCombination, zip(partners), keys, strict=True))
    return [
        None if index < 0 else pairs[index]
        for index in read_column(arrays, "feature_pair", n_features).tolist()
    ]
