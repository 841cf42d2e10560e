"""The files that cover a whole folder: its rows, RELION's list and the table of micrographs."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from gpupick.facility.records import Record
from gpupick.formats import Micrograph, atomic_output
from gpupick.formats.coordinates.relion import coordinate_list
from gpupick.formats.coordinates.star import star_lines
from gpupick.formats.folders import absolute
from gpupick.formats.output import OutputFolder
from gpupick.formats.reading import reading

LIST, TABLE = "autopick.star", "summary.csv"
ROWS = "rows.jsonl"
COLUMNS = (
    *("micrograph", "coordinates", "picks", "threshold"),
    *("score_min", "score_median", "score_max", "seconds", "modified", "error", "remark"),
    "masked_share",
)
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Row(NamedTuple):
    """One output name. `suffix` is that of its coordinate file, or "" if it has none to list.

    Rows are stored by position, so a new field goes last, with a default.
    """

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
    content: str = ""  # the file's `content_digest`
    is_absent: bool = False
    remark: str = ""
    masked_share: float | None = None

    @property
    def is_shown(self) -> bool:
        """With neither picks nor an error, a row only holds its name."""
        return bool(self.suffix or self.error) and not self.is_absent

    @classmethod
    def of_record(cls, micrograph: Micrograph, record: Record, suffix: str) -> "Row":
        lowest, median, highest = record.scores or (None, None, None)
        return cls(
            micrograph.name, micrograph.listed_name, absolute(micrograph.path),
            record.stamp[1] / 1e9, suffix, record.n_picks, record.threshold,
            lowest, median, highest, record.scan.seconds, content=record.scan.content,
            remark=record.scan.remark, masked_share=record.scan.masked_share,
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


def write_rows(folder: OutputFolder, rows: Iterable[Row]) -> None:
    with atomic_output(folder.state / ROWS) as file:
        file.writelines(json.dumps(row).encode() + b"\n" for row in rows)


def write_summary(folder: OutputFolder, rows: Iterable[Row]) -> None:
    """Write all three files. Call it under the lock."""
    rows = sorted(rows, key=lambda row: row.name)
    write_rows(folder, rows)
    shown = [row for row in rows if row.is_shown]
    folder.write(LIST, _list(folder, [row for row in shown if row.suffix]))
    folder.write(TABLE, _table(shown))


def _list(folder: OutputFolder, rows: list[Row]) -> bytes:
    files = [f"{folder.path}/{row.name}{row.suffix}".removeprefix("./") for row in rows]
    return b"".join(star_lines(coordinate_list([row.listed_name for row in rows], files)))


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
                row.remark,
                "" if row.masked_share is None else f"{row.masked_share:.4f}",
            )
        )
    return data.getvalue()


def utc_text(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _as_text(starts_with_path: str) -> str:
    """A spreadsheet would run `=a.mrc` as a formula. `./=a.mrc` is text, and the same file."""
    return "./" * starts_with_path.startswith(FORMULA_STARTS) + starts_with_path
