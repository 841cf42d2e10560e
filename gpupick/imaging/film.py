"""Finds carbon film by the edge of its hole: a Hough transform for circles.

Film may be as bright and as smooth as ice, and crowded ice as dark and as coarse as film, so
neither level nor texture decides. What film always has is a long edge, with its dark side outside
the hole, that runs from border to border.

Circles of one centre are tried together. Each family is named by its circle through the middle of
the image: the x and y of the outward direction there, and the curvature, which is 0 for a line.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from gpupick.compiling import compiled, helper
from gpupick.imaging.junk import SD_PER_MEDIAN_DEVIATION
from gpupick.imaging.median import middle, middle_size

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
_LEAST_STEP_SD = 2.0  # of cells; simulated filaments leave under 1, and carbon over 5
_VOTE_UNITS = 1 << 14  # votes are integers, so that an edge's can be taken back exactly
_SUPPORT_SHARE = 0.75  # film over more of the image than this is taken to carry the particles


class _Edge(NamedTuple):
    """`depth` is how far each cell lies behind the arc, whose own cells lie within 1 of it.

    `drop` is how far the level falls across it. Unless it is a step, the level changes as much
    `beside` it: on a slope, or at the other flank of a filament or a fringe.
    """

    depth: NDArray[np.float64]
    drop: float
    beside: float


def find_film(relief: NDArray[np.float32], background: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Return the cells of film and of its edge, given each cell's level above the background."""
    rows, columns = relief.shape
    binning = -(-max(rows, columns) // _MAX_SIDE_CELLS)
    if min(rows, columns) < 3 * binning:
        return np.zeros(relief.shape, bool)
    return _film(relief, background, binning, *_arcs_in((rows // binning, columns // binning)))


def find_film_among_filaments(
    relief: NDArray[np.float32], background: NDArray[np.float32]
) -> NDArray[np.bool_]:
    """A filament has a long edge too, so return film only if it is darker than the ice beside it.

    The rim on the ice is left out, as it would take a width from each filament that ends there.
    """
    film = find_film(relief, background)
    if not film.any():
        return film
    behind, before = _grown(~film, 5) & ~_grown(~film, 2), _grown(film, 4) & ~_grown(film, 1)
    level, sd = relief + background, SD_PER_MEDIAN_DEVIATION * np.median(np.abs(relief))
    step = (
        np.median(level[before]) - np.median(level[behind]) if behind.any() and before.any() else 0
    )
    return ~_grown(~film, round(_RIM_CELLS)) & (step > _LEAST_STEP_SD * sd)


def _grown(cells: NDArray[np.bool_], reach: int) -> NDArray[np.bool_]:
    around = sliding_window_view(np.pad(cells, reach), (2 * reach + 1, 2 * reach + 1))
    return np.asarray(around.any(axis=(2, 3)))


@compiled
def _film(
    relief: NDArray[np.float32],
    background: NDArray[np.float32],
    binning: int,
    place: NDArray[np.float32],
    arcs: NDArray[np.float32],
    weights: NDArray[np.float32],
    reach: float,
) -> NDArray[np.bool_]:
    rows, columns = len(relief) // binning, relief.shape[1] // binning
    flat, level = np.zeros((rows, columns)), np.zeros(rows * columns)
    for y, x in np.ndindex(rows * binning, columns * binning):
        flat[y // binning, x // binning] += relief[y, x]
        level[y // binning * columns + x // binning] += relief[y, x] + background[y, x]
    # The slopes inside a thick contaminant would vote for any arc through it.
    limit = _LEVEL_CLIP_DEVIATIONS * middle(np.abs(flat.ravel()))
    for i in range(flat.size):
        flat.flat[i] = min(max(flat.flat[i], -limit), limit)
    binned = _behind(_edges(flat, level, place, arcs, weights, reach), flat.size)
    film = np.zeros(relief.shape, np.bool_)
    if binned.any():
        for y, x in np.ndindex(film.shape):
            row, column = min(y // binning, rows - 1), min(x // binning, columns - 1)
            film[y, x] = binned[row * columns + column]
    return film


@helper
def _behind(edges: list[_Edge], n_cells: int) -> NDArray[np.bool_]:
    """Return the film behind each step, up to any like edge that faces it, as on a lacey grid."""
    film, along_other = np.zeros(n_cells, np.bool_), np.empty(n_cells)
    for edge in edges:
        if edge.beside >= _FLANK_SHARE * edge.drop:
            continue
        behind = edge.depth > -_RIM_CELLS
        for other in edges:
            count = 0
            for i in range(n_cells):
                along_other[count] = edge.depth[i]
                count += abs(other.depth[i]) < 1
            if middle(along_other[:count]) > _RIM_CELLS and other.drop > _FLANK_SHARE * edge.drop:
                for i in range(n_cells):
                    behind[i] &= other.depth[i] > -_RIM_CELLS
        is_support = behind.sum() > _SUPPORT_SHARE * n_cells
        for i in range(n_cells):
            film[i] |= abs(edge.depth[i]) < 1 if is_support else behind[i]
    return film


@helper
def _edges(
    relief: NDArray[np.float64],
    level: NDArray[np.float64],
    place: NDArray[np.float32],
    arcs: NDArray[np.float32],
    weights: NDArray[np.float32],
    reach: float,
) -> list[_Edge]:
    """Return the arcs across which the relief falls from end to end, the strongest first."""
    fall, voting = _falls_and_voters(relief)
    tally, edges = np.zeros((len(arcs), weights.shape[1] + 1), np.int32), []
    changing = voting.copy()
    along, seen = np.empty(relief.size, np.float32), np.empty(relief.size)
    for n_tried in range(_MAX_EDGES):
        _add_votes(place, fall, changing, n_tried > 0, arcs, reach, tally)
        arc, offset = _best_arc(tally, weights)
        if arc < 0:
            break
        depth, across = _depth_and_fall(place, fall, arcs[arc], offset + 1 - reach)
        total, n_cells, n_seen = 0.0, 0, 0
        for i in range(relief.size):
            changing[i] = voting[i] and abs(depth[i]) <= 2 and across[i] >= 0
            voting[i] ^= changing[i]
            if abs(depth[i]) < 1:
                total, n_cells = total + across[i], n_cells + 1
                along[n_seen] = arcs[arc, 0] * place[1, i] - arcs[arc, 1] * place[0, i]
                seen[n_seen] = across[i]
                n_seen += relief.flat[i] != 0  # padding hides the edge
        if total <= _LEAST_SUM_SD * math.sqrt(n_cells):
            break
        if _is_unbroken(seen[:n_seen], along[:n_seen]):
            edges.append(_Edge(depth, *_drop_and_beside(level, depth)))
    return edges


@helper
def _is_unbroken(fall: NDArray[np.float64], along: NDArray[np.float32]) -> bool:
    """Given the falls along an arc, tell a hole's edge from a tangent to a large contaminant."""
    if len(fall) < _LEAST_ARC_CELLS / 2 or middle(fall) <= _LEAST_MEDIAN_SD:
        return False
    in_order = np.empty_like(fall)
    for i in range(len(fall)):
        rank = 0
        for j in range(len(fall)):
            rank += along[j] <= along[i] if j < i else along[j] < along[i]
        in_order[rank] = fall[i]
    length, n_longer = divmod(len(fall), _STRETCHES)
    for i in range(_STRETCHES):
        start = i * length + min(i, n_longer)
        if middle(in_order[start : start + length + (i < n_longer)]) <= _LEAST_STRETCH_SD:
            return False
    return True


@helper
def _drop_and_beside(level: NDArray[np.float64], depth: NDArray[np.float64]) -> tuple[float, float]:
    """Measure the mean profile across an arc, as `_Edge` describes."""
    reach = _PROFILE_REACH_CELLS
    sums, counts = np.zeros(2 * reach), np.zeros(2 * reach)
    for i in range(len(depth)):
        if abs(depth[i]) < reach:
            sums[int(depth[i] + reach)] += level[i]
            counts[int(depth[i] + reach)] += 1
    profile, length, edge = np.empty(2 * reach), 0, 0
    for i in range(2 * reach):
        if counts[i] > max(counts[reach - 1], counts[reach]) / 3:
            profile[length] = sums[i] / counts[i]
            length, edge = length + 1, edge + (i < reach)
    profile = profile[:length]
    if not 0 < edge < len(profile) - 1:
        return 0.0, 0.0
    drop, top, foot = 0.0, edge - 1, edge
    for start, stop in ((edge - 1, edge), (max(edge - 2, 0), edge), (edge - 1, edge + 1)):
        if profile[start] - profile[stop] > drop:
            drop, top, foot = profile[start] - profile[stop], start, stop
    beside = max(_steepest_change(profile[: top + 1]), _steepest_change(profile[foot:]))
    return drop, beside


@helper
def _steepest_change(profile: NDArray[np.float64]) -> float:
    """Return the most that a profile changes within a diameter."""
    change = 0.0
    for i in range(len(profile)):
        for j in range(i + 1, min(i + 3, len(profile))):
            change = max(change, abs(profile[j] - profile[i]))
    return change


@functools.lru_cache(8)
def _arcs_in(
    shape: tuple[int, int],
) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.float32], float]:
    """Return the cells' x and y, the (n, 3) families, 1 / root length of each arc, the reach."""
    y, x = np.indices(shape) - (np.array(shape)[:, None, None] - 1) / 2
    # Tangents of half the angle give a quarter circle with no sine, whose last bit would vary.
    tangent = (math.sqrt(2) - 1) * (
        2 * np.arange(_DIRECTIONS_PER_QUARTER) / _DIRECTIONS_PER_QUARTER - 1
    )
    cos, sin = np.array([1 - tangent * tangent, 2 * tangent]) / (1 + tangent * tangent)
    directions = np.c_[np.r_[cos, -sin, -cos, sin], np.r_[sin, cos, -sin, -cos]]
    reach = math.sqrt(shape[0] * shape[0] + shape[1] * shape[1]) / 2
    arcs = np.array(
        [(*direction, bend / reach) for bend in _CURVATURES for direction in directions],
        np.float32,
    )
    place = np.stack([x.ravel(), y.ravel()]).astype(np.float32)
    rings = _ring_lengths(place, arcs, reach)
    length = rings[:, :-1] + rings[:, 1:]  # an arc is two rings wide
    curvature, distance = arcs[:, 2:], np.arange(length.shape[1]) + 1 - reach
    is_hole = 1 + curvature * distance >= curvature * max(_LEAST_RADIUS_CELLS, reach / 3)
    weights = (is_hole & (length >= _LEAST_ARC_CELLS)) / np.sqrt(np.maximum(length, 1))
    return place, arcs, weights.astype(np.float32), reach


@helper
def _outside(
    x: np.float32, y: np.float32, a: np.float32, b: np.float32, curvature: np.float32
) -> tuple[np.float32, np.float32, np.float32]:
    """Return how far a place lies outside a family's own circle, and the outward x and y there."""
    out_x, out_y = a + curvature * x, b + curvature * y
    length = np.sqrt(out_x * out_x + out_y * out_y) + np.float32(1e-6)
    distance = ((a + out_x) * x + (b + out_y) * y) / (np.float32(1) + length)
    inverse = np.float32(1) / length
    return distance, out_x * inverse, out_y * inverse


@compiled
def _ring_lengths(
    place: NDArray[np.float32], arcs: NDArray[np.float32], reach: float
) -> NDArray[np.int32]:
    """Count the cells of each ring of a family, which is one cell wide."""
    counts = np.zeros((len(arcs), int(2 * reach) + 2), np.int32)
    offsets, x, y = np.empty(place.shape[1], np.uint32), place[0], place[1]
    for arc in range(len(arcs)):
        a, b, c = arcs[arc]
        for i in range(len(offsets)):
            offsets[i] = np.int32(_outside(x[i], y[i], a, b, c)[0] + np.float32(reach))
        for offset in offsets:
            counts[arc, offset] += 1
    return counts


@helper
def _add_votes(
    place: NDArray[np.float32],
    fall: NDArray[np.float64],
    voting: NDArray[np.bool_],
    takes_back: bool,
    arcs: NDArray[np.float32],
    reach: float,
    tally: NDArray[np.int32],
) -> None:
    """Add each voter's outward fall to its ring in every family, or take it back."""
    voters, count, sign = np.empty((4, len(voting)), np.float32), 0, -1 if takes_back else 1
    x, y, fall_x, fall_y = voters[0], voters[1], voters[2], voters[3]
    for i in range(len(voting)):
        x[count], y[count] = place[0, i], place[1, i]
        fall_x[count], fall_y[count] = sign * fall[0, i], sign * fall[1, i]
        count += voting[i]
    offsets, votes = np.empty(count, np.uint32), np.empty(count, np.int32)
    for arc in range(len(arcs)):
        (a, b, c), rings = arcs[arc], tally[arc]
        for i in range(len(votes)):
            distance, out_x, out_y = _outside(x[i], y[i], a, b, c)
            offsets[i] = np.int32(distance + np.float32(reach))
            votes[i] = np.int32((fall_x[i] * out_x + fall_y[i] * out_y) * np.float32(_VOTE_UNITS))
        for i in range(len(votes)):
            rings[offsets[i]] += votes[i]


@helper
def _best_arc(tally: NDArray[np.int32], weights: NDArray[np.float32]) -> tuple[int, int]:
    """Return the family and first ring of the arc across which the voters fall most, or -1."""
    best, best_arc, best_offset = np.float32(0), -1, 0
    scores = np.empty(weights.shape[1], np.float32)
    for arc in range(len(tally)):
        rings, weight, is_better = tally[arc], weights[arc], False
        for offset in range(len(scores)):
            scores[offset] = (
                np.float32(np.int32(rings[offset] + rings[offset + 1])) * weight[offset]
            )
            is_better |= scores[offset] > best
        for offset in range(len(scores) if is_better else 0):
            if scores[offset] > best:
                best, best_arc, best_offset = scores[offset], arc, offset
    return best_arc, best_offset


@helper
def _depth_and_fall(
    place: NDArray[np.float32],
    fall: NDArray[np.float64],
    arc: NDArray[np.float32],
    offset: float,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return how many cells behind the arc each cell lies, and its fall in that direction."""
    depth, across = np.empty(place.shape[1]), np.empty(place.shape[1])
    a, b, c = arc
    for i in range(len(depth)):
        distance, out_x, out_y = _outside(place[0, i], place[1, i], a, b, c)
        depth[i] = distance - offset
        across[i] = fall[0, i] * out_x + fall[1, i] * out_y
    return depth, across


@helper
def _falls_and_voters(level: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Return minus Sobel's gradient along x and y, in clipped deviations, and where it is steep."""
    rows, columns = level.shape
    fall, steepness = np.zeros((2, level.size)), np.empty(level.size)
    for y in range(rows):
        up, down = max(y - 1, 0), min(y + 1, rows - 1)
        for x in range(columns):
            left, right, i = max(x - 1, 0), min(x + 1, columns - 1), y * columns + x
            for row, column in ((up, left), (y, x), (y, x), (down, right)):
                fall[0, i] += level[row, left] - level[row, right]
                fall[1, i] += level[up, column] - level[down, column]
            steepness[i] = math.sqrt(fall[0, i] * fall[0, i] + fall[1, i] * fall[1, i])
    sd = middle_size(steepness) / 1.177  # the median of a Rayleigh distribution
    for i in range(level.size if sd else 0):
        unit = max(sd, steepness[i] / _CLIP_SD)
        fall[0, i] /= unit
        fall[1, i] /= unit
    return fall, steepness > _VOTING_SD * sd
