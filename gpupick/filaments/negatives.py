"""Synthetic negative windows, so that a model rejects junk that its training images lacked."""

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import NEUTRAL_GREY
from gpupick.backends.preparation import GREY_LEVELS_PER_SD

_STRENGTH = (1.0, 8.0)  # relative to the filament's own contrast
_BEADS = 5
_LEVEL_SHIFT = 0.4 * GREY_LEVELS_PER_SD
# Strength of the clutter, relative to the ice's own texture at this scale.
_CLUTTER, _CLUTTER_SIGMA_PX = (3.0, 8.0), 1.5


def as_window(values: NDArray[np.floating]) -> NDArray[np.uint8]:
    """Convert values centred on 0 to grey levels."""
    return np.rint(values + NEUTRAL_GREY).clip(1, 255).astype(np.uint8)


def on_uneven_ice(windows: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
    """Shift the windows' mean grey level, as happens beside carbon and thick ice."""
    shift = rng.laplace(0, _LEVEL_SHIFT, (len(windows), 1, 1, 1)).astype(np.float32)
    return as_window(windows + (shift - NEUTRAL_GREY))


def ends(
    filaments: NDArray[np.uint8], ice: NDArray[np.uint8], rng: np.random.Generator
) -> NDArray[np.uint8]:
    """Return (n, 1, side, side) windows in which the filament stops short of the centre."""
    count, side = len(filaments), filaments.shape[-1]
    reached = np.arange(side) < rng.uniform(0.2, 0.45, (count, 1, 1, 1)) * side
    return np.where(reached, filaments, ice[rng.integers(len(ice), size=count)])


def in_clutter(
    filaments: NDArray[np.uint8], ice: NDArray[np.uint8], rng: np.random.Generator
) -> NDArray[np.uint8]:
    """Bury filaments in a texture far coarser than their ice, in which lines arise by chance."""
    from scipy import ndimage

    grey, count = np.float32(NEUTRAL_GREY), len(filaments)
    texture = ndimage.gaussian_filter(ice[:count] - grey, _CLUTTER_SIGMA_PX, axes=(2, 3))
    return as_window(filaments - grey + rng.uniform(*_CLUTTER, (count, 1, 1, 1)) * texture)


def contaminants(
    ice: NDArray[np.uint8], average: NDArray[np.float32], width_px: float, rng: np.random.Generator
) -> NDArray[np.uint8]:
    """Add edges, blobs and rows of blobs to windows of ice. `average` is the mean filament."""
    side = ice.shape[-1]
    y, x = ((np.indices((side, side)) - (side - 1) / 2) / width_px).astype(np.float32)
    contrast = np.float32(np.ptp(average.mean(axis=1)) * 0.7)

    def uniform(count: int, low: float, high: float) -> NDArray[np.float32]:
        return rng.uniform(low, high, (count, 1, 1)).astype(np.float32)

    def solid(beyond_rim: NDArray[np.float32], hollow: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return a dark body with a bright fringe. Defocus darkens its rim more than its inside."""
        count = len(beyond_rim)
        depth = beyond_rim / uniform(count, 0.1, 0.4)
        body = np.clip(0.5 - depth, 0, 1) * (1 - hollow * np.clip(-depth / 2 - 0.3, 0, 1))
        return uniform(count, 0, 0.8) * np.maximum(1 - np.abs(depth - 1), 0) - body

    n = len(ice) // 3
    bend = uniform(n, -0.04, 0.04) * x * x + uniform(n, -0.1, 0.1) * x
    edges = solid(y + bend - uniform(n, -0.8, 0.8), uniform(n, 0, 0.9))
    radius = uniform(n, 0.4, 2.5)
    centre_x, centre_y = uniform(n, -2.5, 2.5), radius * uniform(n, 0, 1.1)
    blobs = solid(np.hypot(x - centre_x, y - centre_y) - radius, uniform(n, 0, 0.9))
    radius = uniform(n, 0.3, 1.3)
    pitch, row_y = 2 * radius + uniform(n, 0.1, 1.2), radius * uniform(n, 0, 1) ** 2
    first = uniform(n, -0.5, 0.5) - _BEADS // 2
    rims = [
        np.hypot(x - (first + k) * pitch, y - row_y - uniform(n, -0.3, 0.3))
        - radius * uniform(n, 0.8, 1.2)
        for k in range(_BEADS)
    ]
    rows = solid(np.min(rims, axis=0), uniform(n, 0, 0.9))
    patterns = np.concatenate([edges, blobs, rows])
    strength = contrast * np.exp(uniform(3 * n, *np.log(_STRENGTH)))
    return as_window(ice[: 3 * n] - np.float32(NEUTRAL_GREY) + (strength * patterns)[:, None])
