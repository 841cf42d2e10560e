"""gpupick sections detect"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import click

from gpupick.backends import open_backend
from gpupick.cli import options, sections_options
from gpupick.cli.console import progress_bar
from gpupick.errors import InputError, UsageError
from gpupick.formats.output import OutputFolder
from gpupick.progress import Progress

_UNLEARNED = {"width_px": "--width", "min_area_px": "--min-area", "min_length_px": "--min-length"}
_LEARNED = {"pixel_size_angstrom": "--pixel-size", "tile_px": "--tile"}


@click.command("detect")
@sections_options.images
@click.option("--model", type=options.PATH, help="[default: find membranes with no model]")
@click.option("--out", type=options.PATH, required=True, help="The folder for the results.")
@click.option(
    "--threshold",
    type=click.FloatRange(0, 1),
    help="[default: the model's for membranes; every candidate synapse]",
)
@click.option("--overlay", is_flag=True, help="Also draw the results on each section.")
@sections_options.pixel_size
@click.option("--contrast", type=click.Choice(["dark", "bright"]), help="[default: the model's]")
@click.option("--tile", "tile_px", type=int, help="A tile's side in working pixels. [512]")
@click.option("--width", "width_px", type=float, help="No model: a membrane's, in px. [measured]")
@click.option("--min-area", "min_area_px", type=click.FloatRange(0), help="No model: in px².")
@click.option("--min-length", "min_length_px", type=click.FloatRange(0), help="No model: in px.")
@options.backend
def command(images: tuple[str, ...], out: Path, overlay: bool, **settings: Any) -> None:
    """Find membranes or synapses, and write masks or points.

    IMAGES are files, folders or globs; a TIFF may be a stack.
    """
    from gpupick.sections.opening import find_files, pages_of

    folder, failures = OutputFolder(out), []

    @contextmanager
    def failing_alone() -> Iterator[None]:
        try:
            yield
        except InputError as error:
            click.echo(f"Error: {error}", err=True)
            failures.append(str(error))

    with progress_bar() as progress:
        find = _finder(progress, **settings)
        for file in find_files(images, [out]):
            with failing_alone():
                for section in pages_of(file):
                    with failing_alone():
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
        del found  # a mosaic's result must go before its files are read back
    click.echo(f"{section.name}: {summary}")


def _finder(
    progress: Progress, model: Path | None, backend: str, threads: int | None, **settings: Any
) -> Callable[..., Any]:
    from gpupick.sections import Model, detect, unlearned_membranes

    given = {name: value for name, value in settings.items() if value is not None}
    for name, option in (_UNLEARNED if model else _LEARNED).items():
        if name in given:
            raise UsageError(f"{option} applies only {'without' if model else 'with'} --model")
    if model is None:
        return partial(unlearned_membranes, threads=threads, **given)
    loaded, engine = Model.load(model), open_backend(backend, threads=threads)
    if loaded.pixel_size_angstrom and "pixel_size_angstrom" not in given:
        size = f"{loaded.pixel_size_angstrom:g} Å"
        click.echo(f"Sections that state no pixel size are taken to have the model's {size}")
    return partial(detect, model=loaded, backend=engine, progress=progress, **given)
