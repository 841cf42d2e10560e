"""Propagates a user's marks to the pseudo-labels that look like them.

Similarity is the cosine between two windows' whitened differences from the mean pseudo-label. Only
components that vary more than noise count, so among faint particles a mark does not propagate.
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
_VOTERS = 1000  # at most this many marked particles vote, and as many negatives
_VOTERS_AT_ONCE = 250


def corrected(
    pseudo_labelled: list[TrainingImage],
    particle_xy: list[NDArray[np.float64]],
    mistake_xy: list[NDArray[np.float64]],
    diameter_px: float,
    rng: np.random.Generator,
    threshold: float | None = None,
) -> list[TrainingImage]:
    """Return the images with marked particles added as labels, and pseudo-labels reweighted.

    Pseudo-labels that look like the marked negatives become negatives too. With a `threshold`, the
    pseudo-labels at or above it are a model's picks. A mark that agrees with those picks changes
    none of them, and only damps the other marks' votes.
    """
    pairs = list(zip(particle_xy, mistake_xy, strict=True))
    marks = [np.concatenate(pair) for pair in pairs]
    signs = [np.repeat([1, -1], list(map(len, pair))) for pair in pairs]
    if not len(sign := np.concatenate(signs)):
        return pseudo_labelled
    reach_px = SAME_PLACE_DIAMETERS * diameter_px
    agreeing = [
        np.zeros(len(xy), bool)
        if threshold is None
        else is_picked(image, xy, threshold, reach_px) == (own > 0)
        for image, xy, own in zip(pseudo_labelled, marks, signs, strict=True)
    ]
    control = control_harmonics(pseudo_labelled, diameter_px, rng)

    def features(points: list[NDArray[np.float64]]) -> NDArray[np.float64]:
        pairs = zip(pseudo_labelled, points, strict=True)
        found = pseudo_labelled[0].backend.workers.map(
            lambda pair: harmonics(*pair, diameter_px), pairs
        )
        values = whitened(np.concatenate(found), control)
        return np.concatenate([values[:, 0].real, *np.abs(values[:, 1:4]).swapaxes(0, 1)], axis=1)

    weight, agrees = (
        np.concatenate([i.label_weight for i in pseudo_labelled]),
        np.concatenate(agreeing),
    )
    label_features = features([image.label_xy for image in pseudo_labelled])
    mark_features = features(
        [_snapped(*pair, reach_px) for pair in zip(pseudo_labelled, marks, strict=True)]
    )
    votes = _votes(label_features, weight, mark_features[~agrees], sign[~agrees])
    if agrees.any():
        votes /= 1 + _votes(label_features, weight, mark_features[agrees], np.abs(sign[agrees]))
    odds_factor = np.exp((_LOG_ODDS_OF_A_MARK * votes).clip(-30, 30))
    factors = np.split(
        odds_factor, np.cumsum([len(image.label_xy) for image in pseudo_labelled])[:-1]
    )
    images = []
    for image, xy, own, agrees, factor in zip(
        pseudo_labelled, marks, signs, agreeing, factors, strict=True
    ):
        factor[~_is_unmarked(image, xy[agrees], reach_px)] = 1
        is_unmarked = _is_unmarked(image, xy[~agrees], reach_px)
        new_xy = xy[(own > 0) & ~agrees]
        images.append(_reweighted(image, new_xy, xy[own < 0], is_unmarked, factor, reach_px))
    return images


def with_marks(image: TrainingImage, marked: TrainingImage, reach_px: float) -> TrainingImage:
    """Return the image with the marks of `marked` in place of the pseudo-labels under them."""
    is_unmarked = _is_unmarked(image, np.r_[marked.label_xy, marked.mistake_xy], reach_px)
    unchanged = np.ones(len(is_unmarked))
    return _reweighted(image, marked.label_xy, marked.mistake_xy, is_unmarked, unchanged, reach_px)


def is_picked(
    image: TrainingImage, xy: NDArray[np.float64], threshold: float, reach_px: float
) -> NDArray[np.bool_]:
    """Return which of (n, 2) points lie on a label of at least this weight."""
    from scipy.spatial import cKDTree

    return cKDTree(image.label_xy[image.label_weight >= threshold]).query(xy)[0] < reach_px


def _votes(
    pseudo_labels: NDArray[np.float64],
    weight: NDArray[np.float64],
    marks: NDArray[np.float64],
    sign: NDArray[np.int64],
) -> NDArray[np.float64]:
    """Return for each pseudo-label how many marked particles resemble it, less how many negatives.

    With many marks an evenly spaced sample votes for all, to avoid a quadratic number of pairs.
    """
    vote, total = np.zeros(len(marks)), np.zeros(len(pseudo_labels))
    for own in np.unique(sign):
        rows = np.flatnonzero(sign == own)
        some = rows[:: len(rows) // _VOTERS + 1]
        vote[some] = own * len(rows) / len(some)
    voters = np.flatnonzero(vote)
    for some in np.array_split(voters, len(voters) // _VOTERS_AT_ONCE + 1):
        total += (same_kind(pseudo_labels, weight, marks[some]) * vote[some]).sum(axis=1)
    return total


def same_kind(
    pseudo_labels: NDArray[np.float64], weight: NDArray[np.float64], marks: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return (pseudo-labels, marks): the similarity of each pair, from 0 to 1.

    Both are rows of features in which noise has a variance of at most 1.
    """
    if np.count_nonzero(weight) < 2:
        return np.zeros((len(pseudo_labels), len(marks)))
    mean = np.average(pseudo_labels, axis=0, weights=weight)
    total, axes = np.linalg.eigh(np.cov(pseudo_labels.T, aweights=weight))
    signal_share = (1 - 1 / total.clip(1)) ** 2
    a, b = (
        (points - mean) @ axes * signal_share / np.sqrt(total.clip(1))
        for points in (pseudo_labels, marks)
    )
    # Points near the mean have no clear direction. Adding 1 keeps their similarities low.
    a, b = (v / np.sqrt(1 + (v * v).sum(axis=1, keepdims=True)) for v in (a, b))
    return np.einsum("na,ma->nm", a, b).clip(0) ** 2


