"""A micrograph as a grey picture in which faint particles show."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from gpupick.backends.shrinking import shrink_stored
from gpupick.formats.images.image_file import ImageFile

if TYPE_CHECKING:
    from PIL.Image import Image

SMOOTHING_DIAMETERS = 0.04
_CONTRAST_SAMPLES = 150_000


def shape_of(image: NDArray[Any] | ImageFile) -> tuple[int, ...]:
    return image.shape_yx if isinstance(image, ImageFile) else image.shape


def grey_picture(
    image: NDArray[Any] | ImageFile,
    diameter_px: float,
    max_side_px: int,
    mask: NDArray[np.bool_] | None = None,
) -> "Image":
    """Return an (h, w) image smoothed, and at most `max_side_px` long.

    Pixels under `mask`, which may have any scale, are ignored when setting the contrast.
    """
    from PIL import Image

    (height, width), sd_px = shape_of(image), SMOOTHING_DIAMETERS * diameter_px
    zoom = max_side_px / max(height, width)
    if zoom >= 1:
        pixels = shrink_stored(image, 1.0)
        return _stretched(_blurred(pixels.astype(np.float32), sd_px), mask)
    step_px = max(1 / zoom, sd_px)  # the smoothing leaves no finer detail
    coarse = _stretched(_blurred(shrink_stored(image, step_px), sd_px / step_px), mask)
    size_xy = max(1, round(width * zoom)), max(1, round(height * zoom))
    whole = 0, 0, min(width / step_px, coarse.width), min(height / step_px, coarse.height)
    return coarse.resize(size_xy, Image.Resampling.BILINEAR, whole)


def _stretched(image: NDArray[np.float32], mask: NDArray[np.bool_] | None) -> "Image":
    """Set the contrast from the quartiles, which a large ice blob or black border hardly moves."""
    from PIL import Image

    stride = 1 + int((image.size / _CONTRAST_SAMPLES) ** 0.5)
    samples = image[::stride, ::stride]
    if mask is not None:
        is_ice = ~np.asarray(Image.fromarray(mask).resize(samples.shape[::-1]))
        samples = samples[is_ice] if is_ice.any() else samples
    ranked = np.sort(samples, axis=None)  # several times faster than np.percentile
    lower, median, upper = ranked[np.arange(1, 4) * len(ranked) // 4]
    with np.errstate(invalid="ignore", over="ignore"):
        gain = 255 / 6 / ((upper - lower) or image.std() or 1)
        return Image.fromarray(((image - median) * gain + 127.5).clip(0, 255).astype(np.uint8))


def _blurred(image: NDArray[np.float32], sd_px: float) -> NDArray[np.float32]:
    """A Gaussian filter in NumPy, as importing SciPy would delay the GUI's first picture."""
    reach = int(4 * sd_px + 0.5)
    if not reach:
        return image
    weights = np.exp(-np.square(np.arange(-reach, reach + 1) / sd_px) / 2)
    weights = (weights / weights.sum()).astype(np.float32)
    for _ in range(2):
        rows = np.pad(np.ascontiguousarray(image), ((reach, reach), (0, 0)), "symmetric")
        image = np.einsum("yxk,k->yx", sliding_window_view(rows, len(weights), 0), weights).T
    return image
