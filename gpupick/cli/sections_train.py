"""gpupick sections train"""

import time
from pathlib import Path
from typing import Any

import click

from gpupick.cli import options, sections_options
from gpupick.cli.console import progress_bar
from gpupick.errors import InputError, UsageError
from gpupick.formats.output import read_if_there

_PLOT_MARK = b"tEXtSoftware\0gpupick"


@click.command("train")
@sections_options.images
@sections_options.labels
@click.option("--negatives", type=options.PATH, help="Masks or points of synapses' look-alikes.")
@click.option("--out", type=options.PATH, required=True, help="The model file to write.")
@click.option("--plot", type=options.PATH, help="A PNG to write, of the rates after each node.")
@click.option("--preset", type=click.Choice(["haar", "discs"]), default="haar", show_default=True)
@click.option(
    "--size",
    "size_px",
    type=options.PositiveNumber(),
    help="In px: a membrane's width, or the root of a synapse's area. [default: measured]",
)
@sections_options.pixel_size
@click.option("--learner", type=click.Choice(["stumps", "perceptrons"]), help="discs: [stumps]")
@click.option("--nodes", type=int, help="discs: the most nodes. [8]")
@click.option("--rounds", type=int, help="discs: learners a node. [membranes 50, synapses 120]")
@click.option("--true-positive-rate", type=float, help="discs: what a node keeps. [0.95, 0.99]")
@click.option("--negatives-per-positive", type=int, help="discs: in a node's sample. [2]")
@click.option(
    "--key-point-scales",
    "key_point_scales_px",
    type=(float, float),
    metavar="MIN MAX",
    help="discs: the SIFT sigmas to keep, in px. [all]",
)
@options.seed
@options.backend
def command(images: tuple[str, ...], out: Path, plot: Path | None, **settings: Any) -> None:
    """Learn membranes or synapses from labelled sections.

    IMAGES are files, folders or globs; a TIFF may be a stack.
    """
    from gpupick.drawing.figures import save_node_rates
    from gpupick.engine.model_file import require_replaceable
    from gpupick.sections import train

    require_replaceable(out)
    if plot and (plot.suffix.lower() != ".png" or plot.resolve() == out.resolve()):
        raise UsageError(f"{plot}: give the plot a name of its own that ends in .png")
    if plot and plot.exists() and _PLOT_MARK not in (read_if_there(plot) or b""):
        raise InputError(f"{plot}: exists and is no plot by gpupick; give --plot another name")
    start = time.perf_counter()
    with progress_bar() as progress:
        model = train(images, progress=progress, **settings)
    model.save(out)
    if plot:
        save_node_rates(plot, model.node_rates)
    click.echo("\n".join([*model.summary(), f"Wrote {out} in {time.perf_counter() - start:.1f} s"]))
