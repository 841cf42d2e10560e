"""A row for each micrograph of the data set, and the totals over them."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import GpupickError, InputError
from gpupick.facility.curation import Curation
from gpupick.facility.input_lists import acquisitions_of
from gpupick.formats import Picks
from gpupick.formats.filaments import are_filaments
from gpupick.formats.store import LIST, Store
from gpupick.formats.store.entries import Entry, Scan, stamp_of
from gpupick.formats.store.identity import is_deleted
from gpupick.gui.listing import Entries, stamp_text
from gpupick.gui.plan import FileState, Plan
from gpupick.gui.wording import for_gui
from gpupick.particles.acquisition import Acquisition, read_acquisitions
from gpupick.particles.training.dataset import spread_order

THRESHOLDS = np.arange(101) / 100
_ROWS_BETWEEN_PAUSES = 128
_NOTHING_LISTED, _NO_PICKS = Acquisition(), np.zeros(len(THRESHOLDS), np.int32)


class Row(NamedTuple):
    """If not `is_counted`, `picks` comes from an earlier model or from the coordinate file."""

    name: str
    stamp: str
    picks: int | None
    is_counted: bool
    verdict: str
    masked: float | None
    defocus: float | None
    fit: float | None
    dropped: str
    file: FileState | None
    error: str


class _Count(NamedTuple):
    """Pick counts. `n_picks` is keyed by threshold, with None for the model's own.

    `n_from` has the count at each of `THRESHOLDS`.
    """

    key: object
    scan: Scan | None = None
    n_picks: dict[float | None, int] = {}  # noqa: RUF012 (it is never changed)
    n_from: NDArray[np.int32] = _NO_PICKS
    is_exact: bool = True  # false for filaments, whose segments depend on the other filaments
    error: str = ""

    def at(self, threshold: float | None) -> int | None:
        if threshold in self.n_picks or threshold is None or not self.scan:
            return self.n_picks.get(threshold)
        step = round(100 * threshold)
        return int(self.n_from[step]) if self.is_exact and step / 100 == threshold else None


class Survey:
    """One thread calls `check` and `count_next`. Any may read `totals` and call `rows`."""

    def __init__(self, store: Store, inputs: Iterable[str]) -> None:
        self._store, self._inputs = store, list(inputs)
        self._rows: dict[int, tuple[int, Row | None]] = {}  # (version of last change, row)
        self._counts: dict[int, _Count] = {}
        self._files: dict[int, tuple[object, FileState]] = {}
        self._waiting: list[int] = []
        self._acquisitions: tuple[object, dict[str, Acquisition]] = None, {}
        self._has_news, self._is_listed_whole = False, True
        self.totals: dict[str, Any] = {"version": 0, "plan": None}

    def rows(self, after: int) -> dict[str, Any]:
        """Return the rows that are newer than a version. A micrograph that is gone has None."""
        version, rows = self.totals["version"], list(self._rows.items())
        new = [(number, row) for number, (own, row) in rows if own > after]
        return {"version": version, "columns": Row._fields, "rows": new}

    def check(self, plan: Plan, entries: Entries, go_on: Callable[[], bool]) -> bool:
        """Update every row without scanning. Return False if `go_on` interrupted the update."""
        listing, self._entries = plan.listing, entries
        self._curation = Curation.kept_in(self._store)
        self._read_acquisitions(plan)
        for number in listing.present:  # so that a long list shows before it is checked
            if number not in self._rows:
                self._set(number, self._row(plan, number, None, False))
        self.publish(plan, is_whole=False)
        waiting = set()
        for i, number in enumerate(listing.present, 1):
            if not self._check(plan, number):
                waiting.add(number)
            if not i % _ROWS_BETWEEN_PAUSES and not go_on():
                return False
        self._is_listed_whole = (self._store.path / LIST).exists()
        for number in self._rows.keys() - set(listing.present):
            self._set(number, None)
            entry = entries.of(listing, number)
            self._is_listed_whole &= not (entry and entry.is_listed and is_deleted(entry))
        order = spread_order(len(listing.micrographs), 0)[::-1] if plan.learned else []
        self._waiting = [number for number in order if number in waiting]
        self._has_news = True
        self.publish(plan, is_whole=True)
        return True

    def count_next(self, plan: Plan) -> bool:
        """Scan one micrograph, in an order spread over the list. Return False if none is left."""
        if not self._waiting:
            return False
        number = self._waiting.pop()
        entry = self._entries.of(plan.listing, number)
        self._count(plan, number, entry, lambda: plan.peaks(number, entry))
        self._check(plan, number)
        return True

    def publish(self, plan: Plan, is_whole: bool = True) -> None:
        """Publish the changed rows. The totals are recomputed only if `is_whole`."""
        if self._has_news:
            totals = self.totals | (self._totals(plan) if is_whole else {})
            has_new_rows = any(own > self.totals["version"] for own, _ in self._rows.values())
            self.totals = totals | {"version": self.totals["version"] + has_new_rows}
            self._has_news = False

    def _totals(self, plan: Plan) -> dict[str, Any]:
        rows = {number: row for number, (_, row) in self._rows.items() if row}
        usable = [row for row in rows.values() if not row.error]
        kept = {number: row for number, row in rows.items() if not (row.error or row.dropped)}
        counted = [number for number, row in kept.items() if row.is_counted]
        n_from = sum((self._counts[n].n_from for n in counted), np.zeros(len(THRESHOLDS), int))
        files = Counter(row.file for row in usable)
        n_written = files[FileState.CURRENT] + files[FileState.EDITED]
        return {
            "plan": plan.number,
            "usable": len(usable),
            "failed": len(rows) - len(usable),
            "kept": len(kept),
            "counted": len(counted),
            "waiting": len(self._waiting),
            "picks": sum(kept[number].picks or 0 for number in counted),
            "picksFrom": n_from.tolist(),
            "files": {state: files[state] for state in FileState},
            "areFilesCurrent": n_written == len(usable) > 0 and self._is_listed_whole,
            "rules": list(self._curation.rules) if self._curation else None,
        }

    def _check(self, plan: Plan, number: int) -> bool:
        """Return whether the micrograph needs no scan."""
        entry, threshold = self._entries.of(plan.listing, number), plan.settings.threshold
        key = plan.scan_key_of(number, entry), plan.marked(number)

        def is_counted() -> bool:
            count = self._counts.get(number)
            return bool(
                count and count.key == key and (count.error or count.at(threshold) is not None)
            )

        file = self._file_state(plan, number, entry, key) if plan.has_picks else None
        if entry and plan.has_picks and not is_counted():
            self._count(plan, number, entry, lambda: plan.stored_peaks(number, entry))
        self._set(number, self._row(plan, number, file, is_done := is_counted()))
        return is_done

    def _count(
        self,
        plan: Plan,
        number: int,
        entry: Entry | None,
        find: Callable[[], tuple[Scan, Picks] | None],
    ) -> None:
        key = plan.scan_key_of(number, entry), plan.marked(number)
        try:
            if not (found := find()):
                return
            scan, peaks = found

            def select(threshold: float | None) -> Picks:
                selection = plan.selection(number, entry, scan, threshold)
                return selection.apply(peaks, scan.shape_yx, scan.diameter_px)

            n_picks = {
                threshold: len(select(threshold)) for threshold in {None, plan.settings.threshold}
            }
            score = np.sort(select(0).score)
            n_from = (len(score) - np.searchsorted(score, THRESHOLDS)).astype(np.int32)
            light = scan._replace(packed_mask="")
            self._counts[number] = _Count(key, light, n_picks, n_from, not are_filaments(peaks))
        except GpupickError as error:
            self._counts[number] = _Count(key, error=for_gui(error))

    def _file_state(self, plan: Plan, number: int, entry: Entry | None, key: object) -> FileState:
        if not (entry and entry.is_listed):
            return FileState.MISSING
        suffixes = {entry.suffix, entry.relion_suffix}
        stamps = [stamp_of(self._store.records.output(entry.name, suffix)) for suffix in suffixes]
        key = key, plan.settings.threshold, entry, stamps, self._store.records.stamp(entry.name)
        if self._files.get(number, (None,))[0] != key:
            try:
                self._files[number] = key, plan.file_state(number, entry)
            except GpupickError:  # such as a missing mask; the scan will report it
                self._files[number] = key, FileState.OUTDATED
        return self._files[number][1]

    def _row(self, plan: Plan, number: int, file: FileState | None, is_counted: bool) -> Row:
        micrograph, entry = plan.listing[number], self._entries.of(plan.listing, number)
        count = self._counts.get(number, _Count(None))
        listed = entry if entry and entry.is_listed else None
        scan = count.scan or (listed and listed.scan)
        picks = count.at(plan.settings.threshold) if count.scan else listed and listed.n_picks
        taken = self._acquisitions[1].get(micrograph.listed_name, _NOTHING_LISTED)
        stamp = stamp_of(micrograph.path)
        has_failed = entry and not listed and entry.stamp == stamp
        error = count.error if is_counted else for_gui(entry.error) if entry and has_failed else ""
        dropped = listed.dropped if listed else ""
        if self._curation and not listed:
            names = micrograph.name, micrograph.listed_name, plan.listing.locations[number]
            due = Entry(*names, scan=scan or Scan(), suffix=" ", n_picks=picks or 0)
            dropped = (
                self._curation if scan else replace(self._curation, rules=())
            ).reason_to_drop(due, taken)
        return Row(
            micrograph.name + micrograph.path.suffix,
            stamp_text(stamp),
            None if error else picks,
            is_counted and not error,
            scan.verdict if scan and not error else "",
            round(scan.masked_share, 4) if scan and scan.masked_share is not None else None,
            taken.defocus_um,
            taken.fit_angstrom,
            dropped,
            file,
            error,
        )

    def _set(self, number: int, row: Row | None) -> None:
        if self._rows.get(number, (0, None))[1] != row:
            self._rows[number], self._has_news = (self.totals["version"] + 1, row), True

    def _read_acquisitions(self, plan: Plan) -> None:
        """The input lists take precedence over the acquisition data saved in the folder."""
        key = [stamp_of(path) for path in (*self._inputs, f"{self._store.state}/acquisitions.json")]
        if key != self._acquisitions[0]:
            entries = filter(
                None, (self._entries.of(plan.listing, n) for n in plan.listing.present)
            )
            kept = acquisitions_of(self._store, entries) if key[-1] else {}
            try:
                self._acquisitions = key, kept | read_acquisitions(self._inputs)
            except InputError:  # the list is being rewritten
                self._acquisitions = None, kept | self._acquisitions[1]
