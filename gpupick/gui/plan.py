"""What Pick all would write now. The GUI reads all picks and file states through this.

It uses the picking code to decide which files are up to date, so the two cannot disagree.
"""

import functools
import os
import shlex
from collections.abc import Mapping
from dataclasses import replace
from enum import StrEnum
from pathlib import Path

from gpupick.errors import GpupickError
from gpupick.facility.job import Job
from gpupick.facility.kept_settings import Request
from gpupick.facility.marked import Marked, read_marks
from gpupick.facility.outputs import Need, Outputs, Task, selection_of
from gpupick.facility.own_model import MODEL
from gpupick.facility.scanning import LocalScanner, latest_scans
from gpupick.facility.settings import (
    OF_MICROGRAPHS,
    Changes,
    PickConfig,
    Settings,
    as_words,
    fingerprint,
)
from gpupick.formats import Picks
from gpupick.formats.folders import absolute
from gpupick.formats.store import Store
from gpupick.formats.store.entries import Entry, Scan, content_digest, stamp_of
from gpupick.gui.learning import Learned
from gpupick.gui.listing import Listing
from gpupick.gui.marking import Marking
from gpupick.gui.opening import Setup
from gpupick.particles.selection import Selection


class FileState(StrEnum):
    CURRENT = "current"
    OUTDATED = "outdated"
    MISSING = "missing"
    EDITED = "edited"


