"""Picks files as they arrive. It polls, as inotify misses other hosts' writes on NFS and Lustre."""

import json
import logging
import os
import platform
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from gpupick.errors import GpupickError, InputError, UsageError, as_options
from gpupick.facility.job import Job
from gpupick.facility.own_model import WeakEvidenceError
from gpupick.facility.run import Run
from gpupick.facility.stopping import Stopped, deferring_stop
from gpupick.formats import Micrograph, find_micrographs, open_image
from gpupick.formats.images.mrc import ends_in_zeros
from gpupick.formats.store.entries import Stamp, stamp_of
from gpupick.formats.store.lists import utc_text
from gpupick.formats.verdict import Verdict
from gpupick.imaging.mask_files import mask_stamps

STATUS = "status.json"
STATUS_INTERVAL_S = 2.0
INCOMPLETE_FILE_WAIT_S = 60.0  # for a file that is missing, cut short or still ends in zeros
REST_PER_SEARCH = 4  # a search of a large folder takes at most a fifth of the time

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Timing:
    """A file is picked once it has not changed for `settle_s`. `idle_exit_s=None` never exits."""

    poll_s: float = 1.0
    settle_s: float = 2.0
    idle_exit_s: float | None = None


@dataclass(slots=True)
class _File:
    stamp: Stamp | None
    since_s: float  # by this machine's clock, since a file server's may differ
    is_handled: bool = False


