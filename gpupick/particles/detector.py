"""The scan and peaks steps: from prepared images to peaks. All lengths are working pixels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends import protocol
from gpupick.backends.frames import ONE_PIXEL, Frames, Orientations, frames_for
from gpupick.backends.protocol import (
    SCORE_ONE,
    Backend,
    BackendArray,
    Cascade,
    Pooling,
    by_image,
    to_host,
)
from gpupick.engine.suppression import suppress
from gpupick.formats import Picks

_PEAK_RADIUS_DIAMETERS = 0.15
_POOL_RADIUS_DIAMETERS = 0.35
# The backend drops every peak this near a better one. The host suppresses the rest greedily.
_SAME_PEAK_DIAMETERS = 0.15
_LATTICE_PX = 4  # a coarser one, or none, costs faint particles 0.01 to 0.03 of AP


@dataclass(frozen=True, eq=False)
class Detector:
    """A cascade and its peak-finding settings. Peak scores are the classifier's log odds."""

    cascade: Cascade
    orientations: Orientations
    diameter_px: float
    suppression_px: float = 0.0
    by_components: bool = False  # the paper's picks, in place of local maxima
    stride: int = 1  # scan every nth window along each axis; not saved in the model file
    on_candidates: bool = False  # the trees run only on `candidates`, not on every window

    def detect(self, backend: Backend, images: BackendArray) -> list[Picks]:
        """Return the peaks of each of (n, channels, h, w) images, by falling score."""
        return self.read(to_host(backend, self.start(backend, images)), len(images))

    def start(self, backend: Backend, images: BackendArray) -> BackendArray:
        """Do the backend's part of `detect`, without waiting for it."""
        if self.on_candidates:
            shape = len(images), images.shape[2], images.shape[3]
            return backend.pooled(self._candidates(backend, images), shape, self._pooling)
        hits = self.scan(backend, images)
        radius_px = max(_PEAK_RADIUS_DIAMETERS * self.diameter_px, 1.5 * self.stride)
        return hits if self.by_components else backend.peaks(hits, radius_px)

    def read(self, found: NDArray[Any], n_images: int) -> list[Picks]:
        """Return the peaks in what `start` gave, once it is on the host."""
        if self.on_candidates:
            peaks = [self.as_picks(table) for table in by_image(found, n_images)]
        elif self.by_components:
            floor = int(self.cascade.stages.floor[-1])
            peaks = [component_peaks(hits, floor, self.step_deg, self.stride) for hits in found]
        else:
            peaks = [_centroids(table, self.step_deg) for table in by_image(found, n_images)]
        return [suppress(own, self.suppression_px) for own in peaks]

    def candidates(self, backend: Backend, channels: BackendArray) -> NDArray[np.int32]:
        """Return the table of an image's candidates that pass, in every orientation.

        They are the matched filter's local maxima, and a lattice for particles that it misplaces.
        """
        return to_host(backend, self._candidates(backend, channels[None]))

    def pooled(
        self, backend: Backend, candidates: NDArray[np.int32], shape_yx: tuple[int, int]
    ) -> Picks:
        """Return the peaks among one image's candidates, by falling score."""
        found = backend.pooled(candidates, (1, *shape_yx), self._pooling)
        return self.read(to_host(backend, found), 1)[0]

    def as_picks(self, table: NDArray[np.int32]) -> Picks:
        angle_deg = table[:, protocol.ORIENTATION] * np.float64(self.step_deg)
        xy = table[:, protocol.CENTRE_X :] / ONE_PIXEL
        return Picks(xy, table[:, protocol.SCORE] / SCORE_ONE, angle_deg)

    def scan(self, backend: Backend, images: BackendArray) -> BackendArray:
        """Return the hits of all the windows of (n, channels, h, w) images, candidates or not."""
        frames = self._frames(images, self.stride)
        return backend.scan(backend.tables(images, frames), frames, self.cascade)

    @property
    def step_deg(self) -> float:
        """A round particle has no angle."""
        return self.orientations.step_deg if self.orientations.count > 1 else np.nan

    @property
    def _pooling(self) -> Pooling:
        size_px = self.diameter_px
        return Pooling(
            _PEAK_RADIUS_DIAMETERS * size_px,
            _POOL_RADIUS_DIAMETERS * size_px,
            _SAME_PEAK_DIAMETERS * size_px,
        )

    def _candidates(self, backend: Backend, images: BackendArray) -> BackendArray:
        frames = self._frames(images, _LATTICE_PX * self.stride)
        return backend.candidates(backend.tables(images, frames), frames, self.cascade)

    def _frames(self, images: BackendArray, stride: int) -> Frames:
        return frames_for(images.shape[2:], self.cascade.window_px, self.orientations, stride)


def _centroids(table: NDArray[np.int64], step_deg: float) -> Picks:
    moments = table[:, [protocol.MOMENT_X, protocol.MOMENT_Y]]
    xy = table[:, [protocol.X, protocol.Y]] + moments / table[:, [protocol.MASS]]
    hit = table[:, protocol.HIT]
    angle_deg = protocol.hit_orientation(hit) * np.float64(step_deg)
    return Picks(xy, protocol.hit_score(hit) / SCORE_ONE, angle_deg)


def component_peaks(hits: NDArray[np.uint32], floor: int, step_deg: float, stride: int) -> Picks:
    """Return the paper's peaks: the mean of each connected group in an (h, w) map of hits.

    Hits up to `stride` pixels apart along both axes are connected. A peak has the angle of its best
    window. A single window's score ranks poorly: a stage has few votes, and every clear particle
    wins them all. So a peak's score is the fourth root of the sum, over its windows, of their
    margins above the last stage's `floor`.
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
