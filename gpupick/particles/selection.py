"""The select step: which peaks become picks. It changes no score."""

from dataclasses import dataclass, field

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
        inside = border_distance_px(peaks.xy, shape_yx) >= self.border_diameters * diameter_px
        accepted = peaks[inside & (peaks.score >= self.threshold)]
        if are_filaments(peaks):
            return self.segmenting.apply(accepted, diameter_px)
        return suppress(accepted, self.min_distance_diameters * diameter_px)
