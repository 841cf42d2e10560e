"""Carries a user's marks over to the seeds that look like them.

Two windows are alike by the cosine of their whitened departures from the average seed. Only what
varies more than noise counts, so among faint seeds a mark changes no other.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpupick.engine.suppression import clear_of
from gpupick.formats import Picks
from gpupick.particles.training.dataset import TrainingImage
from gpupick.particles.training.harmonics import control_harmonics, harmonics, whitened

SAME_PLACE_DIAMETERS = 0.5
_LOG_ODDS_OF_A_MARK = 5.0
_WEIGHT_RANGE = (0.05, 0.95)
_UNWANTED_BELOW = 0.25
_VOTERS = 1000  # of the marked particles, and of the mistakes
_VOTERS_AT_ONCE = 250


def corrected(
    seeded: list[TrainingImage],
    particle_xy: list[NDArray[np.float64]],
    mistake_xy: list[NDArray[np.float64]],
    diameter_px: float,
    rng: np.random.Generator,
    threshold: float | None = None,
) -> list[TrainingImage]:
    """Return the images with the marked particles among their labels, and the seeds reweighted.

    Seeds that look like the marked mistakes become mistakes too. If the seeds are picks from
    `threshold` on, a mark that agrees with them changes none. It only damps the others' votes.
    """
    pairs = list(zip(particle_xy, mistake_xy, strict=True))
    marks = [np.concatenate(pair) for pair in pairs]
    signs = [np.repeat([1, -1], list(map(len, pair))) for pair in pairs]
    if not len(sign := np.concatenate(signs)):
        return seeded
    reach_px = SAME_PLACE_DIAMETERS * diameter_px
    agreeing = [
        np.zeros(len(xy), bool)
        if threshold is None
        else is_picked(image, xy, threshold, reach_px) == (own > 0)
        for image, xy, own in zip(seeded, marks, signs, strict=True)
    ]
    control = control_harmonics(seeded, diameter_px, rng)

    def looks(points: list[NDArray[np.float64]]) -> NDArray[np.float64]:
        pairs = zip(seeded, points, strict=True)
        found = seeded[0].backend.workers.map(lambda pair: harmonics(*pair, diameter_px), pairs)
        values = whitened(np.concatenate(found), control)
        return np.concatenate([values[:, 0].real, *np.abs(values[:, 1:4]).swapaxes(0, 1)], axis=1)

    weight, agrees = np.concatenate([i.label_weight for i in seeded]), np.concatenate(agreeing)
    seed_looks = looks([image.label_xy for image in seeded])
    mark_looks = looks([_snapped(*pair, reach_px) for pair in zip(seeded, marks, strict=True)])
    votes = _votes(seed_looks, weight, mark_looks[~agrees], sign[~agrees])
    if agrees.any():
        votes /= 1 + _votes(seed_looks, weight, mark_looks[agrees], np.abs(sign[agrees]))
    odds_factor = np.exp((_LOG_ODDS_OF_A_MARK * votes).clip(-30, 30))
    factors = np.split(odds_factor, np.cumsum([len(image.label_xy) for image in seeded])[:-1])
    images = []
    for image, xy, own, agrees, factor in zip(seeded, marks, signs, agreeing, factors, strict=True):
        factor[~_is_free(image, xy[agrees], reach_px)] = 1
        is_free = _is_free(image, xy[~agrees], reach_px)
        new_xy = xy[(own > 0) & ~agrees]
        images.append(_reweighted(image, new_xy, xy[own < 0], is_free, factor, reach_px))
    return images


def with_marks(image: TrainingImage, marked: TrainingImage, reach_px: float) -> TrainingImage:
    """Return the image with another's labels and mistakes in place of the seeds under them."""
    is_free = _is_free(image, np.r_[marked.label_xy, marked.mistake_xy], reach_px)
    unchanged = np.ones(len(is_free))
    return _reweighted(image, marked.label_xy, marked.mistake_xy, is_free, unchanged, reach_px)


