import copy
import datetime as dt
import json
import os
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import is_dataclass, replace
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import arrowgbm
from arrowgbm.ensemble.validation import MAX_DEPTH, MAX_OUTPUTS
from arrowgbm.serialization import container, format_v1, format_v2

ALL_OPTIONS = {
    "sizes": (0, 3, 12, 7),
    "n_outputs": 3,
    "width": 2,
    "linear": True,
    "stats": True,
    "link": "sorted",
    "output_names": ("low", "mid", "high"),
    "quantiles": (0.1, 0.5, 0.9),
    "calibration": [1.0, 2.0],
    "training": {"quantiles": [0.1, 0.5, 0.9], "seed": 1},
}


def assert_same_arrays(actual, expected):
    for name, value in vars(expected).items():
        if isinstance(value, np.ndarray):
            assert_array_equal(getattr(actual, name), value, strict=True, err_msg=name)
        elif is_dataclass(value) and name != "schema":
            assert_same_arrays(getattr(actual, name), value)
        elif name != "features" and not name.startswith("_"):
            assert getattr(actual, name) == value


def unpack_arrays(data):
    version, type_codes = container.read_signature(data)
    return container.unpack(data, format_v1.TYPES if version == 1 else format_v2.get_column_types(type_codes))


def repack_arrays(data, **changes):
    """Return a file with these columns replaced. Version 2's numeric columns get their widest types."""
    if container.read_signature(data).version == 1:
        return container.pack(unpack_arrays(data) | changes, format_v1.TYPES, 1)
    arrays, type_codes = unpack_arrays(data) | changes, ""
    for name, dtype in format_v2.NUMERIC_COLUMNS.items():
        arrays[name] = np.asarray(arrays[name]).astype(dtype)
        type_codes += np.dtype(dtype).char
    return container.pack(arrays, format_v2.get_column_types(type_codes), 2, type_codes)


@pytest.fixture(params=["version 2", "linear", "paired", "calibrated_quantiles"])
def mutation_case(request, factory):
    """A valid file of version 2, or a stored one of version 1, and rows that it can score."""
    if request.param == "version 2":
        return factory.create_model(
            **ALL_OPTIONS | {"sizes": (0, 3, 12, 400)}
        ).to_bytes(), factory.create_frame(300)
    stored = Path(__file__).with_name("stored")
    return (stored / f"{request.param}.arrow").read_bytes(), pl.read_parquet(stored / "rows.parquet")


