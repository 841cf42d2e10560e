"""gpupick pick, and the options that it shares with watch and the RELION job"""

import re
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from gpupick.cli import options
from gpupick.cli.console import progress_bar
from gpupick.errors import UsageError, as_options
from gpupick.facility.marked import read_marks
from gpupick.facility.outputs import Need
from gpupick.facility.own_model import MODEL, is_taught, require_own_model
from gpupick.facility.run import Run, Shard, pick_all
from gpupick.facility.settings import (
    Distance,
    Job,
    Machines,
    ScanSettings,
    SelectionSettings,
    Training,
)
from gpupick.facility.stopping import Stopped, stopping_on_signals
from gpupick.facility.summary import TABLE
from gpupick.formats.coordinates.labels import MARK_FOLDERS
from gpupick.formats.coordinates.writing import SUFFIXES, check_kind
from gpupick.formats.folders import absolute
from gpupick.formats.output import OutputFolder
from gpupick.imaging.mask_files import as_text, each_of
from gpupick.particles.model import Model

_REMARKS_SHOWN = 20


def _devices(_ctx: click.Context, _param: click.Parameter, text: str | None) -> Any:
    if text is None:
        return ()
    if text.lower() == "all":
        return "all"
    if not re.fullmatch(r"[0-9]+([,: ]+[0-9]+)*", text.strip()):
        raise click.BadParameter(f"{text!r} must be `all` or GPU numbers, such as 0,1")
    return tuple(map(int, re.findall("[0-9]+", text)))


def _shard(_ctx: click.Context, _param: click.Parameter, text: str | None) -> Shard | None:
    if text is None:
        return None
    found = re.fullmatch(r"([0-9]+)/([1-9][0-9]*)", text)
    if not found or int(found[1]) > int(found[2]):
        raise click.BadParameter(f"{text!r} must be I/N, with I from 1 to N, such as 3/8")
    return Shard(int(found[1]), int(found[2]))


def job_options(train_after: int) -> options.Decorator:
    """The options that `job_from` takes, but for the folder and the format."""
    distance = options.LengthType(allow_zero=True)
    return options.together(
        click.option(
            "--model", type=options.PATH, help="A model to pick with. [default: the folder's own]"
        ),
        options.diameter(required=False),
        options.filament_width,
        click.option(
            "--spacing",
            type=options.LengthType(),
            help="Between a filament's segments. [default: half a width]",
        ),
        click.option(
            "--min-length", type=distance, help="Drop shorter filaments. [default: 4 widths]"
        ),
        options.pixel_size,
        click.option(
            "--threshold",
            type=click.FloatRange(0, 1),
            metavar="P",
            help="The least probability of a pick, or score of a filament; 0 keeps all. "
            "[default: the model's]",
        ),
        click.option(
            "--border",
            type=distance,
            help="No picks this near the edge. [default: half a diameter]",
        ),
        click.option(
            "--min-distance", type=distance, help="Of two picks this close, keep the better."
        ),
        click.option(
            "--stride",
            type=click.IntRange(1),
            metavar="N",
            default=1,
            help="Scan only every Nth window along each axis.",
        ),
        click.option(
            "--exclude",
            type=options.PATH,
            metavar="MODEL",
            help="First remove what this other model picks.",
        ),
        click.option(
            "--train-after",
            type=click.IntRange(1),
            metavar="N",
            default=train_after,
            show_default=True,
            help="Train only if at least N micrographs are usable.",
        ),
        options.contrast(),
        options.seed,
        options.backend,
        click.option("--devices", callback=_devices, metavar="0,1|all", help="A process per GPU."),
        click.option("--scheduler", metavar="ADDRESS", help="Scan on this Dask cluster."),
        click.option(
            "--worker-wait",
            type=options.PositiveNumber(),
            metavar="SECONDS",
            default=Machines.worker_wait_s,
            show_default=True,
            help="Give up this long after the cluster's last worker has gone.",
        ),
    )


