"""Scores segments against traced axes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpupick.formats.filaments import TUBE_ID, Line, direction_deg, lines_of, resampled
from gpupick.formats.picks import Picks

_TRUE_WIDTHS = 0.5  # a segment this near an axis is on it
_UNCOUNTED_WIDTHS = 2.0  # this near the border or a crossing, segments may be left out
_STEP_WIDTHS = 0.05


@dataclass(frozen=True, eq=False)
class FilamentMatching:
    """One micrograph's scored segments, and the scored points of its traced axes.

    `on_filament` is the number of the axis nearest to each segment. Distances are in widths.
    """

    segments: Picks
    on_filament: NDArray[np.int64]
    distance: NDArray[np.float64]
    angle_error_deg: NDArray[np.float64]
    axis_xy: Line
    is_found: NDArray[np.bool_]

    @property
    def is_true(self) -> NDArray[np.bool_]:
        return self.distance <= _TRUE_WIDTHS


@dataclass(frozen=True)
class FilamentScores:
    """`recall` is the share of the traced length that was found.

    `purity` is the share of true segments that lie on their tube's main filament. `pieces` is the
    number of tubes per filament found. `angle_deg` and `offset_widths` are median errors.
    """

    precision: float
    recall: float
    purity: float
    pieces: float
    angle_deg: float
    offset_widths: float


def match_filaments(
    segments: Picks, axes: Picks, shape_yx: tuple[int, int], width_px: float
) -> FilamentMatching:
    from scipy.spatial import cKDTree

    truth, joined = (_dense(picks, width_px) for picks in (axes, segments))
    on_axes, number = cKDTree(truth.xy), truth.column(TUBE_ID)
    first, second = on_axes.query_pairs(_TRUE_WIDTHS * width_px, output_type="ndarray").T
    crossings = cKDTree(truth.xy[first[number[first] != number[second]]])
    margin_px = _UNCOUNTED_WIDTHS * width_px

    def counted(picks: Picks) -> Picks:
        inside = (picks.xy >= margin_px) & (picks.xy <= np.array(shape_yx[::-1]) - 1 - margin_px)
        return picks[inside.all(axis=1) & (crossings.query(picks.xy)[0] > margin_px)]

    segments, axis_xy = counted(segments), counted(truth).xy
    distance_px, nearest = on_axes.query(segments.xy)  # one past the last, if there is no axis
    error_deg = segments.angle_deg - np.r_[truth.angle_deg, 0][nearest]
    return FilamentMatching(
        segments,
        np.r_[number, 0][nearest],
        distance_px / width_px,
        np.abs((error_deg + 90) % 180 - 90),
        axis_xy,
        cKDTree(joined.xy).query(axis_xy)[0] <= _TRUE_WIDTHS * width_px,
    )


def _dense(filaments: Picks, width_px: float) -> Picks:
    lines = [resampled(line, _STEP_WIDTHS * width_px) for line in lines_of(filaments)]
    return Picks.joined(
        [
            Picks(xy, np.ones(len(xy)), direction_deg(xy)).with_columns({TUBE_ID: number})
            for number, xy in enumerate(lines, 1)
        ]
    )


def filament_scores(matchings: Sequence[FilamentMatching]) -> FilamentScores:
    """Pool micrographs. A figure that has nothing to count is NaN."""
    n_pure = n_tubes = n_filaments = 0
    for matching in matchings:
        tube = matching.segments.column(TUBE_ID)[matching.is_true]
        on = matching.on_filament[matching.is_true]
        n_pure += sum(np.bincount(on[tube == own]).max() for own in np.unique(tube))
        n_tubes, n_filaments = n_tubes + len(set(tube)), n_filaments + len(set(on))
    is_true = np.concatenate([matching.is_true for matching in matchings])
    is_found = np.concatenate([matching.is_found for matching in matchings])
    errors = np.concatenate([np.c_[m.angle_error_deg, m.distance][m.is_true] for m in matchings])
    angle_deg, offset = np.median(errors, axis=0) if len(errors) else (np.nan, np.nan)
    return FilamentScores(
        _ratio(is_true.sum(), len(is_true)),
        _ratio(is_found.sum(), len(is_found)),
        _ratio(n_pure, is_true.sum()),
        _ratio(n_tubes, n_filaments),
        float(angle_deg),
        float(offset),
    )


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else float("nan")
