"""All that is not the specimen. Each function draws one kind of junk, and labels it."""

from dataclasses import dataclass

import numba
import numpy as np
from numpy.typing import NDArray

from gpupick.general.junk import Junk
from tools.general_model.canvas import Canvas, Plane, blurred, log_uniform, step
from tools.general_model.specimen import filaments


@dataclass(frozen=True)
class Scale:
    """What junk is measured against.

    `protein` is the phase of a pixel's thickness of protein, and `particle` the darkening of a
    particle's middle. `dose` is the image's mean, in units of its noise. `peak_phase` is that of a
    particle's thickest parts.
    """

    pixel_size_angstrom: float
    diameter_px: float
    protein: float
    particle: float
    dose: float
    peak_phase: float = 0

    @property
    def visible(self) -> float:
        """A darkening that shows beside both the noise and the particles."""
        return max(self.particle, 0.5, 4 / self.diameter_px)  # binning lowers the noise


def _size_px(canvas: Canvas, scale: Scale, low_angstrom: float, high_angstrom: float) -> float:
    """Draw a size in Å or, since that is the hard case, near the particle's."""
    if canvas.rng.random() < 0.4:
        return scale.diameter_px * log_uniform(canvas.rng, 0.5, 2.2)
    size_px = log_uniform(canvas.rng, low_angstrom, high_angstrom) / scale.pixel_size_angstrom
    return float(np.clip(size_px, 2, canvas.side_px / 2))


def near(canvas: Canvas, xy: NDArray[np.float64], reach_px: float) -> NDArray[np.bool_]:
    """Mark the pixels within reach of any of the points."""
    discs = np.zeros((len(xy), 7))
    discs[:, :2], discs[:, 2] = xy, reach_px
    return _lumps(canvas.side_px, discs) > 0


def film(canvas: Canvas, scale: Scale) -> None:
    """Carbon or gold around a hole, or the strands of a lacey grid."""
    rng, side_px = canvas.rng, canvas.side_px
    radius_px = max(log_uniform(rng, 3000, 20_000) / scale.pixel_size_angstrom, 0.4 * side_px)
    depth = canvas.beyond_arc(canvas.places(1)[0], radius_px)
    depth -= np.quantile(depth[::8, ::8], 1 - rng.uniform(0.12, 0.88) ** 2)
    if rng.random() < 0.12:
        depth = log_uniform(rng, 8, 50) - np.abs(depth)
    depth += canvas.field(log_uniform(rng, 2, 25)) * np.float32(log_uniform(rng, 0.2, 4))
    covered = step(depth, log_uniform(rng, 0.3, 2.5))
    rim_px = log_uniform(rng, 1.5, 14)
    rim = covered * np.exp(-np.minimum(np.abs(depth) / rim_px, 30))
    canvas.junk[Junk.FILM] |= depth > -3
    if rng.random() < 0.25:  # gold, in grains
        grains = canvas.field(log_uniform(rng, 1, 8)) * np.float32(rng.uniform(0, 0.4))
        canvas.absorbed += covered * (1 + grains) * scale.dose * log_uniform(rng, 0.4, 3)
        canvas.phase += covered * scale.protein * scale.diameter_px * rng.uniform(0, 3)
        return
    # Ice thickens towards the edge, and the film may then be the brighter of the two.
    meniscus = (1 - covered) * np.exp(-np.minimum(np.abs(depth) / log_uniform(rng, 10, 120), 30))
    level = scale.visible * log_uniform(rng, 0.15, 3) * rng.choice([1, 1, 1, 1, 0.1, -0.6])
    canvas.absorbed += float(level) * covered + scale.visible * rng.uniform(0, 1.1) ** 2 * meniscus
    rough = 1 + canvas.field(log_uniform(rng, 0.8, 5)) * np.float32(rng.uniform(0, 0.9))
    canvas.absorbed += rim * rough * (scale.visible * log_uniform(rng, 0.3, 4))
    fringe = -depth / rim_px * np.exp(-np.minimum((depth / rim_px) ** 2, 30))
    canvas.absorbed -= fringe * (scale.visible * 4 * rng.random() ** 2)
    grain = canvas.field(log_uniform(rng, 0.3, 1.5)) * np.float32(log_uniform(rng, 0.25, 3))
    height = scale.protein * scale.diameter_px * log_uniform(rng, 0.2, 5)
    canvas.phase += covered * (grain + height) + rim * rough * height * rng.uniform(0, 1)


