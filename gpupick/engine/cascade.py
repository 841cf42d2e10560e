"""Building cascades that backends can scan, and reading their scores."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends import protocol
from gpupick.backends.protocol import SCORE_LIMIT, SCORE_ONE, Cascade, Stages, Template, Trees
from gpupick.engine.trees import joined

NO_FLOOR = 1 - SCORE_LIMIT
MAX_WINDOW_PX = 256
_MAX_BOX_WEIGHT = 9  # with the largest window, values then stay below VALUE_LIMIT


def assemble(window_px: int, copies: NDArray[np.int32], trees: Trees, stages: Stages) -> Cascade:
    """Give each copy of (n_features, n_copies, 3, 6) features its own tree; drop unused ones."""
    n_copies, depth = copies.shape[1], trees.feature.shape[1]
    used, feature = np.unique(trees.feature, return_inverse=True)
    feature = feature.reshape(-1, 1, depth) * n_copies + np.arange(n_copies)[:, None]
    copied = Trees(
        feature.reshape(-1, depth).astype(np.int32),
        trees.bounds.repeat(n_copies, axis=0),
        trees.leaves.repeat(n_copies, axis=0),
    )
    boxes = copies[used].reshape(-1, *copies.shape[2:])
    return Cascade(window_px, boxes, copied, replace(stages, end=stages.end * n_copies))


def with_stage(cascade: Cascade, copies: NDArray[np.int32], trees: Trees) -> Cascade:
    """Add trees over (n_features, n_copies, 3, 6) features, with the last stage's floor."""
    old = cascade.stages
    stage = Stages(np.array([len(trees)], np.int32), old.floor[-1:], np.zeros(1, np.int32))
    new = assemble(cascade.window_px, copies, trees, stage)
    renumbered = replace(new.trees, feature=new.trees.feature + len(cascade.boxes))
    stages = Stages(
        np.r_[old.end, new.stages.end + len(cascade.trees)],
        np.r_[old.floor, stage.floor],
        np.r_[old.restart, stage.restart],
    )
    boxes = np.concatenate([cascade.boxes, new.boxes])
    return replace(cascade, boxes=boxes, trees=joined([cascade.trees, renumbered]), stages=stages)


def template_alone(template: Template, window_px: int) -> Cascade:
    """Return a cascade without trees, which passes the windows that the template scores above 0."""
    trees = Trees(*(np.zeros(shape, np.int32) for shape in ((0, 1), (0, 1, 2), (0, 2))))
    boxes = np.zeros((0, protocol.MAX_BOXES, 6), np.int32)
    return Cascade(window_px, boxes, trees, Stages(*np.zeros((3, 1), np.int32)), template)


def without_rejection(cascade: Cascade) -> Cascade:
    """Return the same classifier with only its last floor, so that it sees every window."""
    floor = np.full_like(cascade.stages.floor, NO_FLOOR)
    floor[-1] = cascade.stages.floor[-1]
    return replace(cascade, stages=replace(cascade.stages, floor=floor))


def unit_score(score: Any) -> Any:
    """Map fixed-point scores into 0..1.

    This is the logistic curve near 0.5, but it does not saturate into ties, and it needs no
    `exp`, which differs between processors.
    """
    log_odds = np.asarray(score, np.float64) / SCORE_ONE
    return 0.5 + 0.5 * log_odds / np.sqrt(log_odds * log_odds + 4)


def check_trees(trees: Trees, stages: Stages, n_features: int) -> None:
    """Raise ValueError unless the trees and stages fit together and cannot overflow."""
    n_trees, depth = trees.feature.shape
    _require(1 <= depth <= protocol.MAX_DEPTH, "the trees' depth")
    _require(trees.bounds.shape == (n_trees, depth, 2), "the shape of the bounds")
    _require(trees.leaves.shape == (n_trees, 1 << depth), "the shape of the leaves")
    _require((trees.feature >= 0) & (trees.feature < n_features), "a feature number")
    _require(np.abs(trees.bounds.astype(np.int64)) <= protocol.VALUE_LIMIT, "a bound")
    _require(trees.bounds[..., 0] <= trees.bounds[..., 1], "the order of a test's bounds")
    _require(stages.end.shape == stages.floor.shape == stages.restart.shape, "the stages' shape")
    _require(stages.end.ndim == 1 and stages.end[-1:].tolist() == [n_trees], "the last stage")
    _require(np.diff(stages.end, prepend=-1) > 0, "a stage's end")
    _require((stages.floor >= NO_FLOOR) & np.isin(stages.restart, (0, 1)), "a stage's floor")
    _require(np.abs(trees.leaves.astype(np.int64)).max(axis=1).sum() < SCORE_LIMIT // 2, "a leaf")


def check_cascade(cascade: Cascade, n_channels: int) -> None:
    """Raise ValueError unless scanning stays within its tables. Backends check no bounds."""
    boxes = cascade.boxes.astype(np.int64)
    _require(boxes.shape[1:] == (protocol.MAX_BOXES, 6), "the shape of the features")
    _require(1 <= cascade.window_px <= MAX_WINDOW_PX, "the window's size")
    template = cascade.template
    every_box = np.concatenate([boxes.reshape(-1, 6), template.boxes])
    channel, left, top, width, height, _ = every_box.T
    _require((every_box[:, : protocol.WEIGHT] >= 0).all() and channel.max() < n_channels, "a box")
    _require(np.maximum(left + width, top + height) <= cascade.window_px, "a box's extent")
    _require(np.abs(boxes[..., protocol.WEIGHT]) <= _MAX_BOX_WEIGHT, "a box's weight")
    check_trees(cascade.trees, cascade.stages, len(boxes))
    weights = template_weights(template, n_channels, cascade.window_px)
    extremes = [template.bias + 255 * side.sum() for side in (weights.clip(max=0), weights.clip(0))]
    _require(np.abs([*extremes, template.ceiling]) < SCORE_LIMIT // 2, "the template's range")
    is_blank = not (len(template.boxes) or template.bias or template.ceiling)
    _require(is_blank or not cascade.stages.restart[0], "a restart of the template")


def template_weights(template: Template, n_channels: int, window_px: int) -> NDArray[np.int64]:
    """Return the (channels, side, side) weight of each pixel."""
    weights = np.zeros((n_channels, window_px, window_px), np.int64)
    for channel, left, top, width, height, weight in template.boxes.tolist():
        weights[channel, top : top + height, left : left + width] += weight
    return weights


def _require(condition: Any, what: str) -> None:
    if not np.all(condition):
        raise ValueError(f"{what} is impossible")
