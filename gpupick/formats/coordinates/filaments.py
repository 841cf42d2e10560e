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
    points_at,
    track_px,
)
from gpupick.formats.picks import Picks

PSI_PRIOR, TILT_PRIOR, FLIP_RATIO = "rlnAnglePsiPrior", "rlnAngleTiltPrior", "rlnAnglePsiFlipRatio"
START, MIDDLE, END = -1, 0, -2  # EMAN's tags, in place of a box's score
HELICON_MARK = re.compile(r"#\s*(helix|segment length)\s*:", re.IGNORECASE)
_STRAIGHT_WIDTHS = 0.15  # a straight tube leaves the axis by no more
_GAP_SPACINGS = 1.75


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
    """Refuse the bare ends of tubes, which would pass for two segments each."""
    counts = np.unique(picks.column(TUBE_ID), return_counts=True)[1]
    if TRACK_LENGTH not in picks.columns and set(counts) == {2}:
        raise InputError(
            f"{name}: its filaments are given by their ends; cut them into segments with "
            "gpupick convert and `spacing`"
        )


def as_segments(picks: Picks, pixel_size_angstrom: float | None, spacing_px: float | None) -> Picks:
    """Give filaments the angles and track lengths that they lack; with a spacing, cut them anew."""
    if not spacing_px and TRACK_LENGTH in picks.columns and np.isfinite(picks.angle_deg).all():
        return picks
    parts = []
    for own in each_filament(picks):
        track, angle_deg = track_px(own.xy), own.angle_deg
        if spacing_px and track[-1] > 0:
            along = np.arange(0, track[-1] + 1e-6, spacing_px)
            ahead, behind = (points_at(own.xy, along + half * spacing_px) for half in (0.5, -0.5))
            angle_deg = np.degrees(np.arctan2(*(ahead - behind).T[::-1])) % 360
            before = own[np.searchsorted(track, along, side="right") - 1]
            own, track = replace(before, xy=points_at(own.xy, along)), along
        elif np.isnan(angle_deg).any():
            angle_deg = np.nan_to_num(direction_deg(own.xy))
        if spacing_px or TRACK_LENGTH not in own.columns:
            own = own.with_columns({TRACK_LENGTH: track * (pixel_size_angstrom or 1.0)})
        parts.append(replace(own, angle_deg=angle_deg))
    return Picks.joined([picks[:0].with_columns({TRACK_LENGTH: 0.0}), *parts])


def with_priors(segments: Picks) -> Picks:
    """Add what RELION requires of filaments: they lie in the plane, with unknown polarity."""
    if not are_filaments(segments):
        return segments
    known: dict[str, ArrayLike] = {TILT_PRIOR: 90.0, FLIP_RATIO: 0.5, **segments.columns}
    return segments.with_columns(known | {PSI_PRIOR: np.round(-segments.angle_deg, 2) % 360})


def straight_tubes(picks: Picks, width_px: float) -> list[Line]:
    """Cut filaments at their gaps, and then wherever they bend (Douglas and Peucker)."""
    pending, tubes = [], []
    for own in each_filament(picks):
        steps = np.diff(own.column(TRACK_LENGTH))  # only segments have one, and an even spacing
        usual = np.median(steps) if len(steps) else 0
        pending += np.split(own.xy, np.flatnonzero(steps > _GAP_SPACINGS * usual) + 1)
    pending.reverse()
    while pending:
        line = pending.pop()
        (dx, dy), offset = line[-1] - line[0], line - line[0]
        off_chord = np.abs(offset[:, 0] * dy - offset[:, 1] * dx)
        if off_chord.max() > max(_STRAIGHT_WIDTHS * width_px, 1.5) * np.sqrt(dx * dx + dy * dy):
            corner = int(off_chord.argmax())
            pending += [line[corner:], line[: corner + 1]]
        elif dx or dy:
            tubes.append(line)
    return tubes


def _ends(tubes: list[Line]) -> Line:
    return np.array([tube[[0, -1]] for tube in tubes]).reshape(-1, 2)


def start_end_text(picks: Picks, width_px: int) -> str:
    header = loop_header("", ("rlnCoordinateX", "rlnCoordinateY"))
    return header + formatted("%d %d\n", _ends(straight_tubes(picks, width_px)))


def tagged_box_text(picks: Picks, width_px: int) -> str:
    corners = _ends(straight_tubes(picks, width_px)) - width_px // 2
    row = f"%d\t%d\t{width_px}\t{width_px}\t%d\n"
    return formatted(row, corners, np.resize([START, END], len(corners)))


def helicon_text(picks: Picks, width_px: int, micrograph_name: str) -> str:
    """Two tubes that meet at a bend list the segment there once."""
    name, last = " ".join(micrograph_name.splitlines()), np.empty(0)
    text = f"#micrograph: {name}\n#segment length: {width_px}\n#segment width: {width_px}\n"
    for tube in straight_tubes(picks, width_px):
        text += formatted(f"#helix: (%d, %d),(%d, %d),{width_px}\n", tube[:1], tube[-1:])
        text += formatted("%d\t%d\n", tube[int(np.array_equal(tube[0], last)) :])
        last = tube[-1]
    return text
