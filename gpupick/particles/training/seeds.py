"""First labels when the user has none: the best matches of a dark disc, ring or rod."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import NEUTRAL_GREY
from gpupick.backends.protocol import Backend
from gpupick.engine.suppression import suppress
from gpupick.errors import InputError
from gpupick.formats import Picks
from gpupick.particles.training.dataset import TrainingImage
from gpupick.particles.training.label_check import MIN_LABELS
from gpupick.particles.training.target_decoy import LEAST_EXCESS_SD, excess_of, membership

# Inner and outer radius of the dark part, in diameters. A bright rim around it brings the sum to 0.
_RINGS = ((0, 0.33), (0, 0.42), (0, 0.5), (0.12, 0.35), (0.18, 0.42), (0.25, 0.5))
_ROD_HALF_AXIS, _ROD_RADIUS, _ROD_ANGLES = 0.28, 0.18, np.arange(6) * np.pi / 6
_RIM_DIAMETERS = 0.3
_ONE_PARTICLE_DIAMETERS = 0.8  # so that a template gains nothing by matching a particle twice
_APART_DIAMETERS = 0.5
_OWN_EXCESS_SD = 6.0
_DISC_RADIUS_DIAMETERS, _DIRT_BEYOND_SD = 0.4, 3.3

# From each pixel's distance to the centre, in diameters, to a template that sums to 0.
Profile = Callable[[NDArray[np.float32]], NDArray[np.float32]]


def find_seeds(
    backend: Backend,
    images: list[TrainingImage],
    diameter_px: float,
    profile: Profile | None = None,
) -> list[TrainingImage]:
    """Label the images with the template whose dark matches most outnumber its bright ones.

    Noise gives as many of one as of the other, so the excess counts real particles. A known
    `profile` of the particle replaces the usual templates.
    """
    matches = backend.workers.map(lambda image: _matches(image, diameter_px, profile), images)
    trials = [list(zip(*pairs, strict=True)) for pairs in zip(*matches, strict=True)]

    def merit(trial: list[tuple[Picks, ...]]) -> float:
        apart_px = _ONE_PARTICLE_DIAMETERS * diameter_px
        return excess_of(*([suppress(p, apart_px) for p in side] for side in trial)).sd

    found, decoys = max(trials, key=merit)
    excess = excess_of(found, decoys)
    if excess.sd < LEAST_EXCESS_SD or excess.n_particles < MIN_LABELS:
        raise InputError(
            "no particles stand out in these micrographs; check the diameter, give "
            "--contrast bright for negative stain, or label a few particles"
        )
    seeded = []
    weights = membership(found, excess.n_particles, excess.clarity)
    for image, dark, bright, weight in zip(images, found, decoys, weights, strict=True):
        own = excess_of([dark], [bright])
        if own.sd > _OWN_EXCESS_SD:  # contrast varies with defocus, so an image's own count is best
            (weight,) = membership([dark], own.n_particles, own.clarity)
        xy, weight = dark.xy[weight > 0], weight[weight > 0]
        kept = ~_is_dirt(image, xy, weight >= 0.5, diameter_px)
        seeded.append(image.with_labels(xy[kept], weight[kept]))
    return seeded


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


def _matches(
    image: TrainingImage, diameter_px: float, profile: Profile | None
) -> list[tuple[Picks, Picks]]:
    """Return each template's dark and bright matches."""
    from scipy import fft

    height, width = image.shape_yx
    shape = [fft.next_fast_len(side + round(diameter_px), real=True) for side in image.shape_yx]
    spectrum = fft.rfft2(image.channels[0] - np.float32(NEUTRAL_GREY), shape)
    y, x = (fft.fftfreq(side, diameter_px / side).astype(np.float32) for side in shape)
    y, radius = y[:, None], np.hypot(y[:, None], x)
    if profile:
        families = [[profile(radius)]]
    else:
        families = [[_ring(radius, *radii)] for radii in _RINGS]
        families.append([_rod(x, y, angle) for angle in _ROD_ANGLES])
    found = []
    for templates in families:
        responses = [fft.irfft2(spectrum * fft.rfft2(t), shape)[:height, :width] for t in templates]
        dark, bright = np.max(responses, axis=0), -np.min(responses, axis=0)
        found.append(
            (
                _summits(dark * image.usable, diameter_px),
                _summits(bright * image.usable, diameter_px),
            )
        )
    return found


def _ring(radius: NDArray[np.float32], inner: float, outer: float) -> NDArray[np.float32]:
    return _with_rim((inner <= radius) & (radius < outer), radius < outer + _RIM_DIAMETERS)


def _rod(x: NDArray[np.float32], y: NDArray[np.float32], angle: float) -> NDArray[np.float32]:
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    off_axis = np.hypot(np.maximum(np.abs(along) - _ROD_HALF_AXIS, 0), across)
    return _with_rim(off_axis < _ROD_RADIUS, off_axis < _ROD_RADIUS + _RIM_DIAMETERS)


def _with_rim(dark: NDArray[np.bool_], whole: NDArray[np.bool_]) -> NDArray[np.float32]:
    rim = whole & ~dark
    return (rim / rim.sum() - dark / dark.sum()).astype(np.float32)


def _summits(response: NDArray[np.float32], diameter_px: float) -> Picks:
    inner = response[1:-1, 1:-1]
    is_summit = (inner > response[:-2, 1:-1]) & (inner >= response[2:, 1:-1]) & (inner > 0)
    y, x = np.nonzero(is_summit & (inner > response[1:-1, :-2]) & (inner >= response[1:-1, 2:]))
    summits = Picks(np.c_[x, y] + 1.0, inner[y, x].astype(np.float64), np.full(len(x), np.nan))
    return suppress(summits, _APART_DIAMETERS * diameter_px)
