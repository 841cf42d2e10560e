"""From candidates to peaks. A particle's evidence is spread over the candidates around it.

Scores become odds by Mitchell's (1962) approximation of powers of two, at 7/4 doublings per unit
of score. That is more than 1 / ln 2, because boosting shrinks log odds.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends import protocol
from gpupick.backends.protocol import CENTRE_X, IMAGE, KERNEL_SHIFT, ODDS_BITS, SCORE, SCORE_ONE


def pooled(
    candidates: NDArray[np.int32], shape: tuple[int, int, int], pooling: protocol.Pooling
) -> NDArray[np.int32]:
    for radii in pooling.passes():
        candidates = _local_maxima(candidates, *radii)
    return protocol.ranked(candidates)


def _local_maxima(table: NDArray[np.int32], peak: int, pool: int) -> NDArray[np.int32]:
    place = table[:, CENTRE_X:].astype(np.int64) >> protocol.POOLING_SHIFT
    score, tie = table[:, SCORE].astype(np.int64), protocol.tie_break(table)
    own, other = _neighbours(table[:, IMAGE], place, max(peak, pool))
    offset = place[other] - place[own]
    squared = (offset * offset).sum(axis=1)
    wins_tie = (score[other] == score[own]) & (tie[other] < tie[own])
    beaten = own[((score[other] > score[own]) | wins_tie) & (squared <= peak * peak)]
    table = table.copy()
    if pool:
        kernel = np.maximum(pool * pool - squared, 0) >> KERNEL_SHIFT
        top = score.copy()
        np.maximum.at(top, own[kernel > 0], score[other[kernel > 0]])
        whole, part = np.divmod(np.maximum(top[own] - score[other], 0) * 7 >> 2, SCORE_ONE)
        odds = ((2 * SCORE_ONE - part) << ODDS_BITS) // (2 * SCORE_ONE) >> whole.clip(max=15)
        weight = odds * kernel >> KERNEL_SHIFT
        mass, *moments = (np.bincount(own, weight * w, len(table)) for w in (1, *offset.T))
        mean = np.array(moments, np.float32) / mass.astype(np.float32)
        table[:, CENTRE_X:] += (mean.T * (1 << protocol.POOLING_SHIFT)).astype(np.int32)
        alone = (pool * pool >> KERNEL_SHIFT) << (ODDS_BITS - KERNEL_SHIFT)
        table[:, SCORE] = top + _score(mass) - _score(alone)
    return np.delete(table, beaten, axis=0)


def _neighbours(image: Any, place: Any, radius: int) -> tuple[Any, Any]:
    """Return pairs of rows in one image whose y differ by at most the radius, self-pairs too."""
    line = (image.astype(np.int64) << 32) + place[:, 1]
    order = line.argsort()
    first, end = line[order].searchsorted([line - radius, line + radius + 1])
    own = np.repeat(np.arange(len(line)), end - first)
    return own, order[np.arange(len(own)) + (end - (end - first).cumsum())[own]]


def _score(odds: Any) -> Any:
    """A float's bits are Mitchell's logarithm, plus a constant."""
    return (np.array(odds, np.float32).view(np.int32) >> 9) * 4 // 7