output_options = options.together(
    click.option("--out", type=options.PATH, required=True, help="The folder for the picks."),
    click.option(
        "--format",
        "file_format",
        type=click.Choice(list(SUFFIXES)),
        default="star",
        show_default=True,
        help="For RELION, EMAN, crYOLO, Topaz or cryoSPARC. The last two are for filaments.",
    ),
    click.option("--overlay", is_flag=True, help="Also save a picture of each micrograph."),
)


def job_from(given: dict[str, Any], labels: tuple[Path, ...] = (), **training: Any) -> Job:
    """`training` holds further arguments of `train`."""
    if given["model"]:
        options.refuse("labels", "seed", "train_after", because="--model needs no training")
    if not given["scheduler"]:
        options.refuse("worker_wait", because="there is no --scheduler")
    model = given["model"] and _model(given["model"], given["contrast"])
    source = model or _training(given, labels, training)
    _check_kind(given, source)
    size = given["filament_width"] or given["diameter"] or options.Length(None, None)
    scan = ScanSettings(
        diameter_angstrom=size.angstrom,
        diameter_px=size.px,
        pixel_size_angstrom=given["pixel_size"],
        stride=given["stride"],
        exclude=given["exclude"] and _model(given["exclude"], given["contrast"]),
        mask=as_text([absolute(path) for path in each_of(given["mask"])]),
        auto_mask=given["auto_mask"],
    )
    lengths = ("border", "min_distance", "spacing", "min_length")
    distances = (given[name] and Distance(*given[name]) for name in lengths)
    return Job(
        given["out"],
        source,
        scan,
        SelectionSettings(given["threshold"], *distances),
        given["file_format"],
        given["overlay"],
        Machines(
            given["backend"],
            given["threads"],
            given["devices"],
            given["scheduler"],
            given["worker_wait"],
        ),
    )


def _model_to_go_by(out: Path, training: Training) -> Model | None:
    """Return the folder's model if the call will use it, or train another of its kind."""
    folder = OutputFolder(out)
    if training.has_examples or not (out / MODEL).exists():
        return None
    require_own_model(folder)
    model = Model.load(out / MODEL)
    if is_taught(folder, model):
        options.refuse("seed", because=f"{out / MODEL} is kept until a call gives new labels")
        return model
    return None if any(map(options.was_typed, ("diameter", "filament_width"))) else model


def _check_kind(given: dict[str, Any], source: Model | Training) -> None:
    """Refuse the options of particles for filaments, and the other way round."""
    model = source if isinstance(source, Model) else _model_to_go_by(given["out"], source)
    if given["filament_width"]:
        options.refuse("diameter", because="--filament-width gives the size")
        if model and not model.traces_filaments:
            raise UsageError(
                f"{given['model'] or given['out'] / MODEL}: is a model of particles; leave out "
                "--filament-width, or train a new one with it"
            )
    traces_filaments = model.traces_filaments if model else bool(given["filament_width"])
    if traces_filaments:
        options.refuse("min_distance", "stride", because="filaments are traced")
    else:
        options.refuse("spacing", "min_length", because="there is no --filament-width")
    check_kind(given["file_format"], traces_filaments)


def _model(path: Path, contrast: str | None) -> Model:
    model = Model.load(path)
    return replace(model, contrast=contrast) if contrast else model


def _training(given: dict[str, Any], labels: tuple[Path, ...], more: dict[str, Any]) -> Training:
    size = given["diameter"] or options.Length(None, None)
    chosen = {
        "diameter_angstrom": size.angstrom,
        "diameter_px": size.px,
        "pixel_size_angstrom": given["pixel_size"],
        "contrast": given["contrast"],
        "seed": given["seed"] if options.was_typed("seed") else None,
    }
    # Left out unless given, so that a folder's earlier request still matches.
    chosen |= {"mask": given["mask"]} if given["mask"] else {}
    chosen |= options.width_arguments(given["filament_width"])
    chosen |= {} if given["auto_mask"] else {"auto_mask": False}
    return Training(chosen | more, labels, given["train_after"])


