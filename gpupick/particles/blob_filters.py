"""Plain filters that find particles before anything is learned, and how well each one does.

Noise gives as strong matches of one contrast as of the other, and particles do not. The matches
of opposite contrast therefore serve as decoys.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import NEUTRAL_GREY
from gpupick.engine.suppression import suppress
from gpupick.formats import Picks
from gpupick.imaging.junk import SD_PER_MEDIAN_DEVIATION

Plane = NDArray[np.float32]
# From frequencies along x and y, in cycles a diameter, to the transform of each turned copy.
Filter = Callable[[Plane, Plane], list[Plane]]

APART_DIAMETERS = 0.5
# Peaks a squared diameter. The very best may be dirt, and those past the range are noise.
_COMPARED_DENSITY = (0.01, 0.2)


def _gaussian(frequency: Plane, sd_diameters: float) -> Plane:
    return np.exp(-2 * np.square(np.float32(np.pi * sd_diameters) * frequency))


def _circle(frequency: Plane, radius_diameters: float) -> Plane:
    from scipy.special import j0

    return j0(np.float32(2 * np.pi * radius_diameters) * frequency)


def blob(x: Plane, y: Plane) -> list[Plane]:
    """A difference of Gaussians. Its surround is wide, as a narrow one would add noise."""
    k = np.hypot(x, y)
    return [_gaussian(k, 0.16) - _gaussian(k, 0.5)]


def fringed_disc(x: Plane, y: Plane) -> list[Plane]:
    k = np.hypot(x, y)
    return [_gaussian(k, 0.05) * (_circle(k, 0.27) - _circle(k, 0.52) * _gaussian(k, 0.08))]


def shell(x: Plane, y: Plane) -> list[Plane]:
    k = np.hypot(x, y)
    return [_circle(k, 0.36) * _gaussian(k, 0.06) - _gaussian(k, 0.36)]


def rod(x: Plane, y: Plane) -> list[Plane]:
    surround, turns = _gaussian(np.hypot(x, y), 0.35), np.arange(4, dtype=np.float32) * np.pi / 4
    return [
        _gaussian(x * cos + y * sin, 0.24) * _gaussian(y * cos - x * sin, 0.09) - surround
        for cos, sin in zip(np.cos(turns), np.sin(turns), strict=True)
    ]


FILTERS: tuple[Filter, ...] = (blob, fringed_disc, shell, rod)


@functools.lru_cache(maxsize=2 * len(FILTERS))  # the images of a set have one shape
def _transforms(matched: Filter, height: int, width: int, diameter_px: float) -> list[Plane]:
    x, y = np.fft.rfftfreq(width) * diameter_px, np.fft.fftfreq(height)[:, None] * diameter_px
    return matched(x.astype(np.float32), y.astype(np.float32))


class Matches(NamedTuple):
    """How well each pixel matches in either contrast, in units of the response's spread `sd`."""

    dark: Plane
    bright: Plane
    sd: float


class Responses:
    """Filters one prepared (h, w) image, whose `usable` pixels count, at one diameter."""

    def __init__(
        self, grey: NDArray[np.uint8], usable: NDArray[np.bool_], diameter_px: float
    ) -> None:
        from scipy import fft

        self.usable, self.diameter_px = usable, diameter_px
        self._shape = [fft.next_fast_len(side + round(diameter_px), True) for side in grey.shape]
        self._spectrum = fft.rfft2(np.float32(NEUTRAL_GREY) - grey, self._shape)

    @property
    def area_square_diameters(self) -> float:
        return float(self.usable.sum() / self.diameter_px**2)

    def matches(self, matched: Filter) -> Matches:
        from scipy import fft

        height, width = self.usable.shape
        copies = [
            fft.irfft2(self._spectrum * transform, self._shape)[:height, :width] * self.usable
            for transform in _transforms(matched, *self._shape, self.diameter_px)
        ]
        deviations = np.abs(copies[0][::2, ::2])
        typical = np.median(deviations[deviations > 0]) if deviations.any() else np.inf
        sd = np.float32(SD_PER_MEDIAN_DEVIATION * typical)
        return Matches(np.max(copies, axis=0) / sd, -np.min(copies, axis=0) / sd, float(sd))

    def peaks(self, response: Plane) -> Picks:
        inner = response[1:-1, 1:-1]
        is_peak = (inner > response[:-2, 1:-1]) & (inner >= response[2:, 1:-1]) & (inner > 0)
        y, x = np.nonzero(is_peak & (inner > response[1:-1, :-2]) & (inner >= response[1:-1, 2:]))
        peaks = Picks(np.c_[x, y] + 1.0, inner[y, x].astype(np.float64), np.full(len(x), np.nan))
        return suppress(peaks, APART_DIAMETERS * self.diameter_px)


def asymmetry(images: Sequence[Responses], matched: Filter) -> float:
    """Return how far the best dark matches beat the best bright ones; noise gives about ±1.

    It is the mean log ratio of equally ranked matches, times the root of the area searched.
    """
    area = sum(image.area_square_diameters for image in images)
    found = [[i.peaks(side).score for side in i.matches(matched)[:2]] for i in images]
    dark, bright = (np.sort(np.concatenate(side))[::-1] for side in zip(*found, strict=True))
    first, last = (int(density * area) for density in _COMPARED_DENSITY)
    ranks = slice(first, min(last + 1, len(dark), len(bright)))
    ratios = np.log(dark[ranks] / bright[ranks])
    return float(ratios.mean() * np.sqrt(area)) if len(ratios) else 0.0
