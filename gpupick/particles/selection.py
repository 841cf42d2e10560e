"""The select step: which peaks become picks. It changes no score."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from gpupick.compiling import compiled
from gpupick.engine.suppression import suppress
from gpupick.errors import UsageError
from gpupick.filaments.segments import Segmenting
from gpupick.formats import Picks
from gpupick.formats.filaments import are_filaments
from gpupick.imaging.scale import border_distance_px

BORDER_DIAMETERS = 0.5  # nearer the edge, a particle is cut off


@dataclass(frozen=True)
class Selection:
    threshold: float
    border_diameters: float = BORDER_DIAMETERS
    min_distance_diameters: float = 0.0
    segmenting: Segmenting = field(default_factory=Segmenting)  # for the axes of filaments

    def __post_init__(self) -> None:
        if not 0 <= self.threshold <= 1:
            raise UsageError(f"the threshold must lie in 0..1, not {self.threshold}")

    def apply(self, peaks: Picks, shape_yx: tuple[int, int], diameter_px: float) -> Picks:
        rows, is_ranked = self._accepted(peaks, shape_yx, diameter_px)
        if are_filaments(peaks):
            return self.segmenting.apply(peaks[rows], diameter_px)
        if is_ranked and not self.min_distance_diameters:
            return peaks[rows]
        return suppress(peaks[rows], self.min_distance_diameters * diameter_px)

    def n_accepted(self, peaks: Picks, shape_yx: tuple[int, int], diameter_px: float) -> int:
        """Count the peaks that pass the threshold and the border."""
        return len(self._accepted(peaks, shape_yx, diameter_px)[0])

    def _accepted(
        self, peaks: Picks, shape_yx: tuple[int, int], diameter_px: float
    ) -> tuple[NDArray[np.int64], bool]:
        distance_px = border_distance_px(peaks.xy, shape_yx)
        limits = float(self.threshold), float(self.border_diameters * diameter_px)
        return _passing_rows(np.ascontiguousarray(peaks.score, np.float64), distance_px, *limits)


@compiled
def _passing_rows(
    score: NDArray[np.float64], distance_px: NDArray[np.float64], threshold: float, border_px: float
) -> tuple[NDArray[np.int64], bool]:
    """Return the rows that pass, and whether they are already sorted by falling score."""
    rows, count, is_ranked = np.empty(len(score), np.int64), 0, True
    for i in range(len(score)):
        if score[i] >= threshold and distance_px[i] >= border_px:
            is_ranked = is_ranked and (count == 0 or score[i] <= score[rows[count - 1]])
            rows[count], count = i, count + 1
    return rows[:count], is_ranked
