"""STAR tables as RELION reads and writes them: one row a line.

CIF parsers are stricter than RELION. They refuse the unquoted names that it writes, such as
`data_2024/a.mrc` or `größe.mrc`, and hold all of a million-row particles file in memory.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gpupick.errors import InputError
from gpupick.formats.coordinates.rows import CHUNK_ROWS, NotCoordinatesError, Rows, numbered_lines
from gpupick.formats.output import atomic_output

# A quote closes only before white space, and # starts a comment only at the start of a word.
WORD = re.compile(r""" "(.*?)"(?!\S) | '(.*?)'(?!\S) | \#.* | (\S+) """, re.VERBOSE)
KEYWORD = re.compile(r"data_.*|loop_|_.+", re.IGNORECASE)
NEEDS_NO_QUOTES = re.compile(r"(?!(data|loop|save|stop|global)_|_)[\w./@:+,\[\]-]+", re.I | re.A)


def star_rows(path: Path, growing: bool = False) -> Iterator[Rows]:
    """Yield every table of a file, a long one in several pieces and an empty one once.

    A block of `_name value` pairs is a table of one row. Text above the first block is ignored.
    If the file is `growing`, so is a last row that its writer has not finished.
    """
    rows, in_loop, has_title = None, False, False
    for number, line in numbered_lines(path):
        words = _words(line) if "#" in line or '"' in line or "'" in line else line.split()
        if not words:
            continue
        keyword = words[0] if len(words) == 1 and _is_keyword(line.split()[0], rows) else ""
        if keyword and keyword[0] != "_":
            if rows is not None and rows.columns:
                yield rows
            in_loop = keyword.lower() == "loop_"
            block = ("" if rows is None else rows.block) if in_loop else keyword[len("data_") :]
            rows = Rows(path, [], block)
        elif rows is None:
            has_title = True
        elif not in_loop:
            _add_pair(rows, number, words)
        elif keyword and not rows.cells:
            rows.columns.append(keyword[1:].partition("#")[0])
        elif not (growing and len(words) != len(rows.columns) and not line.endswith("\n")):
            if len(rows.line_numbers) == CHUNK_ROWS:
                yield rows
                rows = Rows(path, rows.columns, rows.block)
            rows.append(number, words)
    if rows is None and has_title:
        raise NotCoordinatesError(f"{path}: has no data_ block, so it is no STAR file")
    if rows is not None and rows.columns:
        yield rows


def _is_keyword(word: str, rows: Rows | None) -> bool:
    is_listed_path = rows is not None and len(rows.columns) == 1 and ("." in word or "/" in word)
    return bool(KEYWORD.fullmatch(word)) and not is_listed_path


def _words(line: str) -> list[str]:
    return [word[word.lastindex] for word in WORD.finditer(line) if word.lastindex]


def _add_pair(rows: Rows, line_number: int, words: list[str]) -> None:
    if len(words) != 2 or not words[0].startswith("_"):
        raise InputError(
            f"{rows.path}, line {line_number}: {words[0]!r} stands outside any table; "
            "a STAR table starts with a line that says loop_"
        )
    rows.columns.append(words[0][1:])
    rows.cells.append(words[1])
    rows.line_numbers = [line_number]


def read_star(path: str | Path) -> dict[str, dict[str, list[str]]]:
    """Return {block: {column: values}}, without the `data_` and `_` that open their names."""
    blocks: dict[str, dict[str, list[str]]] = {}
    for rows in star_rows(Path(path)):
        table = blocks.setdefault(rows.block, {column: [] for column in rows.columns})
        if list(table) != rows.columns:
            raise InputError(f"{path}: block data_{rows.block} holds two tables; give each its own")
        for column in rows.columns:
            table[column] += rows.texts(column)
    return blocks


def write_star(path: str | Path, blocks: Mapping[str, Mapping[str, Sequence[str]]]) -> None:
    """Write what `read_star` returns, each block as a loop."""
    with atomic_output(path) as file:
        file.writelines(star_lines(blocks))


def star_lines(blocks: Mapping[str, Mapping[str, Sequence[str]]]) -> Iterator[bytes]:
    for block, table in blocks.items():
        yield loop_header(block, list(table)).encode()
        for row in zip(*table.values(), strict=True):
            yield (" ".join(map(quoted, row)) + "\n").encode(errors="surrogateescape")


def loop_header(block: str, columns: Sequence[str]) -> str:
    tags = "".join(f"_{column} #{number}\n" for number, column in enumerate(columns, 1))
    return f"\n# version 30001\n\ndata_{block}\n\nloop_\n{tags}"


def quoted(text: str) -> str:
    if NEEDS_NO_QUOTES.fullmatch(text):
        return text
    for quote in sorted("\"'", key=text.count):
        if not re.search(rf"{quote}\s|[\r\n]", text):
            return quote + text + quote
    raise InputError(f"{text!r}: STAR cannot hold a line break or both kinds of quote; rename it")
