"""Times cases at several thread counts, and checks that the results do not depend on the count.

python -m asv_bench.thread_scaling fit-1m fit-defaults-30k score-1m --threads 1 2 4 8 16 --peers hessboost
"""

import argparse
import hashlib
import math
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from asv_bench.benchmarks.cases import CASES, Case
from asv_bench.benchmarks.libraries import LIBRARIES, Library
from asv_bench.benchmarks.tables import UnavailableError
from asv_bench.benchmarks.workloads import prepare_workload

MIN_CALLS = 2


def hash_result(library: Library, result: object) -> str:
    """Return a hash of the array that a call returned or, after a fit, of the model file."""
    if result is not None:
        return hashlib.sha256(memoryview(result).tobytes()).hexdigest()[:12]
    with TemporaryDirectory() as directory:
        library.save(path := Path(directory, "model"))
        return hashlib.sha256(path.read_bytes()).hexdigest()[:12]


def measure_case(case: Case, library_name: str, min_seconds: float) -> tuple[float, str | None]:
    """Return the seconds of the fastest call and, for arrowgbm, the hash of its result."""
    library, call = prepare_workload(case, library_name)
    best_seconds, n_calls, deadline = math.inf, 0, time.perf_counter() + min_seconds
    while n_calls < MIN_CALLS or time.perf_counter() < deadline:
        start = time.perf_counter()
        result = call()
        best_seconds, n_calls = min(best_seconds, time.perf_counter() - start), n_calls + 1
    return best_seconds, hash_result(library, result) if library_name == "arrowgbm" else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "cases", nargs="+", choices=CASES, metavar="case", help="see asv_bench.compare --list"
    )
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2, 4, 8, 16])
    parser.add_argument("--peers", nargs="+", choices=LIBRARIES, default=[], help="run at the last count")
    parser.add_argument("--seconds", type=float, default=1, help="the minimum time per thread count")
    args = parser.parse_args()
    is_reproducible = True
    for name in args.cases:
        cases = [replace(CASES[name], n_threads=n_threads) for n_threads in args.threads]
        times, hashes = zip(*(measure_case(case, "arrowgbm", args.seconds) for case in cases), strict=True)
        cells = [f"{args.threads[0]}: {times[0]:.4g} s"]
        cells += [
            f"{n}: {times[0] / seconds:.2f}x" for n, seconds in zip(args.threads[1:], times[1:], strict=True)
        ]
        for peer in args.peers:
            try:
                cells.append(f"{peer}: {measure_case(cases[-1], peer, args.seconds)[0] / times[-1]:.2f}x")
            except UnavailableError:
                cells.append(f"{peer}: skipped")
        print(f"{name:22}", *cells, *dict.fromkeys(hashes), sep="  ", flush=True)
        is_reproducible &= len(set(hashes)) == 1
    sys.exit(None if is_reproducible else "results differ between thread counts")


if __name__ == "__main__":
    main()
