"""Learns from a user's corrections, however few: a first model's picks stand in for the rest."""

from dataclasses import replace

import numpy as np

from gpupick.engine.suppression import clear_of
from gpupick.formats import Picks
from gpupick.imaging.scale import to_working
from gpupick.particles.model import Model
from gpupick.particles.picker import Picker
from gpupick.particles.training.dataset import Dataset, Exposure, TrainingImage
from gpupick.particles.training.first_look import settled
from gpupick.particles.training.labels import Marks, Points
from gpupick.particles.training.session import Session
from gpupick.progress import Progress, silent

_UNMARKED_MICROGRAPHS, _MARKED_MICROGRAPHS = 5, 32
_LEAST_PROBABILITY = 0.05
_SAME_PLACE_DIAMETERS = 0.5


class Corrector:
    """Gives a model for any marks. `start` is the first model; without one, seeds teach it."""

    def __init__(self, dataset: Dataset, start: Model | None = None) -> None:
        self.dataset, self._start = dataset, start
        self._session: Session | None = None
        self._stand_ins: dict[int, Picks] = {}

    def model(self, particles: Points, mistakes: Points, progress: Progress = silent) -> Model:
        """Learn from all the marks so far."""
        session = self._session = self._session or self._opened()
        if self._start is None:
            self._start = session.learn(Marks("the seeds", None, {}), progress)
        n_marks = {
            number: len(particles.get(number, ())) + len(mistakes.get(number, ()))
            for number in particles | mistakes
        }
        marked = sorted((n for n in n_marks if n_marks[n]), key=lambda n: (-n_marks[n], n))
        if not marked:
            return self._start
        numbers = {*marked[:_MARKED_MICROGRAPHS], *self.dataset.order[:_UNMARKED_MICROGRAPHS]}
        exposures = self.dataset.exposures(sorted(numbers), particles)
        images = [self._labelled(exposure, particles, mistakes) for exposure in exposures]
        n_labels = sum(map(len, particles.values()))
        return session.teach(exposures, images, progress, n_labels=n_labels)

    def forget(self, number: int) -> None:
        """Read a micrograph again when it is next needed, as its mask has changed."""
        self.dataset.forget(number)

    def _opened(self) -> Session:
        options, start = self.dataset.options, self._start
        if start is None:
            self.dataset.options = settled(self.dataset, None)
        elif options.diameter_px or options.diameter_angstrom:
            self.dataset.options = replace(options, contrast=start.contrast)
        else:
            self.dataset.options = replace(
                options,
                contrast=start.contrast,
                diameter_angstrom=start.diameter_angstrom,
                diameter_px=None if start.diameter_angstrom else start.diameter_px,
            )
        return Session(self.dataset)

    def _labelled(self, exposure: Exposure, particles: Points, mistakes: Points) -> TrainingImage:
        image, step_px = exposure.image, exposure.step_px
        label_xy, mistake_xy = (
            to_working(points.get(image.number, np.empty((0, 2))), step_px)
            for points in (particles, mistakes)
        )
        apart_px = _SAME_PLACE_DIAMETERS * exposure.diameter_px / step_px
        rest = clear_of(self._picks_on(exposure), Picks.at(np.r_[label_xy, mistake_xy]), apart_px)
        return replace(image, mistake_xy=mistake_xy).with_labels(
            np.r_[label_xy, rest.xy], np.r_[np.ones(len(label_xy)), rest.score]
        )

    def _picks_on(self, exposure: Exposure) -> Picks:
        """Return the first model's picks in working pixels, with probabilities for scores."""
        number, start = exposure.image.number, self._start
        assert start is not None
        if number not in self._stand_ins:
            picks = Picker(
                start,
                self.dataset.backend,
                threshold=_LEAST_PROBABILITY if start.calibration else None,
                diameter_px=exposure.diameter_px,
            ).pick(self.dataset.micrographs[number])
            score = picks.score if start.calibration else np.ones(len(picks))
            xy = to_working(picks.xy, exposure.step_px)
            self._stand_ins[number] = replace(picks, xy=xy, score=score)
        return self._stand_ins[number]
