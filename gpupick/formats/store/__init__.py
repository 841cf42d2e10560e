"""The one description of an output folder: its settings, and each micrograph's entry and files.

Every command changes a folder through `Store`, and reads picks only through its list. The process
that picks a micrograph writes its record and its files. `commit` then enters the record in the
journal, and updates the lists. A file is deleted only once no list names it.
"""

import json
import logging
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpupick.errors import InputError
from gpupick.formats.coordinates.cryosparc import joined_bytes
from gpupick.formats.folders import absolute
from gpupick.formats.images import image_extension
from gpupick.formats.micrograph import Micrograph, project_root
from gpupick.formats.output import STATE, OutputFolder, read_if_there, remove, write_bytes
from gpupick.formats.store import lists, migration
from gpupick.formats.store.entries import Entry, content_digest
from gpupick.formats.store.identity import Register, is_deleted, is_replaced, outranks
from gpupick.formats.store.journal import Journal
from gpupick.formats.store.lists import LIST, TABLE
from gpupick.formats.store.records import EARLIER_PICKS, Record, Records

JOINED_CS = "autopick.cs"
SPECIES_NOTE = "species"  # in the state of a folder that holds one for each species
# A call looks for deleted micrographs among at most this many, and so many for each of its own.
_ALWAYS_CHECKED, _CHECKED_PER_RESULT = 2000, 20


@dataclass
class State:
    """What concerns the whole folder. Settings are as `facility.settings` stores them."""

    settings: dict[str, Any] = field(default_factory=dict)
    pending: dict[str, Any] = field(default_factory=dict)  # set in the GUI, and not yet picked with
    settings_key: str = ""
    is_uniform: bool = True  # every listed entry has that key
    traces_filaments: bool | None = None  # None until there are picks
    models: dict[str, dict[str, Any]] = field(default_factory=dict)  # notes on model.npz, by digest
    recent_remarks: list[bool] = field(default_factory=list)  # whether the latest scans had any
    curation: dict[str, Any] | None = None  # the fields of a `facility.curation.Curation`
    gui: dict[str, Any] = field(default_factory=dict)


