"""What a folder knows of one micrograph."""

import base64
import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpupick.formats.micrograph import describe_scale
from gpupick.formats.output import digest
from gpupick.formats.verdict import Verdict

_SAMPLE_BYTES = 16384

Stamp = tuple[int, int, int]


def stamp_of(path: str | Path) -> Stamp | None:
    """Return a file's size and its times of modification and of change; None if it is missing."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def content_digest(path: str | Path) -> str:
    """Return a digest of a file's start and middle, or "" if it cannot be read.

    The noise in so many pixels tells any two exposures apart, wherever they are moved.
    """
    if os.path.isfile(path):  # opening a pipe would wait for ever
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            start = file.read(_SAMPLE_BYTES)
            file.seek(os.fstat(file.fileno()).st_size // 2)
            return digest(start + file.read(_SAMPLE_BYTES))
    return ""


class Scan(NamedTuple):
    """All that a scan found but the peaks. `content` is the file's `content_digest`."""

    shape_yx: tuple[int, int] = (0, 0)
    diameter_px: float = 0.0
    pixel_size_angstrom: float | None = None
    pixel_size_from: str = ""
    seconds: float = 0.0
    content: str = ""
    remark: str = ""
    masked_share: float | None = None
    contrast: str | None = None
    packed_mask: str = ""
    verdict: str = Verdict.GOOD

    @property
    def scale_text(self) -> str:
        return describe_scale(self.pixel_size_angstrom, self.pixel_size_from, self.diameter_px)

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


class Entry(NamedTuple):
    """One output name. With neither picks nor an error, it only keeps the name from others.

    Entries are stored by position, so a new field goes last, with a default.
    """

    name: str
    listed_name: str
    location: str
    stamp: Stamp = (0, 0, 0)
    from_list: tuple[Any, ...] = ()  # the last fields of its `Micrograph`
    scan: Scan = Scan()
    suffix: str = ""  # of its coordinate file, if it has one
    relion_suffix: str = ""  # of the file that autopick.star names, which RELION must read
    n_picks: int = 0
    threshold: float | None = None
    scores: tuple[float, ...] = ()  # lowest, median, highest
    error: str = ""
    is_deleted: bool = False  # the micrograph, that is
    settings_key: str = ""  # of the folder's settings when it was last brought up to date
    is_outdated: bool = False  # it could not be picked again when those changed
    own_settings: Mapping[str, Any] = {}  # those of its batch, which outlast the folder's
    dropped: str = ""  # why curation keeps it from readers
    remark: str = ""  # is not stored, as it depends on the other entries

    @classmethod
    def of_json(cls, values: list[Any]) -> "Entry":
        name, listed_name, location, stamp, from_list, (shape_yx, *scan), *rest = values
        parts = tuple(stamp), tuple(from_list), Scan(tuple(shape_yx), *scan)
        entry = cls(name, listed_name, location, *parts, *rest)
        return entry._replace(scores=tuple(entry.scores))

    @property
    def content(self) -> str:
        return self.scan.content

    @property
    def is_listed(self) -> bool:
        return bool(self.suffix) and not self.is_deleted

    @property
    def modified_s(self) -> float:
        return self.stamp[1] / 1e9

    def is_of(self, path: str | Path, stamp: Stamp | None) -> bool:
        """Return whether a file with this stamp is as it was picked. chmod and mv change none."""
        if stamp is None or stamp[:2] != self.stamp[:2]:
            return False
        return stamp == self.stamp or content_digest(path) == self.content

    def without_mask(self) -> "Entry":
        """The mask is long, so only the record holds it."""
        return self._replace(scan=self.scan._replace(packed_mask=""))

    def withdrawn(self) -> "Entry":
        return Entry(*self[:5], Scan(content=self.content), own_settings=self.own_settings)