def is_picked(
    image: TrainingImage, xy: NDArray[np.float64], threshold: float, reach_px: float
) -> NDArray[np.bool_]:
    """Return which of (n, 2) points lie on a label of at least this weight."""
    from scipy.spatial import cKDTree

    return cKDTree(image.label_xy[image.label_weight >= threshold]).query(xy)[0] < reach_px


def _votes(
    seeds: NDArray[np.float64],
    weight: NDArray[np.float64],
    marks: NDArray[np.float64],
    sign: NDArray[np.int64],
) -> NDArray[np.float64]:
    """Return (seeds,) how many marked particles look like each, less how many mistakes do.

    Among many marks an even sample votes for all, as the pairs would grow with their square.
    """
    vote, total = np.zeros(len(marks)), np.zeros(len(seeds))
    for own in np.unique(sign):
        rows = np.flatnonzero(sign == own)
        some = rows[:: len(rows) // _VOTERS + 1]
        vote[some] = own * len(rows) / len(some)
    voters = np.flatnonzero(vote)
    for some in np.array_split(voters, len(voters) // _VOTERS_AT_ONCE + 1):
        total += (same_kind(seeds, weight, marks[some]) * vote[some]).sum(axis=1)
    return total


def same_kind(
    seeds: NDArray[np.float64], weight: NDArray[np.float64], marks: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return (seeds, marks): how alike each pair is, from 0 to 1.

    Both are rows of features in which noise has a variance of at most 1.
    """
    if np.count_nonzero(weight) < 2:
        return np.zeros((len(seeds), len(marks)))
    mean = np.average(seeds, axis=0, weights=weight)
    total, axes = np.linalg.eigh(np.cov(seeds.T, aweights=weight))
    signal_share = (1 - 1 / total.clip(1)) ** 2
    a, b = (
        (points - mean) @ axes * signal_share / np.sqrt(total.clip(1)) for points in (seeds, marks)
    )
    # The 1 keeps what is near the mean, and so has no direction, from being like anything.
    a, b = (v / np.sqrt(1 + (v * v).sum(axis=1, keepdims=True)) for v in (a, b))
    return np.einsum("na,ma->nm", a, b).clip(0) ** 2


def _snapped(
    image: TrainingImage, mark_xy: NDArray[np.float64], reach_px: float
) -> NDArray[np.float64]:
    """Move marks onto their seeds, as clicks are rough."""
    from scipy.spatial import cKDTree

    xy = mark_xy.copy()
    distance_px, nearest = cKDTree(image.label_xy).query(mark_xy)
    xy[distance_px < reach_px] = image.label_xy[nearest[distance_px < reach_px]]
    return xy


def _is_free(
    image: TrainingImage, mark_xy: NDArray[np.float64], reach_px: float
) -> NDArray[np.bool_]:
    """Return which seeds have no mark."""
    from scipy.spatial import cKDTree

    return cKDTree(mark_xy).query(image.label_xy)[0] >= reach_px


def _reweighted(
    image: TrainingImage,
    particle_xy: NDArray[np.float64],
    mistake_xy: NDArray[np.float64],
    is_free: NDArray[np.bool_],
    odds_factor: NDArray[np.float64],
    reach_px: float,
) -> TrainingImage:
    # However sure a seed is, marks can overrule it.
    before = image.label_weight.clip(*_WEIGHT_RANGE)
    after = odds_factor * before / (odds_factor * before + 1 - before)
    weight = (after * image.label_weight / before).clip(max=1)
    is_unwanted = is_free & (before > 0.5) & (after < _UNWANTED_BELOW)
    kept = is_free & ~is_unwanted
    dirt = clear_of(Picks.at(image.mistake_xy), Picks.at(particle_xy), reach_px)
    unwanted_xy = np.r_[dirt.xy, mistake_xy, image.label_xy[is_unwanted]]
    return replace(image, mistake_xy=unwanted_xy).with_labels(
        np.r_[image.label_xy[kept], particle_xy], np.r_[weight[kept], np.ones(len(particle_xy))]
    )
