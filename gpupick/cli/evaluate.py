"""gpupick evaluate"""

from pathlib import Path

import click

from gpupick.cli import options
from gpupick.particles.evaluation import match_files
from gpupick.particles.training.options import TrainingOptions
from gpupick.scoring import precision_recall


@click.command("evaluate")
@click.argument("picks", type=options.PATH)
@click.option("--labels", type=options.PATH, required=True, help="The true centres.")
@click.option(
    "--micrographs", multiple=True, required=True, help="A file, folder, glob or STAR list."
)
@options.diameter(required=True)
@click.option("--ignore", type=options.PATH, help="Doubtful objects, which count neither way.")
@options.include
@options.pixel_size
@options.label_frame
def command(
    picks: Path,
    labels: Path,
    micrographs: tuple[str, ...],
    diameter: options.Length,
    ignore: Path | None,
    include: tuple[str, ...],
    pixel_size: float | None,
    flip_y: bool,
    binning: float,
) -> None:
    """Score PICKS, a file or folder, against labels."""
    scale = TrainingOptions(
        diameter.angstrom, diameter.px, pixel_size, flip_y=flip_y, binning=binning
    )
    listed = options.found_micrographs(micrographs, include)
    matchings = match_files(picks, labels, ignore, listed, scale)
    curve = precision_recall(list(matchings.values()))
    every, best = curve.at(-float("inf")), curve.best
    click.echo(f"Micrographs: {len(matchings)}")
    click.echo(f"Precision {every.precision:.3f}, recall {every.recall:.3f}, F1 {every.f1:.3f}")
    click.echo(f"Average precision {curve.average_precision:.3f}")
    click.echo(f"Best F1 {best.f1:.3f}, at threshold {best.threshold:.3f}")
