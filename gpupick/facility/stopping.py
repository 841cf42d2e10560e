"""Stopping on a signal: at once, except while a result is being written."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Stopped(KeyboardInterrupt):
    """A signal asked the run to stop."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


_received: list[int] = []
_n_holds = 0


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Raise `Stopped` for Ctrl-C and for SIGTERM, which is how Slurm and systemd end a job."""
    before = {number: signal.signal(number, _stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        _received.clear()
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def deferring_stop() -> Iterator[None]:
    """Defer a stop until the block has ended."""
    global _n_holds
    _n_holds += 1
    try:
        yield
    finally:
        _n_holds -= 1
    # This also repeats a stop that was raised where Python drops exceptions, as in a destructor.
    if _received and not _n_holds:
        raise Stopped(_received[0])


def _stop(number: int, _frame: FrameType | None) -> None:
    _received.append(number)
    if not _n_holds:
        raise Stopped(number)
