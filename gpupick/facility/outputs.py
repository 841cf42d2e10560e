"""One micrograph's outputs: whether they are up to date, and how they are made and replaced."""

import os
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import astuple, replace
from enum import Enum, auto
from typing import NamedTuple

from gpupick import __version__
from gpupick.backends.workers import Workers
from gpupick.errors import GpupickError, InputError, enough_memory
from gpupick.facility.marked import Marked
from gpupick.facility.scanning import Outcome, Scanner
from gpupick.facility.settings import PickConfig, fingerprint
from gpupick.facility.stopping import deferring_stop
from gpupick.filaments.segments import Segmenting
from gpupick.formats import Micrograph, Picks, open_image
from gpupick.formats.coordinates.writing import SUFFIXES, picks_bytes
from gpupick.formats.folders import absolute
from gpupick.formats.output import ForeignFileError, digest, own_digest, write_bytes
from gpupick.formats.store import Store
from gpupick.formats.store.entries import Entry, Scan, Stamp, stamp_of
from gpupick.formats.store.identity import is_replaced, outranks
from gpupick.formats.store.records import Record
from gpupick.imaging.mask_files import MaskFiles
from gpupick.particles.selection import Selection

OVERLAY = "_overlay.jpg"
_READ_BY_RELION = ("star", "box", "start-end")  # any other format gets a STAR file beside it


class Need(Enum):
    NOTHING = auto()
    SELECTING = auto()  # the stored peaks will do
    SCANNING = auto()


class Task(NamedTuple):
    micrograph: Micrograph
    stamp: Stamp | None  # taken before the file is read, so that any later change shows
    marked: Marked | None = None
    may_be_archived: bool = False  # not among the inputs, so only its stored peaks may be left


class Written(NamedTuple):
    """`has_stale_files` is true if files of an earlier run wait to be deleted."""

    entry: Entry
    has_stale_files: bool = False
    has_set_aside: bool = False


Result = Written | GpupickError
Results = Generator[tuple[int, Result], None, None]


class _Encoded(NamedTuple):
    record: Record
    peaks: Picks
    data: dict[str, bytes]  # by suffix


