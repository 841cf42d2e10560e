"""From a shrunken micrograph to the 8-bit image that backends scan.

Gain, offset and slow changes of brightness drop out here. Every sum runs in a fixed order and
uses + - * / alone, so every processor prepares the same image.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import NEUTRAL_GREY
from gpupick.compiling import compiled, helper
from gpupick.imaging.median import SD_PER_MEDIAN_DEVIATION, local_median, middle, middle_size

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
    """`channels` is (1, h, w), with dark particles.

    The other arrays are of cells. `blank` is what was left out of the background and made neutral,
    `padding` included.
    """

    channels: NDArray[np.uint8]
    blank: NDArray[np.bool_]
    padding: NDArray[np.bool_]
    cell_px: int

    @property
    def shape_yx(self) -> tuple[int, int]:
        return self.channels.shape[1], self.channels.shape[2]

    def as_pixels(self, cells: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return cells as (h, w) pixels. Those left over belong to the last row or column."""
        return _as_pixels(cells, self.cell_px, *self.shape_yx)


def cell_px_for(diameter_px: float, shape_yx: tuple[int, ...]) -> int:
    """Return an even side, since the junk network halves the cells."""
    return max(1, min(round(diameter_px / _CELLS_PER_DIAMETER), *shape_yx) // 2 * 2)


def prepare(
    image: NDArray[np.float32],
    diameter_px: float,
    bright: bool = False,
    *,
    blank_padding: bool = True,
    thick: NDArray[np.bool_] | None = None,
) -> Prepared:
    """Flatten, scale and quantise a finite (h, w) image whose particles have this diameter.

    The `thick` cells are blanked, since they would upset the background and the scale.
    """
    image, cell_px = -image if bright else image, cell_px_for(diameter_px, image.shape)
    mean, level, padding, usual_spread = _survey(image, cell_px, blank_padding)
    blank = padding if thick is None else padding | thick
    channels = _flatten(image, cell_px, mean, level, usual_spread, blank)
    return Prepared(channels, blank, padding, cell_px)


@compiled
def _survey(
    image: NDArray[np.float32], cell_px: int, finds_padding: bool
) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.bool_], float]:
    """Return the cells' means, their level without particles, the padding and the usual spread."""
    mean, spread = _cell_statistics(image, cell_px)
    lively, n_lively = np.empty(spread.size, np.float32), 0
    for i in range(spread.size):
        lively[n_lively] = spread.flat[i]
        # Rounding leaves a constant cell a trace of spread.
        n_lively += spread.flat[i] > 2e-7 * abs(mean.flat[i])
    usual_spread, padding = middle(lively[:n_lively]), np.full(mean.shape, n_lively == 0)
    if finds_padding and n_lively:
        padding = _is_streaked(image, cell_px)
        for i in range(spread.size):
            padding.flat[i] |= spread.flat[i] < _DEAD_SPREAD_SHARE * usual_spread
    return mean, local_median(mean), padding, usual_spread


