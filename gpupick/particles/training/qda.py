"""The paper's learner: stages of quadratic discriminants under discrete AdaBoost."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.protocol import MAX_BINS, Backend, Stages, Trees
from gpupick.engine import haar
from gpupick.engine.adaboost import StageSamples, qda_learner, train_restarting_stages
from gpupick.engine.cascade import assemble
from gpupick.errors import InputError
from gpupick.particles.detector import Detector
from gpupick.particles.training.calibration import Outcome, calibrate
from gpupick.particles.training.examples import draw_examples
from gpupick.particles.training.options import TrainingOptions
from gpupick.particles.training.survey import Survey
from gpupick.progress import Progress

STAGE_SIZES = (3, 7, 12, 18)
POSITIVES, NEGATIVES = 1200, 3100
KEEP_SHARE = 0.995


def train_qda(
    backend: Backend,
    survey: Survey,
    options: TrainingOptions,
    rng: np.random.Generator,
    progress: Progress,
) -> Outcome:
    geometry, images = survey.geometry, survey.images
    features = haar.haar_pool(geometry.window_px, haar.DERIVATIVE_TYPES)
    if options.n_features is not None:
        features = haar.sample_pool(features, geometry.window_px, options.n_features, rng)

    def detector_of(trees: Trees, stages: Stages) -> Detector:
        cascade = assemble(geometry.window_px, features[:, None], trees, stages)
        return Detector(cascade, geometry.orientations, geometry.diameter_px)

    def survivors(so_far: tuple[Trees, Stages] | None) -> list[NDArray[np.uint32]]:
        if so_far is None:
            return [np.zeros(image.shape_yx, np.uint32) for image in images]
        detector = detector_of(*so_far)
        return [
            backend.to_host(detector.scan(backend, image.channels[None]))[0] for image in images
        ]

    def draw(so_far: tuple[Trees, Stages] | None) -> StageSamples:
        stage = 0 if so_far is None else len(so_far[1].end)
        progress(f"Boosting stage {stage + 1}", 0.1 + 0.8 * stage / len(STAGE_SIZES))
        samples = draw_examples(
            backend, images, survivors(so_far), geometry, POSITIVES, NEGATIVES, rng
        ).samples
        matrix = backend.feature_bins(samples.windows, features[:, None], MAX_BINS)
        return StageSamples(qda_learner(backend, matrix), samples.target > 0)

    detector = detector_of(*train_restarting_stages(draw, STAGE_SIZES, KEEP_SHARE))
    peaks = [
        detector.peaks(backend, detector.scan(backend, image.channels[None]))[0] for image in images
    ]
    calibration = calibrate(images, peaks, geometry.diameter_px)
    if calibration is None:
        raise InputError("no label was found again, so the labels teach nothing")
    threshold = calibration.score_at(calibration.n_picks)
    return Outcome(
        replace(detector, suppression_px=calibration.suppression_px, threshold=threshold),
        None,
        calibration.n_picks / sum(image.share_of_micrograph for image in images),
    )
