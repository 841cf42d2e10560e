"""Everything that the page can ask or do, apart from how it is carried over HTTP."""

import shlex
import threading
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from gpupick.errors import GpupickError, InputError, UsageError, as_options
from gpupick.facility.records import Records, Scan, stamp_of
from gpupick.facility.run import pick_all
from gpupick.facility.settings import (
    Distance,
    Job,
    ScanSettings,
    SelectionSettings,
)
from gpupick.facility.summary import read_rows
from gpupick.formats import Micrograph, Picks
from gpupick.formats.filaments import are_filaments, each_filament
from gpupick.formats.folders import absolute
from gpupick.gui.background import Revision, Task
from gpupick.gui.classes import ClassSample, sample_classes
from gpupick.gui.folder import WorkFolder
from gpupick.gui.learning import Learned, Learner, Lesson
from gpupick.gui.marking import KINDS, MISTAKES, PAINT, PARTICLES, ByKind, Layer, Marking
from gpupick.gui.painting import Stroke
from gpupick.gui.pictures import Picture, mask_url, picture_of
from gpupick.gui.setup import Setup, take_up
from gpupick.imaging.image import Image, open_micrograph
from gpupick.imaging.scale import border_distance_px
from gpupick.particles.picker import Picker, Scanned
from gpupick.particles.selection import Selection
from gpupick.particles.training.options import TrainingOptions
from gpupick.progress import Progress

LEAST_THRESHOLD = 0.01  # below it lie most peaks, and no particles

Json = dict[str, Any]


