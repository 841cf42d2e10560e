"""Picks many micrographs into a folder, skipping what an earlier run has done."""

import errno
import functools
import hashlib
import logging
import os
from collections import Counter
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpupick.backends.protocol import Backend
from gpupick.backends.workers import Workers, usable_cores
from gpupick.errors import BackendError, GpupickError, InputError, UsageError, as_options
from gpupick.facility.identity import Register
from gpupick.facility.last_call import Call
from gpupick.facility.marked import Marked
from gpupick.facility.outputs import Encoded, Need, Outputs
from gpupick.facility.own_model import own_model, require_own_model
from gpupick.facility.records import Record, Stamp, stamp_of
from gpupick.facility.scanning import LocalScanner, Outcome, Scanner, device_numbers, local_backend
from gpupick.facility.settings import Job, Machines, Training
from gpupick.facility.stopping import held
from gpupick.facility.summary import Row, read_rows, require_own_summary, write_joined_cs
from gpupick.formats import Micrograph
from gpupick.formats.coordinates.star import quoted
from gpupick.formats.folders import absolute
from gpupick.formats.output import OutputFolder
from gpupick.particles.model import Model
from gpupick.progress import Progress, silent

MAX_SCALES_SHOWN = 5
THREADS_A_PROCESS = 8  # many more would wait for the interpreter lock
FILES_WORTH_PROCESSES = 2000  # each takes a second or two to start
FOLDER_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)  # the next file fails too

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Shard:
    """One of `count` parts. Number `count` is number 0, so job arrays may start at either."""

    number: int = 0
    count: int = 1

    def holds(self, micrograph: Micrograph) -> bool:
        """It goes by the name, so shards agree even if files arrive between their starts."""
        key = hashlib.blake2b(os.fsencode(micrograph.name), digest_size=8).digest()
        return (int.from_bytes(key) - self.number) % self.count == 0


class _Task(NamedTuple):
    micrograph: Micrograph
    stamp: Stamp | None  # taken before the file is read, so that any later change shows


