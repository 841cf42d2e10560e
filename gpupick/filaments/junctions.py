"""Resolves junctions, where traces meet at a shallow angle and one may jump onto the other.

Traces are cut at each junction. The pieces outside junctions are then rejoined by least bending
energy, as a stiff rod would lie. All lengths are working pixels.
"""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpupick.filaments.tracing import HIDDEN_LOG_ODDS, STEP_PX, WIDTH_PX, Trace, smoothed
from gpupick.formats.filaments import Line

_MEETING_PX = 1.5 * WIDTH_PX
_SHALLOW_COS = 0.87  # 30 degrees
_UNSEEN_STEPS = 8  # a trace may have stopped this far short of a junction
_LEAST_PIECE_STEPS, _END_STEPS = 5, 12
_FOLLOWED_SHARE = 0.4  # Discount on the bending cost of the joint that a trace followed.
# A pairing is unambiguous if the runner-up costs this many times more (Lowe's ratio test).
_CLEAR_RATIO = 3.0
_LONGEST_JOINT_PX = 24 * WIDTH_PX  # between the middles of two ends
_MOST_BENDING = 0.008 / WIDTH_PX  # that of an arc of 18 degrees over twelve widths


Joint = tuple[int, int]


class _Piece(NamedTuple):
    """A part of a trace that lies outside junctions, from point `start` to `stop`.

    `before` and `after` are how far the junction points on either side extend.
    """

    trace: int
    start: int
    stop: int
    before: int
    after: int


