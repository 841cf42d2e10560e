"""The scan and peaks steps: from prepared images to peaks. All lengths are working pixels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends import protocol
from gpupick.backends.frames import Frames, Orientations, frames_for
from gpupick.backends.protocol import SCORE_ONE, Backend, BackendArray, Cascade
from gpupick.engine.pooling import pooled_peaks
from gpupick.engine.suppression import suppress
from gpupick.formats import Picks

_PEAK_RADIUS_DIAMETERS = 0.15
_POOL_RADIUS_DIAMETERS = 0.35
_LATTICE_PX = 4  # a coarser one, or none, costs faint particles 0.01 to 0.03 of AP


@dataclass(frozen=True, eq=False)
class Detector:
    """A cascade and how to read it. Its peaks' scores are the classifier's log odds."""

    cascade: Cascade
    orientations: Orientations
    diameter_px: float
    suppression_px: float = 0.0
    by_components: bool = False  # the paper's picks, in place of local maxima
    stride: int = 1  # scans every so many windows along each axis; no part of a model file
    on_candidates: bool = False  # the trees run only on `candidates`, not on every window

    def detect(self, backend: Backend, images: NDArray[np.uint8]) -> list[Picks]:
        """Return the peaks of each of (n, channels, h, w) images, by falling score."""
        if not self.on_candidates:
            return self.peaks(backend, self.scan(backend, images))
        return [self.pooled(found) for found in self.candidates(backend, images)]

    def candidates(self, backend: Backend, images: NDArray[np.uint8]) -> list[NDArray[np.int32]]:
        """Return each image's table of the candidates that pass, in every orientation.

        They are the matched filter's local maxima, and a lattice for particles that it misplaces.
        """
        frames = self._frames(images, _LATTICE_PX * self.stride)
        table = backend.candidates(backend.tables(images, frames), frames, self.cascade)
        return _by_image(table, len(images))

    def pooled(self, candidates: NDArray[np.int32]) -> Picks:
        """Return the peaks among one image's candidates, by falling score."""
        peak_px = _PEAK_RADIUS_DIAMETERS * self.diameter_px
        pool_px, apart_px = _POOL_RADIUS_DIAMETERS * self.diameter_px, float(self.suppression_px)
        return Picks(*pooled_peaks(candidates, peak_px, pool_px, apart_px, self.step_deg))

    def scan(self, backend: Backend, images: NDArray[np.uint8]) -> BackendArray:
        """Return the hits of all the windows of (n, channels, h, w) images, candidates or not."""
        frames = self._frames(images, self.stride)
        return backend.scan(backend.tables(images, frames), frames, self.cascade)

    def peaks(self, backend: Backend, hits: BackendArray) -> list[Picks]:
        """Return each image's peaks, by falling score."""
        if self.by_components:
            floor, maps = int(self.cascade.stages.floor[-1]), backend.to_host(hits)
            found = [component_peaks(one, floor, self.step_deg, self.stride) for one in maps]
        else:
            radius_px = max(_PEAK_RADIUS_DIAMETERS * self.diameter_px, 1.5 * self.stride)
            tables = _by_image(backend.peaks(hits, radius_px), hits.shape[0])
            found = [_centroids(table, self.step_deg) for table in tables]
        return [suppress(peaks, self.suppression_px) for peaks in found]

    @property
    def step_deg(self) -> float:
        """A round particle has no angle."""
        return self.orientations.step_deg if self.orientations.count > 1 else np.nan

    def _frames(self, images: NDArray[np.uint8], stride: int) -> Frames:
        return frames_for(images.shape[2:], self.cascade.window_px, self.orientations, stride)


def _by_image(table: NDArray[Any], n_images: int) -> list[NDArray[Any]]:
    if n_images == 1:
        return [table]
    return np.split(table, np.searchsorted(table[:, protocol.IMAGE], np.arange(1, n_images)))


def _centroids(table: NDArray[np.int64], step_deg: float) -> Picks:
    moments = table[:, [protocol.MOMENT_X, protocol.MOMENT_Y]]
    xy = table[:, [protocol.X, protocol.Y]] + moments / table[:, [protocol.MASS]]
    hit = table[:, protocol.HIT]
    angle_deg = protocol.hit_orientation(hit) * np.float64(step_deg)
    return Picks(xy, protocol.hit_score(hit) / SCORE_ONE, angle_deg)


def component_peaks(hits: NDArray[np.uint32], floor: int, step_deg: float, stride: int) -> Picks:
    """Return the paper's peaks: the mean of each connected group in an (h, w) map of hits.

    Hits up to `stride` pixels apart along both axes are connected. A peak has the angle of its
    best window. Few votes give few distinct scores, and clear particles win them all, so the
    score is the fourth root of how far all its windows together exceed the last stage's `floor`.
    """
    from scipy import ndimage

    passed = hits > 0
    grown = ndimage.maximum_filter(passed, stride) if stride > 1 else passed
    numbers, count = ndimage.label(grown, np.ones((3, 3)))
    y, x = np.nonzero(passed)
    component = numbers[y, x] - 1
    lead = protocol.hit_score(hits[y, x]) - floor + 1
    size, sum_x, sum_y, mass = (np.bincount(component, w, count) for w in (None, x, y, lead))
    best = np.zeros(count, np.uint32)
    np.maximum.at(best, component, hits[y, x])
    score = np.sqrt(np.sqrt(mass * stride**2 / SCORE_ONE))
    xy = np.stack([sum_x, sum_y], axis=1) / size[:, None]
    return Picks(xy, score, protocol.hit_orientation(best) * np.float64(step_deg))
