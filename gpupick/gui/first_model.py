"""The model that corrections start from: the last one given to the GUI or to the folder."""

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
        """Return the first model, or None if it is to be trained on pseudo-labels."""
        return Model.load(self._path) if self._path.exists() else None

    def replace(self, model: Model, labels: Mapping[Micrograph, MarkList] = {}) -> None:
        """Save a new first model. `labels` are the marks it was trained on."""
        model.save(self._path)
        self._store.write_json(_LABELS, {m.path.name: own for m, own in labels.items()})

    def not_learned(self, marks: Labels, micrographs: Sequence[Micrograph]) -> Labels:
        """Return the marks that the first model was not trained on."""
        learned, new = self._store.read_json(_LABELS, {}), {}
        for number, own in marks.items():
            known = {tuple(map(tuple, m)) for m in learned.get(micrographs[number].path.name, ())}
            new[number] = tuple(mark for mark in own if mark not in known)
        return {number: own for number, own in new.items() if own}

    def has_news(self) -> bool:
        """Return whether another program has changed the folder's model since the last check."""
        return self._folders()[1] != self._store.read_state().gui.get(_SEEN, "")

    def digest(self) -> str:
        return self._folders()[1]

    def folders_model(self) -> Model | None:
        """Return the folder's model if it is new, and not the GUI's own or a copy of that."""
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
        """Return the path of the folder's model, if that file holds this model."""
        (path, seen), own = self._folders(), OwnModel(self._store)
        is_left = "learned_from" in (own.note or {}) or (path == own.path and own.note is None)
        if seen and not is_left and fingerprint(Model.load(path)) == fingerprint(model):
            return path
        return None

    def _folders(self) -> tuple[Path, str]:
        """Return the folder's model path and digest. The digest is "" for the GUI's own model."""
        kept, own = Settings.kept_in(self._store).model, OwnModel(self._store)
        if kept and (data := read_if_there(kept)):
            return Path(kept), digest(data)
        return own.path, digest(own.data) if own.data and "learned_from" not in (
            own.note or {}
        ) else ""
