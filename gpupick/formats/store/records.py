"""A micrograph's own file in the store: a line of JSON, then every peak as binary numbers.

Whichever process picks a micrograph writes its record, and the journal is derived from those.
"""

import json
import os
import time
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from gpupick.formats.filaments import TRACK_LENGTH, TUBE_ID
from gpupick.formats.output import (
    ForeignFileError,
    OutputFolder,
    own_digest,
    read_if_there,
    write_bytes,
)
from gpupick.formats.picks import Picks
from gpupick.formats.store import migration
from gpupick.formats.store.entries import Entry, Stamp, stamp_of

EARLIER_PICKS = "earlier_picks"
_PEAK_DTYPE = np.dtype("<f8")  # what the Picker gives, so that stored peaks select the same picks


class Record(NamedTuple):
    """`scan_key` names what gave the peaks, and `picks_key` what gave the picks.

    `files` gives the digest of each output by its suffix. `replaced` gives those of the outputs
    that were there before, which a killed run may have left.
    """

    entry: Entry
    scan_key: str
    picks_key: str
    selection: dict[str, Any]  # the fields of a `Selection`
    of_filaments: bool
    files: dict[str, str]
    replaced: dict[str, str]

    def digests(self, suffix: str) -> list[str]:
        return [known[suffix] for known in (self.files, self.replaced) if suffix in known]


class Records:
    def __init__(self, folder: OutputFolder) -> None:
        self._folder, self._opened = folder, time.strftime("%Y-%m-%d_%H%M%S")

    def read(self, name: str) -> Record | None:
        """Return None for a record that is missing or damaged; its micrograph is scanned again."""
        try:
            with open(self._path(name), "rb") as file:
                return _parsed(name, file.readline(), os.fstat(file.fileno()).st_size - file.tell())
        except OSError:
            return None

    def read_with_peaks(self, name: str) -> tuple[Record | None, Picks]:
        line, _, data = (read_if_there(self._path(name)) or b"").partition(b"\n")
        if not ((record := _parsed(name, line, len(data))) and record.scan_key):
            return record, Picks.at([])
        table = np.frombuffer(data, _PEAK_DTYPE).reshape(-1, 6 if record.of_filaments else 4)
        peaks = Picks(table[:, :2].copy(), table[:, 2].copy(), table[:, 3].copy())
        if not record.of_filaments:
            return record, peaks
        return record, peaks.with_columns(
            {TUBE_ID: table[:, 4].astype(int), TRACK_LENGTH: table[:, 5]}
        )

    def write(self, record: Record, peaks: Picks) -> None:
        further = map(peaks.column, (TUBE_ID, TRACK_LENGTH) if record.of_filaments else ())
        columns = (column[:, None] for column in (peaks.score, peaks.angle_deg, *further))
        table = np.concatenate((peaks.xy, *columns), axis=1, dtype=_PEAK_DTYPE)
        line = json.dumps([table.nbytes, *record]).encode()
        write_bytes(self._path(record.entry.name), line + b"\n" + table.tobytes())

    def stamp(self, name: str) -> Stamp | None:
        return stamp_of(self._path(name))

    def output(self, name: str, suffix: str) -> str:
        return f"{self._folder.path}/{name}{suffix}"

    def unedited(self, record: Record) -> dict[str, str]:
        """Return, by suffix, the digests of the outputs that are there as gpupick wrote them."""
        present = {}
        for suffix in record.files | record.replaced:
            path = self.output(record.entry.name, suffix)
            with suppress(ForeignFileError):
                if found := own_digest(path, record.digests(suffix)):
                    present[suffix] = found
        return present

    def edited_file(self, record: Record) -> str | None:
        """Return a coordinate file that is there, and not as gpupick wrote it."""
        entry, unedited = record.entry, self.unedited(record)
        suffixes = (s for s in (entry.relion_suffix, entry.suffix) if s and s not in unedited)
        return next(filter(os.path.exists, (self.output(entry.name, s) for s in suffixes)), None)

    def set_aside(self, entry: Entry) -> None:
        """Copy the picks of a file that another has replaced to a folder named for this call."""
        if data := entry.suffix and read_if_there(self.output(entry.name, entry.suffix)):
            ending = entry.suffix.removeprefix("_autopick")  # which RELION 3.1 would search for
            folders = (f"{EARLIER_PICKS}/{self._opened}{f'_{n}' * (n > 1)}" for n in count(1))
            paths = (self.output(f"{folder}/{entry.name}", ending) for folder in folders)
            write_bytes(next(path for path in paths if read_if_there(path) in (None, data)), data)

    def _path(self, name: str) -> str:
        return f"{self._folder.state}/peaks/{name}.peaks"


def _parsed(name: str, line: bytes, peak_bytes: int) -> Record | None:
    try:
        values = json.loads(line)
        n_bytes, entry, *rest = migration.record(name, values) if "stamp" in values else values
        record = Record(Entry.of_json(entry), *rest)
    except (ValueError, KeyError, TypeError):
        return None
    # Without its peaks, it still tells which files are gpupick's.
    return record if n_bytes == peak_bytes else record._replace(scan_key="")
