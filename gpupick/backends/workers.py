"""The one thread pool. Compiled functions release the interpreter lock and run under it."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from gpupick.errors import UsageError

Item = TypeVar("Item")
Result = TypeVar("Result")

_this_thread = threading.local()


def usable_cores() -> int:
    """Return the cores that this process was given, which on a cluster is not all of them."""
    bound = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # Slurm sets a job's CPU affinity only if configured to, so read its variables too.
    slurm = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE", "")
    granted = [int(slurm)] if slurm.isdecimal() else []
    return max(1, min([bound or 1, *granted, *cgroup_quotas()]))


def cgroup_quotas(root: Path = Path("/")) -> Iterator[int]:
    """Yield the CPU quota, in cores, of this process's control group and of each one above it."""
    mount, groups = root / "sys/fs/cgroup", root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controllers, group = line.split(":", 2)
        is_version_1 = "cpu" in controllers.split(",")
        if controllers and not is_version_1:
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if is_version_1 else ("cpu.max",)
        for level in (Path(group), *Path(group).parents):
            folder = mount / ("cpu" if is_version_1 else "") / level.relative_to("/")
            with suppress(OSError, ValueError):  # no such level here, or its quota is "max"
                text = " ".join((folder / file).read_text() for file in files)
                quota_us, period_us = map(int, text.split())
                if quota_us > 0:
                    yield -(-quota_us // period_us)


class Workers:
    """Runs tasks on a fixed number of threads. A task's own subtasks stay on its thread."""

    def __init__(self, threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise UsageError(f"threads must be at least 1, not {threads}")
        self.threads = threads or usable_cores()
        self._draining = threading.Lock()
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

    def start(self, task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """As `map`, but the caller may hand out more work before it takes the results."""
        return map(task, items) if self.available == 1 else self._pool.map(task, items)

    def wait_until_idle(self) -> None:
        """Return once every task handed out so far has ended."""
        with self._draining:
            everyone = threading.Barrier(self.threads)
            for future in [self._pool.submit(everyone.wait) for _ in range(self.threads)]:
                future.result()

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
