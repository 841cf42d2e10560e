"""A model of particles: a cascade's peaks, with probabilities for scores."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.preparation import Prepared
from gpupick.backends.protocol import SCORE_ONE, Backend, BackendArray
from gpupick.engine.cascade import unit_score
from gpupick.errors import UsageError
from gpupick.filaments.segments import Segmenting
from gpupick.formats import Picks
from gpupick.formats.verdict import Verdict
from gpupick.imaging.scale import to_stored_within
from gpupick.particles.masks import AUTO_MASKS, Masked, is_masked
from gpupick.particles.mixture import Adjustment, Mixture
from gpupick.particles.model import Found, Model, WorkingImage
from gpupick.particles.occupancy import NO_EVIDENCE, ReferenceSkew, Skew, skew_of
from gpupick.particles.probability import Calibration
from gpupick.particles.remarks import remark_on
from gpupick.particles.verdicts import verdict_on

_ODDS_IF_BAD = 0.1  # on a micrograph that shows no particles, only a clear one is picked


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ParticleModel(Model):
    """A model of format 1 has no `calibration`, so its scores only rank its picks.

    A model from version 0.2.0 or from the paper's learner has no `mixture`. It relies on the skew
    alone to reduce the picks in empty images.
    """

    calibration: Calibration | None
    usual_skew: ReferenceSkew | None
    mixture: Mixture | None = None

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

    def start_scan(self, backend: Backend, prepared: Prepared, stride: int) -> list[BackendArray]:
        peaks = replace(self.detector, stride=stride).start(backend, prepared.channels)
        if not self.usual_skew:
            return [peaks]
        return [peaks, backend.match_excess(prepared.blanked, self.detector.cascade)]

    def find_peaks(
        self, backend: Backend, images: Sequence[WorkingImage], stride: int, *scanned: NDArray[Any]
    ) -> list[Found]:
        peaks = replace(self.detector, stride=stride).read(scanned[0], len(images))
        skews = map(skew_of, scanned[1]) if self.usual_skew else [NO_EVIDENCE] * len(images)
        return [self._calibrated(backend, *one) for one in zip(images, peaks, skews, strict=True)]

    def _calibrated(self, backend: Backend, image: WorkingImage, peaks: Picks, skew: Skew) -> Found:
        """Return the unmasked peaks in stored pixels, with probabilities for scores."""
        working_px, masked = self.detector.diameter_px, image.masked
        if np.count_nonzero(on_junk := is_masked(masked.mask, peaks.xy)):
            peaks = peaks[~on_junk]
        verdict = None
        if calibration := self.calibration:
            distance = calibration.distances_diameters(peaks, working_px)
            steepness, factor, _ = adjustment = self._adjustment(
                masked, peaks.score, distance, skew
            )
            if self.mixture:
                verdict = verdict_on(backend, masked, adjustment, self.training["presence"])
                factor *= 1 if verdict in (Verdict.GOOD, Verdict.FILM) else _ODDS_IF_BAD
            score = calibration.steeper(steepness).probability(peaks.score, distance, factor)
        else:
            score = unit_score(peaks.score * SCORE_ONE)
        xy = to_stored_within(peaks.xy, image.diameter_px / working_px, *image.source.shape_yx)
        peaks = Picks(xy, score, peaks.angle_deg, peaks.columns)[(-score).argsort(kind="stable")]
        return Found(peaks, *remark_on(self, image, peaks, verdict))

    def _adjustment(
        self, masked: Masked, score: NDArray[np.float64], distance: NDArray[np.float64], skew: Skew
    ) -> Adjustment:
        calibration, usual = self.calibration, self.usual_skew
        if not (calibration and self.mixture):
            return Adjustment(factor=usual.occupancy(skew) if usual else 1.0)
        area = masked.n_unmasked / self.detector.diameter_px**2
        return self.mixture.adjustment(
            calibration.log_odds(score), calibration.clearance(distance), area, skew, usual
        )

    def _describe_threshold(self) -> str:
        return f"{super()._describe_threshold()}. Extract with a box of about {self.box_px} px"

    def _describe_yield(self) -> str:
        return f"{self.training['picks_per_micrograph']:.0f} picks"

    def _own_settings(self) -> dict[str, Any]:
        return {
            "calibration": self.calibration and asdict(self.calibration),
            "usual_skew": self.usual_skew and asdict(self.usual_skew),
        } | ({"mixture": asdict(self.mixture)} if self.mixture else {})
