"""One random micrograph, with the truth about it."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from gpupick.general.junk import Junk
from tools.general_model import imaging, junk, shapes, specimen
from tools.general_model.canvas import Canvas, Plane, blurred, filtered, log_uniform
from tools.general_model.junk import Scale
from tools.general_model.specimen import Species

_MARGIN_PX = 16  # is cut off, as filters wrap around
_HIDING = [Junk.FILM, Junk.CONTAMINANT, Junk.AGGREGATE, Junk.FILAMENT]


@dataclass(frozen=True, eq=False)
class Scene:
    """Particles are dark in `image`. `particles` has rows of x, y and diameter, in pixels.

    `junk` is (kinds, h, w).
    """

    image: Plane
    particles: NDArray[np.float64]
    junk: NDArray[np.bool_]
    is_stain: bool


def random_scene(
    rng: Generator,
    side_px: int,
    diameter_px: float,
    dirtiness: float,
    filament_width_px: float | None = None,
    kinds: shapes.Kinds = shapes.ALL_KINDS,
    stain_chance: float = 0.17,
) -> Scene:
    """`dirtiness` multiplies the chance of each kind of junk.

    With a filament's width, the specimen is filaments, and the diameter only sets the scale.
    """
    canvas = Canvas(side_px + 2 * _MARGIN_PX, rng)
    is_stain = rng.random() < stain_chance
    is_virus = rng.random() < (0.03 if is_stain else 0.06)
    sizes_angstrom = (300, 1000) if is_virus else (100, 320) if rng.random() < 0.6 else (60, 1000)
    diameter_angstrom = log_uniform(rng, *sizes_angstrom)
    pixel_size_angstrom = diameter_angstrom / diameter_px
    ctf = imaging.random_ctf(rng, canvas.side_px, pixel_size_angstrom, is_stain)
    species = specimen.random_species(rng, diameter_px, shapes.VIRUSES if is_virus else kinds)
    # The signal-to-noise ratio is that of a filter which matches all but the finest detail.
    is_clear = is_stain or is_virus or rng.random() < (0.08 if kinds is shapes.ALL_KINDS else 0.4)
    snr = log_uniform(rng, 10, 150) if is_clear else 1.7 + log_uniform(rng, 0.7, 26)
    snr *= max(diameter_angstrom / 250, 1) ** rng.uniform(0, 1) * min(diameter_px / 6, 1)
    scale = _scale(canvas, species, ctf, snr, pixel_size_angstrom)

    if filament_width_px:
        count, least_length_px = canvas.count(0.3, 6), 6 * filament_width_px
        thickness, axes = specimen.filaments(canvas, filament_width_px, count, least_length_px)
        canvas.junk[Junk.FILAMENT] |= junk.near(canvas, axes[::2], filament_width_px / 2 + 1)
        thickness, particles = thickness * log_uniform(rng, 1, 5), np.empty((0, 3))
    else:
        thickness, particles = _particles(canvas, species, is_faint=snr < 4)
    if is_stain:
        thickness = _stained(canvas, thickness, scale)
    canvas.phase += thickness * scale.protein
    if rng.random() < (0.8 if is_stain else 0.12):  # a continuous support film
        canvas.phase += canvas.field(log_uniform(rng, 0.3, 1.3)) * log_uniform(rng, 0.2, 2)
    if rng.random() < 0.35:  # uneven ice, or buffer that holds detergent or sugar
        grain_px = max(log_uniform(rng, 0.04, 0.2) * diameter_px, 0.8)
        grain = canvas.field(grain_px) * (log_uniform(rng, 0.08, 0.5) * scale.particle)
        canvas.absorbed += grain - rng.random() * blurred(grain, 2 * grain_px)
    if not len(particles) and rng.random() < 0.6:  # in an empty hole, these show the most
        (junk.specks, junk.specks, junk.crystalline_ice)[rng.integers(3)](canvas, scale)
    if len(particles) > 3 and not (is_stain or is_virus) and rng.random() < 0.3:
        junk.ice_balls(canvas, scale)
    for draw, chance in (junk.IN_STAIN if is_stain else junk.IN_ICE).items():
        if rng.random() < chance * dirtiness:
            draw(canvas, scale)
    label_thick(canvas, scale)
    imaging.illuminate_unevenly(canvas, float(rng.choice([0.4, scale.visible])))
    image = imaging.process(imaging.expose(canvas, ctf, scale.dose), rng, diameter_px)

    x, y = particles[:, :2].T.astype(int)
    particles = particles[~canvas.junk[:, y, x][_HIDING].any(axis=0)] - (_MARGIN_PX, _MARGIN_PX, 0)
    inner = slice(_MARGIN_PX, -_MARGIN_PX)
    return Scene(image[inner, inner].copy(), particles, canvas.junk[:, inner, inner], is_stain)


def _scale(
    canvas: Canvas, species: Species, ctf: Plane, snr: float, pixel_size_angstrom: float
) -> Scale:
    """Image one particle, to find the density of protein that gives it this signal."""
    middle = canvas.side_px / 2
    alone = canvas.splat(species.projected(0) + middle, species.point_volume)
    seen = filtered(alone, ctf)
    protein = float(snr / np.linalg.norm(blurred(seen, species.diameter_px / 30)))
    darkening = protein * float(np.quantile(seen[alone > 0], 0.85))
    dose = max(log_uniform(canvas.rng, 10, 100), 6 * darkening)
    peak_phase = protein * float(blurred(alone, species.diameter_px / 15).max())
    return Scale(pixel_size_angstrom, species.diameter_px, protein, darkening, dose, peak_phase)


def _particles(
    canvas: Canvas, species: Species, is_faint: bool
) -> tuple[Plane, NDArray[np.float64]]:
    """Lay out the specimen, and perhaps a second species, fragments and aggregates."""
    rng, diameter_px = canvas.rng, species.diameter_px
    taken = np.zeros((canvas.side_px, canvas.side_px), bool)
    thickness, particles = canvas.blank(), np.empty((0, 3))
    is_sparse = rng.random() < (0.15 if is_faint else 0.6)  # no one could use faint, sparse ones
    density = log_uniform(rng, 0.03, 0.4) if is_sparse else log_uniform(rng, 0.25, 1.7)
    if rng.random() < 0.13:  # an empty hole
        return thickness, particles
    if rng.random() < 0.07:
        other = specimen.random_species(rng, diameter_px * log_uniform(rng, 0.7, 1.8))
        share = log_uniform(rng, 0.1, 0.7)
        thickness, particles = specimen.scatter(canvas, other, min(density, 0.5) * share, taken)
        thickness *= min(2.5 * species.mass / other.mass, 1)  # what is far denser is ice
    own_thickness, own = specimen.scatter(canvas, species, density, taken)
    thickness += own_thickness
    if rng.random() < (0.25 if is_faint else 0.6) and diameter_px > 8:
        thickness += specimen.debris(canvas, species, taken)
    for _ in range(canvas.count(0.5, 2.5) if rng.random() < 0.2 and diameter_px < 40 else 0):
        piled, centres = specimen.clump(canvas, species)
        thickness += piled
        crowding = blurred(canvas.splat(centres, diameter_px**2), diameter_px / 2.5)
        canvas.junk[Junk.AGGREGATE] |= crowding > 1.1
    return thickness, np.r_[particles, own]


def _stained(canvas: Canvas, thickness: Plane, scale: Scale) -> Plane:
    """Return the stain that protein excludes, less the stain that pools around it."""
    rng, height = canvas.rng, max(float(thickness.max()) / 2, 1e-3)
    footprint = np.tanh(blurred(thickness, scale.diameter_px / 20) * (3 / height))
    reach = log_uniform(rng, 0.12, 0.9)  # in diameters
    around_one = 1 - np.exp(-0.06 / reach**2)
    pool = np.tanh(
        blurred(footprint, reach * scale.diameter_px) * float(rng.uniform(0.3, 1.2) / around_one)
    )
    depth = np.exp(canvas.field(log_uniform(rng, 20, 60)) * np.float32(rng.uniform(0, 0.35)))
    flattened = np.tanh(thickness * (rng.uniform(0.5, 2) / height))
    canvas.absorbed += canvas.field(log_uniform(rng, 8, 40)) * (
        scale.particle * rng.uniform(0, 0.7)
    )
    grain = canvas.field(log_uniform(rng, 0.04, 0.15) * max(scale.diameter_px, 8))
    excluded = flattened - pool * log_uniform(rng, 0.2, 2.2) + grain * log_uniform(rng, 0.02, 0.2)
    return height * depth * excluded


def label_thick(canvas: Canvas, scale: Scale) -> None:
    """Mark junk that is so large and dark that it would upset the image's background and scale."""
    solid = canvas.junk[Junk.FILM] | canvas.junk[Junk.CONTAMINANT]
    if solid.any():
        darkening = np.minimum(
            np.abs(canvas.absorbed + canvas.defects) * solid / max(scale.particle, 1), 8
        )
        canvas.junk[Junk.THICK] = solid & (blurred(darkening, 14) > 2.7)
