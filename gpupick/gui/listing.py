"""The micrographs of a collection that may still be running, and the folder's entry for each."""

from dataclasses import dataclass, field
from pathlib import Path

from gpupick.errors import UsageError
from gpupick.formats import Micrograph
from gpupick.formats.folders import absolute
from gpupick.formats.store import Store
from gpupick.formats.store.entries import Entry, Stamp, stamp_of


def stamp_text(stamp: Stamp | None) -> str:
    """Return what tells a browser that a file has changed."""
    return "-".join(map(str, stamp or ()))


@dataclass(frozen=True)
class Listing:
    """A micrograph's number is its place in `micrographs`, and never changes.

    So new ones go last, and one that has left the list only leaves `present`.
    """

    micrographs: list[Micrograph] = field(default_factory=list)
    locations: list[str] = field(default_factory=list)
    present: list[int] = field(default_factory=list)

    def following(self, found: list[Micrograph]) -> "Listing":
        """Return the listing after a search; itself if that shows nothing new."""
        if found == self.listed():
            return self
        micrographs, present = list(self.micrographs), []
        numbers = {location: number for number, location in enumerate(self.locations)}
        for micrograph in found:
            number = numbers.setdefault(absolute(micrograph.path), len(numbers))
            micrographs[number : number + 1] = [micrograph]
            present.append(number)
        return Listing(micrographs, list(numbers), present)

    def listed(self) -> list[Micrograph]:
        return [self.micrographs[number] for number in self.present]

    def __getitem__(self, number: int) -> Micrograph:
        if number not in range(len(self.micrographs)):
            raise UsageError(f"there is no micrograph number {number}")
        return self.micrographs[number]


class Entries:
    """A folder's entries at one time."""

    def __init__(self, store: Store) -> None:
        self._store, self._stamp = store, stamp_of(self._journal(store))
        entries = store.entries()
        self._by_location = {entry.location: entry for entry in entries}
        self._by_names = {(entry.name, entry.listed_name): entry for entry in entries}

    def renewed(self) -> "Entries":
        is_current = stamp_of(self._journal(self._store)) == self._stamp
        return self if is_current else Entries(self._store)

    def of(self, listing: Listing, number: int) -> Entry | None:
        """In a project that was moved or copied, an entry has another location."""
        names = listing[number].name, listing[number].listed_name
        return self._by_location.get(listing.locations[number]) or self._by_names.get(names)

    @staticmethod
    def _journal(store: Store) -> Path:
        return store.state / "journal.jsonl"
