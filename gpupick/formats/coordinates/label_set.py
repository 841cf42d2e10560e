"""What every label reader returns: one micrograph's labels, still in the file's own frame."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import InputError
from gpupick.formats.picks import Picks
from gpupick.formats.reading import MAX_LABELS

if TYPE_CHECKING:
    from gpupick.formats.coordinates.listed import Listed

NO_SCORE = 1.0  # as in Picks.at


@dataclass(frozen=True, slots=True)
class LabelSet:
    source: Path
    micrograph_name: str | None  # None where only the file's own name tells
    picks: Picks
    flipped_for: tuple[str, ...] = ()  # of images with these extensions, y counts from the last row
    shift_angstrom: NDArray[np.float64] | None = None  # (n, 2), to subtract
    pixel_size_angstrom: float | None = None
    fraction_of_yx: tuple[int, int] | None = None  # set if xy are fractions of the image's sides
    micrograph_uid: int | None = None
    has_candidates: bool = False  # rows of low confidence are no picks
    origin: "Listed | None" = None  # set if a list named the file

    def __str__(self) -> str:
        name = self.micrograph_name
        return str(self.source) if name is None else f"{name} in {self.source}"


def picks_from(values: NDArray[np.float64]) -> Picks:
    """Return the picks in (n, 4 or more) rows that start x, y, score, angle."""
    # Manual pickers write 0 for every score.
    score = values[:, 2].copy() if values[:, 2].any() else np.full(len(values), NO_SCORE)
    return Picks(values[:, :2].copy(), score, values[:, 3].copy())


def by_micrograph(
    path: Path, pieces: Iterable[tuple[Sequence[str] | None, Sequence[NDArray[np.float64]]]]
) -> Iterator[tuple[str | None, NDArray[np.float64]]]:
    """Gather pieces of (micrograph names, k columns) into (n, k) rows for each name.

    A file without rows gives one empty group without a name.
    """
    codes: dict[str | None, int] = {}
    code_pieces, value_pieces, n_rows = [], [], 0
    for names, columns in pieces:
        n_rows += len(columns[0])
        check_label_count(path, n_rows)
        value_pieces.append(np.stack(columns, axis=1))
        keys: Sequence[str | None] = [None] * len(columns[0]) if names is None else names
        code_pieces.append(np.array([codes.setdefault(key, len(codes)) for key in keys], int))
    if n_rows == 0:
        yield None, np.empty((0, 4))
        return
    values, row_codes = np.concatenate(value_pieces), np.concatenate(code_pieces)
    del value_pieces
    ends = np.cumsum(np.bincount(row_codes, minlength=len(codes)))
    groups = np.split(np.argsort(row_codes, kind="stable"), ends[:-1])
    for name, rows in zip(codes, groups, strict=True):
        yield name, values[rows]


def check_label_count(path: Path, n_labels: int) -> None:
    if n_labels > MAX_LABELS:
        raise InputError(f"{path}: holds more than the limit of {MAX_LABELS:,} labels; use a part")
