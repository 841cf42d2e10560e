"""First labels when the user has none: the best matches of a dark disc or ring."""

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import NEUTRAL_GREY
from gpupick.backends.protocol import Backend
from gpupick.errors import InputError
from gpupick.formats import Picks
from gpupick.particles.suppression import suppress
from gpupick.particles.training.images import TrainingImage
from gpupick.particles.training.label_check import MIN_LABELS

# Inner and outer radius of the dark part, in diameters. A bright rim around it brings the sum to 0.
_TEMPLATES = ((0, 0.25), (0, 0.33), (0, 0.42), (0, 0.5), (0.12, 0.35), (0.18, 0.42), (0.25, 0.5))
_RIM_DIAMETERS = 0.25
_APART_DIAMETERS = 0.5
_LEAST_EXCESS_SD = 3.0
_OUTLIER_OVER_MEDIAN = 1.8  # a match this much stronger than the usual one is dirt
_SEED_SHARE = 0.7


def find_seeds(
    backend: Backend, images: list[TrainingImage], diameter_px: float
) -> list[TrainingImage]:
    """Label the images with the template whose dark matches most outnumber its bright ones.

    Noise gives as many of one as of the other, so the excess counts real particles.
    """
    matches = backend.workers.map(lambda image: _matches(image, diameter_px), images)
    best_excess_sd, seeds = _LEAST_EXCESS_SD, None
    for template_matches in zip(*matches, strict=True):
        dark, bright = (
            np.sort(np.concatenate([p.score for p in side]))[::-1]
            for side in zip(*template_matches, strict=True)
        )
        n_dark, n_bright = np.arange(1, len(dark) + 1), np.searchsorted(-bright, -dark)
        excess_sd = (n_dark - n_bright) / np.sqrt(n_dark + n_bright)
        if len(dark) > MIN_LABELS and excess_sd.max() > best_excess_sd:
            best_excess_sd, count = excess_sd.max(), int(excess_sd.argmax()) + 1
            low, high = dark[int(_SEED_SHARE * count)], _OUTLIER_OVER_MEDIAN * dark[count // 2]
            seeds = [p.xy[(p.score >= low) & (p.score <= high)] for p, _ in template_matches]
    if seeds is None or sum(map(len, seeds)) < MIN_LABELS:
        raise InputError(
            "no particles stand out in these micrographs; check the diameter, give "
            "--contrast bright for negative stain, or label a few particles"
        )
    return [image.with_labels(xy) for image, xy in zip(images, seeds, strict=True)]


def _matches(image: TrainingImage, diameter_px: float) -> list[tuple[Picks, Picks]]:
    """Return each template's dark and bright matches."""
    from scipy import fft

    height, width = image.shape_yx
    shape = [fft.next_fast_len(side + round(diameter_px), real=True) for side in image.shape_yx]
    spectrum = fft.rfft2(image.channels[0] - np.float32(NEUTRAL_GREY), shape)
    y, x = (np.minimum(np.arange(side), side - np.arange(side)) for side in shape)
    radius = (np.hypot(y[:, None], x) / diameter_px).astype(np.float32)
    found = []
    for inner, outer in _TEMPLATES:
        dark = (inner <= radius) & (radius < outer)
        rim = ~dark & (radius < outer + _RIM_DIAMETERS)
        template = (rim / rim.sum() - dark / dark.sum()).astype(np.float32)
        response = fft.irfft2(spectrum * fft.rfft2(template), shape)[:height, :width] * image.usable
        found.append((_summits(response, diameter_px), _summits(-response, diameter_px)))
    return found


def _summits(response: NDArray[np.float32], diameter_px: float) -> Picks:
    inner = response[1:-1, 1:-1]
    is_summit = (inner > response[:-2, 1:-1]) & (inner >= response[2:, 1:-1]) & (inner > 0)
    y, x = np.nonzero(is_summit & (inner > response[1:-1, :-2]) & (inner >= response[1:-1, 2:]))
    summits = Picks(np.c_[x, y] + 1.0, inner[y, x].astype(np.float64), np.full(len(x), np.nan))
    return suppress(summits, _APART_DIAMETERS * diameter_px)
