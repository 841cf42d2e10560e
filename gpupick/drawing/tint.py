"""A grey picture with a mask tinted over it. Row 0 is at the top."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpupick.formats.output import atomic_output


def save_tinted(
    path: str | Path, grey: NDArray[np.uint8], cover: NDArray[np.uint8], colour: str
) -> None:
    """Write a PNG in which a `cover` of 255 is half colour, so that the picture shows through."""
    from PIL import Image

    picture = Image.fromarray(grey).convert("RGB")
    picture.paste(colour, mask=Image.fromarray(cover // 2))
    with atomic_output(path) as file:
        picture.save(file, "png", compress_level=1)
