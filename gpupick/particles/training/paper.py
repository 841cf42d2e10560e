"""The paper's learner: stages of quadratic discriminants under discrete AdaBoost."""

import logging
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import NEUTRAL_GREY
from gpupick.backends.integral_image import feature_values, integrate
from gpupick.backends.protocol import (
    MAX_BINS,
    Backend,
    Cascade,
    Stages,
    Trees,
    hit_orientation,
    to_host,
)
from gpupick.engine import haar
from gpupick.engine.adaboost import StageSamples, qda_learner, train_restarting_stages
from gpupick.engine.cascade import assemble
from gpupick.engine.trees import run_stages
from gpupick.formats import Picks
from gpupick.particles.detector import Detector
from gpupick.particles.training.calibration import Outcome, fit_calibration
from gpupick.particles.training.dataset import TrainingImage, random_stream
from gpupick.particles.training.options import TrainingOptions
from gpupick.particles.training.sampling import CLEAR_DIAMETERS, Geometry
from gpupick.progress import Progress
from gpupick.scoring import match, precision_recall

POSITIVES, NEGATIVES = 1200, 3100
KEEP_SHARE = 0.995
MIN_NEGATIVES = 30  # with fewer left, the cascade ends
_JITTER_DIAMETERS = 0.025  # labels are no more exact than this
_CONTRAST_RANGE = (0.6, 1.2)  # a few micrographs lack the spread of a whole data set
_MARKED_NEGATIVE_COPIES = 8
_SELECTION_SHARES = (0, 0.2, 0.4, 0.6)  # the paper's T
_CLOSE_TO_BEST = 0.97  # prefer a lower T, which loses fewer particles unseen in training

_log = logging.getLogger(__name__)


def feature_pool(window_px: int) -> NDArray[np.int32]:
    """Return the five derivative types, spaced to give about twelve features a window pixel."""
    return haar.haar_pool(window_px, haar.DERIVATIVE_TYPES, least_step_px=3)


def train_qda(
    backend: Backend,
    images: list[TrainingImage],
    geometry: Geometry,
    options: TrainingOptions,
    progress: Progress,
) -> Outcome:
    """The paper holds nothing out, so the calibration is fitted on the training labels' peaks."""
    rng = random_stream(options.seed, "paper")
    features = feature_pool(geometry.window_px)
    if options.n_features is not None:
        features = haar.sample_pool(features, geometry.window_px, options.n_features, rng)
    supply = _WindowSampler(backend, images, geometry, rng)

    def detector_of(trees: Trees, stages: Stages) -> Detector:
        cascade = assemble(
            geometry.window_px, features[:, None], trees, _requiring_a_vote(trees, stages)
        )
        return Detector(cascade, geometry.orientations, geometry.diameter_px, by_components=True)

    def draw(so_far: tuple[Trees, Stages] | None) -> StageSamples | None:
        stage = 0 if so_far is None else len(so_far[1].end)
        progress(f"Boosting stage {stage + 1}", 0.1 + 0.8 * stage / len(options.stages))
        positives, negatives = supply.windows(so_far and detector_of(*so_far))
        if stage and len(negatives) < MIN_NEGATIVES:
            _log.info("The cascade ends after stage %d, which leaves too few negatives", stage)
            return None
        windows = np.concatenate([positives, negatives])
        matrix = backend.feature_bins(windows, features[:, None], MAX_BINS)
        return StageSamples(qda_learner(backend, matrix), np.arange(len(windows)) < len(positives))

    detector = detector_of(*train_restarting_stages(draw, options.stages, KEEP_SHARE))
    progress("Setting the threshold", 0.9)
    detector = _with_raised_floor(backend, detector, images)
    fit = fit_calibration(images, _peaks(backend, detector, images), detector.diameter_px)
    return Outcome(detector, fit, is_held_out=False)


def _requiring_a_vote(trees: Trees, stages: Stages) -> Stages:
    """Require at least one vote in each stage, or a few faint labels would let all windows pass."""
    all_against = -np.add.reduceat(np.abs(trees.leaves[:, 0]), np.r_[0, stages.end[:-1]])
    return replace(stages, floor=np.maximum(stages.floor, all_against + 1).astype(np.int32))


def _peaks(backend: Backend, detector: Detector, images: list[TrainingImage]) -> list[Picks]:
    found = [detector.detect(backend, image.channels[None])[0] for image in images]
    return [picks[image.is_usable(picks.xy)] for picks, image in zip(found, images, strict=True)]


def _with_raised_floor(
    backend: Backend, detector: Detector, images: list[TrainingImage]
) -> Detector:
    """Raise the last stage's floor from a majority of its votes until components stop merging."""
    cascade, trials = detector.cascade, []
    first = np.r_[0, cascade.stages.end][-2]
    all_votes = np.abs(cascade.trees.leaves[first:, 0]).sum()
    for share in _SELECTION_SHARES:
        floor = np.r_[cascade.stages.floor[:-1], int(share * all_votes)].astype(np.int32)
        raised = replace(cascade, stages=replace(cascade.stages, floor=floor))
        trial = replace(detector, cascade=raised)
        curve = precision_recall(
            match(
                picks.xy,
                picks.score,
                image.label_xy,
                image.shape_yx,
                detector.diameter_px,
                border_diameters=0.5,
            )
            for picks, image in zip(_peaks(backend, trial, images), images, strict=True)
        )
        trials.append((curve.average_precision, trial))
    enough = _CLOSE_TO_BEST * max(merit for merit, _ in trials)
    return next(trial for merit, trial in trials if merit >= enough)