class Store(OutputFolder):
    """Reading writes nothing, so a folder of any format may be read-only."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.records, self._state_path = Records(self), self.state / "store.json"

    @classmethod
    def around(cls, path: Path) -> "Store | None":
        """Return the store of this folder, or of the nearest one above it that has any."""
        for folder in (path, *path.parents, *Path(absolute(path)).parents):
            if (folder / STATE).is_dir() and (store := cls(folder)).exists:
                return store
        return None

    @property
    def exists(self) -> bool:
        return self._state_path.exists() or self._is_of_earlier_format

    @property
    def _is_of_earlier_format(self) -> bool:
        return not self._state_path.exists() and migration.is_needed(self)

    def read_state(self) -> State:
        if self._is_of_earlier_format:
            return State(**migration.state(self))
        try:
            data = read_if_there(self._state_path)
            return State() if data is None else State(**json.loads(data))
        except (ValueError, TypeError):
            raise InputError(
                f"{self._state_path}: is damaged, so the folder's settings are lost; delete it, "
                "and give all the options again"
            ) from None

    @contextmanager
    def editing_state(self) -> Iterator[State]:
        self.create()
        with self.locked("state"):
            before = json.dumps(vars(state := self.read_state()))
            yield state
            if json.dumps(vars(state)) != before:
                self.write_json("store", vars(state))

    def create(self) -> None:
        """Make the store if there is none, from what an earlier format has left."""
        if not self._state_path.exists():
            with self.locked("lists"), closing(Journal(self.state)) as journal:
                if not self._state_path.exists():
                    for entry in migration.entries(self):
                        journal.put(entry)
                    journal.save()
                    self.write_json("store", vars(self.read_state()))
                    remove(self.state / "rows.jsonl")

    def without_results(self) -> InputError:
        if names := self.read_json(SPECIES_NOTE, {}):
            folders = " or ".join(str(self.path / name) for name in names)
            return InputError(f"{self.path}: holds a mixture; give {folders}")
        return InputError(f"{self.path}: holds no results; give the output folder of pick or watch")

    def portable(self, path: str) -> list[str]:
        """Return a path in a form that survives a move of this folder, or of its project."""
        return [path, os.path.relpath(path, self.path)]

    def resolved(self, portable: Sequence[str]) -> str:
        as_given, relative = portable
        beside = absolute(self.path / relative)
        is_inside = relative.split("/")[0] != ".."
        has_moved = not os.path.exists(as_given) and os.path.exists(beside)
        return beside if is_inside or has_moved else as_given

    # Reading

    def entries(self) -> list[Entry]:
        """Return those with picks or an error, by name."""
        if self._is_of_earlier_format:
            found = migration.entries(self)
        else:
            found = list(Journal(self.state).all().values())
        shown = sorted(entry for entry in found if entry.is_listed or entry.error)
        return list(lists.with_remarks(shown, lists.odd_pixel_sizes(lists.tally(shown))))

    def listed(self) -> list[Entry]:
        return [entry for entry in self.entries() if entry.is_listed]

    def kept(self) -> list[Entry]:
        """Return the listed entries that curation has not dropped."""
        return [entry for entry in self.listed() if not entry.dropped]

    def count(self) -> int:
        """Return how many names the folder has given out, without reading their entries."""
        with self._journal() as journal:
            return journal.n_names

    def entry(self, name: str) -> Entry | None:
        return next((entry for entry in self.listed() if entry.name == name), None)

    def coordinate_file(self, entry: Entry) -> Path:
        """Return the file of the folder's format, or the STAR file beside it if that was edited."""
        record = entry.suffix != entry.relion_suffix and self.records.read(entry.name)
        edited = record and record.entry.suffix == entry.suffix and self.records.edited_file(record)
        return Path(edited or self.records.output(entry.name, entry.suffix))

    def is_edited(self, record: Record) -> bool:
        """Return whether a coordinate file is not as the record has it."""
        suffixes, unedited = (
            {record.entry.suffix, record.entry.relion_suffix},
            self.records.unedited(record),
        )
        return any(unedited.get(suffix) != record.files.get(suffix) for suffix in suffixes)

    def remarked(self, entries: Iterable[Entry]) -> list[Entry]:
        """Return the doubtful ones of these. Some are so only beside the rest of the folder."""
        odd_sizes = lists.odd_pixel_sizes(lists.stored_tally(self))
        return [entry for entry in lists.with_remarks(entries, odd_sizes) if entry.remark]

    def copies(self, entries: Iterable[Entry]) -> list[tuple[Entry, Entry]]:
        """Return each of these that holds the same as another listed one, with that one."""
        first: dict[str, Entry] = {}
        with self._journal() as journal:
            for entry in (entries := [entry for entry in entries if entry.content]):
                if entry.content not in first:
                    same = [one for one in journal.with_content(entry.content) if one.is_listed]
                    first[entry.content] = min([entry, *same], key=lambda one: one is entry)
        pairs = ((entry, first[entry.content]) for entry in entries)
        return [(entry, other) for entry, other in pairs if other.name != entry.name]

    def micrograph(self, entry: Entry) -> Micrograph:
        """Return an entry's micrograph. Its project may have been moved."""
        path = Path(entry.location)
        if not path.exists():
            moved = project_root(self.path / LIST, [entry.listed_name]) / entry.listed_name
            path = (
                moved if moved.exists() and entry.content in ("", content_digest(moved)) else path
            )
        return Micrograph(path, entry.listed_name, entry.name, *entry.from_list)

    # Picking

    def require_own_lists(self, with_cs: bool) -> None:
        with self.locked("lists"):
            for name in (LIST, TABLE, JOINED_CS) if with_cs else (LIST, TABLE):
                self.require_own(name)

    def claim(
        self, micrographs: Sequence[Micrograph], given: Collection[str]
    ) -> Iterator[tuple[Micrograph, Entry]]:
        """Return each with the entry whose name is its own from now on. `given` is `Register`'s."""
        with self._journal() as journal:
            register = Register(journal, given, self.path)
            entries = [register.claim(micrograph) for micrograph in micrographs]
            lists.save_with_lists(self, journal, must_exist=False)
        return zip(micrographs, entries, strict=True)

    def amend(self, changes: dict[str, dict[str, Any]]) -> None:
        """Replace fields of the entries with these names."""
        with self._journal() as journal:
            for entry in filter(None, map(journal.get, changes)):
                journal.put(entry._replace(**changes[entry.name]))
            lists.save_with_lists(self, journal, must_exist=False)

    def commit(
        self,
        results: Collection[Entry],
        given: Collection[str],
        with_stale_files: Collection[str] = (),
        has_failed: bool = False,
    ) -> set[str]:
        """Enter a run's results, and withdraw what they replace. Return the outranked names.

        A run that `has_failed` altogether changes no entry whose picks still hold.
        """
        with self._journal() as journal:
            register, outranked = Register(journal, given, self.path), set()
            n_checked = _ALWAYS_CHECKED + _CHECKED_PER_RESULT * (len(results) or len(given))
            if not has_failed and journal.n_names <= n_checked:
                register.note_deletions(results)
            entered = []
            for result in results:
                if result.error:
                    entry = self._failure(journal, result, has_failed)
                elif not (entry := self._success(journal, result)):
                    record = self.records.read(result.name)
                    if record and outranks(record.entry.location, result.location):
                        outranked.add(result.name)
                entered += [entry] if entry else []
            for new in (entry for entry in entered if entry.location in given):
                # An earlier result of this run may have outranked it.
                for loser in list(register.losers(new)) if journal.get(new.name) == new else ():
                    if is_replaced(loser, new.location, new.content):
                        self._set_aside(loser)
                    elif loser is not new and loser.suffix:
                        self._carry_edits(loser, new)
                    outranked |= {new.name} if loser is new else set()
                    journal.put(loser.withdrawn())
            if journal.changed:
                self.delete(JOINED_CS)
            lists.save_with_lists(self, journal, must_exist=True)
            had_files = (*(old.name for old in journal.replaced if old.suffix), *outranked)
            withdrawn = [
                n for n in had_files if n in journal.changed and not journal.changed[n].suffix
            ]
            for entry in filter(None, map(journal.get, [*withdrawn, *with_stale_files])):
                self._delete_unused_files(entry)
            changed = (*entered, *journal.changed.values())
            keys = {entry.settings_key for entry in changed if entry.is_listed and not entry.error}
        with self.editing_state() as state:
            state.is_uniform &= keys <= {state.settings_key}
        return outranked

    def _success(self, journal: Journal, result: Entry) -> Entry | None:
        holder = journal.get(result.name) or result
        if (entry := result._replace(dropped=holder.dropped)) == holder:
            return entry
        # Another run may have written or withdrawn it since.
        record = self.records.read(result.name)
        if not record or record.entry.location != result.location:
            return None
        if (on_disk := record.entry.without_mask()) != result._replace(
            settings_key="", own_settings={}
        ):
            entry = on_disk._replace(own_settings=holder.own_settings, dropped=holder.dropped)
        if not os.path.exists(self.records.output(entry.name, entry.relion_suffix)):
            return None
        journal.put(entry)
        return entry

    def _failure(self, journal: Journal, result: Entry, has_failed: bool) -> Entry | None:
        """Earlier picks stay listed, unless their file has been replaced or deleted."""
        holder = journal.get(result.name) or result
        if is_replaced(holder, result.location, content_digest(result.location)):
            self._set_aside(holder)
            holder = holder.withdrawn()
        own = holder.own_settings if has_failed else result.own_settings
        if not holder.suffix:
            entry = result._replace(scan=holder.scan, own_settings=own)
        elif has_failed:
            return None
        else:
            entry = holder._replace(
                error=result.error, is_deleted=is_deleted(holder), own_settings=own
            )
        journal.put(entry)
        return entry

    def _set_aside(self, entry: Entry) -> None:
        self.records.set_aside(entry)
        logging.getLogger(__name__).warning(
            "%s: was replaced; its picks are in %s", entry.listed_name, self.path / EARLIER_PICKS
        )

    def _carry_edits(self, old: Entry, new: Entry) -> None:
        """A micrograph has a new name, or a better copy, and the user's edits go with it."""
        if not (
            (record := self.records.read(old.name)) and (file := self.records.edited_file(record))
        ):
            return
        suffix, log = (
            file.removeprefix(self.records.output(old.name, "")),
            logging.getLogger(__name__),
        )
        frames = {(image_extension(one.location), one.scan.shape_yx) for one in (old, new)}
        if suffix in (new.suffix, new.relion_suffix) and len(frames) == 1:
            write_bytes(heir := self.records.output(new.name, suffix), read_if_there(file) or b"")
            log.info("%s: was edited, so it is copied to %s", file, heir)
        else:
            log.warning("%s: was edited, but %s has new picks in its place", file, new.listed_name)

    def _delete_unused_files(self, entry: Entry) -> None:
        """Its record stays, so that a micrograph that returns needs no scan."""
        with self.locked(f"picks {entry.name}"):
            if not (record := self.records.read(entry.name)):
                return
            needed = {entry.suffix, entry.relion_suffix, *record.files} if entry.suffix else set()
            for suffix in self.records.unedited(record).keys() - needed:
                remove(Path(self.records.output(entry.name, suffix)))

    def drop_joined_cs(self) -> None:
        """Call this before any of its parts changes."""
        with self.locked("lists"):
            self.delete(JOINED_CS)

    def write_joined_cs(self) -> None:
        """Join the listed .cs files into the one that cryoSPARC imports."""
        with self.locked("lists"):
            parts = (self.path / f"{e.name}.cs" for e in self.kept() if e.suffix == ".cs")
            if files := list(filter(Path.exists, parts)):
                self.write(JOINED_CS, joined_bytes(files))

    @contextmanager
    def _journal(self) -> Iterator[Journal]:
        self.create()
        with self.locked("lists"), closing(Journal(self.state)) as journal:
            yield journal
