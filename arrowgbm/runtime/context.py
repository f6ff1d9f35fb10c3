"""The threads and workers that one fit runs on."""

import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from threading import Condition, Event
from typing import Self

from arrowgbm._kernels.runtime.parallel_map import parallel_map
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.runtime.communicator import LOCAL_COMMUNICATOR, Communicator
from arrowgbm.runtime.threads import get_thread_count


@dataclass(frozen=True)
class ExecutionContext:
    """A thread pool and a communicator. The pool runs one parallel loop at a time.

    Concurrent tasks share the pool's `thread_limit`: each runs on a subcontext with a pool of its own, whose
    limit rises as other tasks finish.
    """

    thread_pool: ThreadPool
    communicator: Communicator = LOCAL_COMMUNICATOR
    _interrupted: Event = field(default_factory=Event)  # shared by all subcontexts

    @classmethod
    def from_n_jobs(cls, n_jobs: int | None, communicator: Communicator = LOCAL_COMMUNICATOR) -> Self:
        return cls(ThreadPool(get_thread_count(n_jobs)), communicator)

    def split(self, max_count: int) -> list[Self]:
        """Return at most `max_count` contexts that can be used concurrently, and at most one per thread."""
        return self.allocate(max(min(max_count, self._count_concurrent_tasks()), 1))

    def allocate(self, count: int) -> list[Self]:
        """Return a context for each of `count` objects that hold their pool. Use `map_allocated` on them."""
        if count == 1 or self.thread_pool.size == 1 or self.communicator.size > 1:
            return [self] * count
        contexts = [replace(self, thread_pool=ThreadPool(self.thread_pool.size)) for _ in range(count)]
        self._share_threads(contexts)
        return contexts

    def check_interrupted(self) -> None:
        """Raise CancelledError after Ctrl-C. Long tasks call this: only the main thread gets signals."""
        if self._interrupted.is_set():
            raise CancelledError

    def map_tasks[Item, Result](
        self,
        function: Callable[[Item, Self], Result],
        items: Iterable[Item],
        subcontexts: Sequence[Self] | None = None,
    ) -> list[Result]:
        """Return `function(item, subcontext)` for each item, in order, running the calls concurrently.

        A call has exclusive use of its subcontext and must not use this context's pool. Pass the result of
        `split` as `subcontexts` to reuse threads, or state keyed by subcontext, across calls of this method.

        Tasks start in order, and none starts after an exception. Once the running tasks have returned,
        KeyboardInterrupt is raised if it occurred, and otherwise the exception of the earliest item.
        """
        items = list(items)
        contexts = subcontexts or self.split(len(items))
        return self._map(function, items, len(contexts), lambda _, runner: contexts[runner])

    def map_allocated[Item, Result](
        self, function: Callable[[Item, Self], Result], items: Sequence[Item], contexts: Sequence[Self]
    ) -> list[Result]:
        """Like `map_tasks`, but each item runs on its own one of `contexts`, the result of `allocate`."""
        return self._map(function, items, len(set(contexts)), lambda index, _: contexts[index])

    def _count_concurrent_tasks(self) -> int:
        """A distributed context runs one: every worker must call the collectives in the same order."""
        return 1 if self.communicator.size > 1 else self.thread_pool.thread_limit

    def _share_threads(self, contexts: Sequence[Self | None]) -> None:
        share, remainder = divmod(self.thread_pool.thread_limit, len(contexts) or 1)
        for index, context in enumerate(contexts):
            if context is not None and context is not self:
                context.thread_pool.thread_limit = share + (index < remainder)

    def _map[Item, Result](
        self,
        function: Callable[[Item, Self], Result],
        items: Sequence[Item],
        max_runners: int,
        get_context: Callable[[int, int], Self],  # by item index and runner index
    ) -> list[Result]:
        n_runners = min(max_runners, len(items), self._count_concurrent_tasks())
        results: dict[int, Result] = {}
        if n_runners <= 1:
            for index, item in enumerate(items):
                self._share_threads([context := get_context(index, 0)])
                results[index] = function(item, context)
            return list(results.values())
        pending, condition = iter(range(len(items))), Condition()
        # The context of each runner that has not finished; None until it starts a task.
        runners: dict[int, Self | None] = dict.fromkeys(range(n_runners))
        errors: dict[int, BaseException] = {}

        def run_tasks(runner: int) -> None:
            index = -1
            try:
                while not errors:
                    with condition:
                        if (index := next(pending, -1)) < 0:
                            break
                        runners[runner] = context = get_context(index, runner)
                        self._share_threads([*runners.values()])
                    results[index] = function(items[index], context)
            except Exception as error:
                errors[index] = error
            finally:
                with condition:
                    del runners[runner]
                    self._share_threads([*runners.values()])
                    condition.notify_all()
            with condition:  # unlike the pool's barrier, this wait sleeps and receives signals
                condition.wait_for(lambda: not any(runners.values()))

        def run_interruptibly(runner: int) -> None:
            try:
                run_tasks(runner)
            except BaseException as error:
                errors[-1] = error
                self._interrupted.set()

        parallel_map(self.thread_pool, run_interruptibly, n_runners, math.inf)
        if errors:
            raise errors.pop(min(errors))
        return [results[index] for index in range(len(items))]
