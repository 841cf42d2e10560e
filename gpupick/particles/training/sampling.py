"""The windows that boosting learns from: the matched filter's candidates.

Candidates near labels are positives, and the unlabelled ones are negatives. The classifier thus
learns how likely a candidate is to be labelled. That ranks particles first, however many of them
are unlabelled.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import Orientations
from gpupick.backends.protocol import SCORE_ONE, Backend, Template
from gpupick.backends.workers import Workers
from gpupick.engine.cascade import template_alone
from gpupick.engine.soft_cascade import Samples
from gpupick.engine.template import fit_template, logistic, template_scores, with_prior
from gpupick.errors import InputError
from gpupick.formats import Picks
from gpupick.particles.detector import Detector
from gpupick.particles.training.contaminants import with_contaminants
from gpupick.particles.training.dataset import SCAN_BUDGET_PX, TrainingImage, random_stream

POSITIVES, NEGATIVES = 3000, 5000  # windows
_FILTER_WINDOWS = 5000  # of random places
# Share of random places that pass the matched filter. It is less with many orientations.
_CANDIDATE_SHARE = 0.5
_LABEL_ERROR_DIAMETERS = 0.05
CLEAR_DIAMETERS = 0.33  # nothing this near a label serves as a negative
# Share of the negatives drawn regardless of score, so that easy ones are represented too.
_EVEN_SHARE = 0.25
_MAX_COPIES = 24  # of one label or candidate
# Range of a marked negative's weight. Within it, together they weigh as much as the labels.
_MARKED_NEGATIVE_WEIGHT = (4.0, 20.0)
# The synthetic contaminants: their number, and their total weight relative to the labels'.
_CONTAMINANT_WINDOWS, _CONTAMINANT_WEIGHT = 500, 2.0


@dataclass(frozen=True)
class Geometry:
    """The working scale, the window and the orientations of a detector."""

    diameter_px: float
    window_px: int
    orientations: Orientations

    @property
    def is_round(self) -> bool:
        return self.orientations.count == 1

    def angles_near(
        self, angle_deg: NDArray[np.float64], rng: np.random.Generator
    ) -> NDArray[np.float64]:
        """Return angles as a scan would meet them: within half a step, or any where unknown."""
        jitter = rng.uniform(-0.5, 0.5, len(angle_deg))
        known = np.isfinite(angle_deg) & (not self.is_round)
        return np.where(known, angle_deg + jitter * self.orientations.step_deg, jitter * 180)


@dataclass(frozen=True, eq=False)
class Examples:
    """Samples, with the image index and the row that each came from; -1 for synthetic ones.

    `template` is the matched filter that found the candidates, and gives their log odds.
    `is_brief` if half the usual number were drawn.
    """

    samples: Samples
    image: NDArray[np.int64]
    row: NDArray[np.float64]
    template: Template
    is_brief: bool

    @classmethod
    def joined(cls, parts: list["Examples"]) -> "Examples":
        columns = zip(*((part.image, part.row) for part in parts), strict=True)
        image, row = map(np.concatenate, columns)
        samples = Samples.joined([part.samples for part in parts])
        return cls(samples, image, row, parts[0].template, parts[0].is_brief)


def draw_examples(
    backend: Backend, images: list[TrainingImage], geometry: Geometry, seed: int, is_brief: bool
) -> Examples:
    """Fit the matched filter, and cut windows at a weighted sample of its candidates."""
    workers, template = backend.workers, _matched_filter(backend.workers, images, geometry, seed)
    cascade = template_alone(template, geometry.window_px)
    finder = Detector(cascade, geometry.orientations, geometry.diameter_px)
    kept_share = SCAN_BUDGET_PX / sum(image.usable.size for image in images)

    def find(image: TrainingImage) -> tuple[Picks, NDArray[np.float64]]:
        found = finder.as_picks(finder.candidates(backend, image.channels))
        found = found[image.is_usable(found.xy)]
        rng = random_stream(seed, "thinning", image.number)
        return _thinned(found, _roles(image, found, geometry), kept_share, rng)

    found, roles = zip(*workers.map(find, images), strict=True)
    positive, negative, marked_negative = np.concatenate(roles, axis=1)
    if not (positive.any() and negative.any()):
        raise InputError("no label was found again, so the labels teach nothing")
    score = np.concatenate([candidates.score for candidates in found])
    template, log_odds = with_prior(template, score, positive, negative)

    # Importance sampling: each window weighs as much as the candidates that it stands for.
    marked_negative *= np.clip(
        positive.sum() / max(marked_negative.sum(), 1), *_MARKED_NEGATIVE_WEIGHT
    )
    hard = negative * logistic(log_odds) + marked_negative
    share = _EVEN_SHARE * negative / negative.sum() + (1 - _EVEN_SHARE) * hard / hard.sum()
    n_positives, n_negatives = np.divide((POSITIVES, NEGATIVES), 2 if is_brief else 1)
    per_label = min(n_positives / positive.sum(), _MAX_COPIES)
    copies = np.array([per_label * positive, np.minimum(n_negatives * share, _MAX_COPIES)])
    weight = np.array([positive, negative + marked_negative])
    starts = np.cumsum([0, *map(len, found)])

    def cut(i: int) -> Examples:
        image, own = images[i], slice(starts[i], starts[i + 1])
        rng = random_stream(seed, "examples", image.number)
        side, drawn = np.divmod(systematic_sample(copies[:, own].ravel(), rng), len(found[i]))
        at, pooled = found[i][drawn], (side, drawn + starts[i])
        xy = at.xy + rng.uniform(-0.5, 0.5, at.xy.shape)  # a scan meets them on whole pixels
        windows = image.windows(xy, geometry.angles_near(at.angle_deg, rng), geometry.window_px)
        samples = Samples(windows, 1.0 - side, weight[pooled] / copies[pooled])
        return Examples(samples, np.full(len(xy), i), xy[:, 1], template, is_brief)

    real = Examples.joined(workers.map(cut, range(len(images))))
    contaminants = _contaminant_samples(
        real.samples, geometry.diameter_px, random_stream(seed, "dirt")
    )
    nowhere = np.full(_CONTAMINANT_WINDOWS, -1)
    return Examples.joined(
        [real, Examples(contaminants, nowhere, nowhere * 1.0, template, is_brief)]
    )


def _matched_filter(
    workers: Workers, images: list[TrainingImage], geometry: Geometry, seed: int
) -> Template:
    """Fit a filter to labels against random places. Places that score below 0 are not sampled."""
    per_px = _FILTER_WINDOWS / max(sum(np.count_nonzero(image.usable) for image in images), 1)

    def cut(image: TrainingImage) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        rng, side_px = random_stream(seed, "filter", image.number), geometry.window_px
        places = image.random_places(max(round(min(per_px, 1) * image.usable.size), 1), rng)
        if geometry.is_round:  # rotation changes nothing, and whole pixels are faster to cut
            at_labels = image.windows(np.rint(image.label_xy), 0, side_px)
            return at_labels, image.windows(np.rint(places), 0, side_px)
        angle_deg = geometry.angles_near(image.label_angle_deg, rng)
        at_labels = image.windows(image.label_xy, angle_deg, side_px)
        return at_labels, image.windows(places, rng.uniform(0, 180, len(places)), side_px)

    labelled, background = zip(*workers.map(cut, images), strict=True)
    windows = np.concatenate(labelled + background)
    weight = np.concatenate([image.label_weight for image in images])
    is_label = np.arange(len(windows)) < len(weight)
    weight = np.r_[weight, np.ones(len(windows) - len(weight))]
    template = fit_template(windows, is_label.astype(np.float64), weight, geometry.is_round)
    share = _CANDIDATE_SHARE / np.sqrt(geometry.orientations.count)
    floor = np.quantile(template_scores(template, windows[~is_label][::4]), 1 - share)
    return replace(template, bias=template.bias - round(floor * SCORE_ONE))


def _roles(image: TrainingImage, candidates: Picks, geometry: Geometry) -> NDArray[np.float64]:
    """Return (3, n): each candidate's weight as a positive, a negative and a marked negative.

    A label or a marked negative is shared among the candidates around it. Nearer ones get more.
    """
    from scipy.spatial import cKDTree

    n_labels, diameter_px = len(image.label_xy), geometry.diameter_px
    marks = cKDTree(np.r_[image.label_xy, image.mistake_xy])
    pairs = cKDTree(candidates.xy, balanced_tree=False, compact_nodes=False).sparse_distance_matrix(
        marks, CLEAR_DIAMETERS * diameter_px, output_type="ndarray"
    )
    near, mark = pairs["i"], pairs["j"]
    angle_deg = np.r_[image.label_angle_deg, np.full(len(image.mistake_xy), np.nan)][mark]
    rotation_deg = np.nan_to_num((candidates.angle_deg[near] - angle_deg + 90) % 180 - 90)
    errors = (
        pairs["v"] / (_LABEL_ERROR_DIAMETERS * diameter_px),
        2 * rotation_deg / geometry.orientations.step_deg,
    )
    share = np.exp(-np.square(errors).sum(axis=0) / 2)
    share /= np.bincount(mark, share)[mark]

    roles, is_label = np.zeros((3, len(candidates))), mark < n_labels
    weight = image.label_weight[mark[is_label]]
    np.add.at(roles[0], near[is_label], share[is_label] * weight)
    np.maximum.at(roles[1], near[is_label], weight)
    np.add.at(roles[2], near[~is_label], share[~is_label])
    roles[1] = 1 - roles[1]
    return roles


def _thinned(
    candidates: Picks, roles: NDArray[np.float64], share: float, rng: np.random.Generator
) -> tuple[Picks, NDArray[np.float64]]:
    """Keep the candidates near marks, and a share of the others, which then weigh more.

    The unmarked ones of a large set would fill the memory, and few of them are ever drawn.
    """
    if share >= 1:
        return candidates, roles
    is_marked = (roles[1] < 1) | (roles[2] > 0)
    kept = is_marked | (rng.random(len(candidates)) < share)
    return candidates[kept], (roles / np.where(is_marked, 1, share))[:, kept]


def systematic_sample(copies: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.int64]:
    """Return indices, each as often on average as `copies` says, by systematic resampling."""
    return np.searchsorted(np.cumsum(copies), np.arange(rng.random(), copies.sum() - 1e-6))


def _contaminant_samples(real: Samples, diameter_px: float, rng: np.random.Generator) -> Samples:
    positive = real.target > 0
    backdrops = real.windows[rng.choice(np.flatnonzero(~positive), _CONTAMINANT_WINDOWS)]
    windows = with_contaminants(backdrops, real.windows[positive], diameter_px, rng)
    weight = _CONTAMINANT_WEIGHT * real.weight[positive].sum() / _CONTAMINANT_WINDOWS
    return Samples(windows, np.zeros(_CONTAMINANT_WINDOWS), np.full(_CONTAMINANT_WINDOWS, weight))
