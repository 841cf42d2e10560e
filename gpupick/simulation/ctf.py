"""The contrast transfer function of a 300 kV microscope, without astigmatism."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

WAVELENGTH_ANGSTROM = 0.019687
SPHERICAL_ABERRATION_ANGSTROM = 2.7e7
AMPLITUDE_CONTRAST = 0.1
B_FACTOR_ANGSTROM2 = 150.0


def ctf(frequency_per_angstrom: ArrayLike, defocus_um: float) -> NDArray[np.float32]:
    """Return the transfer at each frequency; underfocus is positive.

    It is negative up to its first zero, so dense matter comes out dark.
    """
    k2 = np.square(np.asarray(frequency_per_angstrom, np.float32))
    defocus_term = np.pi * WAVELENGTH_ANGSTROM * defocus_um * 1e4
    aberration_term = np.pi / 2 * SPHERICAL_ABERRATION_ANGSTROM * WAVELENGTH_ANGSTROM**3
    phase = (defocus_term - aberration_term * k2) * k2 + float(np.arcsin(AMPLITUDE_CONTRAST))
    return -np.sin(phase) * np.exp(-B_FACTOR_ANGSTROM2 / 4 * k2)


def apply_ctf(
    density: NDArray[np.floating], pixel_size_angstrom: float, defocus_um: float
) -> NDArray[np.float32]:
    """Return the image of an (..., h, w) projected density. Fringes wrap around, so pad it."""
    from scipy import fft

    height, width = density.shape[-2:]
    ky = fft.fftfreq(height, pixel_size_angstrom).astype(np.float32)
    kx = fft.rfftfreq(width, pixel_size_angstrom).astype(np.float32)
    spectrum = fft.rfft2(density.astype(np.float32, copy=False))
    spectrum *= ctf(np.hypot(ky[:, None], kx), defocus_um)
    return fft.irfft2(spectrum, (height, width), overwrite_x=True)
