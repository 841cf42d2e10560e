"""Quick 2-D class averages of picks, by which to judge and to correct the picking."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends import open_backend
from gpupick.backends.protocol import Backend
from gpupick.errors import InputError, UsageError
from gpupick.formats.picks import CLASS_NUMBER, Picks
from gpupick.imaging.image import MicrographLike, open_micrograph
from gpupick.imaging.prepare import prepare
from gpupick.imaging.scale import shrunk, to_working
from gpupick.particles.classes.k_means import ANY_ANGLE_DEG, NEAR_AXIS_DEG, align_and_cluster
from gpupick.particles.classes.tiles import WORKING_DIAMETER_PX, cut
from gpupick.particles.classes.trust import trust_in

SAMPLE_PICKS = 2000
USUAL_CLASSES = 16
PICKS_PER_CLASS = 4  # the least, on average


@dataclass(frozen=True, eq=False)
class Classes:
    """Classes by falling size. Class number k, from 1, is entry k - 1 of each array.

    `picks` holds each micrograph's sampled picks, with the column rlnClassNumber. `averages` is
    (classes, side, side), two diameters across and of the micrographs' contrast. `trust` is 0 for
    a class that may be aligned noise, and nears 1 as its fine detail becomes reproducible.
    """

    picks: list[Picks]
    averages: NDArray[np.float32]
    counts: NDArray[np.int64]
    trust: NDArray[np.float64]

    @property
    def shares(self) -> NDArray[np.float64]:
        return self.counts / self.counts.sum()

    def captions(self) -> list[str]:
        """Return a line of text for each class."""
        return [
            f"{count:,} pick{'s' * int(count > 1)}, {share:.0%}; "
            + (f"trust {trust:.2f}" if trust else "may be noise")
            for count, share, trust in zip(self.counts, self.shares, self.trust, strict=True)
        ]


def classify(
    micrographs: Sequence[MicrographLike],
    picks: Sequence[Picks],
    diameter_px: float | Sequence[float],
    *,
    n_classes: int | None = None,
    sample: int = SAMPLE_PICKS,
    known_angles: bool = False,
    seed: int = 0,
    backend: str | Backend = "cpu",
) -> Classes:
    """Sort a random `sample` of the picks into classes, and average each.

    `micrographs` are paths or 2-D arrays at any scale, whose pixels `picks` and `diameter_px` are
    in. With `known_angles`, as of a filament's segments, each pick stays near its axis.
    """
    if len(picks) != len(micrographs):
        raise UsageError(f"there are {len(micrographs)} micrographs but {len(picks)} sets of picks")
    if known_angles and any(np.isnan(own.angle_deg).any() for own in picks):
        raise UsageError("some picks have no angle; leave out `known_angles`")
    backend, rng = open_backend(backend), np.random.default_rng(seed)
    picks = _sampled(picks, sample, rng)
    n_classes = _checked_count(n_classes, sum(map(len, picks)))
    diameters_px = np.broadcast_to(diameter_px, len(picks))

    def load(i: int) -> tuple[NDArray[np.uint8], Picks]:
        image = open_micrograph(micrographs[i])
        pixels = shrunk(backend, image, diameters_px[i], WORKING_DIAMETER_PX)
        xy = to_working(picks[i].xy, diameters_px[i] / WORKING_DIAMETER_PX)
        angle_deg = np.nan_to_num(picks[i].angle_deg) * known_angles
        channels = prepare(pixels, WORKING_DIAMETER_PX, blank_thick=False).channels
        return channels, replace(picks[i], xy=xy, angle_deg=angle_deg)

    loaded = backend.workers.map(load, [i for i, own in enumerate(picks) if len(own)])
    tiles = np.concatenate([cut(channels, own.xy, own.angle_deg) for channels, own in loaded])
    angles_deg = NEAR_AXIS_DEG if known_angles else ANY_ANGLE_DEG
    poses = align_and_cluster(tiles, n_classes, angles_deg, rng)
    rows_of = _split(np.arange(len(tiles)), [own for _, own in loaded])
    for (channels, own), rows in zip(loaded, rows_of, strict=True):
        shift = poses.shift_diameters[rows] * np.exp(1j * np.radians(own.angle_deg))
        xy = own.xy + WORKING_DIAMETER_PX * np.c_[shift.real, shift.imag]
        tiles[rows] = cut(channels, xy, own.angle_deg + poses.angle_deg[rows])

    counts = np.bincount(poses.member_of, minlength=n_classes)
    by_size = np.argsort(-counts, kind="stable")
    members = [tiles[poses.member_of == k] for k in by_size if counts[k]]
    numbers = _split(np.argsort(by_size)[poses.member_of] + 1, picks)
    return Classes(
        [own.with_columns({CLASS_NUMBER: k}) for own, k in zip(picks, numbers, strict=True)],
        np.array([aligned.mean(axis=0) for aligned in members]),
        np.array([len(aligned) for aligned in members]),
        np.array([trust_in(aligned) for aligned in members]),
    )


def _sampled(picks: Sequence[Picks], count: int, rng: np.random.Generator) -> list[Picks]:
    is_drawn = _split(rng.permutation(sum(map(len, picks))) < count, picks)
    return [own[rows] for own, rows in zip(picks, is_drawn, strict=False)]


def _split(values: NDArray[Any], picks: Sequence[Picks]) -> list[NDArray[Any]]:
    """Return each micrograph's part of one value for every pick."""
    return np.split(values, np.cumsum([len(own) for own in picks], dtype=int)[:-1])


def _checked_count(n_classes: int | None, n_picks: int) -> int:
    most = n_picks // PICKS_PER_CLASS
    if not most:
        raise InputError(f"{n_picks} picks are too few to classify; pick more micrographs")
    if n_classes is None:
        return min(USUAL_CLASSES, math.isqrt(n_picks), most)
    if not 1 <= n_classes <= most:
        raise UsageError(
            f"{n_classes} classes cannot be filled by {n_picks} picks; give 1 to {most}"
        )
    return n_classes
