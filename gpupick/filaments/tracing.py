"""From a map of hits to the axes of filaments, by seed and extend with an X-drop, as in BLAST.

A trace starts at the best remaining hit. At each step it looks ahead along a fan of arcs, and moves
a little along the best one. Once its summed evidence has dropped too far below its maximum, it
stops and is cut back to that maximum. It can thus bridge short gaps. All lengths are working
pixels. Decisions use only + - * / and square roots, so every processor gives the same traces.
"""

from dataclasses import dataclass

import numba
import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import Orientations
from gpupick.backends.protocol import ORIENTATION_BITS, SCORE_LIMIT, SCORE_ONE
from gpupick.compiling import compiled
from gpupick.formats.filaments import Line

WIDTH_PX = 8.0  # of a filament, once micrographs are resampled
STEP_PX = WIDTH_PX / 2
# The log odds of a pixel without a hit. A cascade may reject everything below this.
LEAST_LOG_ODDS = -2.0
_MOST_LOG_ODDS = 3.0  # a cap, so that a stronger neighbour cannot pull a trace away
_START_LOG_ODDS = 1.0
HIDDEN_LOG_ODDS = -0.375  # at a crossing or under a mask
_ALIGNED_COS = 0.93  # about 22 degrees
_X_DROP = 24.0  # of summed log odds: a gap of six widths
_LOOK_AHEAD_STEPS = 14
# Spacing of the fan's headings, in radians, and their number on each side.
_TURN, _N_TURNS = 0.025, 4
_BEND, _N_BENDS = 0.01, 6  # the same for its curvatures, in radians per step
# Penalties in log odds, per squared index of the heading and of the curvature.
_TURN_COST, _BEND_COST = 0.25, 0.25
_CLAIMED_PX = 0.7 * WIDTH_PX
_BORDER_PX = round(WIDTH_PX)  # detectors and motion correction leave lines along the border
_CENTRING_PX = 3
_SMOOTHING_STEPS, _LEAST_WEIGHT = 10, 0.02
_LEAST_STEPS = 6
_MOST_STEPS = 4096

HIDDEN = 1  # in place of a hit: under a mask, or taken by another trace
_ORIENTATION_MASK = (1 << ORIENTATION_BITS) - 1


@dataclass(frozen=True, eq=False)
class Trace:
    """An axis with points about `STEP_PX` apart, and the (n,) log odds at each.

    `doubts` are the indices of the points at which it may have jumped to another filament.
    """

    xy: Line
    log_odds: NDArray[np.float64]
    doubts: tuple[int, ...] = ()

    @property
    def evidence(self) -> float:
        """The summed log odds. Each is capped, so that a short trace cannot score high."""
        return float(np.minimum(self.log_odds, _MOST_LOG_ODDS).sum())