@pytest.mark.parametrize(
    "options", [{}, {"sizes": ()}, ALL_OPTIONS, {"link": ("log",), "needs_offset": True}]
)
def test_all_fields_round_trip(factory, options, tmp_path):
    model = factory.create_model(**options)
    model.save(tmp_path / "model.arrow")
    data = model.to_bytes()
    sources = tmp_path / "model.arrow", str(tmp_path / "model.arrow"), data, bytearray(data), memoryview(data)
    for loaded in (*map(arrowgbm.load, sources), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert_same_arrays(loaded, model)
        for actual, expected in zip(loaded.ensemble.features, model.ensemble.features, strict=True):
            assert_same_arrays(actual, expected)
        assert loaded.to_bytes() == data


def test_model_file_is_a_valid_arrow_ipc_file(factory, tmp_path):
    model = factory.create_model()
    model.save(tmp_path / "model.arrow")
    assert_array_equal(pl.read_ipc(tmp_path / "model.arrow")["tree_weight"][0], model.forest.tree_weight)
    assert pa.ipc.open_file(tmp_path / "model.arrow").read_all().num_rows == 1


@pytest.mark.parametrize(
    "classes",
    [
        np.array([False, True]),
        np.array([0, 2**64 - 1], np.uint64),
        np.array([0.1, 2], np.float32),
        np.array(["", "é"]),
        np.array(["a", "b"], np.dtypes.StringDType()),
        np.array([b"\xff", b"a"]),
        np.array(["2020-01-01", "2021-01-01"], "M8[ns]"),
        np.array([1, 2], "m8[D]"),
        np.array(["a", "b"], object),
        np.array([dt.date(2020, 1, 1), dt.date(2021, 1, 1)]),
        np.array([dt.time(1), dt.time(2)]),
        np.array([dt.timedelta(1), dt.timedelta(2)]),
        np.array([Decimal("0.10"), Decimal(2)]),
    ],
    ids=lambda classes: str(classes.dtype),
)
def test_class_labels_round_trip_with_their_dtype(factory, classes):
    loaded = arrowgbm.load(factory.create_model(sizes=(), link="logit", classes=classes).to_bytes())
    assert_array_equal(loaded.classes, classes, strict=True)


def test_failed_save_keeps_the_old_file_and_leaves_no_temporary_file(factory, tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    path = tmp_path / "model.arrow"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space .*model.arrow"):
        factory.create_model().save(path)
    with pytest.raises(ValueError, match="base score is not finite"):
        factory.create_model().replace(base_score=[np.nan]).save(path)
    assert [(entry, entry.read_bytes()) for entry in tmp_path.iterdir()] == [(path, b"old")]


def test_save_preserves_symlinks_and_permissions(factory, tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    factory.create_model().save(link)
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    assert target.read_bytes() == factory.create_model().to_bytes()


def test_save_writes_to_a_named_pipe(factory, tmp_path):
    model, pipe = factory.create_model(sizes=()), tmp_path / "pipe"
    os.mkfifo(pipe)
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(pipe.read_bytes)
        model.save(pipe)
    assert received.result() == model.to_bytes()
    assert pipe.is_fifo()


def test_foreign_files_and_newer_formats_are_rejected(factory, tmp_path):
    pl.DataFrame({"a": [1]}).write_ipc(tmp_path / "table.arrow")
    for source in (tmp_path / "table.arrow", b"", pickle.dumps([1])):
        with pytest.raises(ValueError, match="not an arrowgbm model"):
            arrowgbm.load(source)
    with pytest.raises(ValueError, match="format 3.*upgrade"):
        arrowgbm.load(
            container.write_checksum(factory.create_model().to_bytes().replace(b"format 2", b"format 3"))
        )


def test_load_names_the_type_of_an_invalid_source():
    with pytest.raises(TypeError, match="path or bytes, not a dict"):
        arrowgbm.load({})


def test_compressed_batch_is_rejected_before_decompression(factory):
    data = factory.create_model(sizes=(3,)).to_bytes()
    table, sink = pa.ipc.open_file(data).read_all(), pa.BufferOutputStream()
    schema = table.schema.with_metadata({"signature": table["signature"][0].as_py()})
    with pa.ipc.new_file(sink, schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    with pytest.raises(ValueError, match="uncompressed"):
        arrowgbm.load(container.write_checksum(sink.getvalue().to_pybytes()))


def test_tree_deeper_than_max_depth_is_rejected(factory):
    def serialize_chain_tree(depth):
        splits, leaves = np.zeros(depth), np.zeros(depth + 1)
        return repack_arrays(
            factory.create_model(sizes=(0,)).to_bytes(),
            tree_size=[2 * depth + 1],
            node_feature=[0, -1] * depth + [-1],
            node_cover=np.ones(2 * depth + 1),
            split_threshold=np.arange(depth, dtype=float),
            split_missing_left=splits > 0,
            split_gain=splits,
            leaf_value=leaves + np.arange(depth + 1),
        )

    model, frame = (
        arrowgbm.load(serialize_chain_tree(MAX_DEPTH)),
        factory.create_frame(600).with_columns(a=17 * np.arange(600)),
    )
    leaves = np.minimum(17 * np.arange(600), MAX_DEPTH)
    assert_array_equal(model.predict(frame), model.base_score + model.forest.tree_weight * leaves)
    with pytest.raises(ValueError, match="deeper than the limit"):
        arrowgbm.load(serialize_chain_tree(MAX_DEPTH + 1))


def test_more_than_max_outputs_is_rejected(factory):
    data = factory.create_model(sizes=(), n_outputs=MAX_OUTPUTS).to_bytes()
    assert arrowgbm.load(data).predict(factory.create_frame(2)).shape == (2, MAX_OUTPUTS)
    with pytest.raises(ValueError, match="1 to 65,535 outputs"):
        arrowgbm.load(repack_arrays(data, base_score=np.zeros(MAX_OUTPUTS + 1)))


def test_oversized_declared_counts_are_rejected_without_allocation(factory):
    data = factory.create_model(sizes=(3,)).to_bytes()
    header = json.loads(unpack_arrays(data)["header"][0].as_py())
    wide = [header["column_types"][0] | {"width": 10**6}, *header["column_types"][1:]]
    headers = [
        [json.dumps(header | override)] for override in ({"column_types": wide}, {"leaf_width": 10**7})
    ]
    for override in [{"tree_size": [2**31 - 1]}, *({"header": text} for text in headers)]:
        altered = repack_arrays(data, **override)
        tracemalloc.start()
        with pytest.raises(ValueError, match="cannot load"):
            arrowgbm.load(altered)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < 1e6


def test_file_size_is_independent_of_row_count_and_bytes_are_reproducible():
    def fit_and_serialize(n_rows):
        X = np.random.default_rng(0).integers(4, size=(n_rows, 3)).astype(float)
        estimator = arrowgbm.GBMRegressor(n_estimators=2, max_depth=1, neutralization="per_round_gradient")
        return estimator.fit(X, 2 * X[:, 0], factor_exposures=X[:, 2:]).artifact_bytes

    assert fit_and_serialize(200) == fit_and_serialize(200)
    assert len(fit_and_serialize(5000)) - len(fit_and_serialize(200)) < 200  # wider counts in the profile


def test_save_rejects_nodes_not_in_preorder(factory):
    model = factory.create_model()
    with pytest.raises(ValueError, match="preorder"):
        model.replace(forest=replace(model.forest, right=model.forest.right * 2)).to_bytes()


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        position = rng.integers(len(data) if rng.random() < 0.4 else min(9000, len(data)))
        word = rng.choice([0, 1, -1, 7, 2**31 - 1, -(2**31), 2**40, 2**62])
        match rng.integers(8):
            case 0:
                del data[position:]
                return bytes(data)
            case 1:
                del data[position : position + 8]
            case 2 | 3 | 4:
                data[position] ^= 1 << rng.integers(8)
            case _:
                data[position - position % 4 : position - position % 4 + 8] = int(word).to_bytes(
                    8, "little", signed=True
                )
    return bytes(data)


def check_rejected_or_usable(data, frame):
    """Return whether `load` rejects `data`. A model that loads must score `frame` or report a mismatch."""
    try:
        model = arrowgbm.load(data)
    except ValueError:
        return True
    model.to_bytes()
    try:
        assert len(model.predict(frame)) == len(frame)
        model.predict(frame[:3])
        model.shap_values(frame[:3])
    except (ValueError, TypeError) as error:
        assert any(word in str(error) for word in ("X ", "offset"))
    return False


def test_checksum_detects_mutated_bytes(factory):
    data, rng = factory.create_model(**ALL_OPTIONS).to_bytes(), np.random.default_rng(0)
    for altered in {mutate_bytes(data, rng) for _ in range(1000)} - {data}:
        with pytest.raises(ValueError, match="cannot load"):
            arrowgbm.load(altered)


def test_mutated_bytes_with_a_valid_checksum_never_crash(mutation_case):
    (data, frame), rng = mutation_case, np.random.default_rng(0)
    signature = data[data.index(b"arrowgbm model") :][:97]
    altered = [
        mutant
        for _ in range(600)
        if signature in (mutant := mutate_bytes(data, rng)) and mutant[:8] == data[:8]
    ]
    assert (
        120
        < sum(check_rejected_or_usable(container.write_checksum(mutant), frame) for mutant in altered)
        < len(altered)
    )


def test_mutated_arrays_never_crash(mutation_case):
    (data, frame), rng = mutation_case, np.random.default_rng(0)
    n_rejected = 0
    for name, array in unpack_arrays(data).items():
        if not len(array):
            continue
        for value in (-2, -1, 0, 1, 6, 300, 2**31 - 1, np.nan, "shorter", "longer"):
            values = array.to_numpy(zero_copy_only=False).astype(
                format_v2.NUMERIC_COLUMNS.get(name) or array.type.to_pandas_dtype()
            )
            if isinstance(value, str):
                values = np.resize(values, len(values) + (1 if value == "longer" else -1))
            elif values.dtype == object:
                values[-1] = values[0]
            else:
                with np.errstate(invalid="ignore"):
                    values[rng.integers(len(values))] = np.array(value).astype(values.dtype)
            n_rejected += check_rejected_or_usable(repack_arrays(data, **{name: values}), frame)
    assert n_rejected > 100


def test_mutated_headers_never_crash(factory):
    def generate_variants(value):
        yield from (None, True, -1, 2**70, 1e400, "", "U999999999", [], [[]], {}, {"a": 1})
        keys = (
            list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
        )
        for key in keys:
            for variant in generate_variants(value[key]):
                changed = copy.copy(value)
                changed[key] = variant
                yield changed

    model = factory.create_model(
        sizes=(9,), link="logit", classes=np.array(["a", "b"]), output_names=["odds"]
    )
    data, frame = model.to_bytes(), factory.create_frame(3)
    header = json.loads(unpack_arrays(data)["header"][0].as_py())
    texts = [*map(json.dumps, generate_variants(header)), "[" * 100_000]
    assert sum(check_rejected_or_usable(repack_arrays(data, header=[text]), frame) for text in texts) > 300


def test_padded_file_is_rejected_without_being_read(factory, tmp_path):
    factory.create_model().save(path := tmp_path / "model.arrow")
    os.truncate(path, 1 << 40)
    with pytest.raises(ValueError, match="truncated or altered"):
        arrowgbm.load(path)


@pytest.mark.parametrize(
    ("values", "expected_dtype"),
    [
        ([0.0, 255], "u1"),
        ([-1.0, 3], "i1"),
        ([-0.0, 3], "f4"),
        ([0.5, np.inf, np.nan], "f4"),
        ([0.1], "f8"),
        ([2**40], "f4"),
        ([2**40 + 1], "i8"),
    ],
)
def test_arrays_are_narrowed_without_loss(values, expected_dtype):
    narrowed = container.narrow_array(np.array(values))
    assert narrowed.dtype == expected_dtype
    assert narrowed.astype(np.array(values).dtype).tobytes() == np.array(values).tobytes()
