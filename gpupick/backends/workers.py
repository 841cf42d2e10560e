"""The one thread pool. Compiled functions release the interpreter lock and run under it."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from gpupick.errors import UsageError

Item = TypeVar("Item")
Result = TypeVar("Result")

_this_thread = threading.local()


def usable_cores() -> int:
    """Return the cores that this process was given, which on a cluster is not all of them."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Workers:
    """Runs tasks on a fixed number of threads. A task's own subtasks stay on its thread."""

    def __init__(self, threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise UsageError(f"threads must be at least 1, not {threads}")
        self.threads = threads or usable_cores()
        self._pool = ThreadPoolExecutor(
            self.threads, "gpupick", initializer=setattr, initargs=(_this_thread, "pooled", True)
        )

    @property
    def available(self) -> int:
        """How many threads would share the work that this thread hands out."""
        return 1 if getattr(_this_thread, "pooled", False) else self.threads

    def map(self, task: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        items = list(items)
        if self.available == 1 or len(items) == 1:
            return [task(item) for item in items]
        return list(self._pool.map(task, items))

    def spans(self, count: int, per_thread: int = 1) -> list[tuple[int, int]]:
        """Cut range(count) into (start, stop) pieces to share among the threads."""
        pieces = min(count, 1 if self.available == 1 else self.available * per_thread)
        return [(count * i // pieces, count * (i + 1) // pieces) for i in range(pieces)]

    def stream(self, task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Yield results in order, working only a little ahead of the reader."""
        if self.available == 1:
            yield from map(task, items)
            return
        pending: deque[Future[Result]] = deque()
        try:
            for item in items:
                pending.append(self._pool.submit(task, item))
                while pending and (len(pending) > 2 * self.threads or pending[0].done()):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()
