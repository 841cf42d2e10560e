"""Fits a model of particles to labelled images: aligns, learns, calibrates and describes it."""

import logging
from dataclasses import asdict, replace

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import NEUTRAL_GREY, Orientations
from gpupick.backends.protocol import Cascade, to_host
from gpupick.backends.workers import Workers
from gpupick.errors import UsageError
from gpupick.particles.inspection import windows_left
from gpupick.particles.mixture import Mixture
from gpupick.particles.occupancy import ReferenceSkew, Skew, skew_of
from gpupick.particles.particle_model import ParticleModel
from gpupick.particles.training.alignment import align
from gpupick.particles.training.boosting import TreeLearner
from gpupick.particles.training.calibration import Outcome, fit_calibration
from gpupick.particles.training.counting import with_mixture_count
from gpupick.particles.training.dataset import (
    Dataset,
    Exposure,
    TrainingImage,
    count_labels,
    random_stream,
    typical,
)
from gpupick.particles.training.options import TrainingOptions
from gpupick.particles.training.paper import train_qda
from gpupick.particles.training.projections import Imaging, labelled_by, read_map, with_projections
from gpupick.particles.training.sampling import Geometry
from gpupick.particles.training_picture import TrainingPicture
from gpupick.particles.verdicts import particle_presence
from gpupick.progress import Progress

# A window's side in working pixels, and the orientations at which it is scanned.
_ROUND = 35, Orientations()
_DIRECTED = 35, Orientations(per_quarter=6, quarters=2)
_PAPER = 50, Orientations(per_quarter=6, quarters=4)

_FEW_LABELS = 30
_INSPECTED_IMAGES = 2  # each stage's rejection rate is measured on these
_PICTURED_PX, _PICTURED_WEIGHT = 600, 0.3
_TOO_FAINT_TO_COUNT = (
    "The particles are too faint to tell how many there are, so most picks may be false. "
    "Label some, or try `threshold=0.9`"
)

_log = logging.getLogger(__name__)


