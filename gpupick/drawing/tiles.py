"""Small square pictures of single picks, for galleries and averages."""

from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray

TILE_PX = 64
TILE_DIAMETERS = 2.0


def cut_tiles(
    image: NDArray[Any], xy: NDArray[np.float64], angle_deg: NDArray[np.float64], diameter_px: float
) -> NDArray[np.float32]:
    """Return (n, side, side) tiles with each angle turned to +x, in standard deviations."""
    from PIL import Image
    from scipy.ndimage import map_coordinates

    step_px = TILE_DIAMETERS * diameter_px / TILE_PX
    factor = max(1, int(step_px))
    small = np.asarray(Image.fromarray(np.asarray(image, np.float32)).reduce(factor))
    small = (small - np.median(small)) / (small.std() or 1)
    offsets = (np.arange(TILE_PX) - (TILE_PX - 1) / 2) * step_px
    turns = np.exp(1j * np.radians(np.nan_to_num(angle_deg)))[:, None, None]
    places = (xy @ [1, 1j])[:, None, None] + turns * (offsets + 1j * offsets[:, None])
    places = (places + 0.5 + 0.5j) / factor - 0.5 - 0.5j
    return map_coordinates(small, [places.imag, places.real], order=1).astype(np.float32)


def tile_png(tile: NDArray[Any], smoothing_px: float = 0.0) -> bytes:
    from PIL import Image
    from scipy.ndimage import gaussian_filter

    smooth = gaussian_filter(tile, smoothing_px)
    grey = np.interp(smooth, np.percentile(smooth, [0.2, 99.8]), [0, 255]).astype(np.uint8)
    encoded = BytesIO()
    Image.fromarray(grey).save(encoded, "png")
    return encoded.getvalue()
