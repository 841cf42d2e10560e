"""Synthetic ice blobs and edges, so that a model rejects contaminants that its images lacked."""

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import NEUTRAL_GREY

_BEYOND_PARTICLES_SD = 3.5  # a fainter contaminant would look like a dense particle
_DENSER_BY = 3.0  # ratio of the densest contaminant to the faintest
_BLOB_RADIUS_DIAMETERS = (0.35, 0.9)
_EDGE_RADIUS_DIAMETERS = (1.0, 8.0)
_EDGE_SHARE, _PARTICLE_LIKE_SHARE = 0.2, 0.25
_MEASURED_PARTICLES = 1000


def with_contaminants(
    windows: NDArray[np.uint8],
    particles: NDArray[np.uint8],
    diameter_px: float,
    rng: np.random.Generator,
) -> NDArray[np.uint8]:
    """Darken (n, 1, side, side) windows with contaminants denser than any of the particles."""
    count, side = len(windows), windows.shape[-1]
    y, x = ((np.indices((side, side)) - (side - 1) / 2) / diameter_px).astype(np.float32)
    ring = np.rint(np.hypot(x, y) * diameter_px).astype(np.int64)
    some = particles[:: len(particles) // _MEASURED_PARTICLES + 1, 0] - np.float32(NEUTRAL_GREY)
    profile = np.bincount(ring.ravel(), some.mean(axis=0).ravel()) / np.bincount(ring.ravel())
    profile = profile.astype(np.float32)

    def uniform(low: float, high: float) -> NDArray[np.float32]:
        return rng.uniform(low, high, (count, 1, 1)).astype(np.float32)

    def strength(pattern: NDArray[np.float32]) -> NDArray[np.float32]:
        """Draw random amplitudes for a pattern, well above its amplitude in the particles."""
        amounts = (some * pattern).sum(axis=(1, 2)) / max((pattern * pattern).sum(), 1e-9)
        # real contaminants may inflate the upper tail
        low, middle = np.quantile(amounts, (0.16, 0.5))
        least = max(middle, 0) + _BEYOND_PARTICLES_SD * (middle - low)
        return np.float32(least) * _DENSER_BY ** uniform(0, 1)

    angle, is_edge = uniform(0, 2 * np.pi), uniform(0, 1) < _EDGE_SHARE
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    radius = np.where(is_edge, uniform(*_EDGE_RADIUS_DIAMETERS), uniform(*_BLOB_RADIUS_DIAMETERS))
    offset = np.where(is_edge, radius + uniform(-0.7, 0.1), radius * uniform(0, 1))
    beyond_rim = np.sqrt((along - offset) ** 2 + (across * uniform(0.8, 1.25)) ** 2) - radius
    thickness = np.clip(-beyond_rim / uniform(0.05, 0.35), 0, 1)
    fringe = uniform(0, 0.6) * np.clip(1 - np.abs(beyond_rim - 0.1) / uniform(0.1, 0.25), 0, 1)
    ellipse = (fringe - thickness) * strength(-(np.hypot(x, y) < 0.35).astype(np.float32))
    # Some are denser copies of the mean particle, of about its size, which have real CTF fringes.
    distance_px = np.hypot(along - uniform(0, 0.5), across) * diameter_px / uniform(0.8, 1.3)
    denser = profile[np.minimum(distance_px + 0.5, side // 2).astype(np.int64)]
    denser *= strength(profile[ring])
    contaminated = windows[:, 0] + np.where(uniform(0, 1) < _PARTICLE_LIKE_SHARE, denser, ellipse)
    return np.rint(contaminated.clip(1, 255)).astype(np.uint8)[:, None]
