"""A set's test micrographs, cut into small ones."""

from dataclasses import replace
from functools import cache

import numpy as np

from benchmarks.accuracy.sets import LabelledSet
from gpupick.formats import Picks
from gpupick.formats.images.mrc import write_mrc

SIDE_DIAMETERS = 7


@cache
def pieces_of(whole: LabelledSet) -> LabelledSet:
    pieces = replace(whole, folder=whole.scratch / "pieces" / whole.name)
    for number, (i, (left, top), (right, bottom)) in enumerate(_boxes(whole)):
        piece = whole.images[i][top:bottom, left:right]
        write_mrc(pieces.folder / "test" / f"{number:04}.mrc", piece, 1.0)
    for points in ("test_labels", "test_doubtful"):
        if (whole.folder / points).exists():
            pieces.write(pieces.folder / points, cut_up(whole, whole.points(points)))
    return pieces


def cut_up(whole: LabelledSet, picks: list[Picks]) -> list[Picks]:
    """Share out the whole micrographs' picks among their pieces."""
    shared = []
    for i, start_xy, stop_xy in _boxes(whole):
        inside = picks[i][((picks[i].xy >= start_xy) & (picks[i].xy <= stop_xy - 1)).all(axis=1)]
        shared.append(replace(inside, xy=inside.xy - start_xy))
    return shared


def _boxes(whole: LabelledSet) -> list[tuple[int, np.ndarray, np.ndarray]]:
    """Return each piece's micrograph and corners. What is left over at the far edges is dropped."""
    boxes = []
    for i, image in enumerate(whole.images):
        size_xy = np.minimum(image.shape[::-1], SIDE_DIAMETERS * whole.diameter_px)
        for place in np.ndindex(*(image.shape[::-1] // size_xy)):
            boxes.append((i, size_xy * place, size_xy * place + size_xy))
    return boxes
