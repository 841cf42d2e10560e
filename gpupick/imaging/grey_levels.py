"""From a tissue section to the 8-bit image that backends scan."""

import math

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import NEUTRAL_GREY
from gpupick.errors import UsageError
from gpupick.imaging import scale
from gpupick.imaging.image import Image
from gpupick.imaging.scale import to_bytes, working_bands, working_shape

GREY_PER_SD = 40
CONTRASTS = ("dark", "bright")
_LEVEL_SAMPLES = 1 << 18


def working_grey(section: Image, step_px: float, contrast: str = "dark") -> NDArray[np.uint8]:
    """Return the section with membranes dark, in grey levels free of gain and offset."""
    if contrast not in CONTRASTS:
        raise UsageError(f"the contrast is {contrast!r}; choose {' or '.join(CONTRASTS)}")
    shape = working_shape(section.shape_yx, step_px)
    # A mosaic is never held in memory. It is read twice: for its levels, then for its pixels.
    held = list(working_bands(section, step_px)) if math.prod(shape) <= scale.BAND_PIXELS else []
    stride = math.prod(shape) // _LEVEL_SAMPLES | 1
    samples = [_textured(band, stride) for _, band in held or working_bands(section, step_px)]
    middle, spread = _levels(np.concatenate(samples))
    gain = np.float32((GREY_PER_SD if contrast == "dark" else -GREY_PER_SD) / spread)
    grey = np.empty(shape, np.uint8)
    for rows, band in held or working_bands(section, step_px):
        grey[rows] = to_bytes((band - np.float32(middle)) * gain + NEUTRAL_GREY)
    return grey


def _textured(band: NDArray[np.float32], stride: int) -> NDArray[np.float32]:
    """Sample the pixels that differ from their neighbour, which a mosaic's blank fill does not."""
    pixels = band.ravel()
    here, beside = pixels[:-1:stride], pixels[1::stride]
    return here[np.abs(here - beside) > 1e-6 * np.abs(here)]


def _levels(samples: NDArray[np.float32]) -> tuple[float, float]:
    """Return a centre and a standard deviation that are robust to folds and holes."""
    if len(samples) < 2:
        return 0.0, math.inf
    ordered = np.sort(samples)
    dark, bright = (float(ordered[int(share * len(ordered))]) for share in (0.1, 0.9))
    return (dark + bright) / 2, (bright - dark) / 2.56 or math.inf
