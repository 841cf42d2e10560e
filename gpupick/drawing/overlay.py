"""An image with circles or a tinted mask on it. Row 0 is at the top."""

from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from gpupick.formats.filaments import TUBE_ID
from gpupick.formats.images.image_file import ImageFile
from gpupick.formats.output import atomic_output
from gpupick.formats.picks import Picks

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFont import FreeTypeFont

# Bright, because the picture is mid-grey.
GREEN, RED, YELLOW, BLUE = "#00ffb0", "#ff4020", "#ffe000", "#40c0ff"

_SMOOTHING_DIAMETERS = 0.04
_OVERSAMPLING = 3  # Pillow draws jagged outlines, so they are drawn large and reduced
_LINE_PX = 2
_MASK_OPACITY = 80  # of 255
_TEXT_ROW_PX = 24


@dataclass(frozen=True, eq=False)
class Circles:
    """A named group of (n, 2) x, y centres. Each finite `angle_deg` (n,) is drawn as a tick.

    Centres with (n,) `tube` numbers are segments: dots, on a thin line for each filament.
    """

    name: str
    xy: ArrayLike
    colour: str = GREEN
    angle_deg: ArrayLike = np.nan
    tube: NDArray[np.int64] | None = None

    @classmethod
    def of(cls, picks: Picks, name: str = "", colour: str = GREEN) -> "Circles":
        tube = picks.columns.get(TUBE_ID)
        name = name or ("picks" if tube is None else "segments")
        return cls(name, picks.xy, colour, picks.angle_deg, tube)

    @property
    def centres(self) -> NDArray[np.float64]:
        return np.asarray(self.xy, np.float64).reshape(-1, 2)


def save_overlay(
    path: str | Path,
    image: NDArray[Any] | ImageFile,
    groups: Sequence[Circles],
    diameter_px: float,
    *,
    title: str = "",
    max_side_px: int = 1200,
) -> None:
    """Write the overlay as a PNG, whole or not at all."""
    png = overlay_bytes(image, groups, diameter_px, title=title, max_side_px=max_side_px)
    with atomic_output(path) as file:
        file.write(png)


def overlay_bytes(
    image: NDArray[Any] | ImageFile,
    groups: Sequence[Circles],
    diameter_px: float,
    *,
    title: str = "",
    mask: NDArray[np.bool_] | None = None,
    max_side_px: int = 1200,
    file_format: Literal["png", "jpeg"] = "png",
) -> bytes:
    """Return the encoded picture of an (h, w) image, at most `max_side_px` long, above a legend.

    `mask` spans the image at any scale, and is tinted.
    """
    from PIL import Image

    picture = grey_picture(image, diameter_px, max_side_px, mask).convert("RGB")
    legend = [(title, "white")] if title else []
    legend += [(f"{group.name} ({len(group.centres)})", group.colour) for group in groups]
    if mask is not None:
        tint = Image.fromarray(mask * np.uint8(_MASK_OPACITY))
        picture.paste(RED, mask=tint.resize(picture.size, Image.Resampling.NEAREST))
        legend.append((f"masked ({mask.mean():.1%})", RED))
    for group in groups:
        picture.paste(
            group.colour, mask=_outlines(group, diameter_px, shape_of(image), picture.size)
        )
    encoded = BytesIO()
    _with_legend(picture, legend).save(encoded, file_format, quality=85, subsampling=0)
    return encoded.getvalue()


