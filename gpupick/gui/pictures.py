"""Micrographs and masks as the browser shows them."""

import base64
import math
from io import BytesIO
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image as Pillow

from gpupick.drawing.grey import SMOOTHING_DIAMETERS, grey_picture
from gpupick.imaging.image import Image
from gpupick.imaging.scale import not_finite

_SIDES_PX = 600, 3000  # minimum and maximum, unless the micrograph is smaller
_PIXELS_PER_WAVE = 8  # enough to sample what the low-pass filter leaves
_SD_PER_WAVE = math.sqrt(math.log(2) / 2) / math.pi
_THUMBNAIL_PX = 240
_BACKGROUND_SAMPLES, _ICE_PATCHES = 100, 8  # along the shorter side


class Picture(NamedTuple):
    """A JPEG of a micrograph, binned by `step_px`."""

    jpeg: bytes
    step_px: int


def picture_of(source: Image, low_pass_px: float) -> Picture:
    """Flatten and low-pass filter a micrograph. The gain is 0.5 at wavelength `low_pass_px`."""
    side_px = max(source.shape_yx)
    wanted_px = np.clip(side_px * _PIXELS_PER_WAVE / low_pass_px, *_SIDES_PX)
    return _picture(source, max(1, round(side_px / wanted_px)), _SD_PER_WAVE * low_pass_px)


def thumbnail_of(source: Image) -> bytes:
    step_px = max(1, max(source.shape_yx) // _THUMBNAIL_PX)
    return _picture(source, step_px, step_px / 2).jpeg


def _picture(source: Image, step_px: int, sd_px: float) -> Picture:
    pixels = _binned(source, step_px)
    if not np.isfinite(pixels).all():
        raise not_finite(source)
    diameter_px = sd_px / step_px / SMOOTHING_DIAMETERS
    pixels -= _background(pixels)
    picture = grey_picture(pixels - _uneven_ice(pixels), diameter_px, max(pixels.shape))
    picture.save(encoded := BytesIO(), "jpeg", quality=90)
    return Picture(encoded.getvalue(), step_px)


def mask_url(mask: NDArray[np.bool_] | None) -> str | None:
    """Return a picture that is opaque where the mask is set, or None if the mask is empty."""
    if mask is None or not mask.any():
        return None
    Pillow.fromarray(mask).save(encoded := BytesIO(), "png", transparency=0)
    return png_url(encoded.getvalue())


def png_url(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


def _binned(source: Image, factor: int) -> NDArray[np.float32]:
    """Bin by averaging. This avoids Numba, so the first picture does not wait for compilation."""
    n_rows = np.bincount(np.arange(source.shape_yx[0]) // factor).astype(np.float32)
    sums = np.zeros((len(n_rows), source.shape_yx[1]), np.float32)
    with np.errstate(invalid="ignore", over="ignore"):
        for y, row in enumerate(row for block in source.row_blocks() for row in block):
            sums[y // factor] += row
    return np.asarray(Pillow.fromarray(sums).reduce((factor, 1))) / n_rows[:, None]


def _background(pixels: NDArray[np.float32]) -> NDArray[np.float32]:
    """Fit a quadratic surface to the ice. Outliers, such as carbon, are ignored."""
    down, across = (np.vander(np.linspace(-1, 1, side), 3) for side in pixels.shape)
    stride = max(1, min(pixels.shape) // _BACKGROUND_SAMPLES)
    terms, levels = np.kron(down[::stride], across[::stride]), pixels[::stride, ::stride].ravel()
    is_ice = np.ones(len(levels), bool)
    for _ in range(3):
        fit = np.linalg.lstsq(terms[is_ice], levels[is_ice])[0]
        misfit = np.abs(levels - terms @ fit)
        is_ice = misfit <= 3 * np.median(misfit)
    return (down @ fit.reshape(3, 3) @ across.T).astype(np.float32)


def _uneven_ice(pixels: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return a flattened image's low-frequency variation, which would hide faint particles.

    It is clipped to the range of most patches, so that film and contaminants stay dark.
    """
    whole = Pillow.fromarray(pixels)
    patches = np.asarray(whole.reduce(max(1, min(pixels.shape) // _ICE_PATCHES)))
    middle = np.median(patches)
    reach = 3 * np.median(np.abs(patches - middle))
    limited = Pillow.fromarray(patches.clip(middle - reach, middle + reach))
    return np.asarray(limited.resize(whole.size, Pillow.Resampling.BICUBIC))
