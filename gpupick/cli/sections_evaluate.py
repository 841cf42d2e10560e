"""gpupick sections evaluate"""

from pathlib import Path
from typing import Any

import click

from gpupick.cli import options, sections_options
from gpupick.scoring.regions import REACH_PX


@click.command("evaluate")
@click.argument("results", type=options.PATH)
@click.option("--images", multiple=True, required=True, help="A file, folder or glob.")
@sections_options.labels
@click.option(
    "--reach",
    type=options.PositiveNumber(),
    default=REACH_PX,
    show_default=True,
    help="How far from a synapse a point may lie, in px.",
)
def command(membranes: Path | None, synapses: Path | None, reach: float, **inputs: Any) -> None:
    """Score RESULTS, the folder that detect wrote, against held-out labels."""
    from gpupick.sections import score_membranes, score_synapses
    from gpupick.sections.training import the_one_kind

    kind, labels = the_one_kind(membranes, synapses)
    if kind == "membranes":
        point = score_membranes(labels=labels, **inputs)
        click.echo(
            f"Pixel precision {point.precision:.3f}, recall {point.recall:.3f}, F1 {point.f1:.3f}"
        )
        return
    curve = score_synapses(labels=labels, reach_px=reach, **inputs)
    click.echo(f"Synapses: {curve.n_labels}")
    click.echo(f"Average precision {curve.average_precision:.3f}")
    click.echo(f"Best F1 {curve.best.f1:.3f}, at threshold {curve.best.threshold:.3f}")
