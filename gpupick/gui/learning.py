"""Keeps the folder's model in step with the marks: when to train, and from which first model."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

from gpupick.backends import open_backend
from gpupick.backends.protocol import Backend
from gpupick.errors import InputError
from gpupick.facility.job import Machines
from gpupick.facility.mark_files import MarkList, are_lines, picks_of
from gpupick.facility.own_model import OwnModel
from gpupick.facility.settings import fingerprint
from gpupick.formats import Micrograph
from gpupick.formats.store import Store
from gpupick.particles.model import Model
from gpupick.particles.training import train
from gpupick.particles.training.dataset import Dataset
from gpupick.particles.training.labels import MIN_LABELS, Marks
from gpupick.particles.training.options import TrainingOptions
from gpupick.particles.training.trainer import Trainer
from gpupick.particles.training_picture import picture_beside
from gpupick.progress import Progress

_FIRST_MODEL = "first_model.npz"


@dataclass(frozen=True)
class Lesson:
    """All that a model is learned from. `n_strokes` counts the changes to each painted mask."""

    options: TrainingOptions
    particles: dict[int, MarkList]
    mistakes: dict[int, MarkList]
    n_strokes: dict[int, int]
    mask_stamps: list[object]


class Learned(NamedTuple):
    """`generation` counts the models of this run. `key` is equal for equal lessons."""

    model: Model
    options: TrainingOptions
    backend: Backend
    generation: int
    key: str


def first_model(store: Store) -> Model | None:
    """Return the model that the corrections start from, unless the general model is to teach it."""
    path = store.state / _FIRST_MODEL
    return Model.load(path) if path.exists() else None


def start_from(store: Store, model: Model) -> None:
    model.save(store.state / _FIRST_MODEL)


class ModelKeeper:
    """One thread calls `learn`, and any may read `latest`.

    `labels` were given at the start, and teach the first model if there is none.
    """

    def __init__(
        self,
        store: Store,
        micrographs: Sequence[Micrograph],
        machines: Machines,
        labels: dict[int, MarkList],
    ) -> None:
        self._store, self._micrographs, self._machines = store, micrographs, machines
        self._first, self._labels = first_model(store), labels
        self._backend: Backend | None = None
        self._trainer: Trainer | None = None
        self._last: Lesson | None = None
        self.latest: Learned | None = None

    def learn(self, lesson: Lesson, progress: Progress) -> None:
        machines = self._machines
        self._backend = self._backend or open_backend(machines.backend, threads=machines.threads)
        own = OwnModel(self._store)
        if not self.latest and (own.note or {}).get("learned_from") == self._key(lesson):
            self._publish(Model.load(own.path), lesson)
            progress("Reading micrographs", 0.0)
            self._model(lesson, progress)  # so that the first click is as quick as the others
            return
        model = self._model(lesson, progress)
        self._save(model, lesson)
        self._publish(model, lesson)

    def _save(self, model: Model, lesson: Lesson) -> None:
        """Only looking at a folder leaves its model as it is. Another's is copied first."""
        with self._store.locked("model"):
            own = OwnModel(self._store)
            if own.data and "learned_from" not in (own.note or {}):
                if own.note is not None and fingerprint(Model.load(own.path)) == fingerprint(model):
                    return
                own.set_aside()
                picture_beside(own.path).unlink(missing_ok=True)  # it shows an earlier training
            is_taught = bool(lesson.particles or lesson.mistakes or self._first)
            own.save(model, learned_from=self._key(lesson), is_taught=is_taught)

    def _publish(self, model: Model, lesson: Lesson) -> None:
        assert self._backend is not None
        generation = self.latest.generation + 1 if self.latest else 1
        self.latest = Learned(model, lesson.options, self._backend, generation, self._key(lesson))

    def _model(self, lesson: Lesson, progress: Progress) -> Model:
        if not self._first and _are_enough(self._labels):
            labels, self._labels = self._labels, {}
            self._start_from(labels, lesson.options, progress)
        try:
            return self._corrected(lesson, progress)
        except InputError:
            if self._first or self.latest or not _are_enough(lesson.particles):
                raise
        # No particles were found, so the marks alone must teach the first model.
        self._start_from(lesson.particles, lesson.options, progress)
        return self._corrected(lesson, progress)

    def _corrected(self, lesson: Lesson, progress: Progress) -> Model:
        particles, mistakes = (
            {number: picks_of(own) for number, own in kind.items()}
            for kind in (lesson.particles, lesson.mistakes)
        )
        return self._trainer_for(lesson).correct(Marks(particles, mistakes), progress)

    def _start_from(
        self, labels: dict[int, MarkList], options: TrainingOptions, progress: Progress
    ) -> None:
        assert self._backend is not None
        labelled, picks = (
            [self._micrographs[n] for n in labels],
            list(map(picks_of, labels.values())),
        )
        self._first = train(
            labelled, picks, backend=self._backend, progress=progress, **asdict(options)
        )
        start_from(self._store, self._first)
        self._trainer = None

    def _trainer_for(self, lesson: Lesson) -> Trainer:
        assert self._backend is not None
        last, self._last = self._last or lesson, lesson
        repainted = [n for n, count in lesson.n_strokes.items() if last.n_strokes.get(n) != count]
        has_other_seeds = repainted and not self._first
        if not self._trainer or lesson.options != last.options or has_other_seeds:
            self._trainer = None  # so that a failure here does not leave the old options in use
            dataset = Dataset(self._micrographs, lesson.options, self._backend)
            self._trainer = Trainer(dataset, self._first)
        for number in repainted:
            self._trainer.dataset.forget(number)
        return self._trainer

    def _key(self, lesson: Lesson) -> str:
        named = [
            {self._micrographs[number].name: marks for number, marks in kind.items()}
            for kind in (lesson.particles, lesson.mistakes)
        ]
        return fingerprint(
            self._first, replace(lesson.options, mask=None), named, lesson.mask_stamps
        )


def _are_enough(labels: dict[int, MarkList]) -> bool:
    return sum(map(len, labels.values())) >= MIN_LABELS or any(map(are_lines, labels.values()))
