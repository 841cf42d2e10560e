"""The micrographs of a collection that may still be running, and the folder's entry for each."""

from dataclasses import dataclass, field
from pathlib import Path

from gpupick.errors import UsageError
from gpupick.formats import Micrograph
from gpupick.formats.folders import absolute
from gpupick.formats.store import Store
from gpupick.formats.store.entries import Entry, Stamp, stamp_of


def stamp_text(stamp: Stamp | None) -> str:
    """Return a file's stamp as text. The browser uses it to detect changes."""
    return "-".join(map(str, stamp or ()))


@dataclass(frozen=True)
class Listing:
    """A micrograph's number is its index in `micrographs`, and never changes.

    New micrographs are appended. One that disappears is only removed from `present`.
    """

    micrographs: list[Micrograph] = field(default_factory=list)
    locations: list[str] = field(default_factory=list)
    present: list[int] = field(default_factory=list)

    def following(self, found: list[Micrograph]) -> "Listing":
        """Return the listing updated with a search's results, or itself if nothing changed."""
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
    """A snapshot of a folder's entries."""

    def __init__(self, store: Store) -> None:
        self._store, self._stamp = store, stamp_of(self._journal(store))
        entries = store.entries()
        self._by_location = {entry.location: entry for entry in entries}
        self._by_names = {(entry.name, entry.listed_name): entry for entry in entries}

    def renewed(self) -> "Entries":
        is_current = stamp_of(self._journal(self._store)) == self._stamp
        return self if is_current else Entries(self._store)

    def of(self, listing: Listing, number: int) -> Entry | None:
        """Find a micrograph's entry by location, or by name if the project was moved or copied."""
        names = listing[number].name, listing[number].listed_name
        return self._by_location.get(listing.locations[number]) or self._by_names.get(names)

    @staticmethod
    def _journal(store: Store) -> Path:
        return store.state / "journal.jsonl"
