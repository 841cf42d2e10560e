"""Tiles in a Fourier-Bessel basis, where a rotation is a phase shift (Zhao and Singer 2013)."""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpupick.particles.classes.tiles import PLACE_DIAMETERS, WAVE_PER_DIAMETER, spectra

RADIUS_DIAMETERS = 0.7
MAX_CYCLES_PER_DIAMETER = 3.5
BAND = abs(WAVE_PER_DIAMETER) <= MAX_CYCLES_PER_DIAMETER


@dataclass(frozen=True, eq=False)
class Basis:
    """`order` (k,) is each function's angular frequency. `filters` is (2k, terms)."""

    order: NDArray[np.int64]
    filters: NDArray[np.complex64]

    def expand(
        self,
        terms: NDArray[np.complex64],
        shifts_diameters: NDArray[np.complex128],
        steps_diameters: NDArray[np.complex128],
    ) -> NDArray[np.complex64]:
        """Return (n, steps, k) coefficients of (n, terms) spectra in BAND, about shift + step.

        Points are x + iy. Rotating a tile by t multiplies order m by exp(i m t).
        """
        shifted = terms * _phase_ramps(shifts_diameters)
        # The steps are the same for all tiles, so it is cheaper to shift the filters.
        filters = (self.filters * _phase_ramps(-steps_diameters)[:, None]).reshape(-1, BAND.sum())
        products = shifted.view(np.float32) @ filters.view(np.float32).T
        return products.view(np.complex64).reshape(len(terms), len(steps_diameters), -1)


def _phase_ramps(shifts_diameters: NDArray[np.complex128]) -> NDArray[np.complex64]:
    shift, wave = (
        shifts_diameters.astype(np.complex64),
        WAVE_PER_DIAMETER[BAND].astype(np.complex64),
    )
    phase = 2 * np.pi * (np.outer(shift.real, wave.real) + np.outer(shift.imag, wave.imag))
    return np.stack([np.cos(phase), np.sin(phase)], axis=-1).view(np.complex64)[..., 0]


@functools.cache
def fourier_bessel() -> Basis:
    """Return the basis functions on a disc whose frequencies lie within BAND."""
    from scipy.special import jn_zeros, jv

    limit = 2 * np.pi * RADIUS_DIAMETERS * MAX_CYCLES_PER_DIAMETER
    pairs = [(m, z) for m in range(int(limit)) for z in jn_zeros(m, int(limit)) if z < limit]
    order, zero = (np.array(column) for column in zip(*pairs, strict=True))
    radii, ring = np.unique(
        np.minimum(abs(PLACE_DIAMETERS) / RADIUS_DIAMETERS, 1), return_inverse=True
    )
    radial = jv(order[:, None], zero[:, None] * radii)[:, ring]
    functions = radial * np.exp(1j * order[:, None, None] * np.angle(PLACE_DIAMETERS))
    functions /= np.sqrt((functions.real**2).sum(axis=(1, 2), keepdims=True))
    parts = np.stack([functions.real, functions.imag], axis=1).reshape(-1, *PLACE_DIAMETERS.shape)
    # A real FFT leaves out the mirror image of every column but the first.
    times = np.where(WAVE_PER_DIAMETER[BAND].real > 0, 2, 1) / PLACE_DIAMETERS.size
    filters = spectra(parts, BAND) * times.astype(np.float32)
    return Basis(order, filters)
