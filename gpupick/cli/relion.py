"""gpupick-relion, the executable for RELION's External job type"""

import itertools
import logging
import sys
import time
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from gpupick.cli import options
from gpupick.cli.console import exiting_on_errors, progress_bar, show_log, use_utf_8
from gpupick.cli.pick import job_from, job_options, show_totals
from gpupick.errors import InputError, UsageError
from gpupick.facility import relion_job
from gpupick.facility.own_model import TooFewMicrographsError
from gpupick.facility.run import Run
from gpupick.facility.stopping import Stopped, stopping_on_signals


@click.command(
    "gpupick-relion",
    cls=options.Command,
    epilog=options.examples("gpupick-relion --o External/job004/ --in_mics micrographs_ctf.star"),
    # RELION's labels are usually typed with underscores, and CCP-EM's pipeliner says --in_3Dref.
    context_settings={"token_normalize_func": lambda word: word.replace("_", "-").lower()},
)
@click.option("--o", "out", type=options.PATH, required=True, help="The job's folder.")
@click.option(
    "--in_mics",
    "micrographs",
    type=click.Path(readable=False),
    required=True,
    help="A micrographs STAR file.",
)
@click.option("--in_coords", type=options.PATH, help="Picks to train on.")
@click.option("--in_parts", type=options.PATH, help="Particles to train on.")
@click.option("--in_3dref", type=options.PATH, help="A 3-D map to train from.")
@options.map_imaging
@job_options(train_after=1)
@options.mask
@click.option(
    "--no-auto-mask",
    "auto_mask",
    type=click.BOOL,
    is_flag=False,
    flag_value=True,
    default=False,
    callback=lambda _ctx, _param, is_off: not is_off,
    help="Yes: do not mask film, contaminants and padding.",
)
@click.option("--overlay", type=click.BOOL, default=False, help="Yes saves a picture of each.")
@click.option(
    "--relion-version",
    type=click.Choice(list(relion_job.NODE_OF_VERSION)),
    help="[default: that of the project's pipeline]",
)
@click.option("--j", type=click.IntRange(1), help="RELION's name for --threads.")
@click.option("--pipeline_control", hidden=True, expose_value=False)
def command(
    micrographs: str,
    in_coords: Path | None,
    in_parts: Path | None,
    in_3dref: Path | None,
    relion_version: str | None,
    j: int | None,
    **given: Any,
) -> None:
    """Pick as a RELION External job. Give the options as the job's labels and values."""
    if sum(map(bool, (in_coords, in_parts, in_3dref, given["model"]))) > 1:
        raise UsageError(
            "give only one of a model, input coordinates, particles and a 3D reference"
        )
    imaging = {name: given[name] for name in ("map_voxel_size_angstrom", "defocus_um")}
    if not in_3dref:
        options.refuse(*imaging, because="there is no input 3D reference")
    from_map = {"map": str(in_3dref), **imaging} if in_3dref else {}
    given |= {"threads": given["threads"] or j}
    labels = tuple(filter(None, (in_coords, in_parts)))
    job, start = job_from(given, (micrographs,), labels, **from_map), time.perf_counter()
    job = replace(job, changes={**job.changes, "format": "star"})
    listed = options.found_micrographs([micrographs], ())
    with progress_bar() as progress, closing(Run(job, progress)) as run:
        listed = list(run.expect(listed))
        try:
            run.prepare(listed)
        except TooFewMicrographsError as too_few:
            if len(listed) >= given["train_after"] and not too_few.n_usable:
                raise
            # Failing would end the RELION Scheme that supplies further micrographs.
            logging.getLogger("gpupick").warning("nothing is picked yet, as %s", too_few)
            run.write_lists()
        else:
            run.pick(listed)
    show_totals(run, time.perf_counter() - start)
    if run.failed and not run.done.total():
        raise run.usage_error or InputError(f"{micrographs}: none of its micrographs was picked")
    version = relion_version or relion_job.project_version(job.out)
    if version in ("3.1", None):
        relion_job.link_for_3_1(job.out, run.entries.values(), required=bool(version))
    relion_job.write_output_nodes(run.store, micrographs, version or "5")


def main(arguments: list[str] | None = None) -> None:
    """Find the job's folder before parsing, since a usage error needs an exit marker too."""
    if arguments is None:
        use_utf_8()
        arguments = sys.argv[1:]
    folders = [Path(value) for name, value in itertools.pairwise(arguments) if name == "--o"]
    show_log()
    try:
        markers = relion_job.exit_markers(folders[-1]) if folders else nullcontext()
        with exiting_on_errors(), stopping_on_signals(), markers:
            options.refuse_repeated_inputs(command, arguments)
            with command.make_context(command.name, arguments) as context:
                command.invoke(context)
    except click.exceptions.Exit:  # the help was shown
        return
    except click.ClickException as error:
        error.show()
        sys.exit(2)
    except Stopped as stop:
        click.echo("Stopped; continue the job to go on from here", err=True)
        sys.exit(128 + stop.signal_number)


if __name__ == "__main__":
    main()
