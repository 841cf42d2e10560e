"""Pseudo-labels and negatives from the particle network, in place of a user's clicks."""

from dataclasses import replace

import numpy as np

from gpupick.backends.protocol import Backend
from gpupick.engine.suppression import clear_of, suppress
from gpupick.formats import Picks
from gpupick.general.particles import DIAMETER_PX, Prediction, predict
from gpupick.imaging.scale import to_stored
from gpupick.particles.masks import PADDING_ALONE
from gpupick.particles.training.dataset import LEAST_LABEL_WEIGHT, TrainingImage, random_stream
from gpupick.particles.training.labels import MIN_LABELS

_NEGATIVE_SPACING_PX = DIAMETER_PX / 2
# The network's odds allow for any specimen. A data set holds just one, so the odds are sharpened by
# temperature scaling.
_SHARPENING, _EVEN_ODDS = 2, 0.8
_CENTRING_PX = 1.5  # the error of an unlikely peak
_DISC_RADIUS_DIAMETERS, _OUTLIER_SD = 0.4, 4.0
_SAME_SIZE = 1.8  # a particle that is so many times larger or smaller is of another kind


def pseudo_labelled(
    backend: Backend, images: list[TrainingImage], diameter_px: float
) -> tuple[list[TrainingImage], tuple[float, ...]]:
    """Label the images with weights that are probabilities, and mark their junk as negatives.

    Also return the probability that each holds any particles.
    """
    step_px = diameter_px / DIAMETER_PX

    def detect(image: TrainingImage) -> tuple[Picks, np.ndarray, Picks, float]:
        prediction = _predicted(backend, image, step_px)
        peaks = prediction.peaks(LEAST_LABEL_WEIGHT)
        junk = suppress(Picks.at(prediction.junk_xy()), _NEGATIVE_SPACING_PX)
        junk = clear_of(junk, peaks[peaks.score > 0.25], _NEGATIVE_SPACING_PX)
        log_size = np.log(prediction.diameter_px_at(peaks.xy) / DIAMETER_PX)
        return peaks, log_size, junk, prediction.presence

    peaks, log_sizes, junk, presence = zip(*backend.workers.map(detect, images), strict=True)
    usual = _usual_log_size(np.concatenate(log_sizes), np.concatenate([p.score for p in peaks]))
    labelled = []
    for image, own, log_size, negatives in zip(images, peaks, log_sizes, junk, strict=True):
        odds = (own.score / (1 - own.score + 1e-9) / _EVEN_ODDS) ** _SHARPENING
        weight = odds / (1 + odds) * np.exp(-(((log_size - usual) / np.log(_SAME_SIZE)) ** 6))
        is_likely, mistake_xy = weight > LEAST_LABEL_WEIGHT, to_stored(negatives.xy, step_px)
        image = replace(image, mistake_xy=mistake_xy[image.is_usable(mistake_xy)])
        # Noise affects where a peak lies. Without jitter, the learned filter would be too narrow.
        error_xy = random_stream(0, "centring", image.number).normal(size=own.xy.shape)
        xy = to_stored(own.xy + error_xy * _CENTRING_PX * (1 - weight[:, None] / 2), step_px)
        labelled.append(image.with_labels(xy[is_likely], weight[is_likely]))
    return _without_dense_outliers(labelled, diameter_px), presence


def _without_dense_outliers(images: list[TrainingImage], diameter_px: float) -> list[TrainingImage]:
    """Turn labels that are far darker than the typical one into negatives.

    The network judges each by itself, and takes some ice of the particles' size for a particle.
    """
    reach_px = round(_DISC_RADIUS_DIAMETERS * diameter_px)
    disc = np.hypot(*np.mgrid[-reach_px : reach_px + 1, -reach_px : reach_px + 1]) <= reach_px
    greys = [i.windows(i.label_xy, 0, len(disc))[:, 0, disc].mean(axis=1) for i in images]
    likely = np.concatenate(
        [grey[i.label_weight > 0.5] for i, grey in zip(images, greys, strict=True)]
    )
    if len(likely) < MIN_LABELS:
        return images
    median, lighter = np.quantile(likely, (0.5, 0.84))  # ice inflates the darker tail
    darkest, kept = median - _OUTLIER_SD * (lighter - median), []
    for image, grey in zip(images, greys, strict=True):
        xy, is_dense = image.label_xy, grey < darkest
        image = replace(image, mistake_xy=np.r_[image.mistake_xy, xy[is_dense]])
        kept.append(image.with_labels(xy[~is_dense], image.label_weight[~is_dense]))
    return kept


def _predicted(backend: Backend, image: TrainingImage, step_px: float) -> Prediction:
    grey = image.channels[0]
    if step_px != 1:
        pixels = backend.shrink(backend.upload(grey), step_px)
        grey = PADDING_ALONE.start(backend, [pixels], DIAMETER_PX).prepared.channels[0, 0]
    return predict(backend, grey, also_transposed=True)


def _usual_log_size(log_size: np.ndarray, probability: np.ndarray) -> float:
    """Return the median size of the particles that are near the diameter which was asked for."""
    weight = probability**2 * np.exp(-((log_size / np.log(_SAME_SIZE)) ** 2))
    if not weight.any():
        return 0
    return float(np.quantile(log_size, 0.5, weights=weight, method="inverted_cdf"))
