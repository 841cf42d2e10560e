"""The two files that cover a whole folder: RELION's list, and the table of micrographs.

Each run merges its rows into those of earlier runs and of other shards, under a lock.
"""

import csv
import io
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from gpupick.facility.folder import OutputFolder
from gpupick.facility.records import Record, Records
from gpupick.formats import Micrograph, atomic_output
from gpupick.formats.coordinates.relion import coordinate_list
from gpupick.formats.coordinates.star import star_lines
from gpupick.formats.reading import reading

LIST, TABLE = "autopick.star", "summary.csv"
ROWS = "rows.jsonl"
COLUMNS = (
    *("micrograph", "coordinates", "picks", "threshold"),
    *("score_min", "score_median", "score_max", "seconds", "modified", "error"),
)
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Row(NamedTuple):
    """One micrograph. `suffix` is that of its coordinate file, or "" if it has none to list."""

    name: str
    listed_name: str
    location: str
    modified_s: float | None = None
    suffix: str = ""
    n_picks: int | None = None
    threshold: float | None = None
    score_min: float | None = None
    score_median: float | None = None
    score_max: float | None = None
    seconds: float | None = None
    error: str = ""

    @classmethod
    def of_record(cls, micrograph: Micrograph, record: Record, suffix: str) -> "Row":
        lowest, median, highest = record.scores or (None, None, None)
        return cls(
            micrograph.name, micrograph.listed_name, record.location, record.stamp[1] / 1e9, suffix,
            record.n_picks, record.threshold, lowest, median, highest, record.scan.seconds,
        )  # fmt: skip


def require_own_summary(folder: OutputFolder) -> None:
    with folder.locked("summary"):
        for name in (LIST, TABLE):
            folder.require_own(name)


def read_rows(folder: OutputFolder) -> Iterator[Row]:
    path = folder.state / ROWS
    if path.exists():
        with reading(path, "output"), path.open("rb") as file:
            for line in file:
                with suppress(ValueError):  # lost in a power cut; a rerun brings the row back
                    yield Row(*json.loads(line))


def update_summary(folder: OutputFolder, own: Mapping[str, Row]) -> None:
    """Write both files. The rows of other runs stay while their micrographs exist."""
    with folder.locked("summary"):
        locations = {row.location for row in own.values()}
        others = []
        for row in read_rows(folder):
            if row.name in own:
                continue
            if row.location in locations:
                _delete_under_old_name(folder, row)
            elif os.access(row.location, os.F_OK):
                others.append(row)
        rows = sorted([*others, *own.values()], key=lambda row: row.name)
        with atomic_output(folder.state / ROWS) as file:
            file.writelines(json.dumps(row).encode() + b"\n" for row in rows)
        folder.write(LIST, _list(folder, [row for row in rows if row.suffix]))
        folder.write(TABLE, _table(rows))


def _delete_under_old_name(folder: OutputFolder, row: Row) -> None:
    """The record stays, so that a return to this name needs no scan."""
    record = Records(folder).read(row.name)
    if record and record.location == row.location:
        record.delete_own_files(f"{folder.path}/{row.name}")


def _list(folder: OutputFolder, rows: list[Row]) -> bytes:
    files = [f"{folder.path}/{row.name}{row.suffix}".removeprefix("./") for row in rows]
    data = io.BytesIO()
    data.writelines(star_lines(coordinate_list([row.listed_name for row in rows], files)))
    return data.getvalue()


def _table(rows: Iterable[Row]) -> bytes:
    data = io.BytesIO()
    text = io.TextIOWrapper(data, "utf-8", "surrogateescape", newline="", write_through=True)
    table = csv.writer(text)
    table.writerow(COLUMNS)
    for row in rows:
        scores = (row.threshold, row.score_min, row.score_median, row.score_max)
        table.writerow(
            (
                _as_text(row.listed_name),
                _as_text(row.suffix and row.name + row.suffix),
                row.n_picks,
                *("" if score is None else f"{score:.6f}" for score in scores),
                "" if row.seconds is None else f"{row.seconds:.4f}",
                "" if row.modified_s is None else utc_text(row.modified_s),
                _as_text(row.error),
            )
        )
    return data.getvalue()


def utc_text(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _as_text(starts_with_path: str) -> str:
    """A spreadsheet would run `=a.mrc` as a formula. `./=a.mrc` is text, and the same file."""
    return "./" * starts_with_path.startswith(FORMULA_STARTS) + starts_with_path
