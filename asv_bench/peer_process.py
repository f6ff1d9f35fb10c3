"""Calls benchmark functions in a second interpreter, for peers that have no build for this Python version.

That interpreter has no arrowgbm and is older, so the modules it imports (this one, `accuracy`, `measurement`,
and `cases`, `libraries`, `tables` and `workloads` in `benchmarks`) must not use `lazy import` or other syntax
newer than Python 3.13.
"""

import argparse
import os
import pickle
import shutil
import subprocess
import sys
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from asv_bench.benchmarks.tables import UnavailableError

PEER_PYTHON_VARIABLE = "ARROWGBM_BENCH_PEER_PYTHON"
REPOSITORY_ROOT = Path(__file__).resolve().parents[1]


def add_peer_python_option(parser: argparse.ArgumentParser) -> None:
    def resolve_executable(name: str) -> str:
        if (path := shutil.which(name)) is None:
            raise argparse.ArgumentTypeError(f"{name!r} is not an executable")
        return os.path.abspath(path)  # resolving symbolic links would leave the virtual environment

    parser.add_argument(
        "--peer-python",
        type=resolve_executable,
        default=os.environ.get(PEER_PYTHON_VARIABLE) or None,
        help=f"interpreter for the peers that this one lacks (default: ${PEER_PYTHON_VARIABLE})",
    )


def find_missing_modules(modules: Iterable[str]) -> list[str]:
    return [name for name in modules if find_spec(name.partition(".")[0]) is None]


def call_with_modules(modules: Iterable[str], peer_python: str | None, function: str, *args: Any) -> Any:
    """Call `function` ("module:name") in this interpreter if it has `modules`, otherwise in `peer_python`.

    Raise `UnavailableError` if neither has them.
    """
    if not (missing := find_missing_modules(modules)):
        return resolve_name(function)(*args)
    if peer_python is None:
        raise UnavailableError(f"{', '.join(missing)} is not installed, and --peer-python is not set")
    if missing := call_in_peer(peer_python, "asv_bench.peer_process:find_missing_modules", modules):
        raise UnavailableError(f"{', '.join(missing)} is not installed in {peer_python}")
    return call_in_peer(peer_python, function, *args)


def call_in_peer(peer_python: str, function: str, *args: Any) -> Any:
    """Call `function` ("module:name") in the worker process of `peer_python`."""
    worker = start_worker(peer_python)
    try:
        pickle.dump((function, args), worker.stdin)
        worker.stdin.flush()
        result, error = pickle.load(worker.stdout)
    except (EOFError, BrokenPipeError) as pipe_error:
        start_worker.cache_clear()
        raise RuntimeError(f"{peer_python} exited with status {worker.wait()}") from pipe_error
    if error is not None:
        raise error
    return result


@cache
def start_worker(peer_python: str) -> subprocess.Popen[bytes]:
    """Start one worker per interpreter, so that peers reuse imports and fitted models as local ones do."""
    return subprocess.Popen(
        [peer_python, "-m", "asv_bench.peer_process"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=REPOSITORY_ROOT,
    )


def serve_requests() -> None:
    """Read pickled calls from stdin and write `(result, error)` to stdout, until stdin is closed."""
    responses = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a peer's output must not corrupt the responses
    while sys.stdin.buffer.peek():
        function, args = pickle.load(sys.stdin.buffer)
        try:
            response = resolve_name(function)(*args), None
        except UnavailableError as error:
            response = None, error
        except Exception as error:  # the caller cannot unpickle a peer's exception class
            response = None, RuntimeError(f"{type(error).__name__}: {error}")
        pickle.dump(response, responses)
        responses.flush()


if __name__ == "__main__":
    serve_requests()
