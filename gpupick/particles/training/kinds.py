"""Tells which of the general model's particles are of the kind that a few labels show.

The particles are clustered by a Gaussian mixture on rotation-invariant features. The labels are a
random sample of the wanted particles, so a cluster with far fewer labels than expected is unwanted.
A cluster that hardly occurs on the labelled micrographs, such as a rare view, is kept.
"""

import numpy as np
from numpy.typing import NDArray

from gpupick.engine.template import logistic
from gpupick.particles.training.dataset import TrainingImage
from gpupick.particles.training.harmonics import control_harmonics, harmonics, whitened
from gpupick.particles.training.label_propagation import SAME_PLACE_DIAMETERS, with_marks

_CLUSTERS, _COMPONENTS, _STARTS, _ROUNDS = 6, 8, 3, 20
# Each micrograph's mean is shrunk towards the overall mean, with the weight of this many particles.
_PRIOR_PARTICLES = 8
_WANTED_ODDS = 3.0  # of a cluster, before the marks are seen
# Clusters overlap, so one of the opposite sort still gets this share of its expected marks.
_STRAY_SHARE = 0.15

Floats = NDArray[np.float64]


def of_labelled_kind(
    found: list[TrainingImage],
    marked: list[TrainingImage],
    diameter_px: float,
    rng: np.random.Generator,
) -> list[TrainingImage]:
    """Weight the labels of the `found` images by their kind, and add those of the `marked`."""
    from scipy.spatial import cKDTree

    def tally(marks: list[Floats]) -> Floats:
        """Return (2, n): which particles are marked, and the weights of those that could be."""
        return np.concatenate([
            [cKDTree(xy).query(one.label_xy)[0] < reach_px, one.label_weight * bool(len(xy))]
            for one, xy in zip(found, marks, strict=True)
        ], axis=1)  # fmt: skip

    reach_px = SAME_PLACE_DIAMETERS * diameter_px
    labels, negatives = tally([i.label_xy for i in marked]), tally([i.mistake_xy for i in marked])
    weight = np.concatenate([image.label_weight for image in found])
    features = _features(found, weight, diameter_px, rng)
    each = (_memberships(features, weight, rng) for _ in range(_STARTS))
    is_wanted = np.mean([one @ _wanted(labels @ one, negatives @ one) for one in each], axis=0)
    weights = np.split(weight * is_wanted, np.cumsum([len(i.label_xy) for i in found])[:-1])
    return [
        with_marks(image.with_labels(image.label_xy, own), marks, reach_px)
        for image, own, marks in zip(found, weights, marked, strict=True)
    ]


def _features(
    images: list[TrainingImage], weight: Floats, diameter_px: float, rng: np.random.Generator
) -> Floats:
    """Return principal components, without each image's mean and contrast, which defocus sets."""
    control = control_harmonics(images, diameter_px, rng)
    raw = np.concatenate([harmonics(image, image.label_xy, diameter_px) for image in images])
    values = whitened(raw, control)
    profile, n_rings = values[:, 0].real, values.shape[2]
    # Neighbouring rings are pooled, as the strength of one alone is mostly noise.
    strength = np.linalg.norm(values[:, 1:4].reshape(len(values), -1, 3), axis=2)
    features = np.c_[profile, strength]
    mean = np.average(features, axis=0, weights=weight**2)
    for rows in np.split(np.arange(len(weight)), np.cumsum([len(i.label_xy) for i in images])[:-1]):
        sure = weight[rows] ** 2
        own = (sure @ features[rows] + _PRIOR_PARTICLES * mean) / (sure.sum() + _PRIOR_PARTICLES)
        contrast = np.linalg.norm(own[:n_rings]) / np.linalg.norm(mean[:n_rings])
        features[rows] = (features[rows] - own) / contrast
    return features @ np.linalg.eigh(np.cov(features.T, aweights=weight**2))[1][:, -_COMPONENTS:]


def _memberships(points: Floats, weight: Floats, rng: np.random.Generator) -> Floats:
    """Return (n, clusters), by expectation-maximisation with one diagonal covariance for all."""
    from scipy.special import softmax

    means = rng.choice(points, _CLUSTERS, replace=False, p=weight / weight.sum())
    variance, size = np.ones(points.shape[1]), np.ones(_CLUSTERS)
    for _ in range(_ROUNDS):
        squares = (points[:, None] - means) ** 2
        member = softmax(np.log(size) - squares @ (0.5 / variance), axis=1)
        shares = member * weight[:, None]
        size = shares.sum(axis=0) + 1e-6
        means = shares.T @ points / size[:, None]
        variance = np.einsum("nk,nkd->d", shares, squares) / weight.sum() + 1e-6
    return member


def _wanted(labels: Floats, negatives: Floats) -> Floats:
    """Return the probability that each cluster is wanted.

    Each argument is (2, clusters): the counts of marks, and of particles that could be marked.
    """

    def poisson_log_ratio(counts: Floats, is_marked_sort: Floats) -> Floats:
        marks, candidates = counts
        expected = candidates * marks.sum() / (is_marked_sort @ candidates + 1)
        return -marks * np.log(_STRAY_SHARE) - expected * (1 - _STRAY_SHARE)

    wanted = np.full(_CLUSTERS, _WANTED_ODDS / (1 + _WANTED_ODDS))
    for _ in range(_ROUNDS):
        evidence = poisson_log_ratio(labels, wanted) - poisson_log_ratio(negatives, 1 - wanted)
        wanted = logistic(np.log(_WANTED_ODDS) + evidence)
    return wanted
