"""Filaments as gpupick holds them: `Picks` in order along each axis, numbered by filament."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpupick.errors import UsageError
from gpupick.formats.picks import Picks

TUBE_ID = "rlnHelicalTubeID"  # from 1 in each micrograph
TRACK_LENGTH = "rlnHelicalTrackLengthAngst"  # in pixels where their size is unknown
TRACKS_IN_PIXELS = (
    "the pixel size is unknown, so track lengths are in pixels, where RELION expects Å; "
    "give `pixel_size_angstrom`"
)

Line = NDArray[np.float64]  # (n, 2) x, y, in order along an axis


def are_filaments(picks: Picks) -> bool:
    return TUBE_ID in picks.columns


def each_filament(picks: Picks) -> list[Picks]:
    """Return the rows of each filament, in the order of their track lengths or else as given."""
    tube = picks.column(TUBE_ID)
    order = np.lexsort((picks.column(TRACK_LENGTH), tube))
    starts = np.flatnonzero(np.diff(tube[order])) + 1
    return [picks[rows] for rows in np.split(order, starts) if len(rows)]


def numbered(filaments: Iterable[Picks]) -> Picks:
    """Join filaments, numbered from 1. With none, the result still has their columns."""
    parts = [own.with_columns({TUBE_ID: i}) for i, own in enumerate(filaments, 1)]
    return Picks.joined([Picks.at([]).with_columns({TUBE_ID: 0}), *parts])


def from_lines(lines: Iterable[ArrayLike]) -> Picks:
    """Return the vertices of (n, 2) lines as filaments."""
    return numbered(Picks.at(line) for line in lines)


def lines_of(picks: Picks) -> list[Line]:
    return [filament.xy for filament in each_filament(picks)]


def checked_spacing(spacing_px: float) -> float:
    """Coordinates are written as whole pixels, so closer segments would coincide."""
    if not 1 <= spacing_px < np.inf:
        raise UsageError(f"the spacing is {spacing_px:.2g} px; give a `spacing` of 1 px or more")
    return spacing_px


def track_px(line: Line) -> NDArray[np.float64]:
    """Return (n,) how far along the line each vertex lies."""
    steps = np.diff(line, axis=0, prepend=line[:1])
    return np.sqrt((steps * steps).sum(axis=1)).cumsum()


def points_at(line: Line, along_px: ArrayLike) -> Line:
    track = track_px(line)
    return np.column_stack([np.interp(along_px, track, axis) for axis in line.T])  # type: ignore[arg-type]


def resampled(line: Line, step_px: float) -> Line:
    """Return evenly spaced points from end to end, at most `step_px` apart."""
    length_px = track_px(line)[-1]
    return points_at(line, np.linspace(0, length_px, int(np.ceil(length_px / step_px)) + 1))


def direction_deg(line: Line) -> NDArray[np.float64]:
    """Return (n,) the line's direction at each vertex, as `Picks` counts angles."""
    if len(line) < 2:
        return np.full(len(line), np.nan)
    dx, dy = np.gradient(line, axis=0).T
    return np.degrees(np.arctan2(dy, dx)) % 360
