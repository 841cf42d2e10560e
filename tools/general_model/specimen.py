"""Lays particles and filaments out on a canvas, as their thickness in pixels."""

from dataclasses import dataclass, replace

import numba
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from tools.general_model.canvas import Canvas, Plane, add_points, log_uniform
from tools.general_model.shapes import ALL_KINDS, Kinds, Shape, random_shape

_TRIES = 12  # to place each particle
_PROBES = 40  # points of a particle that are tested for overlap


@dataclass(frozen=True, eq=False)
class Species:
    """`views` is (n, 2, 3): the projections that its copies are drawn from."""

    shape: Shape
    diameter_px: float
    views: NDArray[np.float32]

    @property
    def point_volume(self) -> float:
        return self.mass / len(self.shape.points)

    @property
    def mass(self) -> float:
        return self.shape.volume * self.diameter_px**3

    def projected(self, view: int) -> NDArray[np.float32]:
        return self.shape.points @ self.views[view].T * np.float32(self.diameter_px)


def random_species(rng: Generator, diameter_px: float, kinds: Kinds = ALL_KINDS) -> Species:
    # Fewer points give a grainier particle, as finer structure does.
    n_points = int(np.clip(log_uniform(rng, 3, 30) * diameter_px**2, 2 * _PROBES, 12_000))
    spin, turn = rng.uniform(0, 2 * np.pi, (2, 64))
    tilt = np.arccos(rng.uniform(-1, 1, 64))
    if rng.random() < 0.5:  # preferred orientation, with a few of the other views
        is_end_on = rng.random(64) < rng.choice([0, 0.1, 0.5, 0.85, 0.95])
        tilt = np.where(is_end_on, 0, np.pi / 2) + rng.normal(0, rng.uniform(0.05, 0.3), 64)
    shape = random_shape(rng, n_points, kinds)
    spread = shape.points.std(axis=0)
    if spread[2] > 2.2 * spread[:2].max():  # thin ice lays a long particle flat
        tilt = np.pi / 2 + rng.normal(0, rng.uniform(0.05, 0.4), 64)
    elif spread[2] < 0.6 * spread[:2].max() and rng.random() < 0.6:  # and a flat one too
        tilt = rng.normal(0, rng.uniform(0.02, 0.4), 64)
    views = Rotation.from_euler("zyz", np.c_[spin, tilt, turn]).as_matrix()[:, :2]
    return Species(shape, diameter_px, views.astype(np.float32))


def scatter(
    canvas: Canvas, species: Species, per_square_diameter: float, taken: NDArray[np.bool_]
) -> tuple[Plane, NDArray[np.float64]]:
    """Place copies clear of `taken`, which grows. Return the thickness, and x, y, diameter."""
    rng, shape, thickness = canvas.rng, species.shape, canvas.blank()
    count = rng.poisson(per_square_diameter * (canvas.side_px / species.diameter_px) ** 2)
    patchiness = np.float32(rng.choice([0, rng.uniform(0, 0.6)]))
    chance = 0.8 + patchiness * canvas.field(log_uniform(rng, 15, 50))
    size_spread = max(shape.size_spread, rng.choice([0, 0, 0.03, 0.08]))
    sizes = (species.diameter_px * rng.lognormal(0, size_spread, count)).astype(np.float32)
    lengths = np.where(rng.random(count) < rng.choice([0, 0.3]), shape.n_hull, len(shape.points))
    weights = species.point_volume * rng.lognormal(0, rng.uniform(0.03, 0.13), count)
    # Charged particles keep their distance.
    clearance = rng.uniform(1, 1.35) if rng.random() < 0.85 else rng.uniform(1.35, 2)
    overlap = rng.choice([0, 0.03, 0.1, 0.2])
    stickiness = rng.choice([0, 0, 0.3, 0.8])
    placed = _place(
        thickness, taken, chance, shape.points, species.views, sizes, lengths, weights,
        clearance, overlap, stickiness, rng,
    )  # fmt: skip
    return thickness, placed


@numba.njit(cache=True, fastmath=True)
def _place(
    thickness: Plane,
    taken: NDArray[np.bool_],
    chance: Plane,
    points: NDArray[np.float32],
    views: NDArray[np.float32],
    sizes: NDArray[np.float32],
    lengths: NDArray[np.int64],
    weights: NDArray[np.float64],
    clearance: float,
    overlap: float,
    stickiness: float,
    rng: Generator,
) -> NDArray[np.float64]:
    """Random sequential adsorption, in which a sticky particle lands beside an earlier one."""
    last, placed, n_placed = len(taken) - 1, np.empty((len(sizes), 3)), 0
    xy = np.empty((len(points), 2), np.float32)
    for i, size in enumerate(sizes):
        view = views[int(rng.random() * len(views))] * size
        for j in range(lengths[i]):
            for axis in range(2):
                a, b, c = view[axis, 0], view[axis, 1], view[axis, 2]
                xy[j, axis] = a * points[j, 0] + b * points[j, 1] + c * points[j, 2]
        for _ in range(_TRIES):
            x, y = rng.random() * last, rng.random() * last
            if n_placed and rng.random() < stickiness:
                other, angle = placed[int(rng.random() * n_placed)], rng.random() * 2 * np.pi
                reach = size * (0.6 + 0.55 * rng.random())
                x, y = other[0] + reach * np.cos(angle), other[1] + reach * np.sin(angle)
            if not (0 <= min(x, y) <= max(x, y) <= last) or rng.random() > chance[int(y), int(x)]:
                continue
            n_covered = _PROBES * taken[int(y), int(x)]
            for j in range(min(_PROBES, lengths[i])):
                row, column = int(y + xy[j, 1]), int(x + xy[j, 0])
                n_covered += taken[min(max(row, 0), last), min(max(column, 0), last)]
            if n_covered <= overlap * _PROBES:
                add_points(thickness, xy[: lengths[i]], x, y, weights[i])
                for j in range(min(lengths[i], int(3 * size * size) + 1)):
                    scale = clearance if j % 4 else 0.4  # a pore is taken too
                    row, column = int(y + scale * xy[j, 1]), int(x + scale * xy[j, 0])
                    taken[min(max(row, 0), last), min(max(column, 0), last)] = True
                placed[n_placed] = x, y, np.float64(size)
                n_placed += 1
                break
    return placed[:n_placed]


