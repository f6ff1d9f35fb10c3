"""Estimates thread scaling on a machine that has fewer cores than the thread count.

python -m asv_bench.simulate_threads fit-1m fit-defaults-30k score-1m shap-10k --threads 16

It runs a case's tasks, laid out for that many threads, one at a time, and computes when each job would end.
It models load imbalance, serial sections, dispatch and the total time under the GIL. It ignores memory
bandwidth, traffic between caches, and the latency of wakeups and GIL handoffs, so real cores give less.
"""

import argparse
import heapq
import os
import sys
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from threading import Semaphore, Thread
from typing import Any
from unittest.mock import patch

from arrowgbm._kernels.runtime.thread_pool import set_job_tracer
from arrowgbm.runtime import context
from asv_bench.benchmarks.cases import CASES, Case
from asv_bench.benchmarks.workloads import prepare_workload

JOB_SECONDS, THREAD_SECONDS = 1e-6, 2e-7  # assumed cost of dispatching a job, and of each thread in it
WAKE_SECONDS = 1e-4  # assumed cost of starting concurrent Python tasks
TIME_SLICE_SECONDS = 1e-3
# These release the GIL for their whole kernel call, and hold no lock that another task could wait for.
NOGIL_CALLERS = ("RoundBatcher.fit_rounds", "TreeLearner.fit")


def compute_makespan(queues: Sequence[deque[float]]) -> float:
    """Return when the last task ends. As in the pool, a thread with an empty queue steals from the back."""
    idle_times = [(0.0, thread) for thread in range(len(queues))]
    for _ in range(sum(map(len, queues))):
        now, thread = idle_times[0]
        duration = queues[thread].popleft() if queues[thread] else next(filter(None, queues)).pop()
        heapq.heapreplace(idle_times, (now + duration, thread))
    return max(idle_times)[0]


@dataclass(order=True)
class SimulatedThread:
    now: float
    cpu_seconds: float = 0.0  # `time.thread_time()` when `now` was last advanced
    last_job_frame: Any = field(default=None, compare=False)
    turn: Semaphore = field(default_factory=lambda: Semaphore(0), compare=False)


