"""gpupick train"""

import time
from pathlib import Path
from typing import Any

import click

from gpupick.cli import options
from gpupick.cli.console import progress_bar
from gpupick.engine.model_file import require_replaceable
from gpupick.particles.training import train
from gpupick.particles.training.labels import Pooled
from gpupick.particles.training.options import DEFAULT_FEATURES, LEARNERS, PRESETS, TrainingOptions
from gpupick.particles.training_picture import save_picture


def _pooled_paths(name: str, help_text: str) -> options.Decorator:
    return click.option(
        name,
        type=options.PATH,
        multiple=True,
        callback=lambda _ctx, _param, paths: Pooled(paths) if paths else None,
        help=help_text,
    )


def _integers(ctx: click.Context, param: click.Parameter, text: str | None) -> list[int] | None:
    if text is None:
        return None
    return [click.INT(word, param, ctx) for word in text.replace(",", " ").split() or [text]]


@click.command(
    "train",
    cls=options.Command,
    epilog=options.examples(
        "gpupick train mics --labels clicks --out model.npz",
        "gpupick train mics --labels classes --keep-classes 1,2,5 --out model.npz",
    ),
)
@options.micrographs
@_pooled_paths("--labels", "Particle centres, or filaments; a few are enough. [default: find some]")
@click.option(
    "--keep-classes",
    metavar="N,N...",
    callback=_integers,
    help="These classes of the labels are particles, and the others are mistakes.",
)
@click.option("--map", type=options.PATH, help="A 3-D map, whose projections stand in for labels.")
@options.map_imaging
@_pooled_paths("--negatives", "Centres of mistakes and unwanted views.")
@options.diameter(required=False)
@options.filament_width
@click.option("--out", type=options.PATH, required=True, help="The model file to write.")
@options.pixel_size
@options.contrast()
@options.masks
@options.label_frame
@click.option(
    "--preset", type=click.Choice(PRESETS), default="default", help="Paper: the published method."
)
@click.option("--learner", type=click.Choice(LEARNERS), help="The weak learner. [default: trees]")
@click.option(
    "--features",
    metavar="N|all",
    help=f"How many Haar features to draw from the pool. [default: {DEFAULT_FEATURES}]",
)
@click.option(
    "--trees", type=int, default=TrainingOptions.trees, show_default=True, help="How many to grow."
)
@click.option(
    "--stages",
    metavar="N,N...",
    default=",".join(map(str, TrainingOptions.stages)),
    show_default=True,
    callback=_integers,
    help="The features in each stage of the qda learner.",
)
@options.seed
@options.backend
def command(
    micrographs: tuple[str, ...],
    include: tuple[str, ...],
    diameter: options.Length | None,
    filament_width: options.Length | None,
    out: Path,
    pixel_size: float | None,
    features: str | None,
    **settings: Any,
) -> None:
    """Learn a model from micrographs, with or without labels.

    MICROGRAPHS are files, folders, globs or a RELION micrographs STAR.
    """
    if not settings["labels"] and not settings["negatives"]:
        options.refuse("flip_y", "binning", because="there are no labels")
    if settings["learner"] == "qda" or settings["preset"] == "paper":
        options.refuse("trees", because="the qda learner grows none")
    require_replaceable(out)
    start = time.perf_counter()
    with progress_bar() as progress:
        model = train(
            options.found_micrographs(micrographs, include),
            diameter_angstrom=diameter and diameter.angstrom,
            diameter_px=diameter and diameter.px,
            pixel_size_angstrom=pixel_size,
            features=features and (int(features) if features.isdecimal() else features.lower()),
            progress=progress,
            **options.width_arguments(filament_width),
            **settings,
        )
    model.save(out)
    save_picture(model.picture, out)
    click.echo(f"Wrote {out} in {time.perf_counter() - start:.1f} s")
