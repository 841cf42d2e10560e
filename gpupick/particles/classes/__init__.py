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
from gpupick.imaging.image import MicrographLike
from gpupick.particles.classes.k_means import ANY_ANGLE_DEG, NEAR_AXIS_DEG, align_and_cluster
from gpupick.particles.classes.tiles import PreparedMicrograph, equalised
from gpupick.particles.classes.trust import trust_in

SAMPLE_PICKS = 2000
USUAL_CLASSES = 16
PICKS_PER_CLASS = 4  # the smallest mean class size allowed


@dataclass(frozen=True, eq=False, repr=False)
class Classes:
    """Classes, largest first. Class number k, counted from 1, is entry k - 1 of each array.

    `picks` holds each micrograph's sampled picks, with the column rlnClassNumber. Where most lie in
    trusted classes, each is moved to its class's centre. `averages` is (classes, side, side), two
    diameters across and of the micrographs' contrast. `trust` is 0 for a class that may be aligned
    noise, and nears 1 as its fine detail becomes reproducible. `defocus_um` is (classes, 2):
    the range of the middle 90% of each one's picks, or NaN where it is unknown.
    """

    picks: list[Picks]
    averages: NDArray[np.float32]
    counts: NDArray[np.int64]
    trust: NDArray[np.float64]
    defocus_um: NDArray[np.float64]

    @property
    def shares(self) -> NDArray[np.float64]:
        return self.counts / self.counts.sum()

    def captions(self) -> list[str]:
        """Return a line of text for each class."""
        no_trust = "; may be noise" if self.trust.any() else ""
        return [
            f"{count:,} pick{'s' * int(count > 1)}, {share:.0%}"
            + (f"; trust {trust:.2f}" if trust else no_trust)
            + ("" if np.isnan(nearest) else f"; {nearest:.1f} to {furthest:.1f} µm")
            for count, share, trust, (nearest, furthest) in zip(
                self.counts, self.shares, self.trust, self.defocus_um, strict=True
            )
        ]

    @property
    def remark(self) -> str:
        """Advice on the classes whose trust is 0, if there are any."""
        if not self.trust.any():
            return (
                "No class shows the fine detail by which trust is judged: the particles are smooth "
                "or faint, or the picks are noise. Judge the pictures by eye."
            )
        if not self.trust.all():
            return "Faint particles get no trust either, so reject a class only for what it shows."
        return ""

    def __repr__(self) -> str:
        lines = [f"Class {number:2}: {text}" for number, text in enumerate(self.captions(), 1)]
        return "\n".join([*lines, self.remark]).rstrip()


def classify(
    micrographs: Sequence[MicrographLike],
    picks: Sequence[Picks],
    diameter_px: float | Sequence[float],
    *,
    n_classes: int | None = None,
    sample: int = SAMPLE_PICKS,
    known_angles: bool = False,
    defocus_um: Sequence[float | None] | None = None,
    seed: int = 0,
    backend: str | Backend = "cpu",
) -> Classes:
    """Sort a random `sample` of the picks into classes, and average each.

    `micrographs` are paths or 2-D arrays at any scale. `picks` and `diameter_px` are in their
    pixels. With `known_angles`, as for filament segments, each pick is aligned only near its given
    axis. `defocus_um`, one for each micrograph, is only used to describe the classes.
    """
    if len(picks) != len(micrographs):
        raise UsageError(f"there are {len(micrographs)} micrographs but {len(picks)} sets of picks")
    if known_angles and any(np.isnan(own.angle_deg).any() for own in picks):
        raise UsageError("some picks have no angle; leave out `known_angles`")
    backend, rng = open_backend(backend), np.random.default_rng(seed)
    picks = _sampled(picks, sample, rng)
    n_classes = _checked_count(n_classes, sum(map(len, picks)))
    diameters_px = np.broadcast_to(diameter_px, len(picks))
    places = [i for i, own in enumerate(picks) if len(own)]
    fields = backend.workers.map(
        lambda i: PreparedMicrograph.read(backend, micrographs[i], diameters_px[i]), places
    )

    sampled = Picks.joined(picks)
    rows_of = _split(np.arange(len(sampled)), picks)

    def tiles_at(xy: NDArray[np.float64], angle_deg: NDArray[np.float64]) -> NDArray[np.float32]:
        each = zip(fields, (rows_of[i] for i in places), strict=True)
        return np.concatenate([field.cut(xy[rows], angle_deg[rows]) for field, rows in each])

    axis_deg = sampled.angle_deg if known_angles else np.zeros(len(sampled))
    tried_deg = NEAR_AXIS_DEG if known_angles else ANY_ANGLE_DEG
    tiles = equalised(tiles_at(sampled.xy, axis_deg), [rows_of[i] for i in places])
    poses = align_and_cluster(tiles, n_classes, tried_deg, rng)
    shift_px = poses.shift_diameters * np.exp(1j * np.radians(axis_deg))
    shift_px *= diameters_px.repeat([len(own) for own in picks])
    centred_xy = sampled.xy + np.c_[shift_px.real, shift_px.imag]
    aligned = tiles_at(centred_xy, axis_deg + poses.angle_deg)

    counts = np.bincount(poses.member_of)
    by_size = np.argsort(-counts, kind="stable")
    members = [aligned[poses.member_of == k] for k in by_size if counts[k]]
    counts, trust = counts[by_size[: len(members)]], np.array([trust_in(m) for m in members])
    # Among faint particles a shift follows the noise, and along a filament it means nothing.
    if counts[trust > 0].sum() > counts.sum() / 2 and not known_angles:
        for i, field in zip(places, fields, strict=True):
            picks[i] = replace(picks[i], xy=field.inside(centred_xy[rows_of[i]]))
    numbers = np.argsort(by_size)[poses.member_of] + 1
    classified = [
        own.with_columns({CLASS_NUMBER: numbers[r]}) for own, r in zip(picks, rows_of, strict=True)
    ]
    um = np.array([None] * len(picks) if defocus_um is None else defocus_um, float)
    um = um.repeat([len(own) for own in picks])
    ranges_um = np.array([_middle_range(um[numbers == k + 1]) for k in range(len(members))])
    return Classes(
        classified, np.array([m.mean(axis=0) for m in members]), counts, trust, ranges_um
    )


def _middle_range(values: NDArray[np.float64]) -> NDArray[np.float64]:
    known = values[np.isfinite(values)]
    return np.quantile(known if len(known) else [np.nan], (0.05, 0.95))


def _sampled(picks: Sequence[Picks], count: int, rng: np.random.Generator) -> list[Picks]:
    is_drawn = _split(rng.permutation(sum(map(len, picks))) < count, picks)
    return [own[rows] for own, rows in zip(picks, is_drawn, strict=False)]


def _split(values: NDArray[Any], picks: Sequence[Picks]) -> list[NDArray[Any]]:
    """Split an array with one value per pick into one array per micrograph."""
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
