"""The thread that polls the output folder and the input files, and updates the survey."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gpupick.errors import GpupickError
from gpupick.gui.background import Revision
from gpupick.gui.listing import Entries
from gpupick.gui.plan import Plan
from gpupick.gui.survey import Survey
from gpupick.gui.wording import for_gui

_REST_S = (1.0, 30.0)  # the shortest and the longest pause between two polls
_REST_PER_LOOK = 8  # pause time per unit of polling time, so a long list costs little
_CALM_S = 0.3  # the wait after a request, in case another follows
_TICK_S, _NEWS_INTERVAL_S = 0.05, 0.5

_log = logging.getLogger(__name__)


class Follower:
    """Pauses while the user waits for other work, since both would compete for the GIL.

    `look` reads what other programs have changed. `fault` says why the last poll failed.
    """

    def __init__(
        self,
        survey: Survey,
        revision: Revision,
        look: Callable[[], None],
        current: Callable[[], tuple[Plan, Entries]],
        is_busy: Callable[[], bool],
    ) -> None:
        self._survey, self._revision, self._look = survey, revision, look
        self._current, self._is_busy = current, is_busy
        self._changed, self._is_closed = threading.Condition(), False
        self._n_asked = self._n_answered = self._n_requests = 0
        self._calm_at_s, self._shown = 0.0, survey.totals
        self.fault = ""

    def start(self, wait_for_turn: Callable[[], None]) -> None:
        self._thread = threading.Thread(target=self._follow, args=[wait_for_turn], daemon=True)
        self._thread.start()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        self._thread.join()

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._changed:
            self._n_requests += 1
        try:
            yield
        finally:
            with self._changed:
                self._n_requests -= 1
                self._calm_at_s = time.monotonic() + _CALM_S

    def catch_up(self) -> None:
        """Return once the rows show the files as they are now."""
        with self._changed:
            asked = self._n_asked = self._n_asked + 1
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._n_answered >= asked or self._is_closed)

    def _follow(self, wait_for_turn: Callable[[], None]) -> None:
        wait_for_turn()
        look_at_s = time.monotonic() + _REST_S[0]  # the files were just read at startup
        while not self._is_closed:
            asked, start_s, fault = self._n_asked, time.monotonic(), ""
            is_due = asked > self._n_answered or start_s >= look_at_s
            try:
                if is_due:
                    self._look()
                plan, entries = self._current()
                if not self._survey.check(plan, entries, lambda: self._go_on(plan)):  # noqa: B023
                    continue
            except Exception as error:  # the next poll may succeed
                plan, fault = None, for_gui(error)
                if not isinstance(error, GpupickError) and fault != self.fault:
                    _log.exception("Unexpected failure")
            if is_due:
                rest_s = _REST_PER_LOOK * (time.monotonic() - start_s)
                look_at_s = time.monotonic() + min(max(rest_s, _REST_S[0]), _REST_S[1])
            self._announce(fault)
            with self._changed:
                self._n_answered = asked
                self._changed.notify_all()
            self._count_until(plan, look_at_s)

    def _count_until(self, plan: Plan | None, end_s: float) -> None:
        news_at_s = time.monotonic() + _NEWS_INTERVAL_S
        try:
            while self._go_on(plan) and not self._is_asked and time.monotonic() < end_s:
                has_counted = plan and self._survey.count_next(plan)
                if plan and (not has_counted or time.monotonic() > news_at_s):
                    self._survey.publish(plan)
                    self._announce(self.fault)
                    news_at_s = time.monotonic() + _NEWS_INTERVAL_S
                if not has_counted:
                    self._rest()
        except Exception:  # that micrograph is skipped until the next poll
            _log.exception("Unexpected failure")

    @property
    def _is_asked(self) -> bool:
        return self._is_closed or self._n_asked > self._n_answered

    def _go_on(self, plan: Plan | None) -> bool:
        """Wait until the user's requests and tasks are done. Return whether the plan is current."""
        while not self._is_asked and (
            self._n_requests or time.monotonic() < self._calm_at_s or self._is_busy()
        ):
            self._rest()
        self._announce(self.fault)
        return not self._is_closed and (not plan or self._current()[0] is plan)

    def _rest(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._is_asked, _TICK_S)

    def _announce(self, fault: str) -> None:
        if (self._survey.totals, fault) != (self._shown, self.fault):
            self._shown, self.fault = self._survey.totals, fault
            self._revision.advance()
