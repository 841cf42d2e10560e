"""Micrographs simulated from the 70S ribosome map, for the benchmarks that need a true map."""

from pathlib import Path

import mrcfile
import numpy as np
from numpy.typing import NDArray

from gpupick.simulation import DensityMap, SimulatedMicrograph, Specimen, simulate

PIXEL_SIZE_ANGSTROM = 5.0  # the map's header gives none
DIAMETER_ANGSTROM = 250.0
SCALE = {"diameter_angstrom": DIAMETER_ANGSTROM, "pixel_size_angstrom": PIXEL_SIZE_ANGSTROM}


def true_density(data: Path) -> NDArray[np.float32]:
    return mrcfile.read(data / "maps" / "ribosome70S_65.mrc")


def defocus_um(seed: int) -> float:
    """Spread consecutive seeds evenly from 1 to 2.5 µm."""
    return round(1 + 1.5 * (seed * 0.618 % 1), 2)


def micrograph(density: NDArray[np.float32], seed: int, snr: float) -> SimulatedMicrograph:
    specimen = Specimen(
        (900, 1000),
        PIXEL_SIZE_ANGSTROM,
        DIAMETER_ANGSTROM,
        DensityMap(density, PIXEL_SIZE_ANGSTROM),
        count=100,
        defocus_um=defocus_um(seed),
        snr=snr,
        contaminants=4,
    )
    return simulate(specimen, seed)


def shell_radii(side: int) -> NDArray[np.float64]:
    """Return each coefficient's distance from the origin of a cube's Fourier transform."""
    index = np.fft.fftfreq(side, 1 / side)
    return np.sqrt(index[:, None, None] ** 2 + index[:, None] ** 2 + index**2)


def low_passed(density: NDArray[np.float32], resolution_angstrom: float) -> NDArray[np.float32]:
    """Keep nothing finer than the resolution, fading out over the two shells below it."""
    last_shell = len(density) * PIXEL_SIZE_ANGSTROM / resolution_angstrom
    kept = np.sin(np.pi / 2 * np.clip((last_shell - shell_radii(len(density))) / 2, 0, 1)) ** 2
    return np.fft.ifftn(np.fft.fftn(density) * kept).real.astype(np.float32)