def pixels_at(xy: Line, shape_yx: tuple[int, ...]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the rows and columns of the pixels nearest to (n, 2) points."""
    x, y = np.clip(np.rint(xy), 0, np.array(shape_yx[::-1]) - 1).astype(np.int64).T
    return y, x


def hidden(hits: NDArray[np.uint32], mask: NDArray[np.bool_]) -> NDArray[np.uint32]:
    """Return (h, w) hits without those under the mask or at the border."""
    shown, inner = np.full(mask.shape, HIDDEN, np.uint32), (slice(_BORDER_PX, -_BORDER_PX),) * 2
    np.copyto(shown[inner], hits[inner], where=~mask[inner])
    return shown


def trace_hits(hits: NDArray[np.uint32], orientations: Orientations) -> list[Trace]:
    """Return the traces in an (h, w) map of hits, the one with the best hit first."""
    angle = np.radians(np.arange(orientations.count) * orientations.step_deg)
    directions = np.round(np.c_[np.cos(angle), np.sin(angle)], 6)
    field = _without_holes(hits, directions)
    least_start = (round(_START_LOG_ODDS * SCORE_ONE) + SCORE_LIMIT) << ORIENTATION_BITS
    starts = np.flatnonzero(hits >= least_start)
    starts = starts[np.argsort(~hits.ravel()[starts], kind="stable")]
    return [
        Trace(rows[:, :2].copy(), rows[:, 2].copy()) for rows in _trace(field, directions, starts)
    ]


@compiled
def _without_holes(hits: NDArray[np.uint32], directions: NDArray[np.float64]) -> NDArray[np.uint32]:
    """Copy each hit to its two neighbours along its direction, as a rotated grid skips pixels."""
    field = hits.copy()
    for y in range(1, hits.shape[0] - 1):
        for x in range(1, hits.shape[1] - 1):
            hit = hits[y, x]
            if hit > HIDDEN:
                dx, dy = _direction(directions, hit)
                right, down = round(dx), round(dy)
                field[y + down, x + right] = max(field[y + down, x + right], hit)
                field[y - down, x - right] = max(field[y - down, x - right], hit)
    return field


@compiled
def _trace(
    field: NDArray[np.uint32], directions: NDArray[np.float64], starts: NDArray[np.int64]
) -> list[NDArray[np.float64]]:
    """Return (n, 3) x, y and log odds for each trace."""
    traces, path = [], np.empty((2 * _MOST_STEPS + 1, 2))
    for start in starts:
        y, x = divmod(start, field.shape[1])
        if field[y, x] <= HIDDEN:
            continue
        dx, dy = _direction(directions, field[y, x])
        dx, dy = _first_heading(field, directions, x, y, dx, dy)
        path[_MOST_STEPS] = x, y
        ahead = _extend(field, directions, path[_MOST_STEPS:], dx, dy)
        behind = _extend(field, directions, path[_MOST_STEPS::-1], -dx, -dy)
        followed = path[_MOST_STEPS - behind : _MOST_STEPS + ahead + 1].copy()
        if len(followed) > _LEAST_STEPS:
            traces.append(_refined(field, directions, followed))
            followed = traces[-1]
        for i in range(len(followed)):
            along = _tangent(followed, i) if len(followed) > 1 else (dx, dy)
            _claim(field, directions, followed[i, 0], followed[i, 1], along[0], along[1])
        field[y, x] = min(field[y, x], HIDDEN)
    return traces


@numba.njit(inline="always")
def _direction(directions: NDArray[np.float64], hit: np.uint32) -> tuple[float, float]:
    number = ~np.int64(hit) & _ORIENTATION_MASK
    return directions[number, 0], directions[number, 1]


@compiled
def _log_odds(
    field: NDArray[np.uint32],
    directions: NDArray[np.float64],
    x: float,
    y: float,
    dx: float,
    dy: float,
) -> float:
    """Return the evidence for a filament that passes a point in a direction."""
    if not (-0.5 <= x < field.shape[1] - 0.5 and -0.5 <= y < field.shape[0] - 0.5):
        return HIDDEN_LOG_ODDS
    hit = field[int(y + 0.5), int(x + 0.5)]
    if hit <= HIDDEN:
        return HIDDEN_LOG_ODDS if hit else LEAST_LOG_ODDS
    log_odds = max(((np.int64(hit) >> ORIENTATION_BITS) - SCORE_LIMIT) / SCORE_ONE, LEAST_LOG_ODDS)
    ux, uy = _direction(directions, hit)
    if abs(ux * dx + uy * dy) >= _ALIGNED_COS:
        return log_odds
    return HIDDEN_LOG_ODDS if log_odds > 0 else LEAST_LOG_ODDS


@numba.njit(inline="always")
def _rotated(dx: float, dy: float, tangent: float) -> tuple[float, float]:
    norm = 1 / np.sqrt(1 + tangent * tangent)
    return (dx - tangent * dy) * norm, (dy + tangent * dx) * norm


@compiled
def _along_arc(
    field: NDArray[np.uint32],
    directions: NDArray[np.float64],
    x: float,
    y: float,
    dx: float,
    dy: float,
    bend: float,
) -> float:
    total = 0.0
    for _ in range(_LOOK_AHEAD_STEPS):
        x, y = x + STEP_PX * dx, y + STEP_PX * dy
        total += min(_log_odds(field, directions, x, y, dx, dy), _MOST_LOG_ODDS)
        dx, dy = dx - bend * dy, dy + bend * dx
    return total


@compiled
def _first_heading(
    field: NDArray[np.uint32],
    directions: NDArray[np.float64],
    x: float,
    y: float,
    dx: float,
    dy: float,
) -> tuple[float, float]:
    """Return the direction, near a hit's coarse one, of the best straight line through it."""
    best, heading = -np.inf, (dx, dy)
    for turn in range(-2 * _N_TURNS, 2 * _N_TURNS + 1):
        ux, uy = _rotated(dx, dy, turn * _TURN)
        total = _along_arc(field, directions, x, y, ux, uy, 0.0) - 0.01 * turn * turn
        total += _along_arc(field, directions, x, y, -ux, -uy, 0.0)
        if total > best:
            best, heading = total, (ux, uy)
    return heading


@compiled
def _extend(
    field: NDArray[np.uint32],
    directions: NDArray[np.float64],
    path: NDArray[np.float64],
    dx: float,
    dy: float,
) -> int:
    """Extend `path` from its first point, and return the index of the last point to keep."""
    x, y = path[0]
    total, best_total, end, bend = 0.0, 0.0, 0, 0
    for step in range(1, len(path)):
        if step % 2:
            best, choice = -np.inf, (dx, dy, bend)
            for turn in range(-_N_TURNS, _N_TURNS + 1):
                ux, uy = _rotated(dx, dy, turn * _TURN)
                for new in range(max(bend - 1, -_N_BENDS), min(bend + 1, _N_BENDS) + 1):
                    gain = _along_arc(field, directions, x, y, ux, uy, new * _BEND)
                    gain -= _TURN_COST * turn * turn + _BEND_COST * new * new
                    if gain > best:
                        best, choice = gain, (ux, uy, new)
            dx, dy, bend = choice
        x, y = x + STEP_PX * dx, y + STEP_PX * dy
        if not (0 <= x <= field.shape[1] - 1 and 0 <= y <= field.shape[0] - 1):
            break
        if step > 2 * _LEAST_STEPS and (x - path[0, 0]) ** 2 + (y - path[0, 1]) ** 2 < WIDTH_PX**2:
            break  # a ring
        path[step] = x, y
        total += min(_log_odds(field, directions, x, y, dx, dy), _MOST_LOG_ODDS)
        if total > best_total:
            best_total, end = total, step
        elif total < best_total - _X_DROP:
            break
        dx, dy = _rotated(dx, dy, bend * _BEND)
    return end


@numba.njit(inline="always")
def _tangent(xy: NDArray[np.float64], i: int) -> tuple[float, float]:
    before, after = max(i - 1, 0), min(i + 1, len(xy) - 1)
    dx, dy = xy[after, 0] - xy[before, 0], xy[after, 1] - xy[before, 1]
    norm = max(np.sqrt(dx * dx + dy * dy), 1e-9)
    return dx / norm, dy / norm


@compiled
def _refined(
    field: NDArray[np.uint32], directions: NDArray[np.float64], xy: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Move each point to the centroid of the evidence across it, and smooth the result."""
    rows = np.empty((len(xy), 3))
    for i in range(len(xy)):
        dx, dy = _tangent(xy, i)
        mass, moment, best = 1e-9, 0.0, LEAST_LOG_ODDS
        for half_px in range(-2 * _CENTRING_PX, 2 * _CENTRING_PX + 1):
            x, y = xy[i, 0] - half_px / 2 * dy, xy[i, 1] + half_px / 2 * dx
            log_odds = _log_odds(field, directions, x, y, dx, dy)
            lead = max(log_odds, 0.0) ** 2
            mass, moment = mass + lead, moment + lead * half_px / 2
            best = max(best, log_odds) if abs(half_px) <= 2 else best
        rows[i] = xy[i, 0] - moment / mass * dy, xy[i, 1] + moment / mass * dx, best
    return smoothed(rows)


@compiled
def smoothed(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    """Smooth the x and y of (n, 3) rows of x, y and log odds.

    This is local quadratic regression (LOESS), weighted by the log odds.
    """
    out, n = rows.copy(), len(rows)
    for i in range(n):
        reach = max(_SMOOTHING_STEPS, 2 * _SMOOTHING_STEPS - min(i, n - 1 - i)) + 1
        powers, sums = np.zeros(5), np.zeros((3, 2))
        for j in range(max(i - reach + 1, 0), min(i + reach, n)):
            t = (j - i) / reach
            term = min(max(rows[j, 2], _LEAST_WEIGHT), _MOST_LOG_ODDS) * (1 - t * t) * (1 - t * t)
            for power in range(5):
                powers[power] += term
                if power < 3:
                    sums[power, 0] += term * rows[j, 0]
                    sums[power, 1] += term * rows[j, 1]
                term *= t
        s0, s1, s2, s3, s4 = powers
        a, b, c = s2 * s4 - s3 * s3, s2 * s3 - s1 * s4, s1 * s3 - s2 * s2  # Cramer's rule
        for axis in range(2):
            fitted = a * sums[0, axis] + b * sums[1, axis] + c * sums[2, axis]
            out[i, axis] = fitted / (a * s0 + b * s1 + c * s2)
    return out


@compiled
def _claim(
    field: NDArray[np.uint32],
    directions: NDArray[np.float64],
    x: float,
    y: float,
    dx: float,
    dy: float,
) -> None:
    """Hide the hits near a point that share its direction, so that no other trace counts them."""
    for row in range(max(int(y - _CLAIMED_PX), 0), min(int(y + _CLAIMED_PX) + 1, field.shape[0])):
        for column in range(
            max(int(x - _CLAIMED_PX), 0), min(int(x + _CLAIMED_PX) + 1, field.shape[1])
        ):
            hit = field[row, column]
            if hit > HIDDEN and (column - x) ** 2 + (row - y) ** 2 <= _CLAIMED_PX**2:
                ux, uy = _direction(directions, hit)
                if abs(ux * dx + uy * dy) >= _ALIGNED_COS:
                    field[row, column] = HIDDEN