def opaque(canvas: Canvas, scale: Scale) -> None:
    """A grid bar, the edge of an aperture, or a slab of ice. Processing may leave it noisy."""
    rng = canvas.rng
    if rng.random() < 0.5:
        depth = canvas.beyond_arc(canvas.places(1)[0], log_uniform(rng, 1, 30) * canvas.side_px)
        depth -= np.quantile(depth[::8, ::8], rng.uniform(0.4, 0.98))
        canvas.junk[Junk.FILM] |= depth > -4
    else:
        depth = -canvas.beyond_arc(canvas.places(1)[0], log_uniform(rng, 25, canvas.side_px / 3))
        canvas.junk[Junk.CONTAMINANT] |= depth > -4
    layer = canvas.absorbed if rng.random() < 0.5 else canvas.defects
    layer += step(depth, log_uniform(rng, 0.2, 4)) * (scale.visible * log_uniform(rng, 4, 150))


@numba.njit(cache=True, fastmath=True)
def _lumps(side_px: int, rows: NDArray[np.float64]) -> Plane:
    """Return the thickness of balls: x, y, radius, stretch, its angle, facets and their depth."""
    out = np.zeros((side_px, side_px), np.float32)
    for x0, y0, radius, stretch, angle, n_facets, facet in rows:
        reach = 1.5 * radius + 1
        for y in range(max(int(y0 - reach), 0), min(int(y0 + reach) + 1, side_px)):
            for x in range(max(int(x0 - reach), 0), min(int(x0 + reach) + 1, side_px)):
                rim = radius
                if stretch or facet:
                    turn = np.arctan2(y - y0, x - x0) + angle
                    rim *= 1 + stretch * np.cos(2 * turn) + facet * np.cos(n_facets * turn + angle)
                inside = 1 - ((x - x0) ** 2 + (y - y0) ** 2) / rim**2
                if inside > 0:
                    out[y, x] += 2 * radius * np.sqrt(inside)
    return out


def _irregular(canvas: Canvas, size_px: float, count: int) -> Plane:
    """Return the thickness of lumps of uneven size, alone or in clusters."""
    rng, rows = canvas.rng, []
    spread, clustering = rng.uniform(0.25, 0.6), rng.choice([0.1, 0.4, 0.7])
    for xy in canvas.places(count):
        own_px = size_px * rng.lognormal(0, spread) / 2
        for _ in range(rng.geometric(1 - clustering)):
            radius_px = min(own_px * rng.lognormal(0, 0.25), canvas.side_px / 3)
            outline = (
                rng.uniform(0, 0.25),
                rng.uniform(0, 7),
                rng.integers(3, 7),
                rng.uniform(0, 0.08),
            )
            rows.append([*xy, radius_px, *outline])
            xy = xy + canvas.direction() * radius_px * rng.uniform(0.8, 1.7)
    return _lumps(canvas.side_px, np.array(rows))


def _few_enough(canvas: Canvas, size_px: float, most: float) -> int:
    return min(canvas.count(0.5, most), max(1, round(0.08 * (canvas.side_px / size_px) ** 2)))


def frost(canvas: Canvas, scale: Scale) -> None:
    """Ice crystals and drops of ethane on the surface."""
    rng, size_px = canvas.rng, _size_px(canvas, scale, 100, 2500)
    thickness = _irregular(canvas, size_px, _few_enough(canvas, size_px, 25))
    canvas.junk[Junk.CONTAMINANT] |= thickness > 0
    if rng.random() < 0.3:  # flakes
        thickness = np.minimum(thickness, np.float32(size_px * rng.uniform(0.25, 0.7)))
    if rng.random() < 0.3:
        thickness *= 1 + canvas.field(log_uniform(rng, 1, 6)) * np.float32(rng.uniform(0, 0.3))
    phase = thickness * (scale.protein * log_uniform(rng, 0.8, 3.5))
    canvas.phase += phase
    canvas.absorbed += phase * log_uniform(rng, 0.02, 0.3)
    canvas.absorbed += thickness * (scale.visible * log_uniform(rng, 0.1, 2) / size_px)


def ice_balls(canvas: Canvas, scale: Scale) -> None:
    """Smooth, round ice of about the particles' size, which differs from them in its density."""
    rng, size_px = canvas.rng, scale.diameter_px * log_uniform(canvas.rng, 0.7, 1.4)
    balls = rng.random((_few_enough(canvas, size_px, 7), 7)) * (0, 0, 0, 0.12, 7, 0, 0.05)
    balls[:, :2], balls[:, 5] = canvas.places(len(balls)), rng.integers(3, 7, len(balls))
    balls[:, 2] = size_px / 2 * rng.lognormal(0, rng.uniform(0.1, 0.35), len(balls))
    thickness = _lumps(canvas.side_px, balls) / size_px
    canvas.junk[Junk.CONTAMINANT] |= thickness > 0
    if rng.random() < 0.3:  # drops that have spread
        thickness = np.minimum(thickness * np.float32(rng.uniform(1, 2)), 0.8)
    phase = thickness * (scale.peak_phase * log_uniform(rng, 1.4, 6))
    canvas.phase += phase
    canvas.absorbed += phase * rng.choice([0, log_uniform(rng, 0.02, 0.3)]).item()


