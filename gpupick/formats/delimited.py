"""Plain tables as people save them: any usual separator, with titles, comments and empty rows."""

import csv
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gpupick.formats.reading import reading
from gpupick.formats.rows import CHUNK_ROWS, NotCoordinatesError, Rows, numbered_lines

SEPARATORS = ("\t", ";", "|", " ", ",")  # the comma is last, since it may be a decimal mark
NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
PIXEL_UNIT = re.compile(r"[\W_]+(px|pix|pixels?)\W*$")


def delimited_rows(
    path: Path, aliases: Mapping[str, str], positional: Sequence[str]
) -> Iterator[Rows]:
    """Yield a table in pieces.

    A header is the first line that names `x` and `y`; `aliases` gives the column for a heading's
    lower-case letters. Without a header, the columns are the first of `positional`.
    """
    lines = (pair for pair in numbered_lines(path) if _has_content(pair[1]))
    with reading(path, "text table", csv.Error):
        has_title = False
        for number, line in lines:
            if header := _as_header(line, aliases):
                yield from _pieces(path, lines, *header)
                return
            if first_row := _as_numbers(line):
                separator, n_values = first_row
                if n_values > len(positional):
                    break
                from_here = itertools.chain([(number, line)], lines)
                yield from _pieces(path, from_here, separator, list(positional[:n_values]), [])
                return
            has_title = True
        else:
            if not has_title:
                return
    raise NotCoordinatesError(
        f"{path}: no row names the coordinate columns; start the table with a header such as x,y"
    )


def _has_content(line: str) -> bool:
    return bool(line.strip(' \t\n\xa0,;|"')) and not line.startswith("# ")


def _split(line: str, separator: str) -> list[str]:
    if '"' in line:
        line = line.strip() if separator == " " else line
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    elif separator == " ":
        return line.split()
    else:
        cells = line.split(separator)
    return list(map(str.strip, cells))


def _trimmed(cells: list[str], n_kept: int = 0) -> list[str]:
    """Drop the empty cells with which spreadsheets pad a row."""
    while len(cells) > n_kept and not cells[-1]:
        cells.pop()
    return cells


def _as_header(line: str, aliases: Mapping[str, str]) -> tuple[str, list[str], list[str]] | None:
    # "x, y" also splits at its space, so spaces are tried last.
    for separator in sorted(SEPARATORS, key=str.isspace):
        headings = _trimmed(_split(line, separator))
        keys = [re.sub(r"[\W_]", "", PIXEL_UNIT.sub("", heading.lower())) for heading in headings]
        columns = [aliases.get(key, key) for key in keys]
        is_prose = separator == " " and "and" in columns
        if "x" in columns and "y" in columns and not is_prose:
            return separator, columns, keys
    return None


def _as_numbers(line: str) -> tuple[str, int] | None:
    """Return the separator and width of a row that is mostly numbers, so that it is no title."""
    for separator in SEPARATORS:
        cells = _trimmed(_split(line, separator))
        n_numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in cells)
        is_comma_and_space = separator == " " and cells[0].endswith(",")
        if len(cells) >= 2 and n_numbers > len(cells) / 2 and not is_comma_and_space:
            return separator, len(cells)
    return None


def _pieces(
    path: Path,
    lines: Iterator[tuple[int, str]],
    separator: str,
    columns: list[str],
    headings: list[str],
) -> Iterator[Rows]:
    rows = Rows(path, columns, headings=headings)
    for number, line in lines:
        if len(rows.cells) == CHUNK_ROWS:
            yield rows
            rows = Rows(path, columns, headings=headings)
        rows.append(number, _trimmed(_split(line, separator), len(columns)))
    yield rows
