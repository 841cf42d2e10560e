"""EMAN's .box and crYOLO's .cbox: the low corner and size of each box, and perhaps a score."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import InputError
from gpupick.formats.coordinates.delimited import delimited_rows
from gpupick.formats.coordinates.label_set import NO_SCORE, LabelSet, by_micrograph, picks_from
from gpupick.formats.coordinates.rows import NotCoordinatesError, Rows, numbered_lines
from gpupick.formats.coordinates.star import star_rows
from gpupick.formats.images import TIFF
from gpupick.formats.picks import Picks

COLUMNS = ("x", "y", "width", "height", "score")
CBOX_THRESHOLD = 0.3  # crYOLO's default; its files also hold the candidates below it
PLAIN_COLUMNS = (*COLUMNS, "estimated width", "estimated height")
BOX_COLUMNS = ("CoordinateX", "CoordinateY", "Width", "Height", "Confidence")
ALL_COLUMNS = (
    *("CoordinateX", "CoordinateY", "CoordinateZ", "Width", "Height", "Depth"),
    *("EstWidth", "EstHeight", "Confidence", "NumBoxes", "Angle"),
)
CBOX_HEADER = "\ndata_global\n\n_cbox_format_version 1.0\n\ndata_cryolo\n\nloop_\n" + "".join(
    f"_{column} #{number}\n" for number, column in enumerate(ALL_COLUMNS, 1)
)


def read_box(path: Path) -> Iterator[LabelSet]:
    return boxes_as_labels(path, plain_rows(path, COLUMNS), COLUMNS)


def plain_rows(path: Path, columns: Sequence[str]) -> Iterator[Rows]:
    for rows in delimited_rows(path, {"w": "width", "h": "height"}, columns):
        if "height" not in rows:
            raise InputError(
                f"{path}: has {len(rows.columns)} columns; a box needs x, y, width and height. "
                "If these are centres, name the file .txt"
            )
        yield rows


def boxes_as_labels(
    path: Path, tables: Iterator[Rows], columns: Sequence[str]
) -> Iterator[LabelSet]:
    """`columns` names the corner's x and y, the width, the height and the score."""

    def centres(rows: Rows) -> list[NDArray[np.float64]]:
        x, y, width, height = map(rows.coordinates, columns[:4])
        score = rows.numbers(columns[4], NO_SCORE)
        return [x + width // 2, y + height // 2, score, np.full(len(rows), np.nan)]

    for _, values in by_micrograph(path, ((None, centres(rows)) for rows in tables)):
        yield LabelSet(path, None, picks_from(values), flipped_for=TIFF)


def box_text(picks: Picks, box_px: int) -> str:
    values = np.column_stack((picks.xy - box_px // 2, picks.score))
    return f"%d\t%d\t{box_px}\t{box_px}\t%.9f\n" * len(picks) % tuple(values.ravel().tolist())


def read_cbox(path: Path) -> Iterator[LabelSet]:
    if any(line.strip().lower().startswith("data_") for _, line in numbered_lines(path)):
        return boxes_as_labels(path, _particle_rows(path), BOX_COLUMNS)
    return boxes_as_labels(path, plain_rows(path, PLAIN_COLUMNS), COLUMNS)


def _particle_rows(path: Path) -> Iterator[Rows]:
    for rows in star_rows(path):
        if rows.block.lower() in ("global", "cryolo_include"):
            continue
        if rows.block.lower() == "filament_vertices" and not rows.cells:
            continue
        if (rows.numbers("filamentid", -1.0) >= 0).any():
            raise NotCoordinatesError(f"{path}: holds filaments, which gpupick does not trace")
        if rows.numbers("CoordinateZ", 0.0).any():
            raise NotCoordinatesError(f"{path}: holds 3-D coordinates; give picks on micrographs")
        yield rows


def cbox_text(picks: Picks, box_px: int) -> str:
    values = np.column_stack((picks.xy - box_px // 2, picks.score))
    size = f"{box_px}.0 {box_px}.0"
    row = f"%.1f %.1f <NA> {size} <NA> {size} %.9f <NA> <NA>\n"
    return CBOX_HEADER + row * len(picks) % tuple(values.ravel().tolist())
