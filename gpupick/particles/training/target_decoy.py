"""How many of the peaks are particles, judged without any known negatives."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpupick.formats import Picks

LEAST_EXCESS_SD = 4.0  # less may be chance
_LEVELS_OFF = 0.95
_HIDDEN_POWER = 1.3  # fitted to simulations and training sets
_LEAST_SOFTNESS = 0.15
_LEAST_SURE = 0.05


class Excess(NamedTuple):
    """How far peaks outnumber decoys: in standard deviations, and what that implies.

    `clarity` is the share of the clear peaks that noise does not explain.
    """

    sd: float
    n_particles: float
    clarity: float


def falling_scores(peaks: Sequence[Picks]) -> NDArray[np.float64]:
    return np.sort(np.concatenate([found.score for found in peaks]))[::-1]


def score_around(scores: NDArray[np.float64], rank: float) -> float:
    """Return the mean of falling scores near a rank. Where they have a gap, that is its middle."""
    first = min(int(0.9 * rank), len(scores) - 1)
    return float(scores[first : int(1.1 * rank) + 2].mean())


def excess_of(peaks: Sequence[Picks], decoys: Sequence[Picks]) -> Excess:
    """Compare peaks with those of the negative images. Noise gives as many of one as the other."""
    scores = falling_scores(peaks)
    n_peaks = np.arange(1, len(scores) + 1)
    n_decoys = np.searchsorted(-falling_scores(decoys), -scores)
    excess = n_peaks - n_decoys
    if excess.max(initial=0) <= 0:
        return Excess(0.0, 0.0, 0.0)
    # The excess stops growing where the rest sink into the noise: the more decoys there are by
    # then, the more particles remain below.
    level = int(np.argmax(excess >= _LEVELS_OFF * excess.max()))
    clarity = float(excess[level] / n_peaks[level])
    count = min(float(n_peaks[level] / clarity**_HIDDEN_POWER / _LEVELS_OFF), len(scores))
    return Excess(float((excess / np.sqrt(n_peaks + n_decoys)).max()), count, clarity)


def membership(peaks: Sequence[Picks], count: float, clarity: float) -> list[NDArray[np.float64]]:
    """Return how surely, 0..1, each peak is among the `count` true particles.

    `clarity`, 0..1, says how well particles stand apart from the noise. Where they do not, a hard
    cut would teach a classifier nothing about the order on either side of it.
    """
    scores = falling_scores(peaks)
    middle = score_around(scores, count)
    width = (score_around(scores, count / 2) - middle) * max(1 - clarity, _LEAST_SOFTNESS)
    sure = [0.5 + np.tanh((found.score - middle) / max(2 * width, 1e-9)) / 2 for found in peaks]
    return [np.maximum(share - _LEAST_SURE, 0) / (1 - _LEAST_SURE) for share in sure]
