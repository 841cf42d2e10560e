"""Mass per length. Its sign gives the contrast, and it is constant only along a real filament."""

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import placements
from gpupick.backends.median import SD_PER_MEDIAN_DEVIATION
from gpupick.backends.rotation import cut_windows
from gpupick.filaments.tracing import STEP_PX, WIDTH_PX, pixels_at
from gpupick.formats.filaments import Line, direction_deg, resampled

_SIDE_PX = round(3 * WIDTH_PX) + 1
_OFFSET_PX = np.abs(np.arange(_SIDE_PX) - _SIDE_PX // 2)
_BODY = _OFFSET_PX <= WIDTH_PX / 2
_FLANKS = ~_BODY & (_OFFSET_PX <= WIDTH_PX + 1)
_MOST_VARIATION = 0.6  # simulated filaments mostly have under 0.5, and chains of ice over 0.6
_NOISE_SAMPLES_PER_SIDE = 24


def mass_along(line: Line, channels: NDArray[np.uint8]) -> NDArray[np.float64]:
    """Return how much darker a line is than its flanks, in grey levels, every half width."""
    xy = resampled(line, STEP_PX)
    return _mass(channels, xy, np.nan_to_num(direction_deg(xy)))


def is_even(axis: Line, channels: NDArray[np.uint8], mask: NDArray[np.bool_]) -> bool:
    """Return whether the mass's coefficient of variation is low, once noise is subtracted.

    An axis with a mostly masked flank fails, because blanked pixels would give a false mass.
    """
    angle = np.radians(direction_deg(axis))
    aside = _SIDE_PX // 2 * np.c_[-np.sin(angle), np.cos(angle)]
    if any(
        mask[pixels_at(flank, mask.shape)].mean() > 0.5 for flank in (axis + aside, axis - aside)
    ):
        return False
    rows, columns = (np.linspace(0, n - 1, _NOISE_SAMPLES_PER_SIDE) for n in mask.shape)
    grid = np.stack(np.meshgrid(columns, rows), axis=-1).reshape(-1, 2)
    grid = grid[~mask[pixels_at(grid, mask.shape)]]
    noise = (
        _variance(_mass(channels, grid, 45 * np.arange(len(grid), dtype=np.float64)))
        if len(grid)
        else 0
    )
    mass = mass_along(axis, channels)
    return bool(_variance(mass) - noise < (_MOST_VARIATION * np.median(mass)) ** 2)


def _mass(
    channels: NDArray[np.uint8], xy: Line, angle_deg: NDArray[np.float64]
) -> NDArray[np.float64]:
    windows = cut_windows(channels, placements(xy, angle_deg, (_SIDE_PX, _SIDE_PX)), _SIDE_PX)
    profiles = windows[:, 0][:, :, _OFFSET_PX <= STEP_PX / 2].mean(axis=2)
    return profiles[:, _FLANKS].mean(axis=1) - profiles[:, _BODY].mean(axis=1)


def _variance(values: NDArray[np.float64]) -> float:
    """Return a robust variance, which ignores a crossing or an ice crystal on the line."""
    return float(SD_PER_MEDIAN_DEVIATION * np.median(np.abs(values - np.median(values)))) ** 2
