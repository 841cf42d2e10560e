"""Finds the coordinate files that an output folder lists, wherever it has been moved or copied."""

from pathlib import Path
from typing import NamedTuple

from gpupick.formats.coordinates.relion import read_coordinate_list
from gpupick.formats.coordinates.writing import SUFFIXES
from gpupick.formats.folders import absolute
from gpupick.formats.micrograph import Micrograph
from gpupick.formats.store import Store
from gpupick.formats.store.entries import Entry, Scan, content_digest
from gpupick.formats.store.lists import LIST


class Listed(NamedTuple):
    """A coordinate file. If gpupick picked it, `micrograph` and `scan` say on what and how."""

    file: Path
    listed_name: str
    micrograph: Micrograph | None = None
    scan: Scan | None = None

    def is_of_earlier_file(self, path: Path) -> bool:
        """Return whether another image has taken the very place of the one that was picked."""
        if not (self.micrograph and self.scan and self.scan.content):
            return False
        is_same_place = absolute(path) == absolute(self.micrograph.path)
        return is_same_place and content_digest(path) not in ("", self.scan.content)


def listed_by(list_path: Path) -> list[Listed]:
    """Return the files of a list such as autopick.star, from which a user may have taken rows."""
    store = Store(list_path.parent)
    entries = {entry.listed_name: entry for entry in store.listed()}
    rows = []
    for name, file in read_coordinate_list(list_path):
        entry = entries.get(name)
        if entry and f"/{file}".endswith(f"/{entry.name}{entry.relion_suffix}"):
            rows.append(_of_entry(store, entry))
        else:
            rows.append(Listed(file, name))
    return rows


def listed_under(folder: Path) -> list[Listed] | None:
    """Return what an output folder lists in or below this folder; None if it is no part of one."""
    if not (store := Store.around(folder)):
        return None
    inside = f"{absolute(folder)}/"
    is_top = inside == f"{absolute(store.path)}/"
    if not (
        is_top or (store.state / "peaks" / inside.removeprefix(f"{absolute(store.path)}/")).is_dir()
    ):
        return None  # as for classes or marks that lie in it
    if (store.path / LIST).is_file():
        rows = listed_by(store.path / LIST)
    elif not (rows := [_of_entry(store, entry) for entry in store.kept()]):
        return None
    return rows if is_top else [row for row in rows if absolute(row.file).startswith(inside)]


def listed_as(file: Path) -> Listed | None:
    """Return what an output folder knows of one of its files."""
    endings = [suffix for suffix in SUFFIXES.values() if file.name.endswith(suffix)]
    if store := endings and Store.around(file.parent):
        relative = absolute(file).removeprefix(f"{absolute(store.path)}/")
        for suffix in endings:
            if record := store.records.read(relative.removesuffix(suffix)):
                entry = (
                    record.entry if record.entry.scan.contrast else store.entry(record.entry.name)
                )
                return entry and _of_entry(store, entry)._replace(file=file)
    return None


def _of_entry(store: Store, entry: Entry) -> Listed:
    return Listed(
        store.coordinate_file(entry), entry.listed_name, store.micrograph(entry), entry.scan
    )
