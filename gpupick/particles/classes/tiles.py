"""The square pictures of picks that are compared and averaged, and their spectra."""

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import NEUTRAL_GREY, placements
from gpupick.backends.turning import cut_windows

WORKING_DIAMETER_PX = 32
SIDE_PX = 2 * WORKING_DIAMETER_PX

# Of each pixel of a tile, and of each term of its real FFT.
OFFSET_DIAMETERS = (np.arange(SIDE_PX) - (SIDE_PX - 1) / 2) / WORKING_DIAMETER_PX
PLACE_DIAMETERS = OFFSET_DIAMETERS + 1j * OFFSET_DIAMETERS[:, None]
WAVE_PER_DIAMETER = WORKING_DIAMETER_PX * (
    np.fft.rfftfreq(SIDE_PX) + 1j * np.fft.fftfreq(SIDE_PX)[:, None]
)


def cut(
    channels: NDArray[np.uint8], xy: NDArray[np.float64], angle_deg: NDArray[np.float64]
) -> NDArray[np.float32]:
    """Return (n, side, side) tiles of a prepared image, with each angle turned to +x."""
    at = placements(xy, angle_deg, (SIDE_PX, SIDE_PX))
    return cut_windows(channels, at, SIDE_PX)[:, 0] - np.float32(NEUTRAL_GREY)


def spectra(tiles: NDArray[np.floating], band: NDArray[np.bool_]) -> NDArray[np.complex64]:
    """Return the (n, terms) Fourier terms that lie in a band of WAVE_PER_DIAMETER."""
    from scipy import fft

    return np.ascontiguousarray(fft.rfft2(tiles.astype(np.float32, copy=False))[:, band])
