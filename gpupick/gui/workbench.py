"""Everything that the page can ask or do, apart from how it is carried over HTTP."""

import logging
import shlex
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpupick.engine.model_file import require_replaceable
from gpupick.errors import GpupickError, InputError, UsageError, as_options
from gpupick.facility.job import Job
from gpupick.facility.marked import Marked
from gpupick.facility.outputs import selection_of
from gpupick.facility.own_model import MODEL
from gpupick.facility.run import pick_all
from gpupick.facility.scanning import LocalScanner
from gpupick.facility.settings import (
    OF_MICROGRAPHS,
    Changes,
    Recipe,
    Settings,
    as_words,
    fingerprint,
    set_pending,
)
from gpupick.formats import Micrograph, Picks
from gpupick.formats.filaments import are_filaments, each_filament
from gpupick.formats.folders import absolute
from gpupick.formats.store import Store
from gpupick.formats.store.entries import Scan, stamp_of
from gpupick.gui.background import Revision, Task
from gpupick.gui.classes import ClassSample, sample_classes
from gpupick.gui.learning import Learned, Lesson, ModelKeeper
from gpupick.gui.marking import KINDS, MISTAKES, PAINT, PARTICLES, ByKind, Layer, Marking
from gpupick.gui.opening import Setup, take_arguments
from gpupick.gui.painting import Stroke
from gpupick.gui.pictures import Picture, mask_url, picture_of
from gpupick.imaging.image import Image, open_micrograph
from gpupick.imaging.mask_files import PAINTED, MaskFiles, mask_stamps
from gpupick.imaging.scale import border_distance_px
from gpupick.length import Length
from gpupick.particles.selection import Selection
from gpupick.particles.training.options import TrainingOptions
from gpupick.progress import Progress

LEAST_THRESHOLD = 0.01  # below it lie most peaks, and no particles

Json = dict[str, Any]

_log = logging.getLogger(__name__)


