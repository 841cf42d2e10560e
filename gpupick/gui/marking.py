"""All that a user has marked and painted. A change is on disk at once, and can be undone."""

from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gpupick.errors import GpupickError
from gpupick.facility.mark_files import MarkFiles, MarkList
from gpupick.facility.marked import Marked
from gpupick.formats import Micrograph
from gpupick.formats.coordinates.labels import MARK_FOLDERS
from gpupick.gui.painting import PaintedMasks, Stroke

KINDS = PARTICLES, MISTAKES = "particles", "mistakes"
PAINT = "paint"
_UNDO_STEPS = 1000


class Layer(NamedTuple):
    """One of the `KINDS` of marks, or the `PAINT`, on one micrograph."""

    kind: str
    number: int


ByKind = Mapping[str, MarkList]
Change = Mapping[Layer, Any]  # the layers' new `MarkList`, or masks


class Marking:
    """Callers take turns. `n_changes` counts every change, undo and redo."""

    def __init__(self, out: Path, micrographs: Sequence[Micrograph]) -> None:
        self.painted = PaintedMasks(out, micrographs)
        self._files = {kind: MarkFiles(out / MARK_FOLDERS[kind], micrographs) for kind in KINDS}
        self._marks = {kind: files.read_all() for kind, files in self._files.items()}
        self._undoing: deque[Change] = deque(maxlen=_UNDO_STEPS)
        self._redoing: deque[Change] = deque()
        self.n_changes = 0

    def all_of(self, kind: str) -> dict[int, MarkList]:
        return {number: marks for number, marks in self._marks[kind].items() if marks}

    def of(self, kind: str, number: int) -> MarkList:
        return self._marks[kind].get(number, ())

    def on(self, number: int) -> Marked:
        return Marked(self.of(PARTICLES, number), self.of(MISTAKES, number))

    def edit(self, number: int, added: ByKind, removed: ByKind) -> list[Layer]:
        """Add and remove marks. This, like each call that follows, returns the altered layers."""
        return self._change(self._edited(number, added, removed))

    def add_all(self, added: Mapping[str, Mapping[int, MarkList]]) -> list[Layer]:
        """Add marks of any kinds to many micrographs, as one step of the history."""
        change: dict[Layer, MarkList] = {}
        for number in {number for marks in added.values() for number in marks}:
            change |= self._edited(number, {k: m.get(number, ()) for k, m in added.items()}, {})
        return self._change(change)

    def paint(self, number: int, stroke: Stroke, shape_yx: tuple[int, int]) -> list[Layer]:
        mask = self.painted.with_stroke(number, stroke, shape_yx)
        return self._change({Layer(PAINT, number): mask})

    def undo(self) -> list[Layer]:
        return self._step(self._undoing, self._redoing)

    def redo(self) -> list[Layer]:
        return self._step(self._redoing, self._undoing)

    def forget_history(self) -> None:
        self._undoing.clear()

    def state(self) -> dict[str, Any]:
        return {
            "changes": self.n_changes,
            "canUndo": bool(self._undoing),
            "canRedo": bool(self._redoing),
            **{kind: {n: len(m) for n, m in self.all_of(kind).items()} for kind in KINDS},
        }

    def _edited(self, number: int, added: ByKind, removed: ByKind) -> dict[Layer, MarkList]:
        """No mark is there twice, or of two kinds."""
        change = {}
        for kind in KINDS:
            of_other_kinds = (mark for other in added if other != kind for mark in added[other])
            gone = {*removed.get(kind, ()), *of_other_kinds}
            marks = dict.fromkeys((*self.of(kind, number), *added.get(kind, ())))
            change[Layer(kind, number)] = tuple(mark for mark in marks if mark not in gone)
        return change

    def _change(self, change: Change) -> list[Layer]:
        if before := self._apply(change):
            self._undoing.append(before)
            self._redoing.clear()
        return list(before)

    def _step(self, source: deque[Change], target: deque[Change]) -> list[Layer]:
        if not source:
            return []
        target.append(self._apply(source[-1]))
        return list(source.pop())

    def _apply(self, change: Change) -> Change:
        """Return the change that undoes this one. If a file cannot be written, none is changed."""
        before = {}
        try:
            for layer, value in change.items():
                old = self.painted.read(layer.number) if layer.kind == PAINT else self.of(*layer)
                if old != value:
                    self._write(layer, value)
                    before[layer] = old
        except GpupickError:
            for layer, old in before.items():
                self._write(layer, old)
            raise
        self.n_changes += bool(before)
        return before

    def _write(self, layer: Layer, value: Any) -> None:
        if layer.kind == PAINT:
            self.painted.write(layer.number, value)
        else:
            self._files[layer.kind].write(layer.number, value)
            self._marks[layer.kind][layer.number] = value
