"""Everything that the page can ask or do, apart from how it is carried over HTTP."""

import shlex
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from gpupick.errors import GpupickError, InputError, UsageError, as_options
from gpupick.facility.classifying import is_output_folder
from gpupick.facility.last_call import Call
from gpupick.facility.marked import Marked, by_name
from gpupick.facility.records import Records, Scan, stamp_of
from gpupick.facility.run import pick_all
from gpupick.facility.scanning import LocalScanner
from gpupick.facility.settings import Distance, fingerprint
from gpupick.facility.summary import read_rows
from gpupick.formats import Micrograph, Picks
from gpupick.formats.filaments import are_filaments, each_filament
from gpupick.formats.folders import absolute
from gpupick.gui.background import Revision, Task
from gpupick.gui.classes import ClassSample, sample_classes
from gpupick.gui.folder import WorkFolder
from gpupick.gui.learning import Learned, Lesson, ModelKeeper
from gpupick.gui.marking import KINDS, MISTAKES, PAINT, PARTICLES, ByKind, Layer, Marking
from gpupick.gui.painting import Stroke
from gpupick.gui.pictures import Picture, mask_url, picture_of
from gpupick.gui.setup import Setup, completed, earlier_call, take_up
from gpupick.imaging.image import Image, open_micrograph
from gpupick.imaging.mask_files import as_text, each_of
from gpupick.imaging.scale import border_distance_px
from gpupick.particles.selection import Selection
from gpupick.particles.training.options import TrainingOptions
from gpupick.progress import Progress

LEAST_THRESHOLD = 0.01  # below it lie most peaks, and no particles

Json = dict[str, Any]


