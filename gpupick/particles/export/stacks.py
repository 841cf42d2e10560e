"""Writes extracted particles for RELION: one stack per micrograph, and one particles STAR."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gpupick.errors import InputError
from gpupick.formats import Micrograph, Picks, write_star
from gpupick.formats.coordinates import relion
from gpupick.formats.coordinates.filaments import (
    PSI_PRIOR,
    as_segments,
    require_segments,
    with_priors,
)
from gpupick.formats.filaments import TUBE_ID, are_filaments
from gpupick.formats.images.mrc import write_mrc
from gpupick.formats.images.tiff import TiffPage
from gpupick.formats.picks import flipped
from gpupick.imaging.image import Image
from gpupick.imaging.scale import border_distance_px
from gpupick.particles.acquisition import Acquisition, optics_groups
from gpupick.particles.export.boxing import Boxing

RELION_SYNTAX = re.compile("[#:@%]")  # in an image's path, these start a format or a number
_UNSET = {"rlnCtfScalefactor": "1", "rlnCtfBfactor": "0", "rlnPhaseShift": "0"}


@dataclass(frozen=True, eq=False)
class Stack:
    """One micrograph's particles on disk. `picks` are whole pixels in RELION's row order."""

    path: Path
    micrograph: Micrograph
    picks: Picks
    optics: dict[str, str]
    ctf: dict[str, str]


def stack_names(micrographs: Iterable[Micrograph]) -> dict[Micrograph, str]:
    """Return a different `NAME.mrcs` for each, with `_` for what RELION would misread."""
    by_name: dict[str, Micrograph] = {}
    for micrograph in sorted(micrographs, key=lambda m: bool(RELION_SYNTAX.search(m.name))):
        name = RELION_SYNTAX.sub("_", micrograph.name)
        while name in by_name:
            name += "_"
        by_name[name] = micrograph
    return {micrograph: f"{name}.mrcs" for name, micrograph in by_name.items()}


def write_stack(
    path: Path,
    micrograph: Micrograph,
    source: Image,
    picks: Picks,
    boxing: Boxing,
    acquisition: Acquisition,
) -> Stack:
    """Write the stack of one or more picks, from an image of known pixel size."""
    assert source.pixel_size_angstrom is not None
    outside = border_distance_px(picks.xy, source.shape_yx) < -0.5
    if outside.any():
        (x, y), (height, width) = picks.xy[outside][0], source.shape_yx
        raise InputError(
            f"{source.title}: is {width} x {height} pixels, and a pick lies at {x:g}, {y:g}; "
            "check that the picks are this micrograph's, and `binning`"
        )
    if are_filaments(picks):
        require_segments(picks, source.title)
        picks = as_segments(picks, source.pixel_size_angstrom, None)
    image, picks = source.pixels.read(), replace(picks, xy=np.rint(picks.xy))
    if not np.isfinite(image).all():
        raise InputError(
            f"{source.title}: has NaN or infinite pixels; replace them, or leave it out"
        )
    if isinstance(source.pixels, TiffPage):  # RELION's astigmatism angle is in this row order too
        image, picks = image[::-1], flipped(picks, len(image))
    pixel_size_angstrom = source.pixel_size_angstrom * boxing.box_px / boxing.output_px
    boxes = boxing.cut(image, picks.xy.astype(int))
    write_mrc(path, boxes, pixel_size_angstrom, is_stack=True)
    optics = acquisition.optics | {
        relion.PIXEL_SIZE: f"{source.pixel_size_angstrom:.6f}",
        "rlnImagePixelSize": f"{pixel_size_angstrom:.6f}",
        "rlnImageSize": str(boxing.output_px),
        "rlnImageDimensionality": "2",
    }
    return Stack(path, micrograph, picks, optics, acquisition.ctf)


def write_particles_star(path: Path, stacks: list[Stack]) -> None:
    groups, numbers = optics_groups([stack.optics for stack in stacks])
    counts = [len(stack.picks) for stack in stacks]
    shared = _table(
        {relion.NAME: stack.micrograph.listed_name, relion.GROUP: number} | stack.ctf
        for stack, number in zip(stacks, numbers, strict=True)
    )
    if len({are_filaments(stack.picks) for stack in stacks}) > 1:
        raise InputError("some micrographs have filaments and others particles; extract each apart")
    every = Picks.joined([with_priors(stack.picks) for stack in stacks])
    xy, score, angle_deg = every.xy, every.score, every.angle_deg
    particles = {
        relion.X: [f"{x:.0f}" for x in xy[:, 0]],
        relion.Y: [f"{y:.0f}" for y in xy[:, 1]],
        relion.SCORE: [f"{value:.9f}" for value in score],
        "rlnImageName": [
            f"{i:06d}@{stack.path}" for stack in stacks for i in range(1, len(stack.picks) + 1)
        ],
    }
    if np.isfinite(angle_deg).all():
        particles[relion.PSI] = [f"{-angle % 360:.2f}" for angle in angle_deg]
    if are_filaments(every):
        particles[TUBE_ID] = [str(number) for number in every.column(TUBE_ID)]
        for column in (PSI_PRIOR, *relion.HELICAL_COLUMNS):
            particles[column] = [f"{value:.3f}" for value in every.column(column)]
    for column, values in shared.items():
        particles[column] = np.array(values, object).repeat(counts).tolist()
    write_star(path, {"optics": _table(groups), "particles": particles})


def _table(rows: Iterable[Mapping[str, str]]) -> dict[str, list[str]]:
    """Convert rows to columns. Only a column with a neutral default may be missing from some."""
    listed = list(rows)
    columns = dict.fromkeys(column for row in listed for column in row)
    for column in columns:
        if column not in _UNSET and not all(column in row for row in listed):
            raise InputError(
                f"only some of the micrographs have a value for {column}; extract each list apart"
            )
    return {column: [(_UNSET | dict(row))[column] for row in listed] for column in columns}
