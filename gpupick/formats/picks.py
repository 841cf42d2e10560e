"""Particle centres as gpupick holds them, whatever file they came from or go to."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True, eq=False)
class Picks:
    """The particles of one micrograph.

    `xy` is (n, 2): column and row in pixels of the image as stored, 0-based, with integers at
    pixel centres. `score` is (n,). `angle_deg` is (n,): the direction of the particle's axis,
    turning from +column towards +row, or NaN where there is none.
    """

    xy: NDArray[np.float64]
    score: NDArray[np.float64]
    angle_deg: NDArray[np.float64]

    @classmethod
    def at(cls, xy: ArrayLike) -> Self:
        """Return bare centres, with a score of 1 and no angle."""
        centres = np.asarray(xy, np.float64).reshape(-1, 2)
        return cls(centres, np.ones(len(centres)), np.full(len(centres), np.nan))

    def __len__(self) -> int:
        return len(self.xy)

    def __getitem__(self, rows: NDArray[Any] | slice) -> Self:
        return type(self)(self.xy[rows], self.score[rows], self.angle_deg[rows])


def flipped(picks: Picks, ny: int) -> Picks:
    """Return the picks as they lie on the image turned upside down."""
    xy = np.column_stack((picks.xy[:, 0], ny - 1 - picks.xy[:, 1]))
    return Picks(xy, picks.score, -picks.angle_deg % 360)
