"""The model that corrections start from: the last one that the GUI or the folder was given."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from gpupick.facility.mark_files import MarkList
from gpupick.facility.own_model import OwnModel
from gpupick.facility.settings import Settings, fingerprint
from gpupick.formats import Micrograph
from gpupick.formats.output import digest, read_if_there
from gpupick.formats.store import Store
from gpupick.particles.model import Model

Labels = dict[int, MarkList]

_SEEN, _LABELS = "folders_model", "first_labels"


class StartingPoint:
    def __init__(self, store: Store) -> None:
        self._store, self._path = store, store.state / "first_model.npz"

    def model(self) -> Model | None:
        """Return None if the general model is to teach the first."""
        return Model.load(self._path) if self._path.exists() else None

    def replace(self, model: Model, labels: Mapping[Micrograph, MarkList] = {}) -> None:
        """`labels` are the marks that have taught it."""
        model.save(self._path)
        self._store.write_json(_LABELS, {m.path.name: own for m, own in labels.items()})

    def not_learned(self, marks: Labels, micrographs: Sequence[Micrograph]) -> Labels:
        """Marks that taught the first model are no corrections to it."""
        learned, new = self._store.read_json(_LABELS, {}), {}
        for number, own in marks.items():
            known = {tuple(map(tuple, m)) for m in learned.get(micrographs[number].path.name, ())}
            new[number] = tuple(mark for mark in own if mark not in known)
        return {number: own for number, own in new.items() if own}

    def has_news(self) -> bool:
        """Return whether another program has given the folder a model since the last look."""
        return self._folders()[1] != self._store.read_state().gui.get(_SEEN, "")

    def digest(self) -> str:
        return self._folders()[1]

    def folders_model(self) -> Model | None:
        """Return that model, unless it is the GUI's own or a copy of it."""
        (path, seen), own = self._folders(), OwnModel(self._store)
        is_own = seen == digest(own.data) and "learned_from" in (own.note or {})
        return Model.load(path) if seen and not is_own and self.has_news() else None

    def follow_folder(self) -> bool:
        """Start from the folder's model if it is new. Return whether it is."""
        seen = self._folders()[1]
        if model := self.folders_model():
            self.replace(model)
        with self._store.editing_state() as state:
            state.gui[_SEEN] = seen
        return bool(model)

    def path_of(self, model: Model) -> Path | None:
        """Return the file with which the folder picks, if that holds this model."""
        (path, seen), own = self._folders(), OwnModel(self._store)
        is_left = "learned_from" in (own.note or {}) or (path == own.path and own.note is None)
        if seen and not is_left and fingerprint(Model.load(path)) == fingerprint(model):
            return path
        return None

    def _folders(self) -> tuple[Path, str]:
        """Return the folder's model and its digest, which is empty if it has only the GUI's."""
        kept, own = Settings.kept_in(self._store).model, OwnModel(self._store)
        if kept and (data := read_if_there(kept)):
            return Path(kept), digest(data)
        return own.path, digest(own.data) if own.data and "learned_from" not in (
            own.note or {}
        ) else ""
