"""Rows of a text table, with the line numbers that error messages need."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import InputError
from gpupick.formats.reading import reading

CHUNK_ROWS = 1_000  # few enough that their text is still in the cache when it is converted
NOT_SET = frozenset(("", "<na>", "na", "n/a", "nan", "none", "null"))
MAX_THOUSANDS = 12  # of pixels along a detector
POINT_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+")
COMMA_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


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


@dataclass
class Rows:
    """Consecutive rows of one table. Columns are found whatever their letter case."""

    path: Path
    columns: list[str]
    block: str = ""
    headings: list[str] = field(default_factory=list)  # the columns before aliases were applied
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

    def texts(self, column: str) -> list[str]:
        found = [i for i, name in enumerate(self.columns) if name.lower() == column.lower()]
        if len(found) != 1:
            raise InputError(f"{self.path}: has {len(found)} columns for {column}; it needs one")
        return self.cells[found[0] :: len(self.columns)]

    def coordinates(self, column: str) -> NDArray[np.float64]:
        """Return `numbers` of a table that a spreadsheet may have saved, with 1280 as 1.280."""
        values = self.numbers(column)
        row = self._first_grouped_row(self.texts(column), values)
        if row is not None:
            raise InputError(
                f"{self.path}, line {self.line_numbers[row]}: {column} is "
                f"{self.texts(column)[row]!r}, whose point may mark decimals or thousands; "
                "write it like 1234 or 1.2340"
            )
        return values

    def _first_grouped_row(self, texts: list[str], values: NDArray[np.float64]) -> int | None:
        """A point may group thousands beside decimal commas, or where no other number has one."""
        if "," in "".join(self.cells) and any(map(DECIMAL_COMMA.fullmatch, self.cells)):
            return next(
                (i for i, text in enumerate(texts) if POINT_THOUSANDS.fullmatch(text)), None
            )
        if not (abs(values) < MAX_THOUSANDS).any():
            return None
        pointed = [row for row, text in enumerate(texts) if "." in text]
        if not pointed or abs(values[pointed]).max() >= MAX_THOUSANDS:
            return None
        if len(pointed) == len(texts) and not (values % 1).any():
            return None  # whole numbers, all written to three decimals
        return pointed[0] if all(POINT_THOUSANDS.fullmatch(texts[i]) for i in pointed) else None

    def numbers(self, column: str, default: float | None = None) -> NDArray[np.float64]:
        """Return a column of finite numbers. `default` stands for an absent column or value."""
        if default is not None and column not in self:
            return np.full(len(self), default)
        texts = self.texts(column)
        try:
            values = np.fromiter(map(float, texts), np.float64, len(texts))
            if np.isfinite(values).all():
                return values
        except ValueError:
            pass
        return np.array(list(self._careful_numbers(column, texts, default)), np.float64)

    def _careful_numbers(
        self, column: str, texts: list[str], default: float | None
    ) -> Iterator[float]:
        decimal_comma = any("," in text and not COMMA_THOUSANDS.fullmatch(text) for text in texts)
        for line_number, text in zip(self.line_numbers, texts, strict=True):
            if default is not None and text.lower() in NOT_SET:
                yield default
                continue
            try:
                value = float(text.replace(",", ".") if decimal_comma else text)
            except ValueError:
                value = math.nan
            if not math.isfinite(value):
                remedy = (
                    "whose comma may mark decimals or thousands; write it like 1234.5"
                    if COMMA_THOUSANDS.fullmatch(text)
                    else "not a finite number; correct or remove the row"
                )
                raise InputError(f"{self.path}, line {line_number}: {column} is {text!r}, {remedy}")
            yield value
