"""How full of particles an image is, compared with the training images.

Noise of any spectrum looks the same either way up, and particles do not. The evidence is therefore
the skew of the matched filter's response: how far its strong matches outnumber the equally strong
matches of opposite contrast. Where the training images show little skew themselves, an image
cannot be shown to be emptier than they are, and it keeps its picks.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numba
import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import NEUTRAL_GREY
from gpupick.backends.protocol import HEIGHT, LEFT, TOP, WEIGHT, WIDTH, Cascade
from gpupick.compiling import compiled, helper
from gpupick.imaging.median import SD_PER_MEDIAN_DEVIATION, middle_size
from gpupick.particles.probability import portable_exp

_STRIDE_PX = 3  # the response changes little over so few pixels
_BLOCK_WINDOWS = 12  # along each side; blocks this large vary independently
_STRONG_DEVIATIONS = 3.0  # median absolute deviations, or two standard deviations of noise
_TRIMMED_SHARE = 0.1  # of the blocks at each end, so that dirt has no say
_LEAST_BLOCKS = 8
_LEAST_SPREAD_SHARE = 0.2  # of the training images' skew; a few of them understate the spread

# Before its skew is seen, an image is probably like the training images. Else it is as likely to
# be empty as to be anything between.
_OCCUPANCIES = np.arange(21) / 20
_PRIOR = np.r_[0.02, np.full(19, 0.02 / 19), 0.96]


class Skew(NamedTuple):
    """The share of windows that match strongly, less that of opposite contrast, and its error."""

    value: float
    standard_error: float


NO_EVIDENCE = Skew(0.0, math.inf)


@dataclass(frozen=True)
class UsualSkew:
    """The median skew of the training images, and its spread from one image to the next."""

    median: float
    spread: float

    @classmethod
    def of(cls, skews: Sequence[Skew], n_particles: Sequence[float]) -> Self | None:
        """Return None unless the images show a skew that an empty one would lack.

        Each counts by its particles, so that empty training images do not pass for usual.
        """
        value, error = np.array(skews).T
        weights = np.array(n_particles) * np.isfinite(error)

        def median_of(values: NDArray[np.float64]) -> float:
            return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))

        if not weights.any() or (median := median_of(value)) <= 0:
            return None
        between_images = SD_PER_MEDIAN_DEVIATION * median_of(np.abs(value - median))
        of_median = median_of(error) / math.sqrt(np.count_nonzero(weights))
        return cls(median, math.hypot(max(between_images, _LEAST_SPREAD_SHARE * median), of_median))

    def occupancy(self, skew: Skew) -> float:
        """Return an image's expected share, up to 1, of the training images' particle density."""
        variance = skew.standard_error * skew.standard_error + self.spread * self.spread
        return _expected_occupancy(float(skew.value), float(self.median), float(variance))


def skew_of(channels: NDArray[np.uint8], cascade: Cascade) -> Skew:
    """Measure a prepared (1, h, w) image, by Yuen's trimmed mean over blocks of windows."""
    return Skew(*_skew(channels[0], cascade.template.boxes, cascade.window_px))


@compiled
def _expected_occupancy(skew: float, usual_skew: float, variance: float) -> float:
    misfit = np.empty(len(_OCCUPANCIES))
    for i, occupancy in enumerate(_OCCUPANCIES):
        misfit[i] = (skew - occupancy * usual_skew) ** 2 / variance
    least, evidence, expected, expected_before = misfit.min(), 0.0, 0.0, 0.0
    for i, occupancy in enumerate(_OCCUPANCIES):
        posterior = _PRIOR[i] * portable_exp((least - misfit[i]) / 2)
        evidence += posterior
        expected += posterior * occupancy
        expected_before += _PRIOR[i] * occupancy
    return min(expected / evidence / expected_before, 1.0)


