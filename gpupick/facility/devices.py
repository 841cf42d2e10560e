"""One or more processes for each GPU, so that they do not compete for the interpreter lock."""

import logging
import multiprocessing
import signal
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from gpupick.backends.protocol import Backend
from gpupick.backends.workers import usable_cores
from gpupick.errors import BackendError, GpupickError
from gpupick.facility.job import ComputeOptions
from gpupick.facility.scanning import local_backend

MAX_SHARE = 512  # micrographs sent at once; large, since read-ahead stalls between shares

# Runs in a worker process, and yields each item's index and result, in order.
Work = Callable[[Backend, Sequence[Any]], Iterable[tuple[int, Any]]]

_log = logging.getLogger(__name__)


@dataclass
class _Device:
    number: int  # of its process, from 1; its backend's description names the card
    process: BaseProcess
    pending: deque[int] = field(default_factory=deque)  # unanswered item indices, in reply order


class Processes:
    """Hands out ever smaller shares, so that GPUs of unequal speed finish together."""

    def __init__(self, compute: ComputeOptions, numbers: Sequence[int]) -> None:
        self.n_in_flight = MAX_SHARE * len(numbers)  # at most
        self._threads = max(1, (compute.threads or usable_cores()) // len(numbers))
        self._devices: dict[Connection, _Device] = {}
        context = multiprocessing.get_context("spawn")  # neither CUDA nor threads survive a fork
        for number, card in enumerate(numbers, 1):
            ours, theirs = context.Pipe()
            one_device = replace(compute, threads=self._threads, devices=(card,))
            process = context.Process(target=_serve, args=(theirs, one_device), daemon=True)
            process.start()
            theirs.close()
            self._devices[ours] = _Device(number, process)
        try:
            for pipe, device in self._devices.items():
                _log.info("Process %d: %s", device.number, _backend_description(pipe, device))
        except BaseException:
            self.close()
            raise

    def run(self, work: Work, items: Sequence[Any]) -> Generator[tuple[int, Any], None, None]:
        """Yield each item's index with its result, in any order."""
        waiting = deque(range(len(items)))
        while waiting or any(device.pending for device in self._devices.values()):
            if not self._devices:
                raise BackendError("every scanning process has died; rerun to go on")
            for pipe, device in self._devices.items():
                if waiting and not device.pending:
                    share = max(len(waiting) // (2 * len(self._devices)), self._threads)
                    device.pending += (
                        waiting.popleft() for _ in range(min(share, MAX_SHARE, len(waiting)))
                    )
                    with suppress(OSError):  # a dead process shows when its reply is read
                        pipe.send((work, [items[place] for place in device.pending]))
            ready = wait(list(self._devices))
            for pipe in [pipe for pipe in self._devices if pipe in ready]:
                try:
                    outcome, fault = pipe.recv()
                except (EOFError, OSError):
                    waiting += self._give_up(pipe)
                else:
                    if fault:
                        raise fault
                    yield self._devices[pipe].pending.popleft(), outcome

    def _give_up(self, pipe: Connection) -> deque[int]:
        device = self._devices[pipe]
        self._end(pipe)
        _log.warning("process %d has died; its files go to the others", device.number)
        return device.pending

    def _end(self, pipe: Connection) -> None:
        process = self._devices.pop(pipe).process
        process.kill()  # safe: the store survives a kill at any moment
        process.join()
        pipe.close()

    def close(self) -> None:
        for pipe in list(self._devices):
            self._end(pipe)


def _backend_description(pipe: Connection, device: _Device) -> str:
    try:
        reply = pipe.recv()
    except (EOFError, OSError):
        raise BackendError(f"process {device.number} died as it started") from None
    if isinstance(reply, GpupickError):
        raise reply
    return reply


def _serve(pipe: Connection, compute: ComputeOptions) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent, which ends this
    with suppress(EOFError, ConnectionError):  # the parent is gone
        try:
            backend = local_backend(compute)
        except GpupickError as error:
            pipe.send(error)
            return
        pipe.send(backend.describe())
        while True:
            work, items = pipe.recv()
            try:
                for _, result in work(backend, items):
                    pipe.send((result, None))
            except GpupickError as error:  # affects the whole run, not one file
                pipe.send((None, error))
