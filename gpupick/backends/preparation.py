"""What `Backend.prepare` takes and returns. `reference.preparing` is its specification.

Pixels first become integer levels, whose sums do not depend on their order. Floats are used only
for + - * / on single values. Every processor therefore prepares the same image.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpupick.backends.median import SD_PER_MEDIAN_DEVIATION
from gpupick.backends.network import ACTIVATION_ONE, Network

# The flags of a cell, a square of half a diameter. Nothing is picked where any is set.
PADDING, THICK, FILM, CONTAMINANT, COVERED, NOT_FINITE = (1 << bit for bit in range(6))
# These would bias the background, so they are left out of its fit and set to neutral grey.
BLANK = PADDING | THICK | FILM

GREY_LEVELS_PER_SD = 20.0
GREY_LEVELS_PER_MEDIAN = np.float32(GREY_LEVELS_PER_SD / SD_PER_MEDIAN_DEVIATION)
LEAST_MAGNITUDE = np.float32(1e-30)  # a fainter image counts as constant
LINE_SHIFT = 5  # low bits dropped from each level, so that a row's or column's sum fits 32 bits

FEATURE_CHANNELS = 6  # of the junk network's input, on blocks of half a cell
FEATURE_SCALE = np.float32(4 * ACTIVATION_ONE)
RELIEF_REACH_BLOCKS = 3
MEDIAN_SAMPLES = 2000
PADDING_RATIO = 10  # padding has this many times less spread, or less variation along one axis

TERM_BITS = 10  # fraction bits of the quadratic surface's terms
QUADRATIC_TERMS = ((0, 0), (0, 1), (1, 0), (1, 1), (0, 2), (2, 0))  # degrees in y and in x
QUADRATIC_PASSES = 3
BLUR_TAPS = np.convolve(np.convolve([1] * 7, [1] * 7), [1] * 7)  # about two diameters wide
_SCALE_SAMPLES = 30_000


class JunkRule(NamedTuple):
    """A cell gets the `flag` if the network's `output` exceeds `least` there."""

    output: int
    least: int
    flag: int


@dataclass(frozen=True)
class Preparation:
    """`cell_px` is even. Without a `network`, only padding is masked."""

    cell_px: int
    bright: bool = False
    finds_padding: bool = True
    network: Network | None = None
    rules: tuple[JunkRule, ...] = ()

    @property
    def top_level(self) -> int:
        """The level of the largest pixel, which leaves room for a cell's sums in 32 bits."""
        return (1 << 28) // max(self.cell_px**2, 128)

    @property
    def signed_top(self) -> np.float32:
        """`top_level`, with the sign that makes particles dark."""
        return np.float32(-self.top_level if self.bright else self.top_level)

    def cells_shape(self, shape_yx: tuple[int, ...]) -> tuple[int, int]:
        """Pixels that are left over belong to the last row or column of cells."""
        return shape_yx[0] // self.cell_px, shape_yx[1] // self.cell_px


@dataclass(frozen=True, eq=False)
class Prepared:
    """A backend's uint8 arrays for n images.

    `channels` is (n, 1, h, w), with dark particles. `blanked` is the same with flagged cells set
    to neutral grey. `cells` is (n, rows, columns) flags.
    """

    channels: Any
    blanked: Any
    cells: Any


def cell_px_for(diameter_px: float, shape_yx: tuple[int, ...]) -> int:
    """Return an even side of about half a diameter, since the junk network halves the cells."""
    return max(2, min(round(diameter_px / 2), *shape_yx) // 2 * 2)


def scale_stride(shape_yx: tuple[int, ...]) -> int:
    """Return the stride at which pixels are sampled to estimate an image's median deviation."""
    return max(1, math.isqrt(math.prod(shape_yx) // _SCALE_SAMPLES))
