"""Splitting an ExecutionContext, and running Python tasks concurrently on it."""

import signal
import threading
import time

import pytest

from arrowgbm.runtime.communicator import Communicator
from arrowgbm.runtime.context import ExecutionContext

TIMEOUT_SECONDS = 30


@pytest.mark.parametrize(
    ("n_jobs", "max_count", "expected"), [(7, 3, [3, 2, 2]), (2, 5, [1, 1]), (4, 1, [4]), (4, 0, [4])]
)
def test_split_divides_the_thread_count(n_jobs, max_count, expected):
    subcontexts = ExecutionContext.from_n_jobs(n_jobs).split(max_count)
    assert [subcontext.thread_pool.thread_limit for subcontext in subcontexts] == expected


def test_tasks_run_concurrently_on_distinct_subcontexts():
    context, barrier = ExecutionContext.from_n_jobs(3), threading.Barrier(3)

    def run_task(item, subcontext):
        barrier.wait(TIMEOUT_SECONDS)
        return item, subcontext

    items, subcontexts = zip(*context.map_tasks(run_task, "abcdef"), strict=True)
    assert items == tuple("abcdef")
    assert len(set(subcontexts[:3])) == len(set(subcontexts[3:])) == 3 and context not in subcontexts
    assert context.map_tasks(run_task, []) == []


def test_last_running_task_receives_all_threads():
    barrier = threading.Barrier(3)

    def record_limits(index, subcontext):
        initial_limit, deadline = subcontext.thread_pool.thread_limit, time.monotonic() + TIMEOUT_SECONDS
        barrier.wait(TIMEOUT_SECONDS)
        while index == 0 and subcontext.thread_pool.thread_limit < 7 and time.monotonic() < deadline:
            time.sleep(0.001)
        return initial_limit, subcontext.thread_pool.thread_limit

    initial_limits, final_limits = zip(
        *ExecutionContext.from_n_jobs(7).map_tasks(record_limits, range(3)), strict=True
    )
    assert sorted(initial_limits) == [2, 2, 3]
    assert final_limits[0] == 7


@pytest.mark.parametrize("thread_limit", [1, 2, 4])
def test_allocated_tasks_use_their_own_contexts_within_the_current_limit(thread_limit):
    context = ExecutionContext.from_n_jobs(4)
    contexts = context.allocate(4)
    context.thread_pool.thread_limit, barrier = thread_limit, threading.Barrier(thread_limit)

    def record_context(_, subcontext):
        limit = subcontext.thread_pool.thread_limit
        barrier.wait(TIMEOUT_SECONDS)
        return subcontext, limit

    assert context.map_allocated(record_context, range(4), contexts) == [(item, 1) for item in contexts]


def test_distributed_context_runs_tasks_on_the_calling_thread():
    communicator = Communicator()
    communicator.size = 2
    context = ExecutionContext.from_n_jobs(4, communicator)
    results = context.map_tasks(lambda _, subcontext: (threading.get_ident(), subcontext), range(5))
    assert results == [(threading.get_ident(), context)] * 5


def test_earliest_error_is_raised_and_pending_tasks_are_skipped():
    started, barrier = [], threading.Barrier(2)

    def raise_error(index, _):
        started.append(index)
        barrier.wait(TIMEOUT_SECONDS)
        time.sleep(0.05 if index == 0 else 0)
        raise ValueError(f"task {index}")

    with pytest.raises(ValueError, match="task 0"):
        ExecutionContext.from_n_jobs(2).map_tasks(raise_error, range(50))
    assert sorted(started) == [0, 1]


def test_sigint_raises_keyboard_interrupt_and_skips_pending_tasks():
    started = []

    def run_task(index, _):
        started.append(index)
        if index == 3:
            signal.raise_signal(signal.SIGINT)
        time.sleep(0.01)

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            ExecutionContext.from_n_jobs(2).map_tasks(run_task, range(1000))
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert len(started) < 1000
