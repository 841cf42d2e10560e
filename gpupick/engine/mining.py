"""Hard-example mining: samples windows from a scan, favouring those with high scores."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.protocol import SCORE_ONE, hit_orientation, hit_score

_EVEN_SHARE = 0.25  # of the draws ignore the score, so that easy windows are not forgotten


class Draw(NamedTuple):
    """(n, 2) pixels, their best orientation or -1, and the area that each stands for."""

    xy: NDArray[np.float64]
    orientation: NDArray[np.int32]
    area_px: NDArray[np.float64]


def draw_by_score(
    hits: NDArray[np.uint32], allowed: NDArray[np.float32], count: int, rng: np.random.Generator
) -> Draw:
    """Draw from an (h, w) map of hits, where `allowed`, in 0..1, says how much a pixel counts."""
    odds, scored = allowed.ravel().astype(np.float64), np.flatnonzero(hits)
    total = odds.sum()
    if not total:
        return Draw(np.empty((0, 2)), np.empty(0, np.int32), np.empty(0))
    log_odds = np.maximum(hit_score(hits.ravel()[scored]) / SCORE_ONE, -50)
    probability = odds[scored] / (1 + np.exp(-log_odds))
    odds *= _EVEN_SHARE / total
    odds[scored] += probability * ((1 - _EVEN_SHARE) / max(probability.sum(), 1e-30))
    running = np.cumsum(odds)
    # Stratified sampling, one draw per equal step of the running total, lowers the variance.
    steps = (np.arange(count) + rng.random(count)) * (running[-1] / count)
    drawn = np.searchsorted(running, steps)
    y, x = np.divmod(drawn, hits.shape[1])
    orientation = np.where(hits[y, x], hit_orientation(hits[y, x]), -1)
    area_px = allowed[y, x] * running[-1] / (count * odds[drawn])
    return Draw(np.stack([x, y], axis=1).astype(np.float64), orientation, area_px)
