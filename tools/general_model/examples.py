"""Turns random scenes into what each network sees, and what it should say."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage

from gpupick.backends.cpu import CpuBackend
from gpupick.backends.cpu.survey import block_features, survey
from gpupick.backends.preparation import THICK, Preparation
from gpupick.general.junk import Junk
from gpupick.general.particles import CELL_PX, DIAMETER_PX
from tools.general_model.canvas import Canvas, blurred, filtered, log_uniform
from tools.general_model.imaging import pad, random_ctf
from tools.general_model.junk import Scale, defects, film, near, opaque
from tools.general_model.scene import Scene, label_thick, random_scene
from tools.general_model.shapes import ALL_KINDS, WITH_PARTS
from tools.general_model.specimen import filaments

_PARTICLE_SIDE_PX, _JUNK_SIDE_PX, _JUNK_CELL_PX = 160, 480, 10
_PIECE_SIDE_PX = 160
_LEAST_MASKED_PX = 1.5 * DIAMETER_PX**2
_HIT_DIAMETERS = 0.22  # so a peak's height is the chance that a particle's centre lies this near
# Share of the scenes, range of diameters in pixels, kinds of shape and chance of stain.
_MIX = (
    (0.50, (15, 26), ALL_KINDS, 0.15),
    (0.26, (8, 55), ALL_KINDS, 0.17),
    (0.07, (2.5, 9), ALL_KINDS, 0.1),
    (0.02, (50, 100), ALL_KINDS, 0.17),
    (0.03, (15, 28), WITH_PARTS, 0.1),
    (0.08, (28, 90), WITH_PARTS, 0.1),
    (0.04, (4, 11), ALL_KINDS, 1),  # a pool of stain around a particle passes for a dark ring
)


def _shares(planes: NDArray[np.generic], cell_px: int) -> NDArray[np.uint8]:
    """Return the mean of (n, h, w) planes on each cell, in 0..255."""
    rows = sum(planes[:, i::cell_px].astype(np.float32) for i in range(cell_px))
    cells = sum(rows[:, :, i::cell_px] for i in range(cell_px))
    return np.rint(cells * (255 / cell_px**2)).astype(np.uint8)


def _is_known(diameter_px: NDArray[np.float64]) -> NDArray[np.float64]:
    """Fall from 1 to 0 where the size is a little over twice the network's own, or under half."""
    return np.exp(-((np.log(diameter_px / DIAMETER_PX) / 0.8) ** 6))


_CPU, _PREPARATION = CpuBackend(1), Preparation(_JUNK_CELL_PX)


def for_particles(rng: Generator) -> tuple[NDArray[np.generic], ...]:
    """Return the prepared image, its centres, sizes and junk, and how often to invert it.

    Many scenes are at a wrong scale, as most are while the size is sought.
    """
    _, sizes_px, kinds, stain_chance = _MIX[rng.choice(len(_MIX), p=[row[0] for row in _MIX])]
    diameter_px, dirtiness = log_uniform(rng, *sizes_px), rng.choice([0.3, 1.2])
    scene = random_scene(rng, _PARTICLE_SIDE_PX, diameter_px, dirtiness, None, kinds, stain_chance)
    if rng.random() < 0.06:
        pad(scene.image, rng)
    # The junk network blanks film and thick areas first, but misses some.
    missed = rng.random((2, 1, 1)) < np.array([0.4, 0.1])[:, None, None]
    blanked = (scene.junk[[Junk.FILM, Junk.THICK]] & ~missed).any(axis=0, keepdims=True)
    thick = _shares(blanked, _JUNK_CELL_PX)[0] > rng.uniform(0, 128)
    prepared = _CPU.prepare([scene.image], _PREPARATION, thick[None] * np.uint8(THICK))
    x, y = scene.particles[:, :2].T
    row, column = (
        np.clip(v, 0, _PARTICLE_SIDE_PX - 1).astype(int) // _JUNK_CELL_PX for v in (y, x)
    )
    shows = prepared.cells[0, row, column] == 0
    particles = scene.particles[shows & (_is_known(scene.particles[:, 2]) > 0.01)]
    centres, log_size = _centres(particles)
    # Inverted and at a wrong scale, pools of stain and the pores of rings pass for particles.
    inverted_share = (0.07 if 11 < diameter_px < 30 else 0.3) * (2 if scene.is_stain else 1)
    return (
        prepared.channels[0],
        centres,
        log_size,
        _shares(scene.junk, CELL_PX),
        np.array(inverted_share),
    )


