"""Scans on a Dask distributed cluster. Its workers read the micrographs and send back peaks."""

import functools
import logging
import pickle
import queue
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpupick import __version__
from gpupick.errors import BackendError, GpupickError, InputError, UsageError
from gpupick.facility.scanning import LocalScanner, Outcome, Outcomes, local_backend
from gpupick.facility.settings import Machines, ScanSettings
from gpupick.formats import Micrograph
from gpupick.particles.model import Model

FILES_PER_TASK = 8
MIN_TASKS_IN_FLIGHT = 64  # an adaptive cluster grows by the work that it sees waiting

_log = logging.getLogger(__name__)
_opening = threading.Lock()


class ClusterScanner:
    def __init__(self, model: Model, settings: ScanSettings, machines: Machines) -> None:
        try:
            from distributed import Client
        except ModuleNotFoundError:
            raise UsageError("--scheduler needs Dask; install gpupick's extra `dask`") from None
        # It travels with every task, since scattered data dies with the worker that holds it.
        self._recipe = pickle.dumps((model, settings, machines))
        try:
            self._client = Client(machines.scheduler, set_as_default=False)
        except (OSError, ValueError) as error:
            raise BackendError(
                f"no Dask scheduler answers at {machines.scheduler} ({error}); check the address"
            ) from None

    def scan(self, micrographs: Sequence[Micrograph]) -> Outcomes:
        from distributed import KilledWorker

        places = range(len(micrographs))
        waiting = deque(
            places[start : start + FILES_PER_TASK] for start in places[::FILES_PER_TASK]
        )
        running: dict[Any, range] = {}
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        n_threads = self._worker_threads()
        if waiting and not n_threads:
            _log.info("The cluster has no workers yet; waiting for some")
        while waiting or running:
            while waiting and len(running) < max(MIN_TASKS_IN_FLIGHT, 2 * n_threads):
                task = waiting.popleft()
                future = self._submit([micrographs[place] for place in task])
                running[future] = task
                future.add_done_callback(finished.put)
            task = running.pop(future := finished.get())
            if task.start % (FILES_PER_TASK * MIN_TASKS_IN_FLIGHT) == 0:
                n_threads = self._worker_threads()
            try:
                outcomes = future.result()
            except KilledWorker:  # Dask has already tried the task on several workers
                if len(task) > 1:
                    waiting += (range(place, place + 1) for place in task)
                    continue
                outcomes = [InputError(f"{micrographs[task[0]].path}: killed each worker it met")]
            except GpupickError:
                raise
            except Exception as error:  # whatever a worker or the connection raised
                raise _cluster_failed(error) from None
            yield from zip(task, outcomes, strict=True)

    def _worker_threads(self) -> int:
        try:
            return sum(self._client.nthreads().values())
        except (OSError, RuntimeError) as error:
            raise _cluster_failed(error) from None

    def _submit(self, micrographs: list[Micrograph]) -> Any:
        # Workers have a current folder of their own. Dask would look inside a plain list.
        anywhere = pickle.dumps([replace(m, path=m.path.absolute()) for m in micrographs])
        return self._client.submit(scan_on_worker, __version__, self._recipe, anywhere, pure=False)

    def close(self) -> None:
        self._client.close()


def _cluster_failed(error: Exception) -> BackendError:
    return BackendError(
        f"the cluster failed ({type(error).__name__}: {error}); check that it runs and that its "
        "workers have gpupick, then rerun to go on"
    )


def scan_on_worker(version: str, recipe: bytes, micrographs: bytes) -> list[Outcome]:
    if version != __version__:
        raise BackendError(f"a worker has gpupick {__version__}, not {version}; install the same")
    with _opening:
        scanner = _worker_scanner(recipe)
    return [outcome for _, outcome in scanner.scan(pickle.loads(micrographs))]


@functools.lru_cache(maxsize=2)
def _worker_scanner(recipe: bytes) -> LocalScanner:
    """A worker's tasks share one pool, with as many threads as Dask gave the worker."""
    from distributed import get_worker

    model, settings, machines = pickle.loads(recipe)
    threads = machines.threads or get_worker().state.nthreads
    return LocalScanner(model, settings, local_backend(replace(machines, threads=threads)))
