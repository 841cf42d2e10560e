"""The targets that acts edit. Each reads and writes one value in the folder."""

from dataclasses import dataclass
from typing import Any

from gpupick.facility.curation import Curation, set_curation
from gpupick.facility.settings import Settings, set_pending
from gpupick.formats.store import Store
from gpupick.gui.marking import Marking, Work


@dataclass(frozen=True)
class WorkOn:
    marking: Marking
    number: int

    def read(self) -> Work:
        return self.marking.read(self.number)

    def write(self, work: Work) -> None:
        self.marking.write(self.number, work)


@dataclass(frozen=True)
class Setting:
    store: Store
    name: str

    def read(self) -> Any:
        return getattr(Settings.pending_in(self.store), self.name)

    def write(self, value: Any) -> None:
        set_pending(self.store, {self.name: value})


@dataclass(frozen=True)
class Note:
    """A mapping in the GUI's part of the folder's state."""

    store: Store
    name: str

    def read(self) -> dict[str, Any]:
        return self.store.read_state().gui.get(self.name, {})

    def write(self, value: dict[str, Any]) -> None:
        with self.store.editing_state() as state:
            state.gui[self.name] = value


@dataclass(frozen=True)
class KeptMicrographs:
    store: Store

    def read(self) -> Curation | None:
        kept = Curation.kept_in(self.store)
        return kept and Curation(kept.rules, {n: (a, c) for n, (a, c) in kept.choices.items()})

    def write(self, curation: Curation | None) -> None:
        set_curation(self.store, curation)