class Outputs:
    """Checks and writes micrographs' outputs. It can be pickled for another process."""

    def __init__(self, store: Store, config: PickConfig) -> None:
        self._store, self._records, self.config = store, store.records, config
        settings = config.settings
        relion_format = settings.format if settings.format in _READ_BY_RELION else "star"
        self._formats = {SUFFIXES[name]: name for name in (relion_format, settings.format)}
        self._suffixes = SUFFIXES[settings.format], SUFFIXES[relion_format]
        masks = *settings.all_masks, *filter(None, [settings.unmask])
        self._mask_files = MaskFiles(masks) if masks else None
        options = config.picker_options() | {"mask": None}
        self._scan_key = fingerprint(__version__, config.model, options, *config.other_species)
        lengths = settings.border, settings.min_distance, settings.spacing, settings.min_length
        self._picks_key = fingerprint(settings.threshold, lengths)

    def _keys(self, task: Task) -> tuple[str, str]:
        """Return the keys of the scan and of the picks. They cover the list, masks and marks."""
        micrograph = task.micrograph
        scan_key = f"{self._scan_key} {micrograph.pixel_size_angstrom}"
        for mask in self._mask_files.of(micrograph.path) if self._mask_files else ():
            scan_key += f" {(stamp_of(mask) or ())[:2]}"
        scan_key += f" {fingerprint(task.marked)}" if task.marked else ""
        # Some formats write these into the file.
        names = f"{micrograph.listed_name} {micrograph.uid} {micrograph.exposure_group_id}"
        return scan_key, f"{self._picks_key} {names}"

    def _wanted(self, task: Task) -> list[str]:
        return [OVERLAY] * bool(self.config.settings.overlay and task.stamp) + [*self._formats]

    def need(self, task: Task, record: Record | None) -> Need:
        path, (scan_key, picks_key) = task.micrograph.path, self._keys(task)
        if not record or record.scan_key != scan_key:
            return Need.SCANNING
        if not (record.entry.is_of(path, task.stamp) or (task.may_be_archived and not task.stamp)):
            return Need.SCANNING
        entry, wanted = record.entry, self._wanted(task)
        if (record.picks_key, entry.location, entry.suffix) != (
            picks_key,
            absolute(path),
            wanted[-1],
        ):
            return Need.SELECTING
        is_whole = all(
            self._is_up_to_date(record, s, s in wanted) for s in (*wanted, *record.replaced)
        )
        return Need.NOTHING if is_whole else Need.SELECTING

    def _is_up_to_date(self, record: Record, suffix: str, is_wanted: bool) -> bool:
        """Check one file. A killed run may have left it unwritten, or an old one in place."""
        path = self._records.output(record.entry.name, suffix)
        if suffix not in record.replaced:
            return suffix in record.files and os.access(path, os.F_OK)
        try:
            found = own_digest(path, record.digests(suffix))
        except ForeignFileError:
            return suffix in record.files or not is_wanted  # the user's edit stands
        return found == record.files.get(suffix) if found else not is_wanted

    def from_stored_peaks(self, tasks: Sequence[Task], threads: int | None) -> Results:
        def stored(task: Task) -> Outcome:
            record, peaks = self._records.read_with_peaks(task.micrograph.name)
            if record and record.scan_key == self._keys(task)[0]:
                return record.entry.scan, peaks
            return InputError(f"{task.micrograph.path}: another run has just picked it; run again")

        return self._written(tasks, enumerate(map(stored, tasks)), threads)

    def from_scans(self, tasks: Sequence[Task], scanner: Scanner, threads: int | None) -> Results:
        """Marks go into the stored peaks, so that the report and the classes see them too."""

        def with_marks(task: Task, outcome: Outcome) -> Outcome:
            if not task.marked or isinstance(outcome, GpupickError):
                return outcome
            return outcome[0], task.marked.apply(outcome[1], outcome[0])

        with closing(scanner.scan([task.micrograph for task in tasks])) as outcomes:
            marked = ((place, with_marks(tasks[place], outcome)) for place, outcome in outcomes)
            yield from self._written(tasks, marked, threads)

    def _written(
        self, tasks: Sequence[Task], outcomes: Iterable[tuple[int, Outcome]], threads: int | None
    ) -> Results:
        def encode(item: tuple[int, Outcome]) -> tuple[int, _Encoded | GpupickError]:
            place, outcome = item
            if isinstance(outcome, GpupickError):
                return place, outcome
            try:
                with enough_memory(tasks[place].micrograph.path):
                    return place, self._encode(tasks[place], *outcome)
            except GpupickError as error:
                return place, error

        # Only drawing is slow enough to gain from threads.
        each = Workers(threads).stream if self.config.settings.overlay else map
        for place, encoded in each(encode, outcomes):
            with deferring_stop():  # no stop until the caller has recorded the result too
                try:
                    result = encoded if isinstance(encoded, GpupickError) else self._write(encoded)
                except GpupickError as error:
                    result = error
                yield place, result

    def _encode(self, task: Task, scan: Scan, peaks: Picks) -> _Encoded:
        micrograph, model = task.micrograph, self.config.model
        selection = self.config.settings.selection(model, str(micrograph.path), scan)
        picks = selection.apply(peaks, scan.shape_yx, scan.diameter_px)
        data = {OVERLAY: _overlay(micrograph, picks, scan)} if OVERLAY in self._wanted(task) else {}
        at_scale = replace(micrograph, pixel_size_angstrom=scan.pixel_size_angstrom)
        for suffix, name in self._formats.items():
            data[suffix] = picks_bytes(
                picks, at_scale, name, shape_yx=scan.shape_yx, box_px=round(scan.diameter_px)
            )
        entry = Entry(
            micrograph.name, micrograph.listed_name, absolute(micrograph.path),
            task.stamp or (0, 0, 0),
            (micrograph.pixel_size_angstrom, micrograph.uid, micrograph.exposure_group_id),
            scan, *self._suffixes, len(picks), selection.threshold, _score_range(picks),
        )  # fmt: skip
        fields = vars(selection) | {"segmenting": astuple(selection.segmenting)}
        files = {suffix: digest(content) for suffix, content in data.items()}
        record = Record(entry, *self._keys(task), fields, model.traces_filaments, files, {})
        return _Encoded(record, peaks, data)

    def _write(self, encoded: _Encoded) -> Written:
        """Write the record, then the files. Files of other formats stay if still up to date."""
        record, peaks, data = encoded
        entry, records = record.entry, self._records
        with self._store.locked(f"picks {entry.name}"):
            before = records.read(entry.name) or record._replace(files={})
            if outranks(before.entry.location, entry.location):  # a better copy has the name
                return Written(entry)
            if not any(entry.stamp):  # the micrograph is archived
                entry = entry._replace(stamp=before.entry.stamp)
            present = records.unedited(before)
            if before.entry.suffix != entry.suffix and (edited := records.edited_file(before)):
                raise InputError(
                    f"{edited}: was edited, and another format would lose that; use gpupick "
                    "convert, or delete the file to pick anew"
                )
            for suffix, new in record.files.items():
                path = records.output(entry.name, suffix)
                if suffix not in present and os.path.lexists(path):
                    if before.files.get(suffix) != new:  # else the user's edit stands
                        own_digest(path, [new])
                    present[suffix] = new
            if has_set_aside := is_replaced(before.entry, entry.location, entry.content):
                records.set_aside(before.entry)
            is_same = _keys_of_picks(before) == _keys_of_picks(record)
            kept = {s: d for s, d in present.items() if is_same and before.files.get(s) == d}
            files = kept | record.files
            replaced = {suffix: old for suffix, old in present.items() if old != files.get(suffix)}
            records.write(record._replace(entry=entry, files=files, replaced=replaced), peaks)
            for suffix, content in data.items():
                if present.get(suffix) != files[suffix]:
                    write_bytes(records.output(entry.name, suffix), content)
        return Written(entry.without_mask(), bool(replaced.keys() - files), has_set_aside)


def selection_of(record: Record) -> Selection:
    selection = Selection(**record.selection)
    return replace(selection, segmenting=Segmenting(*record.selection["segmenting"]))


def _keys_of_picks(record: Record) -> tuple[str, ...]:
    return record.entry.content, record.scan_key, record.picks_key


def _score_range(picks: Picks) -> tuple[float, ...]:
    """Return the lowest, median and highest score. Picks are sorted by falling score."""
    score, n = picks.score, len(picks)
    if not n:
        return ()
    return float(score[-1]), float(score[n // 2] + score[(n - 1) // 2]) / 2, float(score[0])


def _overlay(micrograph: Micrograph, picks: Picks, scan: Scan) -> bytes:
    from gpupick.drawing import Circles, overlay_bytes

    title = os.fsencode(micrograph.path.name).decode(errors="replace")
    image, circles = open_image(micrograph.path), Circles.of(picks)
    return overlay_bytes(
        image, [circles], scan.diameter_px, title=title, mask=scan.mask, file_format="jpeg"
    )
