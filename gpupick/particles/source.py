"""A micrograph as callers give it: a path, a listed micrograph, or a NumPy or CuPy array."""

import math
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import MAX_SIDE_PX
from gpupick.backends.protocol import Backend
from gpupick.backends.shrinking import area_taps, shrink_blocks
from gpupick.errors import InputError, UsageError
from gpupick.formats import ImageFile, Micrograph, open_image

MicrographLike = Any
MIN_DIAMETER_PX = 6.0


@dataclass(frozen=True, eq=False)
class Source:
    """An opened micrograph. `pixel_size_from` says, for messages, what gave the pixel size."""

    name: str
    pixels: Any
    shape_yx: tuple[int, int]
    pixel_size_angstrom: float | None
    pixel_size_from: str

    def diameter_px(self, diameter_angstrom: float) -> float:
        if self.pixel_size_angstrom is None:
            raise UsageError(
                f"{self.name}: its pixel size is unknown, so {diameter_angstrom:.4g} Å cannot be "
                "turned into pixels; give --pixel-size, or --diameter in pixels (such as 40px)"
            )
        return diameter_angstrom / self.pixel_size_angstrom

    def describe_scale(self, diameter_px: float) -> str:
        size = "unknown"
        if self.pixel_size_angstrom is not None:
            size = f"{self.pixel_size_angstrom:.4g} Å, from {self.pixel_size_from}"
        return f"Pixel size {size}; diameter {diameter_px:.1f} px"

    def shrunk(
        self, backend: Backend, diameter_px: float, working_diameter_px: float
    ) -> NDArray[np.float32]:
        """Read the pixels, resampled so that a particle has the working diameter."""
        step_px, (height, width) = diameter_px / working_diameter_px, self.shape_yx
        if not MIN_DIAMETER_PX <= diameter_px <= min(height, width):
            raise InputError(
                f"{self.name}: is {width} x {height} pixels, and a particle would be "
                f"{diameter_px:.4g} across; it must be at least {MIN_DIAMETER_PX:g} and fit "
                "inside. Check the diameter, its unit and the pixel size"
            )
        if max(height, width) / step_px > MAX_SIDE_PX:
            raise InputError(
                f"{self.name}: is {max(height, width) / diameter_px:.0f} diameters across, past "
                f"the limit of {MAX_SIDE_PX / working_diameter_px:.0f}; check the diameter, or crop"
            )
        taps = area_taps(height, step_px), area_taps(width, step_px)
        if isinstance(self.pixels, ImageFile):
            image = shrink_blocks(self.pixels.row_blocks(), *taps)
        else:
            image = backend.shrink(self.pixels, *taps)
        if not np.isfinite(image).all():
            raise InputError(
                f"{self.name}: has NaN or infinite pixels; replace them, or leave it out"
            )
        return image


def open_source(micrograph: MicrographLike, pixel_size_angstrom: float | None = None) -> Source:
    """Check a micrograph's header. A given pixel size beats a list's, which beats the header's."""
    sizes = [(positive("the pixel size", pixel_size_angstrom), "the call")]
    if isinstance(micrograph, Micrograph):
        sizes.append((micrograph.pixel_size_angstrom, "the list of micrographs"))
        micrograph = micrograph.path
    if isinstance(micrograph, str | os.PathLike):
        pixels: Any = open_image(os.fspath(micrograph))
        name, shape = str(micrograph), pixels.shape_yx
        sizes.append((pixels.pixel_size_angstrom, "the header"))
    else:
        pixels = (
            micrograph
            if hasattr(micrograph, "__cuda_array_interface__")
            else np.asarray(micrograph)
        )
        name, shape = "the array", pixels.shape
        if len(shape) != 2 or pixels.dtype.kind not in "fiu":
            raise InputError(
                f"{name}: has shape {shape} and dtype {pixels.dtype}; give one 2-D image of real "
                "numbers, such as a movie's motion-corrected sum"
            )
    size, origin = next((pair for pair in sizes if pair[0] is not None), (None, ""))
    return Source(name, pixels, shape, size, origin)


def positive(what: str, value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise UsageError(f"{what} must be a positive number, not {value}")
    return None if value is None else float(value)


def to_working(xy: NDArray[np.float64], step_px: float) -> NDArray[np.float64]:
    return (xy + 0.5) / step_px - 0.5


def to_stored(xy: NDArray[np.float64], step_px: float) -> NDArray[np.float64]:
    return (xy + 0.5) * step_px - 0.5


def border_distance_px(xy: NDArray[np.float64], shape_yx: tuple[int, int]) -> NDArray[np.float64]:
    """Return how far (n, 2) points lie inside an image's outline; negative outside."""
    return np.minimum(xy + 0.5, np.array(shape_yx[::-1]) - 0.5 - xy).min(axis=1)
