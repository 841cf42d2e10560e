"""First labels when the user has none: the matches of a plain filter, weighted by a mixture."""

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import NEUTRAL_GREY
from gpupick.backends.workers import Workers
from gpupick.errors import InputError
from gpupick.particles.blob_filters import Filter, Responses
from gpupick.particles.size import LEAST_ASYMMETRY, Sample, diameters_around, search
from gpupick.particles.training.dataset import TrainingImage, random_stream
from gpupick.particles.training.labels import MIN_LABELS

_SURE_SD = 5.0  # no noise matches better, and stronger matches must not drag the mixture up
_MIXTURE_ROUNDS = 200
_CENTRING_DIAMETERS = 0.2  # the error of a match, times its score
_LEAST_WEIGHT = 0.05
_DISC_RADIUS_DIAMETERS, _DIRT_BEYOND_SD = 0.4, 3.3


def find_seeds(
    workers: Workers, images: list[TrainingImage], diameter_px: float, seed: int
) -> list[TrainingImage]:
    """Label the images with the filter, at a size near the given one, that matches them best."""
    blank = np.float32(NEUTRAL_GREY)
    samples = [Sample(np.where(image.usable, image.channels[0], blank)) for image in images]
    size_px, matched, evidence = search(samples, diameters_around(diameter_px), workers).best(
        "dark"
    )
    if evidence < LEAST_ASYMMETRY:
        raise InputError(
            "no particles stand out in these micrographs; check the diameter and the contrast, "
            "or label a few particles"
        )
    return seeded_by(workers, images, matched, size_px, seed)


def seeded_by(
    workers: Workers, images: list[TrainingImage], matched: Filter, diameter_px: float, seed: int
) -> list[TrainingImage]:
    def peaks_in(image: TrainingImage) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        responses = Responses(image.channels[0], image.usable, diameter_px)
        peaks = responses.peaks(responses.dark_and_bright(matched)[0])
        return peaks.xy, peaks.score

    found = workers.map(peaks_in, images)
    slope, even_sd = two_group_fit(np.concatenate([score for _, score in found]))
    seeded = []
    for image, (xy, score) in zip(images, found, strict=True):
        weight = 0.5 + np.tanh(slope * (score - even_sd) / 2) / 2
        # A match is centred on its noise too. Left there, seeds would teach a filter too narrow.
        error_xy = random_stream(seed, "seeds", image.number).normal(size=xy.shape)
        xy = xy + error_xy * (_CENTRING_DIAMETERS * diameter_px / score[:, None].clip(1))
        xy, weight = xy[weight > _LEAST_WEIGHT], weight[weight > _LEAST_WEIGHT]
        kept = ~_is_dirt(image, xy, weight >= 0.5, diameter_px)
        seeded.append(image.with_labels(xy[kept], weight[kept]))
    return seeded


def two_group_fit(score_sd: NDArray[np.float64]) -> tuple[float, float]:
    """Fit two Gaussians of one width to peaks, by expectation-maximisation.

    Returns the slope of a peak's log odds of being in the upper group, and the score of even odds.
    """
    score = np.minimum(score_sd, _SURE_SD)
    upper = (score > (score.min() + score.max()) / 2).astype(np.float64)
    for _ in range(_MIXTURE_ROUNDS):
        low, high = np.average(score, weights=1 - upper), np.average(score, weights=upper)
        variance = np.mean(upper * (score - high) ** 2 + (1 - upper) * (score - low) ** 2) + 1e-6
        slope = (high - low) / variance
        even = (low + high) / 2 - np.log(upper.sum() / (1 - upper).sum()) / slope
        upper = 0.5 + np.tanh(slope * (score - even) / 2) / 2
    # Particles scatter by the noise's whole spread of 1, which the shared width understates.
    return float(slope * np.sqrt(variance)), float(even)


def _is_dirt(
    image: TrainingImage, xy: NDArray[np.float64], is_sure: NDArray[np.bool_], diameter_px: float
) -> NDArray[np.bool_]:
    """Mark the matches whose disc is far darker than the sure ones' are."""
    if is_sure.sum() < MIN_LABELS:
        return np.zeros(len(xy), bool)
    reach = round(_DISC_RADIUS_DIAMETERS * diameter_px)
    disc = np.hypot(*np.mgrid[-reach : reach + 1, -reach : reach + 1]) <= reach
    grey = image.windows(xy, 0, len(disc))[:, 0, disc].mean(axis=1)
    middle, lighter = np.quantile(grey[is_sure], (0.5, 0.84))  # dirt swells the darker side
    return grey < middle - _DIRT_BEYOND_SD * (lighter - middle)
