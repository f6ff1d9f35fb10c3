"""The package's import structure, read from its Python, Cython and stub sources."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import arrowgbm as ag

PACKAGE = Path(ag.__file__).parent
KERNEL_STAGES = "runtime columnar text binning traversal gradients histogram split growth prediction explain"
PYTHON_LAYERS = (
    "runtime tables params features ensemble serialization prediction evaluation validation explain export "
    "model dataset objectives tree boosting tuning estimators plot dask"
)
LAYERS = [f"_kernels.{stage}" for stage in KERNEL_STAGES.split()] + PYTHON_LAYERS.split()
# Matches at any indentation, so that imports in functions and under TYPE_CHECKING count.
IMPORT = re.compile(
    r"^ *(?:lazy )?(?:from (arrowgbm[\w.]*) c?import (\([^)]*\)|.*)|c?import (arrowgbm[\w.]*))", re.M
)


def get_module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


SOURCES = [path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".pyi", ".pyx", ".pxd")]
MODULES = set(map(get_module_name, SOURCES))


def list_imports(path):
    for package, names, module in IMPORT.findall(path.read_text()):
        submodules = {f"{package}.{name}" for name in re.findall(r"\w+", names)} & MODULES
        yield from submodules or [package or module]


def get_layer_index(module):
    [index] = [index for index, layer in enumerate(LAYERS) if f"{module}.".startswith(f"arrowgbm.{layer}.")]
    return index


def test_modules_import_only_their_own_and_lower_layers():
    imports = [
        (module, imported)
        for path in SOURCES
        if (module := get_module_name(path)) not in ("arrowgbm", "arrowgbm._kernels")
        for imported in list_imports(path)
    ]
    assert {get_layer_index(module) for module, _ in imports} == set(range(len(LAYERS)))
    assert [pair for pair in imports if get_layer_index(pair[0]) < get_layer_index(pair[1])] == []


def test_imports_have_no_cycle():
    graph = {module: set() for module in MODULES}
    for path in SOURCES:
        graph[get_module_name(path)] |= set(list_imports(path)) - {get_module_name(path)}
    assert set(TopologicalSorter(graph).static_order()) == MODULES


@pytest.mark.parametrize("layer", ["objectives", "tree", "boosting", "tuning"])
def test_training_layers_do_not_import_the_model_facade(layer):
    imports = {*list_imports(path) for path in (PACKAGE / layer).glob("*.py")}
    assert imports
    assert not any(module.startswith("arrowgbm.model") for module in imports)


@pytest.mark.parametrize("name", [*ag.__all__, "dask", "evaluation", "plot", "validation"])
def test_public_name_resolves(name):
    assert getattr(ag, name).__name__.rpartition(".")[2] == name
