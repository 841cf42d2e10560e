"""From prepared images to hits, candidates and peaks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends import protocol
from gpupick.backends.frames import FRACTION_BITS, NEUTRAL_GREY, ONE_PIXEL, Frames
from gpupick.backends.integral_image import feature_values, integrate
from gpupick.backends.protocol import Cascade, hit_score, quarter_rotated
from gpupick.backends.reference.preparing import median_of_positive


def tables(images: NDArray[np.uint8], frames: Frames) -> NDArray[np.uint32]:
    shape = frames.table_shape[0] - 1, frames.table_shape[1] - 1
    grey = np.stack([rotated(images, at, shape) for at in frames.placement], axis=1)
    return integrate(grey)


def scan(tables: NDArray[np.uint32], frames: Frames, cascade: Cascade) -> NDArray[np.uint32]:
    height, width = frames.image_shape
    hits = np.zeros((len(tables), height, width), np.uint32)
    for image, orientation in np.ndindex(len(tables), frames.orientations.count):
        turns, frame = divmod(orientation, frames.orientations.per_quarter)
        v, u = np.indices(frames.grid_shape)[:, :: frames.stride, :: frames.stride].reshape(2, -1)
        x, y = _nearest_pixels(*_centres(frames, frame, u, v))
        inside = np.flatnonzero((x >= 0) & (x < width) & (y >= 0) & (y < height))
        kept, score = _survivors(tables[image, frame], u[inside], v[inside], cascade, turns)
        hit = ((score + protocol.SCORE_LIMIT + 1) << protocol.ORIENTATION_BITS) - 1
        at = y[inside[kept]], x[inside[kept]]
        np.maximum.at(hits[image], at, (hit - orientation).astype(np.uint32))
    return hits


def peaks(hits: NDArray[np.uint32], radius_px: float) -> NDArray[np.int64]:
    reach = max(int(radius_px), protocol.CENTROID_REACH_PX)
    padded = np.pad(hits, ((0, 0), (reach, reach), (reach, reach))).astype(np.int64)
    image, y, x = np.nonzero(padded)
    for dy, dx in np.indices((2 * reach + 1,) * 2).reshape(2, -1).T - reach:
        if dx * dx + dy * dy <= radius_px * radius_px:
            own, other = padded[image, y, x], padded[image, y + dy, x + dx]
            unbeaten = own > other if (dy, dx) < (0, 0) else own >= other
            image, y, x = image[unbeaten], y[unbeaten], x[unbeaten]
    hit, near = padded[image, y, x], protocol.CENTROID_REACH_PX
    sums = np.zeros((3, len(hit)), np.int64)
    for dy, dx in np.indices((2 * near + 1,) * 2).reshape(2, -1).T - near:
        below = hit_score(hit) - hit_score(padded[image, y + dy, x + dx])
        sums += np.outer(
            [1, dx, dy], protocol.CENTROID_DROP - below.clip(0, protocol.CENTROID_DROP)
        )
    return np.stack([image, y - reach, x - reach, hit, *sums], axis=1)


def candidates(tables: NDArray[np.uint32], frames: Frames, cascade: Cascade) -> NDArray[np.int32]:
    (height, width), rows, shift = frames.image_shape, [], protocol.table_shift_for(cascade)
    for image, orientation in np.ndindex(len(tables), frames.orientations.count):
        turns, frame = divmod(orientation, frames.orientations.per_quarter)
        v, u = np.indices(frames.grid_shape)
        response = _response(tables[image, frame], u, v, cascade, turns)
        x, y = _nearest_pixels(*_centres(frames, frame, u, v))
        inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        v, u = np.argwhere(inside[1:-1, 1:-1]).T + 1
        is_maximum = np.ones(len(u), bool)
        for dv, du in np.indices((3, 3)).reshape(2, -1).T - 1:
            own, other = response[v, u], response[v + dv, u + du]
            is_maximum &= own > other if (dv, du) < (0, 0) else own >= other
        listed = np.flatnonzero(is_maximum | (u % frames.stride + v % frames.stride == 0))
        kept, score = _survivors(tables[image, frame], u[listed], v[listed], cascade, turns, shift)
        v, u, is_maximum = v[listed[kept]], u[listed[kept]], is_maximum[listed[kept]]
        along = is_maximum * _vertex(response[v, u - 1], response[v, u], response[v, u + 1])
        down = is_maximum * _vertex(response[v - 1, u], response[v, u], response[v + 1, u])
        x, y = _centres(frames, frame, u + along, v + down)
        window = v * frames.grid_shape[1] + u
        rows.append(np.stack(np.broadcast_arrays(image, orientation, window, score, x, y), 1))
    return np.concatenate(rows).astype(np.int32)


def match_excess(images: NDArray[np.uint8], cascade: Cascade) -> NDArray[np.int16]:
    boxes, side = cascade.template.boxes, protocol.MATCH_BLOCK
    v, u = np.indices(protocol.match_grid(images.shape[2:], cascade.window_px))
    v, u = v * protocol.MATCH_STRIDE_PX, u * protocol.MATCH_STRIDE_PX
    rows, columns = v.shape[0] // side, v.shape[1] // side
    neutral, excess = integrate(np.full_like(images[0], NEUTRAL_GREY)), []
    for table in integrate(images):
        response = np.zeros_like(u) + feature_values(table - neutral, boxes, u, v)
        limit = protocol.STRONG_MEDIANS * median_of_positive(abs(response))
        blocks = response[: rows * side, : columns * side].reshape(rows, side, columns, side)
        is_masked = 2 * np.count_nonzero(blocks, axis=(1, 3)) <= side * side
        strong = (np.sign(blocks) * (abs(blocks) > limit)).sum(axis=(1, 3))
        excess.append(np.where(is_masked, protocol.MOSTLY_MASKED, strong))
    return np.array(excess, np.int16)


def windows(
    channels: NDArray[np.uint8], placements: NDArray[np.int32], side_px: int
) -> NDArray[np.uint8]:
    cut = [rotated(channels, at, (side_px, side_px)) for at in placements]
    return np.array(cut, np.uint8).reshape(-1, len(channels), side_px, side_px)


def rotated(
    images: NDArray[np.uint8], placement: NDArray[np.int32], shape_yx: tuple[int, int]
) -> NDArray[np.uint8]:
    """Sample (..., h, w) images bilinearly, with 8-bit weights, on a rotated grid."""
    v, u = np.indices(shape_yx)
    x, y = _position(placement, u, v)
    border = [(0, 0)] * (images.ndim - 2) + [(1, 1), (1, 1)]
    padded = np.pad(images, border, constant_values=NEUTRAL_GREY).astype(np.int64)
    right, down = (x >> 8) & 255, (y >> 8) & 255
    total = np.full((*images.shape[:-2], *shape_yx), 1 << 15)
    for dy, weight_y in ((0, 256 - down), (1, down)):
        for dx, weight_x in ((0, 256 - right), (1, right)):
            row = np.clip((y >> FRACTION_BITS) + dy + 1, 0, padded.shape[-2] - 1)
            column = np.clip((x >> FRACTION_BITS) + dx + 1, 0, padded.shape[-1] - 1)
            total += weight_y * weight_x * padded[..., row, column]
    return (total >> 16).astype(np.uint8)


def _position(placement: NDArray[np.int32], u: Any, v: Any) -> tuple[Any, Any]:
    x, y, cos, sin = placement.tolist()
    exact = x + u * cos - v * sin, y + u * sin + v * cos
    return np.floor(exact[0]).astype(np.int64), np.floor(exact[1]).astype(np.int64)


def _centres(frames: Frames, frame: int, u: Any, v: Any) -> tuple[Any, Any]:
    """Return where in the image the windows that start at [v, u] are centred, in fixed point."""
    half = (frames.window_px - 1) / 2
    return _position(frames.placement[frame], u + half, v + half)


def _nearest_pixels(x: Any, y: Any) -> tuple[Any, Any]:
    return (x + ONE_PIXEL // 2) >> FRACTION_BITS, (y + ONE_PIXEL // 2) >> FRACTION_BITS


def _vertex(before: Any, own: Any, after: Any) -> Any:
    """Return the offset in pixels from the middle of three values to their parabola's peak."""
    rise, bend = own - before, np.maximum(2 * own - before - after, 1)
    steps = ((rise << protocol.SUBPIXEL_BITS) + bend // 2) // bend
    return steps / (1 << protocol.SUBPIXEL_BITS) - 0.5


def _response(
    table: NDArray[np.uint32], u: NDArray[Any], v: NDArray[Any], cascade: Cascade, turns: int
) -> NDArray[np.int64]:
    """Return the template's scores before its ceiling."""
    boxes = quarter_rotated(cascade.template.boxes, cascade.window_px, turns)
    return np.full(u.shape, cascade.template.bias, np.int64) + feature_values(table, boxes, u, v)


def _survivors(
    table: NDArray[np.uint32],
    u: NDArray[Any],
    v: NDArray[Any],
    cascade: Cascade,
    turns: int,
    table_shift: int = 0,
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return which windows pass every stage, and their scores."""
    boxes = quarter_rotated(cascade.boxes, cascade.window_px, turns)
    trees, stages = cascade.trees, cascade.stages
    kept, start = np.arange(len(u)), 0
    score = np.minimum(_response(table, u, v, cascade, turns), cascade.template.ceiling)
    table = table >> np.uint32(table_shift) << np.uint32(table_shift)
    for end, floor, restart in zip(stages.end, stages.floor, stages.restart, strict=True):
        if restart:
            score[:] = 0
        for tree in range(start, end):
            leaf = np.zeros(len(u), np.int64)
            for feature, (low, high) in zip(trees.feature[tree], trees.bounds[tree], strict=True):
                values = feature_values(table, boxes[feature], u, v)
                leaf = 2 * leaf + ((low <= values) & (values <= high))
            score += trees.leaves[tree, leaf]
        passed = score >= floor
        kept, score, u, v, start = kept[passed], score[passed], u[passed], v[passed], end
    return kept, score