def save_tinted(
    path: str | Path, grey: NDArray[np.uint8], cover: NDArray[np.uint8], colour: str
) -> None:
    """Write a PNG in which a `cover` of 255 is half colour, so that the picture shows through."""
    from PIL import Image

    picture = Image.fromarray(grey).convert("RGB")
    picture.paste(colour, mask=Image.fromarray(cover // 2))
    with atomic_output(path) as file:
        picture.save(file, "png", compress_level=1)


def shape_of(image: NDArray[Any] | ImageFile) -> tuple[int, ...]:
    return image.shape_yx if isinstance(image, ImageFile) else image.shape


def binned(image: NDArray[Any] | ImageFile, factor: int) -> NDArray[np.float32]:
    """Return the means of squares, without holding a whole file.

    It is not compiled, so that the GUI's first picture need not wait for Numba.
    """
    from PIL import Image

    height, width = shape_of(image)
    n_rows = np.bincount(np.arange(height) // factor).astype(np.float32)
    sums = np.zeros((len(n_rows), width), np.float32)
    blocks = image.row_blocks() if isinstance(image, ImageFile) else [image]
    with np.errstate(invalid="ignore", over="ignore"):
        for y, row in enumerate(row for block in blocks for row in block):
            sums[y // factor] += row
    return np.asarray(Image.fromarray(sums).reduce((factor, 1))) / n_rows[:, None]


def grey_picture(
    image: NDArray[Any] | ImageFile,
    diameter_px: float,
    max_side_px: int,
    mask: NDArray[np.bool_] | None = None,
) -> "Image":
    """Return an (h, w) image reduced, and smoothed so that faint particles show.

    What a `mask` of any scale covers has no say in the contrast.
    """
    from PIL import Image

    zoom = min(1, max_side_px / max(shape_yx := shape_of(image)))
    height, width = (max(1, round(side * zoom)) for side in shape_yx)
    factor = int(1 / zoom)
    whole = 0, 0, shape_yx[1] / factor, shape_yx[0] / factor
    coarse = Image.fromarray(binned(image, factor))
    reduced = np.asarray(coarse.resize((width, height), Image.Resampling.BILINEAR, whole))
    smooth = _blurred(reduced, _SMOOTHING_DIAMETERS * diameter_px * zoom)
    is_ice = np.ones(smooth.shape, bool)
    if mask is not None:
        is_ice = ~np.asarray(Image.fromarray(mask).resize((width, height)))
    # Quartiles, so that a large ice blob or a black border does not wash the particles out.
    lower, median, upper = np.percentile(smooth[is_ice] if is_ice.any() else smooth, [25, 50, 75])
    black, white = median + np.array([-3, 3]) * ((upper - lower) or smooth.std())
    return Image.fromarray(np.interp(smooth, [black, white], [0, 255]).astype(np.uint8))


def _blurred(image: NDArray[np.float32], sd_px: float) -> NDArray[np.float32]:
    """A Gaussian filter, as importing SciPy's would delay the page's first picture."""
    reach = int(4 * sd_px + 0.5)
    if not reach:
        return image
    weights = np.exp(-np.square(np.arange(-reach, reach + 1) / sd_px) / 2)
    weights = (weights / weights.sum()).astype(np.float32)
    for _ in range(2):
        rows = np.pad(np.ascontiguousarray(image), ((reach, reach), (0, 0)), "symmetric")
        image = np.einsum("yxk,k->yx", sliding_window_view(rows, len(weights), 0), weights).T
    return image


def _outlines(
    group: Circles, diameter_px: float, shape_yx: tuple[int, ...], size_xy: tuple[int, int]
) -> "Image":
    """Return the mask of a group's circles and ticks."""
    from PIL import Image, ImageDraw

    mask = Image.new("L", (size_xy[0] * _OVERSAMPLING, size_xy[1] * _OVERSAMPLING))
    draw = ImageDraw.Draw(mask)
    zoom_xy = np.divide(mask.size, shape_yx[::-1])
    radius = diameter_px / 2 * zoom_xy[0]
    # Thin lines keep small circles from hiding their particles.
    line_px = int(np.clip(radius / 8, _OVERSAMPLING, _LINE_PX * _OVERSAMPLING))
    centres = (group.centres + 0.5) * zoom_xy - 0.5
    if group.tube is not None:
        for number in np.unique(group.tube):
            draw.line(centres[group.tube == number].ravel().tolist(), 160, _OVERSAMPLING)
        dot = max(radius / 4, 1.5 * _OVERSAMPLING)
        for centre in centres:
            draw.ellipse(np.rint([*(centre - dot), *(centre + dot)]).tolist(), 255)
        return mask.reduce(_OVERSAMPLING)
    angles = np.broadcast_to(np.radians(group.angle_deg), len(centres))
    for centre, angle in zip(centres, angles, strict=True):
        box = np.rint([*(centre - radius), *(centre + radius)]).tolist()
        draw.ellipse(box, outline=255, width=line_px)
        if np.isfinite(angle):
            rim = radius * np.array([np.cos(angle), np.sin(angle)])
            draw.line([*(centre + 0.55 * rim), *(centre + rim)], fill=255, width=line_px)
    return mask.reduce(_OVERSAMPLING)


def sans_font(size_px: int) -> "FreeTypeFont":
    """Pillow's own font has no Å, µ or accents."""
    from matplotlib import get_data_path
    from PIL import ImageFont

    return ImageFont.truetype(f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf", size_px)


def _with_legend(picture: "Image", entries: Sequence[tuple[str, str]]) -> "Image":
    """Put each text, in its colour, below the picture, wrapping between them."""
    from PIL import Image, ImageDraw

    font = sans_font(14)
    gap_px, x, n_rows, placed = 16, float(picture.width), 0, []
    for text, colour in entries:
        line = " ".join(text.split())
        if x + font.getlength(line) > picture.width:
            x, n_rows = gap_px / 2, n_rows + 1
        placed.append(((x, picture.height + (n_rows - 0.5) * _TEXT_ROW_PX), line, colour))
        x += font.getlength(line) + gap_px
    page = Image.new("RGB", (picture.width, picture.height + n_rows * _TEXT_ROW_PX))
    page.paste(picture)
    for position, line, colour in placed:
        ImageDraw.Draw(page).text(position, line, colour, font, anchor="lm")
    return page
