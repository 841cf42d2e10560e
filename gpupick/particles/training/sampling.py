"""The windows that a round of boosting learns from.

Labels are set against everything unlabelled, each window weighted by the area that it stands for.
The classifier thus learns how much likelier a look is among labels than anywhere, which ranks
particles first however many of them are unlabelled.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import Orientations
from gpupick.backends.workers import Workers
from gpupick.engine.mining import draw_by_score
from gpupick.engine.soft_cascade import Samples
from gpupick.particles.training.dataset import TrainingImage, random_stream
from gpupick.particles.training.dirt import with_dirt

POSITIVES, NEGATIVES = 4000, 8000  # windows
_CLEAR_DIAMETERS = 0.33  # nothing this near a label serves as a negative
_LABEL_SIDE_DIAMETERS = 0.25  # a label weighs as much as a square of this side
_ANY_ANGLE_SHARE = 0.5
_TEMPER = 0.7  # below 1, rare draws of easy windows weigh less than their area
_MAX_COPIES_OF_A_LABEL = 24
_MIN_AREA_PER_NEGATIVE_PX = 30
_MISTAKE_COPIES, _MAX_MISTAKE_WINDOWS = 32, 3000
_MISTAKE_WEIGHT = (4.0, 20.0)  # within these, the mistakes together weigh as much as the labels
_DIRT_WINDOWS, _DIRT_WEIGHT = 800, 1.0  # the weight is relative to the labels'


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
    """Samples, and the image number and row that each came from; -1 for made-up ones.

    `is_unwanted` marks the made-up dirt and the marked mistakes.
    """

    samples: Samples
    image: NDArray[np.int64]
    row: NDArray[np.float64]
    is_unwanted: NDArray[np.bool_]

    @classmethod
    def joined(cls, parts: list["Examples"]) -> "Examples":
        columns = zip(*((part.image, part.row, part.is_unwanted) for part in parts), strict=True)
        return cls(Samples.joined([part.samples for part in parts]), *map(np.concatenate, columns))

    def __getitem__(self, rows: NDArray[np.bool_]) -> "Examples":
        return Examples(
            self.samples[rows], self.image[rows], self.row[rows], self.is_unwanted[rows]
        )


@dataclass(frozen=True, eq=False)
class Background:
    """Windows of one image's unlabelled places, kept from one round to the next.

    `weight` is what each counts for while no label is near it.
    """

    windows: NDArray[np.uint8]
    xy: NDArray[np.float64]
    weight: NDArray[np.float64]


def draw_backgrounds(
    workers: Workers,
    images: list[TrainingImage],
    hits: list[NDArray[np.uint32]],
    geometry: Geometry,
    seed: int,
) -> list[Background]:
    """Draw each image's negatives, the more often the higher they scored in its map of hits."""
    per_px = min(
        NEGATIVES / sum(image.usable.size for image in images),
        geometry.orientations.count**0.5 / _MIN_AREA_PER_NEGATIVE_PX,
    )

    def draw(task: tuple[TrainingImage, NDArray[np.uint32]]) -> Background:
        image, image_hits = task
        rng, allowed = (
            random_stream(seed, "background", image.number),
            open_area(image, geometry.diameter_px),
        )
        drawn = draw_by_score(image_hits, allowed, max(1, round(per_px * allowed.size)), rng)
        # What fools the classifier at one angle is as much a negative at all the others.
        any_angle = (drawn.orientation < 0) | (rng.random(len(drawn.xy)) < _ANY_ANGLE_SHARE)
        angle_deg = np.where(any_angle, np.nan, drawn.orientation * geometry.orientations.step_deg)
        xy = drawn.xy + rng.uniform(-0.5, 0.5, drawn.xy.shape)
        windows = image.windows(xy, geometry.angles_near(angle_deg, rng), geometry.window_px)
        weight = _tempered(drawn.area_px / (_LABEL_SIDE_DIAMETERS * geometry.diameter_px) ** 2)
        return Background(windows, drawn.xy, weight / _at(allowed, drawn.xy))

    return workers.map(draw, zip(images, hits, strict=True))


