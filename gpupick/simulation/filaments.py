"""Curved filaments, with common false positives: particles, chains of ice and a carbon edge."""

from dataclasses import dataclass
from math import ceil

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import UsageError
from gpupick.formats.filaments import Line, from_lines
from gpupick.formats.picks import Picks

from .ctf import apply_ctf
from .micrograph import SNR_DEFOCUS_UM, ice_blob, simulate
from .specimen import Specimen

# Beads across one section, as radius and bearing; the rise between sections; the twist for each
# width of length, in radians; and the beads' sigma. Lengths are in widths.
_TURN = 2 * np.pi
_LATTICES = {
    "helix": ([(0.22, 0.0)], 0.34, -8.56, 0.15),
    "tube": ([(0.41, _TURN * k / 13) for k in range(13)], 0.08, 0.03, 0.045),
    "ribbon": ([(radius, 0.0) for radius in np.linspace(-0.38, 0.38, 7)], 0.08, 0.4, 0.08),
}
FILAMENT_SHAPES = tuple(_LATTICES)
_MARGIN_WIDTHS = 4  # absorbs the CTF fringes that would wrap around


@dataclass(frozen=True)
class FilamentSpecimen:
    """The settings of a micrograph of filaments.

    `shape` is a "helix" like actin, a hollow "tube", or a twisted "ribbon" like amyloid. `snr` is
    as in `Specimen`, over the filament's own area. `bending_deg` is the typical change of direction
    over one width of length. `particles` are two widths across.
    """

    shape_yx: tuple[int, int] = (768, 768)
    pixel_size_angstrom: float = 4.0
    width_angstrom: float = 80.0
    shape: str = "helix"
    count: int = 5
    bending_deg: float = 0.7
    defocus_um: float = 1.5
    snr: float = 0.1
    particles: int = 0
    contaminants: int = 0
    ice_chains: int = 0
    has_carbon_edge: bool = False

    def __post_init__(self) -> None:
        if self.shape not in _LATTICES:
            raise UsageError(f"no filament is named {self.shape!r}; use {', '.join(_LATTICES)}")

    @property
    def width_px(self) -> float:
        return self.width_angstrom / self.pixel_size_angstrom


@dataclass(frozen=True, eq=False)
class SimulatedFilaments:
    """An (h, w) image, and the `axes` of its filaments where they lie on the open ice."""

    image: NDArray[np.float32]
    axes: Picks


def simulate_filaments(
    specimen: FilamentSpecimen, seed: int = 0, axes: list[Line] | None = None
) -> SimulatedFilaments:
    """Return one micrograph. `axes`, with vertices a pixel apart, replace the random ones."""
    rng, width_px = np.random.default_rng([seed, 2]), specimen.width_px
    ground = Specimen(
        specimen.shape_yx,
        specimen.pixel_size_angstrom,
        2 * specimen.width_angstrom,
        count=specimen.particles,
        defocus_um=specimen.defocus_um,
        snr=specimen.snr,
        contaminants=specimen.contaminants,
    )
    if axes is None:
        axes = [_random_axis(specimen, rng) for _ in range(specimen.count)]
    margin = ceil(_MARGIN_WIDTHS * width_px)
    shape_yx = specimen.shape_yx[0] + 2 * margin, specimen.shape_yx[1] + 2 * margin
    gain, peak = _calibrate(specimen)
    density = gain * _projected(specimen, [axis + margin for axis in axes], shape_yx, rng)
    for _ in range(specimen.ice_chains):
        density += peak * _ice_chain(shape_yx, width_px, rng)
    on_carbon = np.zeros(shape_yx, bool)
    if specimen.has_carbon_edge:
        depth_widths = _depth_in_carbon_px(shape_yx, rng) / width_px
        on_carbon = depth_widths > 0
        rim, grain = np.exp(-np.abs(depth_widths)), rng.standard_normal(shape_yx)
        density = np.where(on_carbon, peak * (2 + 2 * rim + grain), density)
    inner = (slice(margin, -margin),) * 2
    added = apply_ctf(density, specimen.pixel_size_angstrom, specimen.defocus_um)[inner]
    visible = [part for axis in axes for part in _visible_parts(axis, ~on_carbon[inner])]
    return SimulatedFilaments(simulate(ground, seed).image + added, from_lines(visible))


