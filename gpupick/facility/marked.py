"""A user's marks overrule the model on the micrographs where they were made."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpupick.engine.suppression import suppress
from gpupick.errors import InputError
from gpupick.facility.mark_files import WORK_FOLDERS, MarkFiles, MarkList, are_lines, points_of
from gpupick.formats import Micrograph, Picks
from gpupick.formats.coordinates.labels import MARK_FOLDERS
from gpupick.formats.filaments import (
    TRACK_LENGTH,
    Line,
    direction_deg,
    each_filament,
    numbered,
    resampled,
    track_px,
)
from gpupick.formats.folders import absolute
from gpupick.formats.store.entries import Scan

SAME_PLACE_DIAMETERS = 0.5
_SAME_FILAMENT_WIDTHS = 1.0  # a few clicks follow an axis only roughly
_AXIS_STEP_WIDTHS = 0.5  # as in a traced axis


@dataclass(frozen=True)
class Marked:
    """The marks of one micrograph."""

    particles: MarkList = ()
    mistakes: MarkList = ()

    @property
    def are_lines(self) -> bool:
        return are_lines(self.particles + self.mistakes)

    def apply(self, peaks: Picks, scan: Scan) -> Picks:
        """Drop the peaks under any mark, and put the marked particles first, with a score of 1."""
        if self.are_lines:
            return self._on_axes(peaks, scan.diameter_px, scan.pixel_size_angstrom)
        if not (self.particles or self.mistakes):
            return peaks
        reach_px = SAME_PLACE_DIAMETERS * scan.diameter_px
        own = suppress(Picks.at(points_of(self.particles)), reach_px)
        angle_deg = np.r_[peaks.angle_deg, np.nan][_nearest(own.xy, peaks.xy, reach_px)]
        is_clear = _is_clear(peaks.xy, points_of(self.particles + self.mistakes), reach_px)
        return Picks.joined([replace(own, angle_deg=angle_deg), peaks[is_clear]])

    def _on_axes(self, axes: Picks, width_px: float, pixel_size_angstrom: float | None) -> Picks:
        """What is left of a traced filament on either side of a mark is a filament of its own."""
        lines = [
            resampled(np.array(mark, np.float64), _AXIS_STEP_WIDTHS * width_px)
            for mark in self.particles + self.mistakes
        ]
        filaments = [_axis(line, pixel_size_angstrom) for line in lines[: len(self.particles)]]
        for traced in each_filament(axes):
            is_clear = _is_clear(traced.xy, np.concatenate(lines), _SAME_FILAMENT_WIDTHS * width_px)
            rows = np.flatnonzero(is_clear)
            pieces = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
            filaments += [traced[piece] for piece in pieces]
        return numbered(own for own in filaments if len(own) > 1)


def read_marks(
    folder: Path, micrographs: Sequence[Micrograph], must_fit: bool
) -> dict[str, Marked]:
    """Return the marks in a folder of the GUI, by the locations of their micrographs.

    With `must_fit`, refuse marks that were only made on other micrographs of the same names.
    """
    if not any((folder / name).is_dir() for name in WORK_FOLDERS):
        raise InputError(
            f"{folder}: holds no marks; give the --out of gpupick gui as --marks, or --reset marks"
        )
    files = [MarkFiles(folder / name, micrographs) for name in MARK_FOLDERS.values()]
    particles, mistakes = (kind.read_all() for kind in files)
    if must_fit and not (particles or mistakes):
        by_name = {micrograph.path.name: micrograph for micrograph in micrographs}
        for owner in (Path(owner) for kind in files for owner in kind.owners_elsewhere):
            if namesake := by_name.get(owner.name):
                raise InputError(
                    f"{folder}: its marks were made on {owner}, and {namesake.path} holds another "
                    "image; leave out --marks"
                )
    return {
        absolute(micrographs[n].path): Marked(particles.get(n, ()), mistakes.get(n, ()))
        for n, marks in (*particles.items(), *mistakes.items())
        if marks
    }


def _axis(line: Line, pixel_size_angstrom: float | None) -> Picks:
    axis = replace(Picks.at(line), angle_deg=direction_deg(line))
    return axis.with_columns({TRACK_LENGTH: track_px(line) * (pixel_size_angstrom or 1)})


def _is_clear(xy: Line, others: Line, reach_px: float) -> NDArray[np.bool_]:
    return _nearest(xy, others, reach_px) == len(others)


def _nearest(xy: Line, others: Line, reach_px: float) -> NDArray[np.intp]:
    """Return the row of the nearest other point, or their number if none is within reach."""
    from scipy.spatial import cKDTree

    return cKDTree(others).query(xy, distance_upper_bound=reach_px)[1]
