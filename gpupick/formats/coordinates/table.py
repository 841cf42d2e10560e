"""Plain tables as people save them, and those that hold centres: CSV, CryoPPP's and Topaz's.

csv.Sniffer is misled by titles and decimal commas. The separator is simply the one that splits a
header into x and y, or else the first row into numbers.
"""

import csv
import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import InputError
from gpupick.formats.coordinates.filaments import HELICON_MARK, with_numbers
from gpupick.formats.coordinates.label_set import NO_SCORE, LabelSet, by_micrograph, picks_from
from gpupick.formats.coordinates.rows import (
    CHUNK_ROWS,
    NotCoordinatesError,
    Rows,
    formatted,
    numbered_lines,
)
from gpupick.formats.images import MRC
from gpupick.formats.picks import Picks
from gpupick.formats.reading import reading

HEADINGS = {
    "x": ("xcoord", "xcoordinate", "coordinatex", "rlncoordinatex", "centerx", "centrex"),
    "y": ("ycoord", "ycoordinate", "coordinatey", "rlncoordinatey", "centery", "centrey"),
    "z": ("zcoord", "zcoordinate", "coordinatez", "rlncoordinatez", "centerz", "centrez"),
    "width": ("w",),
    "height": ("h",),
    "score": ("confidence", "rlnautopickfigureofmerit"),
    "name": (
        *("imagename", "image", "micrograph", "micrographname", "rlnmicrographname"),
        *("filename", "file", "micrographsfilename"),
    ),
    "psi": ("anglepsi", "rlnanglepsi"),
    "filament": ("filamentid", "helicaltubeid", "rlnhelicaltubeid"),
}
ALIASES = {heading: column for column, headings in HEADINGS.items() for heading in headings}
CRYOPPP_HEADINGS = frozenset(("xcoordinate", "ycoordinate", "diameter"))
TOPAZ_HEADER = "image_name\tx_coord\ty_coord\tscore\n"

