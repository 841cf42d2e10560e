"""From binned micrographs to the 8-bit images that are scanned, and their masks.

Gain, offset and slow changes of brightness are removed here.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from gpupick.backends import preparation as spec
from gpupick.backends.frames import NEUTRAL_GREY
from gpupick.backends.preparation import Preparation, Prepared
from gpupick.backends.reference.inference import infer

Integers = NDArray[np.int64]
Floats = NDArray[np.float32]


def prepare(
    images: Sequence[Floats], preparation: Preparation, cells: NDArray[np.uint8] | None = None
) -> Prepared:
    done = [
        _prepare_one(image, preparation, 0 if cells is None else cells[i])
        for i, image in enumerate(images)
    ]
    return Prepared(*(np.array(column, np.uint8) for column in zip(*done, strict=True)))


def median_of_positive(values: NDArray[Any]) -> Any:
    """Return the upper median of the values above 0, or 0 if there are none."""
    positive = np.sort(values[values > 0])
    return positive[len(positive) // 2] if len(positive) else values.dtype.type(0)


def block_features(image: Floats, preparation: Preparation) -> NDArray[np.int16]:
    """Return the junk network's input: (rows, columns, 6), for blocks of half a cell.

    The channels are a block's level, its level relative to its neighbours, its roughness along x
    and along y, and outlier scores of the image columns and rows that cross it. Each is relative to
    the image's median.
    """
    _, levels = _levels(image, preparation)
    level, across, down = _block_sums(levels, preparation.cell_px)
    reach, block_px = spec.RELIEF_REACH_BLOCKS, preparation.cell_px // 2
    padded, inner = np.pad(level, reach, "edge"), slice(reach, -reach)
    relief = 4 * level - padded[: -2 * reach, inner] - padded[2 * reach :, inner]
    relief -= padded[inner, : -2 * reach] + padded[inner, 2 * reach :]
    median_level = _sampled_median(level * (across > 0) * (down > 0))  # excludes padding
    median_relief, roughness = (
        _sampled_median(abs(relief)),
        (_sampled_median(across) + _sampled_median(down)) // 2,
    )
    column_sums, row_sums = ((levels >> spec.LINE_SHIFT).sum(axis) for axis in (0, 1))
    channels = (
        _soft_sign(level - median_level, median_relief, 3),
        _soft_sign(relief, median_relief, 6),
        _soft_sign(across - roughness, roughness, 1),
        _soft_sign(down - roughness, roughness, 1),
        _line_outlier_scores(column_sums, level.shape[1], block_px),
        _line_outlier_scores(row_sums, level.shape[0], block_px)[:, None],
    )
    return np.stack(np.broadcast_arrays(*channels), axis=-1)


def _prepare_one(image: Floats, preparation: Preparation, known: Any) -> tuple[Any, Any, Any]:
    cell_px, area = preparation.cell_px, preparation.cell_px**2
    scaled, levels = _levels(image, preparation)
    level, across, down = (_squares(s, 2).sum(axis=(1, 3)) for s in _block_sums(levels, cell_px))
    mean = level // area
    spread = abs(_squares(levels, cell_px) - mean[:, None, :, None]).sum(axis=(1, 3))
    median_spread = _sampled_median(
        spread * (spread > area)
    )  # rounding gives constant cells some spread

    is_padding = np.full(mean.shape, median_spread == 0)
    if preparation.finds_padding:
        is_padding |= spread < median_spread // spec.PADDING_RATIO
        # Padding that repeats the image's edge hardly changes along one axis.
        is_padding |= np.minimum(across, down) < np.maximum(across, down) // spec.PADDING_RATIO
    cells = known | is_padding * spec.PADDING | spec.NOT_FINITE * (not np.isfinite(image).all())
    if preparation.network:
        log_odds = infer(preparation.network, block_features(image, preparation)[None])[0][0]
        for output, least, flag in preparation.rules:
            cells |= flag * (log_odds[..., output] > least)

    # Clip to the local median, so that small dense objects do not bias the background.
    median, reach = _median_of_five(_median_of_five(mean).T).T, median_spread // area * 5 // 4
    clipped = mean.clip(median - reach, median + reach) - (preparation.top_level + 1)
    background = _background(clipped, (cells & spec.BLANK == 0).astype(np.int64))
    for axis in (1, 0):
        background = _interpolated(background, cell_px, image.shape[axis], axis)
    y, x = np.indices(image.shape) // cell_px
    flags = cells[y.clip(max=len(cells) - 1), x.clip(max=cells.shape[1] - 1)]
    flat = np.where(flags & spec.BLANK, np.float32(0), scaled - background)
    stride = spec.scale_stride(image.shape)
    deviation = median_of_positive(abs(flat[::stride, ::stride]))
    gain = spec.GREY_LEVELS_PER_MEDIAN / deviation if deviation else 0
    grey = (flat * gain + (NEUTRAL_GREY + 0.5)).clip(1, 255).astype(np.uint8)[None]
    return grey, np.where(flags, NEUTRAL_GREY, grey), cells


def _levels(image: Floats, preparation: Preparation) -> tuple[Floats, Integers]:
    """Return the image scaled to the top level, and the same as positive integers."""
    largest = abs(image).max()
    is_usable = spec.LEAST_MAGNITUDE < largest < np.inf
    scaled = image * (preparation.signed_top / largest) if is_usable else np.zeros_like(image)
    return scaled, scaled.astype(np.int64) + preparation.top_level + 1


def _squares(values: Integers, side: int) -> Integers:
    rows, columns = values.shape[0] // side, values.shape[1] // side
    return values[: rows * side, : columns * side].reshape(rows, side, columns, side)


def _block_sums(levels: Integers, cell_px: int) -> list[Integers]:
    """Return each block's sum of levels, and of absolute steps to the right and downwards."""
    across = abs(np.diff(levels, axis=1, append=levels[:, -1:]))
    down = abs(np.diff(levels, axis=0, append=levels[-1:]))
    height, width = (side // cell_px * cell_px for side in levels.shape)
    planes: list[Any] = [plane[:height, :width] for plane in (levels, across, down)]
    return [_squares(plane, cell_px // 2).sum(axis=(1, 3)) for plane in planes]


def _sampled_median(values: Integers) -> int:
    return int(median_of_positive(values.ravel()[:: values.size // spec.MEDIAN_SAMPLES | 1]))


def _soft_sign(values: Integers, median: int, times: int) -> NDArray[np.int16]:
    """Return softsign(values / (times * median)), scaled by `FEATURE_SCALE`."""
    signed, unit = values.astype(np.float32), np.float32(max(median, 1)) * times
    return (spec.FEATURE_SCALE * signed / (unit + abs(signed))).astype(np.int16)


def _line_outlier_scores(sums: Integers, n_blocks: int, block_px: int) -> NDArray[np.int16]:
    """Return each block's largest deviation of a line from both lines two pixels away."""
    padded = np.pad(sums, 2, "edge")
    before, after = sums - padded[:-4], sums - padded[4:]
    bend = np.minimum(abs(before), abs(after)) * ((before > 0) == (after > 0))
    return _soft_sign(
        bend[: n_blocks * block_px].reshape(-1, block_px).max(1), _sampled_median(bend), 20
    )


def _median_of_five(cells: Integers) -> Integers:
    return np.sort(sliding_window_view(np.pad(cells, ((2, 2), (0, 0)), "edge"), 5, axis=0))[..., 2]


def _background(cells: Integers, weight: Integers) -> Floats:
    """Return a smooth background from the cells that have weight.

    A quadratic surface is subtracted first, because blurring would distort it at the image's edge.
    Its terms are nearly orthogonal, so they are fitted one at a time.
    """
    down, across = map(_legendre, cells.shape)
    residual = cells.copy()
    for i, j in spec.QUADRATIC_TERMS * spec.QUADRATIC_PASSES:
        term = np.outer(down[i], across[j]) >> spec.TERM_BITS
        # A ridge penalty worth one cell keeps the slopes small when few cells have weight.
        norm = (weight * term * term).sum() + (1 << 2 * spec.TERM_BITS if i or j else 1)
        factor = (weight * term * residual).sum().astype(np.float32) / norm.astype(np.float32)
        residual -= (factor * term.astype(np.float32)).astype(np.int64)
    total, count = _blurred(weight * residual), np.maximum(_blurred(weight), 1)
    quadratic, total, count = np.array([cells - residual, total, count], np.float32)
    return quadratic + total / count


def _legendre(count: int) -> list[Integers]:
    """Return a constant, a line and a parabola in fixed point."""
    one = 1 << spec.TERM_BITS
    line = (2 * np.arange(count) + 1) * one // count - one
    return [np.full(count, one), line, 3 * line * line // (2 * one) - one // 2]


def _blurred(cells: Integers) -> Integers:
    taps = spec.BLUR_TAPS
    padded = np.pad(cells, len(taps) // 2)
    return (
        sliding_window_view(sliding_window_view(padded, len(taps), 0) @ taps, len(taps), 1) @ taps
    )


def _interpolated(cells: Floats, cell_px: int, n_pixels: int, axis: int) -> Floats:
    """Interpolate linearly between the cells' centres along one axis."""
    half_steps, last = 2 * np.arange(n_pixels) + 1 - cell_px, cells.shape[axis] - 1
    first = np.maximum(np.minimum(half_steps // (2 * cell_px), last - 1), 0)
    share = (half_steps - 2 * cell_px * first).astype(np.float32) / np.float32(2 * cell_px)
    before, after = cells.take(first, axis), cells.take(np.minimum(first + 1, last), axis)
    return before + np.expand_dims(share, 1 - axis) * (after - before)