class Watcher:
    def __init__(
        self, job: Job, inputs: Sequence[str], include: Sequence[str], timing: Timing
    ) -> None:
        self.run = Run(job, lambda *_: self._update_status("picking", "training"))
        self.run.store.require_own(STATUS)
        self._inputs, self._include, self._timing = inputs, include, timing
        self._files: dict[Micrograph, _File] = {}
        self._n_companions = 0
        self._last_activity_s = time.monotonic()
        self._search_fault: InputError | None = None
        self._warnings: dict[str, str] = {}  # current warnings, by step; the latest is last
        self._tried_training_on: list[tuple[Micrograph, Stamp | None]] = []
        self._n_awaited = 0
        self._picked_with: object = None
        self._state, self._status_due_s = "", 0.0

    def watch(self) -> Run:
        """Pick until a signal comes or nothing has happened for `idle_exit_s`."""
        try:
            with closing(self.run):
                self._loop()
            self._write_status("finished")
        except Stopped:
            with suppress(Stopped):
                self._write_status("stopped")
        except Exception as fault:
            self._warnings["fault"] = str(fault)
            with suppress(GpupickError):  # the disk may be full
                self._write_status("failed")
            raise
        return self.run

    def _loop(self) -> None:
        idle_exit_s = self._timing.idle_exit_s
        while True:
            start_s = time.monotonic()
            self._search()
            search_s = time.monotonic() - start_s
            quiet_s = start_s - self._last_activity_s
            if idle_exit_s is not None and quiet_s >= max(idle_exit_s, self._timing.settle_s):
                if not self._pick_ready(is_last_chance=True):
                    break
            else:
                self._pick_ready(is_last_chance=False)
            self._update_status("watching", "waiting for micrographs")
            time.sleep(max(self._timing.poll_s, REST_PER_SEARCH * search_s))
        if fault := self._search_fault or self.run.usage_error:
            raise fault

    def _search(self) -> None:
        try:
            found = find_micrographs(self._inputs, self._include, allow_empty=True, growing=True)
            micrographs = self.run.expect(found.micrographs)
        except InputError as fault:  # a list that is being rewritten, or a folder still to be made
            self._search_fault = fault
            self._warn("search", f"{fault}. Trying again")
            return
        self._warnings.pop("search", None)
        self._search_fault, self._n_companions = None, sum(found.skipped.values())
        before, self._files = self._files, {}
        for micrograph in micrographs:
            stamp, file = stamp_of(micrograph.path), before.pop(micrograph, None)
            if file is None or file.stamp != stamp:
                self._last_activity_s = time.monotonic()
                file = _File(stamp, self._last_activity_s)
            self._files[micrograph] = file
        if before and self.run.model:  # a renamed file, or a row read half written, is no failure
            self.run.write_lists()
        if self.run.model:
            self._follow_folder()

    def _follow_folder(self) -> None:
        """Look at every file again once a mask, a mark or a setting has changed."""
        self.run.follow_folder()
        before, self._picked_with = self._picked_with, self._settings_key()
        if self._picked_with != before:
            self._last_activity_s = time.monotonic()
            for file in self._files.values():
                file.is_handled = False

    def _settings_key(self) -> object:
        settings = self.run.settings
        return self.run.key, settings.pixel_size, mask_stamps(settings.mask)

    def _pick_ready(self, is_last_chance: bool) -> bool:
        """Return whether there was anything to pick."""
        ready = [m for m, file in self._files.items() if self._is_ready(m, file, is_last_chance)]
        if not ready or not (self.run.model or self._get_model(ready, is_last_chance)):
            return False
        self._warnings.pop("training", None)
        self._picked_with = self._picked_with or self._settings_key()
        self.run.pick(ready)
        self._warnings.pop("fit", None)
        self._warnings |= {"fit": warning} if (warning := self.run.retraining.warning) else {}
        if self.run.usage_error:
            self._warn("picking", str(self.run.usage_error))
        else:
            self._warnings.pop("picking", None)
        for micrograph in ready:
            self._files[micrograph].is_handled = True
        _log.info("%(picks)d picks in %(picked)d micrographs, %(failed)d failed", self._counts())
        return True

    def _is_ready(self, micrograph: Micrograph, file: _File, is_last_chance: bool) -> bool:
        quiet_s = time.monotonic() - file.since_s
        if file.is_handled or quiet_s < self._timing.settle_s:
            return False
        # The stamp is taken again, as the search may have ended long after it saw this file.
        if stamp_of(micrograph.path) != file.stamp:
            return False
        return is_last_chance or quiet_s >= INCOMPLETE_FILE_WAIT_S or _looks_complete(micrograph)

    def _get_model(self, ready: list[Micrograph], is_last_chance: bool) -> bool:
        training, files = self.run.job.training, [(m, self._files[m].stamp) for m in ready]
        if self.run.settings.model:
            self.run.prepare(ready)
        elif is_last_chance:
            self.run.prepare(ready, replace(training, after_micrographs=1))
        elif files != self._tried_training_on and len(ready) >= self._n_awaited:
            self._tried_training_on = files
            try:
                self.run.prepare(ready, replace(training, is_live=True))
            except (InputError, UsageError) as fault:  # the next files may be better
                self._n_awaited = fault.n_needed if isinstance(fault, WeakEvidenceError) else 0
                self._warn("training", f"{fault}. Waiting for more")
        return self.run.model is not None

    def _warn(self, step: str, text: str) -> None:
        if text != self._warnings.pop(step, None):
            _log.warning("%s", text)
        self._warnings[step] = text

    def _update_status(self, with_model: str, without_model: str) -> None:
        state = with_model if self.run.model else without_model
        if state != self._state or time.monotonic() >= self._status_due_s:
            self._write_status(state)

    def _counts(self) -> dict[str, int]:
        entries, n_failed = self.run.entries.values(), len(self.run.failed)
        return {
            "found": len(self._files),
            "waiting": sum(not file.is_handled for file in self._files.values()),
            "picked": len(entries) - n_failed,
            "failed": n_failed,
            "bad": sum(entry.scan.verdict != Verdict.GOOD for entry in entries),
            "companions": self._n_companions,
            "picks": sum(entry.n_picks for entry in entries),
        }

    def _write_status(self, state: str) -> None:
        status = {
            "state": state,
            "updated": utc_text(time.time()),
            "host": platform.node(),
            "pid": os.getpid(),
            **self._counts(),
            "model": self.run.retraining.news,
            "last_warning": as_options(next(reversed(self._warnings.values()), "")),
        }
        self._state, self._status_due_s = state, time.monotonic() + STATUS_INTERVAL_S
        with deferring_stop(), self.run.store.locked("status"):
            self.run.store.write(STATUS, json.dumps(status, indent=2).encode() + b"\n")


def _looks_complete(micrograph: Micrograph) -> bool:
    try:
        open_image(micrograph.path)
        return not ends_in_zeros(micrograph.path)
    except InputError:
        return False
