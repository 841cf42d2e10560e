"""The square pictures of picks that are compared and averaged, and their spectra."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import NEUTRAL_GREY, placements
from gpupick.backends.protocol import Backend
from gpupick.backends.rotation import cut_windows
from gpupick.imaging.image import MicrographLike, open_micrograph
from gpupick.imaging.scale import shrunk, to_working
from gpupick.particles.masks import PADDING_ALONE

WORKING_DIAMETER_PX = 32
SIDE_PX = 2 * WORKING_DIAMETER_PX
_PRIOR_PICKS, _WEAK_SHARE, _MOST_GAIN = 4, 0.02, 3

# The position of each pixel of a tile, and the frequency of each term of its real FFT.
OFFSET_DIAMETERS = (np.arange(SIDE_PX) - (SIDE_PX - 1) / 2) / WORKING_DIAMETER_PX
PLACE_DIAMETERS = OFFSET_DIAMETERS + 1j * OFFSET_DIAMETERS[:, None]
WAVE_PER_DIAMETER = WORKING_DIAMETER_PX * (
    np.fft.rfftfreq(SIDE_PX) + 1j * np.fft.fftfreq(SIDE_PX)[:, None]
)


@dataclass(frozen=True, eq=False)
class PreparedMicrograph:
    """A micrograph at the working scale.

    Its methods take stored pixels. One working pixel is `step_px` of them.
    """

    channels: NDArray[np.uint8]
    step_px: float
    shape_yx: tuple[int, int]

    @classmethod
    def read(cls, backend: Backend, micrograph: MicrographLike, diameter_px: float) -> Self:
        image = open_micrograph(micrograph)
        pixels = shrunk(backend, image, diameter_px, WORKING_DIAMETER_PX)
        step_px = diameter_px / WORKING_DIAMETER_PX
        masked = PADDING_ALONE.apply(backend, image, pixels, step_px, WORKING_DIAMETER_PX)
        return cls(masked.channels, step_px, image.shape_yx)

    def cut(self, xy: NDArray[np.float64], angle_deg: NDArray[np.float64]) -> NDArray[np.float32]:
        """Return (n, side, side) tiles, each rotated so that its angle lies along +x."""
        at = placements(to_working(xy, self.step_px), angle_deg, (SIDE_PX, SIDE_PX))
        return cut_windows(self.channels, at, SIDE_PX)[:, 0] - np.float32(NEUTRAL_GREY)

    def inside(self, xy: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.clip(xy, 0, np.array(self.shape_yx[::-1]) - 1)


def spectra(tiles: NDArray[np.floating], band: NDArray[np.bool_]) -> NDArray[np.complex64]:
    """Return the (n, terms) Fourier terms that lie in a band of WAVE_PER_DIAMETER."""
    from scipy import fft

    return np.ascontiguousarray(fft.rfft2(tiles.astype(np.float32, copy=False))[:, band])


def equalised(tiles: NDArray[np.float32], rows_of: list[NDArray[np.intp]]) -> NDArray[np.float32]:
    """Filter each micrograph's tiles so that their mean spectrum matches the overall mean.

    Defocus changes the amplitude at each frequency, so classes would otherwise sort by defocus
    rather than by shape.
    """
    from scipy import fft

    terms = fft.rfft2(fft.ifftshift(tiles, (1, 2)))
    ring = np.rint(2 * abs(WAVE_PER_DIAMETER)).astype(np.intp)
    size = np.bincount(ring.ravel())

    def profile(rows: NDArray[np.intp] | slice) -> NDArray[np.float64]:
        return np.bincount(ring.ravel(), terms[rows].mean(axis=0).real.ravel()) / size

    if not (usual := profile(slice(None))).any():
        return tiles
    for rows in rows_of:
        own = profile(rows) + (usual - profile(rows)) * _PRIOR_PICKS / (len(rows) + _PRIOR_PICKS)
        # A Wiener filter, which falls back to the overall contrast where the means are weak.
        contrast, floor = (
            np.sqrt((size @ usual**2) / (size @ own**2)),
            _WEAK_SHARE * (usual**2).max(),
        )
        gain = (usual * own + floor * contrast) / (own**2 + floor)
        terms[rows] *= gain.clip(1 / _MOST_GAIN, _MOST_GAIN)[ring].astype(np.float32)
    return fft.fftshift(fft.irfft2(terms, tiles.shape[1:]), (1, 2))
