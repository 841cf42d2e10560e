"""gpupick pick"""

import sys
import time
from pathlib import Path
from typing import Any

import click

from gpupick.backends import open_backend
from gpupick.cli import options
from gpupick.cli.console import progress_bar
from gpupick.errors import GpupickError, UsageError
from gpupick.formats import PICK_FORMATS, picks_path, write_coordinate_list, write_picks
from gpupick.particles.model import Model
from gpupick.particles.picker import Picker


@click.command("pick")
@options.micrographs
@click.option(
    "--model", "model_path", type=options.PATH, help="[default: train one, with no labels]"
)
@options.diameter(required=False)
@click.option(
    "--out", type=options.PATH, required=True, help="The folder for the coordinate files."
)
@click.option(
    "--threshold", type=click.FloatRange(0, 1), help="0 keeps every peak. [default: the model's]"
)
@click.option(
    "--format", "file_format", type=click.Choice(PICK_FORMATS), default="star", show_default=True
)
@options.pixel_size
@options.contrast
@options.seed
@options.backend
def command(
    micrographs: tuple[str, ...],
    include: tuple[str, ...],
    model_path: Path | None,
    diameter: options.Length | None,
    out: Path,
    threshold: float | None,
    file_format: str,
    pixel_size: float | None,
    contrast: str,
    seed: int,
    backend: str,
    threads: int | None,
) -> None:
    """Pick micrographs and write their coordinate files.

    MICROGRAPHS are files, folders, globs or a RELION micrographs STAR.
    """
    if model_path is None and diameter is None:
        raise UsageError("give --model, or --diameter to train a model with no labels")
    listed = options.found_micrographs(micrographs, include, [out])
    engine, size = open_backend(backend, threads=threads), diameter or options.Length(None, None)
    scale: dict[str, Any] = {
        "diameter_angstrom": size.angstrom,
        "diameter_px": size.px,
        "pixel_size_angstrom": pixel_size,
    }
    with progress_bar() as progress:
        if model_path is None:
            from gpupick.particles.training import train

            model = train(
                listed, backend=engine, progress=progress, contrast=contrast, seed=seed, **scale
            )
            model.save(out / "model.npz")
        else:
            model = Model.load(model_path)
        picker = Picker(model, engine, threshold=threshold, **scale)
        written: list[Any] = []
        n_picks, start = 0, time.perf_counter()
        for i, (micrograph, scanned) in enumerate(picker.scan_many(listed)):
            progress("Picking", i / len(listed))
            if isinstance(scanned, UsageError):
                raise scanned
            if isinstance(scanned, GpupickError):
                click.echo(f"Error: {scanned}", err=True)
                continue
            if not written:
                click.echo(scanned.source.describe_scale(scanned.diameter_px))
            picks, path = picker.select(scanned), picks_path(out, micrograph, file_format)
            shape_yx, box_px = scanned.source.shape_yx, round(scanned.diameter_px)
            write_picks(path, picks, micrograph, file_format, shape_yx=shape_yx, box_px=box_px)
            written.append((micrograph, path))
            n_picks += len(picks)
    write_coordinate_list(out / "autopick.star", written)
    click.echo(
        f"{n_picks} picks in {len(written)} micrographs, {time.perf_counter() - start:.1f} s"
    )
    sys.exit(int(len(written) < len(listed)))