def _centres(particles: NDArray[np.float64]) -> tuple[NDArray[np.uint8], NDArray[np.float16]]:
    """Return, on quarters of the network's cells, a soft disc at each centre, and its size."""
    along = (np.arange(2 * _PARTICLE_SIDE_PX // CELL_PX) + 0.5) * CELL_PX / 2 - 0.5
    centres, log_size = np.zeros((2, 1, len(along), len(along)), np.float32)
    for (x, y, diameter_px), height in zip(particles, _is_known(particles[:, 2]), strict=True):
        reach_px = 2 * _HIT_DIAMETERS * diameter_px
        rows, columns = (slice(*along.searchsorted([v - reach_px, v + reach_px])) for v in (y, x))
        distance = np.hypot(along[columns] - x, along[rows, None] - y) / diameter_px
        disc = height / (1 + np.exp((distance - _HIT_DIAMETERS) / 0.03))
        log_size[0, rows, columns][disc > centres[0, rows, columns]] = np.log(
            diameter_px / DIAMETER_PX
        )
        centres[0, rows, columns] = np.maximum(centres[0, rows, columns], disc)
    return np.rint(255 * centres).astype(np.uint8), log_size.astype(np.float16)


def for_hard_junk(rng: Generator) -> tuple[NDArray[np.generic], ...]:
    """As `for_junk`, often with clear filaments that run along the rows, as bad rows do."""
    return for_junk(rng, with_rows=rng.random() < 0.4)


def for_junk(rng: Generator, with_rows: bool = False) -> tuple[NDArray[np.generic], ...]:
    """Return the blocks' features, and on each cell the junk and whether it is padding.

    The same follow for a small piece, whose features are relative to its own medians.
    """
    sizes_px = (15, 26) if rng.random() < 0.75 else (9, 40)
    width_px = log_uniform(rng, 6, 11) if rng.random() < 0.13 else None
    scene = random_scene(
        rng, _JUNK_SIDE_PX, log_uniform(rng, *sizes_px), rng.choice([0.4, 1.8]), width_px
    )
    if with_rows:
        _add_filaments_along_rows(scene, rng)
    if rng.random() < 0.35:
        _add_junk(scene, rng)
    if rng.random() < 0.1:  # however steep, a ramp is no junk
        ramp = np.add.outer(*np.linspace(0, rng.normal(0, 20, 2), _JUNK_SIDE_PX).T)
        scene.image[:] += _spread(scene.image) * ramp
    unpadded = scene.image.copy()
    if rng.random() < 0.15:
        pad(scene.image, rng)
    # On these coarse cells, a contaminant of the particles' size looks like a clear particle.
    regions, _ = ndimage.label(scene.junk[Junk.CONTAMINANT])
    scene.junk[Junk.CONTAMINANT] &= (np.bincount(regions.ravel()) > _LEAST_MASKED_PX)[regions]
    planes = scene.image, scene.junk, (scene.image != unpadded)[None]
    piece = (one[..., :_PIECE_SIDE_PX, :_PIECE_SIDE_PX] for one in planes)
    return *_on_cells(*planes), *_on_cells(*piece)


def _add_junk(scene: Scene, rng: Generator) -> None:
    """Lay more of what must always be masked over a finished scene, with its noise unchanged."""
    canvas = Canvas(len(scene.image), rng)
    scale = Scale(log_uniform(rng, 0.3, 15), DIAMETER_PX, protein=0, particle=1, dose=20)
    (defects, defects, film, film, opaque)[rng.integers(5)](canvas, scale)
    label_thick(canvas, scale)
    scene.image[:] -= _spread(scene.image) * (canvas.absorbed + canvas.defects)
    scene.junk[canvas.junk] = True


def _add_filaments_along_rows(scene: Scene, rng: Generator) -> None:
    canvas, width_px = Canvas(len(scene.image), rng), log_uniform(rng, 5.5, 11)
    thickness, axes = filaments(canvas, width_px, rng.integers(2, 9), 150, along_rows=True)
    seen = filtered(thickness, random_ctf(rng, canvas.side_px, log_uniform(rng, 6, 30), False))
    scene.image[:] -= seen * (_spread(scene.image) * log_uniform(rng, 1.5, 15) / seen.max())
    scene.junk[Junk.FILAMENT] |= near(canvas, axes[::2], width_px / 2 + 1)


def _spread(image: NDArray[np.float32]) -> float:
    return 1.5 * float(np.median(np.abs(image - blurred(image, DIAMETER_PX))[::4, ::4]))


def _on_cells(
    image: NDArray[np.float32], junk: NDArray[np.bool_], is_padding: NDArray[np.bool_]
) -> tuple[NDArray[np.generic], ...]:
    features = block_features(
        survey(np.ascontiguousarray(image), _PREPARATION), _JUNK_CELL_PX
    ).transpose(2, 0, 1)
    spoiled = _shares(junk, _JUNK_CELL_PX).clip(max=85) * np.uint8(3)  # a third spoils a cell
    spoiled[junk.mean(axis=(1, 2)) > 0.92] = 0  # what covers the whole image is its background
    return features, spoiled, _shares(is_padding, _JUNK_CELL_PX)
