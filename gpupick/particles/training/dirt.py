"""Made-up ice blobs and edges, so that a model avoids dirt that its training images lacked."""

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import NEUTRAL_GREY

_DARKER_BY = (1.8, 6.0)  # than the average particle's darkest disc
_BLOB_RADIUS_DIAMETERS = (0.35, 0.9)
_EDGE_RADIUS_DIAMETERS = (1.0, 8.0)
_EDGE_SHARE = 0.25


def with_dirt(
    windows: NDArray[np.uint8],
    average: NDArray[np.float64],
    diameter_px: float,
    rng: np.random.Generator,
) -> NDArray[np.uint8]:
    """Darken each of (n, 1, side, side) windows by an ellipse that covers or touches its centre."""
    count, side = len(windows), windows.shape[-1]
    y, x = ((np.indices((side, side)) - (side - 1) / 2) / diameter_px).astype(np.float32)

    def uniform(low: float, high: float) -> NDArray[np.float32]:
        return rng.uniform(low, high, (count, 1, 1)).astype(np.float32)

    particle_depth = max(
        NEUTRAL_GREY - average[np.hypot(x, y) < r].mean() for r in (0.25, 0.35, 0.45)
    )
    depth = np.float32(max(particle_depth, 0.5 * np.ptp(average) / 2)) * np.exp(
        uniform(*np.log(_DARKER_BY))
    )
    is_edge = uniform(0, 1) < _EDGE_SHARE
    radius = np.where(is_edge, uniform(*_EDGE_RADIUS_DIAMETERS), uniform(*_BLOB_RADIUS_DIAMETERS))
    offset = np.where(is_edge, radius + uniform(-0.7, 0.1), radius * uniform(0, 1) ** 2)
    turn = uniform(0, 2 * np.pi)
    along, across = x * np.cos(turn) + y * np.sin(turn), y * np.cos(turn) - x * np.sin(turn)
    beyond_rim = np.sqrt((along - offset) ** 2 + (across * uniform(0.8, 1.25)) ** 2) - radius
    thickness = np.clip(-beyond_rim / uniform(0.05, 0.35), 0, 1)
    fringe = uniform(0, 0.45) * np.clip(1 - np.abs(beyond_rim - 0.1) / uniform(0.1, 0.25), 0, 1)
    dirty = windows[:, 0] + depth * (fringe - thickness)
    return np.rint(dirty.clip(1, 255)).astype(np.uint8)[:, None]
