"""The model that a folder trains for itself, and that every shard and rerun then uses."""

import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpupick.backends.protocol import Backend
from gpupick.errors import GpupickError, InputError, UsageError
from gpupick.facility.job import Training
from gpupick.facility.settings import Settings, fingerprint
from gpupick.filaments.segments import Segmenting
from gpupick.formats import Micrograph, read_labels
from gpupick.formats.folders import absolute
from gpupick.formats.images.mrc import ends_in_zeros
from gpupick.formats.output import digest, read_if_there, write_bytes
from gpupick.formats.store import Store
from gpupick.imaging.image import open_micrograph
from gpupick.particles.model import Model
from gpupick.particles.training_picture import save_picture
from gpupick.progress import Progress

MODEL = "model.npz"
ENOUGH_MICROGRAPHS = 8  # to span the defocus and ice of a session
ENOUGH_FOR_WEAK_EVIDENCE = 64  # a session may begin with several grid holes of bare ice
_GROWTH, _FINAL_AT = 3, 200  # retrain at 3 times the micrographs, until trained on 200
MAX_CANDIDATES = 512  # far more than training draws
_UNWRITTEN_SHARE = 0.25  # a shorter run of zeros at a file's end is taken for padding

_log = logging.getLogger(__name__)


class TooFewMicrographsError(InputError):
    """Training must wait for more micrographs."""

    def __init__(self, n_usable: int, n_needed: int, faults: Sequence[GpupickError]) -> None:
        example = f"; {faults[0]}" if faults else ""
        super().__init__(
            f"there are {n_usable} usable micrographs, and training needs {n_needed}{example}"
        )
        self.n_usable = n_usable


class WeakEvidenceError(InputError):
    """No particles are clearly detected yet. Retry the training on `n_needed` micrographs."""

    def __init__(self, n_tried: int, n_needed: int) -> None:
        super().__init__(
            f"it is not certain that the first {n_tried} micrographs hold particles, so their "
            f"model is not used; training is tried again on {n_needed}"
        )
        self.n_needed = n_needed


class OwnModel:
    """The folder's model.npz as it is now. `note` is None unless `save` wrote it."""

    def __init__(self, store: Store) -> None:
        self._store, self.path = store, store.path / MODEL
        self.data = read_if_there(self.path) or b""
        self.note = store.read_state().models.get(digest(self.data))

    def is_at(self, path: str | Path | None) -> bool:
        return bool(path) and absolute(str(path)) == absolute(self.path)

    def load(self) -> Model | None:
        if self.data and self.note is None:
            raise UsageError(
                f"{self.path}: was not trained by this command; give it as --model, or move it away"
            )
        return Model.load(self.path) if self.data else None

    @property
    def is_supervised(self) -> bool:
        """Whether it has learned from labels, a map or work in `gui`."""
        if self.note is None:
            return False
        found = Model.load(self.path).training
        return bool(self.note.get("is_taught") or found["labels"] or found["projections"])

    def set_aside(self) -> Path:
        path = self._store.path / f"earlier_model_{digest(self.data)[:8]}.npz"
        write_bytes(path, self.data)
        return path

    def save(self, model: Model, **note: Any) -> None:
        """Write the note first, so that either model is recognised after a kill."""
        data = model.to_bytes()
        with self._store.editing_state() as state:
            old = {} if self.note is None else {digest(self.data): self.note}
            state.models = old | {digest(data): note}
        if data != self.data:
            write_bytes(self.path, data)
        self.data, self.note = data, note

    def reusable(self, settings: Settings, training: Training, is_partial: bool) -> Model | None:
        """Return the model, unless the run gives labels, a map or other training options.

        A supervised model is reused whatever the options, as one without labels would be worse.
        If the run `is_partial` (it leaves micrographs out), its masks and pixel size are ignored.
        """
        kept = Settings.kept_in(self._store)
        if is_partial:
            kept = kept.changed({"mask": settings.mask, "pixel_size": settings.pixel_size})
        agrees = settings.training_options() == kept.training_options()
        return self.load() if not training.has_examples and (agrees or self.is_supervised) else None

    def updated(
        self,
        settings: Settings,
        training: Training,
        micrographs: Sequence[Micrograph],
        backend: Callable[[], Backend],
        progress: Progress,
    ) -> tuple[Model, bool]:
        """Return the model that the run asks for, and whether it had to be trained.

        Call it under the lock "model".
        """
        options = settings.training_options() | training.options
        labelled = _labelled(training, micrographs, settings.pixel_size)
        # The micrographs are no part of the request, as more of them may come.
        density_map = options.get("map") and digest(read_if_there(options["map"]) or b"")
        label_digests = {micrograph.name: found for micrograph, found in labelled.items()}
        request = fingerprint(options | {"mask": len(settings.mask)}, label_digests, density_map)
        if training.negatives:
            negatives = replace(training, labels=training.negatives)
            unwanted = _labelled(negatives, micrographs, settings.pixel_size).values()
            request = fingerprint(request, list(unwanted))
        given = {absolute(micrograph.path): micrograph for micrograph in micrographs}
        if model := self.load():
            is_current = (self.note or {}).get("request") == request
            is_current |= bool(self.reusable(settings, training, is_partial=False))
            if is_current or self.reusable(settings, training, self._lists_more_than(given)):
                _log.info(
                    "Using %s, which was trained earlier; delete it to train again", self.path
                )
                return model, False
            _log.info("Training again, as %s had other settings or labels", self.path)
        from gpupick.particles.training.labels import Pooled

        options |= {"negatives": Pooled(training.negatives)} if training.negatives else {}
        if training.labels:
            collection = _without_broken(micrographs, labelled, training.after_micrographs)
            options["labels"] = Pooled(training.labels)
        else:
            if alike := self.with_same_settings(settings, given) if model else []:
                _usable(micrographs, settings, 1)  # a run that can pick nothing changes no model
            collection = [*micrographs, *alike]
        model = self.trained(
            settings, collection, backend(), progress, training.after_micrographs, **options
        )
        note = {} if training.has_examples else next_training_at(model, len(collection))
        if training.is_live and _is_doubtful(model, len(micrographs)):
            raise WeakEvidenceError(len(micrographs), note["retrain_at"])
        if self.is_supervised:
            _log.info("The model that it replaces is kept as %s", self.set_aside())
        self.install(model, request=request, **note)
        _log.info("Wrote %s. Reruns use it; delete it to train again", self.path)
        return Model.load(self.path), True

    def trained(
        self,
        settings: Settings,
        micrographs: Sequence[Micrograph],
        backend: Backend,
        progress: Progress,
        n_needed: int = 1,
        **options: Any,
    ) -> Model:
        """Train with the settings, and further arguments of `train`. Nothing is saved."""
        from gpupick.particles.training import train

        usable = micrographs if "labels" in options else _usable(micrographs, settings, n_needed)
        options = settings.training_options() | options
        model = train(usable, backend=backend, progress=progress, **options)
        model.check_picking(settings.stride, Segmenting())
        return model

    def install(self, model: Model, **note: Any) -> None:
        self.save(model, **note)
        save_picture(model.picture, self.path)
        with self._store.editing_state() as state:
            state.recent_remarks = []

    def amend_note(self, **note: Any) -> None:
        with self._store.editing_state() as state:
            self.note = state.models[digest(self.data)] = (self.note or {}) | note

    def with_same_settings(self, settings: Settings, given: Collection[str]) -> list[Micrograph]:
        """Return the folder's other micrographs that have this mask and pixel size."""
        own = settings.of_micrographs(self._store)
        others = (entry for entry in self._store.listed() if entry.location not in given)
        return [self._store.micrograph(entry) for entry in others if entry.own_settings == own]

    def _lists_more_than(self, given: Collection[str]) -> bool:
        return any(entry.location not in given for entry in self._store.listed())


