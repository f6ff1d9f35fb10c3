"""Named arrays in one Arrow IPC file, with a format version and a checksum."""

import hashlib
import os
import re
import struct
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

NUMERIC_TYPES = {code: np.dtype(code) for code in "?BbHhIiLlfd"}  # by type code, narrowest first
_MAGIC = b"ARROW1\0\0"
_TRAILER = b"ARROW1"
_CHECKSUM_PLACEHOLDER = "0" * 64
# The signature is the first value in the file, so it can be found and checked before anything is parsed.
_SIGNATURE = re.compile(rb"arrowgbm model, format (\d{1,9}), sha256 ([0-9a-f]{64})(?:, types ([?a-zA-Z]+);)?")
_SIGNATURE_SEARCH_BYTES = 1 << 16


class Signature(NamedTuple):
    version: int
    type_codes: str


def narrow_array(values: np.ndarray) -> np.ndarray:
    """Return `values` in the narrowest of NUMERIC_TYPES that represents each one exactly."""
    if values.dtype == bool or len(values) == 0:
        return values
    with np.errstate(invalid="ignore", over="ignore"):
        for dtype in list(NUMERIC_TYPES.values())[1:]:
            # Comparing bytes distinguishes -0.0 from 0.0. A prefix rejects most types cheaply.
            if dtype.itemsize < values.itemsize and all(
                part.astype(dtype).astype(values.dtype).tobytes() == part.tobytes()
                for part in (values[:64], values)
            ):
                return values.astype(dtype)
    return values


def pack(
    arrays: Mapping[str, Any], types: Mapping[str, pa.DataType], version: int, type_codes: str = ""
) -> bytes:
    """Serialize `arrays` as a one-row IPC file: the signature, then one list column per entry of `types`."""
    signature = f"arrowgbm model, format {version}, sha256 {_CHECKSUM_PLACEHOLDER}"
    columns = [
        pa.array([f"{signature}, types {type_codes};" if type_codes else signature], pa.large_string())
    ]
    for name, value_type in types.items():
        columns.append(
            pa.LargeListArray.from_arrays([0, len(arrays[name])], pa.array(arrays[name], value_type))
        )
    sink, schema = pa.BufferOutputStream(), _build_schema(types)
    options = pa.ipc.IpcWriteOptions(metadata_version=pa.ipc.MetadataVersion.V5, allow_64bit=True)
    with pa.ipc.new_file(sink, schema, options=options) as writer:
        writer.write_batch(pa.record_batch(columns, schema=schema))
    return write_checksum(memoryview(sink.getvalue()).cast("B"))


def write_checksum(data: bytes | memoryview) -> bytes:
    """Return `data` with the SHA-256 checksum written into its signature."""
    start, end = _find_signature(data).span(2)
    view = memoryview(data)
    return b"".join([view[:start], _compute_checksum(view, start, end), view[end:]])


def read_signature(data: bytes) -> Signature:
    signature = _find_signature(data)
    return Signature(int(signature[1]), (signature[3] or b"").decode())


def unpack(data: bytes, types: Mapping[str, pa.DataType]) -> dict[str, pa.Array]:
    """Verify the checksum and layout of `data`, and return zero-copy views of its arrays."""
    signature = _find_signature(data)
    if _compute_checksum(memoryview(data), *signature.span(2)) != signature[2]:
        raise ValueError("its checksum does not match, so it is truncated or altered")
    # The file's own schema and footer are never parsed: the batch is read, in place, against our schema.
    stream = pa.BufferReader(pa.py_buffer(data)[len(_MAGIC) :])
    try:
        pa.ipc.read_message(stream)
        message = pa.ipc.read_message(stream)
        if not _is_uncompressed_batch(message):
            raise ValueError("it does not hold an uncompressed record batch")
        batch = pa.ipc.read_record_batch(message, _build_schema(types))
        batch.validate(full=True)
    except (pa.ArrowException, OSError, EOFError, struct.error) as error:
        raise ValueError(f"its Arrow layout is invalid ({error})") from None
    if batch.num_rows != 1 or any(column.null_count for column in batch.columns):
        raise ValueError("it does not hold exactly one row")
    arrays = {name: batch[name][0].values for name in types}
    if any(array.null_count for array in arrays.values()):
        raise ValueError("it holds nulls")
    return arrays