class Simulator:
    """Runs one thread at a time, the earliest in simulated time first.

    It replaces `parallel_map` and `Condition` in `ExecutionContext`, whose own code shares out the threads.
    """

    def __init__(self) -> None:
        self.seconds_by_caller, self._gil_seconds = Counter[str](), 0.0
        self._read_seconds = min(-time.thread_time() + time.thread_time() for _ in range(1000))
        self.current = SimulatedThread(0.0, time.thread_time())
        self._runnable: list[SimulatedThread] = []

    def advance_clock(self, cpu_seconds: float, holds_gil: bool = True) -> float:
        """Account for the serial code that ran until `cpu_seconds`, and return its duration."""
        seconds = max(cpu_seconds - self.current.cpu_seconds - self._read_seconds, 0)
        self.current.now += seconds
        self._gil_seconds += seconds * holds_gil
        return seconds

    def record_job(self, n_threads: int, held_gil: bool, timestamps: list[float]) -> None:
        durations = [max(end - start - self._read_seconds, 0) for start, end in pairwise(timestamps)]
        seconds = sum(durations)
        if n_threads > 1:
            bounds = [len(durations) * thread // n_threads for thread in range(n_threads + 1)]
            seconds = compute_makespan([deque(durations[start:end]) for start, end in pairwise(bounds)])
            seconds += JOB_SECONDS + THREAD_SECONDS * n_threads
        frame, thread = sys._getframe(1), self.current
        is_nogil = (caller := frame.f_code.co_qualname) in NOGIL_CALLERS
        serial_seconds = self.advance_clock(timestamps[0], not is_nogil or frame is not thread.last_job_frame)
        self.seconds_by_caller[f"{caller}: serial code before its jobs"] += serial_seconds
        self.seconds_by_caller[f"{caller}: {'parallel' if n_threads > 1 else 'serial'} jobs"] += seconds
        thread.now, thread.last_job_frame = thread.now + seconds, frame if is_nogil else None
        self._gil_seconds += seconds * held_gil
        self._yield_turn(TIME_SLICE_SECONDS if is_nogil else float("inf"))

    def parallel_map(self, _: Any, function: Callable[[int], None], count: int, cost_ns: float) -> None:
        self.advance_clock(time.thread_time())
        parent, gil_seconds, end_times = self.current, self._gil_seconds, []

        def run_thread(thread: SimulatedThread, index: int) -> None:
            self._wait_for_turn(thread)
            function(index)
            self.advance_clock(time.thread_time())
            end_times.append(thread.now)
            if len(end_times) == count:
                parent.now = max(*end_times, parent.now + self._gil_seconds - gil_seconds)
                heapq.heappush(self._runnable, parent)
            heapq.heappop(self._runnable).turn.release()

        for index in range(count):
            heapq.heappush(self._runnable, thread := SimulatedThread(parent.now + WAKE_SECONDS))
            Thread(target=run_thread, args=(thread, index)).start()
        heapq.heappop(self._runnable).turn.release()
        self._wait_for_turn(parent)

    def __enter__(self) -> None:
        self.advance_clock(time.thread_time())
        self._yield_turn(0)

    def __exit__(self, *_: Any) -> None: ...
    def notify_all(self) -> None: ...
    def wait_for(self, _: Any) -> None: ...

    def _yield_turn(self, max_lead_seconds: float) -> None:
        thread = self.current
        if self._runnable and thread.now > self._runnable[0].now + max_lead_seconds:
            heapq.heapreplace(self._runnable, thread).turn.release()
            self._wait_for_turn(thread)
        thread.cpu_seconds = time.thread_time()

    def _wait_for_turn(self, thread: SimulatedThread) -> None:
        thread.turn.acquire()
        self.current, thread.cpu_seconds = thread, time.thread_time()


def simulate_case(case: Case, n_threads: int) -> tuple[float, Counter[str]]:
    """Return the simulated seconds of one call, and its seconds by calling function."""
    with patch.object(os, "process_cpu_count", lambda: n_threads):
        _, call = prepare_workload(replace(case, n_threads=n_threads), "arrowgbm")
        simulator = Simulator()
        set_job_tracer(simulator.record_job)
        try:
            with patch.multiple(context, parallel_map=simulator.parallel_map, Condition=lambda: simulator):
                simulator.current.cpu_seconds = time.thread_time()
                call()
                simulator.advance_clock(time.thread_time())
                return simulator.current.now, simulator.seconds_by_caller
        finally:
            set_job_tracer(None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "cases", nargs="+", choices=CASES, metavar="case", help="see asv_bench.compare --list"
    )
    parser.add_argument("--threads", nargs="+", type=int, default=[2, 4, 8, 16])
    parser.add_argument("--repeats", type=int, default=3, help="the fastest counts")
    parser.add_argument("--profile", action="store_true", help="print the time of the jobs by caller")
    args = parser.parse_args()
    for name in args.cases:
        simulate_case(CASES[name].scale_down(0.001), 1)  # imports what the case needs
        thread_counts = [1, *args.threads]
        # Interleaved, so that a change in the machine's speed affects every thread count.
        runs = [[simulate_case(CASES[name], count) for count in thread_counts] for _ in range(args.repeats)]
        fastest = [min(repeats, key=lambda run: run[0]) for repeats in zip(*runs, strict=True)]
        single_seconds = fastest[0][0]
        for n_threads, (seconds, seconds_by_caller) in zip(thread_counts, fastest, strict=True):
            print(f"{name}, {n_threads} simulated threads: {seconds:.4g} s, {single_seconds / seconds:.1f}x")
            for caller, job_seconds in seconds_by_caller.most_common(20 if args.profile else 0):
                print(f"  {job_seconds:9.4f} s  {caller}")


if __name__ == "__main__":
    main()
