"""JSON encoding of class labels that preserves their dtype and Python types."""

import datetime as dt
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np

MAX_LABEL_CHARACTERS = 1 << 26
_MICROSECOND = dt.timedelta(microseconds=1)
_FIXED_DTYPE = re.compile(r"\|b1|[|<][iuf][1248]|<[Mm]8\[[a-zA-Z]{1,2}\]")

# Tag -> (type, encoder, decoder) for non-JSON types. datetime subclasses date, so it must come first.
_CODECS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "datetime": (dt.datetime, dt.datetime.isoformat, dt.datetime.fromisoformat),
    "date": (dt.date, dt.date.isoformat, dt.date.fromisoformat),
    "time": (dt.time, dt.time.isoformat, dt.time.fromisoformat),
    "duration": (dt.timedelta, lambda delta: delta // _MICROSECOND, lambda count: _MICROSECOND * int(count)),
    "decimal": (Decimal, str, Decimal),
}


def encode_labels(labels: np.ndarray) -> dict[str, Any]:
    kind = labels.dtype.kind
    values = labels.astype(np.int64) if kind in "Mm" else labels
    dtype = kind if kind in "USOT" else labels.dtype.newbyteorder("<").str
    return {"dtype": dtype, "values": [_encode_label(value) for value in values.tolist()]}


def decode_labels(encoded: dict[str, Any]) -> np.ndarray:
    dtype, values = encoded["dtype"], [_decode_label(value) for value in encoded["values"]]
    if dtype in ("U", "S"):
        # NumPy pads every label to the longest.
        if len(values) * max(map(len, values)) > MAX_LABEL_CHARACTERS:
            raise ValueError(f"its class labels are too long: over {MAX_LABEL_CHARACTERS:,} characters")
    elif dtype not in ("O", "T") and not _FIXED_DTYPE.fullmatch(dtype):
        raise ValueError(f"its class labels have an unknown type, {dtype!r}")
    return np.array(values, dtype)


def _encode_label(label: Any) -> Any:
    if isinstance(label, np.generic):
        label = label.item()
    if isinstance(label, str | int | float):
        return label
    for tag, (label_type, encode, _) in _CODECS.items():
        if isinstance(label, label_type):
            return [tag, encode(label)]
    raise TypeError(f"cannot save a class label of type {type(label).__name__}: use text or numbers")


def _decode_label(encoded: Any) -> Any:
    if isinstance(encoded, str | int | float):
        return encoded
    tag, value = encoded
    return _CODECS[tag][2](value)