@dataclass(frozen=True)
class _WindowSampler:
    """Cuts each stage's windows: aligned labels, and places that no label is near."""

    backend: Backend
    images: list[TrainingImage]
    geometry: Geometry
    rng: np.random.Generator

    def windows(self, earlier: Detector | None) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        """Return positives and negatives, all of which pass the earlier stages."""
        positives = self._positives()
        negatives = np.concatenate([self._marked_negatives(), self._unlabelled(earlier)])
        if earlier is None:
            return positives, negatives
        positives, negatives = (w[passes(earlier.cascade, w)] for w in (positives, negatives))
        return positives, negatives[:NEGATIVES]

    def _positives(self) -> NDArray[np.uint8]:
        """Repeat the labels, with half turns, mirrors, small shifts and changes of contrast."""
        geometry, rng, parts = self.geometry, self.rng, []
        copies = -(-POSITIVES // sum(len(image.label_xy) for image in self.images))
        for image in self.images:
            xy = image.label_xy.repeat(copies, axis=0)
            xy = xy + rng.normal(0, _JITTER_DIAMETERS * geometry.diameter_px, xy.shape)
            angle_deg = geometry.angles_near(image.label_angle_deg.repeat(copies), rng)
            angle_deg += 180 * rng.integers(2, size=len(xy))
            parts.append(image.windows(xy, angle_deg, geometry.window_px))
        windows = rng.permutation(np.concatenate(parts))[:POSITIVES]
        windows[::2] = windows[::2, :, ::-1]
        contrast = rng.uniform(*_CONTRAST_RANGE, (len(windows), 1, 1, 1))
        grey = NEUTRAL_GREY + contrast * (windows.astype(np.float64) - NEUTRAL_GREY)
        return np.rint(grey).clip(1, 255).astype(np.uint8)

    def _marked_negatives(self) -> NDArray[np.uint8]:
        places = [image.mistake_xy.repeat(_MARKED_NEGATIVE_COPIES, axis=0) for image in self.images]
        windows = [
            image.windows(xy, self.rng.uniform(0, 360, len(xy)), self.geometry.window_px)
            for image, xy in zip(self.images, places, strict=True)
        ]
        return self.rng.permutation(np.concatenate(windows))[: NEGATIVES // 3]

    def _unlabelled(self, earlier: Detector | None) -> NDArray[np.uint8]:
        """Draw evenly from the places that pass, each at the orientation that scored best."""
        candidates = [self._candidates(image, earlier) for image in self.images]
        starts = np.cumsum([0, *(len(xy) for xy, _ in candidates)])
        # A window cut afresh lies a fraction of a pixel from the scan's, and some then fail.
        wanted = NEGATIVES if earlier is None else 2 * NEGATIVES
        drawn = self.rng.choice(starts[-1], min(wanted, starts[-1]), replace=False)
        windows = []
        for image, (xy, angle_deg), start in zip(self.images, candidates, starts, strict=False):
            own = drawn[(drawn >= start) & (drawn < start + len(xy))] - start
            windows.append(image.windows(xy[own], angle_deg[own], self.geometry.window_px))
        return self.rng.permutation(np.concatenate(windows))

    def _candidates(
        self, image: TrainingImage, earlier: Detector | None
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        allowed = _open_area(image, self.geometry.diameter_px)
        if earlier is None:
            angle_deg = self.rng.uniform(0, 360, allowed.sum())
        else:
            hits = to_host(self.backend, earlier.scan(self.backend, image.channels[None]))[0]
            allowed &= hits > 0
            angle_deg = hit_orientation(hits[allowed]) * np.float64(earlier.orientations.step_deg)
        return np.argwhere(allowed)[:, ::-1].astype(np.float64), angle_deg


def _open_area(image: TrainingImage, diameter_px: float) -> NDArray[np.bool_]:
    """Return (h, w): where no label is near."""
    radius_px = CLEAR_DIAMETERS * diameter_px
    offsets = np.argwhere(np.ones((2 * int(radius_px) + 1,) * 2)) - int(radius_px)
    around = np.rint(image.label_xy)[:, None] + offsets[np.hypot(*offsets.T) <= radius_px]
    x, y = around.clip(0, np.array(image.shape_yx[::-1]) - 1).astype(np.int64).T
    area = image.usable.copy()
    area[y, x] = False
    return area


def passes(cascade: Cascade, windows: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Return which of (n, channels, side, side) windows pass every stage."""
    tables = np.moveaxis(integrate(windows), 0, -1)
    values = np.array([feature_values(tables, boxes, 0, 0) for boxes in cascade.boxes])
    return run_stages(cascade.trees, cascade.stages, values)[0] == len(cascade.stages.end)
