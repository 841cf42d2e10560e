"""gpupick convert"""

import sys
from dataclasses import replace
from pathlib import Path

import click

from gpupick.cli import options
from gpupick.errors import InputError, UsageError
from gpupick.formats import Micrograph, Picks, read_labels
from gpupick.formats.coordinates.converting import convert, pixel_size_of, warn_of_picks_outside
from gpupick.formats.coordinates.filaments import as_segments, from_start_end
from gpupick.formats.coordinates.writing import SUFFIXES
from gpupick.formats.filaments import checked_spacing


@click.command(
    "convert",
    cls=options.Command,
    epilog=options.examples(
        "gpupick convert picks/ --format box --box-size 200 --out boxes/",
        "gpupick convert topaz.txt --micrographs mics/ --binning 8 --out stars/",
        "gpupick convert pairs/ --micrographs mics/ --spacing 28A --out segments/",
    ),
)
@click.argument("labels", type=options.PATH)
@click.option(
    "--out", type=options.PATH, required=True, help="A folder, or one file such as picks.cs."
)
@click.option(
    "--format",
    "file_format",
    type=click.Choice(list(SUFFIXES)),
    help="[default: that of --out's extension, or star]",
)
@click.option(
    "--micrographs",
    multiple=True,
    help="A file, folder, glob or list. Needed for TIFF, flips and .cs. [default: MRC files]",
)
@click.option(
    "--box-size",
    type=click.IntRange(1),
    help="In pixels, for box and cbox. For filaments, give their width.",
)
@click.option(
    "--spacing",
    type=options.LengthType(),
    help="Cut filaments into segments this far apart. Unnumbered points are start-end pairs.",
)
@options.include
@options.pixel_size
@options.label_frame
def command(
    labels: Path,
    out: Path,
    file_format: str | None,
    micrographs: tuple[str, ...],
    box_size: int | None,
    spacing: options.Length | None,
    include: tuple[str, ...],
    pixel_size: float | None,
    flip_y: bool,
    binning: float,
) -> None:
    """Write coordinates in another format.

    LABELS is a file or folder. --flip-y, --binning and --pixel-size describe it.
    """
    if not micrographs:
        options.refuse("include", because="there are no --micrographs")
    if not micrographs and (file_format == "cs" or out.suffix.lower() == ".cs"):
        raise UsageError("a .cs file needs each micrograph's shape and uid; give --micrographs")
    listed = options.found_micrographs(micrographs, include) if micrographs else None
    read = read_labels(
        labels, listed, flip_y=flip_y, binning=binning, pixel_size_angstrom=pixel_size
    )
    if not read.has_rows:
        if not read.picks:
            raise InputError(f"{labels}: has no rows of coordinates; there is nothing to convert")
        click.echo(f"Warning: {labels}: has no rows of coordinates", err=True)
    read.report()
    if not read.picks:
        raise InputError(f"{labels}: none of its labels fits a micrograph; check --micrographs")
    if listed:
        warn_of_picks_outside(read.picks)
    picks = {
        replace(m, pixel_size_angstrom=pixel_size or m.pixel_size_angstrom): own
        for m, own in read.at_picked_scale().items()
    }
    if spacing:
        picks = {m: _cut(own, m, spacing) for m, own in picks.items()}
    n_files = convert(picks, out, file_format, box_size)
    n_picks = sum(map(len, picks.values()))
    click.echo(f"{n_picks} picks of {len(read.picks)} micrographs in {n_files} files: {out}")
    sys.exit(int(bool(read.unmatched)))


def _cut(picks: Picks, micrograph: Micrograph, spacing: options.Length) -> Picks:
    name, size_angstrom = micrograph.listed_name, pixel_size_of(micrograph)
    spacing_px = checked_spacing(spacing.in_px(name, size_angstrom))
    return as_segments(from_start_end(picks, f"the labels of {name}"), size_angstrom, spacing_px)
