"""From an image's stored pixels to the working scale, and back.

Working pixel i is centred on stored position (i + 0.5) * step_px - 0.5.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends import hot_pixels
from gpupick.backends.frames import MAX_SIDE_PX
from gpupick.backends.protocol import Backend, BackendArray
from gpupick.backends.shrinking import Taps, area_taps, shrink_array, shrink_stored
from gpupick.compiling import compiled, helper
from gpupick.errors import InputError
from gpupick.formats import ImageFile
from gpupick.imaging.image import Image

MIN_DIAMETER_PX = 6.0
BAND_PIXELS = 1 << 22


def working_shape(shape_yx: tuple[int, int], step_px: float) -> tuple[int, int]:
    rows, columns = (len(area_taps(side, step_px).first) for side in shape_yx)
    return rows, columns


def to_working(xy: NDArray[np.float64], step_px: float) -> NDArray[np.float64]:
    return (xy + 0.5) / step_px - 0.5


@helper
def to_stored(xy: NDArray[np.float64], step_px: float) -> NDArray[np.float64]:
    return (xy + 0.5) * step_px - 0.5


@compiled
def to_stored_within(
    xy: NDArray[np.float64], step_px: float, height: int, width: int
) -> NDArray[np.float64]:
    """Return (n, 2) working points in stored pixels, moved onto the image if they lie outside."""
    out = np.empty((len(xy), 2))
    for i in range(len(xy)):
        out[i, 0] = min(max(to_stored(xy[i, 0], step_px), 0), width - 1)
        out[i, 1] = min(max(to_stored(xy[i, 1], step_px), 0), height - 1)
    return out


def border_distance_px(xy: NDArray[np.float64], shape_yx: tuple[int, int]) -> NDArray[np.float64]:
    """Return how far (n, 2) points lie inside an image's outline; negative outside."""
    return _border_distance_px(np.ascontiguousarray(xy, np.float64), *shape_yx)


@compiled
def _border_distance_px(xy: NDArray[np.float64], height: int, width: int) -> NDArray[np.float64]:
    out = np.empty(len(xy))
    for i in range(len(xy)):
        x, y = xy[i, 0], xy[i, 1]
        out[i] = min(min(x + 0.5, width - 0.5 - x), min(y + 0.5, height - 0.5 - y))
    return out


def shrunk(
    backend: Backend, image: Image, diameter_px: float, working_diameter_px: float
) -> BackendArray:
    """Read a micrograph, resampled so that a particle has the working diameter.

    Hot pixels are replaced. The result is on a GPU only if the input was.
    """
    step_px, (height, width) = diameter_px / working_diameter_px, image.shape_yx
    if not MIN_DIAMETER_PX <= diameter_px <= min(height, width):
        raise InputError(
            f"{image.title}: is {width} x {height} pixels, and a particle would be "
            f"{diameter_px:.4g} across; it must be at least {MIN_DIAMETER_PX:g} and fit "
            "inside. Check the diameter, its unit and the pixel size"
        )
    if max(height, width) / step_px > MAX_SIDE_PX:
        raise InputError(
            f"{image.title}: is {max(height, width) / diameter_px:.0f} diameters across, past "
            f"the limit of {MAX_SIDE_PX / working_diameter_px:.0f}; check the diameter, or crop"
        )
    if not isinstance(file := image.pixels, ImageFile):
        return backend.shrink(image.pixels, step_px, True)
    return hot_pixels.cleared(shrink_stored(file, step_px), file.row_blocks, file.shape_yx, step_px)


def working_bands(image: Image, step_px: float) -> Iterator[tuple[slice, NDArray[np.float32]]]:
    """Yield the rows and pixels of each band of the working image, which is never held whole."""
    shape = working_shape(image.shape_yx, step_px)
    for rows, band in _resampled(image.row_blocks(), image.shape_yx, step_px, shape):
        if not np.isfinite(band).all():
            raise not_finite(image)
        yield rows, band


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


def not_finite(image: Image) -> InputError:
    return InputError(f"{image.title}: has NaN or infinite pixels; replace them, or leave it out")


def _resampled(
    blocks: Iterator[NDArray[Any]],
    input_shape: tuple[int, ...],
    step_px: float,
    output_shape: tuple[int, ...],
) -> Iterator[tuple[slice, NDArray[np.float32]]]:
    """Yield bands of the output, holding only the input rows that each of them needs."""
    rows, columns = (
        _taps_of(area_taps(n, step_px), np.arange(n_out))
        for n, n_out in zip(input_shape, output_shape, strict=True)
    )
    band_rows = max(1, int(BAND_PIXELS / output_shape[1] / max(step_px, 1) ** 2))
    held, held_top = next(blocks), 0
    for top in range(0, output_shape[0], band_rows):
        first, length, weights = _taps_of(
            rows, np.arange(top, min(top + band_rows, output_shape[0]))
        )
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


def _taps_of(taps: Taps, outputs: NDArray[np.intp]) -> Taps:
    """Return the taps of these outputs. Those past the end repeat the last."""
    outputs = np.minimum(outputs, len(taps.first) - 1)
    return Taps(taps.first[outputs], taps.length[outputs], taps.weights[outputs])
