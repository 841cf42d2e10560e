"""gpupick extract"""

import sys
from pathlib import Path

import click

from gpupick.cli import options
from gpupick.cli.console import progress_bar
from gpupick.errors import InputError
from gpupick.formats import read_labels
from gpupick.formats.store.entries import Scan
from gpupick.particles.acquisition import read_acquisitions
from gpupick.particles.export.boxing import BACKGROUND_SHARE, Boxing
from gpupick.particles.export.extraction import PARTICLES, Extraction, extract


@click.command(
    "extract",
    cls=options.Command,
    epilog=options.examples("gpupick extract ctf.star --picks picks/ --box 256 --out particles/"),
)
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
@options.contrast(default="that of the model that picked, or dark")
@options.label_frame
@options.threads
def command(
    micrographs: tuple[str, ...],
    include: tuple[str, ...],
    picks: Path,
    box: int,
    rescale: int | None,
    diameter: options.Length | None,
    out: Path,
    pixel_size: float | None,
    contrast: str | None,
    flip_y: bool,
    binning: float,
    threads: int | None,
) -> None:
    """Cut picked particles into normalised stacks, with a particles STAR for RELION.

    MICROGRAPHS are files, folders, globs or a RELION micrographs STAR, whose optics and CTF
    columns are kept.
    """
    size = diameter or options.Length()
    output_px, background_px = box if rescale is None else rescale, BACKGROUND_SHARE * box
    boxing = Boxing(box, output_px, size.px or background_px)
    listed = options.found_micrographs(micrographs, include)
    acquisitions = read_acquisitions(micrographs)
    found = read_labels(
        picks, listed, flip_y=flip_y, binning=binning, pixel_size_angstrom=pixel_size
    )
    found.report()
    picked = {
        micrograph: centres
        for micrograph, centres in found.at_picked_scale().items()
        if len(centres)
    }
    if not picked:
        raise InputError(f"{picks}: holds no picks for these micrographs")
    if n_left := len(listed) - len(found.picks):
        click.echo(
            f"Warning: {n_left} micrographs are left out, as they have no coordinate file or "
            "curation dropped them",
            err=True,
        )
    contrasts = {m.name: contrast or found.scans.get(m, Scan()).contrast for m in found.picks}
    with progress_bar() as progress:
        settings = Extraction(boxing, size.angstrom, pixel_size, contrasts)
        stacks = extract(out, picked, acquisitions, settings, threads, progress)
    if stacks:
        count = sum(len(stack.picks) for stack in stacks)
        click.echo(f"{count} particles from {len(stacks)} micrographs in {out / PARTICLES}")
    sys.exit(int(len(stacks) < len(picked)))
