"""Class averages of the present picks, and the marks that a choice among them makes."""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpupick.drawing.tiles import tile_png
from gpupick.engine.suppression import clear_of
from gpupick.facility.findings import evenly
from gpupick.formats import Micrograph, Picks
from gpupick.formats.picks import CLASS_NUMBER
from gpupick.gui.mark_files import Marks, marks_at, points_of
from gpupick.gui.marking import KINDS, Marking
from gpupick.gui.pictures import png_url
from gpupick.particles.classes import SAMPLE_PICKS, Classes, classify
from gpupick.particles.picker import Picker, Scanned
from gpupick.progress import Progress

_MOST_MICROGRAPHS = 16  # each gets marks, and so adds to every later training
_SAME_PLACE_DIAMETERS = 0.5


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

    def new_marks(self, class_numbers: Collection[int], marking: Marking) -> dict[int, Marks]:
        """Return the members of these classes, but for those that have a mark already."""
        new = {}
        for number, diameter_px, picks in zip(
            self.numbers, self.diameters_px, self.classes.picks, strict=True
        ):
            members = picks[np.isin(picks.column(CLASS_NUMBER), list(class_numbers))]
            marked = Picks.at(
                np.concatenate([points_of(marking.of(kind, number)) for kind in KINDS])
            )
            new[number] = marks_at(
                clear_of(members, marked, _SAME_PLACE_DIAMETERS * diameter_px).xy
            )
        return new


def sample_classes(
    picker: Picker, micrographs: Sequence[Micrograph], progress: Progress
) -> ClassSample:
    """Pick micrographs from all over the list until there are enough picks, and classify those."""
    order = evenly(range(len(micrographs)), _MOST_MICROGRAPHS)
    picks, diameters_px = {}, []
    outcomes = picker.scan_many([micrographs[number] for number in order])
    for i, (number, (_, scanned)) in enumerate(zip(order, outcomes, strict=True)):
        progress("Picking a sample", i / len(order) / 2)
        if isinstance(scanned, Scanned):
            picks[number] = picker.select(scanned)
            diameters_px.append(scanned.diameter_px)
        if sum(map(len, picks.values())) >= SAMPLE_PICKS:
            break
    progress("Aligning and averaging", 0.5)
    picked = [micrographs[number] for number in picks]
    classes = classify(picked, list(picks.values()), diameters_px, backend=picker.backend)
    return ClassSample(list(picks), diameters_px, classes)