@compiled
def _skew(
    image: NDArray[np.uint8], boxes: NDArray[np.int32], window_px: int
) -> tuple[float, float]:
    response = _template_response(image, boxes, window_px)
    excess = _block_excess(response, _STRONG_DEVIATIONS * middle_size(response))
    if len(excess) < _LEAST_BLOCKS:
        return NO_EVIDENCE.value, NO_EVIDENCE.standard_error
    n_trimmed = int(_TRIMMED_SHARE * len(excess))
    kept, total, squares = excess[n_trimmed : len(excess) - n_trimmed], 0, 0
    for value in excess:
        winsorised = min(max(value, kept[0]), kept[-1])
        total, squares = total + winsorised, squares + winsorised * winsorised
    error = math.sqrt((squares - total * total / len(excess)) / (len(kept) * (len(kept) - 1)))
    return kept.sum() / len(kept) / _BLOCK_WINDOWS**2, error / _BLOCK_WINDOWS**2


@compiled
def _template_response(
    image: NDArray[np.uint8], boxes: NDArray[np.int32], window_px: int
) -> NDArray[np.int32]:
    """Return the (n, 6) boxes' sum about neutral grey, for windows a stride apart. Masks give 0."""
    height, width = image.shape
    rows = max((height - window_px) // _STRIDE_PX + 1, 0)
    columns = max((width - window_px) // _STRIDE_PX + 1, 0)
    response = np.zeros((rows, columns), np.int32)
    # A ring of rows of the integral image, which may wrap. Its columns are dealt out by their
    # remainder of the stride, so that neighbouring windows read neighbouring entries.
    n_ring, n_dealt = window_px + 1, width // _STRIDE_PX + 1
    table = np.zeros((n_ring, _STRIDE_PX, n_dealt), np.int32)
    down = np.zeros(n_dealt * _STRIDE_PX, np.int32)
    for y in range(1, height + 1):
        pixels, dealt, total = image[y - 1], table[y % n_ring], np.int32(0)
        for x in range(width):
            down[x] += np.int32(pixels[x]) - np.int32(NEUTRAL_GREY)
        for x in range(n_dealt):
            for phase in range(_STRIDE_PX):
                dealt[phase, x] = total
                total = np.int32(total + down[numba.uint64(x * _STRIDE_PX + phase)])
        if y >= window_px and (y - window_px) % _STRIDE_PX == 0:
            _add_boxes(table, y - window_px, boxes, response[(y - window_px) // _STRIDE_PX])
    return response


@helper
def _add_boxes(
    table: NDArray[np.int32], y: int, boxes: NDArray[np.int32], out: NDArray[np.int32]
) -> None:
    entries, (n_ring, _, n_dealt) = table.ravel(), table.shape
    for i in range(len(boxes)):
        left, top, weight = boxes[i, LEFT], y + boxes[i, TOP], boxes[i, WEIGHT]
        right, bottom = left + boxes[i, WIDTH], top + boxes[i, HEIGHT]
        above, below = top % n_ring * _STRIDE_PX * n_dealt, bottom % n_ring * _STRIDE_PX * n_dealt
        near = left % _STRIDE_PX * n_dealt + left // _STRIDE_PX
        far = right % _STRIDE_PX * n_dealt + right // _STRIDE_PX
        a, b = numba.uint64(above + near), numba.uint64(above + far)
        c, d = numba.uint64(below + near), numba.uint64(below + far)
        for x in range(numba.uint64(len(out))):
            out[x] += weight * (entries[d + x] - entries[c + x] - entries[b + x] + entries[a + x])


@helper
def _block_excess(response: NDArray[np.int32], limit: float) -> NDArray[np.int64]:
    """Return the strong matches less the opposite ones in each mostly unmasked block, sorted."""
    rows, columns = response.shape[0] // _BLOCK_WINDOWS, response.shape[1] // _BLOCK_WINDOWS
    counts = np.zeros(2 * _BLOCK_WINDOWS**2 + 1, np.int64)  # of each possible excess
    for row, column in np.ndindex(rows, columns):
        strong = live = 0
        for y in range(row * _BLOCK_WINDOWS, (row + 1) * _BLOCK_WINDOWS):
            for x in range(_BLOCK_WINDOWS):
                value = response[numba.uint64(y), numba.uint64(column * _BLOCK_WINDOWS + x)]
                strong += int(value > limit) - int(value < -limit)
                live += value != 0
        counts[strong + _BLOCK_WINDOWS**2] += 2 * live > _BLOCK_WINDOWS**2
    excess, end = np.empty(rows * columns, np.int64), 0
    for i, count in enumerate(counts):
        excess[end : end + count] = i - _BLOCK_WINDOWS**2
        end += int(count)
    return excess[:end]
