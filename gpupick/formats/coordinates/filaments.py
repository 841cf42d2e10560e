"""The files that hold only filaments: start-end pairs, EMAN's tagged boxes and helicon files.

They know straight tubes alone, so a curved filament is written as several.
"""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpupick.errors import InputError
from gpupick.formats.coordinates.label_set import check_label_count
from gpupick.formats.coordinates.rows import Rows, formatted, numbered_lines
from gpupick.formats.coordinates.star import loop_header
from gpupick.formats.filaments import (
    TRACK_LENGTH,
    TUBE_ID,
    Line,
    are_filaments,
    direction_deg,
    each_filament,
    from_lines,
    lines_of,
    points_at,
    track_px,
)
from gpupick.formats.picks import Picks
from gpupick.formats.reading import MAX_SEGMENTS

PSI_PRIOR, TILT_PRIOR, FLIP_RATIO = "rlnAnglePsiPrior", "rlnAngleTiltPrior", "rlnAnglePsiFlipRatio"
START, MIDDLE, END = -1, 0, -2  # EMAN's tags, in place of a box's score
HELICON_MARK = re.compile(r"#\s*(helix|segment length)\s*:", re.IGNORECASE)
_STRAIGHT_WIDTHS = 0.15  # a straight tube leaves the axis by no more
_GAP_SPACINGS = 1.75
_ROUNDING_PX = 1.5  # of a step between whole pixels
START_END_SUFFIX = "_startend.star"
START_END_MARK = "# Each two rows are the start and the end of a filament."


def from_start_end(picks: Picks, source: str) -> Picks:
    """Take the rows that no filament numbers as RELION's pairs of a tube's start and end."""
    tube = picks.column(TUBE_ID).copy()
    if (count := np.count_nonzero(tube == 0)) % 2:
        raise InputError(
            f"{source}: has {count} points and no filament numbers; start-end pairs need an even "
            "count, so add or remove one"
        )
    tube[tube == 0] = tube.max(initial=0) + 1 + np.arange(count) // 2
    return picks.with_columns({TUBE_ID: tube})


def with_numbers(picks: Picks, number: NDArray[np.float64]) -> Picks:
    """Add filament numbers, which may start at 0. Those below it are not set."""
    if not (number >= 0).any():
        return picks
    from_1 = np.where(number < 0, 0, number + (number == 0).any())
    return picks.with_columns({TUBE_ID: from_1.clip(max=1 << 53).astype(np.int64)})


def from_tags(path: Path, boxes: Picks) -> Picks:
    """Return the filaments of boxes whose scores are EMAN's tags."""
    is_open = np.cumsum((boxes.score == START) * 1 - np.r_[False, boxes.score[:-1] == END])
    if len(wrong := np.flatnonzero(is_open != 1)) or boxes.score[-1] != END:
        raise InputError(
            f"{path}, box {wrong[0] + 1 if len(wrong) else len(boxes)}: each filament must run "
            f"from a box tagged {START} to one tagged {END}; add the missing one"
        )
    return Picks.at(boxes.xy).with_columns({TUBE_ID: np.cumsum(boxes.score == START)})


def read_helicon(path: Path) -> Picks:
    """A tube that lists no segments is given by its ends."""
    tubes: list[tuple[Rows, Rows]] = []
    for number, line in numbered_lines(path):
        check_label_count(path, number)
        cells = re.findall(r'[^\s,;()"]+', line.rpartition(":")[2])
        mark = HELICON_MARK.search(line)
        if mark and mark[1].lower() == "helix":
            tubes.append((Rows(path, ["x", "y"]), Rows(path, ["x", "y"])))
            tubes[-1][0].append(number, cells[:2])
            tubes[-1][0].append(number, cells[2:4])
        elif cells and "#" not in line:
            if not tubes:
                raise InputError(f"{path}, line {number}: comes before any #helix line; add one")
            tubes[-1][1].append(number, cells)
    tables = (segments if len(segments) > 1 else ends for ends, segments in tubes)
    return from_lines(np.c_[rows.numbers("x"), rows.numbers("y")] for rows in tables)


def require_segments(picks: Picks, name: str) -> None:
    """Refuse the ends of tubes and the vertices of drawn lines, which would pass for segments."""
    steps = [np.diff(track_px(line)) for line in lines_of(picks)]
    if TRACK_LENGTH in picks.columns or not any(map(len, steps)):
        return
    if max(map(len, steps)) == 1 or not _spacing_px(np.concatenate(steps)):
        raise InputError(
            f"{name}: its filaments are given by their ends or corners; cut them into segments "
            "with gpupick convert and `spacing`"
        )


def _spacing_px(steps: NDArray[np.float64]) -> float | None:
    """Return the length that most steps share. Those of a drawn line share none."""
    usual = float(np.median(steps)) if len(steps) > 1 else np.nan
    return usual if 2 * (np.abs(steps - usual) <= _ROUNDING_PX).sum() > len(steps) else None


def _gaps(line: Line) -> NDArray[np.bool_]:
    """Return (n,) which vertices are followed by a place where segments were left out."""
    steps = np.diff(track_px(line))
    usual = _spacing_px(steps) or np.inf
    return np.r_[steps > max(_GAP_SPACINGS * usual, usual + _ROUNDING_PX), False]


def _runs(line: Line) -> list[Line]:
    return np.split(line, np.flatnonzero(_gaps(line)) + 1)


def _direction_deg(line: Line) -> NDArray[np.float64]:
    """A chord across a gap is no tangent, so only a lone segment goes by it."""
    angle_deg = np.concatenate([direction_deg(run) for run in _runs(line)])
    return np.where(np.isnan(angle_deg), np.nan_to_num(direction_deg(line)), angle_deg)


