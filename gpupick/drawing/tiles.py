"""Small square pictures of single picks, for galleries and averages."""

import math
import textwrap
from collections.abc import Sequence
from io import BytesIO
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.shrinking import shrink_stored
from gpupick.drawing.overlay import GREEN, YELLOW, sans_font
from gpupick.formats import ImageFile

if TYPE_CHECKING:
    from PIL.Image import Image

TILE_PX = 64
TILE_DIAMETERS = 2.0
_CAPTION_LETTERS = 29


def cut_tiles(
    image: NDArray[Any] | ImageFile,
    xy: NDArray[np.float64],
    angle_deg: NDArray[np.float64],
    diameter_px: float,
) -> NDArray[np.float32]:
    """Return (n, side, side) tiles in standard deviations, rotated so each angle points to +x."""
    from scipy.ndimage import map_coordinates

    step_px = TILE_DIAMETERS * diameter_px / TILE_PX
    factor = max(1, int(step_px))
    small = shrink_stored(image, factor)
    small = (small - np.median(small)) / (small.std() or 1)
    offsets = (np.arange(TILE_PX) - (TILE_PX - 1) / 2) * step_px
    rotations = np.exp(1j * np.radians(np.nan_to_num(angle_deg)))[:, None, None]
    places = (xy @ [1, 1j])[:, None, None] + rotations * (offsets + 1j * offsets[:, None])
    places = (places + 0.5 + 0.5j) / factor - 0.5 - 0.5j
    return map_coordinates(small, [places.imag, places.real], order=1).astype(np.float32)


def tile_png(tile: NDArray[Any], smoothing_px: float = 0.0) -> bytes:
    from scipy.ndimage import gaussian_filter

    return _png(_grey(gaussian_filter(tile, smoothing_px)))


def classes_png(
    averages: NDArray[np.float32], captions: Sequence[str], trust: NDArray[np.float64]
) -> bytes:
    """Return a sheet of averages numbered from 1, each above a bar of its trust and a caption."""
    from PIL import Image, ImageDraw

    side_px, bar_px, gap_px = 3 * TILE_PX, 6, 10
    n_columns = math.ceil(math.sqrt(len(averages)))
    cell_xy = np.array([side_px + gap_px, side_px + 46 + gap_px])
    size_xy = cell_xy * (n_columns, math.ceil(len(averages) / n_columns)) + gap_px
    sheet = Image.new("RGB", tuple(size_xy.tolist()))
    draw, large, small = ImageDraw.Draw(sheet), sans_font(24), sans_font(12)
    for k, (average, caption) in enumerate(zip(averages, captions, strict=True)):
        x, y = (cell_xy * (k % n_columns, k // n_columns) + gap_px).tolist()
        sheet.paste(_grey(average).resize((side_px, side_px), Image.Resampling.BICUBIC), (x, y))
        draw.text((x + 6, y + 2), str(k + 1), YELLOW, large, stroke_width=2, stroke_fill="black")
        y += side_px + 2
        sheet.paste("#404040", (x, y, x + side_px, y + bar_px))
        sheet.paste(GREEN, (x, y, x + round(trust[k] * side_px), y + bar_px))
        draw.text(
            (x, y + 2 * bar_px), "\n".join(textwrap.wrap(caption, _CAPTION_LETTERS)), "white", small
        )
    return _png(sheet)


def _grey(tile: NDArray[Any]) -> "Image":
    from PIL import Image

    grey = np.interp(tile, np.percentile(tile, [0.2, 99.8]), [0, 255])
    return Image.fromarray(grey.astype(np.uint8))


def _png(picture: "Image") -> bytes:
    encoded = BytesIO()
    picture.save(encoded, "png")
    return encoded.getvalue()
