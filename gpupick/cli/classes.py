"""gpupick classes"""

import os
import shlex
from pathlib import Path

import click

from gpupick.backends import open_backend
from gpupick.cli import options
from gpupick.facility import classifying
from gpupick.facility.findings import PickedImage
from gpupick.formats import open_image
from gpupick.formats.filaments import are_filaments
from gpupick.formats.folders import absolute
from gpupick.particles.classes import SAMPLE_PICKS, USUAL_CLASSES

_MAX_SAMPLE, _MAX_CLASSES = 20_000, 200


@click.command(
    "classes",
    cls=options.Command,
    epilog=options.examples(
        "gpupick classes picks --out classes",
        "gpupick classes AutoPick/job006 --diameter 180A --out classes",
    ),
)
@click.argument("picks", type=options.PATH)
@click.option("--out", type=options.PATH, required=True, help="The folder to write.")
@click.option(
    "--classes",
    "n_classes",
    type=click.IntRange(1, _MAX_CLASSES),
    metavar="N",
    help=f"How many. [default: {USUAL_CLASSES}, or fewer for few picks]",
)
@click.option(
    "--sample",
    type=click.IntRange(1, _MAX_SAMPLE),
    metavar="N",
    default=SAMPLE_PICKS,
    show_default=True,
    help="The most picks to classify.",
)
@click.option(
    "--micrographs", multiple=True, metavar="PATH", help="Needed if PICKS does not name them."
)
@click.option("--diameter", type=options.LengthType(), help="Needed for another program's picks.")
@options.filament_width
@options.pixel_size
@options.seed
@options.threads
def command(
    picks: Path,
    out: Path,
    n_classes: int | None,
    sample: int,
    micrographs: tuple[str, ...],
    diameter: options.Length | None,
    filament_width: options.Length | None,
    pixel_size: float | None,
    seed: int,
    threads: int | None,
) -> None:
    """Sort picks into quick 2-D classes, to see what was picked and choose what to keep.

    PICKS is an output folder of pick or watch, a RELION job's folder, or any file or folder of
    coordinates.
    """
    if options.width_arguments(filament_width):
        diameter = filament_width
    folder = classifying.ClassesFolder(out)
    if classifying.is_output_folder(picks) and not (micrographs or diameter):
        options.refuse("pixel_size", because="the folder knows the particles' size")
        images = classifying.picked_by_gpupick(picks, sample)
    else:
        size = diameter or options.Length()
        images = classifying.picked_elsewhere(
            picks, micrographs, sample, *size, pixel_size, as_filaments=bool(filament_width)
        )
    backend = open_backend("cpu", threads=threads)
    classes = classifying.classes_of(
        images, n_classes=n_classes, sample=sample, seed=seed, backend=backend
    )
    folder.write(images, classes)
    click.echo(classes)
    words = [*(micrographs or [_folder_of(images, out)]), "--labels", str(out)]
    words += ["--keep-classes", "N,N", *_size_options(images[0]), "--out", "model.npz"]
    click.echo(
        f"Look at {out / classifying.PICTURE}. To learn from the classes that you choose:\n"
        f"  gpupick train {shlex.join(words)}"
    )


def _folder_of(images: list[PickedImage], out: Path) -> str:
    """Return the micrographs' folder, unless searching it would find the classes' pictures."""
    folder = Path(os.path.commonpath([absolute(image.micrograph.path.parent) for image in images]))
    if Path(absolute(out)).is_relative_to(folder):
        return "MICROGRAPHS"
    return str(folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder)


def _size_options(image: PickedImage) -> list[str]:
    name = "--filament-width" if are_filaments(image.picks) else "--diameter"
    if not (pixel_size := image.micrograph.pixel_size_angstrom):
        return [name, f"{image.diameter_px:.4g}px"]
    words = [name, f"{image.diameter_px * pixel_size:.4g}A"]
    is_in_header = pixel_size == open_image(image.micrograph.path).pixel_size_angstrom
    return words if is_in_header else [*words, "--pixel-size", f"{pixel_size:.6g}"]
