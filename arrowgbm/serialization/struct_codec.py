"""Converts frozen dataclasses to JSON and typed array pools, and back.

Decoding follows the type annotations of the dataclass that the caller names, so a file cannot choose a class.
The exception is a `FeatureTransform`, whose `kind` selects one of its subclasses.
"""

import dataclasses
import math
from collections.abc import Mapping
from functools import cache
from types import NoneType
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin, get_type_hints

import numpy as np
import pyarrow as pa

from arrowgbm.features.transform import FeatureTransform, get_transform_class
from arrowgbm.runtime.validation import require
from arrowgbm.serialization.container import NUMERIC_TYPES, as_numpy, narrow_array

POOL_TYPES = {
    "text_values": pa.large_string(),
    "binary_values": pa.large_binary(),
    **{f"{dtype.name}_values": pa.from_numpy_dtype(dtype) for dtype in NUMERIC_TYPES.values()},
}
_POOL_BY_TYPE = {value_type: name for name, value_type in POOL_TYPES.items()}
_DTYPES = {dtype.name: dtype for dtype in NUMERIC_TYPES.values()}


class StructEncoder:
    """Fields at their default are omitted. An object that occurs again is written as `{"ref": index}`."""

    def __init__(self) -> None:
        self._pools: dict[str, list[pa.Array]] = {name: [] for name in POOL_TYPES}
        self._shared: dict[int, tuple[int, Any]] = {}  # by id; holding the object keeps its id unique

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, str | int | float | None):
            return value
        if isinstance(value, tuple | list):
            return [*map(self.encode, value)]
        if id(value) in self._shared:
            return {"ref": self._shared[id(value)][0]}
        is_array = isinstance(value, np.ndarray | pa.Array)
        result = self._encode_array(value) if is_array else self._encode_fields(value)
        if _is_shareable(type(value)):
            self._shared[id(value)] = len(self._shared), value
        return result

    def get_pools(self) -> dict[str, pa.Array]:
        return {
            name: pa.concat_arrays([pa.nulls(0, POOL_TYPES[name]), *parts])
            for name, parts in self._pools.items()
        }

    def _encode_fields(self, value: Any) -> dict[str, Any]:
        result = {"kind": value.kind} if isinstance(value, FeatureTransform) else {}
        for field in dataclasses.fields(value):
            item = getattr(value, field.name)
            if type(item) is not type(field.default) or item != field.default:
                result[field.name] = self.encode(item)
        return result

    def _encode_array(self, values: np.ndarray | pa.Array) -> dict[str, Any]:
        if isinstance(values, np.ndarray):
            description = {"shape": list(values.shape), "dtype": values.dtype.name}
            values = pa.array(narrow_array(values.ravel()))
        else:
            description = {"shape": [len(values)]}
            if pa.types.is_decimal(values.type):  # as text, since a pool has one type for all scales
                description["scale"], values = values.type.scale, values.cast(pa.large_string())
        self._pools[_POOL_BY_TYPE[values.type]].append(values)
        return {"pool": _POOL_BY_TYPE[values.type], **description}


class StructDecoder:
    """Each array takes the next values of its pool, so the decoded size is proportional to the file's."""

    def __init__(self, pools: Mapping[str, pa.Array]) -> None:
        self._pools, self._positions = pools, dict.fromkeys(POOL_TYPES, 0)
        self._shared: list[Any] = []

    def decode(self, value: Any, annotation: Any) -> Any:
        """Return untrusted JSON as an instance of `annotation`, or raise."""
        if annotation in (str, int, bool, NoneType, float):
            value = float(value) if annotation is float and type(value) is int else value
            require(type(value) is annotation, f"{value!r:.40} is not of type {annotation.__name__}")
            require(annotation is not int or -(2**127) <= value < 2**127, "an integer exceeds 128 bits")
            return value
        origin, arguments = get_origin(annotation), get_args(annotation)
        if isinstance(annotation, TypeAliasType):
            return self.decode(value, annotation.__value__)
        if origin is Literal:
            require(value in arguments, f"{value!r:.40} is not one of {arguments}")
            return value
        if origin is Union:
            return self.decode(
                value, next((item for item in arguments if _matches(value, item)), arguments[0])
            )
        if origin is tuple:
            require(type(value) is list, f"{value!r:.40} is not a list")
            item_types = [arguments[0]] * len(value) if arguments[-1] is ... else arguments
            return tuple(map(self.decode, value, item_types, strict=True))
        require(type(value) is dict, f"{value!r:.40} is not an object")
        if "ref" in value:
            shared = self._shared[value["ref"]]
            require(isinstance(shared, annotation), f"a reference is not of type {annotation.__name__}")
            return shared
        is_array = annotation in (np.ndarray, pa.Array)
        result = self._decode_array(value, annotation) if is_array else self._decode_fields(value, annotation)
        if _is_shareable(type(result)):
            self._shared.append(result)
        return result

    def _decode_fields(self, value: dict[str, Any], cls: Any) -> Any:
        if issubclass(cls, FeatureTransform):
            value = dict(value)
            subclass = get_transform_class(value.pop("kind"))
            require(issubclass(subclass, cls), f"kind={subclass.kind!r} is not of type {cls.__name__}")
            cls = subclass
        annotations = get_field_types(cls)
        return cls(**{name: self.decode(item, annotations[name]) for name, item in value.items()})

    def _decode_array(self, value: dict[str, Any], annotation: type) -> Any:
        name, shape = value["pool"], self.decode(value["shape"], tuple[int, ...])
        start, size = self._positions[name], math.prod(shape)
        require(min(shape) >= 0 and size <= len(self._pools[name]) - start, f"its column {name} is too short")
        self._positions[name] += size
        values = self._pools[name].slice(start, size)
        if annotation is pa.Array:
            if "scale" not in value:
                return values
            require(name == "text_values" and 0 <= value["scale"] <= 76, "a decimal array is malformed")
            return values.cast(pa.decimal256(76, value["scale"]))
        require(not name.startswith(("text", "binary")), f"its column {name} is not numeric")
        with np.errstate(invalid="ignore", over="ignore"):
            return as_numpy(values).astype(_DTYPES[value["dtype"]], copy=False).reshape(shape)


@cache
def get_field_types(cls: type) -> dict[str, Any]:
    annotations = get_type_hints(cls)
    return {field.name: annotations[field.name] for field in dataclasses.fields(cls)}


def _is_shareable(cls: Any) -> bool:
    """Objects that compare by value are written in full, so that equal models give equal bytes."""
    return issubclass(cls, np.ndarray | pa.Array) or cls.__eq__ is object.__eq__


def _matches(value: Any, annotation: Any) -> bool:
    """Return whether the JSON type of `value` is the one that `annotation` is encoded as."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if isinstance(annotation, TypeAliasType):
        return _matches(value, annotation.__value__)
    if origin is Union:
        return any(_matches(value, item) for item in arguments)
    if origin is Literal:
        return value in arguments
    if isinstance(value, list | dict):
        is_object = annotation in (np.ndarray, pa.Array) or dataclasses.is_dataclass(annotation)
        return origin is tuple if isinstance(value, list) else is_object
    return type(value) is annotation