def debris(canvas: Canvas, species: Species, taken: NDArray[np.bool_]) -> Plane:
    """Scatter broken and foreign proteins of uneven size, all lighter than the species."""
    rng, thickness = canvas.rng, canvas.blank()
    per_square_diameter = log_uniform(rng, 0.03, 0.7)
    for _ in range(2):
        piece = random_species(rng, species.diameter_px * log_uniform(rng, 0.35, 1))
        share = piece.diameter_px / species.diameter_px
        piece = replace(piece, shape=replace(piece.shape, size_spread=0.2))
        drawn, _ = scatter(canvas, piece, per_square_diameter * share**2, taken)
        thickness += drawn * min(rng.uniform(0.12, 0.5) * species.mass / piece.mass, 1.3)
    return thickness


def clump(canvas: Canvas, species: Species) -> tuple[Plane, NDArray[np.float64]]:
    """Pile copies on each other, whole or unfolded. Return the thickness and their centres."""
    rng, thickness = canvas.rng, canvas.blank()
    centres, is_unfolded = canvas.places(1), rng.random() < 0.4
    for move in rng.normal(0, rng.uniform(0.3, 0.5), (round(log_uniform(rng, 10, 90)), 2)):
        beside = centres[-1 if rng.random() < 0.5 else rng.integers(len(centres))]
        centres = np.r_[centres, [beside + move * species.diameter_px]]
    for x, y in centres:
        xy = species.projected(rng.integers(len(species.views)))[::3]
        if is_unfolded:
            xy = xy / 2 + rng.normal(0, species.diameter_px / 4, (8, 2))[np.arange(len(xy)) % 8]
        add_points(thickness, xy.astype(np.float32), x, y, 3 * species.point_volume)
    return thickness, centres


def filaments(
    canvas: Canvas, width_px: float, count: int, least_length_px: float, along_rows: bool = False
) -> tuple[Plane, NDArray[np.float64]]:
    """Draw solid, hollow or twisted filaments. Return the thickness and points on their axes."""
    rng, thickness, axes = canvas.rng, canvas.blank(), []
    bore, n_strands = rng.choice([0, rng.uniform(0.2, 0.8)]), rng.integers(1, 4)
    strand_share = rng.choice([0, rng.uniform(0.3, 0.6)])
    pitch_px, rise_px = width_px * log_uniform(rng, 2, 20), width_px * rng.uniform(0.15, 0.7)
    bending, per_px = log_uniform(rng, 1e-4, 1e-2), int(np.clip(5 * width_px, 8, 100))
    usual_heading, disorder = rng.uniform(0, np.pi), rng.choice([0.3, 9, 9])
    if along_rows:
        usual_heading, disorder, bending = 0, log_uniform(rng, 0.01, 0.2), bending / 4
    for middle in canvas.places(count):
        n_steps = int(log_uniform(rng, least_length_px, max(2 * canvas.side_px, least_length_px)))
        turns = rng.normal(0, bending) + rng.normal(0, bending, n_steps)
        heading = np.exp(1j * (rng.normal(usual_heading, disorder) + turns.cumsum()))
        axis = heading.cumsum()
        axis += complex(*middle) - axis[n_steps // 2]
        along = np.arange(n_steps * per_px) / per_px
        radius = np.sqrt(rng.uniform(bore**2, 1, len(along))) * (1 - strand_share)
        strand = rng.integers(n_strands, size=len(along)) / n_strands
        across = radius * np.cos(rng.uniform(0, 2 * np.pi, len(along)))
        across += strand_share * np.cos(2 * np.pi * (along / pitch_px + strand))
        beads = 0.08 * rise_px * np.sin(2 * np.pi * along / rise_px)
        own = along.astype(int)
        points = axis[own] + heading[own] * (along % 1 + beads + 0.5j * width_px * across)
        area = np.pi / 4 * width_px**2 * (1 - bore**2) * (1 - strand_share)
        thickness += canvas.splat(np.c_[points.real, points.imag], area / per_px)
        axes.append(np.c_[axis.real, axis.imag])
    return thickness, np.concatenate(axes)
