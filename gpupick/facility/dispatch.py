"""Chooses where micrographs are scanned: in this process, in several, or on a cluster."""

import functools
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from gpupick.backends import is_worth_starting_cuda
from gpupick.backends.protocol import Backend
from gpupick.backends.workers import usable_cores
from gpupick.errors import BackendError
from gpupick.facility.job import ComputeOptions
from gpupick.facility.outputs import Outputs, Results, Task
from gpupick.facility.scanning import LocalScanner, device_numbers, local_backend

if TYPE_CHECKING:
    from gpupick.facility.cluster import ClusterScanner
    from gpupick.facility.devices import Processes

THREADS_A_PROCESS = 8  # many more would wait for the interpreter lock
FILES_WORTH_PROCESSES = 2000  # each takes a second or two to start
SCAN_CORE_SECONDS = 0.01  # rough CPU time that a GPU saves per micrograph and orientation

_log = logging.getLogger(__name__)


class Dispatcher:
    """Starts its backend, processes or cluster on first use, and keeps them until `close`."""

    def __init__(self, compute: ComputeOptions) -> None:
        self._compute = compute
        self._cluster: ClusterScanner | None = None
        self._processes: Processes | None = None
        self._has_chosen = False
        self._backend: Backend | None = None
        self._core_seconds, self._is_worth_starting_cuda = 0.0, False

    def backend_for(self, core_seconds: float) -> Backend:
        """Return a backend. `auto` starts CUDA once the total work outweighs its start-up time."""
        compute = self._compute
        if compute.scheduler:  # the machine that drives a cluster need not have its workers' GPUs
            compute = replace(compute, backend="auto")
        self._core_seconds += core_seconds
        repays = compute.backend == "auto" and is_worth_starting_cuda(
            self._core_seconds, compute.threads
        )
        should_try_cuda = repays and not self._is_worth_starting_cuda
        if not self._backend or (should_try_cuda and self._backend.name == "cpu"):
            self._backend, self._is_worth_starting_cuda = (
                local_backend(compute, self._core_seconds),
                repays,
            )
        return self._backend

    @property
    def n_unreported(self) -> int:
        """The most micrographs that other processes may have written but not yet reported."""
        return self._processes.n_in_flight if self._processes else 0

    def pick(self, outputs: Outputs, tasks: Sequence[Task]) -> Results:
        """Scan and write. Yield each task's index with its result, in any order."""
        n_scans = len(tasks) * outputs.config.model.detector.orientations.count
        backend = functools.partial(self.backend_for, n_scans * SCAN_CORE_SECONDS)
        if not self._has_chosen:
            self._choose(len(tasks), backend)
            self._has_chosen = True
        if self._processes:
            return self._processes.run(functools.partial(_pick_here, outputs), tasks)
        if not self._cluster:
            return _pick_here(outputs, backend(), tasks)
        self._cluster.use(outputs.config)
        return outputs.from_scans(tasks, self._cluster, self._compute.threads)

    def close(self) -> None:
        if opened := self._cluster or self._processes:
            opened.close()

    def _choose(self, n_files: int, backend: Callable[[], Backend]) -> None:
        compute = self._compute
        if compute.scheduler:
            from gpupick.facility.cluster import ClusterScanner

            self._cluster = ClusterScanner(compute)
            return
        numbers = device_numbers(compute) or (0,)
        per_card = (compute.threads or usable_cores()) // THREADS_A_PROCESS // len(numbers)
        if per_card > 1 and n_files >= FILES_WORTH_PROCESSES and isinstance(compute.backend, str):
            # With no card named, `auto` must be resolved once for all the processes.
            shared = compute if compute.devices else replace(compute, backend=backend().name)
            try:
                return self._start(shared, numbers * per_card)
            except BackendError as error:  # a card may admit only one process
                _log.info("Using one process a card, as %s", error)
        if len(numbers) > 1:
            self._start(compute, numbers)

    def _start(self, compute: ComputeOptions, numbers: Sequence[int]) -> None:
        from gpupick.facility.devices import Processes

        self._processes = Processes(compute, numbers)


def _pick_here(outputs: Outputs, backend: Backend, tasks: Sequence[Task]) -> Results:
    return outputs.from_scans(tasks, LocalScanner(outputs.config, backend), backend.workers.threads)
