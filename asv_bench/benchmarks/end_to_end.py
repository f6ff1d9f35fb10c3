"""arrowgbm's time and peak memory on each case of `asv_bench.compare`."""

import os

from .cases import CASES
from .workloads import prepare_workload

SCALE = float(os.environ.get("ARROWGBM_BENCH_SCALE", 1))


def select_case_names(*workloads: str) -> list[str]:
    """Return the cases of `workloads`, except those that need the subprocesses of `asv_bench.compare`."""
    return [
        name
        for name, case in CASES.items()
        if case.workload in workloads and case.n_processes == 1 and not case.isa
    ]


class _Cases:
    param_names = ["case"]
    rounds = 1

    def setup(self, name: str) -> None:
        self.call = prepare_workload(CASES[name].scale_down(SCALE), "arrowgbm")[1]

    def time_case(self, name: str) -> None:
        self.call()

    def peakmem_case(self, name: str) -> None:
        self.call()


class Fit(_Cases):
    params = select_case_names("fit")
    number, repeat, warmup_time = 1, (1, 5, 5.0), 0


class Score(_Cases):
    params = select_case_names("score", "row", "start")


class Explain(_Cases):
    params = select_case_names("shap")
