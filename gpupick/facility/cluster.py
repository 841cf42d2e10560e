"""Scans on a Dask distributed cluster. Its workers read the micrographs and send back peaks.

They write nothing, so they need not see the output folder.
"""

import functools
import logging
import pickle
import threading
import time
from collections import deque
from collections.abc import Collection, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace

from gpupick import __version__
from gpupick.errors import BackendError, GpupickError, InputError, UsageError
from gpupick.facility.job import ComputeOptions
from gpupick.facility.scanning import LocalScanner, Outcome, Outcomes, local_backend
from gpupick.facility.settings import PickConfig
from gpupick.formats import Micrograph

FILES_PER_TASK = 8
MIN_TASKS_IN_FLIGHT = 64  # an adaptive cluster scales with the number of queued tasks
WORKER_POLL_S = 2.0

Task = Future[list[Outcome]]

_log = logging.getLogger(__name__)
_opening = threading.Lock()


class ClusterScanner:
    def __init__(self, compute: ComputeOptions) -> None:
        try:
            from distributed import Client
        except ModuleNotFoundError:
            raise UsageError("--scheduler needs Dask; install gpupick's extra `dask`") from None
        self._compute, self._config = compute, b""
        self._worker_wait_s, self._has_had_workers = compute.worker_wait_s, False
        try:
            self._client = Client(compute.scheduler, set_as_default=False)
        except (OSError, ValueError) as error:
            raise BackendError(
                f"no Dask scheduler answers at {compute.scheduler} ({error}); check the address"
            ) from None
        # An executor's task is done only once its result is here, safe from a worker's death.
        self._executor = self._client.get_executor(pure=False)

    def use(self, config: PickConfig) -> None:
        """Send the config with every task, since scattered data is lost if its worker dies."""
        self._config = pickle.dumps((config, self._compute))

    def scan(self, micrographs: Sequence[Micrograph]) -> Outcomes:
        from distributed import KilledWorker

        places = range(len(micrographs))
        waiting = deque(
            places[start : start + FILES_PER_TASK] for start in places[::FILES_PER_TASK]
        )
        suspects: deque[range] = deque()
        running: dict[Task, range] = {}
        n_threads = self._worker_threads()
        if waiting and not self._has_had_workers:
            _log.info("The cluster has no workers yet; waiting for some")
        while waiting or running or suspects:
            # Dask blames a worker's death on all its tasks, so retry each suspect file alone.
            is_alone = not waiting and not running
            source = suspects if is_alone else waiting
            limit = 1 if is_alone else max(MIN_TASKS_IN_FLIGHT, 2 * n_threads)
            while source and len(running) < limit:
                task = source.popleft()
                running[self._submit([micrographs[place] for place in task])] = task
            task = running.pop(future := self._next_of(running))
            if task.start % (FILES_PER_TASK * MIN_TASKS_IN_FLIGHT) == 0:
                n_threads = self._worker_threads()
            try:
                outcomes = future.result()
            except KilledWorker:  # Dask has already tried the task on several workers
                if not is_alone:
                    suspects += (range(place, place + 1) for place in task)
                    continue
                outcomes = [InputError(f"{micrographs[task[0]].path}: killed each worker it met")]
            except GpupickError:
                raise
            except Exception as error:  # whatever a worker or the connection raised
                raise _cluster_failed(error) from None
            self._has_had_workers = True
            yield from zip(task, outcomes, strict=True)

    def _next_of(self, running: Collection[Task]) -> Task:
        """Wait for a task. The first worker may be in a queue, so it gets no time limit."""
        deadline_s = None
        while True:
            if done := wait(running, WORKER_POLL_S, FIRST_COMPLETED).done:
                return done.pop()
            if self._worker_threads() or not self._has_had_workers:
                deadline_s = None
            elif deadline_s is None:
                _log.warning(
                    "the cluster's last worker has gone; waiting up to %g s for another",
                    self._worker_wait_s,
                )
                deadline_s = time.monotonic() + self._worker_wait_s
            elif time.monotonic() > deadline_s:
                raise BackendError(
                    f"the cluster has had no worker for {self._worker_wait_s:g} s; start some and "
                    "rerun to go on, or give a longer --worker-wait"
                )

    def _worker_threads(self) -> int:
        try:
            n_threads = sum(self._client.nthreads().values())
        except (OSError, RuntimeError) as error:
            raise _cluster_failed(error) from None
        self._has_had_workers |= n_threads > 0
        return n_threads

    def _submit(self, micrographs: list[Micrograph]) -> Task:
        # Workers have another current folder. Pickling stops Dask from traversing the list.
        pickled = pickle.dumps([replace(m, path=m.path.absolute()) for m in micrographs])
        return self._executor.submit(scan_on_worker, __version__, self._config, pickled)

    def close(self) -> None:
        self._client.close()


def _cluster_failed(error: Exception) -> BackendError:
    return BackendError(
        f"the cluster failed ({type(error).__name__}: {error}); check that it runs and that its "
        "workers have gpupick, then rerun to go on"
    )


def scan_on_worker(version: str, config: bytes, micrographs: bytes) -> list[Outcome]:
    if version != __version__:
        raise BackendError(f"a worker has gpupick {__version__}, not {version}; install the same")
    with _opening:
        scanner = _worker_scanner(config)
    return [outcome for _, outcome in scanner.scan(pickle.loads(micrographs))]


@functools.lru_cache(maxsize=2)
def _worker_scanner(config: bytes) -> LocalScanner:
    """A worker's tasks share one pool, with as many threads as Dask gave the worker."""
    from distributed import get_worker

    loaded, compute = pickle.loads(config)
    threads = compute.threads or get_worker().state.nthreads
    return LocalScanner(loaded, local_backend(replace(compute, threads=threads)))
