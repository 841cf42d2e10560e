"""Masks, flattens and quantises one image. Reference: `reference.preparing`."""

import functools

import numpy as np
from numpy.typing import NDArray

from gpupick.backends import preparation as spec
from gpupick.backends.cpu import convolution
from gpupick.backends.cpu.survey import Integers, block_features, cell_sum, sampled_median, survey
from gpupick.backends.frames import NEUTRAL_GREY
from gpupick.backends.median import median_magnitude, median_of_five
from gpupick.backends.preparation import JunkRule, Preparation
from gpupick.compiling import compiled, helper

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]

_TERM_ONE = 1 << spec.TERM_BITS
_TERMS = np.array(spec.QUADRATIC_TERMS * spec.QUADRATIC_PASSES)


def prepare_one(
    image: Floats, preparation: Preparation, grey: Bytes, blanked: Bytes, cells: Bytes
) -> None:
    """Fill the (h, w) outputs, and add to the cells' flags."""
    image, cell_px = np.ascontiguousarray(image), preparation.cell_px
    found = survey(image, preparation)
    if np.isnan(found.gain):
        cells |= spec.NOT_FINITE
        image = np.zeros_like(image)
        found = survey(image, preparation)
    if preparation.network:
        log_odds = convolution.infer(preparation.network, block_features(found, cell_px))[0]
        _flag_junk(log_odds, _rule_table(preparation.rules), cells)
    clipped, background = np.empty(cells.shape, np.int32), np.empty(cells.shape, np.float32)
    _flag_and_clip(found.blocks, found.spread, cell_px, preparation.finds_padding, cells, clipped)
    _fit_background(clipped, preparation.top_level + 1, cells, background)
    stride = spec.scale_stride(image.shape)
    _quantise(image, found.gain, background, cells, cell_px, stride, grey, blanked)


@functools.cache
def _rule_table(rules: tuple[JunkRule, ...]) -> Integers:
    return np.array(rules, np.int32).reshape(-1, 3)


@compiled
def _flag_junk(log_odds: NDArray[np.int16], rules: Integers, cells: Bytes) -> None:
    for y in range(len(cells)):
        for x in range(cells.shape[1]):
            for i in range(len(rules)):
                cells[y, x] |= rules[i, 2] * (log_odds[y, x, rules[i, 0]] > rules[i, 1])


@compiled
def _flag_and_clip(
    blocks: Integers,
    spread: Integers,
    cell_px: int,
    finds_padding: bool,
    cells: Bytes,
    out: Integers,
) -> None:
    """Flag the padding. Write each cell's mean, clipped to a range around the local median."""
    (rows, columns), area = cells.shape, cell_px * cell_px
    mean, medians = np.empty((rows, columns), np.int32), np.empty((rows, columns), np.int32)
    for y in range(rows):
        for x in range(columns):
            mean[y, x] = np.uint32(cell_sum(blocks, 0 * y, y, x)) // np.uint32(area)
            medians[y, x] = spread[y, x] * (spread[y, x] > area)
    median_spread = sampled_median(medians.ravel())
    reach = median_spread // area * 5 // 4
    for y in range(rows):
        a, b = mean[max(y - 2, 0)], mean[max(y - 1, 0)]
        c, d, line = mean[min(y + 1, rows - 1)], mean[min(y + 2, rows - 1)], medians[y]
        for x in range(columns):
            line[x] = median_of_five(a[x], b[x], c[x], d[x], mean[y, x])
        for x in range(columns):
            after = line[min(x + 1, columns - 1)], line[min(x + 2, columns - 1)]
            median = median_of_five(line[max(x - 2, 0)], line[max(x - 1, 0)], line[x], *after)
            out[y, x] = min(max(mean[y, x], median - reach), median + reach)
            across, down = cell_sum(blocks, 1, y, x), cell_sum(blocks, 2, y, x)
            is_dead = spread[y, x] < median_spread // spec.PADDING_RATIO
            is_streaked = min(across, down) < max(across, down) // spec.PADDING_RATIO
            if not median_spread or (finds_padding and (is_dead or is_streaked)):
                cells[y, x] |= spec.PADDING