class Workbench:
    """Any thread may call any method. None waits for a training."""

    def __init__(self, setup: Setup) -> None:
        self.revision, self._turn = Revision(), threading.RLock()
        self._store = store = Store(setup.out)
        self._painted_folder = absolute(setup.out / PAINTED)
        require_replaceable(setup.out / MODEL)
        with ExitStack() as ownership:
            try:
                ownership.enter_context(store.locked("gui", wait=False))
            except BlockingIOError:
                raise InputError(
                    f"{setup.out}: another gpupick gui is working here; use its page, or stop it"
                ) from None
            self.setup = setup = self._without_masks(setup)
            self._marking = Marking(setup.out, setup.micrographs)
            self.traces_filaments, labels = take_arguments(setup, store, self._marking)
            self._keeper = ModelKeeper(store, setup.micrographs, setup.machines, labels)
            self._ownership = ownership.pop_all()
        self._last_scanned: tuple[object, tuple[Scan, Picks]] | None = None
        self._list_key = fingerprint([micrograph.name for micrograph in setup.micrographs])
        self._faults: dict[int, str] = {}
        self._n_strokes: Counter[int] = Counter()
        self._training: Task[None] = Task(self.revision)
        self._picking: Task[Json] = Task(self.revision)
        self._classifying: Task[ClassSample] = Task(self.revision)
        self._classified: tuple[int, float | None] | None = None  # generation and threshold
        self._has_shown = threading.Event()
        self._retrain()

    def _without_masks(self, setup: Setup) -> Setup:
        """Masks are no micrographs. A kept one that is gone is dropped, with a warning."""
        kept = Settings.pending_in(self._store).mask
        for path in (path for path in kept if not Path(path).exists()):
            _log.warning("%s: masked the last picking, but is gone; give --mask if it moved", path)
        masks = setup.changes.get("mask") or tuple(path for path in kept if Path(path).exists())
        listed = setup.micrographs
        if given := [path for path in masks if path != self._painted_folder]:
            listed = MaskFiles(given).micrographs_among(listed)
            MaskFiles(given).warn_if_none_fits(listed)
        return replace(setup, micrographs=listed, changes={**setup.changes, "mask": masks})

    def close(self) -> None:
        self._has_shown.set()
        tasks = self._picking, self._classifying, self._training
        for task in tasks:
            task.stop()
        for task in tasks:
            task.wait()
        self._ownership.close()

    # Looking

    def state(self) -> Json:
        """Return what concerns the whole data set."""
        with self._turn:
            # In this order, no task is seen to have ended before its result is there.
            revision, training = self.revision.number, self._training.state()
            classifying, sample = self._classifying.state(), self._classifying.result
            settings, learned = self._settings, self._keeper.latest
            generation, threshold = learned.generation if learned else 0, settings.threshold
            is_current = not training["busy"] and self._classified == (generation, threshold)
            return {
                "revision": revision,
                "marks": self._marking.state(),
                "threshold": threshold,
                "diameter": settings.size._asdict() if any(settings.size) else None,
                "generation": generation,
                "peaksKey": self._peaks_key,
                "training": training,
                "classes": classifying
                | {"id": sample and sample.id, "isCurrent": bool(sample) and is_current},
                "picking": self._picking.state() | {"result": self._picking.result},
                "areFilesCurrent": self._are_files_current(training["busy"] or training["error"]),
                "command": self.command(),
            }

    def listing(self) -> Json:
        """Return every micrograph's name, and what the last run over all of them found."""
        entries = {entry.name: entry for entry in self._store.entries()}
        found = {i: e for i, m in enumerate(self.setup.micrographs) if (e := entries.get(m.name))}
        errors = {i: entry.error for i, entry in found.items() if entry.error}
        return {
            "names": [micrograph.name for micrograph in self.setup.micrographs],
            "picks": {i: entry.n_picks for i, entry in found.items() if entry.is_listed},
            "errors": errors | self._faults,
        }

    def header(self, number: int) -> Json:
        with self._noting_fault(number):
            source = self._opened(number)
        height, width = source.shape_yx
        return {"width": width, "height": height, "pixelSize": source.pixel_size_angstrom}

    def picture(self, number: int, detail_px: float) -> Picture:
        with self._noting_fault(number):
            picture = picture_of(self._opened(number), detail_px)
        self._faults.pop(number, None)
        self._has_shown.set()
        return picture

    @contextmanager
    def _noting_fault(self, number: int) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self._faults[number] = as_options(str(error))
            raise

    def marks(self, number: int) -> Json:
        self._micrograph(number)
        with self._turn:
            return {
                "changes": self._marking.n_changes,
                "paint": mask_url(self._marking.painted.covered(number)),
                **{kind: self._marking.of(kind, number) for kind in KINDS},
            }

    def peaks(self, number: int) -> Json | None:
        """Return what some threshold would pick, or None while there is no model."""
        with self._turn:
            key, learned = {"key": self._peaks_key}, self._keeper.latest
            marked, chosen = self._marking.on(number), self._settings.threshold
        least = LEAST_THRESHOLD if chosen is None else min(chosen, LEAST_THRESHOLD)
        micrograph = self._micrograph(number)
        stamp = stamp_of(micrograph.path)
        if self._shows_stored_picks or learned is None:
            record, peaks = self._store.records.read_with_peaks(micrograph.name)
            if record and record.scan_key and record.entry.is_of(micrograph.path, stamp):
                selection, scan = selection_of(record), record.entry.scan
                return key | _described(peaks, marked, selection, scan, least)
        if learned is None:
            return None
        scan, peaks = self._scanned(learned, number, (stamp, self._n_strokes[number]))
        selection = self._selection(learned, number, scan, threshold=None)
        return key | _described(peaks, marked, selection, scan, least)

    @property
    def _peaks_key(self) -> str:
        """It changes whenever the picks that are shown may."""
        learned, shows_stored = self._keeper.latest, self._shows_stored_picks
        return f"{learned and learned.generation} {self._marking.n_changes} {shows_stored}"

    def _scanned(self, learned: Learned, number: int, version: object) -> tuple[Scan, Picks]:
        """The last is kept, so that a mark changes the picks without a scan."""
        key, last = (learned.generation, number, version), self._last_scanned
        if last and last[0] == key:
            return last[1]
        ((_, outcome),) = self._scanner(learned).scan([self.setup.micrographs[number]])
        if isinstance(outcome, GpupickError):
            raise outcome
        self._last_scanned = key, outcome
        return outcome

    # Correcting

    def mark(self, number: int, added: ByKind, removed: ByKind) -> None:
        source = self._opened(number)
        for mark in (mark for marks in added.values() for mark in marks):
            if (len(mark) > 1) != self.traces_filaments:
                raise UsageError("a particle is marked by one point, and a filament by several")
            if (border_distance_px(np.array(mark, np.float64), source.shape_yx) < 0).any():
                raise UsageError(f"{source.title}: the mark at {mark} lies outside it")
        with self._turn:
            self._after(self._marking.edit(number, added, removed))

    def paint(self, number: int, stroke: Stroke) -> None:
        shape_yx = self._opened(number).shape_yx
        with self._turn:
            self._after(self._marking.paint(number, stroke, shape_yx))

    def undo(self) -> list[int]:
        """Return the micrographs that it changed."""
        with self._turn:
            return self._after(self._marking.undo())

    def redo(self) -> list[int]:
        with self._turn:
            return self._after(self._marking.redo())

    def set_threshold(self, threshold: float | None) -> None:
        """None stands for the model's own."""
        set_pending(self._store, {"threshold": threshold})
        self.revision.advance()

    def set_diameter(self, diameter: Length | None) -> None:
        """None stands for the first model's, or else one that is found."""
        with self._turn:
            changes = {"filament_width" if self.traces_filaments else "diameter": diameter}
            self._options(self._settings.changed(changes))  # this checks it
            set_pending(self._store, changes)
            self._note(shows_stored_picks=False)
            self._retrain()

    # Classes

    def classify(self) -> None:
        if self.traces_filaments:
            raise UsageError("the page has no classes of filaments; run gpupick classes")
        self._classifying.start_if_idle(self._classify)

    def classes(self) -> Json | None:
        sample = self._classifying.result
        return {"id": sample.id, "classes": sample.described()} if sample else None

    def choose_classes(self, sample_id: str, kept: set[int], rejected: set[int]) -> None:
        """Mark the members of some classes as particles, and of others as mistakes."""
        if not (sample := self._classifying.result) or sample.id != sample_id:
            raise UsageError("the picks have been classified again; choose among the new classes")
        with self._turn:
            chosen = {PARTICLES: kept, MISTAKES: rejected - kept}
            marks = {kind: sample.new_marks(chosen[kind], self._marking) for kind in KINDS}
            self._after(self._marking.add_all(marks))

    def _classify(self, progress: Progress) -> ClassSample:
        learned, threshold = self._current_model(progress), self._settings.threshold
        self._classified = learned.generation, threshold

        def select(number: int, scan: Scan, peaks: Picks) -> Picks:
            peaks = self._marking.on(number).apply(peaks, scan)
            selection = self._selection(learned, number, scan, threshold)
            return selection.apply(peaks, scan.shape_yx, scan.diameter_px)

        scanner, micrographs = self._scanner(learned), self.setup.micrographs
        return sample_classes(scanner, select, micrographs, learned.backend, progress)

    # Picking everything

    def pick_all(self) -> None:
        self._picking.start_if_idle(self._pick_all)

    def stop_picking(self) -> None:
        self._picking.stop()

    def _pick_all(self, progress: Progress) -> Json:
        learned = self._current_model(progress)
        self._note(shows_stored_picks=False, picked_with=None)
        machines, changes = replace(self.setup.machines, backend=learned.backend), self._changes()
        run = pick_all(
            Job(self.setup.out, changes, machines=machines, inputs=tuple(self.setup.inputs)),
            self.setup.micrographs,
            None,
            progress,
        )
        self._note(picked_with=self._files_key(learned, changes))
        return {
            "picks": sum(entry.n_picks for entry in run.entries.values()),
            "micrographs": len(run.entries) - len(run.failed),
            "failed": len(run.failed),
        }

    def _files_key(self, learned: Learned, changes: Changes) -> str:
        settings = Settings.kept_in(self._store).changed(changes)
        return fingerprint(
            learned.key, settings, self._list_key, self._store.read_state().settings_key
        )

    def _are_files_current(self, is_model_behind: bool) -> bool:
        """Return whether the coordinate files hold the picks that the page shows."""
        state, learned = self._store.read_state(), self._keeper.latest
        if self._shows_stored_picks:
            return "threshold" not in state.pending and state.traces_filaments is not None
        if is_model_behind or not learned:
            return False
        return state.gui.get("picked_with") == self._files_key(learned, self._changes())

    def _current_model(self, progress: Progress) -> Learned:
        """Wait until the model has learned every mark."""
        while not self._training.wait(0.1):
            progress("Waiting for the model", 0.0)
        if (error := self._training.state()["error"]) or not self._keeper.latest:
            raise InputError(f"there is no model of the present marks; {error}")
        return self._keeper.latest

    def command(self) -> str:
        """Return the call of `pick` that does what `pick_all` would."""
        words = as_words(self._changes())
        out = "--out", str(self.setup.out)
        return shlex.join(["gpupick", "pick", *self.setup.inputs, *words[:2], *out, *words[2:]])

    def _changes(self) -> Changes:
        """Return every setting that the page shows, whatever the folder has kept.

        Each batch keeps its own mask and pixel size, unless the GUI was given others.
        """
        kept, shown = Settings.kept_in(self._store), self._settings
        has_work = self._marking.painted.has_any() or any(map(self._marking.all_of, KINDS))
        shown = replace(
            shown,
            model=absolute(self.setup.out / MODEL),
            marks=absolute(self.setup.out) if has_work else shown.marks,
        )
        usual = Settings(**{name: getattr(kept, name) for name in OF_MICROGRAPHS})
        changes = shown.differences_from(usual) | shown.differences_from(kept)
        return {name: value for name, value in changes.items() if name != "seed"}

    def _scanner(self, learned: Learned) -> LocalScanner:
        options, settings = learned.options, self._settings
        size = Length(options.diameter_angstrom, options.diameter_px)
        settings = settings.changed({"diameter": size, "mask": self._masks})
        return LocalScanner(Recipe.of(settings, learned.model), learned.backend)

    def _selection(
        self, learned: Learned, number: int, scan: Scan, threshold: float | None
    ) -> Selection:
        name = str(self.setup.micrographs[number].path)
        return replace(self._settings, threshold=threshold).selection(learned.model, name, scan)

    @property
    def _settings(self) -> Settings:
        return Settings.pending_in(self._store)

    @property
    def given_masks(self) -> list[str]:
        return [path for path in self._settings.mask if path != self._painted_folder]

    @property
    def _masks(self) -> tuple[str, ...]:
        return *self.given_masks, self._painted_folder

    @property
    def _shows_stored_picks(self) -> bool:
        return self._store.read_state().gui.get("shows_stored_picks", True)

    def _note(self, **notes: Any) -> None:
        with self._store.editing_state() as state:
            state.gui |= notes

    # Keeping the model in step

    def _after(self, changed: list[Layer]) -> list[int]:
        if changed:
            self._n_strokes.update(layer.number for layer in changed if layer.kind == PAINT)
            self._note(shows_stored_picks=False)
            self._retrain()
        return sorted({layer.number for layer in changed})

    def _retrain(self) -> None:
        marking = self._marking
        lesson = Lesson(
            self._options(self._settings),
            marking.all_of(PARTICLES),
            marking.all_of(MISTAKES),
            dict(self._n_strokes),
            mask_stamps(self._masks),
        )

        def learn(progress: Progress) -> None:
            # A first training holds the interpreter while it loads, which would delay the page.
            self._has_shown.wait(self.setup.head_start_s)
            self._has_shown.set()
            self._keeper.learn(lesson, progress)

        self._training.start(learn)

    def _options(self, settings: Settings) -> TrainingOptions:
        if self.traces_filaments and not any(settings.size):
            raise UsageError("filaments need a width")
        size = {"filament_width": settings.size} if self.traces_filaments else {}
        options = settings.changed(size | {"mask": self._masks}).training_options()
        return TrainingOptions(**options, **self.setup.training)

    def _micrograph(self, number: int) -> Micrograph:
        if number not in range(len(self.setup.micrographs)):
            raise UsageError(f"there is no micrograph number {number}")
        return self.setup.micrographs[number]

    def _opened(self, number: int) -> Image:
        return open_micrograph(self._micrograph(number), self._settings.pixel_size)


def _described(
    peaks: Picks, marked: Marked, selection: Selection, scan: Scan, least: float
) -> Json:
    lenient = replace(selection, threshold=min(least, selection.threshold))
    peaks = lenient.apply(marked.apply(peaks, scan), scan.shape_yx, scan.diameter_px)
    if are_filaments(peaks):
        found = [(own.xy.round(1).tolist(), own.score[0]) for own in each_filament(peaks)]
    else:
        found = list(zip(peaks.xy[:, None].round(1).tolist(), peaks.score, strict=True))
    return {
        "candidates": [{"points": points, "score": score} for points, score in found],
        "threshold": selection.threshold,
        "diameter": scan.diameter_px,
        "remark": as_options(scan.remark),
        "mask": mask_url(scan.mask),
    }
