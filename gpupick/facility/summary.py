"""The files that cover a whole folder: its rows, RELION's list and the table of micrographs."""

import csv
import io
import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from gpupick.errors import as_options
from gpupick.facility.records import Record
from gpupick.formats import Micrograph, atomic_output
from gpupick.formats.coordinates.cryosparc import joined_bytes
from gpupick.formats.coordinates.relion import coordinate_list_bytes
from gpupick.formats.folders import absolute
from gpupick.formats.output import OutputFolder
from gpupick.formats.reading import reading
from gpupick.particles.remarks import remark_on_pixel_size

LIST, TABLE, JOINED_CS = "autopick.star", "summary.csv", "autopick.cs"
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
    scan_remark: str = ""
    masked_share: float | None = None
    shape_yx: tuple[int, int] = (0, 0)
    header_angstrom: float | None = None  # the pixel size, if it came from the file's header
    scale_remark: str = ""  # it changes as other files come and go

    @property
    def remark(self) -> str:
        return "; ".join(filter(None, (self.scan_remark, self.scale_remark)))

    @property
    def is_shown(self) -> bool:
        """With neither picks nor an error, a row only holds its name."""
        return bool(self.suffix or self.error) and not self.is_absent

    @classmethod
    def of_record(cls, micrograph: Micrograph, record: Record, suffix: str) -> "Row":
        scan = record.scan
        lowest, median, highest = record.scores or (None, None, None)
        return cls(
            micrograph.name, micrograph.listed_name, absolute(micrograph.path),
            record.stamp[1] / 1e9, suffix, record.n_picks, record.threshold,
            lowest, median, highest, scan.seconds, content=scan.content,
            scan_remark=as_options(scan.remark), masked_share=scan.masked_share,
            shape_yx=scan.shape_yx, header_angstrom=scan.header_angstrom,
        )  # fmt: skip


def require_own_summary(folder: OutputFolder, file_format: str) -> None:
    with folder.locked("summary"):
        for name in (LIST, TABLE, JOINED_CS) if file_format == "cs" else (LIST, TABLE):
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
    rows = _with_scale_remarks(sorted(rows, key=lambda row: row.name))
    write_rows(folder, rows)
    shown = [row for row in rows if row.is_shown]
    listed = [row for row in shown if row.suffix]
    files = [f"{folder.path}/{row.name}{row.suffix}".removeprefix("./") for row in listed]
    folder.write(LIST, coordinate_list_bytes([row.listed_name for row in listed], files))
    folder.write(TABLE, _table(shown))


def _with_scale_remarks(rows: list[Row]) -> list[Row]:
    """Files of one folder and shape come from one camera, and so should share a pixel size."""
    groups = defaultdict(list)
    for row in rows:
        if row.header_angstrom and row.is_shown:
            groups[os.path.dirname(row.location), *row.shape_yx].append(row)  # noqa: PTH120
    remarks: dict[str, str] = {}
    for group in groups.values():
        sizes = [float(f"{row.header_angstrom:.4g}") for row in group]
        trusted = Counter(s for s, row in zip(sizes, group, strict=True) if not row.scan_remark)
        of_size = {s: as_options(remark_on_pixel_size(s, trusted - Counter([s]))) for s in {*sizes}}
        remarks |= {row.name: of_size[size] for size, row in zip(sizes, group, strict=True)}
    return [row._replace(scale_remark=remarks.get(row.name, "")) for row in rows]


def write_joined_cs(folder: OutputFolder) -> None:
    """Join the listed .cs files into the one that cryoSPARC imports. With none, it goes too."""
    with folder.locked("summary"):
        listed = [row for row in read_rows(folder) if row.is_shown and row.suffix == ".cs"]
        if files := list(filter(Path.exists, (folder.path / f"{row.name}.cs" for row in listed))):
            folder.write(JOINED_CS, joined_bytes(files))
        else:
            folder.delete(JOINED_CS)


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
