"""Plain tables as people save them: any usual separator, with titles, comments and empty rows."""

import csv
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpupick.formats.coordinates.rows import CHUNK_ROWS, NotCoordinatesError, Rows, numbered_lines
from gpupick.formats.reading import reading

MAX_TITLE_LINES = 100
WHITE_SPACE = " "
HEADER_SEPARATORS = (";", "|", ",", "\t", WHITE_SPACE)  # "x, y" also splits at its space
NUMBER_SEPARATORS = (";", "|", WHITE_SPACE, ",", "\t")  # "1,5 2,5" also splits at its commas
NUMBER = re.compile(r"[-+]?((\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
PIXEL_UNIT = re.compile(r"[\W_]+(px|pix|pixels?)\W*$")


@dataclass(frozen=True)
class _Layout:
    n_lines_above: int
    separator: str
    columns: list[str]
    headings: list[str]
    header_line: str = ""


def delimited_rows(
    path: Path, aliases: Mapping[str, str], positional: Sequence[str]
) -> Iterator[Rows]:
    """Yield a table in pieces.

    A header names `x` and `y`; `aliases` gives the column for a heading's lower-case letters.
    Without a header, the columns are the first of `positional`.
    """
    numbered = (pair for pair in numbered_lines(path) if pair[1].strip(' \t\n\xa0,;|"#'))
    head = list(itertools.islice(numbered, MAX_TITLE_LINES))
    lines = [line for _, line in head]
    with reading(path, "text table", csv.Error):
        layout = _with_header(lines, aliases) or _without_header(lines, positional)
        if layout is None:
            if all(map(_is_comment, lines)) and next(numbered, None) is None:
                return
            raise NotCoordinatesError(
                f"{path}: no row names the coordinate columns; add a header such as x,y"
            )
        rows = Rows(path, layout.columns, headings=layout.headings)
        for number, line in itertools.chain(head[layout.n_lines_above :], numbered):
            if _is_comment(line) or line == layout.header_line:  # joined files repeat the header
                continue
            if len(rows.line_numbers) == CHUNK_ROWS:
                yield rows
                rows = Rows(path, layout.columns, headings=layout.headings)
            rows.append(number, _split(line, layout.separator, len(layout.columns)))
        yield rows


def _is_comment(line: str) -> bool:
    return line.startswith("# ")


def _split(line: str, separator: str, n_columns: int = 0) -> list[str]:
    """Split a line, without the empty cells past `n_columns` with which spreadsheets pad it."""
    if '"' in line:
        line = line.strip() if separator == WHITE_SPACE else line
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    elif separator == WHITE_SPACE:
        return line.split()
    else:
        cells = line.split(separator)
    cells = list(map(str.strip, cells))
    while len(cells) > n_columns and not cells[-1]:
        cells.pop()
    return cells


def _with_header(lines: list[str], aliases: Mapping[str, str]) -> _Layout | None:
    """A title or comment may mention x and y too, so prefer a header that fits the next row."""
    unfitting = None
    for index, line in enumerate(lines):
        if (layout := _as_header(index, line, aliases)) is None:
            continue
        below = next((other for other in lines[index + 1 :] if not _is_comment(other)), None)
        if below is None:
            return layout
        if _as_header(index, below, aliases):
            continue
        cells = _split(below, layout.separator, len(layout.columns))
        if len(cells) == len(layout.columns) and any(map(NUMBER.fullmatch, cells)):
            return layout
        if not _is_comment(line):
            unfitting = layout  # reading it will name the faulty row
            if any(map(NUMBER.fullmatch, cells)):
                break
    return unfitting


def _as_header(index: int, line: str, aliases: Mapping[str, str]) -> _Layout | None:
    text = line.lower().removeprefix("# ")  # numpy.savetxt writes its header as a comment
    if "x" not in text or "y" not in text:
        return None
    for separator in HEADER_SEPARATORS:
        headings = [re.sub(r"[\W_]", "", PIXEL_UNIT.sub("", h)) for h in _split(text, separator)]
        columns = [aliases.get(heading, heading) for heading in headings]
        if "x" in columns and "y" in columns:
            return _Layout(index + 1, separator, columns, headings, line)
    return None


def _without_header(lines: list[str], positional: Sequence[str]) -> _Layout | None:
    """The table starts at the first row of which half is numbers, so a faulty row is no title."""
    for (index, line), separator in itertools.product(enumerate(lines), NUMBER_SEPARATORS):
        cells = _split(line, separator)
        if _is_comment(line) or len(cells) < 2 or cells[0].endswith(","):
            continue
        are_numbers = [bool(NUMBER.fullmatch(cell)) for cell in cells]
        if 2 * sum(are_numbers) >= len(cells) and (are_numbers[0] or sum(are_numbers) > 1):
            if len(cells) > len(positional):
                return None
            return _Layout(index, separator, list(positional[: len(cells)]), [])
    return None
