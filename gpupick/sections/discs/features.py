"""Grey-level histograms, their running sums and Hu's moments, over nested discs."""

import functools

import numba
import numpy as np
from numpy.typing import NDArray

from gpupick.compiling import compiled

RADII_PX = (5, 10, 15, 20, 25)
N_BINS, N_MOMENTS = 56, 7
PER_DISC = 2 * N_BINS + N_MOMENTS
N_FEATURES = len(RADII_PX) * PER_DISC
ONE = 1 << 13  # features are fixed point


def disc_features(grey: NDArray[np.uint8], xy: NDArray[np.intp]) -> NDArray[np.int16]:
    """Return (N_FEATURES, n) for (n, 2) pixels whose largest disc lies inside the image.

    Each disc gives its histogram, its CDF, and roots of its Hu moments, which even out their size.
    """
    reach = RADII_PX[-1]
    if ((xy < reach) | (xy >= np.array(grey.shape[::-1]) - reach)).any():
        raise ValueError(f"a point lies within {reach} px of the image's edge")
    features = np.empty((len(xy), len(RADII_PX), PER_DISC), np.int16)
    _fill(np.ascontiguousarray(grey), np.ascontiguousarray(xy, np.intp), *_rings(), features)
    return features.reshape(len(xy), N_FEATURES).T


@functools.cache
def _rings() -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the (n, 2) offsets in the largest disc, ring by ring, and where each disc ends."""
    offsets = np.argwhere(np.ones((2 * RADII_PX[-1] + 1,) * 2)) - RADII_PX[-1]
    ring = np.searchsorted(np.square(RADII_PX), (offsets**2).sum(axis=1))
    return offsets[np.argsort(ring, kind="stable")], np.cumsum(np.bincount(ring))[:-1]


@compiled
def _fill(
    grey: NDArray[np.uint8],
    xy: NDArray[np.intp],
    offsets_yx: NDArray[np.int64],
    ends: NDArray[np.int64],
    features: NDArray[np.int16],
) -> None:
    counts = np.empty(N_BINS, np.int64)
    for point in range(len(xy)):
        counts[:] = 0
        start = m00 = m10 = m01 = m20 = m11 = m02 = m30 = m21 = m12 = m03 = 0
        for disc, end in enumerate(ends):
            for i in range(start, end):
                y, x = offsets_yx[i, 0], offsets_yx[i, 1]
                level = numba.int64(grey[np.uint64(xy[point, 1] + y), np.uint64(xy[point, 0] + x)])
                counts[np.uint64(level * N_BINS >> 8)] += 1
                mass = level + 1  # so that a black disc has a centre too
                mx, my = mass * x, mass * y
                mxx, myy = mx * x, my * y
                m00, m10, m01, m11 = m00 + mass, m10 + mx, m01 + my, m11 + mx * y
                m20, m30, m21 = m20 + mxx, m30 + mxx * x, m21 + mxx * y
                m02, m12, m03 = m02 + myy, m12 + myy * x, m03 + myy * y
            out, running, per_count, start = features[point, disc], 0, ONE / end, end
            for i in range(N_BINS):
                running += counts[i]
                out[i], out[N_BINS + i] = counts[i] * per_count + 0.5, running * per_count + 0.5
            hu = _hu_moments(m00, (m10, m01), (m20, m11, m02), (m30, m21, m12, m03))
            for i in range(N_MOMENTS):
                root = abs(hu[i]) if i == 0 else np.sqrt(abs(hu[i]))
                root = np.sqrt(root) if i >= 4 else root
                out[2 * N_BINS + i] = np.sign(hu[i]) * min(np.rint(root * ONE), 32767)


@numba.njit(inline="always")
def _hu_moments(
    mass: int, first: tuple[int, ...], second: tuple[int, ...], third: tuple[int, ...]
) -> tuple[float, ...]:
    """Return Hu's invariants from raw moments of grey levels in 1..256, taken as 0..1.

    Lengths are divided by the square root of the mass, which is proportional to the radius, so the
    values do not grow with the disc.
    """
    x, y = first[0] / mass, first[1] / mass
    xx, xy, yy = second[0] / mass, second[1] / mass, second[2] / mass
    per_area = 256 / mass
    per_volume = per_area * np.sqrt(per_area)
    n20, n11, n02 = (xx - x * x) * per_area, (xy - x * y) * per_area, (yy - y * y) * per_area
    n30 = (third[0] / mass - 3 * x * xx + 2 * x * x * x) * per_volume
    n21 = (third[1] / mass - 2 * x * xy - y * xx + 2 * x * x * y) * per_volume
    n12 = (third[2] / mass - 2 * y * xy - x * yy + 2 * y * y * x) * per_volume
    n03 = (third[3] / mass - 3 * y * yy + 2 * y * y * y) * per_volume
    a, b, c, d, stretch = n30 + n12, n21 + n03, n30 - 3 * n12, 3 * n21 - n03, n20 - n02
    along, across = a * (a * a - 3 * b * b), b * (3 * a * a - b * b)
    return (
        n20 + n02,
        stretch * stretch + 4 * n11 * n11,
        c * c + d * d,
        a * a + b * b,
        c * along + d * across,
        stretch * (a * a - b * b) + 4 * n11 * a * b,
        d * along - c * across,
    )
