"""Background tasks, and the revision counter that tells the browser about changes."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from gpupick.errors import GpupickError
from gpupick.gui.wording import for_gui
from gpupick.progress import Progress

Result = TypeVar("Result")

_PROGRESS_INTERVAL_S = 0.2

_log = logging.getLogger(__name__)


class Revision:
    """Counts changes, so that a tab can wait for the next one."""

    def __init__(self) -> None:
        self.number, self._changed = 0, threading.Condition()

    def advance(self) -> None:
        with self._changed:
            self.number += 1
            self._changed.notify_all()

    def wait_past(self, number: int, timeout_s: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self.number != number, timeout_s)


class _Stop(BaseException):
    """Ends a task from inside its progress callback."""


class Task(Generic[Result]):
    """Runs jobs of one kind on a background thread. `result` is the last finished job's."""

    def __init__(self, revision: Revision) -> None:
        self.result: Result | None = None
        self._revision, self._changed = revision, threading.Condition()
        self._next: Callable[[Progress], Result] | None = None
        self._is_busy = self._is_stopping = self._was_stopped = False
        self._step, self._share_done, self._error, self._reported_s = "", 0.0, "", 0.0

    def start(self, work: Callable[[Progress], Result]) -> None:
        """Queue a job. It replaces any job that has not started yet."""
        with self._changed:
            self._next = work
            if not self._is_busy:
                self._is_busy, self._step, self._share_done = True, "", 0.0
                threading.Thread(target=self._work_off, daemon=True).start()
        self._revision.advance()

    def start_if_idle(self, work: Callable[[Progress], Result]) -> None:
        with self._changed:
            if not self._is_busy:
                self.result, self._error, self._was_stopped = None, "", False
                self.start(work)

    def stop(self) -> None:
        """End the work when it next reports progress."""
        with self._changed:
            self._next, self._is_stopping = None, self._is_busy
            self._was_stopped |= self._is_busy
        self._revision.advance()

    def wait(self, timeout_s: float | None = None) -> bool:
        """Return whether all work has ended."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._is_busy, timeout_s)

    @property
    def is_busy(self) -> bool:
        return self._is_busy

    def state(self) -> dict[str, Any]:
        return {
            "busy": self._is_busy,
            "step": self._step,
            "shareDone": self._share_done,
            "error": self._error,
            "wasStopped": self._was_stopped,
        }

    def _work_off(self) -> None:
        while work := self._take():
            try:
                self.result, self._error = work(self._report), ""
            except _Stop:
                pass
            except GpupickError as error:
                self._error = for_gui(error)
            except Exception as error:  # the marks are safe, and the GUI must not hang
                _log.exception("Unexpected failure")
                self._error = f"unexpected failure: {error!r}"

    def _take(self) -> Callable[[Progress], Result] | None:
        with self._changed:
            work, self._next = self._next, None
            self._is_busy, self._is_stopping = work is not None, False
            self._changed.notify_all()
        self._revision.advance()
        return work

    def _report(self, step: str, share_done: float) -> None:
        if self._is_stopping:
            raise _Stop
        self._step, self._share_done = step, share_done
        if time.monotonic() - self._reported_s > _PROGRESS_INTERVAL_S:
            self._reported_s = time.monotonic()
            self._revision.advance()
