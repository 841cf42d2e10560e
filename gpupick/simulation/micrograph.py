"""Image formation: particles, contaminants and ice through the CTF, then shot noise."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

import numpy as np
from numpy.typing import NDArray

from gpupick.formats.picks import Picks

from .ctf import apply_ctf
from .density_map import project_map
from .layout import draw_tilts_deg, scatter_discs, view_rotations
from .shapes import project_shape
from .specimen import Specimen

SNR_PIXEL_ANGSTROM = 4.0
SNR_DEFOCUS_UM = 1.5
_ICE_TO_SHOT_NOISE = 0.7  # in amplitude, before the CTF
_MAP_VOXELS_PER_DIAMETER = 32  # finer maps cost cubic time for detail that no picker uses
_BOX_DIAMETERS = 1.25

# From a rotation, and a sub-pixel shift in x and y, to a square projection.
_Projector = Callable[[NDArray[np.float64], tuple[float, float]], NDArray[np.float32]]


@dataclass(frozen=True, eq=False)
class SimulatedMicrograph:
    """An (h, w) image and its exact truth.

    `particles.angle_deg` is where each particle's z axis points in the image, from 0 to 360;
    `tilt_deg` (n,) is the angle of that axis to the beam, from 0 to 180.
    """

    image: NDArray[np.float32]
    particles: Picks
    tilt_deg: NDArray[np.float64]
    contaminant_xy: NDArray[np.float64]
    contaminant_diameter_px: NDArray[np.float64]

    @property
    def is_top_view(self) -> NDArray[np.bool_]:
        """(n,) whether the axis is within 30 degrees of the beam."""
        return np.abs(self.tilt_deg - 90) > 60


def simulate(specimen: Specimen, seed: int = 0) -> SimulatedMicrograph:
    """Return one micrograph.

    With one seed, specimens that differ only in defocus give a focal pair: the same particles and
    ice under independent shot noise.
    """
    rng = np.random.default_rng(seed)
    count = specimen.count
    blob_diameter_px = specimen.diameter_px * np.concatenate(
        [
            rng.uniform(0.8, 1.2, specimen.contaminants),
            rng.uniform(2, 4, specimen.large_contaminants),
        ]
    )
    diameters_px = np.r_[np.full(count, specimen.diameter_px), blob_diameter_px]
    xy, blob_xy = np.split(scatter_discs(diameters_px, specimen.shape_yx, rng), [count])
    angle_deg, spin_deg = rng.uniform(0, 360, (2, count))
    tilt_deg = draw_tilts_deg(count, specimen.top_view_share, rng)

    gain, blob_peak = _calibrate(specimen)
    # White noise averages down as pixels grow; this keeps its power per area fixed.
    shot_sigma = SNR_PIXEL_ANGSTROM / specimen.pixel_size_angstrom
    canvas = _Canvas(specimen, _ICE_TO_SHOT_NOISE * shot_sigma, rng)
    project = _projector(specimen, specimen.diameter_px)
    for centre, rotation in zip(xy, view_rotations(angle_deg, tilt_deg, spin_deg), strict=True):
        canvas.add(gain * project(rotation, tuple(centre - np.rint(centre))), centre)
    for centre, diameter_px in zip(blob_xy, blob_diameter_px, strict=True):
        peak = blob_peak * diameter_px / specimen.diameter_px
        canvas.add(peak * ice_blob(diameter_px, centre - np.rint(centre), rng), centre)

    exposure_rng = np.random.default_rng([seed, 1, round(specimen.defocus_um * 1e4)])
    image = exposure_rng.standard_normal(specimen.shape_yx, np.float32)
    image *= shot_sigma
    image += canvas.image()
    particles = Picks(xy, np.ones(count), angle_deg)
    return SimulatedMicrograph(image, particles, tilt_deg, blob_xy, blob_diameter_px)


class _Canvas:
    """The projected density of ice, with a margin for overhanging patches and fringes."""

    def __init__(self, specimen: Specimen, ice_sigma: float, rng: np.random.Generator) -> None:
        from scipy.fft import next_fast_len

        self.specimen = specimen
        self.margin = ceil(specimen.diameter_px) + 4
        shape = [next_fast_len(n + 2 * self.margin, real=True) for n in specimen.shape_yx]
        self.density = rng.standard_normal(shape, np.float32)
        self.density *= ice_sigma

    def add(self, patch: NDArray[np.floating], centre_xy: NDArray[np.float64]) -> None:
        left, top = np.rint(centre_xy).astype(int) + self.margin - len(patch) // 2
        self.density[top : top + len(patch), left : left + len(patch)] += patch

    def image(self) -> NDArray[np.float32]:
        specimen = self.specimen
        image = apply_ctf(self.density, specimen.pixel_size_angstrom, specimen.defocus_um)
        height, width = specimen.shape_yx
        return image[self.margin : self.margin + height, self.margin : self.margin + width]


def _projector(specimen: Specimen, diameter_px: float) -> _Projector:
    """Return a function that projects the particle at this many pixels across."""
    box_px = ceil(_BOX_DIAMETERS * diameter_px) + 4
    particle = specimen.particle
    if isinstance(particle, str):
        return lambda rotation, shift: project_shape(particle, rotation, diameter_px, box_px, shift)
    pixel_size_angstrom = specimen.diameter_angstrom / diameter_px
    coarse = particle.coarsened(
        specimen.diameter_angstrom / min(diameter_px, _MAP_VOXELS_PER_DIAMETER)
    )
    return lambda rotation, shift: project_map(coarse, rotation, pixel_size_angstrom, box_px, shift)


def _calibrate(specimen: Specimen) -> tuple[float, float]:
    """Return the gain that gives projections their SNR, and the peak of a particle-sized blob.

    It uses fixed views on a grid of its own, so pixel size, layout and seed do not affect it.
    """
    diameter_px = _MAP_VOXELS_PER_DIAMETER
    project = _projector(specimen, diameter_px)
    steps = np.arange(12)
    tilt_deg = np.degrees(np.arccos((steps + 0.5) / len(steps)))
    views = np.array([project(view, (0, 0)) for view in view_rotations(0, tilt_deg, 137.5 * steps)])
    padded = np.pad(views, [(0, 0), (diameter_px, diameter_px), (diameter_px, diameter_px)])
    images = apply_ctf(padded, specimen.diameter_angstrom / diameter_px, SNR_DEFOCUS_UM)
    total_disc_area = len(views) * np.pi * diameter_px**2 / 4
    power = np.square(images, dtype=np.float64).sum() / total_disc_area
    gain = float(np.sqrt(specimen.snr / power))
    # Even the smallest blob is darker than a particle, both at its thickest and over its disc.
    blob_peak = max(1.5 * views.max(axis=(1, 2)).mean(), 5 * views.sum() / total_disc_area)
    return gain, gain * float(blob_peak)


def ice_blob(
    diameter_px: float, shift_xy: NDArray[np.float64], rng: np.random.Generator
) -> NDArray[np.float64]:
    """Return the square projection, with a peak of 1, of a solid ball with a dented outline."""
    reach = ceil(diameter_px / 2) + 1
    y, x = np.mgrid[-reach : reach + 1, -reach : reach + 1] - shift_xy[::-1, None, None]
    bearing = np.arctan2(y, x)
    dents = sum(1 + np.cos(lobes * bearing + rng.uniform(0, 2 * np.pi)) for lobes in (2, 3, 5))
    radius = diameter_px / 2 * (1 - 0.03 * dents)
    return np.sqrt(np.maximum(1 - (x**2 + y**2) / radius**2, 0))
