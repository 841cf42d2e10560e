"""gpupick extract"""

import logging
import sys
from dataclasses import replace
from pathlib import Path

import click

from gpupick.backends.workers import Workers
from gpupick.cli import options
from gpupick.cli.console import progress_bar
from gpupick.errors import InputError
from gpupick.formats import Micrograph, read_labels
from gpupick.imaging.image import open_micrograph
from gpupick.particles import acquisition
from gpupick.particles.extraction import BACKGROUND_SHARE, Boxing
from gpupick.particles.stacks import Stack, write_particles_star, write_stack

# RELION reads no particles without these.
_ASSUMED_OPTICS = {
    acquisition.VOLTAGE: "300",
    acquisition.ABERRATION: "2.7",
    acquisition.AMPLITUDE_CONTRAST: "0.1",
}

_log = logging.getLogger(__name__)


@click.command("extract")
@options.micrographs
@click.option("--picks", type=options.PATH, required=True, help="A file or folder of centres.")
@click.option("--box", type=int, required=True, help="The side to cut, in micrograph pixels.")
@click.option("--rescale", type=int, help="The side to shrink each box to, in pixels.")
@click.option(
    "--diameter",
    type=options.LengthType(),
    help="Beyond this lies the background that normalises a box. [default: 3/4 of the box]",
)
@click.option("--out", type=options.PATH, required=True, help="For particles.star and the stacks.")
@options.pixel_size
@options.contrast
@options.label_frame
@click.option("--threads", type=click.IntRange(1), help="[default: the cores given to this job]")
def command(
    micrographs: tuple[str, ...],
    include: tuple[str, ...],
    picks: Path,
    box: int,
    rescale: int | None,
    diameter: options.Length | None,
    out: Path,
    pixel_size: float | None,
    contrast: str,
    flip_y: bool,
    binning: float,
    threads: int | None,
) -> None:
    """Cut picked particles into normalised stacks, with a particles STAR for RELION.

    MICROGRAPHS are files, folders, globs or a RELION micrographs STAR, whose optics and CTF
    columns are kept.
    """
    boxing = Boxing(
        box, box if rescale is None else rescale, BACKGROUND_SHARE * box, contrast == "dark"
    )
    listed = options.found_micrographs(micrographs, include)
    acquisitions = acquisition.read_acquisitions(micrographs)
    found = read_labels(
        picks, listed, flip_y=flip_y, binning=binning, pixel_size_angstrom=pixel_size
    )
    found.report()
    picked = [micrograph for micrograph, centres in found.picks.items() if len(centres)]
    if not picked:
        raise InputError(f"{picks}: holds no picks for these micrographs")
    taken = {m: acquisitions.get(m.listed_name, acquisition.Acquisition()) for m in picked}
    _warn_of_gaps(list(taken.values()), len(listed) - len(found.picks))

    def extract(micrograph: Micrograph) -> Stack | InputError:
        try:
            source, own = open_micrograph(micrograph, pixel_size), boxing
            if diameter:
                diameter_px = diameter.px or source.diameter_px(diameter.angstrom or 0)
                own = replace(boxing, background_px=diameter_px)
            known = replace(taken[micrograph], optics=_ASSUMED_OPTICS | taken[micrograph].optics)
            return write_stack(out, micrograph, source, found.picks[micrograph], own, known)
        except InputError as error:
            return error

    stacks = []
    with progress_bar() as progress:
        for i, outcome in enumerate(Workers(threads).stream(extract, iter(picked))):
            progress("Extracting", i / len(picked))
            if isinstance(outcome, InputError):
                click.echo(f"Error: {outcome}", err=True)
            else:
                stacks.append(outcome)
    if stacks:
        write_particles_star(out / "particles.star", stacks)
        count = sum(len(stack.picks) for stack in stacks)
        click.echo(f"{count} particles from {len(stacks)} micrographs in {out / 'particles.star'}")
    sys.exit(int(len(stacks) < len(picked)))


def _warn_of_gaps(taken: list[acquisition.Acquisition], n_unpicked: int) -> None:
    if n_unpicked:
        _log.warning("%d micrographs have no coordinate file, and are left out", n_unpicked)
    missing = [name for name in _ASSUMED_OPTICS if not all(name in one.optics for one in taken)]
    if missing:
        assumed = ", ".join(f"{name} {_ASSUMED_OPTICS[name]}" for name in missing)
        _log.warning("Assuming %s; give the micrographs STAR of a CTF job for yours", assumed)
