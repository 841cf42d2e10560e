"""Nodes over disc features: at every pixel for membranes, and at key points for synapses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.protocol import Backend
from gpupick.backends.workers import Workers
from gpupick.engine import model_file
from gpupick.engine.cascade import check_trees
from gpupick.errors import InputError
from gpupick.sections.discs.features import N_FEATURES, RADII_PX, disc_features
from gpupick.sections.discs.keypoints import key_points
from gpupick.sections.discs.nodes import Nodes, NodeSettings, train_nodes
from gpupick.sections.labelled_tiles import LabelledTile, shares_of
from gpupick.sections.tiles import blurred, trimmed

# A key point is scored at five shifts, which gives more examples and a less noisy score.
_SHIFTS_XY = np.array([(0, 0), (2, 0), (-2, 0), (0, 2), (0, -2)])
_MARGIN_PX = RADII_PX[-1] + 2
_POOL_PIXELS = 100_000
_POOL_KEY_POINTS = 30_000
_LOOK_ALIKE_STRIDE = 16  # one in this many pixels of a look-alike is used as a negative
_CHUNK_POINTS = 16_384

Scales = tuple[float, float]


@dataclass(frozen=True, eq=False)
class DiscClassifier:
    """`key_point_scales_px` is the range of SIFT sigmas, or None to classify every pixel."""

    preset: ClassVar[str] = "discs"
    margin_px: ClassVar[int] = _MARGIN_PX
    nodes: Nodes
    key_point_scales_px: Scales | None

    def scores(self, backend: Backend, grey: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Return scores in 0..1 inside the margin; 0 where there is no key point."""
        scores = np.zeros(grey.shape, np.float32)
        if self.key_point_scales_px is not None:
            xy = key_points(grey, _MARGIN_PX, self.key_point_scales_px)
            seen = [self._at(backend, grey, xy + shift) for shift in _SHIFTS_XY]
            scores[xy[:, 1], xy[:, 0]] = sum(seen) / len(seen)
            return trimmed(scores, _MARGIN_PX)
        # Neighbours' discs hardly differ, so one pixel in four is scored and the rest interpolated.
        reach = RADII_PX[-1]
        xy = 2 * np.argwhere(trimmed(scores, reach)[::2, ::2] == 0)[:, ::-1] + reach
        scores[xy[:, 1], xy[:, 0]] = 4 * self._at(backend, grey, xy)
        return blurred(trimmed(scores, reach))

    def _at(
        self, backend: Backend, grey: NDArray[np.uint8], xy: NDArray[np.intp]
    ) -> NDArray[np.float64]:
        chunks = np.array_split(xy, len(xy) // _CHUNK_POINTS + 1)
        return np.concatenate(
            backend.workers.map(lambda chunk: self.nodes.scores(disc_features(grey, chunk)), chunks)
        )

    def arrays(self) -> dict[str, NDArray[Any]]:
        scales = np.array(self.key_point_scales_px or (), np.float64)
        own: dict[str, NDArray[Any]] = {
            "perceptrons": self.nodes.sums,
            "key_point_scales_px": scales,
        }
        return model_file.tree_arrays(self.nodes.trees, self.nodes.stages) | own

    @classmethod
    def from_arrays(cls, arrays: model_file.Arrays) -> Self:
        (trees, stages), sums = model_file.trees_from(arrays), arrays["perceptrons"]
        if sums.shape[1:] != (N_FEATURES,) or sums.dtype != np.int32:
            raise ValueError("its perceptrons are impossible")
        # The host adds votes in 64 bits, so the backends' limit on them does not apply.
        check_trees(replace(trees, leaves=0 * trees.leaves), stages, N_FEATURES + len(sums))
        scales = arrays["key_point_scales_px"].astype(np.float64).tolist()
        return cls(Nodes(trees, stages, sums), (scales[0], scales[1]) if scales else None)


def train_discs(
    workers: Workers,
    tiles: Sequence[LabelledTile],
    settings: NodeSettings,
    key_point_scales_px: Scales | None,
    rng: np.random.Generator,
) -> tuple[DiscClassifier, NDArray[np.float64]]:
    """Return the classifier, and the (n_nodes, 2) shares of positives and negatives that pass."""
    if key_point_scales_px is None:
        points, shifts = _random_pixels(tiles, rng), _SHIFTS_XY[:1]
    else:
        points = workers.map(lambda tile: _key_points(tile, key_point_scales_px), tiles)
        points, shifts = _thinned(tiles, points, rng), _SHIFTS_XY
    views = [(tile, xy, shift) for tile, xy in zip(tiles, points, strict=True) for shift in shifts]
    is_positive = np.concatenate([_is_positive(tile, xy) for tile, xy, _ in views])
    if is_positive.all() or not is_positive.any():
        raise InputError(
            f"{is_positive.sum() // len(shifts)} of {len(is_positive) // len(shifts)} dark key "
            "points lie on a mark; check the marks, and widen `key_point_scales_px` if it is set"
        )

    def describe(
        view: tuple[LabelledTile, NDArray[np.intp], NDArray[np.intp]],
    ) -> NDArray[np.int16]:
        tile, xy, shift = view
        return disc_features(tile.grey_with_margin(_MARGIN_PX), xy + shift + _MARGIN_PX).T

    values = np.concatenate(workers.map(describe, views)).T
    nodes = train_nodes(values, is_positive, settings, rng)
    return DiscClassifier(nodes, key_point_scales_px), nodes.rates(values, is_positive)


def _is_positive(tile: LabelledTile, xy: NDArray[np.intp]) -> NDArray[np.bool_]:
    return tile.target[xy[:, 1], xy[:, 0]] >= 0.5


def _random_pixels(
    tiles: Sequence[LabelledTile], rng: np.random.Generator
) -> list[NDArray[np.intp]]:
    known = [np.argwhere(tile.weight)[:, ::-1] for tile in tiles]
    counts = shares_of(_POOL_PIXELS, [len(xy) for xy in known])
    return [xy[rng.permutation(len(xy))[:count]] for xy, count in zip(known, counts, strict=True)]


def _key_points(tile: LabelledTile, scales_px: Scales) -> NDArray[np.intp]:
    xy = key_points(tile.grey_with_margin(_MARGIN_PX), _MARGIN_PX, scales_px) - _MARGIN_PX
    look_alikes = np.argwhere(tile.weight > 1)[::_LOOK_ALIKE_STRIDE, ::-1]
    return np.r_[xy[tile.weight[xy[:, 1], xy[:, 0]] > 0], look_alikes]


def _thinned(
    tiles: Sequence[LabelledTile], points: list[NDArray[np.intp]], rng: np.random.Generator
) -> list[NDArray[np.intp]]:
    """Drop negatives until the pool fits."""
    kept_share = _POOL_KEY_POINTS / max(sum(map(len, points)), 1)
    pairs = zip(tiles, points, strict=True)
    return [xy[_is_positive(tile, xy) | (rng.random(len(xy)) < kept_share)] for tile, xy in pairs]
