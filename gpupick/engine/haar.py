"""Haar features: their types, the pool of all positions and scales, and their symmetric forms."""

import functools
import itertools
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.protocol import (
    CHANNEL,
    HEIGHT,
    LEFT,
    MAX_BOXES,
    TOP,
    WIDTH,
    quarter_rotated,
)

# Each type is a grid of equal cells, written as (left, top, width, height, weight) boxes in cells.
# The first box covers the grid. The first five sum to zero and estimate derivatives.
TYPES = {
    "edge_x": [(0, 0, 2, 1, 1), (0, 0, 1, 1, -2)],
    "edge_y": [(0, 0, 1, 2, 1), (0, 0, 1, 1, -2)],
    "line_x": [(0, 0, 3, 1, 1), (1, 0, 1, 1, -3)],
    "line_y": [(0, 0, 1, 3, 1), (0, 1, 1, 1, -3)],
    "checker": [(0, 0, 2, 2, 1), (0, 0, 1, 1, -2), (1, 1, 1, 1, -2)],
    "spot": [(0, 0, 3, 3, 1), (1, 1, 1, 1, -9)],
    "box": [(0, 0, 1, 1, 1)],
}
DERIVATIVE_TYPES = tuple(TYPES)[:5]
CELL_SIDES_PX = (2, 3, 4, 6, 8, 11, 16, 22, 32, 45, 64)
MAX_CELL_ASPECT = 4

# The transforms that preserve an object's class: none, flips, or flips and quarter turns.
Symmetry = Literal["none", "rectangle", "square"]


@functools.lru_cache(maxsize=8)
def haar_pool(
    window_px: int, types: tuple[str, ...], n_channels: int = 1, least_step_px: int = 2
) -> NDArray[np.int32]:
    """Return (n, 3, 6) boxes: each type in each channel, scale and position.

    Positions lie half a cell apart, and at least `least_step_px`.
    """
    groups = []
    for name, width, height in itertools.product(types, CELL_SIDES_PX, CELL_SIDES_PX):
        shape = np.zeros((MAX_BOXES, 6), np.int32)
        shape[: len(TYPES[name]), 1:] = np.multiply(TYPES[name], (width, height, width, height, 1))
        room_x, room_y = window_px - shape[0, WIDTH], window_px - shape[0, HEIGHT]
        if min(room_x, room_y) < 0 or max(width, height) > MAX_CELL_ASPECT * min(width, height):
            continue
        channel, top, left = np.meshgrid(
            np.arange(n_channels),
            _positions(room_y, max(least_step_px, height // 2)),
            _positions(room_x, max(least_step_px, width // 2)),
        )
        boxes = np.tile(shape, (channel.size, 1, 1))
        for column, offset in ((CHANNEL, channel), (TOP, top), (LEFT, left)):
            boxes[:, :, column] += offset.reshape(-1, 1).astype(np.int32)
        groups.append(boxes)
    return np.concatenate(groups)


def _positions(room_px: int, stride: int) -> NDArray[np.int64]:
    """Return offsets up to room_px that include the centred one."""
    return np.arange(room_px // 2 % stride, room_px + 1, stride)


def sample_pool(
    pool: NDArray[np.int32], window_px: int, count: int, rng: np.random.Generator
) -> NDArray[np.int32]:
    """Draw features, favouring the central ones and the large ones, of which there are few."""
    whole = pool[:, 0].astype(np.float64)
    off_centre = (whole[:, [LEFT, TOP]] + whole[:, [WIDTH, HEIGHT]] / 2) / window_px - 0.5
    size = np.sqrt(whole[:, WIDTH] * whole[:, HEIGHT])
    odds = size / (1 + (off_centre**2).sum(axis=1) / 0.25**2) ** 3
    chosen = rng.choice(len(pool), min(count, len(pool)), replace=False, p=odds / odds.sum())
    return pool[np.sort(chosen)]


def symmetric_copies(
    boxes: NDArray[np.int32], window_px: int, symmetry: Symmetry
) -> NDArray[np.int32]:
    """Return (n, n_copies, 3, 6): each feature in all its rotated and mirrored forms."""
    if symmetry == "none":
        return boxes[:, None]
    mirrored = boxes.copy()
    mirrored[..., LEFT] = window_px - boxes[..., LEFT] - boxes[..., WIDTH]
    turns = (0, 2) if symmetry == "rectangle" else (0, 2, 1, 3)
    forms = [quarter_rotated(form, window_px, n) for form in (boxes, mirrored) for n in turns]
    return np.stack(forms, axis=1)