class Plan:
    """Immutable, so any thread may use it. `number` increases with each new plan.

    Without a model it has picks only if it `shows_stored_picks`. `masks_key` changes whenever a
    mask file does.
    """

    def __init__(
        self,
        store: Store,
        listing: Listing,
        marking: Marking,
        learned: Learned | None,
        shows_stored_picks: bool,
        masks_key: str,
        number: int,
    ) -> None:
        self._store, self.listing, self.learned, self.number = store, listing, learned, number
        self.shows_stored_picks = shows_stored_picks and not learned
        self.changes = _changes(store, learned, marking.has_any)
        others = {name: value for name, value in self.changes.items() if name != "model"}
        self._request = Request(store, Job(store.path, others))
        self._kept = Settings.kept_in(store)
        self.settings = self._kept.changed(others)
        self._marks, self._n_strokes = marking.marks, dict(marking.n_strokes)
        self._outputs: dict[str, Outputs] = {}
        self._batches: dict[str, Settings] = {}
        has_other_marks = self.settings.marks not in (None, absolute(store.path))
        self._other_marks = self.settings.marks if has_other_marks else None
        # Neither the threshold nor the marks change what a scan finds.
        self.scan_key = fingerprint(
            learned.generation if learned else self.shows_stored_picks,
            replace(self.settings, threshold=None, marks=self._other_marks, model=None),
            sorted(self.changes.keys() & OF_MICROGRAPHS),
            masks_key,
        )

    @property
    def has_picks(self) -> bool:
        return bool(self.learned or self.shows_stored_picks)

    @property
    def keeps_settings(self) -> bool:
        return self.settings == self._kept

    def command(self, setup: Setup) -> str:
        """Return the equivalent `gpupick pick` command."""
        words, out = as_words(self.changes), ("--out", str(setup.out))
        return shlex.join(["gpupick", "pick", *input_words(setup), *words[:2], *out, *words[2:]])

    def settings_of(self, entry: Entry | None) -> Settings:
        """Each batch keeps its own mask and pixel size, unless the GUI was given others."""
        own = entry.own_settings if entry else {}
        if (batch := repr(own)) not in self._batches:
            self._batches[batch] = self._request.for_batch(self.settings, own, is_given=True)
        return self._batches[batch]

    def scan_key_of(self, number: int, entry: Entry | None) -> tuple[object, ...]:
        """Return a cache key for the micrograph's scan."""
        micrograph = self.listing[number]
        own = self._n_strokes.get(number), stamp_of(micrograph.path), micrograph.pixel_size_angstrom
        return self.scan_key, self.settings_of(entry).pixel_size, *own

    def marked(self, number: int) -> Marked:
        if self._other_marks:
            return self._marks_elsewhere.get(self.listing.locations[number], Marked())
        return Marked.of(self._marks.get(number, {}))

    @functools.cached_property
    def _marks_elsewhere(self) -> Mapping[str, Marked]:
        return read_marks(Path(self._other_marks or ""), self.listing.listed(), must_fit=False)

    def stored_peaks(self, number: int, entry: Entry | None) -> tuple[Scan, Picks] | None:
        """Return the stored peaks, with the marks applied, if they are still up to date."""
        if not entry:
            return None
        record, peaks = self._store.records.read_with_peaks(entry.name)
        if not (record and record.scan_key):
            return None
        if self.shows_stored_picks:
            is_same = _is_of_same_image(record.entry, self.listing[number].path)
            scan = record.entry.scan
            return (scan, self.marked(number).apply(peaks, scan)) if is_same else None
        need = self._outputs_of(entry).need(self._task(number, entry), record)
        return None if need is Need.SCANNING else (record.entry.scan, peaks)

    def scan(self, number: int, entry: Entry | None) -> tuple[Scan, Picks]:
        """Return the model's peaks, before the marks."""
        assert self.learned
        scanner = LocalScanner(self._outputs_of(entry).config, self.learned.backend)
        ((_, outcome),) = scanner.scan([self.listing[number]])
        latest_scans.clear()
        if isinstance(outcome, GpupickError):
            raise outcome
        return outcome

    def peaks(self, number: int, entry: Entry | None) -> tuple[Scan, Picks]:
        if stored := self.stored_peaks(number, entry):
            return stored
        scan, peaks = self.scan(number, entry)
        return scan, self.marked(number).apply(peaks, scan)

    def selection(
        self, number: int, entry: Entry | None, scan: Scan, threshold: float | None
    ) -> Selection:
        """A `threshold` of None stands for the model's own."""
        if self.learned:
            settings = replace(self.settings_of(entry), threshold=threshold)
            return settings.selection(self.learned.model, str(self.listing[number].path), scan)
        record = entry and self._store.records.read(entry.name)
        stored = selection_of(record) if record else Selection(1.0)
        return stored if threshold is None else replace(stored, threshold=threshold)

    def file_state(self, number: int, entry: Entry | None) -> FileState:
        if not (entry and entry.is_listed and (record := self._store.records.read(entry.name))):
            return FileState.MISSING
        if self._store.records.edited_file(record):
            return FileState.EDITED
        if not os.path.exists(self._store.records.output(entry.name, entry.suffix)):  # noqa: PTH110
            return FileState.MISSING
        if self.learned:
            need = self._outputs_of(entry).need(self._task(number, entry), record)
            is_current = need is Need.NOTHING and record.entry.n_picks == entry.n_picks
        else:
            is_current = self.settings.threshold == self._kept.threshold and not self._marks
            is_current &= _is_of_same_image(entry, self.listing[number].path)
        return FileState.CURRENT if is_current else FileState.OUTDATED

    def _task(self, number: int, entry: Entry) -> Task:
        micrograph = replace(self.listing[number], name=entry.name)
        return Task(micrograph, stamp_of(micrograph.path), self.marked(number) or None)

    def _outputs_of(self, entry: Entry | None) -> Outputs:
        assert self.learned
        if (batch := repr(entry.own_settings if entry else {})) not in self._outputs:
            config = PickConfig.of(self.settings_of(entry), self.learned.model)
            self._outputs[batch] = Outputs(self._store, config)
        return self._outputs[batch]


def input_words(setup: Setup) -> list[str]:
    return [*setup.inputs, *(word for glob in setup.include for word in ("--include", glob))]


def _changes(store: Store, learned: Learned | None, has_work: bool) -> Changes:
    """Return the changes that make `pick` use the GUI's settings instead of the saved ones.

    The model is given explicitly, since `pick` might otherwise train a new one.
    """
    kept, shown = Settings.kept_in(store), Settings.pending_in(store)
    shown = replace(
        shown,
        model=learned.path if learned else absolute(store.path / MODEL),
        marks=absolute(store.path) if has_work else shown.marks,
    )
    usual = Settings(**{name: getattr(kept, name) for name in OF_MICROGRAPHS})
    changes = shown.differences_from(usual) | shown.differences_from(kept)
    return {name: value for name, value in changes.items() if name != "seed"}


def _is_of_same_image(entry: Entry, path: Path) -> bool:
    """A folder of format 1 has no digests."""
    return entry.content in ("", content_digest(path))
