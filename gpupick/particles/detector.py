"""Finds particles in prepared images. All lengths here are working pixels."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpupick.backends import protocol
from gpupick.backends.frames import Orientations, frames_for
from gpupick.backends.protocol import SCORE_ONE, Backend, BackendArray, Cascade
from gpupick.engine.suppression import suppress
from gpupick.formats import Picks
from gpupick.imaging.prepare import Prepared
from gpupick.imaging.scale import border_distance_px
from gpupick.particles.components import component_picks

_PEAK_RADIUS_DIAMETERS = 0.15
_CONVINCING_LEAD = 2.0 * SCORE_ONE  # noise seldom lifts its median pick this far over the threshold
_EXCESS_SD = 4.5  # of picks over decoys, at any score
_FEW_PICKS = 6  # times as many picks as decoys is proof too
_EDGE_LEAD_SHARE = 0.0625
_BOX_SIDES = np.array([(1, 0), (-1, 0), (0, 1), (0, -1)])
_DECOY_MARGIN = 0.5 * SCORE_ONE


@dataclass(frozen=True, eq=False)
class Detector:
    """A cascade and how to read it. `threshold` and the picks' scores are fixed-point log odds."""

    cascade: Cascade
    orientations: Orientations
    diameter_px: float
    suppression_px: float = 0.0
    threshold: float = 0.0
    by_components: bool = False  # the paper's picks, in place of peaks
    stride: int = 1  # scans every so many windows along each axis; no part of a model file

    def scan(self, backend: Backend, images: NDArray[np.uint8]) -> BackendArray:
        """Return the hits in (n, channels, h, w) images."""
        window_px = self.cascade.window_px
        frames = frames_for(images.shape[2:], window_px, self.orientations, self.stride)
        return backend.scan(backend.tables(images, frames), frames, self.cascade)

    def peaks(self, backend: Backend, hits: BackendArray) -> list[Picks]:
        """Return each image's peaks, by falling score."""
        step_deg = self.orientations.step_deg if self.orientations.count > 1 else np.nan
        if self.by_components:
            floor, maps = int(self.cascade.stages.floor[-1]), backend.to_host(hits)
            found = (component_picks(one, floor, step_deg, self.stride) for one in maps)
            return [suppress(picks, self.suppression_px) for picks in found]
        radius_px = max(_PEAK_RADIUS_DIAMETERS * self.diameter_px, 1.5 * self.stride)
        table = backend.peaks(hits, radius_px)
        moments = table[:, [protocol.MOMENT_X, protocol.MOMENT_Y]]
        xy = table[:, [protocol.X, protocol.Y]] + moments / table[:, [protocol.MASS]]
        hit = table[:, protocol.HIT]
        score = protocol.hit_score(hit).astype(np.float64)
        picks = Picks(xy, score, protocol.hit_orientation(hit) * np.float64(step_deg))
        ends = np.searchsorted(table[:, protocol.IMAGE], np.arange(hits.shape[0] + 1))
        return [suppress(picks[a:b], self.suppression_px) for a, b in itertools.pairwise(ends)]

    def detect(self, backend: Backend, batch: Sequence[Prepared]) -> list[Picks]:
        """Return every peak off the junk, in images of one shape."""
        images = np.stack([prepared.channels for prepared in batch])
        found = self.peaks(backend, self.scan(backend, images))
        found = [picks[~p.on_junk(picks.xy)] for picks, p in zip(found, batch, strict=True)]
        if self.by_components:  # the paper takes none of the steps below
            return found
        doubtful = [i for i, picks in enumerate(found) if not self._convincing(picks)]
        if doubtful:
            decoys = self.peaks(backend, self.scan(backend, inverted(images[doubtful])))
            for i, decoy in zip(doubtful, decoys, strict=True):
                found[i] = self._discounted(found[i], decoy)
        return [self._edge_last(*pair) for pair in zip(found, batch, strict=True)]

    def _edge_last(self, picks: Picks, prepared: Prepared) -> Picks:
        """Rank just above the threshold the picks whose box would meet junk or the edge."""
        lead = picks.score - self.threshold
        at_edge = border_distance_px(picks.xy, prepared.shape_yx) < self.diameter_px
        if prepared.junk.any():
            around = picks.xy[:, None] + self.diameter_px * _BOX_SIDES
            at_edge |= prepared.on_junk(around.reshape(-1, 2)).reshape(-1, 4).any(axis=1)
        at_edge &= lead > 0
        picks = replace(picks, score=picks.score - at_edge * lead * (1 - _EDGE_LEAD_SHARE))
        return picks[np.argsort(-picks.score, kind="stable")]

    def _convincing(self, picks: Picks) -> bool:
        accepted = picks.score[picks.score >= self.threshold]
        return not len(accepted) or accepted[len(accepted) // 2] > self.threshold + _CONVINCING_LEAD

    def _discounted(self, picks: Picks, decoys: Picks) -> Picks:
        """Lower the scores of an image that gives no more picks than its own negative does.

        Noise of any spectrum looks the same either way up, and particles do not. Only picks that
        beat every decoy then stay above the threshold.
        """
        n_picks = np.arange(1, (picks.score >= self.threshold).sum() + 1)
        n_decoys = np.searchsorted(-decoys.score, -picks.score[: len(n_picks)], "right")
        outnumber = (n_picks - n_decoys) ** 2 > _EXCESS_SD**2 * (n_picks + n_decoys)
        if (outnumber & (n_picks > n_decoys)).any() or len(n_picks) >= _FEW_PICKS * (
            1 + n_decoys[-1]
        ):
            return picks
        drop = decoys.score[0] + _DECOY_MARGIN - self.threshold if len(decoys) else 0
        return replace(picks, score=picks.score - max(drop, 0))


def inverted(images: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Mirror grey levels about the neutral 128. Prepared images hold no 0."""
    return -images