def specks(canvas: Canvas, scale: Scale) -> None:
    """Small crumbs of ice, which may show far better than the particles."""
    rng = canvas.rng
    size_px = float(np.clip(scale.diameter_px * log_uniform(rng, 0.15, 0.75), 2, 16))
    thickness = _irregular(canvas, size_px, _few_enough(canvas, size_px, 50))
    darkening = thickness * (scale.visible * log_uniform(rng, 0.8, 5) / size_px)
    canvas.absorbed += darkening - rng.random() * blurred(darkening, size_px * rng.uniform(0.4, 1))
    canvas.junk[Junk.CONTAMINANT] |= thickness > 0


def gold(canvas: Canvas, scale: Scale) -> None:
    """Fiducials of one size, or specks from the foil."""
    rng = canvas.rng
    size_px = min(_size_px(canvas, scale, 30, 200) * rng.uniform(0.5, 1), 40)
    balls = np.zeros((_few_enough(canvas, size_px, 60), 7))
    balls[:, :2] = canvas.places(len(balls))
    balls[:, 2] = size_px / 2 * rng.lognormal(0, rng.choice([0, 0.08, 0.25]), len(balls))
    thickness = _lumps(canvas.side_px, balls) / size_px
    darkening = max(log_uniform(rng, 6, 35), scale.particle * rng.uniform(4, 10))
    layer = canvas.absorbed if rng.random() < 0.5 else canvas.defects
    layer += thickness * darkening
    canvas.phase += thickness * darkening * rng.choice([0, rng.uniform(0, 1)])
    canvas.junk[Junk.CONTAMINANT] |= thickness > 0


def web(canvas: Canvas, scale: Scale) -> None:
    """A net of ethane or of denatured protein, or the skin of dried buffer."""
    rng, mesh_px = canvas.rng, max(log_uniform(canvas.rng, 0.3, 1.5) * scale.diameter_px, 4)
    ridges = canvas.field(mesh_px) + 0.25 * canvas.field(mesh_px / 4)
    patches = (canvas.field(50) + rng.uniform(-0.8, 0.5)).clip(0, 1)
    thickness = np.sqrt((patches * rng.uniform(0.3, 0.7) - np.abs(ridges)).clip(0))
    canvas.phase += thickness * (scale.protein * scale.diameter_px * log_uniform(rng, 0.4, 2))
    canvas.absorbed += thickness * (scale.visible * log_uniform(rng, 0.7, 4))
    canvas.junk[Junk.CONTAMINANT] |= thickness > 0


def membranes(canvas: Canvas, scale: Scale) -> None:
    """Vesicles much larger than the particles."""
    rng, wall_px = canvas.rng, max(45 / scale.pixel_size_angstrom, 1)
    outer = np.zeros((canvas.count(0.5, 3), 7))
    outer[:, :2], outer[:, 3:5] = canvas.places(len(outer)), rng.random((len(outer), 2)) * (0.15, 7)
    outer[:, 2] = np.maximum(scale.diameter_px * rng.uniform(1.2, 4, len(outer)), 3 * wall_px)
    inner = outer.copy()
    inner[:, 2] -= wall_px
    solid = _lumps(canvas.side_px, outer)
    wall = solid - _lumps(canvas.side_px, inner) * rng.uniform(0.8, 1)
    canvas.phase += wall * (scale.protein * log_uniform(rng, 0.4, 1.2))
    canvas.junk[Junk.CONTAMINANT] |= solid > 0


def crystalline_ice(canvas: Canvas, scale: Scale) -> None:
    """Mottling and streaks, with Bragg spots whose bright ghosts lie a little way off."""
    rng, size_px = canvas.rng, max(_size_px(canvas, scale, 150, 1000), 6)
    patch = step(canvas.field(60) + np.float32(rng.uniform(-0.8, 2.5)), 0.15)
    stretch = rng.choice([1, 1, rng.uniform(1.5, 6)])
    mottle = canvas.field(size_px / 3, stretch) + rng.uniform(0, 0.6) * canvas.field(size_px / 9)
    mottle += np.float32(rng.uniform(0, 0.35)) * mottle * np.abs(mottle)
    strength = log_uniform(rng, 0.15, 1.6)
    canvas.absorbed += patch * mottle * (scale.visible * strength)
    canvas.junk[Junk.CRYSTALLINE] |= patch * strength > 0.6
    if rng.random() < 0.5:
        spots = _irregular(canvas, size_px, _few_enough(canvas, size_px, 4)) / size_px
        canvas.junk[Junk.CONTAMINANT] |= spots > 0
        spots = blurred(spots, size_px / 8) * (scale.visible * log_uniform(rng, 2, 8))
        shift = np.rint(canvas.direction() * size_px * rng.uniform(0.5, 3)).astype(int)
        canvas.absorbed += spots - np.roll(spots, shift, (0, 1)) * rng.uniform(0, 1)