MAX_TITLE_LINES = 100
_MOST_FURTHER_COLUMNS = 8
SEPARATORS = ";|,\t "
FILLER = re.compile(r"""(?:[\s,;|"#`()\[\]-]|px|pixels?)*""")  # an empty row, a rule or units
NUMBER = re.compile(r"[-+]?([.,]?\d+([\s'.,]\d+)*\.?(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
PIXEL_UNIT = re.compile(r"[\W_]+(px|pix|pixels?)\W*$")
SUMMARY = re.compile(r"(grand )?(total|sum|mean|average)s?:?", re.IGNORECASE)


class Layout(NamedTuple):
    n_lines_above: int
    separator: str
    headings: list[str]  # in lower case, with only letters and digits
    header_line: str = ""


def read_labels(path: Path) -> Iterator[LabelSet]:
    # A .coord file holds centres by definition, whatever follows them.
    n_further = _MOST_FURTHER_COLUMNS * path.suffix.lower().startswith(".coord")
    layout, tables = open_table(path, ("x", "y", *(f"column {3 + i}" for i in range(n_further))))
    # CryoPPP counts rows as its JPEGs do, and they show the MRC upside down.
    flipped_for = MRC if CRYOPPP_HEADINGS.issubset(layout.headings) else ()
    if not flipped_for and "X-Coordinate" in layout.header_line:
        logging.getLogger(__name__).warning(
            "%s: has no Diameter, so its y is not flipped as CryoPPP's is; if it is theirs, give "
            "`flip_y`",
            path,
        )
    for name, values in by_micrograph(path, map(_centres, tables)):
        picks = picks_from(values)
        # crYOLO counts filaments from 0, which in RELION's column means none.
        if (values[:, 4:] >= (0 if "filamentid" in layout.headings else 1)).any():
            picks = with_numbers(picks, values[:, 4])
        yield LabelSet(path, name, picks, flipped_for)


def _centres(rows: Rows) -> tuple[list[str] | None, list[NDArray[np.float64]]]:
    rows.require_2d("z")
    names = rows.texts("name") if "name" in rows else None
    if names and "" in names:
        raise InputError(
            f"{rows.path}, line {rows.line_numbers[names.index('')]}: names no micrograph; "
            "fill the name in, or remove the row"
        )
    score, angle_deg = rows.numbers("score", NO_SCORE), -rows.numbers("psi", np.nan) % 360
    x, y, filament = rows.coordinates("x"), rows.coordinates("y"), rows.numbers("filament", -1.0)
    return names, [x, y, score, angle_deg, filament]


def topaz_rows(picks: Picks, image_name: str) -> str:
    if re.search(r'["\t\r\n]|^[\s#]', image_name):
        image_name = '"' + image_name.replace('"', '""') + '"'
    return formatted(image_name.replace("%", "%%") + "\t%d\t%d\t%.9f\n", picks.xy, picks.score)


def open_table(path: Path, positional: Sequence[str]) -> tuple[Layout, Iterator[Rows]]:
    """Return a table's layout, and its rows in pieces. Without a header, columns are positional."""
    numbered = (pair for pair in numbered_lines(path) if not FILLER.fullmatch(pair[1]))
    head = list(itertools.islice(numbered, MAX_TITLE_LINES))
    lines = [line for _, line in head]
    if any(map(HELICON_MARK.search, lines)):
        raise NotCoordinatesError(f"{path}: holds EMAN's helicon filaments; name it .box")
    with reading(path, "text table", csv.Error):
        layout = _with_header(lines) or _without_header(lines, positional)
    if layout is None:
        if all(map(_is_comment, lines)) and next(numbered, None) is None:
            return Layout(0, " ", []), iter(())
        raise NotCoordinatesError(
            f"{path}: no row names the coordinate columns; add a header such as x,y, in pixels"
        )
    return layout, _pieces(path, layout, itertools.chain(head[layout.n_lines_above :], numbered))


def _pieces(path: Path, layout: Layout, numbered: Iterator[tuple[int, str]]) -> Iterator[Rows]:
    columns = [ALIASES.get(heading, heading) for heading in layout.headings]
    line_number = 0

    def lines() -> Iterator[str]:
        nonlocal line_number
        for line_number, line in numbered:  # noqa: B007
            if not _is_comment(line) and line != layout.header_line:  # joined files repeat it
                yield line

    def piece(records: list[tuple[int, list[str]]]) -> Rows:
        rows = Rows(path, columns)
        for record in records:
            rows.append(*record)
        return rows

    held: list[tuple[int, list[str]]] = []  # the last rows wait, as they may sum up the others
    with reading(path, "text table", csv.Error):
        for cells in _records(lines(), layout.separator):
            if cells and cells[-1].endswith("\n"):
                raise InputError(f"{path}, line {line_number}: quotes are still open; close them")
            held.append((line_number, _trimmed(cells, len(columns))))
            if len(held) == 2 * CHUNK_ROWS:
                yield piece(held[:CHUNK_ROWS])
                del held[:CHUNK_ROWS]
    label_places = {0, columns.index("name") if "name" in columns else 0}
    while len(held) > 1 and any(_sums_up(held[-1][1], held[-2][1], i) for i in label_places):
        held.pop()
    yield piece(held)


def _sums_up(row: list[str], above: list[str], place: int) -> bool:
    """A micrograph may be called "sum" too, but then the row above says the same."""
    label = row[place : place + 1]
    return label != above[place : place + 1] and any(map(SUMMARY.fullmatch, label))


def _is_comment(line: str) -> bool:
    return line.startswith("# ")


def _records(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    ended = (line.rstrip("\n") + "\n" for line in lines)  # so that an open quote shows
    return csv.reader(ended, delimiter=separator, skipinitialspace=True)


def _trimmed(record: list[str], n_columns: int = 0) -> list[str]:
    """Drop spaces, and the empty cells past `n_columns` with which spreadsheets pad a row."""
    cells = list(map(str.strip, record))
    while len(cells) > n_columns and not cells[-1]:
        cells.pop()
    return cells


def _split(line: str, separator: str) -> list[str]:
    return _trimmed(next(_records([line], separator)))


def _count_numbers(cells: list[str]) -> int:
    return sum(bool(NUMBER.fullmatch(cell)) for cell in cells)


def _with_header(lines: list[str]) -> Layout | None:
    """A title or comment may mention x and y too, so prefer a header that has numbers below."""
    unfitting = None
    for index, line in enumerate(lines):
        if layout := _as_header(lines.index(line), line):
            below = next((other for other in lines[index + 1 :] if not _is_comment(other)), None)
            cells = _split(below or "", layout.separator)
            may_be_header = not _is_comment(line) or len(cells) == len(layout.headings)
            if below is None or (may_be_header and _count_numbers(cells) > 1):
                return layout
            if may_be_header and not _is_comment(line):
                unfitting = layout  # reading it will name the faulty row
    return unfitting


def _as_header(index: int, line: str) -> Layout | None:
    text = line.lower().removeprefix("# ")  # numpy.savetxt writes its header as a comment
    for separator in SEPARATORS if "x" in text and "y" in text else "":
        cells = _split(text, separator)
        if separator == " " and any(cell.startswith("(") for cell in cells):
            break  # "x (nm)" is one heading
        headings = [re.sub(r"[\W_]", "", PIXEL_UNIT.sub("", cell)) for cell in cells]
        if {"x", "y"} <= {ALIASES.get(heading, heading) for heading in headings}:
            return Layout(index + 1, separator, headings, line)
    return None


def _without_header(lines: list[str], positional: Sequence[str]) -> Layout | None:
    """The table starts at the first row of which half is numbers, so a faulty row is no title."""
    # "1,5 2,5" also splits at its commas, so they come last.
    for (index, line), separator in itertools.product(enumerate(lines), ";| ,\t"):
        cells = _split(line, separator)
        if _is_comment(line) or len(cells) < 2 or cells[0].endswith(","):
            continue
        n_numbers = _count_numbers(cells)
        if 2 * n_numbers >= len(cells) and (n_numbers > 1 or NUMBER.fullmatch(cells[0])):
            # Unknown headings, such as "row,column" or "x (nm),y (nm)", are no title.
            above = "" if index == 0 or _is_comment(lines[index - 1]) else lines[index - 1]
            has_headings = len(_split(above, separator.replace(" ", "\t"))) == len(cells)
            if has_headings or len(cells) > len(positional):
                return None
            is_numbered = cells == ["0", "1"] and len(lines) > 1  # pandas heads bare columns so
            return Layout(index + is_numbered, separator, list(positional[: len(cells)]))
    return None