@compiled
def _flatten(
    image: NDArray[np.float32],
    cell_px: int,
    mean: NDArray[np.float32],
    level: NDArray[np.float32],
    usual_spread: float,
    junk: NDArray[np.bool_],
) -> NDArray[np.uint8]:
    """Return the channels of `Prepared`."""
    tamed, reach = np.empty_like(mean), np.float32(usual_spread)
    for i in range(mean.size):
        # Small dense objects would drag the background with them.
        tamed.flat[i] = min(max(mean.flat[i], level.flat[i] - reach), level.flat[i] + reach)
    background = _background(tamed, junk)
    lines, keep = _spread_along_rows(background, junk, cell_px, image.shape[1])
    flat, stride = (
        np.empty(image.shape[1], np.float32),
        max(1, int(np.sqrt(image.size / _SCALE_SAMPLES))),
    )
    samples = np.empty((-(-len(image) // stride), -(-len(flat) // stride)), np.float32)
    for row in range(len(samples)):
        _subtract_row(image, row * stride, lines, keep, cell_px, flat)
        for column in range(samples.shape[1]):
            samples[row, column] = flat[column * stride]
    sd = SD_PER_MEDIAN_DEVIATION * middle_size(samples)
    gain = np.float32(GREY_LEVELS_PER_SD / sd if sd else 0)
    channels = np.empty((1, *image.shape), np.uint8)
    for y in range(len(image)):
        _subtract_row(image, y, lines, keep, cell_px, flat)
        out = channels[0, y]
        for x in range(len(flat)):
            grey = flat[x] * gain + np.float32(NEUTRAL_GREY + 0.5)
            out[x] = np.int32(min(max(grey, np.float32(1)), np.float32(255)))
    return channels


@helper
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
        for column in range(columns):
            spread[row, column] *= np.float32(_SD_PER_MEAN_DEVIATION)
    return mean, spread


@helper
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


@helper
def _background(cells: NDArray[np.float32], junk: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Smooth all cells but junk. A bowl is taken out first, as blurring would bend its rim."""
    weight, rest, out = np.empty(cells.shape), np.empty(cells.shape), np.empty_like(cells)
    for i in range(cells.size):
        weight.flat[i] = not junk.flat[i]
    bowl = _fitted_bowl(cells, weight)
    for i in range(cells.size):
        rest.flat[i] = (cells.flat[i] - bowl.flat[i]) * weight.flat[i]
    for _ in range(6):
        rest, weight = _blur_down_turned(rest), _blur_down_turned(weight)
    for i in range(cells.size):
        out.flat[i] = bowl.flat[i] + rest.flat[i] / max(weight.flat[i], 1e-9)
    return out


@helper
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


@helper
def _polynomials(count: int) -> NDArray[np.float64]:
    """Return (3, count): a constant, a line and a parabola that are orthogonal."""
    out = np.ones((3, count))
    for i in range(count):
        out[1, i] = i - (count - 1) / 2
        out[2, i] = out[1, i] * out[1, i] - (count * count - 1) / 12
    return out


@helper
def _blur_down_turned(cells: NDArray[np.float64]) -> NDArray[np.float64]:
    (rows, columns), reach = cells.shape, _BACKGROUND_REACH_CELLS
    out, total = np.empty((columns, rows)), np.empty(columns)
    for y in range(rows):
        total[:] = 0
        for other in range(max(y - reach, 0), min(y + reach + 1, rows)):
            line = cells[other]
            for x in range(columns):
                total[x] += line[x]
        for x in range(columns):
            out[x, y] = total[x]
    return out


@helper
def _spread_along_rows(
    cells: NDArray[np.float32], junk: NDArray[np.bool_], cell_px: int, width: int
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return each row of cells interpolated onto the pixels, and there 0 for junk, else 1."""
    rows, columns = cells.shape
    lines, keep = np.empty((rows, width), np.float32), np.empty((rows, width), np.float32)
    for x in range(width):
        left, right, share = _between_centres(x, cell_px, columns)
        own = min(x // cell_px, columns - 1)
        for row in range(rows):
            lines[row, x] = cells[row, left] + share * (cells[row, right] - cells[row, left])
            keep[row, x] = not junk[row, own]
    return lines, keep


@helper
def _subtract_row(
    image: NDArray[np.float32],
    y: int,
    lines: NDArray[np.float32],
    keep: NDArray[np.float32],
    cell_px: int,
    flat: NDArray[np.float32],
) -> None:
    """Subtract the cells, interpolated between their centres, from one row. Junk becomes 0."""
    top, bottom, share = _between_centres(y, cell_px, len(lines))
    row, above, below = image[y], lines[top], lines[bottom]
    kept = keep[min(y // cell_px, len(lines) - 1)]
    for x in range(len(flat)):
        flat[x] = (row[x] - (above[x] + share * (below[x] - above[x]))) * kept[x]


@helper
def _between_centres(pixel: int, cell_px: int, n_cells: int) -> tuple[int, int, np.float32]:
    place = (pixel + 0.5) / cell_px - 0.5
    first = max(min(int(place), n_cells - 2), 0)
    return first, min(first + 1, n_cells - 1), np.float32(place - first)


@compiled
def _as_pixels(
    cells: NDArray[np.bool_], cell_px: int, height: int, width: int
) -> NDArray[np.bool_]:
    pixels, (rows, columns) = np.zeros((height, width), np.bool_), cells.shape
    for row, column in np.ndindex(rows, columns):
        if cells[row, column]:
            bottom = height if row == rows - 1 else (row + 1) * cell_px
            right = width if column == columns - 1 else (column + 1) * cell_px
            pixels[row * cell_px : bottom, column * cell_px : right] = True
    return pixels
