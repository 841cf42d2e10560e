"""gpupick curate"""

from collections import Counter
from pathlib import Path

import click

from gpupick.cli import options
from gpupick.facility.curation import KEPT_LIST, Curation, curate, undo_curation
from gpupick.facility.settings import Settings
from gpupick.formats.store import Store


@click.command(
    "curate",
    cls=options.Command,
    epilog=options.examples(
        "gpupick curate picks/",
        "gpupick curate picks/ --keep 'rlnCtfMaxResolution<6' --reject m0012",
    ),
)
@click.argument("picks", type=options.PATH)
@click.option(
    "--keep",
    multiple=True,
    metavar="'COLUMN<VALUE'",
    help="Drop the others, by a column of summary.csv or of the list. Replaces earlier rules.",
)
@click.option("--reject", multiple=True, metavar="NAME", help="Drop this micrograph, or a glob.")
@click.option("--accept", multiple=True, metavar="NAME", help="Keep it, whatever else holds.")
@click.option("--undo", is_flag=True, help="Forget all curation, and list every micrograph again.")
def command(
    picks: Path, keep: tuple[str, ...], reject: tuple[str, ...], accept: tuple[str, ...], undo: bool
) -> None:
    """Drop bad micrographs from an output folder's lists. Nothing is deleted.

    PICKS is an output folder of pick or watch. It gets micrographs.star, RELION's list of those
    that are kept. The choice holds for later runs and new micrographs too.
    """
    store = Store(picks)
    if undo:
        options.refuse("keep", "reject", "accept", because="--undo forgets all curation")
    entries = undo_curation(store) if undo else curate(store, keep, reject, accept)
    if Settings.kept_in(store).format == "cs":
        store.write_joined_cs()
    kept = [entry for entry in entries if not entry.dropped]
    if (curation := Curation.kept_in(store)) and curation.rules and not keep:
        click.echo(f"Rules from earlier runs: {', '.join(curation.rules)} (--undo drops them)")
    for reason, count in Counter(entry.dropped for entry in entries if entry.dropped).most_common():
        click.echo(f"Dropped {count}: {reason}")
    click.echo(
        f"Kept {len(kept)} of {len(entries)} micrographs, with {sum(e.n_picks for e in kept)} picks"
        + ("" if undo else f": {picks / KEPT_LIST}")
    )
    if not kept:
        click.echo("Warning: no micrograph is left; check the rules, or give --undo", err=True)
