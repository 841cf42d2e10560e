"""Applies a user's marks to the picks of a first model, and fine-tunes it if they change few."""

import zlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpupick.formats import Picks
from gpupick.imaging.scale import to_working
from gpupick.particles.detector import Detector
from gpupick.particles.inspection import windows_left
from gpupick.particles.particle_model import ParticleModel
from gpupick.particles.picker import Picker
from gpupick.particles.training.boosting import TreeLearner
from gpupick.particles.training.dataset import (
    LEAST_LABEL_WEIGHT,
    Dataset,
    Exposure,
    TrainingImage,
    random_stream,
    typical,
)
from gpupick.particles.training.fine_tuning import Change, are_slight, fine_tuned
from gpupick.particles.training.label_propagation import SAME_PLACE_DIAMETERS, corrected, is_picked
from gpupick.particles.training.labels import Marks
from gpupick.particles.training.sampling import Geometry


class _Found(NamedTuple):
    """What the first model finds in a micrograph, in working pixels. Scores are probabilities."""

    picks: Picks
    candidates: NDArray[np.int32] | None


class Corrected(NamedTuple):
    """`images` are labelled by the corrected picks, and `before` by the first model's.

    `overruled_xy` holds the marks that disagree with those, for each image.

    `tuned` is None if the model must be trained anew, and the first model if every mark agrees.
    """

    images: list[TrainingImage]
    tuned: ParticleModel | None
    before: list[TrainingImage]
    overruled_xy: list[NDArray[np.float64]]


class StartingModel:
    """The model that corrections start from. It picks each micrograph once."""

    def __init__(self, dataset: Dataset, model: ParticleModel) -> None:
        self.dataset, self.model = dataset, model
        self._tuner: TreeLearner | None = None
        self._found: dict[tuple[int, int, tuple[str, ...]], _Found] = {}

    def corrected(self, exposures: list[Exposure], marks: Marks) -> Corrected:
        start = self.model
        options, diameter_px = self.dataset.options, self.dataset.options.working_diameter_px
        found = [self._found_by(start, exposure) for exposure in exposures]
        before = [
            exposure.image.with_labels(own.picks.xy, own.picks.score)
            for exposure, own in zip(exposures, found, strict=True)
        ]
        particle_xy, mistake_xy = (
            [exposure.own(points) for exposure in exposures]
            for points in (marks.label_xy, marks.mistake_xy)
        )
        threshold, reach_px = start.threshold, SAME_PLACE_DIAMETERS * diameter_px
        missed_xy, wrong_xy = (
            [
                xy[is_picked(i, xy, threshold, reach_px) == picked]
                for i, xy in zip(before, kind, strict=True)
            ]
            for kind, picked in ((particle_xy, False), (mistake_xy, True))
        )
        n_marks = sum(map(len, particle_xy + mistake_xy))
        n_disagreeing = sum(map(len, missed_xy + wrong_xy))
        overruled_xy = [np.r_[pair] for pair in zip(missed_xy, wrong_xy, strict=True)]
        if start.calibration and not n_disagreeing:
            return Corrected(before, start, before, overruled_xy)
        rng = random_stream(options.seed, "look-alikes")
        known = threshold if start.calibration else None
        after = corrected(before, particle_xy, mistake_xy, diameter_px, rng, known)
        changes = [
            Change(before[i], after[i], overruled_xy[i], table, diameter_px)
            for i, (_, table) in enumerate(found)
            if table is not None
        ]
        if changes and start.calibration and are_slight(changes, n_disagreeing / n_marks):
            tuner = self._tuner = self._tuner or self._tuner_of(start.detector)
            detector = fine_tuned(tuner, start.detector, start.calibration, changes)
            tuned = self._with_detector(start, detector, exposures, n_marks)
            return Corrected(after, tuned, before, overruled_xy)
        return Corrected(after, None, before, overruled_xy)

    def _found_by(self, start: ParticleModel, exposure: Exposure) -> _Found:
        """Return the first model's picks, cached. The user's masks do not affect them."""
        image, backend = exposure.image, self.dataset.backend
        pixels = zlib.crc32(image.channels.tobytes())  # the file may have been replaced
        if (key := (image.number, pixels, self.dataset.masking.kinds)) not in self._found:
            # The scores of a model without a calibration are no probabilities.
            least = LEAST_LABEL_WEIGHT if start.calibration else None
            picker = Picker(start, backend, threshold=least, diameter_px=exposure.diameter_px)
            picks = picker.pick(self.dataset.micrographs[image.number])
            score = picks.score if start.calibration else np.ones(len(picks))
            picks = replace(picks, xy=to_working(picks.xy, exposure.step_px), score=score)
            detector, candidates = start.detector, None
            is_alike = detector.diameter_px == self.dataset.options.working_diameter_px
            if detector.on_candidates and is_alike:
                candidates = detector.candidates(backend, image.channels)
            self._found[key] = _Found(picks, candidates)
        return self._found[key]

    def _tuner_of(self, detector: Detector) -> TreeLearner:
        geometry = Geometry(detector.diameter_px, detector.cascade.window_px, detector.orientations)
        return TreeLearner(self.dataset.backend, geometry, self.dataset.options)

    def _with_detector(
        self, start: ParticleModel, detector: Detector, exposures: list[Exposure], n_marks: int
    ) -> ParticleModel:
        """Return the first model with another detector, and this dataset's scale and masks."""
        dataset, sample = self.dataset, [exposures[0].image.channels]
        sizes = filter(None, (exposure.source.pixel_size_angstrom for exposure in exposures))
        training = {
            "tuning_marks": start.training.get("tuning_marks", 0) + n_marks,
            "pixel_sizes_angstrom": sorted({*start.training["pixel_sizes_angstrom"], *sizes}),
            "held_out_recall": None,
            "windows_left": windows_left(dataset.backend, detector.cascade, sample, True),
        }
        return replace(
            start,
            detector=detector,
            diameter_angstrom=dataset.diameter_angstrom(exposures),
            diameter_px=typical(exposures).diameter_px,
            training_shapes=tuple(sorted({exposure.source.shape_yx for exposure in exposures})),
            training=start.training | training,
            auto_masks=tuple(kind for kind in start.auto_masks if kind in dataset.masking.kinds),
        )
