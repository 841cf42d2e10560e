"""What every image format offers, and the checks that they share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import InputError
from gpupick.formats.reading import MAX_IMAGE_PIXELS, MAX_IMAGE_SIDE_PX

KEPT_DTYPES = frozenset(map(np.dtype, ("i1", "u1", "i2", "u2", "f2", "f4")))


class ImageFile(ABC):
    """A 2-D image whose header has been checked. It holds no open file.

    If the file holds the bytes of `read()` as they are, `raw_start` says where they begin.
    """

    raw_start: int | None = None

    def __init__(
        self,
        path: Path,
        shape_yx: tuple[int, int],
        stored_dtype: np.dtype[Any],
        pixel_size_angstrom: float | None = None,
    ) -> None:
        ny, nx = shape_yx
        if min(ny, nx) < 1:
            raise InputError(f"{path}: its header gives {nx} x {ny} pixels; the file is damaged")
        if max(ny, nx) > MAX_IMAGE_SIDE_PX or ny * nx > MAX_IMAGE_PIXELS:
            raise InputError(
                f"{path}: is {nx} x {ny} pixels, past the limit of {MAX_IMAGE_SIDE_PX:,} a side "
                f"and {MAX_IMAGE_PIXELS:,} in all; bin or crop it first"
            )
        if stored_dtype.kind == "c":
            raise InputError(f"{path}: holds complex numbers; give the image, not its transform")
        native = stored_dtype.newbyteorder("=")
        self.path = path
        self.shape_yx = (ny, nx)
        self.dtype: np.dtype[Any] = native if native in KEPT_DTYPES else np.dtype(np.float32)
        # Programs that do not know the pixel size write 0 or 1.
        size = pixel_size_angstrom or 0.0
        self.pixel_size_angstrom = size if 0 < size < math.inf and size != 1 else None

    @abstractmethod
    def read(self) -> NDArray[Any]:
        """Return the (ny, nx) pixels in `dtype`, C-contiguous, with rows in the stored order."""

    def row_blocks(self) -> Iterator[NDArray[Any]]:
        """Yield consecutive (rows, nx) blocks of `read()`, each valid only until the next."""
        yield self.read()

    def mask_values(self, rows: NDArray[np.intp], columns: NDArray[np.intp]) -> NDArray[Any]:
        """Return the values at these ascending rows and columns, to be read as a mask."""
        return sampled(self.row_blocks(), rows, columns)

    def checked(self, decoded: NDArray[Any]) -> NDArray[Any]:
        """Return a library's pixels as `read` promises them."""
        if decoded.shape != self.shape_yx:
            raise InputError(f"{self.path}: changed while it was being read; run again")
        return np.ascontiguousarray(decoded, self.dtype)


def sampled(
    blocks: Iterable[NDArray[Any]], rows: NDArray[np.intp], columns: NDArray[np.intp]
) -> NDArray[Any]:
    parts, top = [], 0
    for block in blocks:
        parts.append(block[np.ix_(rows[(rows >= top) & (rows < top + len(block))] - top, columns)])
        top += len(block)
    return np.concatenate(parts)


def not_one_image(path: Path, n_frames: int) -> InputError:
    return InputError(
        f"{path}: holds {n_frames} frames, so it is a movie, stack or volume; "
        "give one image, such as the motion-corrected sum"
    )


def truncated(path: Path, found_bytes: int, expected_bytes: int) -> InputError:
    return InputError(
        f"{path}: is truncated, with {found_bytes:,} of {expected_bytes:,} bytes; "
        "copy it again, or wait until it is written"
    )


def luminance(rgb: NDArray[Any]) -> NDArray[np.float32]:
    """Return the (ny, nx) mean of the colours of (ny, nx, 3 or 4) pixels."""
    return rgb[..., :3].mean(axis=-1, dtype=np.float32)
