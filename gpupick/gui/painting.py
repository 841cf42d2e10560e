"""Brush strokes, and a folder of painted areas as `--mask` reads it."""

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from gpupick.facility.mark_files import Mark, MarkList
from gpupick.formats import Micrograph
from gpupick.formats.filaments import resampled
from gpupick.formats.folders import absolute
from gpupick.formats.micrograph import without_extension
from gpupick.formats.output import read_if_there, remove, write_bytes
from gpupick.formats.reading import reading

_SIDE_PX = 1024  # gives several pixels per particle diameter on any micrograph


@dataclass(frozen=True)
class Stroke:
    """A round brush drawn along `points`. Lengths are stored pixels.

    An area is the bytes of a PNG that is white where painted, or empty if nothing is.
    """

    points: Mark
    radius_px: float

    def drawn_on(self, area: bytes, shape_yx: tuple[int, int], erases: bool = False) -> bytes:
        size = np.array(shape_yx[::-1])
        blank_size = np.ceil(size * min(1, _SIDE_PX / size.max())).astype(int).tolist()
        picture = _opened(area) if area else Image.new("L", blank_size)
        zoom = picture.size / size
        points = [(x, y) for x, y in ((np.array(self.points) + 0.5) * zoom - 0.5).tolist()]
        draw, level, radius = (
            ImageDraw.Draw(picture),
            255 * (not erases),
            self.radius_px * zoom.mean(),
        )
        draw.line(points, level, round(2 * radius))
        for x, y in points:
            draw.ellipse((x - radius, y - radius, x + radius, y + radius), level)
        if not picture.getbbox():
            return b""
        picture.save(encoded := BytesIO(), "png")
        return encoded.getvalue()

    def outside(self, marks: MarkList) -> MarkList:
        """Return the marks outside the stroke. Lines are cut down to their uncovered parts."""
        from scipy.spatial import cKDTree

        path = cKDTree(resampled(np.array(self.points, float), max(self.radius_px / 8, 1)))
        left: list[Mark] = []
        for mark in marks:
            xy, is_corner = _pixels_along(mark)
            rows = np.flatnonzero(path.query(xy)[0] > self.radius_px)
            for run in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1):
                if len(run) >= min(len(mark), 2):
                    is_corner[run[[0, -1]]] = True
                    left.append(tuple(map(tuple, xy[run[is_corner[run]]].tolist())))
        return tuple(left)


def _pixels_along(mark: Mark) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Return a mark's (n, 2) points, about 2 pixels apart, and which of them are its corners."""
    pieces = [resampled(np.array(ends, float), 2)[:-1] for ends in pairwise(mark)] + [mark[-1:]]
    is_corner = np.concatenate([np.arange(len(piece)) == 0 for piece in pieces])
    return np.rint(np.concatenate(pieces)).astype(np.int64), is_corner


def covered_by(area: bytes) -> NDArray[np.bool_] | None:
    return np.asarray(_opened(area)) > 0 if area else None


def _opened(area: bytes) -> Image.Image:
    with reading(Path("the painted mask"), "PNG", ValueError):
        return Image.open(BytesIO(area)).convert("L")


class AreaFiles:
    def __init__(self, folder: Path, micrographs: Sequence[Micrograph]) -> None:
        self._folder, self._micrographs = folder, micrographs
        self._n_with_stem = _count_stems(micrographs)

    def read(self, number: int) -> bytes:
        return read_if_there(self._path(number)) or b""

    def write(self, number: int, area: bytes) -> None:
        if area:
            write_bytes(self._path(number), area)
        else:
            remove(self._path(number))

    def follow(self, micrographs: Sequence[Micrograph]) -> None:
        """Update the list. An area moves to a subfolder once two micrographs share its stem."""
        if micrographs is self._micrographs:
            return
        before = copy.copy(self)
        self._micrographs, self._n_with_stem = micrographs, _count_stems(micrographs)
        for number, micrograph in enumerate(before._micrographs):
            stem = without_extension(micrograph.path.name)
            if before._n_with_stem[stem] == 1 < self._n_with_stem[stem] and not self.read(number):
                self.write(number, before.read(number))
                remove(self._folder / f"{stem}.png")

    def _path(self, number: int) -> Path:
        """Micrographs that share a stem get subfolders, so that no mask matches both.

        As in picking, an existing file in the deepest matching subfolder comes first.
        """
        path = Path(absolute(self._micrographs[number].path))
        stem, parents = without_extension(path.name), path.parent.parts[1:]
        nested = (self._folder.joinpath(*parents[i:], f"{stem}.png") for i in range(len(parents)))
        depth = self._micrographs[number].name.count("/") + 1
        folders = parents[-depth:] if self._n_with_stem[stem] > 1 else ()
        return next(filter(Path.exists, nested), self._folder.joinpath(*folders, f"{stem}.png"))


def _count_stems(micrographs: Sequence[Micrograph]) -> Counter[str]:
    return Counter(without_extension(micrograph.path.name) for micrograph in micrographs)
