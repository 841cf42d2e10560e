"""The images that Haar features read. They rotate and mirror with the section.

Only + - * / and square roots are used, pixel by pixel in a fixed order, so that neither the
processor nor the tiling can change a value.
"""

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import NEUTRAL_GREY
from gpupick.imaging.scale import to_bytes
from gpupick.sections.tiles import blurred, trimmed

N_OF_GREY, N_OF_SCORES = 6, 4
MARGIN_PX = 8
_GAIN = np.float32(2)


def of_grey(grey: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return (N_OF_GREY, h, w): the level, its slope, and its curvatures at two scales.

    Each side loses MARGIN_PX.
    """
    fine = blurred(grey.astype(np.float32))
    planes = [trimmed(grey, MARGIN_PX)]
    planes += _slope_and_curvatures(trimmed(fine, MARGIN_PX - 3), 1)
    planes += _slope_and_curvatures(blurred(fine, 2), 2)[1:]
    return np.stack(planes)


def of_scores(scores: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return (N_OF_SCORES, h, w), as `of_grey` does, without the two that add nothing here."""
    return of_grey(scores)[[0, 2, 3, 4]]


def _slope_and_curvatures(smooth: NDArray[np.float32], gap: int) -> list[NDArray[np.uint8]]:
    """Return the gradient's length and the Hessian's two eigenvalues. Each side loses `gap`."""
    before, middle, after = slice(None, -2 * gap), slice(gap, -gap), slice(2 * gap, None)
    across = smooth[:, after] - smooth[:, before]
    dx, dy = across[middle], smooth[after, middle] - smooth[before, middle]
    twice = 2 * smooth[middle, middle]
    dxx = smooth[middle, after] + smooth[middle, before] - twice
    dyy = smooth[after, middle] + smooth[before, middle] - twice
    dxy, difference = (across[after] - across[before]) / 2, dxx - dyy
    mean, split = dxx + dyy, np.sqrt(difference * difference + dxy * dxy)
    return [
        to_bytes(_GAIN * np.sqrt(dx * dx + dy * dy)),
        to_bytes(NEUTRAL_GREY + (mean + split)),
        to_bytes(NEUTRAL_GREY + (mean - split)),
    ]
