"""Tells a filament, which looks alike on both sides of its axis, from the dark rim of a film."""

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import placements
from gpupick.backends.rotation import cut_windows
from gpupick.filaments.tracing import STEP_PX, WIDTH_PX
from gpupick.formats.filaments import Line, direction_deg

_SIDE_PX = round(3 * WIDTH_PX) + 1
_MOST_ODD_POWER = 0.6  # simulated filaments have under 0.4, and carbon edges over 0.9
_STRIDE = round(2 * WIDTH_PX / STEP_PX)


def is_symmetric(axis: Line, channels: NDArray[np.uint8]) -> bool:
    """Compare the power of the odd and even parts of the profile across an axis.

    The profile is the median along the axis, so it ignores ice on one side. The sums are in
    integers, and so exact.
    """
    at = placements(axis[::_STRIDE], direction_deg(axis)[::_STRIDE], (_SIDE_PX, _SIDE_PX))
    rows = cut_windows(channels, at, _SIDE_PX)[:, 0].sum(axis=2, dtype=np.int64)
    profile = np.sort(rows, axis=0)[[(len(rows) - 1) // 2, len(rows) // 2]].sum(axis=0)
    odd, even = profile - profile[::-1], profile + profile[::-1]
    even_power = _SIDE_PX * int((even * even).sum()) - int(even.sum()) ** 2
    return _SIDE_PX * int((odd * odd).sum()) < _MOST_ODD_POWER * even_power
