"""Finds carbon film by the edge of its hole: a Hough transform for circles.

Film may be as bright and as smooth as ice, and crowded ice as dark and as coarse as film, so
neither level nor texture decides. What film always has is a long edge, with its dark side outside
the hole, that runs from border to border.

Circles of one centre are tried together. Each family is named by its circle through the middle of
the image: the x and y of the outward direction there, and the curvature, which is 0 for a line.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from gpupick.imaging.junk import middle

_DIRECTIONS_PER_QUARTER = 24
_CURVATURES = np.arange(9) / np.arange(10, 1, -1)  # per half diagonal
_MAX_SIDE_CELLS = 80  # a larger grid is binned, as its edge would pass between those arcs
_MAX_EDGES = 4
_LEVEL_CLIP_DEVIATIONS = 20.0

# Gradients are in units of their standard deviation along one axis.
_VOTING_SD, _CLIP_SD = 2.0, 3.0
_LEAST_MEDIAN_SD = 1.5  # along the arc
_STRETCHES, _LEAST_STRETCH_SD = 4, 1.0  # the median in each part of it, as real edges are ragged
_LEAST_SUM_SD = 8.0  # of the sum along the arc, over the root of its length
_LEAST_ARC_CELLS = 16  # an arc is two cells wide, so this is four diameters
_LEAST_RADIUS_CELLS = 10  # a smaller circle may be the halo of a particle
_PROFILE_REACH_CELLS = 6
_FLANK_SHARE = 0.75
_RIM_CELLS = 1.0
_SUPPORT_SHARE = 0.75  # film over more of the image than this is taken to carry the particles


class _Edge(NamedTuple):
    """`depth` is how far each cell lies behind the arc's own `cells`.

    `drop` is how far the level falls across it. Unless it is a step, the level changes as much
    `beside` it: on a slope, or at the other flank of a filament or a fringe.
    """

    depth: NDArray[np.float64]
    cells: NDArray[np.bool_]
    drop: float
    beside: float


def find_film(relief: NDArray[np.float32], background: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Return the cells of film and of its edge, given each cell's level above the background."""
    binning = -(-max(relief.shape) // _MAX_SIDE_CELLS)
    if min(relief.shape) < 3 * binning:
        return np.zeros(relief.shape, bool)
    flat, level = _binned(relief, binning), _binned(relief + background, binning)
    # The slopes inside a thick contaminant would vote for any arc through it.
    limit = _LEVEL_CLIP_DEVIATIONS * middle(np.abs(flat))
    film = _behind(list(_edges(flat.clip(-limit, limit), level)), level.shape)
    rows, columns = (np.arange(side) // binning for side in relief.shape)
    return film.take(rows, 0, mode="clip").take(columns, 1, mode="clip")


def _behind(edges: list[_Edge], shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """Return the film behind each step, up to any like edge that faces it, as on a lacey grid."""
    film = np.zeros(shape, bool)
    for edge in edges:
        if edge.beside < _FLANK_SHARE * edge.drop:
            behind = edge.depth > -_RIM_CELLS
            for other in edges:
                is_behind = middle(edge.depth[other.cells]) > _RIM_CELLS
                if is_behind and other.drop > _FLANK_SHARE * edge.drop:
                    behind &= other.depth > -_RIM_CELLS
            film |= edge.cells if behind.mean() > _SUPPORT_SHARE else behind
    return film


def _edges(relief: NDArray[np.float64], level: NDArray[np.float64]) -> Iterator[_Edge]:
    """Yield the arcs across which the relief falls from end to end, the strongest first."""
    fall = _descent(relief)
    steepness = np.sqrt(fall[0] * fall[0] + fall[1] * fall[1])
    if not steepness.any():
        return
    sd = middle(steepness[steepness > 0]) / 1.177  # the median of a Rayleigh distribution
    fall /= np.maximum(sd, steepness / _CLIP_SD)
    place, arcs, weights = _arcs_in(level.shape)
    voting = steepness > _VOTING_SD * sd
    for _ in range(_MAX_EDGES):
        votes = (np.ascontiguousarray(a[:, voting], np.float32) for a in (place, fall))
        score, arc, offset = _best_arc(*votes, arcs, weights, _reach(level.shape))
        depth, across = _depth_and_fall(place, fall, arcs[arc], offset)
        cells = np.abs(depth) < 1
        if not score or math.fsum(across[cells]) <= _LEAST_SUM_SD * math.sqrt(cells.sum()):
            return
        voting &= (np.abs(depth) > 2) | (across < 0)
        seen = cells & (relief != 0)  # padding hides the edge
        along = arcs[arc, 0] * place[1, seen] - arcs[arc, 1] * place[0, seen]
        if _is_unbroken(across[seen][np.argsort(along, kind="stable")]):
            yield _Edge(depth, cells, *_drop_and_beside(level, depth))


def _is_unbroken(fall: NDArray[np.float64]) -> bool:
    """Given the falls along an arc, tell a hole's edge from a tangent to a large contaminant."""
    if len(fall) < _LEAST_ARC_CELLS / 2 or middle(fall) <= _LEAST_MEDIAN_SD:
        return False
    return min(map(middle, np.array_split(fall, _STRETCHES))) > _LEAST_STRETCH_SD


@numba.njit(nogil=True, cache=True)
def _drop_and_beside(level: NDArray[np.float64], depth: NDArray[np.float64]) -> tuple[float, float]:
    """Measure the mean profile across an arc, as `_Edge` describes."""
    reach = _PROFILE_REACH_CELLS
    sums, counts = np.zeros(2 * reach), np.zeros(2 * reach)
    for row, column in np.ndindex(depth.shape):
        if abs(depth[row, column]) < reach:
            sums[int(depth[row, column] + reach)] += level[row, column]
            counts[int(depth[row, column] + reach)] += 1
    is_measured = counts > counts[reach - 1 : reach + 1].max() / 3
    profile, edge = (sums / np.maximum(counts, 1))[is_measured], is_measured[:reach].sum()
    if not 0 < edge < len(profile) - 1:
        return 0.0, 0.0
    drop, top, foot = 0.0, edge - 1, edge
    for start, stop in ((edge - 1, edge), (max(edge - 2, 0), edge), (edge - 1, edge + 1)):
        if profile[start] - profile[stop] > drop:
            drop, top, foot = profile[start] - profile[stop], start, stop
    beside = max(_steepest_change(profile[: top + 1]), _steepest_change(profile[foot:]))
    return drop, beside


@numba.njit(nogil=True, cache=True)
def _steepest_change(profile: NDArray[np.float64]) -> float:
    """Return the most that a profile changes within a diameter."""
    return float(max([np.ptp(profile[i : i + 3]) for i in range(len(profile))]))


def _reach(shape: tuple[int, ...]) -> float:
    return math.sqrt(shape[0] * shape[0] + shape[1] * shape[1]) / 2


@functools.lru_cache(8)
def _arcs_in(
    shape: tuple[int, ...],
) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.float32]]:
    """Return the cells' (2, h, w) x and y, the (n, 3) families, and 1 / root length of each arc."""
    y, x = np.indices(shape) - (np.array(shape)[:, None, None] - 1) / 2
    # Tangents of half the angle give a quarter circle with no sine, whose last bit would vary.
    tangent = (math.sqrt(2) - 1) * (
        2 * np.arange(_DIRECTIONS_PER_QUARTER) / _DIRECTIONS_PER_QUARTER - 1
    )
    cos, sin = np.array([1 - tangent * tangent, 2 * tangent]) / (1 + tangent * tangent)
    directions = np.c_[np.r_[cos, -sin, -cos, sin], np.r_[sin, cos, -sin, -cos]]
    reach = _reach(shape)
    arcs = np.array(
        [(*direction, bend / reach) for bend in _CURVATURES for direction in directions],
        np.float32,
    )
    place = np.stack([x, y]).astype(np.float32)
    length = _arc_lengths(place.reshape(2, -1), arcs, reach)
    curvature, distance = arcs[:, 2:], np.arange(length.shape[1]) + 1 - reach
    is_hole = 1 + curvature * distance >= curvature * max(_LEAST_RADIUS_CELLS, reach / 3)
    weights = (is_hole & (length >= _LEAST_ARC_CELLS)) / np.sqrt(np.maximum(length, 1))
    return place, arcs, weights.astype(np.float32)


@numba.njit(nogil=True, cache=True, inline="always", error_model="numpy")
def _outside(
    x: np.float32, y: np.float32, a: np.float32, b: np.float32, curvature: np.float32
) -> tuple[np.float32, np.float32, np.float32]:
    """Return how far a place lies outside a family's own circle, and the outward x and y there."""
    out_x, out_y = a + curvature * x, b + curvature * y
    length = np.sqrt(out_x * out_x + out_y * out_y) + np.float32(1e-6)
    distance = ((a + out_x) * x + (b + out_y) * y) / (np.float32(1) + length)
    inverse = np.float32(1) / length
    return distance, out_x * inverse, out_y * inverse


@numba.njit(nogil=True, cache=True)
def _arc_lengths(
    place: NDArray[np.float32], arcs: NDArray[np.float32], reach: float
) -> NDArray[np.int32]:
    """Count the cells of each arc, which is two cells wide."""
    counts = np.zeros((len(arcs), int(2 * reach) + 2), np.int32)
    for arc, (a, b, c) in enumerate(arcs):
        for i in range(place.shape[1]):
            distance = _outside(place[0, i], place[1, i], a, b, c)[0]
            counts[arc, int(distance + np.float32(reach))] += 1
    return counts[:, :-1] + counts[:, 1:]


@numba.njit(nogil=True, cache=True, error_model="numpy")
def _best_arc(
    place: NDArray[np.float32],
    fall: NDArray[np.float32],
    arcs: NDArray[np.float32],
    weights: NDArray[np.float32],
    reach: float,
) -> tuple[float, int, float]:
    """Return the score, family and distance of the arc across which the voters fall most."""
    best, best_arc, best_offset = 0.0, 0, 0
    offsets, votes = np.empty(place.shape[1], np.uint32), np.empty(place.shape[1], np.float32)
    sums = np.empty(weights.shape[1] + 1, np.float32)
    for arc in range(len(arcs)):
        a, b, c = arcs[arc]
        for i in range(len(votes)):
            distance, out_x, out_y = _outside(place[0, i], place[1, i], a, b, c)
            offsets[i] = np.int32(distance + np.float32(reach))
            votes[i] = fall[0, i] * out_x + fall[1, i] * out_y
        sums[:] = 0
        for i in range(len(votes)):
            sums[offsets[i]] += votes[i]
        for offset in range(weights.shape[1]):
            score = (sums[offset] + sums[offset + 1]) * weights[arc, offset]
            if score > best:
                best, best_arc, best_offset = score, arc, offset
    return best, best_arc, best_offset + 1 - reach


@numba.njit(nogil=True, cache=True)
def _depth_and_fall(
    place: NDArray[np.float32],
    fall: NDArray[np.float64],
    arc: NDArray[np.float32],
    offset: float,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return how many cells behind the arc each cell lies, and its fall in that direction."""
    depth, across = np.empty(place.shape[1:]), np.empty(place.shape[1:])
    a, b, c = arc
    for y, x in np.ndindex(depth.shape):
        distance, out_x, out_y = _outside(place[0, y, x], place[1, y, x], a, b, c)
        depth[y, x] = distance - offset
        across[y, x] = fall[0, y, x] * out_x + fall[1, y, x] * out_y
    return depth, across


@numba.njit(nogil=True, cache=True)
def _descent(level: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return (2, h, w): minus Sobel's gradient, along x and along y."""
    rows, columns = level.shape
    fall = np.zeros((2, rows, columns))
    for y in range(rows):
        up, down = max(y - 1, 0), min(y + 1, rows - 1)
        for x in range(columns):
            left, right = max(x - 1, 0), min(x + 1, columns - 1)
            for row, column in ((up, left), (y, x), (y, x), (down, right)):
                fall[0, y, x] += level[row, left] - level[row, right]
                fall[1, y, x] += level[up, column] - level[down, column]
    return fall


@numba.njit(nogil=True, cache=True)
def _binned(cells: NDArray[np.float32], binning: int) -> NDArray[np.float64]:
    out = np.zeros((cells.shape[0] // binning, cells.shape[1] // binning))
    for y in range(out.shape[0] * binning):
        for x in range(out.shape[1] * binning):
            out[y // binning, x // binning] += cells[y, x]
    return out