class Workbench:
    """Any thread may call any method. None waits for a training."""

    def __init__(self, setup: Setup) -> None:
        self.revision, self._turn = Revision(), threading.RLock()
        self._folder = folder = WorkFolder(setup.out)
        try:
            earlier = earlier_call(folder)
            self.setup = setup = completed(setup, earlier.scan)
            self._marking = Marking(setup.out, setup.micrographs)
            labels = take_up(setup, folder, self._marking, earlier)
            self._keeper = ModelKeeper(folder, setup.micrographs, setup.machines, labels)
        except BaseException:
            folder.close()
            raise
        self.traces_filaments: bool = folder.notes["traces_filaments"]
        is_alike = earlier.traces_filaments == self.traces_filaments
        self._earlier = earlier if is_alike else Call(self.traces_filaments)
        self._mask_stamps = [stamp_of(path) for path in each_of(setup.options.mask)]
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

    def close(self) -> None:
        self._has_shown.set()
        tasks = self._picking, self._classifying, self._training
        for task in tasks:
            task.stop()
        for task in tasks:
            task.wait()
        self._folder.close()

    # Looking

    def state(self) -> Json:
        """Return what concerns the whole data set."""
        with self._turn:
            # In this order, no task is seen to have ended before its result is there.
            revision, training = self.revision.number, self._training.state()
            classifying, sample = self._classifying.state(), self._classifying.result
            notes, learned = self._folder.notes, self._keeper.latest
            generation, threshold = learned.generation if learned else 0, notes.get("threshold")
            is_current = not training["busy"] and self._classified == (generation, threshold)
            return {
                "revision": revision,
                "marks": self._marking.state(),
                "threshold": threshold,
                "diameter": notes.get("diameter"),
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
        rows = {row.name: row for row in read_rows(self._folder.output) if row.is_shown}
        found = {i: rows[m.name] for i, m in enumerate(self.setup.micrographs) if m.name in rows}
        errors = {i: as_options(row.error) for i, row in found.items() if row.error}
        return {
            "names": [micrograph.name for micrograph in self.setup.micrographs],
            "picks": {i: row.n_picks for i, row in found.items() if not row.error},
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
            marked, chosen = self._marking.on(number), self._folder.notes.get("threshold")
        least = LEAST_THRESHOLD if chosen is None else min(chosen, LEAST_THRESHOLD)
        micrograph = self._micrograph(number)
        stamp = stamp_of(micrograph.path)
        if self._folder.notes.get("shows_stored_picks", True) or learned is None:
            record, peaks = Records(self._folder.output).read_with_peaks(micrograph.name)
            if record and record.scan_key and record.stamp == stamp:
                return key | _described(peaks, marked, record.selection, record.scan, least)
        if learned is None:
            return None
        scan, peaks = self._scanned(learned, number, (stamp, self._n_strokes[number]))
        selection = self._selection(learned, number, scan, threshold=None)
        return key | _described(peaks, marked, selection, scan, least)

    @property
    def _peaks_key(self) -> str:
        """It changes whenever the picks that are shown may."""
        learned, shows_stored = self._keeper.latest, self._folder.notes.get("shows_stored_picks")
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
        self._folder.note(threshold=threshold)
        self.revision.advance()

    def set_diameter(self, diameter: Distance | None) -> None:
        """None stands for the first model's, or else one that is found."""
        with self._turn:
            self._options(diameter)  # this checks it
            self._folder.note(diameter=diameter and vars(diameter), shows_stored_picks=False)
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
        learned, threshold = self._current_model(progress), self._folder.notes.get("threshold")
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
        learned, threshold = self._current_model(progress), self._folder.notes.get("threshold")
        self._folder.note(shows_stored_picks=False, picked_with=None)
        with self._turn:
            marks = by_name(self.setup.micrographs, *map(self._marking.all_of, KINDS))
        job = self._call(learned.options, threshold).job(self.setup.out, learned.model)
        job = replace(job, machines=replace(self.setup.machines, backend=learned.backend))
        run = pick_all(job, self.setup.micrographs, progress=progress, marks=marks)
        self._folder.note(picked_with=self._files_key(learned, threshold))
        return {
            "picks": sum(row.n_picks or 0 for row in run.rows.values()),
            "micrographs": len(run.rows) - len(run.failed),
            "failed": len(run.failed),
        }

    def _files_key(self, learned: Learned, threshold: float | None) -> str:
        words = self._call(learned.options, threshold).words(self._folder.output)
        return fingerprint(learned.key, words, self._list_key)

    def _are_files_current(self, is_model_behind: bool) -> bool:
        """Return whether the coordinate files hold the picks that the page shows."""
        notes, learned = self._folder.notes, self._keeper.latest
        if notes.get("shows_stored_picks", True):
            is_unmoved = notes.get("threshold") == self._earlier.selection.threshold
            return is_unmoved and is_output_folder(self.setup.out)
        if is_model_behind or not learned:
            return False
        return notes.get("picked_with") == self._files_key(learned, notes.get("threshold"))

    def _current_model(self, progress: Progress) -> Learned:
        """Wait until the model has learned every mark."""
        while not self._training.wait(0.1):
            progress("Waiting for the model", 0.0)
        if (error := self._training.state()["error"]) or not self._keeper.latest:
            raise InputError(f"there is no model of the present marks; {error}")
        return self._keeper.latest

    def command(self) -> str:
        """Return the call of `pick` that does what `pick_all` would."""
        out, has_marks = str(self.setup.out), any(map(self._marking.all_of, KINDS))
        call = self._call(self._options(self._diameter), self._folder.notes.get("threshold"))
        words = ["--model", str(self._folder.model_path), "--out", out]
        words += ["--marks", out] * has_marks + call.words(self._folder.output)
        return shlex.join(["gpupick", "pick", *self.setup.inputs, *words])

    def _call(self, options: TrainingOptions, threshold: float | None = None) -> Call:
        """Return the folder's earlier call, with what the page sets."""
        earlier = self._earlier
        scan = replace(
            earlier.scan,
            diameter_angstrom=options.diameter_angstrom,
            diameter_px=options.diameter_px,
            pixel_size_angstrom=options.pixel_size_angstrom,
            mask=options.mask if self._marking.painted.has_any() else self.setup.options.mask,
            auto_mask=options.auto_mask,
        )
        selection = replace(earlier.selection, threshold=threshold)
        return replace(earlier, scan=scan, selection=selection)

    def _scanner(self, learned: Learned) -> LocalScanner:
        return LocalScanner(learned.model, self._call(learned.options).scan, learned.backend)

    def _selection(
        self, learned: Learned, number: int, scan: Scan, threshold: float | None
    ) -> Selection:
        settings = replace(self._earlier.selection, threshold=threshold)
        name = str(self.setup.micrographs[number].path)
        return settings.selection(learned.model, name, scan.pixel_size_angstrom, scan.diameter_px)

    # Keeping the model in step

    def _after(self, changed: list[Layer]) -> list[int]:
        if changed:
            self._n_strokes.update(layer.number for layer in changed if layer.kind == PAINT)
            self._folder.note(shows_stored_picks=False)
            self._retrain()
        return sorted({layer.number for layer in changed})

    def _retrain(self) -> None:
        marking = self._marking
        lesson = Lesson(
            self._options(self._diameter),
            marking.all_of(PARTICLES),
            marking.all_of(MISTAKES),
            dict(self._n_strokes),
            self._mask_stamps + marking.painted.stamps(),
        )

        def learn(progress: Progress) -> None:
            # A first training holds the interpreter while it loads, which would delay the page.
            self._has_shown.wait(self.setup.head_start_s)
            self._has_shown.set()
            self._keeper.learn(lesson, progress)

        self._training.start(learn)

    @property
    def _diameter(self) -> Distance | None:
        return Distance(**chosen) if (chosen := self._folder.notes.get("diameter")) else None

    def _options(self, diameter: Distance | None) -> TrainingOptions:
        angstrom, px = (diameter.angstrom, diameter.px) if diameter else (None, None)
        if self.traces_filaments and not diameter:
            raise UsageError("filaments need a width")
        return replace(
            self.setup.options,
            diameter_angstrom=angstrom,
            diameter_px=px,
            filament_width_angstrom=angstrom if self.traces_filaments else None,
            filament_width_px=px if self.traces_filaments else None,
            mask=as_text(
                [*each_of(self.setup.options.mask), absolute(self._marking.painted.folder)]
            ),
        )

    def _micrograph(self, number: int) -> Micrograph:
        if number not in range(len(self.setup.micrographs)):
            raise UsageError(f"there is no micrograph number {number}")
        return self.setup.micrographs[number]

    def _opened(self, number: int) -> Image:
        return open_micrograph(self._micrograph(number), self.setup.options.pixel_size_angstrom)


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
