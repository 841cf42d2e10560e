"""What the page keeps in its folder besides the marks: the models, and the user's choices."""

from contextlib import ExitStack
from pathlib import Path
from threading import Lock
from typing import Any

from gpupick.engine.model_file import require_replaceable
from gpupick.errors import InputError
from gpupick.facility.own_model import MODEL, keep_earlier_model
from gpupick.formats.output import OutputFolder, digest, read_if_there, write_bytes
from gpupick.particles.model import Model
from gpupick.particles.training_picture import picture_beside


class WorkFolder:
    """An output folder that one server has to itself until `close`."""

    def __init__(self, path: Path) -> None:
        self.output, self.path, self.model_path = OutputFolder(path), path, path / MODEL
        require_replaceable(self.model_path)
        self._first_model_path = self.output.state / "first_model.npz"
        self._turn = Lock()
        self._ownership = ExitStack()
        try:
            self._ownership.enter_context(self.output.locked("gui", wait=False))
        except BlockingIOError:
            raise InputError(
                f"{path}: another gpupick gui is working here; use its page, or stop it"
            ) from None
        self.notes: dict[str, Any] = self.output.read_json("gui", {})

    def close(self) -> None:
        self._ownership.close()

    def note(self, **notes: Any) -> None:
        with self._turn:
            if (changed := self.notes | notes) != self.notes:
                self.output.write_json("gui", changed)
                self.notes = changed

    def first_model(self) -> Model | None:
        """Return the model that the corrections start from, unless seeds are to teach it."""
        return Model.load(self._first_model_path) if self._first_model_path.exists() else None

    def start_from(self, model: Model) -> None:
        model.save(self._first_model_path)

    def adopt_others_model(self) -> None:
        """Start from a model that `pick` or `train` has left here."""
        if data := self._kept_if_others():
            self.start_from(Model.load(self.model_path))
            self.note(model_digests=[digest(data)], learned_from=None)

    def model_learned_from(self, lesson_key: str) -> Model | None:
        """Return the folder's model if it was learned from just this."""
        is_current = self.notes.get("learned_from") == lesson_key and self.model_path.exists()
        return Model.load(self.model_path) if is_current else None

    def save_model(self, model: Model, lesson_key: str) -> None:
        """The digest is noted first, so that after a kill both the old and the new are known."""
        self._kept_if_others()
        data, old = model.to_bytes(), digest(read_if_there(self.model_path) or b"")
        self.note(model_digests=[digest(data), old], learned_from=None)
        write_bytes(self.model_path, data)
        picture_beside(self.model_path).unlink(missing_ok=True)  # it shows an earlier training
        self.note(learned_from=lesson_key)

    def _kept_if_others(self) -> bytes | None:
        """Copy the folder's model, and return it, if something other than the page wrote it."""
        data = read_if_there(self.model_path)
        if not data or digest(data) in self.notes.get("model_digests", ()):
            return None
        keep_earlier_model(self.output, data)
        return data