def _is_doubtful(model: Model, n_micrographs: int) -> bool:
    return "weak_evidence" in model.training and n_micrographs < ENOUGH_FOR_WEAK_EVIDENCE


def next_training_at(model: Model, n_micrographs: int) -> dict[str, int]:
    """Return the micrograph counts at which to retrain, and first check, an unsupervised model.

    A collection's first holes should not decide how all of it is picked. 0 means never.
    """
    retrain_at = _GROWTH * n_micrographs if n_micrographs < _FINAL_AT else 0
    retrain_at = ENOUGH_MICROGRAPHS if n_micrographs < ENOUGH_MICROGRAPHS else retrain_at
    if _is_doubtful(model, n_micrographs):
        retrain_at = min(2 * n_micrographs, ENOUGH_FOR_WEAK_EVIDENCE)
    return {"retrain_at": retrain_at, "check_at": n_micrographs + ENOUGH_MICROGRAPHS}


def _labelled(
    training: Training, micrographs: Sequence[Micrograph], pixel_size_angstrom: float | None
) -> dict[Micrograph, str]:
    """Return the digest of each labelled micrograph's centres."""
    if not training.labels:
        return {}
    read = read_labels(training.labels, micrographs, pixel_size_angstrom=pixel_size_angstrom)
    return {m: digest(picks.xy.tobytes()) for m, picks in read.picks.items() if len(picks)}


def _without_broken(
    micrographs: Sequence[Micrograph], labelled: Iterable[Micrograph], n_needed: int
) -> Sequence[Micrograph]:
    """Leave out unreadable labelled files, so that training goes on. Picking reports them."""
    broken = set()
    for micrograph in labelled:
        try:
            open_micrograph(micrograph)
        except InputError:
            broken.add(micrograph)
    usable = [m for m in micrographs if m not in broken] or micrographs
    if len(usable) < n_needed:
        raise TooFewMicrographsError(len(usable), n_needed, [])
    return usable


def _usable(micrographs: Sequence[Micrograph], settings: Settings, needed: int) -> list[Micrograph]:
    """Return the micrographs fit to train on. Pixels are read only until there are enough."""
    usable: list[Micrograph] = []
    faults: list[GpupickError] = []
    for micrograph in micrographs[:: max(1, len(micrographs) // max(MAX_CANDIDATES, 2 * needed))]:
        try:
            _check(micrograph, settings, with_pixels=len(usable) < needed)
            usable.append(micrograph)
        except (InputError, UsageError) as fault:
            faults.append(fault)
    if len(usable) >= needed:
        return usable
    if not usable and (usage_errors := [f for f in faults if isinstance(f, UsageError)]):
        raise usage_errors[0]
    raise TooFewMicrographsError(len(usable), needed, faults)


def _check(micrograph: Micrograph, settings: Settings, with_pixels: bool) -> None:
    source = open_micrograph(micrograph, settings.pixel_size)
    if settings.size.angstrom:
        source.diameter_px(settings.size.angstrom)
    if ends_in_zeros(micrograph.path, _UNWRITTEN_SHARE):
        raise InputError(f"{micrograph.path}: ends in zeros, so it may be half written")
    if with_pixels:
        extremes = np.array([(rows.min(), rows.max()) for rows in source.row_blocks()], float)
        if not np.isfinite(extremes).all() or not np.ptp(extremes):
            raise InputError(f"{micrograph.path}: is blank, or has NaN or infinite pixels")
