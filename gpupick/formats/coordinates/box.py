"""EMAN's .box and crYOLO's .cbox: the low corner and size of each box, and perhaps a score."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import InputError
from gpupick.formats.coordinates import filaments, table
from gpupick.formats.coordinates.label_set import NO_SCORE, LabelSet, by_micrograph, picks_from
from gpupick.formats.coordinates.rows import Rows, formatted, numbered_lines
from gpupick.formats.coordinates.star import star_rows
from gpupick.formats.coordinates.table import MAX_TITLE_LINES, open_table
from gpupick.formats.filaments import TUBE_ID, are_filaments
from gpupick.formats.images import PNG_JPEG, TIFF
from gpupick.formats.picks import Picks

FLIPPED_FOR = TIFF + PNG_JPEG
COLUMNS = ("x", "y", "width", "height", "score")
PARTICLE = -3  # in place of a score, EMAN may tag a box
_LENGTHENED_ROW = re.compile(r"-?\d+\t-?\d+\t(\d+)\t\1\t-1 \n")  # see `tagged_box_text`
_TAGGED_ROW = re.compile(r'(?:[-\d.]+[\s,;"]+){2}([\d.]+)[\s,;"]+\1[\s,;"]+-[13]')

CBOX_THRESHOLD = 0.3  # crYOLO's default; its files also hold the candidates below it
OLD_CBOX_COLUMNS = (*COLUMNS, "estimated width", "estimated height")
CBOX_COLUMNS = ("CoordinateX", "CoordinateY", "Width", "Height", "Confidence")
WRITTEN_CBOX_COLUMNS = (
    *("CoordinateX", "CoordinateY", "CoordinateZ", "Width", "Height", "Depth"),
    *("EstWidth", "EstHeight", "Confidence", "NumBoxes", "Angle"),
)
VERTICES = "filament_vertices"  # the block of drawn lines, which holds centres
NO_CANDIDATES = "# Every row is a pick, whatever its confidence."
CBOX_HEADER = (
    f"{NO_CANDIDATES}\n\ndata_global\n\n_cbox_format_version 1.0\n\ndata_cryolo\n\nloop_\n"
    + "".join(f"_{column} #{number}\n" for number, column in enumerate(WRITTEN_CBOX_COLUMNS, 1))
)


def read_box(path: Path) -> Iterator[LabelSet]:
    if any(map(filaments.HELICON_MARK.search, _first_lines(path))):
        yield LabelSet(path, None, filaments.read_helicon(path), FLIPPED_FOR)
        return
    picks = _centres(path, _plain_rows(path, COLUMNS), COLUMNS)
    tags = set(picks.score.tolist())
    if tags - {filaments.MIDDLE} == {filaments.START, filaments.END}:
        picks = filaments.from_tags(path, picks)
        _, row = next(numbered_lines(path))
        if (found := _LENGTHENED_ROW.fullmatch(row)) and filaments.MIDDLE not in tags:
            picks = replace(picks, xy=filaments.lengthened(picks.xy, -int(found[1]) / 2))
    yield LabelSet(path, None, Picks.at(picks.xy) if tags == {PARTICLE} else picks, FLIPPED_FOR)


def read_box_or_table(path: Path) -> Iterator[LabelSet]:
    """EMAN2 saves its tagged boxes as NAME_boxes.txt."""
    is_box = any(map(_TAGGED_ROW.fullmatch, (line.strip('"') for line in _first_lines(path))))
    return read_box(path) if is_box else table.read_labels(path)


def _first_lines(path: Path) -> list[str]:
    return [line.strip() for _, line in itertools.islice(numbered_lines(path), MAX_TITLE_LINES)]


def read_cbox(path: Path) -> Iterator[LabelSet]:
    lines = _first_lines(path)
    if any(line.lower().startswith("data_") for line in lines):
        picks = _centres(path, _cbox_rows(path), CBOX_COLUMNS)
    else:
        picks = _centres(path, _plain_rows(path, OLD_CBOX_COLUMNS), COLUMNS)
    yield LabelSet(path, None, picks, FLIPPED_FOR, has_candidates=NO_CANDIDATES not in lines)


def _plain_rows(path: Path, columns: Sequence[str]) -> Iterator[Rows]:
    for rows in open_table(path, columns)[1]:
        if "height" not in rows:
            raise InputError(
                f"{path}: has {len(rows.columns)} columns; a box needs x, y, width and height. "
                "If these are centres, name the file .txt"
            )
        yield rows


def _cbox_rows(path: Path) -> Iterator[Rows]:
    """A drawn filament has both boxes and vertices. The vertices count only without boxes."""
    has_boxes = False
    for rows in star_rows(path):
        block = rows.block.lower()
        if block in ("global", "cryolo_include") or not rows.cells:
            continue
        if block == VERTICES and has_boxes:
            continue
        has_boxes |= block != VERTICES
        rows.require_2d("CoordinateZ")
        yield rows


def _centres(path: Path, tables: Iterator[Rows], columns: Sequence[str]) -> Picks:
    """`columns` names the corner's x and y, the width, the height and the score."""

    def centres(rows: Rows) -> list[NDArray[np.float64]]:
        x, y = map(rows.coordinates, columns[:2])
        if rows.block.lower() != VERTICES:
            x, y = x + rows.coordinates(columns[2]) // 2, y + rows.coordinates(columns[3]) // 2
        score, filament = rows.numbers(columns[4], NO_SCORE), rows.numbers("filamentid", -1.0)
        return [x, y, score, np.full(len(rows), np.nan), filament]

    ((_, values),) = by_micrograph(path, ((None, centres(rows)) for rows in tables))
    return filaments.with_numbers(picks_from(values), values[:, 4:].ravel())


def box_text(picks: Picks, box_px: int) -> str:
    if are_filaments(picks):
        return filaments.tagged_box_text(picks, box_px)
    return formatted(f"%d\t%d\t{box_px}\t{box_px}\t%.9f\n", picks.xy - box_px // 2, picks.score)


def cbox_text(picks: Picks, box_px: int) -> str:
    size = f"{box_px}.0 {box_px}.0"
    row = f"%.1f %.1f <NA> {size} <NA> {size} %.9f <NA> <NA>"
    columns = picks.xy - box_px // 2, picks.score
    if not are_filaments(picks):
        return CBOX_HEADER + formatted(f"{row}\n", *columns)
    header = f"{CBOX_HEADER}_filamentid #{len(WRITTEN_CBOX_COLUMNS) + 1}\n"
    return header + formatted(f"{row} %.1f\n", *columns, picks.column(TUBE_ID) - 1)
