"""Retrains the folder's model when the marks change, and chooses the model to start from."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from gpupick.backends import open_backend
from gpupick.backends.protocol import Backend
from gpupick.errors import InputError
from gpupick.facility.job import ComputeOptions
from gpupick.facility.mark_files import MarkList, are_lines, picks_of
from gpupick.facility.own_model import OwnModel, next_training_at
from gpupick.facility.settings import fingerprint
from gpupick.formats import Micrograph
from gpupick.formats.folders import absolute
from gpupick.formats.store import Store
from gpupick.gui.first_model import Labels, StartingPoint
from gpupick.particles.model import Model
from gpupick.particles.training import train
from gpupick.particles.training.dataset import Dataset
from gpupick.particles.training.labels import MIN_LABELS, Marks
from gpupick.particles.training.options import TrainingOptions
from gpupick.particles.training.trainer import INTERACTIVE_MICROGRAPHS, Trainer
from gpupick.particles.training_picture import picture_beside
from gpupick.progress import Progress


@dataclass(frozen=True)
class TrainingRequest:
    """The inputs of one training.

    `versions` holds change counts for each micrograph whose file or painted mask has changed.
    `n_listed` is the number of micrographs, capped at the number that a first model uses.
    """

    options: TrainingOptions
    particles: Labels
    mistakes: Labels
    versions: dict[int, object]
    mask_stamps: list[object]
    has_work: bool
    n_listed: int
    micrographs: Sequence[Micrograph] = field(compare=False)


class Learned(NamedTuple):
    """`path` holds the model. `generation` counts the models of this run."""

    model: Model
    path: str
    backend: Backend
    generation: int


class ModelKeeper:
    """One thread calls `learn`, and any may read `latest`.

    `labels` are given at startup, and train the first model if there is none. With
    `are_stored_picks` they are the picks of a missing model, and training waits for a correction.
    """

    def __init__(
        self, store: Store, compute: ComputeOptions, labels: Labels, are_stored_picks: bool
    ) -> None:
        self._store, self._compute, self.start = store, compute, StartingPoint(store)
        self._first, self._labels = self.start.model(), labels
        self._are_stored_picks = are_stored_picks
        self._backend: Backend | None = None
        self._trainer: Trainer | None = None
        self._last: TrainingRequest | None = None
        self._learned_from = ""
        self.latest: Learned | None = None

    @property
    def shows_stored_picks(self) -> bool:
        return self._are_stored_picks and not (self._first or self.latest)

    def learn(self, request: TrainingRequest, progress: Progress) -> None:
        if self.start.follow_folder():
            self._first, self._trainer = self.start.model(), None
        if self.shows_stored_picks and not request.has_work:
            return
        compute = self._compute
        self._backend = self._backend or open_backend(compute.backend, threads=compute.threads)
        own, key = OwnModel(self._store), self._key(request)
        if self.latest and self._learned_from == key and request == self._last:
            self._keep(self.latest.model, request)  # its file may have been deleted
        elif not self.latest and (own.note or {}).get("learned_from") == key:
            self._keep(Model.load(own.path), request)
            progress("Reading micrographs", 0.0)
            self._model(request, progress)  # so that the first click is as quick as the others
        else:
            self._keep(self._model(request, progress), request)

    def _keep(self, model: Model, request: TrainingRequest) -> None:
        assert self._backend is not None
        with self._store.locked("model"):
            if self.start.has_news():  # another program saved a model meanwhile; use that next
                return
            path = self.start.path_of(model) or self._save(model, request)
        latest, self._learned_from = self.latest, self._key(request)
        is_same = latest and fingerprint(latest.model) == fingerprint(model)
        generation = latest.generation + (not is_same) if latest else 1
        self.latest = Learned(model, absolute(path), self._backend, generation)

    def _save(self, model: Model, request: TrainingRequest) -> Path:
        """Save the model. One that another program saved there is backed up first."""
        own = OwnModel(self._store)
        if own.data and "learned_from" not in (own.note or {}):
            own.set_aside()
            picture_beside(own.path).unlink(missing_ok=True)  # it shows an earlier training
        is_supervised = bool(request.particles or request.mistakes or self._first)
        # `pick` and `watch` retrain an unsupervised model once there are more micrographs.
        renewal = {} if is_supervised else next_training_at(model, request.n_listed)
        own.save(model, learned_from=self._key(request), is_taught=is_supervised, **renewal)
        return own.path

    def _model(self, request: TrainingRequest, progress: Progress) -> Model:
        if not self._first and _are_enough(self._labels):
            labels, self._labels = self._labels, {}
            self._start_from(labels, request, progress)
        try:
            return self._corrected(request, progress)
        except InputError:
            if self._first or self.latest or not _are_enough(request.particles):
                raise
        # No particles were found, so the first model is trained on the marks alone.
        self._start_from(request.particles, request, progress)
        return self._corrected(request, progress)

    def _corrected(self, request: TrainingRequest, progress: Progress) -> Model:
        new = request.particles
        if not request.options.traces_filaments:  # filament models are retrained from scratch
            new = self.start.not_learned(new, request.micrographs)
        particles, mistakes = (
            {number: picks_of(own) for number, own in kind.items()}
            for kind in (new, request.mistakes)
        )
        return self._trainer_for(request).correct(Marks(particles, mistakes), progress)

    def _start_from(self, labels: Labels, request: TrainingRequest, progress: Progress) -> None:
        assert self._backend is not None
        labelled, picks = [request.micrographs[n] for n in labels], map(picks_of, labels.values())
        options = asdict(request.options)
        first = train(labelled, list(picks), backend=self._backend, progress=progress, **options)
        self.start.replace(first, dict(zip(labelled, labels.values(), strict=True)))
        self._first, self._trainer = first, None

    def _trainer_for(self, request: TrainingRequest) -> Trainer:
        assert self._backend is not None
        last, self._last = self._last or request, request
        changed = [n for n, version in request.versions.items() if last.versions.get(n) != version]
        has_other_masks = request.mask_stamps != last.mask_stamps and not changed
        has_other_pseudo_labels = not self._first and (changed or request.n_listed != last.n_listed)
        if (
            not self._trainer
            or request.options != last.options
            or has_other_masks
            or has_other_pseudo_labels
        ):
            self._trainer = None  # so that a failure here does not leave the old options in use
            dataset = Dataset(request.micrographs, request.options, self._backend)
            self._trainer = Trainer(dataset, self._first)
        # New micrographs can be marked, but the sample of unmarked ones stays the same.
        self._trainer.dataset.micrographs = list(request.micrographs)
        for number in changed:
            self._trainer.dataset.forget(number)
        return self._trainer

    def _key(self, request: TrainingRequest) -> str:
        named = [
            {request.micrographs[number].name: marks for number, marks in kind.items()}
            for kind in (request.particles, request.mistakes)
        ]
        return fingerprint(
            self._first, replace(request.options, mask=None), named, request.mask_stamps
        )


def n_listed(micrographs: Sequence[Micrograph]) -> int:
    return min(len(micrographs), INTERACTIVE_MICROGRAPHS)


def _are_enough(labels: dict[int, MarkList]) -> bool:
    return sum(map(len, labels.values())) >= MIN_LABELS or any(map(are_lines, labels.values()))
