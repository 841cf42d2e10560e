"""gpupick pair"""

import sys
from pathlib import Path

import click

from gpupick.cli import options
from gpupick.errors import InputError, UsageError
from gpupick.formats import (
    Micrograph,
    picks_path,
    read_labels,
    write_coordinate_list,
    write_picks,
)
from gpupick.imaging.image import open_micrograph
from gpupick.particles.acquisition import Acquisition, read_acquisitions
from gpupick.particles.defocus_pairs import align_pair


@click.command("pair")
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
    """Carry PICKS from the far to the near exposure of each defocus pair.

    --far and --near are files, folders, globs or RELION micrographs STARs.
    """
    if defocus is not None and defocus > 100:
        raise UsageError(f"the defocus is {defocus:g} µm; give it in µm, such as 2.0, not in Å")
    if out.resolve() == (picks if picks.is_dir() else picks.parent).resolve() and (
        picks.is_dir() or picks.name == "autopick.star"
    ):
        raise UsageError(f"{out}: holds the picks themselves; give another --out")
    fars, nears = (options.found_micrographs(side, include) for side in (far, near))
    if len(fars) != len(nears):
        raise UsageError(f"--far has {len(fars)} micrographs and --near {len(nears)}; give pairs")
    acquisitions = read_acquisitions(far)
    found = read_labels(picks, fars, pixel_size_angstrom=pixel_size, cbox_threshold=0)
    found.report()

    def carry(first: Micrograph, second: Micrograph) -> Path:
        taken = acquisitions.get(first.listed_name, Acquisition())
        defocus_um = defocus or taken.defocus_um or 0
        if not defocus_um > 0:
            raise UsageError(f"{first.path}: its defocus is unknown; give --defocus, in µm")
        if first.path.resolve() == second.path.resolve():
            raise UsageError(f"{first.path}: is in both --far and --near; give each its own files")
        if first not in found.picks:
            raise InputError(f"{picks}: holds no picks for {first.path}; pick it first")
        one, other = open_micrograph(first, pixel_size), open_micrograph(second, pixel_size)
        alignment = align_pair(one, other, defocus_um, voltage or taken.voltage_kv or 300)
        carried, path = (
            alignment.carried(found.picks[first], other.shape_yx),
            picks_path(out, second),
        )
        write_picks(path, carried, second, shape_yx=other.shape_yx)
        click.echo(
            "{} -> {}: shift {:.1f}, {:.1f} px; ".format(
                first.name, second.name, *alignment.shift_xy
            )
            + f"peak {alignment.peak_sd:.0f} sd; {len(carried)} of {len(found.picks[first])} picks"
        )
        return path

    written = []
    for first, second in zip(fars, nears, strict=True):
        try:
            written.append((second, carry(first, second)))
        except InputError as error:
            click.echo(f"Error: {error}", err=True)
    if written:
        write_coordinate_list(out / "autopick.star", written)
    click.echo(f"Carried the picks of {len(written)} of {len(fars)} pairs")
    sys.exit(int(len(written) < len(fars)))