class Workbench:
    """Any thread may call any method. None waits for a training."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self.revision, self._turn = setup, Revision(), threading.RLock()
        self._folder = folder = WorkFolder(setup.out)
        try:
            self._marking = Marking(setup.out, setup.micrographs)
            labels = take_up(setup, folder, self._marking)
            self._learner = Learner(folder, setup.micrographs, setup.machines, labels)
        except BaseException:
            folder.close()
            raise
        self.traces_filaments: bool = folder.notes["traces_filaments"]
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
            notes, learned = self._folder.notes, self._learner.latest
            generation, threshold = learned.generation if learned else 0, notes.get("threshold")
            is_current = not training["busy"] and self._classified == (generation, threshold)
            return {
                "revision": revision,
                "marks": self._marking.state(),
                "threshold": threshold,
                "diameter": notes.get("diameter"),
                "generation": generation,
                "training": training,
                "classes": classifying
                | {"id": sample and sample.id, "isCurrent": bool(sample) and is_current},
                "picking": self._picking.state() | {"result": self._picking.result},
                "command": self._command(),
            }

    def listing(self) -> Json:
        """Return every micrograph's name, and what the last run over all of them found."""
        rows = {row.name: row for row in read_rows(self._folder.output) if row.is_shown}
        found = {i: rows[m.name] for i, m in enumerate(self.setup.micrographs) if m.name in rows}
        return {
            "names": [micrograph.name for micrograph in self.setup.micrographs],
            "picks": {i: row.n_picks for i, row in found.items() if not row.error},
            "errors": {i: as_options(row.error) for i, row in found.items() if row.error},
        }

    def header(self, number: int) -> Json:
        source = self._opened(number)
        height, width = source.shape_yx
        return {"width": width, "height": height, "pixelSize": source.pixel_size_angstrom}

    def picture(self, number: int, detail_px: float) -> Picture:
        picture = picture_of(self._opened(number), detail_px)
        self._has_shown.set()
        return picture

    def marks(self, number: int) -> Json:
        self._micrograph(number)
        with self._turn:
            return {
                "changes": self._marking.n_changes,
                "paint": mask_url(self._marking.painted.covered(number)),
                **{kind: self._marking.of(kind, number) for kind in KINDS},
            }

    def peaks(self, number: int) -> Json | None:
        """Return every peak that some threshold would pick, or None while there is no model."""
        micrograph, learned = self._micrograph(number), self._learner.latest
        generation = {"generation": learned.generation if learned else 0}
        if self._folder.notes.get("shows_stored_picks", True):
            record, peaks = Records(self._folder.output).read_with_peaks(micrograph.name)
            if record and record.scan_key and record.stamp == stamp_of(micrograph.path):
                return generation | _described(peaks, record.selection, record.scan)
        if learned is None:
            return None
        ((_, scanned),) = self._picker(learned).scan_many([micrograph])
        if isinstance(scanned, GpupickError):
            raise scanned
        return generation | _described(scanned.peaks, Selection(learned.model.threshold), scanned)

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
        picker = self._picker(learned)
        picker.selection = Selection(threshold or learned.model.threshold)
        self._classified = learned.generation, threshold
        return sample_classes(picker, self.setup.micrographs, progress)

    # Picking everything

    def pick_all(self) -> None:
        self._picking.start_if_idle(self._pick_all)

    def stop_picking(self) -> None:
        self._picking.stop()

    def _pick_all(self, progress: Progress) -> Json:
        learned, threshold = self._current_model(progress), self._folder.notes.get("threshold")
        self._folder.note(shows_stored_picks=False)
        job = Job(
            self.setup.out,
            learned.model,
            self._scan_settings(learned.options),
            SelectionSettings(threshold),
            machines=replace(self.setup.machines, backend=learned.backend),
        )
        run = pick_all(job, self.setup.micrographs, progress=progress)
        return {
            "picks": sum(row.n_picks or 0 for row in run.rows.values()),
            "micrographs": len(run.rows) - len(run.failed),
            "failed": len(run.failed),
            "generation": learned.generation,
            "threshold": threshold,
        }

    def _current_model(self, progress: Progress) -> Learned:
        """Wait until the model has learned every mark."""
        while not self._training.wait(0.1):
            progress("Waiting for the model", 0.0)
        if (error := self._training.state()["error"]) or not self._learner.latest:
            raise InputError(f"there is no model of the present marks; {error}")
        return self._learner.latest

    def _command(self) -> str:
        """Return the call of `pick` that does what `pick_all` would."""
        scan = self._scan_settings(self._options(self._diameter))
        angstrom, px = scan.diameter_angstrom, scan.diameter_px
        values = {
            "--model": self._folder.model_path,
            "--out": self.setup.out,
            "--filament-width" if self.traces_filaments else "--diameter": f"{angstrom:.10g}A"
            if angstrom
            else px and f"{px:.10g}px",
            "--pixel-size": scan.pixel_size_angstrom,
            "--threshold": self._folder.notes.get("threshold"),
            "--mask": scan.mask and self._marking.painted.folder,
        }
        words = [str(word) for pair in values.items() if pair[1] is not None for word in pair]
        words += [] if scan.auto_mask else ["--no-auto-mask"]
        return shlex.join(["gpupick", "pick", *self.setup.inputs, *words])

    def _picker(self, learned: Learned) -> Picker:
        return self._scan_settings(learned.options).picker(learned.model, learned.backend)

    def _scan_settings(self, options: TrainingOptions) -> ScanSettings:
        return ScanSettings(
            diameter_angstrom=options.diameter_angstrom,
            diameter_px=options.diameter_px,
            pixel_size_angstrom=options.pixel_size_angstrom,
            mask=options.mask if self._marking.painted.has_any() else None,
            auto_mask=options.auto_mask,
        )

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
            marking.painted.stamps(),
        )

        def learn(progress: Progress) -> None:
            # A first training holds the interpreter while it loads, which would delay the page.
            self._has_shown.wait(self.setup.head_start_s)
            self._has_shown.set()
            self._learner.learn(lesson, progress)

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
            mask=absolute(self._marking.painted.folder),
        )

    def _micrograph(self, number: int) -> Micrograph:
        if number not in range(len(self.setup.micrographs)):
            raise UsageError(f"there is no micrograph number {number}")
        return self.setup.micrographs[number]

    def _opened(self, number: int) -> Image:
        return open_micrograph(self._micrograph(number), self.setup.options.pixel_size_angstrom)


def _described(peaks: Picks, selection: Selection, scan: Scan | Scanned) -> Json:
    shape_yx = scan.shape_yx if isinstance(scan, Scan) else scan.source.shape_yx
    lenient = replace(selection, threshold=min(LEAST_THRESHOLD, selection.threshold))
    peaks = lenient.apply(peaks, shape_yx, scan.diameter_px)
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
