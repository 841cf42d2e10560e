"""Extracts the picks of many micrographs into a folder."""

import logging
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.workers import Workers
from gpupick.errors import InputError, UsageError
from gpupick.formats import Micrograph, Picks
from gpupick.formats.output import OutputFolder
from gpupick.imaging.image import Image, open_micrograph
from gpupick.imaging.scale import border_distance_px
from gpupick.particles.acquisition import ASSUMED_OPTICS, Acquisition
from gpupick.particles.export.boxing import Boxing
from gpupick.particles.export.stacks import (
    RELION_SYNTAX,
    Stack,
    stack_names,
    write_particles_star,
    write_stack,
)
from gpupick.progress import Progress, silent

PARTICLES = "particles.star"

_CHECKED_MICROGRAPHS, _CHECKED_PICKS, _LEAST_CHECKED_PICKS, _CLEAR_SD = 4, 100, 3, 4.0

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Extraction:
    """Extraction settings. A diameter in Å overrides the background diameter of `boxing`.

    That diameter is converted at each micrograph's pixel size. `contrasts` is keyed by micrograph
    name. Without an entry particles are taken to be dark, and refused if they look bright.
    """

    boxing: Boxing
    diameter_angstrom: float | None = None
    pixel_size_angstrom: float | None = None
    contrasts: Mapping[str, str | None] = field(default_factory=dict)

    def open(self, micrograph: Micrograph) -> tuple[Image, Boxing]:
        image = open_micrograph(micrograph, self.pixel_size_angstrom)
        if image.pixel_size_angstrom is None:
            raise UsageError(
                f"{image.title}: its pixel size is unknown; give `pixel_size_angstrom`"
            )
        boxing = replace(self.boxing, invert=self.contrasts.get(micrograph.name) != "bright")
        if self.diameter_angstrom is None:
            return image, boxing
        return image, replace(boxing, background_px=image.diameter_px(self.diameter_angstrom))


def extract(
    out: Path,
    picks: Mapping[Micrograph, Picks],
    acquisitions: Mapping[str, Acquisition],
    settings: Extraction,
    threads: int | None = None,
    progress: Progress = silent,
) -> list[Stack]:
    """Write a stack for each micrograph, and one particles STAR. Log and skip bad micrographs.

    Every micrograph must have picks. `acquisitions` is keyed by the name in the list.
    """
    if found := RELION_SYNTAX.search(str(out)):
        raise UsageError(f"{out}: RELION opens no stack with {found[0]!r} in its path; rename it")
    folder, names = OutputFolder(out, notes="extracted"), stack_names(picks)
    for name in (PARTICLES, *names.values()):
        folder.require_own(name)
    for micrograph in picks:  # raise usage errors before any work
        with suppress(InputError):
            settings.open(micrograph)
    _refuse_bright({m: picks[m] for m in picks if not settings.contrasts.get(m.name)}, settings)
    taken = {m: acquisitions.get(m.listed_name, Acquisition()) for m in picks}
    _warn_of_assumed_optics(taken.values())

    def write(micrograph: Micrograph) -> Stack | None:
        acquisition = replace(taken[micrograph], optics=ASSUMED_OPTICS | taken[micrograph].optics)
        try:
            image, boxing = settings.open(micrograph)
            stack = write_stack(
                stage / names[micrograph], micrograph, image, picks[micrograph], boxing, acquisition
            )
        except InputError as error:
            _log.error("%s", error)
            return None
        return replace(stack, path=out / names[micrograph])

    stacks = []
    with folder.staging() as stage:
        for i, stack in enumerate(Workers(threads).stream(write, iter(picks))):
            progress("Extracting", i / len(picks))
            if stack:
                stacks.append(stack)
        if stacks:
            write_particles_star(stage / PARTICLES, stacks)
    return stacks


def _refuse_bright(picks: Mapping[Micrograph, Picks], settings: Extraction) -> None:
    """Refuse particles that are assumed to be dark but are clearly brighter than their ice."""
    boxes: list[NDArray[np.float32]] = []
    for micrograph in sorted(picks, key=lambda m: -len(picks[m]))[:_CHECKED_MICROGRAPHS]:
        with suppress(InputError):
            image, boxing = settings.open(micrograph)
            pixels, xy = image.pixels.read(), picks[micrograph].xy[: _CHECKED_PICKS - len(boxes)]
            xy = xy[border_distance_px(xy, image.shape_yx) >= 0]
            boxes += list(boxing.cut(pixels, np.rint(xy).astype(int)))
        if len(boxes) >= _CHECKED_PICKS:
            break
    if len(boxes) < _LEAST_CHECKED_PICKS:
        return
    offsets = np.arange(len(boxes[0])) - len(boxes[0]) // 2
    outwards = np.argsort(np.hypot(offsets, offsets[:, None]), axis=None)[: len(offsets) ** 2 // 2]
    # Use the disc with the most significant contrast: the particle, not its pore or its fringe.
    discs = np.reshape(boxes, (len(boxes), -1))[:, outwards].cumsum(axis=1)
    darkness = discs[:, np.argmax(discs.mean(axis=0) ** 2 / np.arange(1, len(outwards) + 1))]
    if darkness.mean() < -darkness.std() * max(_CLEAR_SD / np.sqrt(len(boxes)), 1):
        raise UsageError(
            "these particles look bright, as in negative stain, and their files do not say; give "
            "`contrast='bright'`, or `contrast='dark'` to invert them all the same"
        )


def _warn_of_assumed_optics(taken: Collection[Acquisition]) -> None:
    missing = [name for name in ASSUMED_OPTICS if not all(name in one.optics for one in taken)]
    if missing:
        assumed = ", ".join(f"{name} {ASSUMED_OPTICS[name]}" for name in missing)
        _log.warning("Assuming %s; give the micrographs STAR of a CTF job for yours", assumed)
