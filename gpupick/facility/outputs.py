"""One micrograph's outputs: whether they are up to date, and how they are made and replaced."""

import os
import zlib
from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace
from enum import Enum, auto
from pathlib import Path

from gpupick import __version__
from gpupick.errors import InputError
from gpupick.facility.identity import outranks
from gpupick.facility.marked import Marked
from gpupick.facility.records import Record, Records, Scan, Stamp, stamp_of
from gpupick.facility.settings import Job, fingerprint
from gpupick.formats import Micrograph, Picks, open_image
from gpupick.formats.coordinates.writing import SUFFIXES, picks_bytes
from gpupick.formats.folders import absolute
from gpupick.formats.output import ForeignFileError, OutputFolder, digest, own_digest, write_bytes
from gpupick.particles.model import Model

OVERLAY = "_overlay.jpg"
FORMATS_WITH_PATH, FORMATS_WITH_NAME = ("cs",), ("cs", "topaz", "helicon")  # of the micrograph
N_LOCKS = 16  # names share these, so that shards seldom wait for each other


class Need(Enum):
    NOTHING = auto()
    SELECTING = auto()  # the stored peaks will do
    SCANNING = auto()


@dataclass(frozen=True, eq=False)
class Encoded:
    """Outputs that are ready to be written. `data` goes by suffix."""

    micrograph: Micrograph
    record: Record
    peaks: Picks
    data: dict[str, bytes]