@compiled
def _fit_background(clipped: Integers, offset: int, cells: Bytes, out: Floats) -> None:
    (rows, columns), taps = cells.shape, spec.BLUR_TAPS
    down, across, reach = _legendre(rows), _legendre(columns), len(spec.BLUR_TAPS) // 2
    residual, weight = np.empty((rows, columns), np.int32), np.empty((rows, columns), np.int32)
    term = np.empty((rows, columns), np.int32)
    for y in range(rows):
        for x in range(columns):
            residual[y, x], weight[y, x] = clipped[y, x] - offset, not cells[y, x] & spec.BLANK
    flat_residual, flat_weight, flat_term = residual.ravel(), weight.ravel(), term.ravel()
    for step in range(len(_TERMS)):
        for y in range(rows):
            along, own = across[_TERMS[step, 1]], down[_TERMS[step, 0], y]
            for x in range(columns):
                term[y, x] = np.int32(own * along[x]) >> spec.TERM_BITS
        fit, norm = 0, _TERM_ONE * _TERM_ONE if step % len(spec.QUADRATIC_TERMS) else 1
        for i in range(len(flat_residual)):
            weighted = np.int32(flat_weight[i] * flat_term[i])
            fit, norm = fit + weighted * flat_residual[i], norm + weighted * flat_term[i]
        factor = np.float32(fit) / np.float32(norm)
        for i in range(len(flat_residual)):
            flat_residual[i] -= np.int32(factor * np.float32(flat_term[i]))
    for y in range(rows):
        totals, counts = (
            np.zeros(columns + 2 * reach, np.int64),
            np.zeros(columns + 2 * reach, np.int64),
        )
        for other in range(max(y - reach, 0), min(y + reach + 1, rows)):
            tap, weights, values = taps[other - y + reach], weight[other], residual[other]
            for x in range(columns):
                totals[x + reach] += tap * weights[x] * values[x]
                counts[x + reach] += tap * weights[x]
        for x in range(columns):
            total = count = 0
            for k in range(len(taps)):
                total, count = total + taps[k] * totals[x + k], count + taps[k] * counts[x + k]
            quadratic = np.float32(clipped[y, x] - offset - residual[y, x])
            out[y, x] = quadratic + np.float32(total) / np.float32(max(count, 1))


@helper
def _legendre(count: int) -> Integers:
    out = np.empty((3, count), np.int32)
    for i in range(count):
        line = (2 * i + 1) * _TERM_ONE // count - _TERM_ONE
        out[0, i], out[1, i] = _TERM_ONE, line
        out[2, i] = 3 * line * line // (2 * _TERM_ONE) - _TERM_ONE // 2
    return out


@compiled
def _quantise(
    image: Floats,
    gain: np.float32,
    background: Floats,
    cells: Bytes,
    cell_px: int,
    stride: int,
    grey: Bytes,
    blanked: Bytes,
) -> None:
    (height, width), (rows, columns) = image.shape, cells.shape
    lines, flags = np.empty((rows, width), np.float32), np.empty((rows, width), np.uint8)
    for x in range(width):
        (left, right, share), own = (
            _between_centres(x, cell_px, columns),
            min(x // cell_px, columns - 1),
        )
        for y in range(rows):
            lines[y, x] = background[y, left] + share * (background[y, right] - background[y, left])
            flags[y, x] = cells[y, own]
    flat, per_row = np.empty(width, np.float32), -(-width // stride)
    samples = np.empty(-(-height // stride) * per_row, np.float32)
    for y in range(0, height, stride):
        _subtract_row(image[y], gain, y, lines, flags, cell_px, flat)
        sampled = samples[y // stride * per_row :]
        for i in range(per_row):
            sampled[i] = flat[np.uint64(i * stride)]
    deviation = median_magnitude(samples)
    grey_gain = spec.GREY_LEVELS_PER_MEDIAN / deviation if deviation else np.float32(0)
    for y in range(height):
        _subtract_row(image[y], gain, y, lines, flags, cell_px, flat)
        own_flags, out, clear = flags[min(y // cell_px, rows - 1)], grey[y], blanked[y]
        for x in range(width):
            value = flat[x] * grey_gain + np.float32(NEUTRAL_GREY + 0.5)
            out[x] = np.int32(min(max(value, np.float32(1)), np.float32(255)))
        for x in range(width):
            clear[x] = np.uint8(NEUTRAL_GREY) if own_flags[x] else out[x]


@helper
def _subtract_row(
    row: Floats, gain: np.float32, y: int, lines: Floats, flags: Bytes, cell_px: int, flat: Floats
) -> None:
    top, bottom, share = _between_centres(y, cell_px, len(lines))
    above, below, own_flags = lines[top], lines[bottom], flags[min(y // cell_px, len(lines) - 1)]
    for x in range(len(flat)):
        value = row[x] * gain - (above[x] + share * (below[x] - above[x]))
        flat[x] = np.float32(0) if own_flags[x] & spec.BLANK else value


@helper
def _between_centres(pixel: int, cell_px: int, n_cells: int) -> tuple[int, int, np.float32]:
    half_steps = 2 * pixel + 1 - cell_px
    first = max(min(half_steps // (2 * cell_px), n_cells - 2), 0)
    share = np.float32(half_steps - 2 * cell_px * first) / np.float32(2 * cell_px)
    return first, min(first + 1, n_cells - 1), share