def show_totals(run: Run, seconds: float) -> None:
    n_picks = sum(row.n_picks or 0 for row in run.rows.values())
    n_micrographs = len(run.rows) - len(run.failed)
    kind = run.model.picks_name if run.model else "picks"
    click.echo(
        f"{n_picks} {kind} in {n_micrographs} micrographs, {seconds:.1f} s "
        f"({run.done[Need.SCANNING]} scanned, {run.done[Need.SELECTING]} from stored peaks, "
        f"{run.done[Need.NOTHING]} up to date)"
    )
    remarked = run.remarked()
    for row in remarked[:_REMARKS_SHOWN]:
        click.echo(f"Warning: {row.listed_name}: {row.remark}", err=True)
    if len(remarked) > _REMARKS_SHOWN:
        click.echo(
            f"Warning: {len(remarked) - _REMARKS_SHOWN} more are empty or unlike the training "
            f"images; see {run.folder.path / TABLE}",
            err=True,
        )
    if copies := run.copies():
        copy, original = copies[0]
        more = f" (and {len(copies) - 1} more like it)" if len(copies) > 1 else ""
        click.echo(
            f"Warning: {copy} is a copy of {original}, so its particles are listed twice{more}",
            err=True,
        )
    for doubt in run.model.doubts if run.model else ():  # last, where they are read
        click.echo(f"Warning: {as_options(doubt)}", err=True)
    if run.failed:
        click.echo(
            f"Warning: {len(run.failed)} of {len(run.rows)} micrographs failed; "
            f"see {run.folder.path / TABLE}",
            err=True,
        )


@click.command(
    "pick",
    cls=options.Command,
    epilog=options.examples(
        "gpupick pick micrographs/ --out picks/",
        "gpupick pick micrographs/ --labels my_picks/ --out picks/",
        "gpupick pick micrographs/ --model model.npz --threshold 0.7 --out picks/",
        "gpupick pick micrographs/ --filament-width 80A --out picks/",
    ),
)
@output_options
@click.option(
    "--labels",
    type=options.PATH,
    multiple=True,
    help="Particle centres or filaments to train on; a few dozen will do. [default: find some]",
)
@job_options(train_after=1)
@options.masks
@click.option(
    "--marks", type=options.PATH, help="A folder of gpupick gui, whose marks overrule the model."
)
@options.label_frame
@options.micrographs
@click.option("--shard", callback=_shard, metavar="I/N", help="Pick one of N parts of the list.")
def command(
    micrographs: tuple[str, ...],
    include: tuple[str, ...],
    labels: tuple[Path, ...],
    marks: Path | None,
    shard: Shard | None,
    **given: Any,
) -> None:
    """Pick micrographs and write their coordinate files.

    MICROGRAPHS are files, folders, globs, a RELION micrographs STAR or cryoSPARC exposures.
    Without --model, a model is trained first. A rerun uses it again, and skips what is done.
    """
    if not labels:
        options.refuse("flip_y", "binning", because="there are no --labels")
    frame = {name: given[name] for name in ("flip_y", "binning") if options.was_typed(name)}
    job, start = job_from(given, labels, **frame), time.perf_counter()
    listed = options.found_micrographs(micrographs, include)
    marked = read_marks(marks, listed) if marks else None
    if not marks and any((job.out / name).is_dir() for name in MARK_FOLDERS.values()):
        click.echo(
            f"Warning: the marks made in {job.out} overrule the model only with --marks {job.out}",
            err=True,
        )
    try:
        with stopping_on_signals(), progress_bar() as progress:
            run = pick_all(job, listed, shard, progress, marked)
    except Stopped as stop:
        click.echo("Stopped; the same command goes on from here", err=True)
        sys.exit(128 + stop.signal_number)
    show_totals(run, time.perf_counter() - start)
    sys.exit(int(bool(run.failed)))