def as_numpy(array: pa.Array) -> np.ndarray:
    """Convert to NumPy, without a copy if type and alignment allow. `to_numpy` would import pandas."""
    if array.type == pa.bool_():
        bits = np.unpackbits(np.frombuffer(array.buffers()[1] or b"", np.uint8), bitorder="little")
        return bits[array.offset : array.offset + len(array)].view(bool)
    dtype = np.dtype(array.type.to_pandas_dtype())
    if len(array) == 0:
        return np.empty(0, dtype)
    values = np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)
    return np.require(values, requirements="A")


def read_file(path: str | os.PathLike[str]) -> bytes:
    """Check both ends first, so that a large foreign or padded file is rejected without being read."""
    with open(path, "rb") as file:
        _find_signature(prefix := file.read(_SIGNATURE_SEARCH_BYTES))
        if not file.seekable():
            return prefix + file.read()
        file.seek(-len(_TRAILER), os.SEEK_END)
        if file.read() != _TRAILER:
            raise ValueError("it does not end like an Arrow file, so it is truncated or altered")
        file.seek(0)
        return file.read()


def write_file(path: str | os.PathLike[str], data: bytes) -> None:
    """Replace the file at `path` atomically. If `path` is a symbolic link, replace its target."""
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device must not be replaced
        with open(path, "wb") as stream:
            stream.write(data)
        return
    target = os.path.realpath(path)
    temporary_path = os.path.join(os.path.dirname(target), f".arrowgbm-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary_path, "xb") as file:
            with suppress(FileNotFoundError):
                os.chmod(temporary_path, os.stat(target).st_mode & 0o777)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary_path, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            os.unlink(temporary_path)


def _build_schema(types: Mapping[str, pa.DataType]) -> pa.Schema:
    list_fields = [(name, pa.large_list(value_type)) for name, value_type in types.items()]
    return pa.schema([("signature", pa.large_string()), *list_fields])


def _find_signature(data: bytes | memoryview) -> re.Match[bytes]:
    signature = _SIGNATURE.search(data, 0, _SIGNATURE_SEARCH_BYTES)
    if data[: len(_MAGIC)] != _MAGIC or signature is None:
        raise ValueError("it is not an arrowgbm model, or its signature is corrupt")
    return signature


def _compute_checksum(data: memoryview, start: int, end: int) -> bytes:
    digest = hashlib.sha256(data[:start])
    digest.update(data[end:])
    return digest.hexdigest().encode()


def _is_uncompressed_batch(message: pa.ipc.Message) -> bool:
    """Return whether `message` is an uncompressed V5 record batch.

    pyarrow allocates whatever size a compressed buffer declares, and has no option to reject compression.
    """
    if message.type != "record batch" or message.metadata_version != pa.ipc.MetadataVersion.V5:
        return False
    flatbuffer = memoryview(message.metadata)

    def read_scalar(format_code: str, offset: int) -> int:
        return struct.unpack_from(f"<{format_code}", flatbuffer, offset)[0]

    def get_field_offset(table: int, field: int) -> int:
        vtable, entry = table - read_scalar("i", table), 4 + 2 * field
        return read_scalar("H", vtable + entry) if entry < read_scalar("H", vtable) else 0

    root = read_scalar("I", 0)
    header = root + get_field_offset(root, 2)  # Message.header
    if header == root:
        return False
    return get_field_offset(header + read_scalar("I", header), 3) == 0  # RecordBatch.compression
