"""From traced axes to the segments that helical reconstruction takes. It needs no image."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import positive
from gpupick.filaments.junctions import near_pairs
from gpupick.formats import Picks
from gpupick.formats.coordinates.filaments import as_segments, from_start_end
from gpupick.formats.filaments import (
    TRACK_LENGTH,
    checked_spacing,
    direction_deg,
    each_filament,
    numbered,
    track_px,
)

SPACING_WIDTHS, MIN_LENGTH_WIDTHS = 0.5, 4.0
_CLEAR_WIDTHS = 1.25  # another axis this near is a crossing or a bundle
_SHARP_BEND_DEG = 8.0  # in one width of length
_STUB_WIDTHS = 2.0
_GAP_WIDTHS = 0.75  # axis points lie half a width apart, unless some were not selected


@dataclass(frozen=True)
class Segmenting:
    """Lengths are in widths of the filament."""

    spacing: float = SPACING_WIDTHS
    min_length: float = MIN_LENGTH_WIDTHS

    def __post_init__(self) -> None:
        positive("the spacing", self.spacing)
        positive("the least length", self.min_length or None)

    def apply(self, axes: Picks, width_px: float) -> Picks:
        """Return evenly spaced segments, except in gaps, at bends and near other filaments."""
        spacing_px = checked_spacing(self.spacing * width_px)
        least_px = self.min_length * width_px
        filaments = each_filament(axes)  # including short ones, which spoil the segments they cross
        cut = [
            _cut(filament, is_crowded, spacing_px, width_px)
            for filament, is_crowded in zip(filaments, _crowded(filaments, width_px), strict=True)
            if track_px(filament.xy)[-1] >= max(least_px, 1e-9)
        ]
        segments = numbered(own for own in cut if len(own))
        return segments.with_columns({TRACK_LENGTH: segments.column(TRACK_LENGTH) * 1.0})


def segments_of(
    picks: Picks, source: str, width_px: float, pixel_size_angstrom: float | None = None
) -> Picks:
    """Return a file's filaments as segments.

    A file without track lengths may list only ends or corners, so its lines are resampled.
    """
    spacing_px = None if TRACK_LENGTH in picks.columns else SPACING_WIDTHS * width_px
    return as_segments(from_start_end(picks, source), pixel_size_angstrom, spacing_px)


def _crowded(filaments: list[Picks], width_px: float) -> list[NDArray[np.bool_]]:
    """Return for each filament which of its points lie near another."""
    lengths = [len(filament) for filament in filaments]
    owner = np.repeat(np.arange(len(filaments)), lengths)
    first, second = near_pairs(Picks.joined(filaments).xy, _CLEAR_WIDTHS * width_px)
    is_crowded = np.bincount(first, owner[first] != owner[second], len(owner)) > 0
    return np.split(is_crowded, np.cumsum(lengths))[:-1]


def _without_stubs(
    spans: NDArray[np.bool_], track_widths: NDArray[np.float64]
) -> NDArray[np.bool_]:
    """Drop a short end beyond a long gap, since it may belong to another filament."""
    runs, kept = np.flatnonzero(np.diff(np.r_[False, spans, False])).reshape(-1, 2), spans.copy()
    for end, inner in ((0, 1), (-1, -2)) if len(runs) > 1 else ():
        own, other = track_widths[runs[end]], track_widths[runs[inner]]
        length, gap = np.ptp(own), np.abs(own[:, None] - other).min()
        if length < min(_STUB_WIDTHS, gap / 2):
            kept[slice(*runs[end])] = False
    return kept


def _cut(axis: Picks, is_crowded: NDArray[np.bool_], spacing_px: float, width_px: float) -> Picks:
    track = track_px(axis.xy)
    angle_deg = np.unwrap(direction_deg(axis.xy), period=360)
    is_bent = np.abs(np.gradient(angle_deg, track)) * width_px > _SHARP_BEND_DEG
    is_clear = ~(is_crowded | is_bent | np.isnan(axis.angle_deg))
    spans_clear = is_clear[:-1] & is_clear[1:] & (np.diff(track) < _GAP_WIDTHS * width_px)
    spans_clear = _without_stubs(spans_clear, track / width_px)
    along = np.arange(0, track[-1], spacing_px)
    along = along[spans_clear[np.searchsorted(track, along, side="right") - 1]]
    x, y, score, angle, length = (
        np.interp(along, track, values)
        for values in (*axis.xy.T, axis.score, angle_deg, axis.column(TRACK_LENGTH))
    )
    segments = replace(Picks.at(np.c_[x, y]), score=score, angle_deg=angle % 360)
    return segments.with_columns({TRACK_LENGTH: length})
