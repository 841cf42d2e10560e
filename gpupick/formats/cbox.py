"""crYOLO .cbox files: a STAR block, or plain columns in older versions."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gpupick.formats import box
from gpupick.formats.label_set import LabelSet
from gpupick.formats.picks import Picks
from gpupick.formats.rows import NotCoordinatesError, Rows, numbered_lines
from gpupick.formats.star import star_rows

THRESHOLD = 0.3  # crYOLO's default; its files also hold the candidates below it
PLAIN_COLUMNS = (*box.COLUMNS, "estimated width", "estimated height")
BOX_COLUMNS = ("CoordinateX", "CoordinateY", "Width", "Height", "Confidence")
ALL_COLUMNS = (
    *("CoordinateX", "CoordinateY", "CoordinateZ", "Width", "Height", "Depth"),
    *("EstWidth", "EstHeight", "Confidence", "NumBoxes", "Angle"),
)
HEADER = "\ndata_global\n\n_cbox_format_version 1.0\n\ndata_cryolo\n\nloop_\n" + "".join(
    f"_{column} #{number}\n" for number, column in enumerate(ALL_COLUMNS, 1)
)


def read_labels(path: Path) -> Iterator[LabelSet]:
    if any(line.strip().lower().startswith("data_") for _, line in numbered_lines(path)):
        return box.boxes_as_labels(path, _particle_rows(path), BOX_COLUMNS)
    return box.boxes_as_labels(path, box.plain_rows(path, PLAIN_COLUMNS), box.COLUMNS)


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


def picks_text(picks: Picks, box_px: int) -> str:
    values = np.column_stack((picks.xy - box_px // 2, picks.score))
    size = f"{box_px}.0 {box_px}.0"
    row = f"%.1f %.1f <NA> {size} <NA> {size} %.9f <NA> <NA>\n"
    return HEADER + row * len(picks) % tuple(values.ravel().tolist())
