"""Cythonizes each kernel once and compiles it once per instruction set."""

import os
import platform
import shutil
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

KERNELS = Path("arrowgbm/_kernels")
PACKAGE = "arrowgbm._kernels"
AVX2 = ["-mavx2", "-mbmi", "-mbmi2", "-mpopcnt", "-mprfchw"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
ISA_FLAGS = {"baseline": []}
if platform.machine() == "x86_64":
    ISA_FLAGS |= {"avx2": AVX2, "avx512": AVX512}
# These have no vector loops, so one build works on every CPU.
ISA_INDEPENDENT_MODULES = {"_cython_runtime", "cpu", "thread_pool"}
# No contraction and no fast-math: every instruction set must round identically.
COMMON_FLAGS = [
    "-O3",
    "-g0",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fno-strict-aliasing",
]

is_checked = bool(os.environ.get("ARROWGBM_CHECKED"))
sanitizer_flags = ["-fsanitize=address", "-fno-omit-frame-pointer", "-g", "-O1"] if is_checked else []
isas = os.environ.get("ARROWGBM_BUILD_ISAS", ",".join(ISA_FLAGS)).split(",")
build_dir = Path("build/checked" if is_checked else "build/kernels")


def create_extension(name, source, isa_flags=()):
    return Extension(
        name,
        [str(source)],
        include_dirs=[str(KERNELS / "runtime")],
        depends=[str(header) for header in KERNELS.rglob("*.h")],
        extra_compile_args=[*COMMON_FLAGS, *isa_flags, *sanitizer_flags],
        extra_link_args=sanitizer_flags,
    )


def create_isa_extensions(cythonized):
    name = cythonized.name.removeprefix(f"{PACKAGE}.")
    stage, _, module = name.rpartition(".")
    source = Path(cythonized.sources[0])
    if module in ISA_INDEPENDENT_MODULES:
        yield create_extension(cythonized.name, source)
        return
    for isa in isas:
        # A copy per instruction set gives each a distinct object file.
        isa_source = build_dir / isa / source.name
        isa_source.parent.mkdir(parents=True, exist_ok=True)
        (KERNELS / isa / stage).mkdir(parents=True, exist_ok=True)
        shutil.copy2(source, isa_source)
        yield create_extension(f"{PACKAGE}.{isa}.{name}", isa_source, ISA_FLAGS[isa])


if __name__ == "__main__":
    runtime = f"{PACKAGE}._cython_runtime"
    build_dir.mkdir(parents=True, exist_ok=True)
    cythonized = cythonize(
        [
            Extension(runtime, [str(build_dir / "_cython_runtime.c")]),
            *(
                Extension(".".join(path.with_suffix("").parts), [str(path)])
                for path in sorted(KERNELS.rglob("*.pyx"))
            ),
        ],
        build_dir=str(build_dir),
        shared_utility_qualified_name=runtime,
        nthreads=os.cpu_count(),
        compiler_directives={
            "language_level": 3,
            "boundscheck": is_checked,
            "initializedcheck": is_checked,
            "wraparound": False,
            "cdivision": True,
        },
    )
    setup(
        ext_modules=[extension for module in cythonized for extension in create_isa_extensions(module)],
        options={"build_ext": {"parallel": os.cpu_count()}},
    )
