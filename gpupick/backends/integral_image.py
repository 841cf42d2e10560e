"""Integral images, and the values of features in them, in plain NumPy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends import protocol


def integrate(images: NDArray[np.uint8]) -> NDArray[np.uint32]:
    """Return (..., h + 1, w + 1) tables; entry [y, x] is image[:y, :x].sum() mod 2**32."""
    padded = np.pad(images, [(0, 0)] * (images.ndim - 2) + [(1, 0), (1, 0)])
    return padded.cumsum(-1, dtype=np.uint32).cumsum(-2, dtype=np.uint32)


def feature_values(
    table: NDArray[np.uint32], boxes: NDArray[np.int32], u: Any, v: Any
) -> NDArray[np.int32]:
    """Return one feature of the windows that start at [v, u] in a (channels, ...) table."""
    total: Any = 0
    for channel, left, top, width, height, weight in boxes[boxes[:, protocol.WEIGHT] != 0]:
        plane, x, y = table[channel], u + left, v + top
        area = (
            plane[y + height, x + width] - plane[y + height, x] - plane[y, x + width] + plane[y, x]
        )
        total = total + weight * area.view(np.int32)
    return total