def rods(canvas: Canvas, scale: Scale) -> None:
    """Filaments among the particles, such as tobacco mosaic virus."""
    rng = canvas.rng
    width_px = float(np.clip(scale.diameter_px * log_uniform(rng, 0.2, 1.6), 1.5, 30))
    least_length_px = max(3.5 * scale.diameter_px, 6 * width_px)
    thickness, axes = filaments(canvas, width_px, canvas.count(0.5, 3), least_length_px)
    canvas.phase += thickness * (scale.protein * log_uniform(rng, 0.7, 1.6))
    canvas.junk[Junk.FILAMENT] |= near(canvas, axes[::2], width_px / 2 + 1)


def creases(canvas: Canvas, scale: Scale) -> None:
    """Folds and edges of graphene oxide, and cracks in the ice."""
    rng = canvas.rng
    width_px, sign = log_uniform(rng, 0.7, 5), rng.choice([1, 1, 1, -1])
    darkening = float(sign * scale.visible * log_uniform(rng, 1, 10))
    for through in canvas.places(rng.integers(1, 4)):
        across = canvas.beyond_arc(through, log_uniform(rng, 2, 100) * canvas.side_px)
        if rng.random() < 0.4:
            across += canvas.field(log_uniform(rng, 5, 30)) * np.float32(rng.uniform(0, 4))
        ridge = np.exp(-np.minimum((across / width_px) ** 2, 30))
        canvas.absorbed += darkening * (ridge + rng.uniform(0, 0.12) * step(across, 1))
        canvas.phase += darkening * rng.uniform(0, 1) ** 2 * ridge
        canvas.junk[Junk.CREASE] |= np.abs(across) < width_px + 1


def defects(canvas: Canvas, scale: Scale) -> None:
    """Bad rows and columns of the detector, whole or dotted, and clusters of bad pixels."""
    rng = canvas.rng
    for _ in range(rng.integers(1, 5)):
        layer, label = canvas.defects, canvas.junk[Junk.DEFECT]
        if rng.random() < 0.5:
            layer, label = layer.T, label.T
        row, start = rng.integers(canvas.side_px - 4), rng.choice([0, 0, 0, canvas.side_px // 2])
        profile = np.array([rng.random(), *[1] * rng.choice([1, 1, 2]), rng.random() ** 3])
        dots = np.cos(np.arange(start, canvas.side_px) * rng.uniform(0.3, 3)) * rng.choice(
            [0, 0, 1]
        )
        darkening = scale.visible * log_uniform(rng, 1.2, 16) * rng.choice([1, 1, -1])
        layer[row : row + len(profile), start:] += darkening * profile[:, None] * (1 + dots)
        label[row : row + len(profile), start:] = True
    canvas.defects += canvas.splat(canvas.places(rng.integers(8)), rng.normal(0, 25))


def stain_deposits(canvas: Canvas, scale: Scale) -> None:
    """Crystals and puddles of stain, whose contrast is opposite to the particles'."""
    rng, size_px = canvas.rng, _size_px(canvas, scale, 100, 1500)
    thickness = _irregular(canvas, size_px, _few_enough(canvas, size_px, 6)) / size_px
    canvas.junk[Junk.CONTAMINANT] |= thickness > 0
    grain = 1 + canvas.field(log_uniform(rng, 1, 5)) * np.float32(rng.uniform(0, 0.5))
    deposit = blurred(thickness, size_px * log_uniform(rng, 0.03, 0.4)) * grain
    canvas.absorbed -= deposit * (scale.visible * log_uniform(rng, 1.5, 6))


# The chance of each in a micrograph.
IN_ICE = {
    film: 0.27, opaque: 0.06, frost: 0.45, specks: 0.3, gold: 0.12, web: 0.04, membranes: 0.04,
    crystalline_ice: 0.13, rods: 0.1, creases: 0.1, defects: 0.08,
}  # fmt: skip
IN_STAIN = {
    opaque: 0.03,
    stain_deposits: 0.4,
    gold: 0.02,
    rods: 0.08,
    creases: 0.04,
    defects: 0.05,
}
