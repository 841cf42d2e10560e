"""The handle on one image, whether it is a file, a page of a stack, or a NumPy or CuPy array."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.shrinking import on_host, row_blocks
from gpupick.errors import InputError, UsageError, positive
from gpupick.formats import ImageFile, Micrograph, open_image
from gpupick.formats.micrograph import FROM_CALL, FROM_HEADER, FROM_LIST, describe_scale

MicrographLike = Any  # a path, a listed `Micrograph`, or a 2-D NumPy or CuPy array


@dataclass(frozen=True, eq=False)
class Image:
    """An image whose header has been checked. `pixels` is an `ImageFile` or an array.

    `entry` names it. `pixel_size_from` says, for messages, what gave the pixel size.
    """

    entry: Micrograph
    pixels: Any
    pixel_size_angstrom: float | None = None
    pixel_size_from: str = FROM_HEADER

    @property
    def name(self) -> str:
        """The name used for its results."""
        return self.entry.name

    @property
    def title(self) -> str:
        """The name used in messages."""
        return self.entry.listed_name

    @property
    def is_array(self) -> bool:
        return not isinstance(self.pixels, ImageFile)

    @property
    def shape_yx(self) -> tuple[int, int]:
        return getattr(self.pixels, "shape_yx", None) or self.pixels.shape

    def row_blocks(self) -> Iterator[NDArray[Any]]:
        """Yield consecutive blocks of rows on the host, each valid only until the next."""
        pixels = self.pixels
        if isinstance(pixels, ImageFile):
            return pixels.row_blocks()
        return row_blocks(on_host(pixels))

    def diameter_px(self, diameter_angstrom: float) -> float:
        if self.pixel_size_angstrom is None:
            raise UsageError(
                f"{self.title}: its pixel size is unknown, so {diameter_angstrom:.4g} Å cannot be "
                "turned into pixels; give `pixel_size_angstrom`, or `diameter_px`"
            )
        return diameter_angstrom / self.pixel_size_angstrom

    def describe_scale(self, diameter_px: float) -> str:
        return describe_scale(self.pixel_size_angstrom, self.pixel_size_from, diameter_px)


def open_micrograph(
    micrograph: MicrographLike, pixel_size_angstrom: float | None = None, is_written: bool = False
) -> Image:
    """Check a micrograph's header. The pixel size is the given one, else the list's or header's.

    Waits for pending GPU writes to a CuPy array, unless `is_written` says there are none.
    """
    sizes = [(positive("the pixel size", pixel_size_angstrom), FROM_CALL)]
    if isinstance(micrograph, Micrograph):
        sizes.append((micrograph.pixel_size_angstrom, FROM_LIST))
        micrograph = micrograph.path
    if isinstance(micrograph, str | os.PathLike):
        name = str(micrograph)
        path = micrograph if isinstance(micrograph, Path) else Path(micrograph)
        pixels = open_image(path)
        sizes.append((pixels.pixel_size_angstrom, FROM_HEADER))
    else:
        name, path, pixels = "the array", Path("the array"), _checked_array(micrograph)
        if not is_written:
            wait_until_written([pixels])
    size, origin = next((pair for pair in sizes if pair[0] is not None), (None, ""))
    return Image(Micrograph(path, name, name), pixels, size, origin)


def _checked_array(array: Any) -> Any:
    if hasattr(array, "__cuda_array_interface__") and not _is_cupy(array):
        raise InputError(
            f"the array: is a {type(array).__name__} on a GPU; wrap it in cupy.asarray"
        )
    pixels = array if _is_cupy(array) else np.asarray(array)
    if len(pixels.shape) != 2 or 0 in pixels.shape or pixels.dtype.kind not in "fiu":
        raise InputError(
            f"the array: has shape {pixels.shape} and dtype {pixels.dtype}; give one 2-D image of "
            "real numbers, such as a movie's motion-corrected sum"
        )
    return pixels


def wait_until_written(micrographs: Iterable[Any]) -> None:
    """Synchronise, once each, the GPUs that hold any of these arrays.

    This waits for the whole GPU, because the stream that writes an array belongs to the caller's
    thread, and this may run on another.
    """
    for device in {one.device.id: one.device for one in micrographs if _is_cupy(one)}.values():
        device.use()
        device.synchronize()


def _is_cupy(array: Any) -> bool:
    return hasattr(getattr(array, "device", None), "synchronize")
