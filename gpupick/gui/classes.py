"""Class averages of the present picks, and the marks that a choice among them makes."""

import secrets
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpupick.backends.protocol import Backend
from gpupick.drawing.tiles import tile_png
from gpupick.engine.suppression import clear_of
from gpupick.errors import GpupickError
from gpupick.facility.mark_files import MarkList, marks_at, points_of
from gpupick.facility.marked import SAME_PLACE_DIAMETERS
from gpupick.facility.sampling import evenly
from gpupick.facility.scanning import Scanner
from gpupick.formats import Micrograph, Picks
from gpupick.formats.picks import CLASS_NUMBER
from gpupick.formats.store.entries import Scan
from gpupick.gui.marking import KINDS, Marking
from gpupick.gui.pictures import png_url
from gpupick.particles.classes import SAMPLE_PICKS, Classes, classify
from gpupick.progress import Progress

_MOST_MICROGRAPHS = 16  # each gets marks, and so adds to every later training


@dataclass(frozen=True)
class ClassSample:
    """`numbers` and `diameters_px` are of the micrographs whose picks were classified."""

    numbers: list[int]
    diameters_px: list[float]
    classes: Classes
    id: str = field(default_factory=secrets.token_hex)  # a tab may still show an earlier sample

    def described(self) -> list[dict[str, Any]]:
        classes = self.classes
        columns = classes.averages, classes.counts.tolist(), classes.shares, classes.trust
        return [
            {"picture": png_url(tile_png(average)), "count": count, "share": share, "trust": trust}
            for average, count, share, trust in zip(*columns, strict=True)
        ]

    def new_marks(self, class_numbers: Collection[int], marking: Marking) -> dict[int, MarkList]:
        """Return the members of these classes, but for those that have a mark already."""
        new = {}
        for number, diameter_px, picks in zip(
            self.numbers, self.diameters_px, self.classes.picks, strict=True
        ):
            members = picks[np.isin(picks.column(CLASS_NUMBER), list(class_numbers))]
            marked = Picks.at(
                np.concatenate([points_of(marking.of(kind, number)) for kind in KINDS])
            )
            new[number] = marks_at(clear_of(members, marked, SAME_PLACE_DIAMETERS * diameter_px).xy)
        return new


def sample_classes(
    scanner: Scanner,
    select: Callable[[int, Scan, Picks], Picks],
    micrographs: Sequence[Micrograph],
    backend: Backend,
    progress: Progress,
) -> ClassSample:
    """Pick micrographs from all over the list until there are enough picks, and classify those."""
    order = evenly(range(len(micrographs)), _MOST_MICROGRAPHS)
    picks, diameters_px = {}, []
    for place, outcome in scanner.scan([micrographs[number] for number in order]):
        progress("Picking a sample", place / len(order) / 2)
        if not isinstance(outcome, GpupickError):
            picks[order[place]] = select(order[place], *outcome)
            diameters_px.append(outcome[0].diameter_px)
        if sum(map(len, picks.values())) >= SAMPLE_PICKS:
            break
    progress("Aligning and averaging", 0.5)
    picked = [micrographs[number] for number in picks]
    classes = classify(picked, list(picks.values()), diameters_px, backend=backend)
    return ClassSample(list(picks), diameters_px, classes)
