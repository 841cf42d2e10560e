"""The files that cover a whole folder: RELION's list, and the table of micrographs.

Both have one sorted line for each entry, so a call changes only the lines of its own.
"""

import csv
import io
import math
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from gpupick.errors import as_options
from gpupick.formats.coordinates.relion import COORDINATE_FILE, NAME
from gpupick.formats.coordinates.star import loop_header, quoted
from gpupick.formats.micrograph import FROM_HEADER, SAME_PIXEL_SIZE
from gpupick.formats.output import OutputFolder, read_if_there, remove
from gpupick.formats.store.entries import Entry
from gpupick.formats.store.journal import Journal

LIST, TABLE = "autopick.star", "summary.csv"
_COLUMNS = (
    "micrograph,coordinates,picks,threshold,score_min,score_median,score_max,seconds,modified,"
    "error,remark,masked_share,verdict,dropped"
)
_HEADERS = {
    LIST: loop_header("coordinate_files", (NAME, COORDINATE_FILE)).encode(),
    TABLE: f"{_COLUMNS}\r\n".encode(),
}
_LINE_ENDS = {LIST: b"\n", TABLE: b"\r\n"}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NOTE = "lists"  # is there only while the lists agree with the journal
_OUTDATED = "picked with earlier settings or an earlier model, as it could not be picked again"

# Counts the entries by folder, shape, header's pixel size and whether their scan had no remark.
Tally = Counter[tuple[Any, ...]]


def save_with_lists(folder: OutputFolder, journal: Journal, must_exist: bool) -> None:
    """Save the journal, and bring the lists up to date with it."""
    note, prefix = folder.read_json(_NOTE, {}), f"{folder.path}/".removeprefix("./")
    before = stored_tally(folder)
    after = before + tally(journal.changed.values()) - tally(journal.replaced)
    odd_sizes = odd_pixel_sizes(after)
    old, new = (
        _lines(with_remarks(entries, odd_sizes), prefix)
        for entries in (journal.replaced, journal.changed.values())
    )
    if old == new and before == after and not must_exist:
        journal.save()
        return
    texts = {name: read_if_there(folder.path / name) or b"" for name in _HEADERS}
    lines = {name: _patched(name, text, old[name], new[name]) for name, text in texts.items()}
    is_sound = note.get("prefix") == prefix and odd_sizes == odd_pixel_sizes(before)
    if not is_sound or None in lines.values():
        entries = journal.all().values()
        after = tally(entries)
        lines = dict(_lines(with_remarks(entries, odd_pixel_sizes(after)), prefix))
    remove(folder.state / f"{_NOTE}.json")
    journal.save()
    for name, header in _HEADERS.items():
        folder.write(name, header + _LINE_ENDS[name].join([*sorted(lines[name] or ()), b""]))
    folder.write_json(_NOTE, {"prefix": prefix, "tally": list(after.items())})


def _patched(name: str, text: bytes, old: list[bytes], new: list[bytes]) -> list[bytes] | None:
    """Return a file's lines with some exchanged, or None if it is not as it should be."""
    lines, gone = text.removeprefix(_HEADERS[name]).split(_LINE_ENDS[name])[:-1], set(old)
    kept = [line for line in lines if line not in gone] if gone else lines
    return kept + new if text and len(kept) + len(old) == len(lines) else None


def _lines(entries: Iterable[Entry], prefix: str) -> dict[str, list[bytes]]:
    listed, table = [], io.StringIO()
    writer = csv.writer(table)
    for entry in entries:
        if entry.is_listed and not entry.dropped:
            file = prefix + entry.name + entry.relion_suffix
            listed.append(os.fsencode(f"{quoted(entry.listed_name)} {quoted(file)}"))
        if entry.is_listed or entry.error:
            writer.writerow(
                _cells(entry if entry.is_listed else Entry(*entry[:4], error=entry.error))
            )
    return {LIST: listed, TABLE: os.fsencode(table.getvalue()).split(_LINE_ENDS[TABLE])[:-1]}


def table_row(entry: Entry) -> dict[str, str]:
    return dict(zip(_COLUMNS.split(","), _cells(entry), strict=True))


def _cells(entry: Entry) -> list[str]:
    def number(value: float | None, digits: int) -> str:
        return "" if value is None or not entry.suffix else f"{value:.{digits}f}"

    return [
        _as_text(entry.listed_name),
        _as_text(entry.suffix and entry.name + entry.suffix),
        number(entry.n_picks, 0),
        *(number(score, 6) for score in (entry.threshold, *(entry.scores or [None] * 3))),
        number(entry.scan.seconds, 4),
        utc_text(entry.modified_s) if entry.modified_s else "",
        _as_text(entry.error),
        entry.remark,
        number(entry.scan.masked_share, 4),
        str(entry.suffix and entry.scan.verdict),
        entry.dropped,
    ]


def utc_text(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _as_text(starts_with_path: str) -> str:
    """A spreadsheet would run `=a.mrc` as a formula. `./=a.mrc` is text, and the same file."""
    text = starts_with_path.replace("\r\n", "\n")
    return "./" * text.startswith(_FORMULA_STARTS) + text


def with_remarks(entries: Iterable[Entry], odd_sizes: dict[Any, str]) -> Iterator[Entry]:
    for entry in entries:
        odd_size = odd_sizes and odd_sizes.get(_camera_and_size(entry))
        remarks = entry.scan.remark, odd_size, entry.is_outdated and _OUTDATED
        remark = "; ".join(text for text in remarks if isinstance(text, str) and text)
        yield entry._replace(remark=as_options(remark)) if remark else entry


def tally(entries: Collection[Entry]) -> Tally:
    keyed = ((_camera_and_size(entry), entry) for entry in entries if entry.is_listed)
    return Counter((*key, not entry.scan.remark) for key, entry in keyed if key)


def stored_tally(folder: OutputFolder) -> Tally:
    return Counter({tuple(key): n for key, n in folder.read_json(_NOTE, {}).get("tally", ())})


def _camera_and_size(entry: Entry) -> tuple[Any, ...]:
    """Files of one folder and shape come from one camera, and so should share a pixel size."""
    scan = entry.scan
    if scan.pixel_size_from != FROM_HEADER:
        return ()
    return os.path.dirname(entry.location), *scan.shape_yx, float(f"{scan.pixel_size_angstrom:.4g}")


def odd_pixel_sizes(counts: Tally) -> dict[Any, str]:
    """Return a remark for each camera and size that is not that of most of its other files."""
    trusted: dict[Any, Counter[float]] = defaultdict(Counter)
    for (*camera, size, is_trusted), count in counts.items():
        trusted[tuple(camera)][size] += count * is_trusted
    remarks = {}
    for camera, sizes in trusted.items():
        for size in sizes:
            others = sizes - Counter([size])
            unlike = {s: n for s, n in others.items() if not _is_same(s, size)}
            if 2 * sum(unlike.values()) > others.total():
                usual = max(sorted(unlike), key=unlike.__getitem__)
                remarks[*camera, size] = (
                    f"odd pixel size: {size:.4g} Å where others of its folder and shape have "
                    f"{usual:.4g} Å, so its header may be "
                    f"{'in nm' if _is_same(10 * size, usual) else 'wrong'}; "
                    "if so, give `pixel_size_angstrom`"
                )
    return remarks


def _is_same(size_angstrom: float, other_angstrom: float) -> bool:
    return math.isclose(size_angstrom, other_angstrom, rel_tol=SAME_PIXEL_SIZE)
