"""A user's marks overrule the model on the micrographs where they were made."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from gpupick.engine.suppression import suppress
from gpupick.errors import InputError
from gpupick.facility.mark_files import (
    KEPT,
    PARTICLES,
    WORK_FOLDERS,
    Mark,
    MarkFiles,
    MarkList,
    are_lines,
    folder_of,
    kinds_in,
    points_of,
)
from gpupick.formats import Micrograph, Picks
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
_SAME_DIRECTION_DEG = 25.0  # at a wider angle, a filament crosses a mark


@dataclass(frozen=True)
class Marked:
    """The marks of one micrograph."""

    particles: MarkList = ()
    mistakes: MarkList = ()

    @classmethod
    def of(cls, by_kind: Mapping[str, MarkList]) -> Self:
        """Kept classes serve only training. Rejected ones and other species count as mistakes."""
        unwanted = (by_kind[kind] for kind in sorted(by_kind) if kind not in (PARTICLES, KEPT))
        return cls(by_kind.get(PARTICLES, ()), tuple(mark for own in unwanted for mark in own))

    def __bool__(self) -> bool:
        return bool(self.particles or self.mistakes)

    @property
    def are_lines(self) -> bool:
        return are_lines(self.particles + self.mistakes)

    def apply(self, peaks: Picks, scan: Scan) -> Picks:
        """Drop the peaks under any mark, and put the marked particles first, with a score of 1."""
        if self.are_lines:
            return self._on_axes(peaks, scan.diameter_px, scan.pixel_size_angstrom)
        if not self:
            return peaks
        reach_px = SAME_PLACE_DIAMETERS * scan.diameter_px
        own = suppress(Picks.at(points_of(self.particles)), reach_px)
        angle_deg = np.r_[peaks.angle_deg, np.nan][_nearest(own.xy, peaks.xy, reach_px)]
        is_clear = _is_clear(peaks.xy, points_of(self.particles + self.mistakes), reach_px)
        return Picks.joined([replace(own, angle_deg=angle_deg), peaks[is_clear]])

    def _on_axes(self, axes: Picks, width_px: float, pixel_size_angstrom: float | None) -> Picks:
        """Cut mistakes out of the traced filaments, and replace stretches by the drawn lines.

        Filaments that only cross a mark stay whole, and the order of the filaments is kept.
        """
        step_px, reach_px = _AXIS_STEP_WIDTHS * width_px, _SAME_FILAMENT_WIDTHS * width_px
        filaments = each_filament(axes)
        for mistake in (_axis(mark, step_px) for mark in self.mistakes):
            each = (_runs(own, ~_runs_along(own, mistake, reach_px)) for own in filaments)
            filaments = [piece for pieces in each for piece in pieces]
        for drawn in (_axis(mark, step_px) for mark in self.particles):
            filaments = _with_drawn(filaments, drawn, width_px)
        return numbered(_with_track(own, pixel_size_angstrom) for own in filaments if len(own) > 1)


def read_marks(
    folder: Path, micrographs: Sequence[Micrograph], must_fit: bool
) -> dict[str, Marked]:
    """Return the marks in a folder of the GUI, by the locations of their micrographs.

    With `must_fit`, refuse marks that were all made on different images with the same names.
    """
    if not any((folder / name).is_dir() for name in WORK_FOLDERS):
        raise InputError(
            f"{folder}: holds no marks; give the --out of gpupick gui as --marks, or --reset marks"
        )
    files = {kind: MarkFiles(folder_of(folder, kind), micrographs) for kind in kinds_in(folder)}
    found: dict[int, dict[str, MarkList]] = defaultdict(dict)
    for kind, own in files.items():
        for number, marks in own.read_all().items():
            found[number][kind] = marks
    if must_fit and not found:
        by_name = {micrograph.path.name: micrograph for micrograph in micrographs}
        for owner in (Path(owner) for own in files.values() for owner in own.owners_elsewhere):
            if namesake := by_name.get(owner.name):
                raise InputError(
                    f"{folder}: its marks were made on {owner}, and {namesake.path} holds another "
                    "image; leave out --marks"
                )
    each = ((absolute(micrographs[n].path), Marked.of(by_kind)) for n, by_kind in found.items())
    return {location: marked for location, marked in each if marked}


def _axis(mark: Mark, step_px: float) -> Picks:
    line = resampled(np.array(mark, np.float64), step_px)
    return replace(Picks.at(line), angle_deg=direction_deg(line))


def _with_track(axis: Picks, pixel_size_angstrom: float | None) -> Picks:
    """Add track lengths to an axis, unless it has them from tracing."""
    if TRACK_LENGTH in axis.columns:
        return axis
    return axis.with_columns({TRACK_LENGTH: track_px(axis.xy) * (pixel_size_angstrom or 1)})


def _runs_along(axis: Picks, line: Picks, reach_px: float) -> NDArray[np.bool_]:
    """Return which points of an axis lie near a line, and in its direction."""
    angle_deg = np.r_[line.angle_deg, np.nan][_nearest(axis.xy, line.xy, reach_px)]
    return np.abs((direction_deg(axis.xy) - angle_deg + 90) % 180 - 90) < _SAME_DIRECTION_DEG


def _runs(axis: Picks, is_kept: NDArray[np.bool_]) -> list[Picks]:
    rows = np.flatnonzero(is_kept)
    runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
    return [axis[run] for run in runs if len(run) > 1]


def _with_drawn(filaments: list[Picks], drawn: Picks, width_px: float) -> list[Picks]:
    """Put a drawn line in place of the first filament that it runs along.

    What is left of such a filament beyond either end of the line stays joined to it.
    """
    others: list[Picks] = []
    beyond = [Picks.at([]), Picks.at([])]  # each leads away from one end
    place, ends, reach_px = None, drawn.xy[[0, -1]], _SAME_FILAMENT_WIDTHS * width_px
    for own in filaments:
        if not (is_along := _runs_along(own, drawn, reach_px)).any():
            others.append(own)
            continue
        place = len(others) if place is None else place
        for piece in _runs(own, ~is_along):
            apart_px = np.linalg.norm(piece.xy[[0, -1], None] - ends, axis=2)
            is_last, end = divmod(int(apart_px.argmin()), 2)
            if apart_px.min() < 2 * reach_px and not len(beyond[end]):
                beyond[end] = _bridged(ends[end], piece[::-1] if is_last else piece, width_px)
            else:
                others.append(piece)
    joined = Picks.joined([beyond[0][::-1], drawn, beyond[1]])
    others.insert(len(others) if place is None else place, joined)
    return others


def _bridged(start_xy: Line, piece: Picks, width_px: float) -> Picks:
    """Return the piece without its columns, after evenly spaced points from `start_xy` to it."""
    steps = resampled(np.array([start_xy, piece.xy[0]]), _AXIS_STEP_WIDTHS * width_px)[1:-1]
    rows = np.r_[np.zeros(len(steps), np.intp), np.arange(len(piece))]
    return Picks(np.r_[steps, piece.xy], piece.score[rows], piece.angle_deg[rows])


def _is_clear(xy: Line, others: Line, reach_px: float) -> NDArray[np.bool_]:
    return _nearest(xy, others, reach_px) == len(others)


def _nearest(xy: Line, others: Line, reach_px: float) -> NDArray[np.intp]:
    """Return the row of the nearest other point, or `len(others)` if none is within reach."""
    from scipy.spatial import cKDTree

    return cKDTree(others).query(xy, distance_upper_bound=reach_px)[1]
