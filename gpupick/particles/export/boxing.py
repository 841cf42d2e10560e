"""Cutting particles out of a micrograph, with the conventions of RELION's extraction."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import UsageError

MIN_BOX_PX, MAX_BOX_PX = 8, 2048
BACKGROUND_SHARE = 0.75  # diameter of the background circle, as a share of the box
_BATCH_PIXELS = 1 << 19  # stays in the core's own cache


@dataclass(frozen=True)
class Boxing:
    """How to cut: a side in micrograph pixels, and the side to rescale it to.

    `background_px` is the diameter, in micrograph pixels, outside which a box has mean 0 and
    standard deviation 1. `invert` makes dark particles bright, as refinement expects them.
    """

    box_px: int
    output_px: int
    background_px: float
    invert: bool = True

    def __post_init__(self) -> None:
        for name, side_px in (("the box", self.box_px), ("the rescaled box", self.output_px)):
            if side_px % 2 or not MIN_BOX_PX <= side_px <= MAX_BOX_PX:
                raise UsageError(
                    f"{name} is {side_px} px; give an even side from {MIN_BOX_PX} to {MAX_BOX_PX}"
                )
        if self.output_px > self.box_px:
            raise UsageError(
                f"the box of {self.box_px} px would grow to {self.output_px}; rescale to less"
            )
        if not 0 < self.background_px <= self.box_px:
            raise UsageError(
                f"a diameter of {self.background_px:.4g} px does not fit the box of "
                f"{self.box_px} px; give a larger box"
            )

    def cut(self, image: NDArray[Any], xy: NDArray[np.int64]) -> NDArray[np.float32]:
        """Return the boxes whose pixel `output_px // 2` lies at each of (n, 2) points in the image.

        Edge pixels repeat outwards.
        """
        boxes = np.empty((len(xy), self.output_px**2), np.float32)
        (weights, planes, fit), sign = _background(self), -1 if self.invert else 1
        batch = max(1, _BATCH_PIXELS // self.box_px**2)
        whole = np.empty((batch, self.box_px, self.box_px), np.float32)
        for start in range(0, len(xy), batch):
            corners = xy[start : start + batch] - self.box_px // 2
            for box, (left, top) in zip(whole, corners.tolist(), strict=False):
                _copy_box(image, left, top, box)
            flat = _fourier_cropped(whole[: len(corners)], self.output_px).reshape(len(corners), -1)
            flat -= np.inner(flat, fit) @ planes
            spread = np.sqrt(np.square(flat) @ weights)[:, None]
            np.multiply(flat, sign / np.where(spread, spread, 1), boxes[start : start + batch])
        return boxes.reshape(-1, self.output_px, self.output_px)


def _copy_box(image: NDArray[Any], left: int, top: int, out: NDArray[np.float32]) -> None:
    """Copy a box, less one pixel's value, so that a large offset costs no float32 precision."""
    side_px = len(out)
    rows, columns = (_inside(*pair, side_px) for pair in zip((top, left), image.shape, strict=True))
    pixels = image[top + rows.start : top + rows.stop, left + columns.start : left + columns.stop]
    np.subtract(pixels, pixels[0, 0], out[rows, columns], dtype=np.float32)
    if pixels.shape != out.shape:
        out[rows, : columns.start] = out[rows, columns.start, None]
        out[rows, columns.stop :] = out[rows, columns.stop - 1, None]
        out[: rows.start], out[rows.stop :] = out[rows.start], out[rows.stop - 1]


def _inside(start: int, image_px: int, side_px: int) -> slice:
    return slice(max(-start, 0), min(image_px - start, side_px))


def _fourier_cropped(boxes: NDArray[np.float32], side_px: int) -> NDArray[np.float32]:
    """Only the columns that are kept go through the second transform."""
    from scipy import fft

    if side_px == boxes.shape[1]:
        return boxes
    half = side_px // 2
    kept = fft.fft(fft.rfft(boxes)[..., : half + 1], axis=1)[:, np.r_[: half + 1, 1 - half : 0]]
    return fft.irfft2(kept, (side_px, side_px))


@functools.lru_cache(maxsize=4)
def _background(boxing: Boxing) -> tuple[NDArray[np.float32], ...]:
    """Return the weights that average the background, a plane's (3, side²) terms, and their fit."""
    side_px = boxing.output_px
    y, x = np.indices((side_px, side_px), np.float64).reshape(2, -1) - side_px // 2
    outside = np.hypot(x, y) > boxing.background_px / 2 * side_px / boxing.box_px
    planes = np.stack([np.ones_like(x), x, y])
    parts = outside / outside.sum(), planes, np.linalg.pinv(planes * outside).T
    return tuple(np.ascontiguousarray(part, np.float32) for part in parts)
