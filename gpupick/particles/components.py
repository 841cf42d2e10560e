"""The paper's picks: the mean of each connected group of windows that pass the cascade."""

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.protocol import SCORE_ONE, hit_orientation, hit_score
from gpupick.formats import Picks


def component_picks(hits: NDArray[np.uint32], floor: int, step_deg: float, stride: int) -> Picks:
    """Return a pick for each component of an (h, w) map of hits, with fixed-point scores.

    Hits up to `stride` pixels apart along both axes are connected. A pick has the angle of its
    best window. Few votes give few distinct scores, and clear particles win them all, so the
    score is the fourth root of how far all its windows together exceed the last stage's `floor`.
    """
    from scipy import ndimage

    passed = hits > 0
    grown = ndimage.maximum_filter(passed, stride) if stride > 1 else passed
    numbers, count = ndimage.label(grown, np.ones((3, 3)))
    y, x = np.nonzero(passed)
    component = numbers[y, x] - 1
    lead = hit_score(hits[y, x]) - floor + 1
    size, sum_x, sum_y, mass = (np.bincount(component, w, count) for w in (None, x, y, lead))
    best = np.zeros(count, np.uint32)
    np.maximum.at(best, component, hits[y, x])
    score = SCORE_ONE * np.sqrt(np.sqrt(mass * stride**2 / SCORE_ONE))
    xy = np.stack([sum_x, sum_y], axis=1) / size[:, None]
    return Picks(xy, score, hit_orientation(best) * np.float64(step_deg))