class ParticleFitter:
    """Keeps the learner's features from one fit to the next."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self._backend = dataset, dataset.backend
        self._learner: TreeLearner | None = None

    @property
    def _options(self) -> TrainingOptions:
        return self.dataset.options

    def fit(
        self,
        exposures: list[Exposure],
        images: list[TrainingImage],
        progress: Progress,
        n_labels: int,
        recounts: bool = False,
    ) -> ParticleModel:
        """Learn from labelled images. `n_labels` are the user's, and a model made the rest.

        With `recounts`, faint particles are counted from the scores instead of from the labels.
        """
        n_pseudo_labels = max(count_labels(images) - n_labels, 0)
        images, geometry = self._oriented(images)
        outcome = self._learn(images, geometry, progress)
        outcome = replace(outcome, fit=with_mixture_count(outcome.fit)) if recounts else outcome
        if not n_pseudo_labels and n_labels < min(_FEW_LABELS, outcome.fit.n_particles / 2):
            _log.warning(
                "With under %d labels the threshold is rough; check a few overlays", _FEW_LABELS
            )
        label_counts = {"labels": n_labels, "seeds": n_pseudo_labels, "projections": 0}
        model = self._model(outcome, exposures, images, geometry, label_counts)
        progress("Trained", 1.0)
        return model

    def fit_map(
        self, exposures: list[Exposure], images: list[TrainingImage], path: str, progress: Progress
    ) -> ParticleModel:
        """Learn from projections, and calibrate on the particles that they find.

        Retraining on those particles would fit their noise, and the contaminants among them.
        """
        options, backend = self._options, self._backend
        density_map = read_map(path, options.map_voxel_size_angstrom)
        if not (diameter_angstrom := self.dataset.diameter_angstrom(exposures)):
            raise UsageError("a map needs the micrographs' pixel size; give `pixel_size_angstrom`")
        progress("Learning from projections", 0.05)
        imaging = Imaging(options.working_diameter_px, diameter_angstrom, options.defocus_um)
        rng = random_stream(options.seed, "projections")
        planted, n_matches = with_projections(backend, images, density_map, imaging, rng)
        planted, geometry = self._oriented(planted)
        outcome = self._learn(planted, geometry, progress)
        peaks = [outcome.detector.detect(backend, image.channels[None])[0] for image in images]
        found = labelled_by(outcome.fit, images, peaks, geometry.diameter_px, n_matches)
        fit = fit_calibration(found, peaks, geometry.diameter_px)
        label_counts = {
            "labels": 0,
            "seeds": sum(fit.n_picks),
            "projections": count_labels(planted),
        }
        return self._model(replace(outcome, fit=fit), exposures, planted, geometry, label_counts)

    def _oriented(self, images: list[TrainingImage]) -> tuple[list[TrainingImage], Geometry]:
        """Align the labels, and scan orientations if the particle has a direction."""
        diameter_px = self._options.working_diameter_px
        alignment = align(images, diameter_px, random_stream(self._options.seed, "alignment"))
        window = _DIRECTED if alignment.is_directed else _ROUND
        window = _PAPER if self._options.preset == "paper" else window
        return alignment.images, Geometry(diameter_px, *window)

    def _learn(
        self, images: list[TrainingImage], geometry: Geometry, progress: Progress
    ) -> Outcome:
        if self._options.learner == "qda":
            return train_qda(self._backend, images, geometry, self._options, progress)
        if self._learner is None or self._learner.geometry != geometry:
            self._learner = TreeLearner(self._backend, geometry, self._options)
        return self._learner.learn(images, progress)

    def _model(
        self,
        outcome: Outcome,
        exposures: list[Exposure],
        images: list[TrainingImage],
        geometry: Geometry,
        label_counts: dict[str, int],
    ) -> ParticleModel:
        fit, cascade = outcome.fit, outcome.detector.cascade
        skews = self._backend.workers.map(lambda one: self._skew(one, cascade), exposures)
        n_micrographs = sum(image.share_of_micrograph for image in images)
        sample = [image.channels for image in images[:_INSPECTED_IMAGES]]
        area = sum(image.usable.sum() for image in images) / geometry.diameter_px**2
        pixel_sizes = {exposure.source.pixel_size_angstrom for exposure in exposures}
        has_recall = outcome.is_held_out and not label_counts["seeds"]
        return ParticleModel(
            detector=outcome.detector,
            calibration=fit.calibration,
            threshold=fit.threshold,
            usual_skew=ReferenceSkew.of(skews, fit.n_picks),
            mixture=self._mixture(outcome, exposures) if outcome.detector.on_candidates else None,
            diameter_angstrom=self.dataset.diameter_angstrom(exposures),
            diameter_px=typical(exposures).diameter_px,
            training_shapes=tuple(sorted({exposure.source.shape_yx for exposure in exposures})),
            contrast=self._options.contrast or "dark",
            average=_average(self._backend.workers, images, geometry),
            training={
                "options": asdict(self._options),
                "micrographs": len(exposures),
                **label_counts,
                "presence": self._presence(exposures, fit.n_picks),
                "doubts": [_TOO_FAINT_TO_COUNT] * fit.is_count_a_guess,
                "label_frequency": fit.label_frequency,
                "held_out_recall": fit.recall if has_recall else None,
                "picks_per_micrograph": sum(fit.n_picks) / n_micrographs,
                "picks_per_square_diameter": float(sum(fit.n_picks) / area),
                "pixel_sizes_angstrom": sorted(size for size in pixel_sizes if size),
                "windows_left": windows_left(
                    self._backend, cascade, sample, outcome.detector.on_candidates
                ),
            },
            auto_masks=self.dataset.masking.kinds,
            picture=_picture(images, geometry.diameter_px),
        )

    def _skew(self, exposure: Exposure, cascade: Cascade) -> Skew:
        excess = self._backend.match_excess(exposure.masked.blanked()[None], cascade)
        return skew_of(to_host(self._backend, excess)[0])

    def _mixture(self, outcome: Outcome, exposures: list[Exposure]) -> Mixture | None:
        """Scan with the finished detector, as picking will."""
        detector, calibration = outcome.detector, outcome.fit.calibration
        images = self.dataset.labelled_images(exposures, {}, {})

        def scan(image: TrainingImage) -> NDArray[np.float64]:
            (peaks,) = detector.detect(self._backend, np.ascontiguousarray(image.channels[None]))
            distance = calibration.distances_diameters(peaks, detector.diameter_px)
            columns = np.array([calibration.log_odds(peaks.score), calibration.clearance(distance)])
            return columns[:, image.is_usable(peaks.xy)]

        log_odds, weight = np.concatenate(self._backend.workers.map(scan, images), axis=1)
        area = sum(image.usable.sum() for image in images) / detector.diameter_px**2
        return Mixture.of(log_odds, weight, float(area))

    def _presence(self, exposures: list[Exposure], n_picks: list[int]) -> float:
        """Return how sure the general model is of particles in the images that hold the most."""
        fullest = np.argsort(n_picks, kind="stable")[-_INSPECTED_IMAGES:]
        greys = [exposures[i].image.channels[0] for i in fullest]
        seen = self._backend.workers.map(lambda grey: particle_presence(self._backend, grey), greys)
        return round(float(np.mean([one.presence for one in seen])), 3)


def _picture(images: list[TrainingImage], diameter_px: float) -> TrainingPicture:
    """Tile the centres of a few images, two per row, from the most labelled to the least."""
    ranked = sorted(images, key=lambda image: -image.label_weight.sum())
    shown = [ranked[i] for i in np.unique(np.linspace(0, len(ranked) - 1, 4).round().astype(int))]
    height, width = np.max([image.shape_yx for image in shown], axis=0).clip(max=_PICTURED_PX)
    grey = np.zeros((height * -(-len(shown) // 2), width * min(len(shown), 2)), np.uint8)
    grey, mask = grey + np.uint8(NEUTRAL_GREY), np.zeros(grey.shape, bool)
    points: tuple[list[NDArray[np.float64]], ...] = [], []
    for i, image in enumerate(shown):
        size_xy = np.minimum(image.shape_yx[::-1], (width, height))
        start_xy, place_xy = (image.shape_yx[::-1] - size_xy) // 2, (i % 2 * width, i // 2 * height)
        own, tile = (np.s_[y : y + size_xy[1], x : x + size_xy[0]] for x, y in (start_xy, place_xy))
        grey[tile], mask[tile] = image.channels[0][own], ~image.usable[own]
        likely_xy = image.label_xy[image.label_weight > _PICTURED_WEIGHT]
        for kept, xy in zip(
            points, (likely_xy - start_xy, image.mistake_xy - start_xy), strict=True
        ):
            kept.append(xy[((xy >= 0) & (xy < size_xy)).all(axis=1)] + place_xy)
    particle_xy, mistake_xy = map(np.concatenate, points)
    return TrainingPicture(grey, mask, particle_xy, mistake_xy, diameter_px)


def _average(
    workers: Workers, images: list[TrainingImage], geometry: Geometry
) -> NDArray[np.float32]:
    """Return the (side, side) mean of the labelled windows, aligned if the scan is oriented."""
    is_rotated, side_px = not geometry.is_round, geometry.window_px
    windows = workers.map(
        lambda i: i.windows(i.label_xy, i.label_angle_deg * is_rotated, side_px), images
    )
    return np.concatenate(windows)[:, 0].mean(axis=0).astype(np.float32)
