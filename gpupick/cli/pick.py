"""gpupick pick, and the options that it shares with watch and the RELION job"""

import re
import sys
import time
from pathlib import Path
from typing import Any

import click

from gpupick.cli import options
from gpupick.cli.console import progress_bar
from gpupick.errors import UsageError, as_options
from gpupick.facility.curation import KEPT_LIST, Curation
from gpupick.facility.job import ComputeOptions, Job, Training
from gpupick.facility.outputs import Need
from gpupick.facility.run import Run, Shard, pick_all
from gpupick.facility.settings import NAMES, Settings, option_of
from gpupick.facility.species import pick_species, species_in
from gpupick.facility.stopping import Stopped, stopping_on_signals
from gpupick.formats.coordinates.labels import MARK_FOLDERS
from gpupick.formats.coordinates.writing import SUFFIXES
from gpupick.formats.folders import absolute
from gpupick.formats.store.lists import TABLE
from gpupick.formats.verdict import Verdict
from gpupick.imaging.mask_files import each_of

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


def _species(
    _ctx: click.Context, _param: click.Parameter, texts: tuple[str, ...]
) -> dict[str, Path]:
    sources: dict[str, Path] = {}
    for text in texts:
        if not (found := re.fullmatch(r"(\w[\w.+-]*)=(.+)", text)):
            raise click.BadParameter(f"{text!r} must be NAME=PATH, such as ferritin=clicks/")
        if found[1].lower() in map(str.lower, sources):
            raise click.BadParameter(f"{found[1]} is given twice")
        sources[found[1]] = Path(found[2]).expanduser()  # no shell expands ~ after NAME=
    return sources


def _setting_names(
    _ctx: click.Context, _param: click.Parameter, texts: tuple[str, ...]
) -> set[str]:
    typed = {
        word.strip(" -").lower().replace("-", "_") for text in texts for word in text.split(",")
    }
    names = {name.removeprefix("no_") for name in typed}
    if unknown := names - {*NAMES, "all"}:
        choices = ", ".join(option_of(name).removeprefix("--") for name in NAMES)
        raise click.BadParameter(f"{min(unknown)!r} is no setting; give all, or one of {choices}")
    return names


def job_options(train_after: int) -> options.Decorator:
    """The options that `job_from` takes, except the folder and the format."""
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
        click.option(
            "--reset",
            multiple=True,
            callback=_setting_names,
            metavar="NAME",
            help="Return a setting that the folder keeps, such as mask, to its default.",
        ),
        options.backend,
        click.option("--devices", callback=_devices, metavar="0,1|all", help="A process per GPU."),
        click.option("--scheduler", metavar="ADDRESS", help="Scan on this Dask cluster."),
        click.option(
            "--worker-wait",
            type=options.PositiveNumber(),
            metavar="SECONDS",
            default=ComputeOptions.worker_wait_s,
            show_default=True,
            help="Give up this long after the cluster's last worker has gone.",
        ),
    )


marks_option = click.option(
    "--marks", type=options.PATH, help="A folder of gpupick gui, whose marks overrule the model."
)
output_options = options.together(
    click.option("--out", type=options.PATH, required=True, help="The folder for the picks."),
    click.option(
        "--format",
        type=click.Choice(list(SUFFIXES)),
        default="star",
        show_default=True,
        help="For RELION, EMAN, crYOLO, Topaz or cryoSPARC. The last two are for filaments.",
    ),
    click.option("--overlay", is_flag=True, help="Also save a picture of each micrograph."),
)


def typed_settings(given: dict[str, Any]) -> dict[str, Any]:
    """Return the settings given on the command line."""
    if given["filament_width"]:
        options.refuse("diameter", because="--filament-width gives the size")
    typed = {name: given[name] for name in NAMES if name in given and options.was_typed(name)}
    paths = {name: absolute(value) for name, value in typed.items() if isinstance(value, Path)}
    masks = {"mask": tuple(map(absolute, each_of(typed["mask"])))} if "mask" in typed else {}
    return typed | paths | masks


def job_from(
    given: dict[str, Any], inputs: tuple[str, ...], labels: tuple[Path, ...] = (), **training: Any
) -> Job:
    """`training` holds further arguments of `train`."""
    if given["model"]:
        options.refuse("labels", "seed", "train_after", because="--model needs no training")
    if not given["scheduler"]:
        options.refuse("worker_wait", because="there is no --scheduler")
    changes = typed_settings(given)
    for name in changes.keys() & given["reset"]:
        raise UsageError(f"{option_of(name)} is both given and reset; leave one out")
    reset = NAMES if "all" in given["reset"] else given["reset"]
    compute = (
        given[name] for name in ("backend", "threads", "devices", "scheduler", "worker_wait")
    )
    return Job(
        given["out"],
        {name: getattr(Settings, name) for name in reset} | changes,
        Training(labels, training, given["train_after"]),
        ComputeOptions(*compute),
        inputs,
    )


