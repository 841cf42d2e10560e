"""Extracts the picks of many micrographs into a folder."""

import logging
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gpupick.backends.workers import Workers
from gpupick.errors import InputError, UsageError
from gpupick.formats import Micrograph, Picks
from gpupick.formats.output import OutputFolder
from gpupick.imaging.image import Image, open_micrograph
from gpupick.particles.acquisition import ABERRATION, AMPLITUDE_CONTRAST, VOLTAGE, Acquisition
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
# RELION reads no particles without these.
ASSUMED_OPTICS = {VOLTAGE: "300", ABERRATION: "2.7", AMPLITUDE_CONTRAST: "0.1"}

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Extraction:
    """A diameter in Å replaces the background of `boxing`, at each micrograph's pixel size."""

    boxing: Boxing
    diameter_angstrom: float | None = None
    pixel_size_angstrom: float | None = None

    def open(self, micrograph: Micrograph) -> tuple[Image, Boxing]:
        image = open_micrograph(micrograph, self.pixel_size_angstrom)
        if image.pixel_size_angstrom is None:
            raise UsageError(
                f"{image.title}: its pixel size is unknown; give `pixel_size_angstrom`"
            )
        if self.diameter_angstrom is None:
            return image, self.boxing
        return image, replace(self.boxing, background_px=image.diameter_px(self.diameter_angstrom))


def extract(
    out: Path,
    picks: Mapping[Micrograph, Picks],
    acquisitions: Mapping[str, Acquisition],
    settings: Extraction,
    threads: int | None = None,
    progress: Progress = silent,
) -> list[Stack]:
    """Write a stack for each micrograph, and their particles STAR. A bad one is logged and left.

    Every micrograph must have picks. `acquisitions` go by listed name.
    """
    if found := RELION_SYNTAX.search(str(out)):
        raise UsageError(f"{out}: RELION opens no stack with {found[0]!r} in its path; rename it")
    folder, names = OutputFolder(out, notes="extracted"), stack_names(picks)
    for name in (PARTICLES, *names.values()):
        folder.require_own(name)
    for micrograph in picks:  # a wrong call shows before any work
        with suppress(InputError):
            settings.open(micrograph)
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


def _warn_of_assumed_optics(taken: Collection[Acquisition]) -> None:
    missing = [name for name in ASSUMED_OPTICS if not all(name in one.optics for one in taken)]
    if missing:
        assumed = ", ".join(f"{name} {ASSUMED_OPTICS[name]}" for name in missing)
        _log.warning("Assuming %s; give the micrographs STAR of a CTF job for yours", assumed)
