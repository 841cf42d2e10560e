"""Picks many micrographs into a folder, skipping what an earlier run has done."""

import hashlib
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gpupick.backends.protocol import Backend
from gpupick.errors import GpupickError, InputError, UsageError, as_options
from gpupick.facility.curation import Curation, apply_curation
from gpupick.facility.dispatch import Dispatcher
from gpupick.facility.input_lists import keep_acquisitions
from gpupick.facility.job import Job, Training
from gpupick.facility.kept_settings import Request
from gpupick.facility.mark_files import marks_digest
from gpupick.facility.marked import Marked, read_marks
from gpupick.facility.outputs import Need, Outputs, Result, Results, Task, Written
from gpupick.facility.own_model import OwnModel
from gpupick.facility.retraining import Retraining
from gpupick.facility.settings import OF_MICROGRAPHS, PickConfig, Settings, fingerprint, option_of
from gpupick.facility.stopping import deferring_stop
from gpupick.filaments.segments import Segmenting
from gpupick.formats import Micrograph
from gpupick.formats.coordinates.star import quoted
from gpupick.formats.folders import absolute
from gpupick.formats.output import FullDiskError
from gpupick.formats.store import JOINED_CS, SPECIES_NOTE, Store
from gpupick.formats.store.entries import Entry, Scan, stamp_of
from gpupick.formats.store.records import EARLIER_PICKS
from gpupick.imaging.mask_files import MaskFiles
from gpupick.particles.model import Model
from gpupick.progress import Progress, silent

MAX_SCALES_SHOWN = 5

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Shard:
    """One of `count` parts. Number `count` is number 0, so job arrays may start at either."""

    number: int = 0
    count: int = 1

    def holds(self, micrograph: Micrograph) -> bool:
        """Decide by the name, so shards agree even if files arrive between their starts."""
        key = hashlib.blake2b(os.fsencode(micrograph.name), digest_size=8).digest()
        return (int.from_bytes(key) - self.number) % self.count == 0