class Outputs:
    def __init__(
        self, folder: OutputFolder, job: Job, model: Model, marks: Mapping[str, Marked]
    ) -> None:
        self._folder, self.records, self._marks = folder, Records(folder), marks
        self.suffix = SUFFIXES[job.file_format]
        self._job, self._model, self._prefix = job, model, f"{folder.path}/"
        self._wanted = (OVERLAY, self.suffix) if job.overlay else (self.suffix,)
        scan = job.scan
        if scan.diameter_angstrom == model.diameter_angstrom:  # so a rerun may leave it out
            scan = replace(scan, diameter_angstrom=None)
        self._scan_key = fingerprint(__version__, model, scan)
        self._picks_key = fingerprint(job.selection)
        self._mask_files = job.scan.mask_files()

    def _keys(self, micrograph: Micrograph) -> tuple[str, str]:
        """A list, the mask files and the marks also have a say in a micrograph's results."""
        scan_key = f"{self._scan_key} {micrograph.pixel_size_angstrom}"
        if self._mask_files:
            scan_key += f" {[stamp_of(mask) for mask in self._mask_files.of(micrograph.path)]}"
        if marked := self._marks.get(micrograph.name):
            scan_key += f" {fingerprint(marked)}"
        identity = f"{micrograph.uid} {micrograph.exposure_group_id}"
        return scan_key, f"{self._picks_key} {identity}"

    def _path(self, micrograph: Micrograph, suffix: str) -> str:
        return self._prefix + micrograph.name + suffix

    def need(self, micrograph: Micrograph, stamp: Stamp | None, record: Record | None) -> Need:
        scan_key, picks_key = self._keys(micrograph)
        if record is None or (record.stamp, record.scan_key) != (stamp, scan_key):
            return Need.SCANNING
        if record.picks_key != picks_key or _misnaming(record, micrograph):
            return Need.SELECTING
        for suffix in (*self._wanted, *record.replaced):
            if not self._is_settled(self._path(micrograph, suffix), suffix, record):
                return Need.SELECTING
        return Need.NOTHING

    def _is_settled(self, path: str, suffix: str, record: Record) -> bool:
        """A killed run may have left a file unwritten, or an old one in place."""
        if suffix not in record.replaced:
            return suffix in record.files and os.access(path, os.F_OK)
        try:
            found = own_digest(path, record.digests(suffix))
        except ForeignFileError:
            return suffix in record.files or suffix not in self._wanted  # the user's edit stands
        if suffix in self._wanted:
            return found is not None and found == record.files.get(suffix)
        return found in (None, record.files.get(suffix))

    def encode(self, micrograph: Micrograph, stamp: Stamp, scan: Scan, peaks: Picks) -> Encoded:
        """Select, and encode the files. Any thread may call this."""
        selection = self._job.selection.selection(
            self._model, str(micrograph.path), scan.pixel_size_angstrom, scan.diameter_px
        )
        picks = selection.apply(peaks, scan.shape_yx, scan.diameter_px)
        data = {OVERLAY: _overlay(micrograph, picks, scan)} if self._job.overlay else {}
        data[self.suffix] = picks_bytes(
            picks,
            replace(micrograph, pixel_size_angstrom=scan.pixel_size_angstrom),
            self._job.file_format,
            shape_yx=scan.shape_yx,
            box_px=round(scan.diameter_px),
        )
        record = Record(
            absolute(micrograph.path),
            stamp,
            *self._keys(micrograph),
            scan,
            selection.threshold,
            selection.border_diameters,
            selection.min_distance_diameters,
            len(picks),
            _score_range(picks),
            {suffix: digest(content) for suffix, content in data.items()},
            {},
            astuple(selection.segmenting) if self._model.traces_filaments else None,
            micrograph.listed_name,
        )
        return Encoded(micrograph, record, peaks, data)

    def write(self, encoded: Encoded) -> Record:
        name, location = encoded.micrograph.name, encoded.record.location
        with self._folder.locked(f"picks{zlib.crc32(os.fsencode(name)) % N_LOCKS}"):
            before = self.records.read(name)
            if before and outranks(before.location, location):  # another run took the name over
                raise InputError(f"{location}: is left out for its better copy {before.location}")
            return self._write(encoded, before)

    def _write(self, encoded: Encoded, before: Record | None) -> Record:
        """Write the record, then the files. Those of other formats go once they are out of date."""
        micrograph, record, present = encoded.micrograph, encoded.record, {}
        for suffix, new in record.files.items():
            known = [new, *(before.digests(suffix) if before else ())]
            if found := own_digest(self._path(micrograph, suffix), known):
                present[suffix] = found
        others = (
            before.own_files(self._prefix + micrograph.name, tuple(encoded.data)) if before else {}
        )
        still_right = before.files if before and _same_picks(before, record) else {}
        kept = {s: found for s, found in others.items() if still_right.get(s) == found}
        for suffix in _misnaming(before, micrograph) if before else ():
            kept.pop(suffix, None)
        replaced = {s: found for s, found in present.items() if found != record.files[s]}
        stale = {suffix: found for suffix, found in others.items() if suffix not in kept}
        if kept or replaced or stale:
            record = replace(record, files=record.files | kept, replaced=replaced | stale)
        self.records.write(micrograph.name, record, encoded.peaks)
        for suffix, content in encoded.data.items():
            if present.get(suffix) != record.files[suffix]:
                write_bytes(self._path(micrograph, suffix), content)
        for suffix in stale:
            Path(self._path(micrograph, suffix)).unlink(missing_ok=True)
        return record

    def delete_outdated(self, micrograph: Micrograph, stamp: Stamp | None) -> None:
        """Delete the picks of a file that has since been replaced by one that cannot be picked."""
        record = self.records.read(micrograph.name)
        is_in_place = record and record.location == absolute(micrograph.path)
        if record and is_in_place and stamp and record.stamp[:2] != stamp[:2]:
            record.delete_own_files(self._prefix + micrograph.name)


def _misnaming(record: Record, micrograph: Micrograph) -> list[str]:
    """Return the suffixes of the files that hold a name which the micrograph no longer has."""
    if record.listed_name == micrograph.listed_name:
        return []
    is_only_moved = os.path.basename(record.listed_name) == micrograph.path.name  # noqa: PTH119
    formats = FORMATS_WITH_PATH if is_only_moved else FORMATS_WITH_NAME
    return [SUFFIXES[name] for name in formats if SUFFIXES[name] in record.files]


def _same_picks(a: Record, b: Record) -> bool:
    return (a.stamp, a.scan_key, a.picks_key) == (b.stamp, b.scan_key, b.picks_key)


def _score_range(picks: Picks) -> tuple[float, float, float] | None:
    """Picks come by falling score."""
    score, n = picks.score, len(picks)
    if not n:
        return None
    return float(score[-1]), float(score[n // 2] + score[(n - 1) // 2]) / 2, float(score[0])


def _overlay(micrograph: Micrograph, picks: Picks, scan: Scan) -> bytes:
    from gpupick.drawing import Circles, overlay_bytes

    title = os.fsencode(micrograph.path.name).decode(errors="replace")
    circles = Circles.of(picks)
    image = open_image(micrograph.path).read()
    return overlay_bytes(
        image, [circles], scan.diameter_px, title=title, mask=scan.mask, file_format="jpeg"
    )
