"""gpupick pair"""

import sys
from pathlib import Path

import click

from gpupick.cli import options
from gpupick.errors import UsageError
from gpupick.formats import read_labels
from gpupick.particles.acquisition import read_acquisitions
from gpupick.particles.export.defocus_pairs import LIST, carry_picks, pair_up


@click.command(
    "pair",
    cls=options.Command,
    epilog=options.examples(
        "gpupick pair far_picks/ --far far/ --near near/ --defocus 2 --out picks/"
    ),
)
@click.argument("picks", type=options.PATH)
@click.option("--far", multiple=True, required=True, help="The micrographs that were picked.")
@click.option("--near", multiple=True, required=True, help="Their partners, in the same order.")
@click.option(
    "--defocus",
    type=options.PositiveNumber(),
    help="Of the exposures far from focus, in µm. [default: from their STAR list]",
)
@click.option(
    "--voltage", type=options.PositiveNumber(), help="In kV. [default: from the list, or 300]"
)
@click.option("--out", type=options.PATH, required=True, help="The folder for the carried picks.")
@options.include
@options.pixel_size
def command(
    picks: Path,
    far: tuple[str, ...],
    near: tuple[str, ...],
    defocus: float | None,
    voltage: float | None,
    out: Path,
    include: tuple[str, ...],
    pixel_size: float | None,
) -> None:
    """Carry picks from the far to the near exposure of each defocus pair.

    PICKS is a file or folder. --far and --near are files, folders, globs or RELION
    micrographs STARs.
    """
    if picks.resolve() in (out.resolve(), out.resolve() / LIST):
        raise UsageError(f"{out}: holds the picks themselves; give another --out")
    fars, nears = (options.found_micrographs(side, include) for side in (far, near))
    pairs = pair_up(fars, nears, read_acquisitions(far), defocus, voltage)
    found = read_labels(picks, fars, pixel_size_angstrom=pixel_size, cbox_threshold=0)
    found.report()
    if len(sizes := {m.pixel_size_angstrom for m in found.at_picked_scale().keys() - fars}) == 1:
        pixel_size = pixel_size or sizes.pop()  # as it was given for picking
    n_carried = carry_picks(out, pairs, found.picks, pixel_size)
    click.echo(f"Carried the picks of {n_carried} of {len(pairs)} pairs")
    sys.exit(int(n_carried < len(pairs)))
