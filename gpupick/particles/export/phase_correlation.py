"""Aligning two exposures of one area by phase correlation."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.shrinking import shrink_stored
from gpupick.errors import InputError, UsageError
from gpupick.formats import Picks
from gpupick.imaging.image import Image
from gpupick.imaging.scale import border_distance_px
from gpupick.particles.acquisition import wavelength_angstrom

_AMPLITUDE_CONTRAST = 0.1
_FALSE_MATCH_CHANCE = 1e-6  # that unrelated images pass as a pair
# Share of each side that is tapered. Otherwise the two images' edges would match each other.
_TAPER_SHARE = 0.04
_REFINEMENT_STEPS = 16
_SAMPLES_PER_WAVE = 4  # per shortest wavelength used, so binning hardly damps it


@dataclass(frozen=True)
class PairAlignment:
    """What to add to the first exposure's x and y, and the peak's height over the noise."""

    shift_xy: tuple[float, float]
    peak_sd: float

    def carried(self, picks: Picks, shape_yx: tuple[int, int]) -> Picks:
        """Return the picks in the second exposure, without those that leave it."""
        moved = replace(picks, xy=picks.xy + self.shift_xy)
        return moved[border_distance_px(moved.xy, shape_yx) > 0]


def first_zero_per_angstrom(defocus_um: float, voltage_kv: float) -> float:
    """Return where the CTF first changes sign. Spherical aberration only moves that outwards."""
    phase_per_k2 = math.pi * wavelength_angstrom(voltage_kv) * defocus_um * 1e4
    return math.sqrt((math.pi - math.asin(_AMPLITUDE_CONTRAST)) / phase_per_k2)


def align_pair(
    first: Image, second: Image, defocus_um: float, voltage_kv: float = 300.0
) -> PairAlignment:
    """Find the shift between two exposures, of which the further from focus has this defocus.

    Past its first CTF zero the two differ in sign from ring to ring, which would cancel the peak.
    """
    from scipy import fft

    limit = first_zero_per_angstrom(defocus_um, voltage_kv) * _common_pixel_size(first, second)
    binning = max(1, int(1 / (_SAMPLES_PER_WAVE * limit)))
    images = [_tapered(source, binning) for source in (first, second)]
    shape, limit = np.array(images[0].shape), limit * binning
    reach_y, reach_x = np.minimum(limit * shape, (shape - 1) // 2).astype(int)
    rows, columns = np.r_[: reach_y + 1, -reach_y:0], np.arange(reach_x + 1)
    ky, kx = rows / shape[0], columns / shape[1]
    one, other = (fft.rfft2(image)[rows, : reach_x + 1] for image in images)
    cross = other.astype(np.complex128) * one.conj()
    frequency = np.hypot(ky[:, None], kx)
    usable = (frequency > 0) & (frequency < limit) & (cross != 0)
    phases = np.divide(cross, np.abs(cross), out=np.zeros_like(cross), where=usable)

    # Oversample the correlation twofold, so that its peak cannot fall between samples.
    coarse_shape = [fft.next_fast_len(4 * reach + 2, real=True) for reach in (reach_y, reach_x)]
    padded = np.zeros((coarse_shape[0], reach_x + 1), np.complex64)
    padded[rows] = phases
    surface = fft.irfft2(padded, coarse_shape)
    peak_sd = float(surface.max() / (surface.std() or 1))
    needed_sd = math.sqrt(2 * math.log(surface.size / _FALSE_MATCH_CHANCE))
    if peak_sd < needed_sd:
        raise InputError(
            f"{first.name} and {second.name}: do not show the same area (their correlation peaks "
            f"at {peak_sd:.1f} standard deviations, and a pair needs {needed_sd:.1f}); check how "
            "the files pair up, and the defocus"
        )
    step_px = shape / coarse_shape
    coarse_yx = np.array(np.unravel_index(surface.argmax(), surface.shape)) * step_px
    y, x = _refined(phases, ky, kx, (coarse_yx + shape / 2) % shape - shape / 2, step_px)
    return PairAlignment((x * binning, y * binning), peak_sd)


def _common_pixel_size(first: Image, second: Image) -> float:
    sizes = [source.pixel_size_angstrom or 0 for source in (first, second)]
    if not all(sizes):
        name = (first, second)[sizes.index(0)].name
        raise UsageError(f"{name}: its pixel size is unknown; give `pixel_size_angstrom`")
    if first.shape_yx != second.shape_yx or not math.isclose(*sizes, rel_tol=1e-3):
        one, other = (
            f"{s.name} is {s.shape_yx[1]} x {s.shape_yx[0]} pixels of {s.pixel_size_angstrom:.4g} Å"
            for s in (first, second)
        )
        raise InputError(f"{one}, but {other}; a pair must agree in both")
    return sizes[0]


def _tapered(source: Image, binning: int) -> NDArray[np.float32]:
    image = shrink_stored(source.pixels, binning)
    if not np.isfinite(image).all():
        raise InputError(
            f"{source.title}: has NaN or infinite pixels; replace them, or leave it out"
        )
    image -= image.mean(dtype=np.float64)
    for lines in (image, image.T):
        inset = np.minimum(np.arange(len(lines)), np.arange(len(lines))[::-1]) + 0.5
        lines *= (
            np.sin(np.pi / 2 * np.minimum(inset / (_TAPER_SHARE * len(lines)), 1))[:, None] ** 2
        )
    return image


def _refined(
    phases: NDArray[np.complex128],
    ky: NDArray[np.float64],
    kx: NDArray[np.float64],
    near_yx: NDArray[np.float64],
    step_px: NDArray[np.float64],
) -> tuple[float, float]:
    """Return the y and x of the maximum within a step of a point, from the half spectrum."""
    offsets = np.linspace(-1, 1, 2 * _REFINEMENT_STEPS + 1)
    y, x = near_yx[:, None] + step_px[:, None] * offsets
    along_x = np.exp(2j * np.pi * np.outer(kx, x)) * np.where(kx > 0, 2, 1)[:, None]
    surface = (np.exp(2j * np.pi * np.outer(y, ky)) @ phases @ along_x).real
    row, column = np.unravel_index(surface.argmax(), surface.shape)
    return float(y[row]), float(x[column])