def _random_axis(specimen: FilamentSpecimen, rng: np.random.Generator) -> Line:
    """Return a line whose curvature changes slowly."""
    n_px = round(rng.uniform(0.5, 1.3) * max(specimen.shape_yx))
    per_px = np.radians(specimen.bending_deg) / specimen.width_px
    curvature = np.interp(np.arange(n_px), np.linspace(0, n_px, 4), rng.normal(0, per_px, 4))
    heading = rng.uniform(0, np.pi) + curvature.cumsum()
    axis = np.c_[np.cos(heading), np.sin(heading)].cumsum(axis=0)
    return axis - axis[n_px // 2] + rng.uniform(0.15, 0.85, 2) * specimen.shape_yx[::-1]


def _projected(
    specimen: FilamentSpecimen,
    axes: list[Line],
    shape_yx: tuple[int, int],
    rng: np.random.Generator,
) -> NDArray[np.float64]:
    from scipy import ndimage

    section, rise, twist, sigma = _LATTICES[specimen.shape]
    (radius, bearing), width_px = np.array(section).T, specimen.width_px
    mass = np.zeros(shape_yx)
    for axis in axes:
        along = np.arange(0, len(axis) - 1, rise * width_px)
        centre, tangent = (
            np.column_stack([np.interp(along, np.arange(len(axis)), c) for c in values.T])
            for values in (axis, np.gradient(axis, axis=0))
        )
        spin = rng.uniform(0, _TURN) + twist * along[:, None] / width_px + bearing
        across = (width_px * radius * np.cos(spin))[..., None] * (tangent[:, None, ::-1] * (-1, 1))
        x, y = (centre[:, None] + across).reshape(-1, 2).T
        mass += np.histogram2d(y, x, shape_yx, [(-0.5, side - 0.5) for side in shape_yx])[0]
    return ndimage.gaussian_filter(mass, max(sigma * width_px, 0.6))


def _calibrate(specimen: FilamentSpecimen) -> tuple[float, float]:
    """Return the gain that gives a filament its SNR, and the typical density on its axis."""
    width_px = specimen.width_px
    rows, columns = 2 * ceil(_MARGIN_WIDTHS * width_px), ceil(16 * width_px)
    axis = np.c_[np.arange(columns), np.full(columns, rows / 2)]
    density = _projected(specimen, [axis], (rows, columns), np.random.default_rng(0))
    image = apply_ctf(density, specimen.pixel_size_angstrom, SNR_DEFOCUS_UM)
    power = np.square(image, dtype=np.float64).sum() / (columns * width_px)
    gain = np.sqrt(specimen.snr / power)
    return float(gain), float(gain * density.mean(axis=1).max())


def _ice_chain(
    shape_yx: tuple[int, int], width_px: float, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Return a crooked row of touching crystals, each thicker than a filament."""
    reach = ceil(2 * width_px)
    density = np.zeros(np.add(shape_yx, 2 * reach))
    xy, heading = rng.uniform(0.2, 0.8, 2) * shape_yx[::-1], rng.uniform(0, _TURN)
    for size in rng.uniform(0.8, 2.2, rng.integers(5, 12)):
        heading += rng.normal(0, 0.25)
        half_step = size * width_px / 2 * np.array([np.cos(heading), np.sin(heading)])
        centre, xy = xy + half_step, xy + 2 * half_step
        if (centre > 0).all() and (centre < shape_yx[::-1]).all():
            blob = 2 * size * ice_blob(size * width_px, centre - np.rint(centre), rng)
            left, top = np.rint(centre).astype(int) + reach - len(blob) // 2
            density[top : top + len(blob), left : left + len(blob)] += blob
    return density[reach:-reach, reach:-reach]


def _depth_in_carbon_px(shape_yx: tuple[int, int], rng: np.random.Generator) -> NDArray[np.float64]:
    """Return how far each pixel lies outside a hole whose edge cuts off a side of the image."""
    side, bearing = min(shape_yx), rng.uniform(0, _TURN)
    y, x = np.indices(shape_yx) - np.array(shape_yx)[:, None, None] / 2
    return np.hypot(x + side * np.cos(bearing), y + side * np.sin(bearing)) - 1.3 * side


def _visible_parts(axis: Line, is_open: NDArray[np.bool_]) -> list[Line]:
    x, y = np.clip(np.rint(axis), -1, is_open.shape[::-1]).astype(int).T + 1
    rows = np.flatnonzero(np.pad(is_open, 1)[y, x])
    parts = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
    return [axis[part] for part in parts if len(part) > 1]
