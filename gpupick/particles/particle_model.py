"""A model of particles: a cascade's peaks, with probabilities for scores."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

import numpy as np

from gpupick.backends.protocol import SCORE_ONE, Backend
from gpupick.engine.cascade import unit_score
from gpupick.errors import UsageError
from gpupick.filaments.segments import Segmenting
from gpupick.formats import Picks
from gpupick.imaging.scale import to_stored_within
from gpupick.particles.masks import AUTO_MASKS, Masked, is_masked
from gpupick.particles.model import Found, Model, WorkingImage
from gpupick.particles.occupancy import UsualSkew, skew_of
from gpupick.particles.probability import Calibration
from gpupick.particles.remarks import remark_on


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ParticleModel(Model):
    """A model of format 1 has no `calibration`, so its scores only rank its picks."""

    calibration: Calibration | None
    usual_skew: UsualSkew | None

    traces_filaments: ClassVar[bool] = False
    specimen: ClassVar[str] = "particles"
    picks_name: ClassVar[str] = "picks"
    usual_masks: ClassVar[tuple[str, ...]] = AUTO_MASKS

    @property
    def doubts(self) -> list[str]:
        advice = "This model is of gpupick 0.1.0, and picks noise in empty holes; train it again"
        return super().doubts + [advice] * (self.calibration is None)

    def check_picking(self, stride: int, segmenting: Segmenting) -> None:
        if segmenting != Segmenting():
            raise UsageError("a spacing and a least length are for models of filaments")
        if stride not in range(1, 1 + (most := int(self.detector.diameter_px // 2))):
            raise UsageError(f"the stride is {stride}; for this model give 1 to {most}")

    def find_peaks(
        self, backend: Backend, images: Sequence[WorkingImage], stride: int, batch_size: int
    ) -> list[Found]:
        detector, raw = replace(self.detector, stride=stride), []
        for start in range(0, len(images), batch_size):
            batch = [i.masked.prepared.channels[None] for i in images[start : start + batch_size]]
            raw += detector.detect(backend, np.concatenate(batch) if batch[1:] else batch[0])
        occupancies = [self._occupancy(image.masked) for image in images]
        peaks = list(map(self._probabilities, images, raw, occupancies))
        return [
            Found(own, remark_on(self, i.source, i.diameter_px, own, occupancy, i.masked.mask))
            for i, own, occupancy in zip(images, peaks, occupancies, strict=True)
        ]

    def _occupancy(self, masked: Masked) -> float:
        if not (self.calibration and self.usual_skew):
            return 1.0
        return self.usual_skew.occupancy(skew_of(masked.blanked(), self.detector.cascade))

    def _probabilities(self, image: WorkingImage, peaks: Picks, occupancy: float) -> Picks:
        """Return the unmasked peaks in stored pixels, with probabilities for scores."""
        working_px = self.detector.diameter_px
        if np.count_nonzero(on_junk := is_masked(image.masked.mask, peaks.xy)):
            peaks = peaks[~on_junk]
        if self.calibration is None:
            peaks = replace(peaks, score=unit_score(peaks.score * SCORE_ONE))
        else:
            peaks = self.calibration.apply(peaks, working_px, occupancy)
        xy = to_stored_within(peaks.xy, image.diameter_px / working_px, *image.source.shape_yx)
        return Picks(xy, peaks.score, peaks.angle_deg, peaks.columns)

    def _describe_threshold(self) -> str:
        return f"{super()._describe_threshold()}. Extract with a box of about {self.box_px} px"

    def _describe_yield(self) -> str:
        return f"{self.training['picks_per_micrograph']:.0f} picks"

    def _own_settings(self) -> dict[str, Any]:
        return {
            "calibration": self.calibration and asdict(self.calibration),
            "usual_skew": self.usual_skew and asdict(self.usual_skew),
        }
