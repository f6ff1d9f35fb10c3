"""Format version 2, which every model is saved in. docs/file-format.md describes the layout."""

import json
from collections.abc import Mapping
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.ensemble.output_spec import OutputSpec
from arrowgbm.runtime.validation import require
from arrowgbm.serialization.container import (
    NUMERIC_TYPES,
    as_numpy,
    narrow_array,
    pack,
    read_signature,
    unpack,
)
from arrowgbm.serialization.labels import decode_labels, encode_labels
from arrowgbm.serialization.struct_codec import POOL_TYPES, StructDecoder, StructEncoder, get_field_types
from arrowgbm.serialization.tree_columns import (
    THRESHOLD_INDEX_COLUMNS,
    TREE_COLUMNS,
    decode_trees,
    encode_trees,
    read_offsets,
)
from arrowgbm.tables.schema import Column, Schema

# Each is stored in the narrowest type that holds its values exactly, which the signature records.
NUMERIC_COLUMNS: dict[str, Any] = {
    "base_score": np.float64,
    "column_type": np.int32,
    "round_size": np.int32,
    **TREE_COLUMNS,
    **THRESHOLD_INDEX_COLUMNS,
}
_MAX_INPUTS_PER_BYTE = 64
_TYPE_CODES = {dtype: code for code, dtype in NUMERIC_TYPES.items()}
# The other fields of Ensemble are stored in the header, by their annotations.
_COLUMN_FIELDS = ("schema", "trees", "round_offsets", "base_score", "output", "training")
_HEADER_FIELDS = {
    name: hint for name, hint in get_field_types(Ensemble).items() if name not in _COLUMN_FIELDS
}


def encode_ensemble(ensemble: Ensemble) -> bytes:
    encoder, schema, output = StructEncoder(), ensemble.schema, ensemble.output
    column_types, column_type_indices = _index_column_types(schema.columns, encoder)
    tree_header, arrays = encode_trees(ensemble.trees, ensemble.features)
    header = {
        "column_types": column_types,
        "schema": encoder.encode(replace(schema, columns=())),
        "link": output.link,
        "classes": None if output.classes is None else encode_labels(output.classes),
        "output": encoder.encode(replace(output, link="identity", classes=None)),
        **{name: encoder.encode(getattr(ensemble, name)) for name in _HEADER_FIELDS},
        **tree_header,
        "training": dict(ensemble.training),
    }
    arrays |= {
        "base_score": ensemble.base_score,
        "column_type": column_type_indices,
        "round_size": np.diff(ensemble.round_offsets),
    }
    numbers = {
        name: narrow_array(np.asarray(arrays.get(name, ()), dtype).ravel())
        for name, dtype in NUMERIC_COLUMNS.items()
    }
    type_codes = "".join(_TYPE_CODES[values.dtype] for values in numbers.values())
    texts = {
        "header": [json.dumps(header, default=_convert_to_json, separators=(",", ":"))],
        "column_name": [column.name for column in schema.columns] if schema.named else [],
    }
    return pack(texts | numbers | encoder.get_pools(), get_column_types(type_codes), 2, type_codes)


def decode_ensemble(data: bytes) -> Ensemble:
    columns = unpack(data, get_column_types(read_signature(data).type_codes))
    with np.errstate(invalid="ignore", over="ignore"):
        arrays = {
            name: as_numpy(columns[name]).astype(dtype, copy=False) for name, dtype in NUMERIC_COLUMNS.items()
        }
    header, decoder = json.loads(columns["header"][0].as_py()), StructDecoder(columns)
    schema = _decode_schema(header, arrays["column_type"], columns["column_name"], decoder, len(data))
    output = replace(
        decoder.decode(header["output"], OutputSpec),
        link=decoder.decode(header["link"], get_field_types(OutputSpec)["link"]),
        classes=None if header["classes"] is None else decode_labels(header["classes"]),
    )
    fields = {name: decoder.decode(header[name], hint) for name, hint in _HEADER_FIELDS.items()}
    trees = decode_trees(header, arrays, fields["features"])
    return Ensemble(
        schema=schema,
        trees=trees,
        round_offsets=read_offsets(arrays["round_size"], trees.n_trees, "rounds"),
        base_score=arrays["base_score"],
        output=output,
        training={**header["training"]},
        **fields,
    )


def get_column_types(type_codes: str) -> dict[str, pa.DataType]:
    is_valid = len(type_codes) == len(NUMERIC_COLUMNS) and set(type_codes) <= NUMERIC_TYPES.keys()
    require(is_valid, f"its signature has the invalid types {type_codes!r}")
    numbers = {
        name: pa.from_numpy_dtype(NUMERIC_TYPES[code])
        for name, code in zip(NUMERIC_COLUMNS, type_codes, strict=True)
    }
    return {"header": pa.large_string(), "column_name": pa.large_string(), **numbers, **POOL_TYPES}


def _index_column_types(columns: tuple[Column, ...], encoder: StructEncoder) -> tuple[list[Any], np.ndarray]:
    """Return the distinct columns apart from their names, encoded, and each column's index among them."""
    indices_by_key: dict[tuple[Any, ...], int] = {}
    encoded: list[Any] = []
    indices = []
    get_fields = attrgetter(*get_field_types(Column).keys() - {"name", "categories"})
    for column in columns:
        key = get_fields(column), id(column.categories)
        if key not in indices_by_key:
            indices_by_key[key] = len(encoded)
            encoded.append(encoder.encode(replace(column, name="")))
        indices.append(indices_by_key[key])
    return encoded, np.array(indices, np.int32)


def _decode_schema(
    header: Mapping[str, Any],
    type_indices: np.ndarray,
    names: pa.Array,
    decoder: StructDecoder,
    file_size: int,
) -> Schema:
    column_types = decoder.decode(header["column_types"], tuple[Column, ...])
    schema = decoder.decode(header["schema"], Schema)
    require((type_indices >= 0).all(), "a column's type does not exist")
    column_names = names.to_pylist() if schema.named else (f"f{index}" for index in range(len(type_indices)))
    columns = tuple(
        column_types[index].copy(name=name)
        for name, index in zip(column_names, type_indices.tolist(), strict=True)
    )
    schema = replace(schema, columns=columns)
    require(schema.is_valid(), "the input schema is malformed")
    # An embedding's width takes no space in the file, so this bounds what a small header can allocate.
    n_inputs = sum(column.width or 1 for column in columns)
    require(n_inputs <= _MAX_INPUTS_PER_BYTE * file_size, "it claims more inputs than it can hold")
    return schema


def _convert_to_json(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"cannot save a training parameter of type {type(value).__name__}")
