"""gpupick merge"""

import sys
from collections.abc import Sequence
from pathlib import Path

import click

from gpupick.cli import options
from gpupick.errors import InputError, UsageError
from gpupick.formats import Labels, Micrograph, Picks, read_labels
from gpupick.formats.coordinates.converting import convert
from gpupick.formats.coordinates.matching import unknown_among
from gpupick.formats.coordinates.merging import merged
from gpupick.formats.filaments import are_filaments
from gpupick.formats.folders import absolute
from gpupick.formats.store import Store
from gpupick.imaging.image import open_micrograph


@click.command(
    "merge",
    cls=options.Command,
    epilog=options.examples(
        "gpupick merge ours/ theirs/ --out both/",
        "gpupick merge ours/ topaz.txt cryolo/ --need 2 --distance 60A --out agreed/",
    ),
)
@click.argument("pickers", nargs=-1, required=True, type=options.PATH)
@click.option("--out", type=options.PATH, required=True, help="A folder for the STAR files.")
@click.option(
    "--need",
    type=click.IntRange(1),
    metavar="N",
    default=1,
    show_default=True,
    help="Keep the places that N pickers agree on.",
)
@click.option(
    "--distance",
    type=options.LengthType(),
    help="Picks this close are one. [default: half the diameter that gpupick picked with]",
)
@click.option(
    "--micrographs",
    multiple=True,
    help="A file, folder, glob or list. [default: those that the picks name]",
)
@options.pixel_size
def command(
    pickers: tuple[Path, ...],
    out: Path,
    need: int,
    distance: options.Length | None,
    micrographs: tuple[str, ...],
    pixel_size: float | None,
) -> None:
    """Join the picks of several pickers, or keep those that they agree on.

    Each of PICKERS is a file or folder of coordinates, in any format.
    """
    if len(pickers) < max(need, 2):
        raise UsageError(f"give at least {max(need, 2)} sets of picks")
    if absolute(out) in map(absolute, pickers) or len({*map(absolute, pickers)}) < len(pickers):
        raise UsageError("give each set of picks once, and another folder as --out")
    listed = options.found_micrographs(micrographs, ()) if micrographs else _named_by(pickers)
    each = [read_labels(path, listed, pixel_size_angstrom=pixel_size) for path in pickers]
    for path, labels in zip(pickers, each, strict=True):
        labels.report()
        if not labels.picks:
            raise InputError(f"{path}: none of its picks fits a micrograph; check --micrographs")
        if any(map(are_filaments, labels.picks.values())):
            raise InputError(f"{path}: holds filaments, whose segments cannot be merged")
    joined = {}
    stores = _stores_among(pickers)
    dropped = {absolute(s.micrograph(e).path) for s in stores for e in s.listed() if e.dropped}
    if dropped:
        click.echo(f"{len(dropped)} micrographs that curate has dropped get no picks")
    for micrograph in listed:
        if absolute(micrograph.path) in dropped:
            joined[micrograph] = Picks.at([])
        elif any(micrograph in labels.picks for labels in each):
            own = [labels.picks.get(micrograph, Picks.at([])) for labels in each]
            joined[micrograph] = merged(
                own, _distance_px(distance, micrograph, each, pixel_size), need
            )
    for path, labels in zip(pickers, each, strict=True):
        lacks = (
            f"; it lacks {n} micrographs"
            if (n := sum(m not in labels.picks and absolute(m.path) not in dropped for m in joined))
            else ""
        )
        click.echo(f"{path}: {sum(map(len, labels.picks.values()))} picks{lacks}")
    convert(joined, out, None)
    click.echo(f"{sum(map(len, joined.values()))} picks of {len(joined)} micrographs: {out}")
    sys.exit(int(any(labels.unmatched for labels in each)))


def _stores_among(pickers: Sequence[Path]) -> list[Store]:
    return [store for store in map(Store, filter(Path.is_dir, pickers)) if store.exists]


def _named_by(pickers: Sequence[Path]) -> list[Micrograph]:
    """Return each micrograph once. The lists of gpupick's output folders take precedence."""
    stores = _stores_among(pickers)
    known = ([store.micrograph(entry) for entry in store.listed()] for store in stores)
    others = (path for path in pickers if path not in [store.path for store in stores])
    implied = (list(read_labels(path, None).picks) for path in others)
    listed: list[Micrograph] = []
    for named in (*known, *implied):
        listed += unknown_among(named, listed) if listed else named
    return listed


def _distance_px(
    distance: options.Length | None,
    micrograph: Micrograph,
    each: Sequence[Labels],
    pixel_size_angstrom: float | None,
) -> float:
    scans = [labels.scans[micrograph] for labels in each if micrograph in labels.scans]
    scans = scans or [next(iter(labels.scans.values())) for labels in each if labels.scans]
    if not distance:
        if not scans:
            raise UsageError("give --distance, such as half the particles' diameter")
        return scans[0].diameter_px / 2
    size = pixel_size_angstrom or (scans[0].pixel_size_angstrom if scans else None)
    if distance.angstrom and not size and micrograph.path.exists():
        size = open_micrograph(micrograph).pixel_size_angstrom
    return distance.in_px(micrograph.listed_name, size)
