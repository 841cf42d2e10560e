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

CHUNK_ROWS = 5_000  # text takes some fifty times the memory of the numbers kept from it
NOT_SET = frozenset(("", "<na>", "na", "n/a", "nan", "none", "null"))
MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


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
    cells: list[list[str]] = field(default_factory=list)
    line_numbers: list[int] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.cells)

    def __contains__(self, column: str) -> bool:
        return column.lower() in map(str.lower, self.columns)

    def append(self, line_number: int, cells: list[str]) -> None:
        if len(cells) != len(self.columns):
            raise InputError(
                f"{self.path}, line {line_number}: has {len(cells)} values where "
                f"{len(self.columns)} are expected; the row is cut short, or a value that holds "
                "the separator needs quotes"
            )
        self.cells.append(cells)
        self.line_numbers.append(line_number)

    def texts(self, column: str) -> list[str]:
        found = [i for i, name in enumerate(self.columns) if name.lower() == column.lower()]
        if len(found) != 1:
            raise InputError(f"{self.path}: has {len(found)} columns for {column}; it needs one")
        (index,) = found
        return [row[index] for row in self.cells]

    def numbers(self, column: str, default: float | None = None) -> NDArray[np.float64]:
        """Return a column of finite numbers. `default` stands for an absent column or value."""
        if default is not None and column not in self:
            return np.full(len(self), default)
        texts = self.texts(column)
        try:
            values = np.array(texts, np.float64)
            if np.isfinite(values).all():
                return values
        except ValueError:
            pass
        return np.array(list(self._careful_numbers(column, texts, default)), np.float64)

    def _careful_numbers(
        self, column: str, texts: list[str], default: float | None
    ) -> Iterator[float]:
        decimal_comma = any("," in text and not MAYBE_THOUSANDS.fullmatch(text) for text in texts)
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
                    if MAYBE_THOUSANDS.fullmatch(text)
                    else "not a finite number; correct or remove the row"
                )
                raise InputError(f"{self.path}, line {line_number}: {column} is {text!r}, {remedy}")
            yield value
