"""Cutting particles out of a micrograph, with the conventions of RELION's extraction."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import UsageError

MIN_BOX_PX, MAX_BOX_PX = 8, 2048
BACKGROUND_SHARE = 0.75  # of the box is the diameter beyond which all is background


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

    def cut(self, image: NDArray[Any], x: int, y: int) -> NDArray[np.float32]:
        """Return the box whose pixel `output_px // 2` lies at x, y. Edge pixels repeat outwards."""
        offsets = np.arange(self.box_px) - self.box_px // 2
        rows = np.clip(y + offsets, 0, image.shape[0] - 1)
        columns = np.clip(x + offsets, 0, image.shape[1] - 1)
        box = _fourier_cropped(image[np.ix_(rows, columns)].astype(np.float64), self.output_px)
        outside, planes, fit = _background(self)
        box -= planes @ (fit @ box[outside])
        spread = box[outside].std() or 1.0
        return (box / (-spread if self.invert else spread)).astype(np.float32)


def _fourier_cropped(box: NDArray[np.float64], side_px: int) -> NDArray[np.float64]:
    from scipy import fft

    if side_px == len(box):
        return box
    half = side_px // 2
    kept = fft.rfft2(box)[np.r_[: half + 1, 1 - half : 0], : half + 1]
    return fft.irfft2(kept, (side_px, side_px))


@functools.lru_cache(maxsize=4)
def _background(
    boxing: Boxing,
) -> tuple[NDArray[np.bool_], NDArray[np.float64], NDArray[np.float64]]:
    """Return the background's mask, the (side, side, 3) terms of a plane, and what fits them."""
    side_px = boxing.output_px
    y, x = np.indices((side_px, side_px), np.float64) - side_px // 2
    outside = np.hypot(x, y) > boxing.background_px / 2 * side_px / boxing.box_px
    planes = np.stack([np.ones_like(x), x, y], axis=-1)
    return outside, planes, np.linalg.pinv(planes[outside]).astype(np.float64)
