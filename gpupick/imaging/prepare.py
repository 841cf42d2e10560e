"""From a shrunken micrograph to the 8-bit image that backends scan.

Gain, offset and slow changes of brightness drop out here. Every sum runs in a fixed order and
uses + - * / alone, so every processor prepares the same image.
"""

from dataclasses import dataclass

import numba
import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import NEUTRAL_GREY
from gpupick.imaging.junk import SD_PER_MEDIAN_DEVIATION, find_thick, local_median, middle

GREY_LEVELS_PER_SD = 20.0
_CELLS_PER_DIAMETER = 2
_BACKGROUND_REACH_CELLS = 3  # three passes of this box blur over about two diameters
_BOWL_PASSES = 3
_STREAK_SHARE = 0.1
_DEAD_SPREAD_SHARE = 0.1
_SD_PER_MEAN_DEVIATION = 1.25
_SCALE_SAMPLES = 30_000


@dataclass(frozen=True, eq=False)
class Prepared:
    """`channels` is (1, h, w), with dark particles and neutral junk.

    The other arrays are of cells. `junk` is what had to be left out of the background, `padding`
    included. `relief` is each cell's mean above the `background`, and 0 on padding.
    """

    channels: NDArray[np.uint8]
    junk: NDArray[np.bool_]
    padding: NDArray[np.bool_]
    relief: NDArray[np.float32]
    background: NDArray[np.float32]
    cell_px: int

    @property
    def shape_yx(self) -> tuple[int, int]:
        return self.channels.shape[1], self.channels.shape[2]

    def as_pixels(self, cells: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return cells as (h, w) pixels. Those left over belong to the last row or column."""
        for axis in (1, 0):
            repeats = np.full(cells.shape[axis], self.cell_px)
            repeats[-1] += self.shape_yx[axis] % self.cell_px
            cells = cells.repeat(repeats, axis)
        return cells


def prepare(
    image: NDArray[np.float32],
    diameter_px: float,
    bright: bool = False,
    *,
    blank_padding: bool = True,
    blank_thick: bool = True,
) -> Prepared:
    """Flatten, scale and quantise a finite (h, w) image whose particles have this diameter."""
    image = -image if bright else image
    cell_px = max(1, min(round(diameter_px / _CELLS_PER_DIAMETER), *image.shape))
    mean, spread = _cell_statistics(image, cell_px)
    channels = np.full((1, *image.shape), NEUTRAL_GREY, np.uint8)
    # Rounding leaves a constant cell a trace of spread.
    lively = spread[spread > 2e-7 * np.abs(mean)]
    if not len(lively):
        everything = np.ones(mean.shape, bool)
        return Prepared(channels, everything, everything, np.zeros_like(mean), mean, cell_px)
    usual_spread, level = middle(lively), local_median(mean)
    padding = np.zeros(mean.shape, bool)
    if blank_padding:
        padding = _is_streaked(image, cell_px) | (spread < _DEAD_SPREAD_SHARE * usual_spread)
    junk = find_thick(level, padding, usual_spread) if blank_thick else padding
    # Small dense objects and hot pixels would drag the background with them.
    tamed = np.clip(mean, level - usual_spread, level + usual_spread)
    background = _background(tamed, ~junk)
    flat = _subtract_cells(image, background, junk, cell_px)
    stride = max(1, int(np.sqrt(image.size / _SCALE_SAMPLES)))
    deviations = np.abs(flat[::stride, ::stride])
    if deviations.any():
        sd = SD_PER_MEDIAN_DEVIATION * middle(deviations[deviations > 0])
        _quantise(flat, np.float32(GREY_LEVELS_PER_SD / sd), channels[0])
    return Prepared(channels, junk, padding, (mean - background) * ~padding, background, cell_px)


@numba.njit(nogil=True, cache=True)
def _cell_statistics(
    image: NDArray[np.float32], cell_px: int
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the mean and the spread of each whole cell."""
    rows, columns = image.shape[0] // cell_px, image.shape[1] // cell_px
    mean, spread = np.empty((rows, columns), np.float32), np.empty((rows, columns), np.float32)
    sums, centre = np.empty(columns * cell_px), np.empty(columns * cell_px)
    for row in range(rows):
        for out, absolute in ((mean, False), (spread, True)):
            sums[:] = 0
            for y in range(row * cell_px, (row + 1) * cell_px):
                line = image[y]
                for x in range(len(sums)):
                    sums[x] += abs(line[x] - centre[x]) if absolute else line[x]
            for column in range(columns):
                total = 0.0
                for x in range(column * cell_px, (column + 1) * cell_px):
                    total += sums[x]
                out[row, column] = total / cell_px**2
                for x in range(column * cell_px, (column + 1) * cell_px):
                    centre[x] = out[row, column]
    return mean, spread * np.float32(_SD_PER_MEAN_DEVIATION)


@numba.njit(nogil=True, cache=True)
def _is_streaked(image: NDArray[np.float32], cell_px: int) -> NDArray[np.bool_]:
    """Mark cells that hardly change along one axis: padding made by repeating the image's edge."""
    streaked = np.empty((image.shape[0] // cell_px, image.shape[1] // cell_px), np.bool_)
    for row, column in np.ndindex(streaked.shape):
        across = down = 0.0
        for step in range(cell_px - 1):  # both diagonals stand for the cell
            y = row * cell_px + step
            for x in (column * cell_px + step, (column + 1) * cell_px - 2 - step):
                across += abs(image[y, x + 1] - image[y, x])
                down += abs(image[y + 1, x] - image[y, x])
        streaked[row, column] = min(across, down) < _STREAK_SHARE * max(across, down)
    return streaked


@numba.njit(nogil=True, cache=True)
def _background(cells: NDArray[np.float32], counts: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Smooth the cells that count. A bowl is taken out first, as blurring would bend its rim."""
    weight: NDArray[np.float64] = counts.astype(np.float64)
    bowl = _fitted_bowl(cells, weight)
    rest = (cells - bowl) * weight
    for _ in range(6):
        rest, weight = _blur_down(rest).T.copy(), _blur_down(weight).T.copy()
    return (bowl + rest / np.maximum(weight, 1e-9)).astype(np.float32)


@numba.njit(nogil=True, cache=True)
def _fitted_bowl(cells: NDArray[np.float32], weight: NDArray[np.float64]) -> NDArray[np.float64]:
    """Fit a quadratic surface one term at a time. The terms are all but independent."""
    down, across = _polynomials(cells.shape[0]), _polynomials(cells.shape[1])
    bowl = np.zeros(cells.shape)
    for _ in range(_BOWL_PASSES):
        for i, j in ((0, 0), (0, 1), (1, 0), (1, 1), (0, 2), (2, 0)):
            fit, norm = 0.0, 1e-9
            for y in range(len(cells)):
                for x in range(cells.shape[1]):
                    term = down[i, y] * across[j, x]
                    fit += weight[y, x] * term * (cells[y, x] - bowl[y, x])
                    norm += weight[y, x] * term * term
            for y in range(len(cells)):
                for x in range(cells.shape[1]):
                    bowl[y, x] += fit / norm * down[i, y] * across[j, x]
    return bowl


@numba.njit(nogil=True, cache=True)
def _polynomials(count: int) -> NDArray[np.float64]:
    """Return (3, count): a constant, a line and a parabola that are orthogonal."""
    out = np.ones((3, count))
    for i in range(count):
        out[1, i] = i - (count - 1) / 2
        out[2, i] = out[1, i] * out[1, i] - (count * count - 1) / 12
    return out


@numba.njit(nogil=True, cache=True)
def _blur_down(cells: NDArray[np.float64]) -> NDArray[np.float64]:
    out, reach = np.zeros_like(cells), _BACKGROUND_REACH_CELLS
    for y in range(len(cells)):
        for other in range(max(y - reach, 0), min(y + reach + 1, len(cells))):
            for x in range(cells.shape[1]):
                out[y, x] += cells[other, x]
    return out


@numba.njit(nogil=True, cache=True)
def _subtract_cells(
    image: NDArray[np.float32], cells: NDArray[np.float32], junk: NDArray[np.bool_], cell_px: int
) -> NDArray[np.float32]:
    """Subtract the cells, interpolated between their centres. Junk becomes 0."""
    (height, width), (rows, columns) = image.shape, cells.shape
    lines, keep = np.empty((rows, width), np.float32), np.empty((rows, width), np.float32)
    for x in range(width):
        left, right, share = _between_centres(x, cell_px, columns)
        own = min(x // cell_px, columns - 1)
        for row in range(rows):
            lines[row, x] = cells[row, left] + share * (cells[row, right] - cells[row, left])
            keep[row, x] = not junk[row, own]
    flat = np.empty_like(image)
    for y in range(height):
        top, bottom, share = _between_centres(y, cell_px, rows)
        above, below, kept = lines[top], lines[bottom], keep[min(y // cell_px, rows - 1)]
        for x in range(width):
            flat[y, x] = (image[y, x] - (above[x] + share * (below[x] - above[x]))) * kept[x]
    return flat


@numba.njit(nogil=True, cache=True)
def _between_centres(pixel: int, cell_px: int, n_cells: int) -> tuple[int, int, np.float32]:
    place = (pixel + 0.5) / cell_px - 0.5
    first = max(min(int(place), n_cells - 2), 0)
    return first, min(first + 1, n_cells - 1), np.float32(place - first)


@numba.njit(nogil=True, cache=True)
def _quantise(flat: NDArray[np.float32], gain: np.float32, out: NDArray[np.uint8]) -> None:
    for y in range(len(flat)):
        for x in range(flat.shape[1]):
            grey = flat[y, x] * gain + np.float32(NEUTRAL_GREY + 0.5)
            out[y, x] = np.int32(min(max(grey, np.float32(1)), np.float32(255)))
