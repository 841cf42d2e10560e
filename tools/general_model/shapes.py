"""Random particles, as unions of balls: rows of x, y, z and radius. Any main axis is z."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from tools.general_model.canvas import log_uniform

Balls = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Shape:
    """(n, 3) points about their mean that fill a particle, whose longest extent is 1.

    The first `n_hull` are in every copy, and the rest are a cargo that some copies lack.
    """

    points: NDArray[np.float32]
    volume: float
    n_hull: int
    size_spread: float = 0


def directions(rng: Generator, count: int) -> NDArray[np.float64]:
    vectors = rng.standard_normal((count, 3))
    return vectors / np.sqrt(np.einsum("na,na->n", vectors, vectors))[:, None]


def globule(rng: Generator, count: int = 0) -> Balls:
    """Grow a compact cluster of domains, about 1 in radius."""
    count = count or round(log_uniform(rng, 3, 40))
    radius = rng.uniform(0.7, 1.3, count) * rng.uniform(0.7, 1.05) / count ** (1 / 3)
    centres = directions(rng, count) * rng.random((count, 1)) ** (1 / 3) * rng.uniform(0.45, 1, 3)
    return np.c_[centres * 0.9, radius]


def branched(rng: Generator) -> Balls:
    """Domains that each hang on an earlier one."""
    balls = [[0, 0, 0, 1.0]]
    for towards in directions(rng, rng.integers(2, 12)):
        *centre, radius = balls[rng.integers(len(balls))]
        own = rng.uniform(0.55, 1.15)
        balls.append([*(centre + towards * (radius + own) * rng.uniform(0.6, 0.95)), own])
    return np.array(balls)


def _around_z(balls: Balls, order: int) -> Balls:
    turned = (balls[:, 0] + 1j * balls[:, 1]) * np.exp(2j * np.pi * np.arange(order) / order)[
        :, None
    ]
    return np.c_[turned.real.ravel(), turned.imag.ravel(), np.tile(balls[:, 2:], (order, 1))]


def oligomer(rng: Generator) -> Balls:
    """Two to eight lobes around an axis, in one ring or two."""
    order, lobe = rng.integers(2, 9), globule(rng, rng.integers(1, 6))
    is_loose = order < 5 and rng.random() < 0.4  # its lobes hang on linkers that do not show
    lobe[:, 0] += rng.uniform(*((1, 2) if is_loose else (0.45, 1))) / np.sin(np.pi / order)
    if rng.random() < 0.4:
        lobe[:, 2] += rng.uniform(0.3, 1)
        lobe = np.r_[lobe, lobe * (1, -1, -1, 1)]
    hub = [[0, 0, rng.uniform(-1, 1), rng.uniform(0.4, 1)]] * (rng.random() < 0.35)
    return np.r_[_around_z(lobe, order), np.reshape(hub, (-1, 4))]


def loose_lobes(rng: Generator) -> Balls:
    """Round lobes in a plane, on linkers that do not show."""
    order = rng.choice([2, 2, 2, 3, 3, 3, 4, 4, 5, 6, 7, 8])
    half_spacing = rng.uniform(1.1, 2.4 if order < 4 else 2)
    lobes = _around_z(np.array([[half_spacing / np.sin(np.pi / order), 0, 0, 1]]), order)
    return lobes * rng.lognormal(0, rng.choice([0, 0.12]), lobes.shape)


def barrel(rng: Generator) -> Balls:
    """Stacked rings with a pore."""
    order, n_rings = rng.integers(5, 17), rng.integers(1, 7)
    radius = rng.uniform(0.7, 1.0) / np.sin(np.pi / order) * rng.uniform(0.8, 1.05, n_rings)
    twist, z = rng.uniform(0, 1, n_rings), np.arange(n_rings) * rng.uniform(1.3, 2.3)
    column = np.c_[radius * np.cos(twist), radius * np.sin(twist), z, np.ones(n_rings)]
    return _around_z(column, order)


def rod(rng: Generator) -> Balls:
    """A chain that may bend, taper or end in a head."""
    length = log_uniform(rng, 2, 12)
    along = np.linspace(-1, 1, round(length) + 2)
    radius = rng.uniform(0.8, 1.2, len(along)) * (1 + rng.uniform(0, 0.4) * along)
    radius[-1] *= rng.choice([1, 1, rng.uniform(1, 2)])
    bend = rng.uniform(0, 0.6) ** 2 * length * along**2
    wobble = rng.normal(0, rng.uniform(0, 0.5), (2, len(along)))
    return np.c_[bend + wobble[0], wobble[1], along * length / 2, radius]


def mushroom(rng: Generator) -> Balls:
    """A cone, or a head on a stalk, as spikes, toxins and ATP synthases are."""
    n_tiers = rng.integers(3, 7)
    width = np.linspace(rng.uniform(0.8, 2), rng.uniform(0, 0.7), n_tiers)
    width *= rng.uniform(0.6, 1.2, n_tiers)
    twist, z = rng.uniform(0, 2, n_tiers), np.arange(n_tiers) * rng.uniform(0.9, 1.5)
    column = np.c_[width * np.cos(twist), width * np.sin(twist), z, rng.uniform(0.6, 1, n_tiers)]
    return _around_z(column, rng.integers(3, 6))


def in_micelle(rng: Generator) -> Balls:
    """A membrane protein: a belt of detergent, and domains to one side of it."""
    belt = _around_z(np.array([[rng.uniform(0.6, 1.1), 0, 0, rng.uniform(0.2, 0.45)]]), 12)
    domain = globule(rng, 4) * rng.uniform(0.4, 0.8)
    domain += (rng.uniform(0, 0.6), 0, rng.uniform(0.5, 1.3), 0)
    return np.r_[belt, [[0, 0, 0, 0.6]], _around_z(domain, rng.integers(1, 5))]


def cage(rng: Generator) -> Balls:
    """Subunits on a sphere, as in ferritin."""
    count = round(log_uniform(rng, 12, 120))
    z, turn = np.linspace(-1, 1, 2 * count + 1)[1::2], np.pi * (3 - 5**0.5) * np.arange(count)
    centres = np.c_[np.sqrt(1 - z * z) * np.cos(turn), np.sqrt(1 - z * z) * np.sin(turn), z]
    centres *= rng.normal(1, rng.uniform(0, 0.05), (count, 1))
    return np.c_[centres, np.full(count, rng.uniform(1.4, 2.2) / count**0.5)]


def _filled(balls: Balls, count: int, rng: Generator) -> tuple[NDArray[np.float64], float]:
    """Return points in the balls, and their volume, of which overlaps are taken to be a fifth."""
    volumes = 4 / 3 * np.pi * balls[:, 3] ** 3
    own = balls[rng.choice(len(balls), count, p=volumes / volumes.sum())]
    offsets = directions(rng, count) * np.cbrt(rng.random((count, 1))) * own[:, 3:]
    return own[:, :3] + offsets, 0.8 * volumes.sum()


def _shell(count: int, rng: Generator, is_vesicle: bool) -> Shape:
    """A capsid or a vesicle, which may be full."""
    inner = 1 - (log_uniform(rng, 0.04, 0.2) if is_vesicle else log_uniform(rng, 0.08, 0.35))
    cargo = rng.choice([0, rng.uniform(0, 1.1), rng.uniform(0.6, 1.1)]) * inner**3
    n_hull = round(count * (1 - inner**3) / (1 - inner**3 + cargo))
    cubed = np.r_[rng.uniform(inner**3, 1, n_hull), rng.uniform(0, inner**3, count - n_hull)]
    towards = directions(rng, count)
    bumps = np.sin(towards @ rng.normal(0, log_uniform(rng, 1.5, 10), (3, 4))).mean(axis=1)
    points = towards * (np.cbrt(cubed) * (1 + rng.uniform(0, 0.3) ** 2 * bumps))[:, None] / 2
    spread = rng.uniform(0.05, 0.18) if is_vesicle else 0
    return Shape(points.astype(np.float32), np.pi / 6 * (1 - inner**3 + cargo), n_hull, spread)


# Each kind of shape, with its share of the specimens.
Kinds = Mapping[Callable[[Generator], Balls] | str, float]
ALL_KINDS: Kinds = {
    globule: 0.16, branched: 0.09, oligomer: 0.15, loose_lobes: 0.05, barrel: 0.11, rod: 0.1,
    mushroom: 0.09, in_micelle: 0.08, cage: 0.08, "capsid": 0.07, "vesicle": 0.02,
}  # fmt: skip
VIRUSES: Kinds = {"capsid": 1}
# Seen too closely, their lobes or their pores pass for particles.
WITH_PARTS: Kinds = {loose_lobes: 0.5, barrel: 0.25, oligomer: 0.15, cage: 0.1}


def random_shape(rng: Generator, n_points: int, kinds: Kinds) -> Shape:
    kind = list(kinds)[rng.choice(len(kinds), p=list(kinds.values()))]
    if isinstance(kind, str):
        return _shell(n_points, rng, kind == "vesicle")
    balls = kind(rng)
    points, volume = _filled(balls, n_points, rng)
    apart = np.linalg.norm(balls[:, None, :3] - balls[:, :3], axis=2)
    extent = (apart + 0.9 * (balls[:, None, 3] + balls[:, 3])).max()
    points = (points - points.mean(axis=0)) / extent
    return Shape(points.astype(np.float32), min(volume / extent**3, 0.45), n_points)
