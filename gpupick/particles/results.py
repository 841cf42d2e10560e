"""Saves and draws the picks of one micrograph, for scripts and notebooks."""

from pathlib import Path
from typing import TYPE_CHECKING

from gpupick.drawing import Circles, overlay_picture
from gpupick.errors import InputError, UsageError, positive
from gpupick.formats import Picks
from gpupick.formats.coordinates.converting import FORMAT_OF_EXTENSION
from gpupick.formats.coordinates.writing import picks_bytes
from gpupick.formats.output import read_if_there, write_bytes
from gpupick.imaging.image import MicrographLike, open_micrograph

if TYPE_CHECKING:
    from PIL.Image import Image


def save_picks(
    path: str | Path,
    picks: Picks,
    micrograph: MicrographLike,
    box_px: int | None = None,
    *,
    overwrite: bool = False,
) -> None:
    """Write the format that `path` ends in. Some need the micrograph's name, type or height."""
    _require_picks(picks, "save_picks(path, picks, micrograph)")
    path, image = Path(path), open_micrograph(micrograph)
    if (file_format := FORMAT_OF_EXTENSION.get(path.suffix.lower())) is None:
        raise UsageError(f"{path}: end its name in one of {', '.join(FORMAT_OF_EXTENSION)}")
    data = picks_bytes(picks, image.entry, file_format, shape_yx=image.shape_yx, box_px=box_px)
    if not overwrite and read_if_there(path) not in (None, b"", data):
        raise InputError(f"{path}: holds other contents; give overwrite=True to replace them")
    write_bytes(path, data)


def draw_picks(picks: Picks, micrograph: MicrographLike, diameter_px: float) -> "Image":
    """Return the micrograph with a circle about each pick, as a Pillow image."""
    _require_picks(picks, "draw_picks(picks, micrograph, diameter_px)")
    image = open_micrograph(micrograph)
    positive("the diameter", diameter_px)
    is_on_card = hasattr(image.pixels, "__cuda_array_interface__")
    pixels = image.pixels.get() if is_on_card else image.pixels
    return overlay_picture(pixels, [Circles.of(picks)], diameter_px)


def _require_picks(picks: object, call: str) -> None:
    if not isinstance(picks, Picks):
        raise UsageError(f"expected Picks but found a {type(picks).__name__}; call {call}")