def _snapped(
    image: TrainingImage, mark_xy: NDArray[np.float64], reach_px: float
) -> NDArray[np.float64]:
    """Move each mark onto a nearby pseudo-label, since clicks are imprecise."""
    from scipy.spatial import cKDTree

    xy = mark_xy.copy()
    distance_px, nearest = cKDTree(image.label_xy).query(mark_xy)
    xy[distance_px < reach_px] = image.label_xy[nearest[distance_px < reach_px]]
    return xy


def _is_unmarked(
    image: TrainingImage, mark_xy: NDArray[np.float64], reach_px: float
) -> NDArray[np.bool_]:
    """Return which pseudo-labels have no mark on them."""
    from scipy.spatial import cKDTree

    return cKDTree(mark_xy).query(image.label_xy)[0] >= reach_px


def _reweighted(
    image: TrainingImage,
    particle_xy: NDArray[np.float64],
    mistake_xy: NDArray[np.float64],
    is_unmarked: NDArray[np.bool_],
    odds_factor: NDArray[np.float64],
    reach_px: float,
) -> TrainingImage:
    # Clip the weights, so that marks can overrule even a certain pseudo-label.
    before = image.label_weight.clip(*_WEIGHT_RANGE)
    after = odds_factor * before / (odds_factor * before + 1 - before)
    weight = (after * image.label_weight / before).clip(max=1)
    is_unwanted = is_unmarked & (before > 0.5) & (after < _UNWANTED_BELOW)
    kept = is_unmarked & ~is_unwanted
    junk = clear_of(Picks.at(image.mistake_xy), Picks.at(particle_xy), reach_px)
    unwanted_xy = np.r_[junk.xy, mistake_xy, image.label_xy[is_unwanted]]
    return replace(image, mistake_xy=unwanted_xy).with_labels(
        np.r_[image.label_xy[kept], particle_xy], np.r_[weight[kept], np.ones(len(particle_xy))]
    )
