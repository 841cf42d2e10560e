"""gpupick sections: train, detect and evaluate."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import click

from gpupick.backends import open_backend
from gpupick.cli import options
from gpupick.cli.console import progress_bar
from gpupick.cli.help import Group
from gpupick.errors import InputError, UsageError, as_options
from gpupick.formats.output import PNG_MARK, OutputFolder, require_marked
from gpupick.progress import Progress
from gpupick.scoring.regions import REACH_PX

_images = click.argument("images", nargs=-1, required=True)
_labels = options.together(
    click.option("--membranes", type=options.PATH, help="Masks of membranes, white on black."),
    click.option("--synapses", type=options.PATH, help="Masks of synapses, or tables of x and y."),
    click.option("--labelled", type=options.PATH, help="Masks of where the labels are complete."),
    click.option("--flip-y", is_flag=True, help="The labels count y from the other end."),
)
_pixel_size = click.option(
    "--pixel-size",
    "pixel_size_angstrom",
    type=options.PositiveNumber(),
    help="In Å. Lets a model serve another magnification.",
)


@click.group(
    "sections", cls=Group, epilog=options.examples("gpupick sections detect images/ --out results/")
)
def command() -> None:
    """Find membranes and synapses in tissue sections."""


@command.command(
    "train",
    epilog=options.examples("gpupick sections train images/ --membranes masks/ --out model.npz"),
)
@_images
@_labels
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
@_pixel_size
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
def train_command(images: tuple[str, ...], out: Path, plot: Path | None, **settings: Any) -> None:
    """Learn membranes or synapses from labelled sections.

    IMAGES are files, folders or globs; a TIFF may be a stack.
    """
    from gpupick.drawing.plots import save_node_rates
    from gpupick.engine.model_file import require_replaceable
    from gpupick.sections import train

    require_replaceable(out)
    if plot and (plot.suffix.lower() != ".png" or plot.resolve() == out.resolve()):
        raise UsageError(f"{plot}: give the plot a name of its own that ends in .png")
    if plot:
        require_marked(plot, PNG_MARK)
    start = time.perf_counter()
    with progress_bar() as progress:
        model = train(images, progress=progress, **settings)
    model.save(out)
    if plot:
        save_node_rates(plot, model.node_rates)
    click.echo("\n".join([*model.summary(), f"Wrote {out} in {time.perf_counter() - start:.1f} s"]))


@command.command(
    "detect",
    epilog=options.examples("gpupick sections detect new/ --model model.npz --out results/"),
)
@_images
@click.option("--model", type=options.PATH, help="[default: find membranes with no model]")
@click.option("--out", type=options.PATH, required=True, help="The folder for the results.")
@click.option(
    "--threshold",
    type=click.FloatRange(0, 1),
    help="0 keeps every candidate synapse. [default: the model's]",
)
@click.option("--overlay", is_flag=True, help="Also draw the results on each section.")
@_pixel_size
@click.option("--contrast", type=click.Choice(["dark", "bright"]), help="[default: the model's]")
@click.option("--tile", "tile_px", type=int, help="A tile's side in working pixels. [512]")
@click.option("--width", "width_px", type=float, help="No model: a membrane's, in px. [measured]")
@click.option("--min-area", "min_area_px", type=click.FloatRange(0), help="No model: in px².")
@click.option("--min-length", "min_length_px", type=click.FloatRange(0), help="No model: in px.")
@options.backend
def detect_command(images: tuple[str, ...], out: Path, overlay: bool, **settings: Any) -> None:
    """Find membranes or synapses, and write masks or points.

    IMAGES are files, folders or globs; a TIFF may be a stack.
    """
    from gpupick.sections.opening import find_files, pages_of

    folder, failures = OutputFolder(out), []

    @contextmanager
    def reporting_input_errors() -> Iterator[None]:
        try:
            yield
        except InputError as error:
            click.echo(f"Error: {as_options(str(error))}", err=True)
            failures.append(str(error))

    with progress_bar() as progress:
        find = _finder(progress, **settings)
        for file in find_files(images, [out]):
            with reporting_input_errors():
                for section in pages_of(file):
                    with reporting_input_errors():
                        _detect_into(folder, section, find, overlay)
    sys.exit(int(bool(failures)))


def _detect_into(
    folder: OutputFolder, section: Any, find: Callable[..., Any], overlay: bool
) -> None:
    from gpupick.sections import Membranes, save_overlay

    found = find(section)
    summary = found.summary()
    with folder.staging() as stage:
        found.save(stage, section.name)
        if overlay:
            kind = "membranes" if isinstance(found, Membranes) else "synapses"
            save_overlay(stage / f"{section.name}_{kind}_overlay.png", section, found)
        del found  # free a mosaic's memory before its files are read back
    click.echo(f"{section.name}: {summary}")


def _finder(
    progress: Progress, model: Path | None, backend: str, threads: int | None, **settings: Any
) -> Callable[..., Any]:
    from gpupick.sections import Model, detect, unlearned_membranes

    given = {name: value for name, value in settings.items() if value is not None}
    if model is None:
        options.refuse("pixel_size_angstrom", "tile_px", because="it applies only with --model")
        options.refuse_gpu(backend, because="with no --model all runs on the CPU")
        return partial(unlearned_membranes, threads=threads, **given)
    options.refuse(
        "width_px", "min_area_px", "min_length_px", because="it applies only without --model"
    )
    loaded, engine = Model.load(model), open_backend(backend, threads=threads)
    if loaded.pixel_size_angstrom and "pixel_size_angstrom" not in given:
        size = f"{loaded.pixel_size_angstrom:g} Å"
        click.echo(f"Sections that state no pixel size are taken to have the model's {size}")
    return partial(detect, model=loaded, backend=engine, progress=progress, **given)


@command.command(
    "evaluate",
    epilog=options.examples("gpupick sections evaluate results/ --images new/ --membranes masks/"),
)
@click.argument("results", type=options.PATH)
@click.option("--images", multiple=True, required=True, help="A file, folder or glob.")
@_labels
@click.option(
    "--reach",
    type=options.PositiveNumber(),
    default=REACH_PX,
    show_default=True,
    help="How far from a synapse a point may lie, in px.",
)
def evaluate_command(
    membranes: Path | None, synapses: Path | None, reach: float, **inputs: Any
) -> None:
    """Score RESULTS, the folder that detect wrote, against held-out labels."""
    from gpupick.sections import score_membranes, score_synapses
    from gpupick.sections.training import select_label_kind

    kind, labels = select_label_kind(membranes, synapses)
    if kind == "membranes":
        options.refuse("reach", because="membranes are scored by their pixels")
        point = score_membranes(labels=labels, **inputs)
        click.echo(
            f"Pixel precision {point.precision:.3f}, recall {point.recall:.3f}, F1 {point.f1:.3f}"
        )
        return
    curve = score_synapses(labels=labels, reach_px=reach, **inputs)
    click.echo(f"Synapses: {curve.n_labels}")
    point = curve.at()
    click.echo(f"Precision {point.precision:.3f}, recall {point.recall:.3f}, F1 {point.f1:.3f}")
    click.echo(f"Average precision {curve.average_precision:.3f}")
    click.echo(f"Best F1 {curve.best.f1:.3f}, at threshold {curve.best.threshold:.3f}")
