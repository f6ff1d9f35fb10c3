"""Times arrowgbm beside its peers, and prints each ratio, test loss and target.

python -m asv_bench.compare --cases 'fit-*' row-numpy --data DATA_DIRECTORY --results comparison.json
"""

import argparse
import json
import math
import os
import platform
import re
import sys
import time
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from asv_bench.benchmarks.cases import CASES, VARIANTS, Case
from asv_bench.benchmarks.libraries import LIBRARIES, SUPPORTED_WORKLOADS
from asv_bench.benchmarks.tables import UnavailableError
from asv_bench.losses import compute_test_loss
from asv_bench.measurement import describe_environment
from asv_bench.peer_process import add_peer_python_option, call_in_peer, call_with_modules
from asv_bench.report import format_case
lazy from arrowgbm._kernels import ISA

PEERS = [name for name in LIBRARIES if name != "arrowgbm"]
REPEAT_COUNT = 3


def run_library(case: Case, library_name: str, duration: float, peer_python: str | None) -> dict[str, Any]:
    """Return the metrics and the test loss, or the reason under the key "skipped" or "failed"."""
    adapter = LIBRARIES[library_name]
    modules = adapter.package, *adapter.extra_modules
    try:
        result = call_with_modules(
            modules, peer_python, "asv_bench.measurement:measure_case", case, library_name, duration
        )
        loss = compute_test_loss(result.test_labels, result.test_predictions, case.settings)
    except UnavailableError as error:
        return {"skipped": str(error)}
    except Exception as error:  # one library's failure must not abort a long run
        return {"failed": f"{type(error).__name__}: {error}".splitlines()[0][:200]}
    return result.metrics | {"loss": loss}


def run_case(case: Case, peers: list[str], duration: float, peer_python: str | None) -> dict[str, Any]:
    jobs = {"arrowgbm": (case, "arrowgbm")}
    jobs |= {name: (VARIANTS[name](case), "arrowgbm") for name in case.min_ratios if name in VARIANTS}
    jobs |= {name: (case, name) for name in peers}
    runs: dict[str, Any] = {}
    start = time.perf_counter()
    # Interleave the libraries, so that transient load on the machine does not bias one of them.
    for _ in range(1 if case.measures_memory else REPEAT_COUNT):
        for name, job in jobs.items():
            run = run_library(*job, duration / REPEAT_COUNT, peer_python)
            runs[name] = min(run, runs.get(name, run), key=lambda metrics: metrics.get("seconds", 0))
        # A repeat cannot make these the fastest.
        fastest = min((runs[name].get("seconds", math.inf) for name in peers), default=0)
        slow = [name for name in peers if runs[name].get("seconds", math.inf) > 2 * fastest]
        jobs = {name: job for name, job in jobs.items() if name not in slow or name in case.min_ratios}
        if time.perf_counter() - start > 8 * duration:
            break
    shape = "real table" if case.table.real else f"{case.table.rows:,} x {case.table.columns}"
    size = f"{case.rows:,} rows" if case.rows else shape
    return {
        "size": f"{size}, {case.settings.get('n_estimators', 'default')} rounds",
        "threads": case.n_threads,
        "metric": case.metric,
        "min_ratios": case.min_ratios,
        "max_values": case.max_values,
        "runs": runs,
    }


def describe_machine(peer_python: str | None) -> dict[str, Any]:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    environments = [describe_environment()]
    if peer_python:
        environments.append(call_in_peer(peer_python, "asv_bench.measurement:describe_environment"))
    return {
        "processor": processor[1] if processor else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "isa": ISA,
        "environments": environments,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", nargs="+", default=["*"], help="names or wildcard patterns")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="default: all")
    parser.add_argument("--threads", type=int, default=2, help="for every library")
    parser.add_argument("--data", type=Path, help="directory of real tables; required by their cases")
    parser.add_argument("--scale", type=float, default=1, help="fraction of the rows, for a quick check")
    parser.add_argument("--seconds", type=float, default=0.7, help="keep repeating a call for this long")
    parser.add_argument("--results", type=Path, help="JSON file; cases run again replace their entries")
    parser.add_argument("--list", action="store_true", help="print the selected cases' names and exit")
    add_peer_python_option(parser)
    args = parser.parse_args()
    for pattern in args.cases:
        if not any(fnmatch(name, pattern) for name in CASES):
            parser.error(f"no case matches {pattern!r}; see --list")
    selected_cases = [
        case
        for name, case in CASES.items()
        if name in args.cases
        or ((args.list or not case.is_slow) and any(fnmatch(name, p) for p in args.cases))
    ]
    if args.list:
        print(*(case.name for case in selected_cases), sep="\n")
        return
    if args.data:
        os.environ["ARROWGBM_BENCH_DATA"] = str(args.data.resolve())
    results = (
        json.loads(args.results.read_text()) if args.results and args.results.exists() else {"cases": {}}
    )
    results["machine"], failed = describe_machine(args.peer_python), False
    for case in selected_cases:
        peers = [
            name for name in args.peers if case.workload in SUPPORTED_WORKLOADS.get(name, [case.workload])
        ]
        peers = peers if case.has_peers else []
        if case.n_threads > 1:
            case = replace(case, n_threads=args.threads)
        result = run_case(case.scale_down(args.scale), peers, args.seconds, args.peer_python)
        results["cases"][case.name] = result
        print(format_case(case.name, result), flush=True)
        failed |= any("failed" in run for run in result["runs"].values())
        if args.results:
            args.results.write_text(json.dumps(results, indent=1) + "\n")
    sys.exit(failed)


if __name__ == "__main__":
    main()
