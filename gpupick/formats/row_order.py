"""Counting rows from the other end."""

import numpy as np

from gpupick.formats.picks import Picks


def flipped(picks: Picks, ny: int) -> Picks:
    """Return the picks as they lie on the image turned upside down."""
    xy = np.column_stack((picks.xy[:, 0], ny - 1 - picks.xy[:, 1]))
    return Picks(xy, picks.score, -picks.angle_deg % 360)