def near_pairs(xy: Line, reach_px: float) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the rows of all ordered pairs of points within reach, by a sweep along x.

    Importing SciPy's k-d tree would take longer than tracing several micrographs.
    """
    order = np.argsort(xy[:, 0])
    x, y = xy[order].T
    low, high = (np.searchsorted(x, x + end) for end in (-reach_px, reach_px))
    first = np.repeat(np.arange(len(x)), high - low)
    second = np.arange(len(first)) + (high - (high - low).cumsum())[first]
    near = np.square(x[first] - x[second]) + np.square(y[first] - y[second]) < reach_px**2
    return order[first[near]], order[second[near]]


def untangled(traces: list[Trace]) -> list[Trace]:
    if len(traces) < 2:
        return traces
    meeting = _meeting_points(traces)
    by_trace = [_pieces(i, meets) if meets.any() else [] for i, meets in enumerate(meeting)]
    pieces = list(itertools.chain(*by_trace))
    whole = [trace for trace, own in zip(traces, by_trace, strict=True) if not own]
    joints, doubtful_ends = _joints(traces, pieces)
    chains = _chains(len(pieces), joints)
    return whole + [_joined(traces, pieces, chain, doubtful_ends) for chain in chains]


def _unit(vectors: Line) -> Line:
    return vectors / np.sqrt((vectors * vectors).sum(axis=-1, keepdims=True) + 1e-12)


def _meeting_points(traces: list[Trace]) -> list[NDArray[np.bool_]]:
    """Return for each trace which points run beside another, with all ends extended a little."""
    lines, steps = [], STEP_PX * np.arange(1, _UNSEEN_STEPS + 1)[:, None]
    for xy in (trace.xy for trace in traces):
        first, last = _unit(xy[[0, -1]] - xy[[2, -3]])
        lines.append(np.r_[xy[0] + steps[::-1] * first, xy, xy[-1] + steps * last])
    lengths = [len(line) for line in lines]
    owner = np.repeat(np.arange(len(lines)), lengths)
    heading = _unit(np.concatenate([np.gradient(line, axis=0) for line in lines]))
    a, b = near_pairs(np.concatenate(lines), _MEETING_PX)
    is_meeting = (owner[a] != owner[b]) & (np.abs((heading[a] * heading[b]).sum(1)) > _SHALLOW_COS)
    meets = np.bincount(a, is_meeting, len(owner)) > 0
    parts = np.split(meets, np.cumsum(lengths)[:-1])
    for part in parts:  # an end meets whatever its extension meets
        part[_UNSEEN_STEPS] = part[: _UNSEEN_STEPS + 1].any()
        part[-_UNSEEN_STEPS - 1] = part[-_UNSEEN_STEPS - 1 :].any()
    return [part[_UNSEEN_STEPS:-_UNSEEN_STEPS] for part in parts]


def _pieces(trace: int, meets: NDArray[np.bool_]) -> list[_Piece]:
    runs = np.flatnonzero(np.diff(np.r_[True, meets, True])).reshape(-1, 2)
    runs = runs[runs[:, 1] - runs[:, 0] >= _LEAST_PIECE_STEPS]
    reach = np.r_[0, runs.ravel(), len(meets)].tolist()
    return [
        _Piece(trace, start, stop, reach[2 * i], reach[2 * i + 3])
        for i, (start, stop) in enumerate(runs.tolist())
    ]


def _chains(n_pieces: int, joints: list[Joint]) -> list[list[int]]:
    """Return each filament as the list of ends by which it enters its pieces.

    Piece i has the ends 2i and 2i + 1.
    """
    chains = {end: [end] for end in range(2 * n_pieces)}  # by their first end
    for a, b in joints:
        if a in chains and b in chains and chains[a][-1] ^ 1 != b:
            from_a, from_b = chains.pop(a), chains.pop(b)
            chains[from_a[-1] ^ 1] += from_b
            chains[from_b[-1] ^ 1] += from_a
    return [chain for first, chain in chains.items() if first < chain[-1] ^ 1]


def _joints(traces: list[Trace], pieces: list[_Piece]) -> tuple[list[Joint], set[int]]:
    """Return the pairs of ends to join, and the ends that another pairing would suit too."""
    tips, inner, is_cut = np.empty((2 * len(pieces), 2)), np.empty((2 * len(pieces), 2)), []
    for i, piece in enumerate(pieces):
        xy = traces[piece.trace].xy[piece.start : piece.stop]
        reach = min(_END_STEPS, len(xy) - 1)
        tips[2 * i : 2 * i + 2], inner[2 * i : 2 * i + 2] = xy[[0, -1]], xy[[reach, -1 - reach]]
        is_cut += [piece.before < piece.start, piece.stop < piece.after]
    outward, middle = _unit(tips - inner), (tips + inner) / 2
    a, b = (np.flatnonzero(is_cut)[rows] for rows in np.triu_indices(sum(is_cut), 1))
    chord = middle[b] - middle[a]
    length_px = np.sqrt((chord * chord).sum(axis=1)) + 1e-9
    sin_a, sin_b = (
        (chord[:, 0] * outward[end, 1] - chord[:, 1] * outward[end, 0]) / length_px
        for end in (a, b)
    )
    bending = 4 * (sin_a * sin_a - sin_a * sin_b + sin_b * sin_b) / length_px  # of a cubic spline
    gap = tips[b] - tips[a]
    is_facing = ((gap * outward[a]).sum(axis=1) > 0) & ((gap * outward[b]).sum(axis=1) < 0)
    owner = np.repeat([piece.trace for piece in pieces], 2)
    was_joined = (a % 2 == 1) & (b == a + 1) & (owner[a] == owner[b])
    is_possible = is_facing & (length_px < _LONGEST_JOINT_PX)
    cost = bending * np.where(was_joined, _FOLLOWED_SHARE, 1)
    order = [i for i in np.argsort(cost, kind="stable") if was_joined[i] or is_possible[i]]
    costs = {(int(a[i]), int(b[i])): float(cost[i]) for i in order}
    sure = [(int(a[i]), int(b[i])) for i in order if was_joined[i] or bending[i] < _MOST_BENDING]
    return _matched(sure, costs)


def _matched(joints: list[Joint], costs: dict[Joint, float]) -> tuple[list[Joint], set[int]]:
    """Choose joints greedily while their ends are free, then swap partners if that costs less."""
    taken: set[int] = set()
    chosen = []
    for joint in joints:
        if taken.isdisjoint(joint):
            taken.update(joint)
            chosen.append(joint)

    def cost_of(pair: tuple[Joint, ...]) -> float:
        return sum(costs.get((min(joint), max(joint)), np.inf) for joint in pair)

    doubtful: set[int] = set()
    for i, j in itertools.combinations(range(len(chosen)), 2):
        (a, b), (c, d) = chosen[i], chosen[j]
        pairings = ((a, b), (c, d)), ((a, c), (b, d)), ((a, d), (b, c))
        best, second, _ = sorted(pairings, key=cost_of)
        chosen[i], chosen[j] = best
        if cost_of(second) < _CLEAR_RATIO * cost_of(best):
            doubtful |= {a, b, c, d}
    for joint, (rival, cost) in itertools.product(chosen, costs.items()):
        is_open = len(taken.intersection(rival)) == len(set(joint) & set(rival)) == 1
        if is_open and cost < _CLEAR_RATIO * cost_of((joint,)):
            doubtful.update(joint)
    return chosen, doubtful


def _joined(
    traces: list[Trace], pieces: list[_Piece], chain: list[int], doubtful_ends: set[int]
) -> Trace:
    """Return a chain's pieces as one trace. Its two outer ends keep their junction points."""
    parts: list[NDArray[np.float64]] = []
    doubts, last_clear = [], 0
    for previous, end, following in zip([None, *chain], chain, [*chain[1:], None], strict=False):
        piece, is_reversed = pieces[end // 2], end % 2 == 1
        low, high = (following, previous) if is_reversed else (previous, following)
        after = pieces[high // 2] if high is not None else piece
        is_unbroken = high is not None and after[:2] == (piece.trace, piece.after)
        start = piece.before if low is None else piece.start
        stop = piece.after if high is None or is_unbroken else piece.stop
        rows = np.c_[traces[piece.trace].xy, traces[piece.trace].log_odds][start:stop][
            :: -1 if is_reversed else 1
        ]
        if parts:
            last, gap = parts[-1][-1, :2], rows[0, :2] - parts[-1][-1, :2]
            steps = max(round(np.sqrt((gap * gap).sum()) / STEP_PX), 1)
            bridge = last + np.arange(1, steps)[:, None] / steps * gap
            parts.append(np.c_[bridge, np.full(len(bridge), HIDDEN_LOG_ODDS)])
        first = sum(map(len, parts)) + (stop - piece.stop if is_reversed else piece.start - start)
        if previous is not None and end in doubtful_ends:
            doubts.append((last_clear + first) // 2)
        last_clear = first + piece.stop - piece.start
        parts.append(rows)
    rows = np.concatenate(parts)
    rows = smoothed(rows) if len(chain) > 1 else rows
    return Trace(rows[:, :2].copy(), rows[:, 2].copy(), tuple(doubts))
