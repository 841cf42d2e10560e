"""A picture of what a training took for particles, and what for junk."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpupick.drawing.overlay import YELLOW, Circles, overlay_bytes
from gpupick.formats.output import write_bytes

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class TrainingPicture:
    """A few training images side by side, at the working scale. Points are (n, 2) x, y."""

    grey: NDArray[np.uint8]
    mask: NDArray[np.bool_]
    particle_xy: NDArray[np.float64]
    mistake_xy: NDArray[np.float64]
    diameter_px: float

    def jpeg(self) -> bytes:
        groups = [Circles("particles", self.particle_xy), Circles("junk", self.mistake_xy, YELLOW)]
        return overlay_bytes(
            self.grey, groups, self.diameter_px, mask=self.mask, file_format="jpeg"
        )


def save_picture(picture: TrainingPicture | None, model_path: Path) -> None:
    """Write a model's picture beside it. With no picture, remove any left by an older model."""
    if picture:
        write_bytes(picture_beside(model_path), picture.jpeg())
        _log.info("%s shows what it learned from", picture_beside(model_path))
    else:
        picture_beside(model_path).unlink(missing_ok=True)


def picture_beside(model_path: Path) -> Path:
    """Return the picture's path. Searches for micrographs skip files with this ending."""
    return model_path.with_name(f"{model_path.stem}_training_overlay.jpg")
