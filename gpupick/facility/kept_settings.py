"""Merges a run's options into a folder's settings. They are stored only once the run succeeds."""

import logging
import os
import shlex
from pathlib import Path

from gpupick.errors import InputError, UsageError
from gpupick.facility.job import Job
from gpupick.facility.own_model import OwnModel
from gpupick.facility.settings import (
    OF_MICROGRAPHS,
    Changes,
    Settings,
    as_words,
    from_json,
    option_of,
    to_json,
)
from gpupick.formats.folders import absolute
from gpupick.formats.output import digest, read_if_there, write_bytes
from gpupick.formats.store import Store
from gpupick.particles.model import Model

_log = logging.getLogger(__name__)


class Request:
    """One run's settings. `changes` holds those that are not yet stored in the folder."""

    def __init__(self, store: Store, job: Job) -> None:
        self._store, self.changes = store, dict(job.changes)
        self._pending = store.read_state().pending
        self._models: dict[str, tuple[Model, bytes]] = {}
        own = OwnModel(store)
        if job.training.has_examples or (
            own.is_at(self.changes.get("model")) and own.is_supervised
        ):
            self.changes["model"] = None
        for name in ("model", "exclude"):
            if path := self.changes.get(name):
                self.changes[name] = self._copy_of(path)
        if paths := self.changes.get("species"):
            self.changes["species"] = tuple(map(self._copy_of, paths))
        # These apply to all of this run's micrographs, whatever other runs store meanwhile.
        self._of_micrographs = {n: self.changes[n] for n in OF_MICROGRAPHS if n in self.changes}

    def _copy_of(self, path: str) -> str:
        """Return the path for the folder's copy of a model, as the original may change."""
        model, data = Model.load(path), read_if_there(path) or b""
        copy = absolute(self._store.state / "models" / digest(data)[:8] / Path(path).name)
        self._models[copy] = model, data
        return copy

    def settings(self) -> Settings:
        """Return the folder's current settings, with this run's changes."""
        return Settings.kept_in(self._store).changed(self._of_micrographs | self.changes)

    def for_batch(self, settings: Settings, own_settings: Changes, is_given: bool) -> Settings:
        """Return the settings for micrographs whose entries hold `own_settings`."""
        overrides = self._of_micrographs if is_given else {}
        return settings.changed(from_json(own_settings, self._store) | overrides)

    def report_kept(self) -> None:
        """Log the settings kept from earlier runs, and refuse if a file that they name is gone."""
        settings = self.settings()
        kept = {
            n: v for n, v in settings.differences_from(Settings()).items() if n not in self.changes
        }
        for name in ("model", "exclude", "mask", "marks"):
            for path in kept.get(name, ()) if name == "mask" else filter(None, [kept.get(name)]):
                if not os.path.exists(path):  # noqa: PTH110
                    raise InputError(
                        f"{self._store.path}: was picked with {option_of(name)}, and {path} is not "
                        f"there; give {option_of(name)} again, or --reset {name}"
                    )
        if words := shlex.join(as_words(kept)):
            _log.info("Kept from earlier runs: %s (--reset NAME drops one)", words)

    def model_at(self, path: str) -> Model:
        return self._models[path][0] if path in self._models else Model.load(path)

    def check_kind(self, settings: Settings, model: Model | None) -> None:
        """Refuse to mix particles and filaments. `model` is the one that will pick, if known."""
        of_filaments = model.traces_filaments if model else bool(settings.filament_width)
        if settings.filament_width and not of_filaments:
            name = Path(settings.model).name if settings.model else OwnModel(self._store).path
            raise UsageError(
                f"{name}: is a model of particles; leave out --filament-width, or train a new one "
                "with it in another folder"
            )
        if self._store.read_state().traces_filaments == (not of_filaments):
            held, asked = ("particles", "filaments") if of_filaments else ("filaments", "particles")
            raise UsageError(f"{self._store.path}: holds {held}; pick {asked} into another folder")
        settings.check_kind(of_filaments)

    def keep(self) -> None:
        """Store the changes."""
        store = self._store
        for path, (_, data) in self._models.items():
            if not os.path.exists(path):  # noqa: PTH110
                write_bytes(path, data)
        with store.editing_state() as state:
            before = Settings(**from_json(state.settings, store))
            after = before.changed(self.changes)
            replaced = before.differences_from(after)
            state.settings = to_json(after.differences_from(Settings()), store)
            for name in self.changes.keys() | replaced:  # these override earlier GUI changes
                if state.pending.get(name) == self._pending.get(name):
                    state.pending.pop(name, None)
        self.changes = {}
