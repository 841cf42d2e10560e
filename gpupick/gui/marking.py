"""The user's marks and painted masks, read from and written to the folder."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from gpupick.errors import GpupickError
from gpupick.facility.mark_files import (
    MISTAKES,
    REJECTED,
    MarkFiles,
    MarkList,
    folder_of,
    kinds_in,
    work_files,
)
from gpupick.formats import Micrograph
from gpupick.formats.store.entries import stamp_of
from gpupick.gui.painting import AreaFiles, Stroke
from gpupick.imaging.mask_files import PAINTED, UNMASKED

ByKind = Mapping[str, MarkList]


@dataclass(frozen=True)
class Work:
    """One micrograph's marks and masks. `paint` and `unmasked` are PNG areas; see `Stroke`."""

    marks: ByKind = field(default_factory=dict)
    paint: bytes = b""
    unmasked: bytes = b""

    def with_marks(self, marks: ByKind) -> Self:
        return replace(self, marks={k: own for k, own in {**self.marks, **marks}.items() if own})

    def edited(self, added: ByKind, removed: ByKind) -> Self:
        """Add and remove marks. A mark is never duplicated, and has only one kind."""
        marks = {}
        for kind in {*self.marks, *added}:
            of_other_kinds = (mark for other in added if other != kind for mark in added[other])
            gone = {*removed.get(kind, ()), *of_other_kinds}
            kept = (mark for mark in self.marks.get(kind, ()) if mark not in gone)
            marks[kind] = tuple(dict.fromkeys((*kept, *added.get(kind, ()))))
        return self.with_marks(marks)

    def painted(self, stroke: Stroke, shape_yx: tuple[int, int]) -> Self:
        """Mask the area under a stroke, and remove the positive marks in it."""
        left = {
            kind: stroke.outside(self.marks[kind])
            for kind in self.marks.keys() - {MISTAKES, REJECTED}
        }
        return replace(self.with_marks(left), paint=stroke.drawn_on(self.paint, shape_yx))

    def erased(self, stroke: Stroke, shape_yx: tuple[int, int]) -> Self:
        """Erase both the painted and the automatic mask under a stroke."""
        paint = stroke.drawn_on(self.paint, shape_yx, erases=True)
        return replace(self, paint=paint, unmasked=stroke.drawn_on(self.unmasked, shape_yx))

    def cleared(self, stroke: Stroke | None) -> Self:
        """Remove the marks under a stroke, or all marks if there is no stroke."""
        marks = self.marks.items()
        return self.with_marks({k: stroke.outside(own) if stroke else () for k, own in marks})


class Marking:
    """Not thread-safe, except for reading `marks`, which is replaced and never changed in place.

    `n_changes` counts all changes, and `n_strokes` those to each micrograph's areas.
    """

    def __init__(self, out: Path, micrographs: Sequence[Micrograph]) -> None:
        (out / PAINTED).mkdir(exist_ok=True)  # a running training may read it later
        self._out, self.n_changes, self.n_strokes = out, 0, Counter[int]()
        self.marks: dict[int, ByKind] = {}
        self._stamps: dict[str, object] = {}
        self.n_readings = 0  # how often another program has changed the areas
        self._paint, self._unmasked = (AreaFiles(out / n, micrographs) for n in (PAINTED, UNMASKED))
        self.reread(micrographs)

    def reread(self, micrographs: Sequence[Micrograph]) -> None:
        for areas in (self._paint, self._unmasked):
            areas.follow(micrographs)
        stamps, out = self._stamps_now(), self._out
        files = {kind: MarkFiles(folder_of(out, kind), micrographs) for kind in kinds_in(out)}
        marks: dict[int, dict[str, MarkList]] = {}
        for kind, own in files.items():
            for number, found in own.read_all().items():
                if found:
                    marks.setdefault(number, {})[kind] = found
        has_other_areas = _of_areas(stamps) != _of_areas(self._stamps)
        self.n_readings += has_other_areas
        self.n_changes += has_other_areas or marks != self.marks
        self._micrographs, self._files, self._stamps = micrographs, files, stamps
        self.marks = dict(marks)
        # A marked micrograph may vanish briefly, as on a network drive. Watch for its return.
        watched = {*marks, *(n for own in files.values() for n in own.namesakes_of_absent_owners())}
        self._contents = {number: stamp_of(micrographs[number].path) for number in watched}

    def follow_files(self) -> None:
        """Reread the marks if another program has changed them or a marked micrograph."""
        now = {number: stamp_of(self._micrographs[number].path) for number in self._contents}
        if now != self._contents or self._stamps_now() != self._stamps:
            self.reread(self._micrographs)

    @property
    def has_any(self) -> bool:
        return bool(self.marks or _of_areas(self._stamps))

    def all_of(self, *kinds: str) -> dict[int, MarkList]:
        each = ((n, sum((own.get(k, ()) for k in kinds), ())) for n, own in self.marks.items())
        return {number: marks for number, marks in sorted(each) if marks}

    def read(self, number: int) -> Work:
        areas = self._paint.read(number), self._unmasked.read(number)
        return Work(self.marks.get(number, {}), *areas)

    def write(self, number: int, work: Work) -> None:
        """If a file cannot be written, the others are rolled back."""
        written = []
        try:
            for files, old, new in self._differences(self.read(number), work):
                files.write(number, new)
                written.append((files, old))
        except GpupickError:
            for files, old in written:
                files.write(number, old)
            raise
        finally:
            self._stamps = self._stamps_now()
        self.n_strokes.update(number for files, _ in written if isinstance(files, AreaFiles))
        self.marks = {n: own for n, own in {**self.marks, number: work.marks}.items() if own}
        self._contents[number] = stamp_of(self._micrographs[number].path)
        self.n_changes += 1

    def _differences(self, before: Work, after: Work) -> list[tuple[Any, Any, Any]]:
        """Return the files that change, with their old and new contents.

        Kinds that gain marks come first, so a crash between two writes loses no mark.
        """
        each: list[tuple[Any, Any, Any]] = []
        for kind in sorted({*before.marks, *after.marks}):
            if kind not in self._files:
                self._files[kind] = MarkFiles(folder_of(self._out, kind), self._micrographs)
            each.append((self._files[kind], before.marks.get(kind, ()), after.marks.get(kind, ())))
        each.sort(key=lambda one: len(one[1]) - len(one[2]))
        each.append((self._paint, before.paint, after.paint))
        each.append((self._unmasked, before.unmasked, after.unmasked))
        return [(files, old, new) for files, old, new in each if old != new]

    def _stamps_now(self) -> dict[str, object]:
        return {file: stamp_of(file) for file in work_files(self._out)}


def _of_areas(stamps: dict[str, object]) -> dict[str, object]:
    return {file: stamp for file, stamp in stamps.items() if file.endswith(".png")}
