"""The geometry of rotated images, in fixed point so that all backends sample the same points."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

FRACTION_BITS = 16
ONE_PIXEL = 1 << FRACTION_BITS
NEUTRAL_GREY = 128  # what lies outside an image
MAX_SIDE_PX = 8192  # positions in a rotated frame then fit 32 bits


@dataclass(frozen=True)
class Orientations:
    """Evenly spaced angles over one, two or four quarter turns.

    Each angle of the first quarter needs a frame of its own. The other quarters reuse those
    frames and rotate the features. Orientation number k lies at k * step_deg.
    """

    per_quarter: int = 1
    quarters: int = 1

    @property
    def count(self) -> int:
        return self.per_quarter * self.quarters

    @property
    def step_deg(self) -> float:
        return 90 / self.per_quarter


@dataclass(frozen=True, eq=False)
class Frames:
    """Rotated grids of window positions, each of which covers the image.

    `placement` is (per_quarter, 4), as `placements` gives it, for each frame's first pixel.
    Only every `stride`th row and column of a grid is scanned.
    """

    image_shape: tuple[int, int]
    window_px: int
    orientations: Orientations
    grid_shape: tuple[int, int]
    placement: NDArray[np.int32]
    stride: int

    @property
    def table_shape(self) -> tuple[int, int]:
        return self.grid_shape[0] + self.window_px, self.grid_shape[1] + self.window_px


def placements(
    centre_xy: ArrayLike, angle_deg: ArrayLike, shape_yx: tuple[int, int]
) -> NDArray[np.int32]:
    """Return (n, 4) x, y, cos, sin for rotated patches of one shape about (n, 2) centres.

    A patch's pixel (u, v) shows the image at (x + u cos - v sin, y + u sin + v cos). The cosine
    and sine are even, so half steps are exact.
    """
    angle = np.radians(np.asarray(angle_deg, np.float64))
    half_cos = np.rint(np.cos(angle) * (ONE_PIXEL // 2))
    half_sin = np.rint(np.sin(angle) * (ONE_PIXEL // 2))
    x, y = np.rint(np.asarray(centre_xy, np.float64) * ONE_PIXEL).T
    across, down = shape_yx[1] - 1, shape_yx[0] - 1
    first_x = x - across * half_cos + down * half_sin
    first_y = y - across * half_sin - down * half_cos
    return np.stack([first_x, first_y, 2 * half_cos, 2 * half_sin], axis=-1).astype(np.int32)


@functools.lru_cache(maxsize=64)
def frames_for(
    image_shape: tuple[int, int], window_px: int, orientations: Orientations, stride: int = 1
) -> Frames:
    """Return the frames in which to scan an image."""
    height, width = image_shape
    angle_deg = np.arange(orientations.per_quarter) * orientations.step_deg
    cos, sin = np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg))
    # Padding by an even amount keeps the unrotated frame aligned with the image's pixels.
    rows = height + 2 * math.ceil((width * sin + height * cos - height).max() / 2 - 1e-6)
    columns = width + 2 * math.ceil((width * cos + height * sin - width).max() / 2 - 1e-6)
    centres = np.tile([(width - 1) / 2, (height - 1) / 2], (len(angle_deg), 1))
    placement = placements(centres, angle_deg, (rows + window_px - 1, columns + window_px - 1))
    return Frames(image_shape, window_px, orientations, (rows, columns), placement, stride)
