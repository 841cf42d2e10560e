"""What a folder remembers of each micrograph: a line of JSON, then every peak as binary numbers."""

import base64
import json
import os
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpupick.filaments.segments import Segmenting
from gpupick.formats import Picks
from gpupick.formats.filaments import TRACK_LENGTH, TUBE_ID
from gpupick.formats.output import (
    ForeignFileError,
    OutputFolder,
    digest,
    own_digest,
    read_if_there,
    write_bytes,
)
from gpupick.particles.selection import Selection

PEAK_DTYPE = np.dtype("<f8")  # what the Picker gives, so that stored peaks select the same picks
PEAK_COLUMNS = 4  # x, y, score, angle; filaments add their number and track length
SAMPLE_BYTES = 16384

Stamp = tuple[int, int, int]


def stamp_of(path: str | Path) -> Stamp | None:
    """Return a file's size and its times of modification and of change; None if it is missing."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def modified_s(path: str | Path) -> float | None:
    stamp = stamp_of(path)
    return stamp and stamp[1] / 1e9


def content_digest(path: str | Path) -> str:
    """Return a digest of a file's start and middle, or "" if it cannot be read.

    The noise in so many pixels tells any two exposures apart, wherever they are moved.
    """
    if os.path.isfile(path):  # opening a pipe would wait for ever
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            start = file.read(SAMPLE_BYTES)
            file.seek(os.fstat(file.fileno()).st_size // 2)
            return digest(start + file.read(SAMPLE_BYTES))
    return ""


@dataclass(frozen=True)
class Scan:
    """All that is known of a scanned micrograph but its peaks. It is small enough to send.

    A new field here or in `Record` needs a default, which older folders then get.
    """

    shape_yx: tuple[int, int]
    diameter_px: float
    pixel_size_angstrom: float | None
    scale_text: str
    seconds: float
    content: str = ""  # its `content_digest`
    remark: str = ""  # as `Scanned` has it
    masked_share: float | None = None
    packed_mask: str = ""
    header_angstrom: float | None = None  # the pixel size again, if it came from the header

    @property
    def mask(self) -> NDArray[np.bool_] | None:
        """What was masked, at a scale of its own; None if nothing was."""
        if not self.packed_mask:
            return None
        columns, data = self.packed_mask.split()
        bits = np.frombuffer(zlib.decompress(base64.b64decode(data)), np.uint8)
        rows = bits.reshape(-1, -(-int(columns) // 8))
        return np.unpackbits(rows, axis=1, count=int(columns)).view(bool)


def packed(mask: NDArray[np.bool_]) -> str:
    """Return an (h, w) mask as `Scan` holds it: its width, and its compressed bits."""
    data = zlib.compress(np.packbits(mask, axis=1).tobytes(), 1)
    return f"{mask.shape[1]} {base64.b64encode(data).decode()}"


@dataclass(frozen=True)
class Record:
    """`scan_key` names what gave the peaks, and `picks_key` what gave the picks.

    `files` gives the digest of each output by its suffix. `replaced` gives those of the outputs
    that were there before, which a killed run may have left.
    """

    location: str
    stamp: Stamp
    scan_key: str
    picks_key: str
    scan: Scan
    threshold: float
    border_diameters: float
    min_distance_diameters: float
    n_picks: int
    scores: tuple[float, float, float] | None  # lowest, median, highest
    files: dict[str, str]
    replaced: dict[str, str]
    segmenting: tuple[float, float] | None = None  # set for filaments, as `Segmenting` has it
    listed_name: str = ""  # of the micrograph, when the files were written

    @property
    def selection(self) -> Selection:
        segmenting = Segmenting(*self.segmenting or ())
        return Selection(
            self.threshold, self.border_diameters, self.min_distance_diameters, segmenting
        )

    def digests(self, suffix: str) -> list[str]:
        return [known[suffix] for known in (self.files, self.replaced) if suffix in known]

    def own_files(self, stem: str, without: tuple[str, ...] = ()) -> dict[str, str]:
        """Return the digests of the files at `stem` + suffix that are there and were not edited."""
        present = {}
        for suffix in (self.files | self.replaced).keys() - without:
            with suppress(ForeignFileError):
                if found := own_digest(stem + suffix, self.digests(suffix)):
                    present[suffix] = found
        return present

    def delete_own_files(self, stem: str) -> None:
        for suffix in self.own_files(stem):
            Path(stem + suffix).unlink(missing_ok=True)


class Records:
    def __init__(self, folder: OutputFolder) -> None:
        self._prefix = f"{folder.state}/peaks/"

    def path(self, name: str) -> str:
        return f"{self._prefix}{name}.peaks"

    def read(self, name: str) -> Record | None:
        """Return None for a record that is missing or damaged; its micrograph is scanned again."""
        try:
            with open(self.path(name), "rb") as file:
                return _parsed(file.readline(), os.fstat(file.fileno()).st_size - file.tell())
        except OSError:
            return None

    def read_with_peaks(self, name: str) -> tuple[Record | None, Picks]:
        line, _, data = (read_if_there(self.path(name)) or b"").partition(b"\n")
        record = _parsed(line, len(data))
        is_whole = record and record.scan_key
        of_filaments = bool(record and record.segmenting)
        table = np.frombuffer(data if is_whole else b"", PEAK_DTYPE)
        table = table.reshape(-1, PEAK_COLUMNS + 2 * of_filaments)
        peaks = Picks(table[:, :2].copy(), table[:, 2].copy(), table[:, 3].copy())
        if of_filaments:
            peaks = peaks.with_columns(
                {TUBE_ID: table[:, 4].astype(int), TRACK_LENGTH: table[:, 5]}
            )
        return record, peaks

    def write(self, name: str, record: Record, peaks: Picks) -> None:
        further = map(peaks.column, (TUBE_ID, TRACK_LENGTH) if record.segmenting else ())
        columns = (column[:, None] for column in (peaks.score, peaks.angle_deg, *further))
        table = np.concatenate((peaks.xy, *columns), axis=1, dtype=PEAK_DTYPE)
        fields = vars(record) | {"scan": vars(record.scan), "peak_bytes": table.nbytes}
        write_bytes(self.path(name), json.dumps(fields).encode() + b"\n" + table.tobytes())


def _parsed(line: bytes, peak_bytes: int) -> Record | None:
    try:
        fields = json.loads(line)
        if fields.pop("peak_bytes") != peak_bytes:
            fields["scan_key"] = ""  # it still tells which files are gpupick's
        scan = Scan(**fields["scan"] | {"shape_yx": tuple(fields["scan"]["shape_yx"])})
        return Record(**fields | {"stamp": tuple(fields["stamp"]), "scan": scan})
    except (ValueError, KeyError, TypeError):
        return None