def show_totals(run: Run, seconds: float) -> None:
    remarked = run.store.remarked(run.entries.values())
    if Curation.kept_in(run.store):
        n_kept, n_all = len(run.store.kept()), len(run.store.listed())
        click.echo(f"Curation keeps {n_kept} of {n_all} micrographs: {run.store.path / KEPT_LIST}")
    elif n_bad := sum(entry.scan.verdict != Verdict.GOOD for entry in remarked):
        click.echo(f"To drop the {n_bad} bad micrographs: gpupick curate {run.store.path}")
    n_picks = sum(entry.n_picks for entry in run.entries.values())
    n_micrographs = len(run.entries) - len(run.failed)
    kind = run.model.picks_name if run.model else "picks"
    click.echo(
        f"{n_picks} {kind} in {n_micrographs} micrographs, {seconds:.1f} s "
        f"({run.done[Need.SCANNING]} scanned, {run.done[Need.SELECTING]} from stored peaks, "
        f"{run.done[Need.NOTHING]} up to date)"
    )
    for entry in remarked[:_REMARKS_SHOWN]:
        click.echo(f"Warning: {entry.listed_name}: {entry.remark}", err=True)
    if len(remarked) > _REMARKS_SHOWN:
        click.echo(
            f"Warning: {len(remarked) - _REMARKS_SHOWN} more are bad or unlike the training "
            f"images; see {run.store.path / TABLE}",
            err=True,
        )
    if copies := run.store.copies(run.entries.values()):
        copy, original = (entry.listed_name for entry in copies[0])
        more = f" (and {len(copies) - 1} more like it)" if len(copies) > 1 else ""
        click.echo(
            f"Warning: {copy} is a copy of {original}, so its particles are listed twice{more}",
            err=True,
        )
    out = run.store.path
    if not run.settings.marks and any((out / name).is_dir() for name in MARK_FOLDERS.values()):
        click.echo(
            f"Warning: the marks made in {out} overrule the model only with --marks {out}", err=True
        )
    for doubt in run.model.doubts if run.model else ():  # last, so that they are seen
        click.echo(f"Warning: {as_options(doubt)}", err=True)
    if run.failed:
        click.echo(
            f"Warning: {len(run.failed)} of {len(run.entries)} micrographs failed; "
            f"see {run.store.path / TABLE}",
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
@click.option(
    "--species",
    multiple=True,
    callback=_species,
    metavar="NAME=PATH",
    help="Labels or a model for one species of a mixture; repeat it. Picks go to OUT/NAME.",
)
@job_options(train_after=1)
@options.masks
@marks_option
@options.label_frame
@options.micrographs
@click.option("--shard", callback=_shard, metavar="I/N", help="Pick one of N parts of the list.")
def command(
    micrographs: tuple[str, ...],
    include: tuple[str, ...],
    labels: tuple[Path, ...],
    shard: Shard | None,
    species: dict[str, Path],
    **given: Any,
) -> None:
    """Pick micrographs and write their coordinate files.

    MICROGRAPHS are files, folders, globs, a RELION micrographs STAR or cryoSPARC exposures.
    Without --model, a model is trained first. The folder keeps it and the other settings, so a
    rerun names only what is to change, and skips what is done.
    """
    if is_mixture := bool(species or species_in(given["out"])):
        sizes = "labels", "model", "diameter", "filament_width", "marks"
        options.refuse(*sizes, because="each species has a model and a size of its own")
    if not (labels or species):
        options.refuse("flip_y", "binning", because="there are no --labels")
    frame = {name: given[name] for name in ("flip_y", "binning") if options.was_typed(name)}
    job, start = job_from(given, micrographs, labels, **frame), time.perf_counter()
    listed = options.found_micrographs(micrographs, include)
    try:
        with stopping_on_signals(), progress_bar() as progress:
            if is_mixture:
                runs = pick_species(job, species, listed, shard, progress)
            else:
                runs = {"": pick_all(job, listed, shard, progress)}
    except Stopped as stop:
        click.echo("Stopped; the same command goes on from here", err=True)
        sys.exit(128 + stop.signal_number)
    for name, run in runs.items():
        click.echo(name and f"Species {name}:\n", nl=False)
        show_totals(run, time.perf_counter() - start)
    sys.exit(int(any(run.failed for run in runs.values())))
