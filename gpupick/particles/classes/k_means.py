"""Multi-reference alignment: k-means in which each tile may also rotate and shift.

It starts from one class and bisects the widest, since random starts end in a few large classes.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpupick.particles.classes.basis import BAND, fourier_bessel
from gpupick.particles.classes.tiles import spectra

ANY_ANGLE_DEG = np.arange(0, 360, 6.0)
NEAR_AXIS_DEG = np.add.outer([0, 180], [-6, -3, 0, 3, 6.0]).ravel()

_GROWING_ROUNDS = 10
# In each round a tile may stay, or take a step in one of four directions.
_STEPS_DIAMETERS = [1 / 16] * 13 + [1 / 32] * 3 + [1 / 64] * 2
_DIRECTIONS = np.array([0, 1, 1j, -1, -1j])
_MAX_SHIFT_DIAMETERS = 0.2
_BLOCK_TILES = 256


@dataclass(frozen=True, eq=False)
class Poses:
    """Each tile's class from 0, and where the class's centre and +x axis lie in the tile."""

    member_of: NDArray[np.intp]
    shift_diameters: NDArray[np.complex128]
    angle_deg: NDArray[np.float64]


def align_and_cluster(
    tiles: NDArray[np.float32],
    n_classes: int,
    angles_deg: NDArray[np.float64],
    rng: np.random.Generator,
) -> Poses:
    """Sort (n, side, side) tiles into at most `n_classes`, trying each at these angles."""
    basis, terms, n = fourier_bessel(), spectra(tiles, BAND), len(tiles)
    rotations = np.exp(1j * np.radians(angles_deg)[:, None] * basis.order).astype(np.complex64)
    member_of, shift = np.zeros(n, np.intp), np.zeros(n, complex)
    rotation = rng.integers(len(rotations), size=n)
    for i, step in enumerate(_STEPS_DIAMETERS):
        wanted = round(n_classes ** min(i / _GROWING_ROUNDS, 1))
        candidates = basis.expand(terms, shift, step * _DIRECTIONS)
        aligned = (candidates[:, 0] * rotations[rotation].conj()).view(np.float32)
        means, costs = _means_and_costs(aligned, _bisected(aligned, member_of, wanted))
        rotated = (means.view(np.complex64)[:, None] * rotations).view(np.float32)
        for rows in np.array_split(np.arange(n), -(-n // _BLOCK_TILES)):
            tried = shift[rows, None] + step * _DIRECTIONS
            fits = np.tensordot(candidates[rows].view(np.float32), rotated, (2, 2))
            fits[abs(tried) > _MAX_SHIFT_DIAMETERS] = -np.inf
            fits -= costs[rows, None, :, None]
            best = fits.reshape(len(rows), -1).argmax(axis=1)
            best_step, member_of[rows], rotation[rows] = np.unravel_index(best, fits.shape[1:])
            shift[rows] = tried[np.arange(len(rows)), best_step]
    direction = np.exp(1j * np.radians(angles_deg[rotation]))
    # A class may drift. Its centre is where its picks are on average.
    for k in np.unique(member_of):
        own = member_of == k
        shift[own] -= (shift[own] / direction[own]).mean() * direction[own]
    return Poses(member_of, shift, angles_deg[rotation])


def _bisected(
    points: NDArray[np.float32], member_of: NDArray[np.intp], wanted: int
) -> list[NDArray[np.intp]]:
    """Return each class's rows, after halving the widest along their principal axes."""
    groups = [np.flatnonzero(member_of == k) for k in np.unique(member_of)]
    for _ in range(wanted - len(groups)):
        rows = groups.pop(np.argmax([len(g) * points[g].var(axis=0).sum() for g in groups]))
        centred = points[rows] - points[rows].mean(axis=0)
        side = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1] > 0
        groups += [half for half in (rows[side], rows[~side]) if len(half)]
    return groups


def _means_and_costs(
    points: NDArray[np.float32], groups: list[NDArray[np.intp]]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the class means and (n, classes) costs. The nearest maximises point·mean − cost.

    A small class's mean is noisy, so it seems too far from other points and too near its own
    members. The costs correct both biases.
    """
    means = np.array([points[rows].mean(axis=0) for rows in groups])
    scatter = sum(len(rows) * points[rows].var(axis=0).sum() for rows in groups)
    variance = scatter / (len(points) - len(groups))
    costs = np.empty((len(points), len(groups)), np.float32)
    for k, (rows, mean) in enumerate(zip(groups, means, strict=True)):
        costs[:, k] = (mean @ mean - variance / len(rows)) / 2
        costs[rows, k] += variance / len(rows)
    return means, costs
