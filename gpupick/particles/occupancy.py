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
from gpupick.backends.protocol import Cascade
from gpupick.imaging.junk import SD_PER_MEDIAN_DEVIATION, middle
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
        misfit = np.square(skew.value - _OCCUPANCIES * self.median) / variance
        posterior = _PRIOR * portable_exp((misfit.min() - misfit) / 2)
        expected = math.fsum(posterior * _OCCUPANCIES) / math.fsum(posterior)
        return min(expected / math.fsum(_PRIOR * _OCCUPANCIES), 1.0)


def skew_of(channels: NDArray[np.uint8], cascade: Cascade) -> Skew:
    """Measure a prepared (1, h, w) image, by Yuen's trimmed mean over blocks of windows."""
    response = _template_response(channels[0], cascade.template.boxes, cascade.window_px)
    if not response.any():
        return NO_EVIDENCE
    limit = _STRONG_DEVIATIONS * middle(np.abs(response[response != 0]))
    excess = np.sort(_block_excess(response, limit))
    if len(excess) < _LEAST_BLOCKS:
        return NO_EVIDENCE
    n_trimmed = int(_TRIMMED_SHARE * len(excess))
    kept = excess[n_trimmed : len(excess) - n_trimmed]
    winsorised = excess.clip(kept[0], kept[-1])
    squares = int(np.square(winsorised).sum()) - int(winsorised.sum()) ** 2 / len(excess)
    error = math.sqrt(squares / (len(kept) * (len(kept) - 1)))
    return Skew(int(kept.sum()) / len(kept) / _BLOCK_WINDOWS**2, error / _BLOCK_WINDOWS**2)


@numba.njit(nogil=True, cache=True)
def _template_response(
    image: NDArray[np.uint8], boxes: NDArray[np.int32], window_px: int
) -> NDArray[np.int32]:
    """Return the (n, 6) boxes' sum about neutral grey, for windows a stride apart. Masks give 0."""
    height, width = image.shape
    table = np.zeros((height + 1, width + 1), np.int32)  # it may wrap; differences stay exact
    for y in range(height):
        total = 0
        for x in range(width):
            total += int(image[y, x]) - NEUTRAL_GREY
            table[y + 1, x + 1] = table[y, x + 1] + total
    rows = max((height - window_px) // _STRIDE_PX + 1, 0)
    columns = max((width - window_px) // _STRIDE_PX + 1, 0)
    response = np.zeros((rows, columns), np.int32)
    for row in range(rows):
        for _, left, top, box_width, box_height, weight in boxes:
            above, below = table[row * _STRIDE_PX + top], table[row * _STRIDE_PX + top + box_height]
            for column in range(columns):
                near = np.uint64(column * _STRIDE_PX + left)
                far = near + np.uint64(box_width)
                response[row, column] += weight * (
                    below[far] - below[near] - above[far] + above[near]
                )
    return response


@numba.njit(nogil=True, cache=True)
def _block_excess(response: NDArray[np.int32], limit: float) -> NDArray[np.int64]:
    """Return the strong matches less the opposite ones in each block that is mostly unmasked."""
    rows, columns = response.shape[0] // _BLOCK_WINDOWS, response.shape[1] // _BLOCK_WINDOWS
    excess, live = np.zeros(rows * columns, np.int64), np.zeros(rows * columns, np.int64)
    for y in range(rows * _BLOCK_WINDOWS):
        for x in range(columns * _BLOCK_WINDOWS):
            block = y // _BLOCK_WINDOWS * columns + x // _BLOCK_WINDOWS
            excess[block] += int(response[y, x] > limit) - int(response[y, x] < -limit)
            live[block] += response[y, x] != 0
    return excess[2 * live > _BLOCK_WINDOWS**2]
