"""The positions and orientations of the particles."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpupick.errors import UsageError

MAX_COVERAGE = 0.65  # random discs jam near 0.8, and sooner between walls
_MAX_PUSHES = 2000
_TILT_SPREAD_DEG = 6.0


def scatter_discs(
    diameter_px: NDArray[np.float64], shape_yx: tuple[int, int], rng: np.random.Generator
) -> NDArray[np.float64]:
    """Return (n, 2) x, y centres of discs that lie wholly in the image and do not overlap."""
    from scipy.spatial import cKDTree

    radius = diameter_px / 2
    low = radius[:, None]
    high = np.array(shape_yx[::-1]) - 1 - low
    coverage = np.pi * np.sum(radius**2) / np.prod(shape_yx)
    if coverage <= MAX_COVERAGE and (low <= high).all():
        xy = rng.uniform(low, high)
        # Pushing overlapping discs apart packs them more densely than rejection sampling can.
        for _ in range(_MAX_PUSHES):
            a, b = cKDTree(xy).query_pairs(diameter_px.max(initial=0), output_type="ndarray").T
            apart = xy[a] - xy[b]
            overlap = radius[a] + radius[b] - np.hypot(*apart.T)
            a, b, apart, overlap = (column[overlap > 0] for column in (a, b, apart, overlap))
            if len(a) == 0:
                return xy
            heading = np.arctan2(apart[:, 1], apart[:, 0]) + rng.normal(0, 0.1, len(a))
            length = 0.6 * overlap + 0.02 * radius.min()
            push = length[:, None] * np.c_[np.cos(heading), np.sin(heading)]
            np.add.at(xy, a, push)
            np.add.at(xy, b, -push)
            xy = xy.clip(low, high)
    raise UsageError(
        f"{len(radius)} particles and contaminants, covering {coverage:.0%} of the image, do not"
        f" fit without overlap (at most {MAX_COVERAGE:.0%}); ask for fewer or for a larger image"
    )


def draw_tilts_deg(
    count: int, top_view_share: float | None, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Return angles between the particle's axis and the beam: 90 is a side view."""
    if top_view_share is None:
        return np.degrees(np.arccos(rng.uniform(-1, 1, count)))
    wobble = rng.normal(0, _TILT_SPREAD_DEG, count)
    return np.where(rng.random(count) < top_view_share, wobble % 180, 90 + wobble)


def view_rotations(
    angle_deg: ArrayLike, tilt_deg: ArrayLike, spin_deg: ArrayLike
) -> NDArray[np.float64]:
    """Return (n, 3, 3) rotations from the particle's x, y, z to column, row, beam.

    The particle spins about its z axis, which then tilts from the beam towards `angle_deg`.
    """
    from scipy.spatial.transform import Rotation

    angles = np.column_stack(np.broadcast_arrays(angle_deg, tilt_deg, spin_deg))
    if len(angles) == 0:  # SciPy before 1.15 refuses an empty stack
        return np.zeros((0, 3, 3))
    return Rotation.from_euler("ZYZ", angles, degrees=True).as_matrix()
