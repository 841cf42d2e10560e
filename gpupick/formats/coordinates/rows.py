"""Rows of a text table, with the line numbers that error messages need."""

import math
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import InputError
from gpupick.formats.reading import reading

CHUNK_ROWS = 1_000  # few enough that their text is still in the cache when it is converted
NOT_SET = frozenset(("", "<na>", "na", "n/a", "nan", "none", "null"))
# No coordinate reaches 100,000, so one or two digits stand before a mark of thousands.
GROUPED = re.compile(r"([-+]?[1-9]\d?)([\s'.,])(\d{3}(?:(?!\2)[.,]\d*)?)")
TWO_WAY = re.compile(r"[-+]?[1-9]\d?[.,]\d{3}")
MAX_THOUSANDS = 12  # of pixels along a detector
DECIMAL = re.compile(r"[-+]?(?:\d+[\s'.,])?\d*([.,])\d+(?:[eE][-+]?\d+)?")


class NotCoordinatesError(InputError):
    """The file may be sound, but it is no list of particles."""


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield lines from 1. Bytes that are not UTF-8 are kept, as in file names."""
    with reading(path, "text"), path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(file, 1):
            if "\0" in line:
                raise InputError(
                    f"{path}, line {number}: holds zero bytes, so it is binary, UTF-16 or half "
                    "written; save it as UTF-8 text"
                )
            yield number, line


def formatted(row: str, *columns: NDArray[Any]) -> str:
    """Return the %-format `row` for each row of (n,) and (n, k) columns."""
    values = np.concatenate([c if c.ndim == 2 else c[:, None] for c in columns], 1, dtype=float)
    if "numba" in sys.modules:  # it is not worth importing for this alone
        from gpupick.formats.coordinates.number_text import table_text

        if text := table_text(row, values):
            return text
    return row * len(values) % tuple(values.ravel().tolist())


@dataclass
class Rows:
    """Consecutive rows of one table. Columns are found whatever their letter case."""

    path: Path
    columns: list[str]
    block: str = ""
    cells: list[str] = field(default_factory=list)  # row after row, so a column is a slice
    line_numbers: list[int] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.line_numbers)

    def __contains__(self, column: str) -> bool:
        return column.lower() in map(str.lower, self.columns)

    def append(self, line_number: int, cells: list[str]) -> None:
        if len(cells) != len(self.columns):
            raise InputError(
                f"{self.path}, line {line_number}: has {len(cells)} values where "
                f"{len(self.columns)} are expected; the row is cut short, or a value that holds "
                "the separator needs quotes"
            )
        self.cells += cells
        self.line_numbers.append(line_number)

    def records(self) -> list[dict[str, str]]:
        """Return each row as {column: text}."""
        rows = zip(*map(self.texts, self.columns), strict=True)
        return [dict(zip(self.columns, row, strict=True)) for row in rows]

    def texts(self, column: str) -> list[str]:
        found = [i for i, name in enumerate(self.columns) if name.lower() == column.lower()]
        if len(found) != 1:
            raise InputError(f"{self.path}: has {len(found)} columns for {column}; it needs one")
        return self.cells[found[0] :: len(self.columns)]

    def numbers(self, column: str, default: float | None = None) -> NDArray[np.float64]:
        """Return a column of finite numbers. `default` stands for an absent column or value."""
        if default is not None and column not in self:
            return np.full(len(self), default)
        with suppress(ValueError):
            values = np.fromiter(map(float, self.texts(column)), np.float64, len(self))
            if np.isfinite(values).all():
                return values
        return self._spreadsheet_numbers(column, default)

    def require_2d(self, z_column: str) -> None:
        if self.numbers(z_column, 0.0).any():
            raise NotCoordinatesError(f"{self.path}: holds 3-D coordinates; give 2-D picks")

    def coordinates(self, column: str) -> NDArray[np.float64]:
        """Return `numbers` of a table that a spreadsheet may have saved, with 1280 as 1.280."""
        texts, values = self.texts(column), self.numbers(column)
        is_fixed_point = all("." in text for text in texts) and (values >= MAX_THOUSANDS).any()
        if is_fixed_point or not any(map(TWO_WAY.fullmatch, texts)):
            return values
        return self._spreadsheet_numbers(column, None)

    def _spreadsheet_numbers(self, column: str, default: float | None) -> NDArray[np.float64]:
        decimals = filter(None, map(DECIMAL.fullmatch, self.cells))
        marks = {number[1] for number in decimals if not TWO_WAY.fullmatch(number[0])}
        values = []
        for line_number, text in zip(self.line_numbers, self.texts(column), strict=True):
            try:
                is_unset = default is not None and text.lower() in NOT_SET
                values.append(default if is_unset else _spreadsheet_number(text, marks))
            except ValueError as why:
                where = f"{self.path}, line {line_number}"
                raise InputError(f"{where}: {column} is {text!r}, {why}") from None
        return np.array(values, np.float64)


def _spreadsheet_number(text: str, decimal_marks: set[str]) -> float:
    """Read 1280,5, 1,280.5, 1.280,5 or 1 280,5. The table's other numbers tell what 1,280 is."""
    is_two_way = TWO_WAY.fullmatch(text)
    if is_two_way and len(decimal_marks) != 1:
        raise ValueError("whose mark may be of decimals or thousands; write it like 1234 or 1.2340")
    if (grouped := GROUPED.fullmatch(text)) and not (is_two_way and grouped[2] in decimal_marks):
        text = grouped[1] + grouped[3]
    with suppress(ValueError):
        if math.isfinite(value := float(text.replace(",", "."))):
            return value
    raise ValueError("not a finite number; correct or remove the row")