class Run:
    """Call `prepare`; then `expect` and `pick`, once or as files arrive; then `close`.

    `marks` go by the micrographs' names.
    """

    def __init__(
        self, job: Job, progress: Progress = silent, marks: Mapping[str, Marked] | None = None
    ) -> None:
        self.job, self.folder, self.progress = job, OutputFolder(job.out), progress
        self._marks = marks or {}
        self.rows: dict[str, Row] = {}
        self._unsettled: dict[str, Row] = {}
        self._register = Register(self.folder, ())
        self.done: Counter[Need] = Counter()
        self.model: Model | None = None
        self._wrong_calls: list[str] = []
        self._scales: set[str] = set()
        self._has_warned_of_border = False
        self._scanner: Scanner | None = None
        self._mask_files = job.scan.mask_files()
        quoted(str(job.out))
        require_own_summary(self.folder, job.file_format)
        if isinstance(job.model, Training):
            require_own_model(self.folder)

    def close(self) -> None:
        if self._scanner:
            self._scanner.close()

    def without_masks(self, found: Sequence[Micrograph]) -> Sequence[Micrograph]:
        """Drop the user's masks, which a search finds if they lie among the micrographs."""
        return self._mask_files.micrographs_among(found) if self._mask_files else found

    def prepare(self, micrographs: Sequence[Micrograph], training: Training | None = None) -> None:
        """Take the job's model, or the folder's own, which is trained on these if there is none."""
        model = training or self.job.model
        if isinstance(model, Training):
            model = own_model(self.folder, model, micrographs, lambda: self._backend, self.progress)
        elif self._mask_files:
            self._mask_files.warn_if_none_fits(micrographs)
        if any(marked.are_lines != model.traces_filaments for marked in self._marks.values()):
            raise UsageError("the marks and the model mix particles and filaments; leave one out")
        self.folder.write_json("contrast", model.contrast)
        self.model, self._outputs = model, Outputs(self.folder, self.job, model, self._marks)

    def expect(self, micrographs: Iterable[Micrograph]) -> None:
        """Name the whole data set, of which `pick` may get a part. Other rows leave the totals."""
        given = {absolute(micrograph.path) for micrograph in micrographs}
        self._register = Register(self.folder, given)
        self.rows = {name: row for name, row in self.rows.items() if row.location in given}

    def pick(self, micrographs: Sequence[Micrograph]) -> None:
        """Bring their outputs and the summary up to date. A bad file ends up as a row's error."""
        try:
            self._pick(micrographs)
        except BaseException:
            with suppress(GpupickError):  # the first fault is the one to report
                self.write_summary()
            raise
        self.write_summary()

    def write_summary(self) -> None:
        if self._wrong_calls and self.done.total():
            *more, last = self._wrong_calls
            _log.error("%s%s", last, f" (and {len(more)} more like it)" if more else "")
            self._wrong_calls.clear()
        if not self._wrong_calls:  # a wrong call must not empty the list
            with held():
                for row in self._register.settle(self._unsettled.values()):
                    _log.info("%s: is left out, as another copy of it is listed", row.listed_name)
                    self.rows.pop(row.name, None)
                self._unsettled.clear()

    @property
    def wrong_call(self) -> UsageError | None:
        """What was missing from the call, if for that reason nothing at all could be picked."""
        is_fatal = self._wrong_calls and not self.done.total()
        return UsageError(self._wrong_calls[-1]) if is_fatal else None

    @property
    def failed(self) -> list[Row]:
        return [row for row in self.rows.values() if row.error]

    def remarked(self) -> list[Row]:
        """Return the doubtful rows. Some are so only beside the rest of the folder."""
        return [row for row in read_rows(self.folder) if row.remark and row.name in self.rows]

    def copies(self) -> list[tuple[str, str]]:
        """Return each listed micrograph that holds the same as an earlier one, with that one."""
        first: dict[str, str] = {}
        return [
            (row.listed_name, first[row.content])
            for row in read_rows(self.folder)
            if row.suffix and row.content and row.is_shown
            if first.setdefault(row.content, row.listed_name) != row.listed_name
        ]

    def _pick(self, micrographs: Sequence[Micrograph]) -> None:
        tasks: dict[Need, list[_Task]] = {Need.SELECTING: [], Need.SCANNING: []}
        for i, micrograph in enumerate(self._register.claim(micrographs)):
            self.progress("Checking for finished work", i / len(micrographs))
            record = self._outputs.records.read(micrograph.name)
            task = _Task(micrograph, stamp_of(micrograph.path))
            try:
                quoted(micrograph.listed_name)  # the list must be able to hold it
                need = self._outputs.need(micrograph, task.stamp, record)
            except InputError as error:
                self._fail(task, error)
                continue
            if record and need is Need.NOTHING:
                self._succeed(micrograph, record, need)
            else:
                tasks[need].append(task)
        n_tasks = sum(map(len, tasks.values()))
        with closing(self._outcomes(tasks)) as outcomes:
            # Only drawing is slow enough to gain from threads.
            each = Workers(self.job.machines.threads).stream if self.job.overlay else map
            for i, (need, task, encoded) in enumerate(each(self._encode, outcomes)):
                with held():
                    self._write(need, task, encoded)
                self.progress("Picking", (i + 1) / n_tasks)

    def _outcomes(
        self, tasks: dict[Need, list[_Task]]
    ) -> Generator[tuple[Need, _Task, Outcome], None, None]:
        unscanned = tasks[Need.SCANNING]
        for task in tasks[Need.SELECTING]:
            record, peaks = self._outputs.records.read_with_peaks(task.micrograph.name)
            if record and self._outputs.need(*task, record) is not Need.SCANNING:
                yield Need.SELECTING, task, (record.scan, peaks)
            else:  # another process has been at it since
                unscanned.append(task)
        if unscanned:
            self._scanner = self._scanner or self._open_scanner(len(unscanned))
            for place, outcome in self._scanner.scan([task.micrograph for task in unscanned]):
                yield Need.SCANNING, unscanned[place], self._with_marks(unscanned[place], outcome)

    def _with_marks(self, task: _Task, outcome: Outcome) -> Outcome:
        """They go into the stored peaks, so that the report and the classes see them too."""
        marked = self._marks.get(task.micrograph.name)
        if not marked or isinstance(outcome, GpupickError):
            return outcome
        scan, peaks = outcome
        return scan, marked.apply(peaks, scan)

    def _encode(
        self, item: tuple[Need, _Task, Outcome]
    ) -> tuple[Need, _Task, Encoded | GpupickError]:
        need, task, outcome = item
        if isinstance(outcome, GpupickError):
            return need, task, outcome
        try:
            stamp = task.stamp or (0, 0, 0)
            return need, task, self._outputs.encode(task.micrograph, stamp, *outcome)
        except GpupickError as error:
            return need, task, error

    def _write(self, need: Need, task: _Task, encoded: Encoded | GpupickError) -> None:
        try:
            if isinstance(encoded, GpupickError):
                self._fail(task, encoded)
                self._outputs.delete_outdated(*task)
            else:
                self._succeed(task.micrograph, self._outputs.write(encoded), need)
        except GpupickError as error:
            self._fail(task, error, fatal=getattr(error.__cause__, "errno", 0) in FOLDER_FAULTS)

    def _succeed(self, micrograph: Micrograph, record: Record, need: Need) -> None:
        scale = record.scan.scale_text
        if scale not in self._scales and len(self._scales) < MAX_SCALES_SHOWN:
            self._scales.add(scale)
            _log.info("%s", scale)
            if warning := self.model and self.model.units_warning(record.scan.pixel_size_angstrom):
                _log.warning("%s: %s", micrograph.listed_name, warning)
        self._check_border(micrograph, record)
        if self.model and not self.done.total():
            Call.of(self.job, self.model).note_in(self.folder)
        self.done[need] += 1
        row = Row.of_record(micrograph, record, self._outputs.suffix)
        self.rows[row.name] = self._unsettled[row.name] = row

    def _check_border(self, micrograph: Micrograph, record: Record) -> None:
        height, width = record.scan.shape_yx
        border_px = record.border_diameters * record.scan.diameter_px
        if 2 * border_px > min(height, width) - 1 and not self._has_warned_of_border:
            self._has_warned_of_border = True  # likely true of every file
            _log.warning(
                "%s: a border of %.0f px leaves no room for picks in its %d x %d pixels; "
                "give a smaller --border",
                *(micrograph.path, border_px, width, height),
            )

    def _fail(self, task: _Task, error: GpupickError, fatal: bool = False) -> None:
        micrograph, modified_s = task.micrograph, task.stamp and task.stamp[1] / 1e9
        location = absolute(micrograph.path)
        text = as_options(str(error))
        row = Row(micrograph.name, micrograph.listed_name, location, modified_s, error=text)
        self.rows[row.name] = self._unsettled[row.name] = row
        if fatal:
            raise error
        if isinstance(error, UsageError):  # likely true of every file, so it is said once
            self._wrong_calls.append(str(error))
        else:
            _log.error("%s", error)

    @functools.cached_property
    def _backend(self) -> Backend:
        machines = self.job.machines
        # The machine that drives a cluster need not have its workers' GPUs.
        return local_backend(replace(machines, backend="auto") if machines.scheduler else machines)

    def _open_scanner(self, n_files: int) -> Scanner:
        assert self.model is not None
        machines = self.job.machines
        if machines.scheduler:
            from gpupick.facility.cluster import ClusterScanner

            return ClusterScanner(self.model, self.job.scan, machines)
        numbers = device_numbers(machines) or (0,)
        if len(numbers) == 1 and not isinstance(machines.backend, str):
            return LocalScanner(self.model, self.job.scan, self._backend)
        per_card = (machines.threads or usable_cores()) // THREADS_A_PROCESS // len(numbers)
        if per_card > 1 and n_files >= FILES_WORTH_PROCESSES:
            # With no card named, `auto` must settle once for all the processes.
            shared = machines if machines.devices else replace(machines, backend=self._backend.name)
            try:
                return self._processes(shared, numbers * per_card)
            except BackendError as error:  # a card may admit only one process
                _log.info("Using one process a card, as %s", error)
        if len(numbers) > 1:
            return self._processes(machines, numbers)
        return LocalScanner(self.model, self.job.scan, self._backend)

    def _processes(self, machines: Machines, numbers: Sequence[int]) -> Scanner:
        from gpupick.facility.devices import DeviceScanner

        assert self.model is not None
        return DeviceScanner(self.model, self.job.scan, machines, numbers)


def pick_all(
    job: Job,
    micrographs: Sequence[Micrograph],
    shard: Shard | None = None,
    progress: Progress = silent,
    marks: Mapping[str, Marked] | None = None,
) -> Run:
    """Pick a list, or one shard of it. Every shard would train on the whole list."""
    with closing(Run(job, progress, marks)) as run:
        micrographs = run.without_masks(micrographs)
        run.prepare(micrographs)
        run.expect(micrographs)
        run.pick(list(filter(shard.holds, micrographs)) if shard else micrographs)
    if run.wrong_call:
        raise run.wrong_call
    write_joined_cs(run.folder)
    return run
