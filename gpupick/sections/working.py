"""To the working scale and back, a band of rows at a time.

Working pixel i is centred on stored position (i + 0.5) * step_px - 0.5.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import NEUTRAL_GREY
from gpupick.backends.shrinking import Taps, area_taps, shrink_array
from gpupick.errors import InputError, UsageError
from gpupick.sections.section import Section

GREY_PER_SD = 40
CONTRASTS = ("dark", "bright")
_BAND_PIXELS = 1 << 22
_LEVEL_SAMPLES = 1 << 18


def working_shape(shape_yx: tuple[int, int], step_px: float) -> tuple[int, int]:
    rows, columns = (len(area_taps(side, step_px).first) for side in shape_yx)
    return rows, columns


def to_working(xy: NDArray[np.float64], step_px: float) -> NDArray[np.float64]:
    return (xy + 0.5) / step_px - 0.5


def to_stored(xy: NDArray[np.float64], step_px: float) -> NDArray[np.float64]:
    return (xy + 0.5) * step_px - 0.5


def working_grey(section: Section, step_px: float, contrast: str = "dark") -> NDArray[np.uint8]:
    """Return the section with membranes dark, in grey levels free of gain and offset."""
    if contrast not in CONTRASTS:
        raise UsageError(f"the contrast is {contrast!r}; choose {' or '.join(CONTRASTS)}")
    shape = working_shape(section.shape_yx, step_px)
    # A mosaic is read twice, for its levels and then for its pixels, so that it is never held.
    held = list(_bands(section, step_px)) if math.prod(shape) <= _BAND_PIXELS else []
    stride = math.prod(shape) // _LEVEL_SAMPLES | 1
    samples = [_textured(band, stride) for _, band in held or _bands(section, step_px)]
    middle, spread = _levels(np.concatenate(samples))
    gain = np.float32((GREY_PER_SD if contrast == "dark" else -GREY_PER_SD) / spread)
    grey = np.empty(shape, np.uint8)
    for rows, band in held or _bands(section, step_px):
        if not np.isfinite(band).all():
            raise InputError(f"{section.title}: holds NaN or infinite pixels; replace them")
        grey[rows] = to_bytes((band - np.float32(middle)) * gain + NEUTRAL_GREY)
    return grey


def working_share(mask: NDArray[np.bool_], step_px: float) -> NDArray[np.uint8]:
    """Return how much of each working pixel a mask covers, in 0..255."""
    share = np.empty(working_shape((mask.shape[0], mask.shape[1]), step_px), np.uint8)
    pixels = mask.view(np.uint8)
    for rows, band in _resampled(iter([pixels]), mask.shape, step_px, share.shape):
        share[rows] = to_bytes(band * 255)
    return share


def enlarged(
    working: NDArray[np.uint8], step_px: float, shape_yx: tuple[int, int]
) -> NDArray[np.uint8]:
    """Interpolate a working map linearly onto the stored pixels."""
    stored = np.empty(shape_yx, np.uint8)
    for rows, band in _resampled(iter([working]), working.shape, 1 / step_px, shape_yx):
        stored[rows] = to_bytes(band)
    return stored


def to_bytes(values: NDArray[Any]) -> NDArray[np.uint8]:
    return np.rint(values).clip(0, 255).astype(np.uint8)


def _bands(section: Section, step_px: float) -> Iterator[tuple[slice, NDArray[np.float32]]]:
    shape = working_shape(section.shape_yx, step_px)
    return _resampled(section.row_blocks(), section.shape_yx, step_px, shape)


def _resampled(
    blocks: Iterator[NDArray[Any]],
    input_shape: tuple[int, ...],
    step_px: float,
    output_shape: tuple[int, ...],
) -> Iterator[tuple[slice, NDArray[np.float32]]]:
    """Yield bands of the output, holding only the input rows that each of them needs."""
    rows, columns = (
        _some(area_taps(n, step_px), np.arange(n_out))
        for n, n_out in zip(input_shape, output_shape, strict=True)
    )
    band_rows = max(1, int(_BAND_PIXELS / output_shape[1] / max(step_px, 1) ** 2))
    held, held_top = next(blocks), 0
    for top in range(0, output_shape[0], band_rows):
        first, length, weights = _some(rows, np.arange(top, min(top + band_rows, output_shape[0])))
        start, stop = int(first[0]), int(first[-1] + length[-1])
        held, held_top = held[start - held_top :], start
        if len(held) < stop - start:
            pieces, n_rows = [held.copy()], len(held)
            while n_rows < stop - start:
                pieces.append(next(blocks).copy())
                n_rows += len(pieces[-1])
            held = np.concatenate(pieces)
        band = shrink_array(held[: stop - start], Taps(first - start, length, weights), columns)
        yield slice(top, top + len(band)), band


def _some(taps: Taps, outputs: NDArray[np.intp]) -> Taps:
    """Return the taps of these outputs. Those past the end repeat the last."""
    outputs = np.minimum(outputs, len(taps.first) - 1)
    return Taps(taps.first[outputs], taps.length[outputs], taps.weights[outputs])


def _textured(band: NDArray[np.float32], stride: int) -> NDArray[np.float32]:
    """Sample the pixels that differ from their neighbour, which a mosaic's blank fill does not."""
    pixels = band.ravel()
    here, beside = pixels[:-1:stride], pixels[1::stride]
    with np.errstate(invalid="ignore"):
        return here[np.abs(here - beside) > 1e-6 * np.abs(here)]


def _levels(samples: NDArray[np.float32]) -> tuple[float, float]:
    """Return a middle and a standard deviation that folds and holes hardly move."""
    if len(samples) < 2:
        return 0.0, math.inf
    ordered = np.sort(samples)
    dark, bright = (float(ordered[int(share * len(ordered))]) for share in (0.1, 0.9))
    return (dark + bright) / 2, (bright - dark) / 2.56 or math.inf
