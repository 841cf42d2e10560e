"""EMAN .box files: the low corner and size of each box, and perhaps a score."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import InputError
from gpupick.formats.delimited import delimited_rows
from gpupick.formats.label_set import NO_SCORE, LabelSet, by_micrograph, picks_from
from gpupick.formats.picks import Picks
from gpupick.formats.rows import Rows
from gpupick.formats.tiff import TiffFile

COLUMNS = ("x", "y", "width", "height", "score")


def read_labels(path: Path) -> Iterator[LabelSet]:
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
        yield LabelSet(path, None, picks_from(values), flipped_for=TiffFile)


def picks_text(picks: Picks, box_px: int) -> str:
    values = np.column_stack((picks.xy - box_px // 2, picks.score))
    return f"%d\t%d\t{box_px}\t{box_px}\t%.9f\n" * len(picks) % tuple(values.ravel().tolist())