class Run:
    """Call `expect` and `prepare`; then `pick`, once or as files arrive; then `close`.

    `entries` holds the results of the micrographs that were given, by name.
    """

    def __init__(self, job: Job, progress: Progress = silent, is_quiet: bool = False) -> None:
        quoted(str(job.out))
        self.job, self.store, self.progress = job, Store(job.out), progress
        if self.store.read_json(SPECIES_NOTE, {}):
            raise self.store.without_results()
        self._request, self._dispatcher = Request(self.store, job), Dispatcher(job.compute)
        self.retraining = Retraining(self.store, self._training_backend, progress)
        if not is_quiet:
            self._request.report_kept()
        self.settings = self._request.settings()
        self._request.check_kind(self.settings, self._model_without_training())
        self.store.require_own_lists(with_cs=self.settings.format == "cs")
        self.model: Model | None = None
        self.entries: dict[str, Entry] = {}
        self.done: Counter[Need] = Counter()
        self._given: dict[str, Micrograph] = {}  # by location
        self._uncommitted: dict[str, Written] = {}
        self._usage_errors: list[str] = []
        self._new_remarks: list[bool] = []
        self._logged_scales: set[str] = set()
        self.key = ""  # of the settings, the model and the marks
        self._is_kept = self._has_dropped_cs = False

    def _model_without_training(self) -> Model | None:
        settings, own = self.settings, OwnModel(self.store)
        if settings.model:
            if self.job.changes.get("seed"):
                raise UsageError("--seed has no effect, as --model needs no training; leave it out")
            return self._request.model_at(settings.model)
        own.load()  # refuses a model.npz that this folder did not train
        if (
            self.job.changes.get("seed")
            and own.is_supervised
            and not self.job.training.has_examples
        ):
            raise UsageError(
                f"--seed has no effect, as {own.path} is kept until a run gives new labels; "
                "leave it out"
            )
        return own.reusable(settings, self.job.training, is_partial=False)

    def _training_backend(self) -> Backend:
        from gpupick.particles.training.options import core_seconds

        options = self.settings.training_options() | self.job.training.options
        return self._dispatcher.backend_for(core_seconds(options))

    def close(self) -> None:
        self._dispatcher.close()
        is_missing = not (self.store.path / JOINED_CS).exists()
        if (
            is_missing
            and (self.done.total() or self._has_dropped_cs)
            and Settings.kept_in(self.store).format == "cs"
        ):
            self.store.write_joined_cs()

    def expect(self, found: Sequence[Micrograph]) -> Sequence[Micrograph]:
        """Name the whole data set, of which `pick` may get a part. Other entries leave the totals.

        Return it without the user's mask files, which a folder search mistakes for micrographs.
        """
        if self.settings.mask:
            found = MaskFiles(self.settings.mask).micrographs_among(found)
        self._given = {absolute(micrograph.path): micrograph for micrograph in found}
        self.entries = {name: e for name, e in self.entries.items() if e.location in self._given}
        return found

    def prepare(self, micrographs: Sequence[Micrograph], training: Training | None = None) -> None:
        """Take the given model, or the folder's own, which is trained on these if there is none."""
        if self.settings.mask:
            MaskFiles(self.settings.mask).warn_if_none_fits(micrographs)
        if self.job.changes.get("marks"):
            self._check_marks(self.job.changes["marks"])
        if not self.settings.model:
            with self.store.locked("model"):  # the first shard trains, and the others wait
                _, is_new = OwnModel(self.store).updated(
                    self._request.settings(),
                    training or self.job.training,
                    micrographs,
                    self._training_backend,
                    self.progress,
                )
                if is_new:
                    self._request.keep()
        self.follow_folder()

    def _check_marks(self, folder: str) -> None:
        is_new = folder != Settings.kept_in(self.store).marks
        read_marks(Path(folder), list(self._given.values()), must_fit=is_new)

    def follow_folder(self) -> bool:
        """Reload the folder's settings, model and marks. Return whether any has changed."""
        before = self.key
        self.settings, self._config, self.key = self._current()
        self.model = self._config.model
        self._request.check_kind(self.settings, self.model)
        self._is_kept &= self.key == before
        return self.key != before

    def _current(self) -> tuple[Settings, PickConfig, str]:
        """Return settings, config and a key. Equal keys mean equal files, even after a move."""
        settings = self._request.settings()
        model = self._request.model_at(settings.model) if settings.model else None
        if not (model := model or OwnModel(self.store).load() or self.model):
            raise InputError(f"{OwnModel(self.store).path}: was deleted; run again to train")
        config = PickConfig.of(settings, model, self._request.model_at)
        model.check_picking(settings.stride, Segmenting())
        marks = settings.marks and marks_digest(Path(settings.marks))
        others = dict.fromkeys(
            (*OF_MICROGRAPHS, "model", "exclude", "species", "marks", "overlay", "seed")
        )
        return settings, config, fingerprint(vars(settings) | others, *config[1:], marks)

    def pick(self, micrographs: Sequence[Micrograph]) -> None:
        """Bring their outputs and the lists up to date. A bad file ends up as an entry's error."""
        self.retraining.before_picking(self.settings, self._given)
        self.follow_folder()
        while True:
            self._new_remarks.clear()
            claimed = self.store.claim(micrographs, self._given)
            self._work_on(
                (m if m.name == e.name else replace(m, name=e.name), e) for m, e in claimed
            )
            if not self._is_kept:
                return
            self.retraining.after_picking(self.settings, self._given, self._new_remarks)
            if not self.follow_folder():  # else the model or the settings have changed meanwhile
                break
        self._catch_up()
        keep_acquisitions(self.store, self.job.inputs, self.entries.values())
        if Curation.kept_in(self.store):
            apply_curation(self.store)

    def write_lists(self) -> None:
        if self._usage_errors and self.done.total():
            *more, last = self._usage_errors
            _log.error("%s%s", last, f" (and {len(more)} more like it)" if more else "")
            self._usage_errors.clear()
        written = self._uncommitted.values()
        if n_set_aside := sum(one.has_set_aside for one in written):
            _log.warning(
                "%d micrographs were replaced by others of the same name; their picks are in %s",
                *(n_set_aside, self.store.path / EARLIER_PICKS),
            )
        with deferring_stop():
            outranked = self.store.commit(
                [one.entry for one in written],
                self._given,
                [one.entry.name for one in written if one.has_stale_files],
                has_failed=bool(written) and not self.done.total(),
            )
            self._uncommitted = {}
            for entry in filter(None, (self.entries.pop(name, None) for name in outranked)):
                _log.info("%s: is left out, as a better copy of it is listed", entry.listed_name)

    @property
    def usage_error(self) -> UsageError | None:
        """The usage error that kept every micrograph from being picked, if any."""
        is_fatal = self._usage_errors and not self.done.total()
        return UsageError(self._usage_errors[-1]) if is_fatal else None

    @property
    def failed(self) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.error]

    def _keep(self) -> None:
        """The run has a first result, so its settings become the folder's."""
        assert self.model is not None
        before = Settings.kept_in(self.store)
        self._request.keep()
        is_latest = self._current()[2] == self.key  # false if another run has changed them since
        with self.store.editing_state() as state:
            if is_latest and state.settings_key != self.key:
                # A folder of an earlier format has no key, and is not picked again for that alone.
                is_alike = not state.settings_key and self.settings in (
                    before,
                    replace(before, model=self.settings.model),
                )
                state.is_uniform &= is_alike or state.traces_filaments is None
                state.settings_key = self.key
            state.traces_filaments = self.model.traces_filaments
        self._is_kept = True

    def _catch_up(self) -> None:
        """Apply the settings to the folder's other micrographs, unless another run is doing so."""
        state = self.store.read_state()
        if state.is_uniform or state.settings_key != self.key:
            return
        with suppress(BlockingIOError), self.store.locked("catching up", wait=False):
            behind = [entry for entry in self.store.listed() if entry.settings_key != self.key]
            # Other shards update their own part, unless this run has replaced the model.
            own = (
                {e.location for e in self.entries.values()} if self.retraining.news else self._given
            )
            if others := [entry for entry in behind if entry.location not in own]:
                _log.info("Bringing the folder's %d other micrographs up to date too", len(others))
                self._work_on([(self.store.micrograph(entry), entry) for entry in others], False)
            with self.store.editing_state() as state:
                keys = {entry.settings_key for entry in self.store.listed()}
                state.is_uniform = keys <= {state.settings_key}

    def _work_on(self, claimed: Iterable[tuple[Micrograph, Entry]], are_given: bool = True) -> None:
        batches: dict[str, Settings] = {}
        by_settings: dict[Settings, list[Micrograph]] = defaultdict(list)
        for micrograph, entry in claimed:
            if (own := repr(entry.own_settings)) not in batches:
                batches[own] = self._request.for_batch(self.settings, entry.own_settings, are_given)
            by_settings[batches[own]].append(micrograph)
        self._are_given, self._not_updated = are_given, list[Entry]()
        try:
            for settings, micrographs in by_settings.items():
                self._pick_batch(settings, micrographs)
        except BaseException:
            with suppress(GpupickError):  # the first fault is the one to report
                self.write_lists()
            raise
        self.write_lists()
        if self._not_updated:
            _log.warning(
                "%d micrographs keep the picks of earlier settings or an earlier model, as they "
                "could not be picked again: %s",
                *(len(self._not_updated), self._not_updated[0].error),
            )
            outdated = {"settings_key": self.key, "is_outdated": True}
            self.store.amend(dict.fromkeys((entry.name for entry in self._not_updated), outdated))

    def _pick_batch(self, settings: Settings, micrographs: Sequence[Micrograph]) -> None:
        tasks: dict[Need, list[Task]] = {Need.SELECTING: [], Need.SCANNING: []}
        self._own_settings = settings.of_micrographs(self.store)
        if self._are_given and (own := settings.differences_from(self.settings)):
            first, options = micrographs[0].listed_name, " and ".join(map(option_of, own))
            _log.info(
                "%d micrographs, such as %s, keep their own %s", len(micrographs), first, options
            )
        try:
            outputs = Outputs(self.store, self._config._replace(settings=settings))
        except InputError as error:
            gone = InputError(f"their mask is gone ({error}); give --mask again, or --reset mask")
            for micrograph in micrographs:
                self._note(Task(micrograph, None), gone, Need.SCANNING)
            return
        marks = self._marks_of(micrographs)
        for i, micrograph in enumerate(micrographs):
            self.progress("Checking for finished work", i / len(micrographs))
            stamp, marked = stamp_of(micrograph.path), marks.get(absolute(micrograph.path))
            task = Task(micrograph, stamp, marked, may_be_archived=not self._are_given)
            try:
                quoted(micrograph.listed_name)  # the list must be able to hold it
                if need := self._unless_done(outputs, task, Need.NOTHING):
                    tasks[need].append(task)
            except InputError as error:
                self._note(task, error, Need.SCANNING)
        if any(tasks.values()):
            self._has_dropped_cs = True
            self.store.drop_joined_cs()
        if selecting := tasks[Need.SELECTING]:
            results = outputs.from_stored_peaks(selecting, self.job.compute.threads)
            self._collect(outputs, selecting, results, Need.SELECTING)
        if scanning := tasks[Need.SCANNING]:
            self._collect(
                outputs, scanning, self._dispatcher.pick(outputs, scanning), Need.SCANNING
            )

    def _marks_of(self, micrographs: Sequence[Micrograph]) -> dict[str, Marked]:
        if not self.settings.marks:
            return {}
        listed = list(self._given.values()) if self._are_given else micrographs
        marks = read_marks(Path(self.settings.marks), listed, must_fit=False)
        if any(one.are_lines != self._config.model.traces_filaments for one in marks.values()):
            raise UsageError("the marks and the model mix particles and filaments; leave one out")
        return marks

    def _unless_done(self, outputs: Outputs, task: Task, counted_as: Need) -> Need | None:
        """Return what a task needs, or record its result if it is up to date."""
        record = self.store.records.read(task.micrograph.name)
        if (need := outputs.need(task, record)) is not Need.NOTHING or not record:
            return need
        self._note(task, Written(record.entry.without_mask()), counted_as)
        return None

    def _collect(self, outputs: Outputs, tasks: list[Task], results: Results, need: Need) -> None:
        waiting = dict(enumerate(tasks))
        try:
            with closing(results):
                for place, result in results:
                    self._note(waiting.pop(place), result, need)
                    self.progress("Picking", 1 - len(waiting) / len(tasks))
        except BaseException:
            self._dispatcher.close()
            for task in list(waiting.values())[: self._dispatcher.n_unreported]:
                self._unless_done(outputs, task, need)
            raise

    def _note(self, task: Task, result: Result, need: Need) -> None:
        if isinstance(result, GpupickError):
            self._fail(task, result)
            return
        if not self._is_kept:
            self._keep()
        entry = result.entry._replace(settings_key=self.key, own_settings=self._own_settings)
        self._uncommitted[entry.name] = result._replace(entry=entry)
        if self._are_given:
            self._log_scale(task.micrograph, entry.scan)
            self.done[need] += 1
            self._new_remarks += [bool(entry.scan.remark)] * (need is Need.SCANNING)
            self.entries[entry.name] = entry

    def _fail(self, task: Task, error: GpupickError) -> None:
        micrograph, text = task.micrograph, as_options(str(error))
        entry = Entry(
            micrograph.name, micrograph.listed_name, absolute(micrograph.path), error=text
        )
        if not self._are_given:
            self._not_updated.append(entry)
        else:
            self.entries[entry.name] = entry = entry._replace(
                stamp=task.stamp or entry.stamp, own_settings=self._own_settings
            )
            self._uncommitted[entry.name] = Written(entry)
        if isinstance(error, FullDiskError):
            raise error
        if self._are_given and isinstance(error, UsageError):  # likely true of every file
            self._usage_errors.append(str(error))
        elif self._are_given:
            _log.error("%s", error)

    def _log_scale(self, micrograph: Micrograph, scan: Scan) -> None:
        """Log its pixel size and diameter, with any warnings, the first time that they occur."""
        if scan.scale_text in self._logged_scales or len(self._logged_scales) >= MAX_SCALES_SHOWN:
            return
        self._logged_scales.add(scan.scale_text)
        _log.info("%s", scan.scale_text)
        model = self._config.model
        if warning := model.units_warning(scan.pixel_size_angstrom):
            _log.warning("%s: %s", micrograph.listed_name, warning)
        selection = self.settings.selection(model, micrograph.listed_name, scan)
        if (
            2 * (border_px := selection.border_diameters * scan.diameter_px)
            > min(scan.shape_yx) - 1
        ):
            _log.warning(
                "%s: a border of %.0f px leaves no room for picks in its %d x %d pixels; "
                "give a smaller --border",
                *(micrograph.path, border_px, *scan.shape_yx[::-1]),
            )


def pick_all(
    job: Job,
    micrographs: Sequence[Micrograph],
    shard: Shard | None = None,
    progress: Progress = silent,
) -> Run:
    """Pick a list, or one shard of it. Every shard would train on the whole list."""
    with closing(Run(job, progress)) as run:
        micrographs = run.expect(micrographs)
        run.prepare(micrographs)
        run.pick(list(filter(shard.holds, micrographs)) if shard else micrographs)
    if run.usage_error:
        raise run.usage_error
    return run
