"""From hits to peaks. Reference: `reference.scanning`."""

import numba
import numpy as np
from numpy.typing import NDArray

from gpupick.backends.protocol import (
    CENTROID_DROP,
    CENTROID_REACH_PX,
    ORIENTATION_BITS,
    PEAK_COLUMNS,
)
from gpupick.compiling import compiled


@compiled
def find_peaks(hits: NDArray[np.uint32], radius_squared: int) -> NDArray[np.int64]:
    reach = int(np.sqrt(radius_squared))
    found = []
    for image in range(len(hits)):
        plane = hits[image]
        for y in range(plane.shape[0]):
            line, last = plane[y], plane.shape[1] - 1
            for x in range(len(line)):
                # Most hits lose to a neighbour in their row, so those are tried first.
                if not line[x] or (
                    reach and max(line[max(x - 1, 0)], line[min(x + 1, last)]) > line[x]
                ):
                    continue
                if _is_maximum(plane, y, x, 1, radius_squared) and _is_maximum(
                    plane, y, x, reach, radius_squared
                ):
                    found.append((image, y, x))
    peaks = np.empty((len(found), PEAK_COLUMNS), np.int64)
    for i, (image, y, x) in enumerate(found):
        plane = hits[image]
        mass = moment_x = moment_y = 0
        for row in range(max(y - CENTROID_REACH_PX, 0), min(y + CENTROID_REACH_PX + 1, len(plane))):
            for column in range(
                max(x - CENTROID_REACH_PX, 0), min(x + CENTROID_REACH_PX + 1, plane.shape[1])
            ):
                own = numba.int64(plane[y, x]) >> ORIENTATION_BITS
                below = own - (numba.int64(plane[row, column]) >> ORIENTATION_BITS)
                weight = CENTROID_DROP - min(max(below, 0), CENTROID_DROP)
                mass += weight
                moment_x += weight * (column - x)
                moment_y += weight * (row - y)
        for column, value in enumerate(
            (image, y, x, numba.int64(plane[y, x]), mass, moment_x, moment_y)
        ):
            peaks[i, column] = value
    return peaks


@compiled
def _is_maximum(plane: NDArray[np.uint32], y: int, x: int, reach: int, radius_squared: int) -> bool:
    own = plane[y, x]
    for row in range(max(y - reach, 0), min(y + reach + 1, plane.shape[0])):
        for column in range(max(x - reach, 0), min(x + reach + 1, plane.shape[1])):
            other = plane[np.uint64(row), np.uint64(column)]
            if other >= own and (row - y) ** 2 + (column - x) ** 2 <= radius_squared:  # noqa: SIM102
                if other > own or row < y or (row == y and column < x):
                    return False
    return True
