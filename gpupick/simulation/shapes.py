"""Built-in particles: Gaussian beads in a sphere one diameter across, with z as their axis."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

BEAD_SIGMA = 0.03  # in diameters, like every length here
_SHARPEST_SIGMA_PX = 0.6  # narrower beads would flicker with their sub-pixel position


def _lobes(*centres_and_radii: tuple[float, float, float, float]) -> NDArray[np.float64]:
    """Fill a union of spheres (x, y, z, radius) with an irregular lattice of beads."""
    lattice = np.mgrid[-0.5:0.5:15j, -0.5:0.5:15j, -0.5:0.5:15j].reshape(3, -1).T
    lattice += np.random.default_rng(0).normal(0, 0.015, lattice.shape)
    lobes = np.array(centres_and_radii)
    distance = np.linalg.norm(lattice[:, None] - lobes[:, :3], axis=2)
    return lattice[(distance < lobes[:, 3]).any(axis=1)]


def _globular() -> NDArray[np.float64]:
    return _lobes(
        (0, 0.04, -0.2, 0.3),
        (0.16, 0.1, 0.22, 0.24),
        (-0.27, 0.1, 0.1, 0.21),
        (0.06, -0.3, 0.06, 0.19),
    )


def _elongated() -> NDArray[np.float64]:
    return _lobes(
        (0, 0, -0.28, 0.21), (0, 0, -0.05, 0.16), (0.02, 0, 0.17, 0.15), (0.04, 0, 0.38, 0.14)
    )


def _hollow() -> NDArray[np.float64]:
    """Two concentric spheres, each covered evenly along a golden-angle spiral."""
    z = np.linspace(-1, 1, 200)
    turn = np.arange(len(z)) * np.pi * (3 - np.sqrt(5))
    ring_radius = np.sqrt(1 - z**2)
    sphere = np.c_[ring_radius * np.cos(turn), ring_radius * np.sin(turn), z]
    return np.r_[0.47 * sphere, -0.38 * sphere]


def _barrel() -> NDArray[np.float64]:
    """A tube with four ribs: a ring from the top, a striped rectangle from the side."""
    turn = np.linspace(0, 2 * np.pi, 28, endpoint=False)
    wall = [(0.3, z) for z in np.linspace(-0.36, 0.36, 12)]
    ribs = [(0.21, z) for z in (-0.36, -0.12, 0.12, 0.36)]
    return np.array([(r * np.cos(t), r * np.sin(t), z) for r, z in wall + ribs for t in turn])


SHAPES = {"globular": _globular, "elongated": _elongated, "hollow": _hollow, "barrel": _barrel}


@cache
def _beads_xyz(shape: str) -> NDArray[np.float64]:
    """Return (n, 3) bead centres about their centre of mass, which is the true position."""
    beads = SHAPES[shape]()
    beads -= beads.mean(axis=0)
    return beads * (0.5 - BEAD_SIGMA) / np.linalg.norm(beads, axis=1).max()


def project_shape(
    shape: str,
    rotation: NDArray[np.float64],
    diameter_px: float,
    box_px: int,
    shift_xy: tuple[float, float] = (0, 0),
) -> NDArray[np.float32]:
    """Return a (box_px, box_px) projection, centred `shift_xy` from pixel `box_px // 2`."""
    # einsum, unlike BLAS, adds in the same order on every machine, so a seed gives one image.
    xy = np.einsum("nk,jk->nj", _beads_xyz(shape), rotation[:2])
    xy = xy * diameter_px + shift_xy + box_px // 2
    sigma_px = max(BEAD_SIGMA * diameter_px, _SHARPEST_SIGMA_PX)
    offset = ((np.arange(box_px) - xy.T[:, :, None]) / sigma_px).astype(np.float32)
    # The cap keeps far tails out of the subnormal range, where arithmetic is very slow.
    along_x, along_y = np.exp(-0.5 * np.minimum(offset**2, 60)) * float(diameter_px / sigma_px)
    return np.einsum("ny,nx->yx", along_y, along_x)
