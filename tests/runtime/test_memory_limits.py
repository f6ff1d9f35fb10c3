import io
import sys
from types import SimpleNamespace

import pyarrow as pa
import pytest

from arrowgbm.runtime.memory import check_memory_limit, read_cgroup_limits
from arrowgbm.tables.streams import SpooledStream


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": "1000"}),
        ("0::/pod/task", {"pod/task/memory.max": "max", "pod/memory.max": "1000", "other/memory.max": "5"}),
        ("5:cpu:/other\n4:memory:/job", {"memory/job/memory.limit_in_bytes": "1000"}),
        ("4:memory:/docker/unmounted\n0::/", {"memory/memory.limit_in_bytes": "1000"}),
    ],
)
def test_cgroup_limit_is_found(tmp_path, membership, files):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(read_cgroup_limits(tmp_path / "membership", tmp_path)) == [1000]


def test_dask_worker_limit_applies(monkeypatch):
    check_memory_limit("the bins", 10**6, 0, "")
    worker = SimpleNamespace(memory_manager=SimpleNamespace(memory_limit=10**6))
    monkeypatch.setitem(sys.modules, "distributed", SimpleNamespace(get_worker=lambda: worker))
    with pytest.raises(MemoryError, match="the bins"):
        check_memory_limit("the bins", 10**6, 0, "")


@pytest.mark.parametrize(
    "wrap", [lambda array: array, lambda array: pa.StructArray.from_arrays([array], ["a"])]
)
def test_spool_of_sliced_string_views_is_linear(wrap):
    table = pa.table({"text": wrap(pa.array([f"{index:050}" for index in range(5000)], pa.string_view()))})
    file = io.BytesIO()
    stream = SpooledStream(table.to_reader(max_chunksize=100), file)
    assert file.tell() < 2 * table.nbytes
    assert stream.scan().read_all().to_pydict() == table.to_pydict()