def draw_examples(
    workers: Workers,
    images: list[TrainingImage],
    backgrounds: list[Background],
    geometry: Geometry,
    seed: int,
) -> Examples:
    """Cut the labels and the marked mistakes, and join them to the backgrounds and made-up dirt."""
    n_labels = sum(len(image.label_xy) for image in images)
    n_mistakes = sum(len(image.mistake_xy) for image in images)
    label_copies = min(POSITIVES / n_labels, _MAX_COPIES_OF_A_LABEL)
    mistake_copies = min(_MAX_MISTAKE_WINDOWS / max(n_mistakes, 1), _MISTAKE_COPIES)
    label_weight = sum(image.label_weight.sum() for image in images)
    mistake_weight = np.clip(label_weight / max(n_mistakes, 1), *_MISTAKE_WEIGHT)

    def cut(place: int) -> Examples:
        image, background = images[place], backgrounds[place]
        rng = random_stream(seed, "labels", image.number)
        label = _repeated(len(image.label_xy), label_copies, rng)
        mistake = _repeated(len(image.mistake_xy), mistake_copies, rng)
        jitter_xy = rng.normal(0, geometry.diameter_px / 10, (len(mistake), 2))
        xy = np.r_[image.label_xy[label], image.mistake_xy[mistake] + jitter_xy]
        angle_deg = np.r_[image.label_angle_deg[label], np.full(len(mistake), np.nan)]
        windows = image.windows(xy, geometry.angles_near(angle_deg, rng), geometry.window_px)
        weight = np.r_[
            image.label_weight[label] / label_copies,
            np.full(len(mistake), mistake_weight / mistake_copies),
            background.weight * _at(open_area(image, geometry.diameter_px), background.xy),
        ]
        kind = np.repeat([0, 1, 2], [len(label), len(mistake), len(background.xy)])
        samples = Samples(np.r_[windows, background.windows], (kind == 0).astype(float), weight)
        row = np.r_[xy[:, 1], background.xy[:, 1]]
        return Examples(samples, np.full(len(row), place), row, kind == 1)[weight > 0]

    real = Examples.joined(workers.map(cut, range(len(images))))
    dirt = _dirt_samples(real.samples, geometry.diameter_px, random_stream(seed, "dirt"))
    nowhere = np.full(_DIRT_WINDOWS, -1)
    return Examples.joined([real, Examples(dirt, nowhere, nowhere * 1.0, nowhere < 0)])


def open_area(image: TrainingImage, diameter_px: float) -> NDArray[np.float32]:
    """Return (h, w): how far each pixel may serve as a negative."""
    radius_px = _CLEAR_DIAMETERS * diameter_px
    offsets = np.argwhere(np.ones((2 * int(radius_px) + 1,) * 2)) - int(radius_px)
    offsets = offsets[np.hypot(*offsets.T) <= radius_px]
    around = np.rint(image.label_xy)[:, None] + offsets
    x, y = np.moveaxis(
        np.clip(around, 0, np.array(image.shape_yx[::-1]) - 1).astype(np.int64), -1, 0
    )
    area = np.ones(image.shape_yx, np.float32)
    area[y, x] = 1 - image.label_weight[:, None]
    return area * image.usable


def _at(image: NDArray[np.float32], xy: NDArray[np.float64]) -> NDArray[np.float32]:
    x, y = xy.astype(np.int64).T
    return image[y, x]


def _repeated(count: int, copies: float, rng: np.random.Generator) -> NDArray[np.int64]:
    """Return indices below `count`, each `copies` times on average."""
    return np.resize(rng.permutation(count), int(count * copies + rng.random()) if count else 0)


def _tempered(weight: NDArray[np.float64]) -> NDArray[np.float64]:
    """Even out the weights, keeping those of the high scorers, which are the lightest."""
    anchor = np.quantile(weight, 0.25) if len(weight) else 1
    return anchor * (weight / anchor) ** _TEMPER


def _dirt_samples(real: Samples, diameter_px: float, rng: np.random.Generator) -> Samples:
    positive = real.target > 0
    sure = positive & (real.weight >= real.weight[positive].max() / 2)
    backdrops = real.windows[rng.choice(np.flatnonzero(~positive), _DIRT_WINDOWS)]
    windows = with_dirt(backdrops, real.windows[sure], diameter_px, rng)
    weight = _DIRT_WEIGHT * real.weight[positive].sum() / _DIRT_WINDOWS
    return Samples(windows, np.zeros(_DIRT_WINDOWS), np.full(_DIRT_WINDOWS, weight))
