"""An image with circles or a tinted mask on it. Row 0 is at the top."""

import functools
import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpupick.drawing.grey import grey_picture, shape_of
from gpupick.formats.filaments import TUBE_ID
from gpupick.formats.images.image_file import ImageFile
from gpupick.formats.output import atomic_output
from gpupick.formats.picks import Picks

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFont import FreeTypeFont

# Bright, because the picture is mid-grey.
GREEN, RED, YELLOW, BLUE = "#00ffb0", "#ff4020", "#ffe000", "#40c0ff"

_OVERSAMPLING = 3  # Pillow draws jagged outlines, so they are drawn large and reduced
_LINE_PX = 2
_MASK_OPACITY = 80  # of 255
_TEXT_ROW_PX = 24


@dataclass(frozen=True, eq=False)
class Circles:
    """A named group of (n, 2) x, y centres. Each finite `angle_deg` (n,) is drawn as a tick.

    Centres with (n,) `tube` numbers are filament segments, drawn as dots joined by a thin line.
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
    file_format: Literal["png", "jpeg"] = "png",
    **options: Any,
) -> bytes:
    """Return `overlay_picture`, encoded."""
    picture, encoded = overlay_picture(image, groups, diameter_px, **options), BytesIO()
    picture.save(encoded, file_format, quality=85, subsampling=0, compress_level=1)
    return encoded.getvalue()


def overlay_picture(
    image: NDArray[Any] | ImageFile,
    groups: Sequence[Circles],
    diameter_px: float,
    *,
    title: str = "",
    mask: NDArray[np.bool_] | None = None,
    max_side_px: int = 1200,
) -> "Image":
    """Return the picture of an (h, w) image, at most `max_side_px` long, above a legend.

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
    zoom_xy = np.divide(picture.size, shape_of(image)[::-1])
    for group in groups:
        _draw_group(picture, group, min(diameter_px / 2 * zoom_xy[0], max_side_px), zoom_xy)
    return _with_legend(picture, legend)


def save_tinted(
    path: str | Path, grey: NDArray[np.uint8], cover: NDArray[np.uint8], colour: str
) -> None:
    """Write a PNG tinted by `cover`. A value of 255 is 50% opaque, so the image shows through."""
    from PIL import Image

    picture = Image.fromarray(grey).convert("RGB")
    picture.paste(colour, mask=Image.fromarray(cover // 2))
    with atomic_output(path) as file:
        picture.save(file, "png", compress_level=1)


def _draw_group(picture: "Image", group: Circles, radius_px: float, zoom_xy: NDArray[Any]) -> None:
    from PIL import ImageDraw

    centres = (group.centres + 0.5) * zoom_xy
    if group.tube is not None:
        for number in np.unique(group.tube):
            ImageDraw.Draw(picture).line(
                centres[group.tube == number].ravel().tolist(), group.colour
            )
        dot_px = max(radius_px / 4, 1.5)
        _draw_rings(picture, group.colour, centres, dot_px, dot_px, np.nan)
    else:
        # Thin lines keep small circles from hiding their particles.
        line_px = np.clip(radius_px / 8, 1, _LINE_PX)
        _draw_rings(picture, group.colour, centres, radius_px, line_px, group.angle_deg)


def _draw_rings(
    picture: "Image",
    colour: str,
    centres: NDArray[np.float64],
    radius_px: float,
    line_px: float,
    angle_deg: ArrayLike,
) -> None:
    """Render one ring per sub-pixel offset and angle, and paste it at each centre."""
    from PIL import Image, ImageColor, ImageDraw

    reach_px, radius = int(radius_px) + 2, radius_px * _OVERSAMPLING
    width, ink = int(line_px * _OVERSAMPLING + 0.5), ImageColor.getrgb(colour)

    @functools.lru_cache(maxsize=_OVERSAMPLING**2)
    def ring(phase_x: int, phase_y: int, angle_deg: float | None) -> Image.Image:
        mask = Image.new("L", (2 * reach_px * _OVERSAMPLING,) * 2)
        draw, centre = ImageDraw.Draw(mask), np.add((phase_x, phase_y), reach_px * _OVERSAMPLING)
        box = np.rint([*(centre - radius), *(centre + radius)]).tolist()
        draw.ellipse(box, outline=255, width=width)
        if angle_deg is not None:
            rim = radius * np.array([np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg))])
            draw.line([*(centre + 0.55 * rim), *(centre + rim)], fill=255, width=width)
        return mask.reduce(_OVERSAMPLING)

    is_seen = (abs(centres - np.divide(picture.size, 2)) < np.add(picture.size, reach_px)).all(1)
    pixels, phases = np.divmod(
        np.floor(centres[is_seen] * _OVERSAMPLING).astype(int), _OVERSAMPLING
    )
    angles = np.broadcast_to(np.asarray(angle_deg, float), len(centres))[is_seen]
    for i in np.lexsort([*phases.T, angles]):
        angle = angles[i] if np.isfinite(angles[i]) else None
        picture.paste(ink, (pixels[i] - reach_px).tolist(), ring(*phases[i].tolist(), angle))


def sans_font(size_px: int) -> "FreeTypeFont":
    """Pillow's own font has no Å, µ or accents. Matplotlib has one, but is slow to import."""
    from PIL import ImageFont

    matplotlib = importlib.util.find_spec("matplotlib")
    assert matplotlib and matplotlib.origin
    fonts = Path(matplotlib.origin).parent / "mpl-data" / "fonts" / "ttf"
    return ImageFont.truetype(fonts / "DejaVuSans.ttf", size_px)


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
