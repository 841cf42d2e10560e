"""The windows that a round of boosting learns from.

Labels are set against everything unlabelled, each window weighted by the area that it stands for.
The classifier thus learns how much likelier a look is among labels than anywhere, which ranks
particles first however many of them are unlabelled.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import Orientations
from gpupick.backends.protocol import Backend
from gpupick.engine.mining import draw_by_score
from gpupick.engine.soft_cascade import Samples
from gpupick.particles.training.dirt import with_dirt
from gpupick.particles.training.images import TrainingImage

_CLEAR_DIAMETERS = 0.25  # nothing this near a label serves as a negative
_LABEL_SIDE_DIAMETERS = 0.25  # a label weighs as much as a square of this side
_ANY_ANGLE_SHARE = 0.5
_TEMPER = 0.7  # below 1, rare draws of easy windows weigh less than their area
_MAX_COPIES_OF_A_LABEL = 24
_MIN_AREA_PER_NEGATIVE_PX = 30
_MISTAKE_COPIES, _MAX_MISTAKE_WINDOWS = 32, 3000
_MISTAKE_WEIGHT = (4.0, 20.0)  # within these, the mistakes together weigh as much as the labels
_DIRT_SHARE = 0.1


@dataclass(frozen=True)
class Geometry:
    """The working scale, the window and the orientations of a detector."""

    diameter_px: float
    window_px: int
    orientations: Orientations

    def angles_near(
        self, angle_deg: NDArray[np.float64], rng: np.random.Generator
    ) -> NDArray[np.float64]:
        """Return angles as a scan would meet them: within half a step, or any where unknown."""
        jitter = rng.uniform(-0.5, 0.5, len(angle_deg))
        known = np.isfinite(angle_deg) & (self.orientations.count > 1)
        return np.where(known, angle_deg + jitter * self.orientations.step_deg, jitter * 180)


@dataclass(frozen=True, eq=False)
class Examples:
    """Samples, and the image number and row that each came from; -1 for made-up ones."""

    samples: Samples
    image: NDArray[np.int64]
    row: NDArray[np.float64]

    def __getitem__(self, rows: NDArray[np.bool_]) -> "Examples":
        return Examples(self.samples[rows], self.image[rows], self.row[rows])


def draw_examples(
    backend: Backend,
    images: list[TrainingImage],
    hits: list[NDArray[np.uint32]],
    geometry: Geometry,
    n_positives: int,
    n_negatives: int,
    dirt_weight: float,
    rng: np.random.Generator,
) -> Examples:
    """Cut about so many windows, the negatives by their score in `hits`.

    Made-up dirt is added, with `dirt_weight` times the labels' weight.
    """
    n_labels = sum(len(image.label_xy) for image in images)
    n_mistakes = sum(len(image.mistake_xy) for image in images)
    area_px = sum(image.usable.size for image in images)
    label_copies = min(n_positives / n_labels, _MAX_COPIES_OF_A_LABEL)
    mistake_copies = min(_MAX_MISTAKE_WINDOWS / max(n_mistakes, 1), _MISTAKE_COPIES)
    label_weight = sum(image.label_weight.sum() for image in images)
    mistake_weight = np.clip(label_weight / max(n_mistakes, 1), *_MISTAKE_WEIGHT)
    negatives_per_px = min(
        n_negatives / area_px, geometry.orientations.count**0.5 / _MIN_AREA_PER_NEGATIVE_PX
    )

    def cut(
        task: tuple[TrainingImage, NDArray[np.uint32], np.random.Generator],
    ) -> tuple[Samples, NDArray[np.float64]]:
        image, image_hits, rng = task
        label = _repeated(len(image.label_xy), label_copies, rng)
        mistake = _repeated(len(image.mistake_xy), mistake_copies, rng)
        count = max(1, round(negatives_per_px * image.usable.size))
        draw = draw_by_score(image_hits, _open_area(image, geometry.diameter_px), count, rng)
        # What fools the classifier at one angle is as much a negative at all the others.
        any_angle = (draw.orientation < 0) | (rng.random(len(draw.xy)) < _ANY_ANGLE_SHARE)
        drawn_deg = np.where(any_angle, np.nan, draw.orientation * geometry.orientations.step_deg)
        xy = np.concatenate([
            image.label_xy[label],
            draw.xy + rng.uniform(-0.5, 0.5, draw.xy.shape),
            image.mistake_xy[mistake] + rng.normal(0, geometry.diameter_px / 10, (len(mistake), 2)),
        ])  # fmt: skip
        angle_deg = np.r_[image.label_angle_deg[label], drawn_deg, np.full(len(mistake), np.nan)]
        weight = np.r_[
            image.label_weight[label] / label_copies,
            _tempered(draw.area_px / (_LABEL_SIDE_DIAMETERS * geometry.diameter_px) ** 2),
            np.full(len(mistake), mistake_weight / mistake_copies),
        ]
        windows = image.windows(xy, geometry.angles_near(angle_deg, rng), geometry.window_px)
        return Samples(windows, (np.arange(len(xy)) < len(label)).astype(float), weight), xy[:, 1]

    parts = backend.workers.map(cut, zip(images, hits, rng.spawn(len(images)), strict=True))
    real = Samples.joined([samples for samples, _ in parts])
    dirt = _dirt_samples(real, geometry.diameter_px, dirt_weight, rng)
    made_up = np.full(len(dirt.target), -1)
    return Examples(
        Samples.joined([real, dirt]),
        np.r_[np.repeat(np.arange(len(parts)), [len(rows) for _, rows in parts]), made_up],
        np.concatenate([*(rows for _, rows in parts), made_up]),
    )


def _repeated(count: int, copies: float, rng: np.random.Generator) -> NDArray[np.int64]:
    """Return indices below `count`, each `copies` times on average."""
    return np.resize(rng.permutation(count), int(count * copies + rng.random()) if count else 0)


def _open_area(image: TrainingImage, diameter_px: float) -> NDArray[np.float32]:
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


def _tempered(weight: NDArray[np.float64]) -> NDArray[np.float64]:
    """Even out the weights, keeping those of the high scorers, which are the lightest."""
    anchor = np.quantile(weight, 0.25) if len(weight) else 1
    return anchor * (weight / anchor) ** _TEMPER


def _dirt_samples(
    real: Samples, diameter_px: float, share: float, rng: np.random.Generator
) -> Samples:
    positive = real.target > 0
    count = max(1, round(_DIRT_SHARE * (~positive).sum()))
    sure = positive & (real.weight >= real.weight[positive].max() / 2)
    backdrops = real.windows[rng.choice(np.flatnonzero(~positive), count)]
    windows = with_dirt(backdrops, real.windows[sure], diameter_px, rng)
    weight = share * real.weight[positive].sum() / count
    return Samples(windows, np.zeros(count), np.full(count, weight))
