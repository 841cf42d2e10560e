"""Training the default classifier: a short round to mine hard negatives, then each cascade."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.protocol import MAX_BOXES, SCORE_ONE, Backend, Cascade
from gpupick.engine import haar
from gpupick.engine.gradient_boosting import TreeSettings
from gpupick.engine.mining import draw_by_score
from gpupick.engine.soft_cascade import Classifier, Samples, learn_classifier
from gpupick.sections.haar import channels
from gpupick.sections.haar.classifier import HaarClassifier, scan, with_context
from gpupick.sections.labelled_tiles import LabelledTile, shares_of
from gpupick.sections.tiles import trimmed

_MINING_SHARE = 0.25  # the mining round takes this share of a cascade's windows and trees


@dataclass(frozen=True)
class HaarSettings:
    """`positive_share` is the positives' share of the weight, or None for their actual share."""

    window_px: int
    trees_per_cascade: tuple[int, ...]
    trees: TreeSettings
    n_features: int
    n_positives: int
    n_negatives: int
    positive_share: float | None
    keep_log_odds: float
    averages_rotations: bool = False


def train_haar(
    backend: Backend,
    tiles: Sequence[LabelledTile],
    settings: HaarSettings,
    rng: np.random.Generator,
) -> tuple[HaarClassifier, NDArray[np.float64]]:
    """Return the classifier, and the (n_stages, 2) shares of positives and negatives that pass.

    The shares are those of the last cascade.
    """
    sizes = settings.trees_per_cascade
    margin_px = len(sizes) * (channels.MARGIN_PX + settings.window_px // 2)
    planes = backend.workers.map(
        lambda tile: channels.of_grey(tile.grey_with_margin(margin_px)), tiles
    )
    hits = [np.zeros(tile.target.shape, np.uint32) for tile in tiles]

    def learn(n_trees: int, share: float) -> tuple[Classifier, Samples]:
        samples = _samples(tiles, planes, hits, settings, share, rng)
        copies = _features(settings, len(planes[0]), rng)[:, None]
        trees = replace(settings.trees, n_trees=max(2, round(share * n_trees)))
        return learn_classifier(backend, samples, copies, trees, rng), samples

    cascades = [learn(sizes[0], _MINING_SHARE)[0].cascade(settings.keep_log_odds)]
    for i, n_trees in enumerate(sizes):
        hits = [scan(backend, cascades[-1], each) for each in planes]
        if i:
            planes = list(map(with_context, planes, hits))
        classifier, samples = learn(n_trees, 1)
        if settings.averages_rotations:
            classifier = _averaged_over_rotations(classifier)
        cascades.append(classifier.cascade(settings.keep_log_odds))
    return HaarClassifier(tuple(cascades[1:])), _stage_rates(classifier, cascades[-1], samples)


def _averaged_over_rotations(classifier: Classifier) -> Classifier:
    """Average the classifier over eight rotations and mirrors, to lower variance on few labels."""
    copies = haar.symmetric_copies(classifier.copies[:, 0], classifier.window_px, "square")
    leaves = np.rint(classifier.trees.leaves / copies.shape[1]).astype(np.int32)
    return replace(classifier, copies=copies, trees=replace(classifier.trees, leaves=leaves))


def _features(
    settings: HaarSettings, n_channels: int, rng: np.random.Generator
) -> NDArray[np.int32]:
    """Draw features from the pool, and add the central pixels and the squares around them."""
    side, middle = settings.window_px, settings.window_px // 2
    squares = [(middle - reach, middle - reach, 2 * reach + 1) for reach in range(1, middle + 1)]
    squares += [(middle + dx, middle + dy, 1) for dx in (-1, 0, 1) for dy in (-1, 0, 1)]
    central = np.zeros((n_channels * len(squares), MAX_BOXES, 6), np.int32)
    central[:, 0] = [(c, x, y, size, size, 1) for c in range(n_channels) for x, y, size in squares]
    pool = haar.haar_pool(side, tuple(haar.TYPES), n_channels)
    return np.concatenate([central, haar.sample_pool(pool, side, settings.n_features, rng)])


def _samples(
    tiles: Sequence[LabelledTile],
    planes: Sequence[NDArray[np.uint8]],
    hits: Sequence[NDArray[np.uint32]],
    settings: HaarSettings,
    share: float,
    rng: np.random.Generator,
) -> Samples:
    """Draw positives evenly and negatives by score, each weighted by the area it stands for."""
    classes = []
    for is_positive, count in ((True, settings.n_positives), (False, settings.n_negatives)):
        allowed = [tile.weight * ((tile.target >= 0.5) == is_positive) for tile in tiles]
        counts = shares_of(round(share * count), [each.sum(dtype=np.float64) for each in allowed])
        parts = []
        for i in np.flatnonzero(counts).tolist():
            target = tiles[i].target
            own_hits = trimmed(hits[i], (len(hits[i]) - len(target)) // 2) * (not is_positive)
            draw = draw_by_score(own_hits, allowed[i], counts[i], rng)
            x, y = draw.xy.astype(np.intp).T
            offset = (planes[i].shape[1] - len(target)) // 2 - settings.window_px // 2
            windows = _windows(planes[i], x + offset, y + offset, settings.window_px)
            parts.append(Samples(windows, target[y, x].astype(np.float64), draw.area_px))
        classes.append(Samples.joined(parts))
    positives, negatives = (part.weight for part in classes)
    if settings.positive_share is not None:
        odds = settings.positive_share / (1 - settings.positive_share)
        positives *= odds * negatives.sum() / positives.sum()
    samples = Samples.joined(classes)
    return replace(samples, weight=samples.weight / samples.weight.mean())


def _windows(
    planes: NDArray[np.uint8], left: NDArray[np.intp], top: NDArray[np.intp], side: int
) -> NDArray[np.uint8]:
    """Cut (n, channels, side, side) windows, each in one of the eight rotations and mirrors."""
    every = np.lib.stride_tricks.sliding_window_view(planes, (len(planes), side, side))
    windows = np.ascontiguousarray(every[0, top, left])
    for form in range(1, 8):
        rotated = np.rot90(windows[form::8], form, (2, 3))
        windows[form::8] = (rotated[..., ::-1] if form >= 4 else rotated).copy()
    return windows


def _stage_rates(classifier: Classifier, cascade: Cascade, samples: Samples) -> NDArray[np.float64]:
    last_trees = cascade.stages.end // classifier.copies.shape[1] - 1
    passes = classifier.history[last_trees] * SCORE_ONE >= cascade.stages.floor[:, None]
    alive, is_positive = np.logical_and.accumulate(passes), samples.target >= 0.5
    rates = [np.average(alive, 1, samples.weight * side) for side in (is_positive, ~is_positive)]
    return np.stack(rates, axis=1)