def _cut(axis: Picks, spacing_px: float, size_angstrom: float) -> Picks:
    """Return new segments, but none where the old ones had a gap."""
    track = track_px(axis.xy)
    along = np.arange(0, track[-1] + 1e-6, spacing_px)
    before = np.searchsorted(track, along, side="right") - 1
    is_kept = ~_gaps(axis.xy)[before] | (along == track[before])
    along, before = along[is_kept], before[is_kept]
    ahead, behind = (points_at(axis.xy, along + half * spacing_px) for half in (0.5, -0.5))
    angle_deg = np.degrees(np.arctan2(*(ahead - behind).T[::-1])) % 360
    if np.isfinite(axis.angle_deg).all():  # surer than a step between whole pixels
        angle_deg = axis.angle_deg[before]
    segments = replace(axis[before], xy=points_at(axis.xy, along), angle_deg=angle_deg)
    return segments.with_columns({TRACK_LENGTH: along * size_angstrom})


def as_segments(picks: Picks, pixel_size_angstrom: float | None, spacing_px: float | None) -> Picks:
    """Give filaments the angles and track lengths that they lack; with a spacing, cut them anew."""
    if not spacing_px and TRACK_LENGTH in picks.columns and np.isfinite(picks.angle_deg).all():
        return picks
    if spacing_px:
        _require_few_segments(picks, spacing_px)
    parts: list[Picks] = []
    size_angstrom = pixel_size_angstrom or 1.0
    for own in each_filament(picks):
        if spacing_px:
            own = _cut(own, spacing_px, size_angstrom)
            # Straight tubes that stand for one curve share their ends.
            if parts and np.hypot(*(own.xy[0] - parts[-1].xy[-1])) < spacing_px / 2:
                own = own[1:]
        elif np.isnan(own.angle_deg).any():
            own = replace(own, angle_deg=_direction_deg(own.xy))
        if TRACK_LENGTH not in own.columns:
            own = own.with_columns({TRACK_LENGTH: track_px(own.xy) * size_angstrom})
        parts += [own] if len(own) else []
    return Picks.joined([picks[:0].with_columns({TRACK_LENGTH: 0.0}), *parts])


def _require_few_segments(picks: Picks, spacing_px: float) -> None:
    if sum(track_px(line)[-1] for line in lines_of(picks)) / spacing_px > MAX_SEGMENTS:
        raise InputError(
            f"the filaments of one micrograph would give over {MAX_SEGMENTS:,} segments; check "
            "their coordinates and the `spacing`"
        )


def with_priors(segments: Picks) -> Picks:
    """Add what RELION requires of filaments: they lie in the plane, with unknown polarity."""
    if not are_filaments(segments):
        return segments
    known: dict[str, ArrayLike] = {TILT_PRIOR: 90.0, FLIP_RATIO: 0.5, **segments.columns}
    return segments.with_columns(known | {PSI_PRIOR: np.round(-segments.angle_deg, 2) % 360})


def straight_tubes(picks: Picks, width_px: float) -> list[Line]:
    """Cut filaments at their gaps, and then wherever they bend (Douglas and Peucker)."""
    pending, tubes = [run for line in lines_of(picks) for run in _runs(line)][::-1], []
    while pending:
        line = pending.pop()
        (dx, dy), offset = line[-1] - line[0], line - line[0]
        off_chord = np.abs(offset[:, 0] * dy - offset[:, 1] * dx)
        if off_chord.max() > max(_STRAIGHT_WIDTHS * width_px, _ROUNDING_PX) * np.sqrt(
            dx * dx + dy * dy
        ):
            corner = int(off_chord.argmax())
            pending += [line[corner:], line[: corner + 1]]
        elif dx or dy:
            tubes.append(line)
    return tubes


def _ends(tubes: list[Line]) -> Line:
    return np.array([tube[[0, -1]] for tube in tubes]).reshape(-1, 2)


def start_end_text(picks: Picks, width_px: int) -> str:
    header = f"{START_END_MARK}\n" + loop_header("", ("rlnCoordinateX", "rlnCoordinateY"))
    return header + formatted("%d %d\n", _ends(straight_tubes(picks, width_px)))


def tagged_box_text(picks: Picks, width_px: int) -> str:
    """RELION trims half a box from each end of a tube, so the tubes are that much longer.

    The format has no comments, so a space at the end of each row says so to `read_box`.
    """
    ends = lengthened(_ends(straight_tubes(picks, width_px)), width_px / 2)
    row = f"%d\t%d\t{width_px}\t{width_px}\t%d \n"
    return formatted(row, np.rint(ends) - width_px // 2, np.resize([START, END], len(ends)))


def lengthened(ends: Line, by_px: float) -> Line:
    """Move each of the (2 n, 2) starts and ends outwards."""
    outwards = ends - ends.reshape(-1, 2, 2)[:, ::-1].reshape(-1, 2)
    return ends + by_px * outwards / np.hypot(*outwards.T).clip(1e-9)[:, None]


def helicon_text(picks: Picks, width_px: int, micrograph_name: str) -> str:
    """Two tubes that meet at a bend list the segment there once."""
    name, last = " ".join(micrograph_name.splitlines()), np.empty(0)
    text = f"#micrograph: {name}\n#segment length: {width_px}\n#segment width: {width_px}\n"
    for tube in straight_tubes(picks, width_px):
        text += formatted(f"#helix: (%d, %d),(%d, %d),{width_px}\n", tube[:1], tube[-1:])
        text += formatted("%d\t%d\n", tube[int(np.array_equal(tube[0], last)) :])
        last = tube[-1]
    return text
