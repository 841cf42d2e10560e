"""gpupick cryosparc"""

import sys
import time
from pathlib import Path
from typing import Any

import click

from gpupick.cli import options
from gpupick.cli.console import progress_bar
from gpupick.cli.pick import job_from, job_options, show_totals
from gpupick.facility.stopping import Stopped, stopping_on_signals
from gpupick.integrations.cryosparc import find_source, open_project, run_external_job


@click.command(
    "cryosparc",
    cls=options.Command,
    epilog=options.examples(
        "gpupick cryosparc P1 W1 J3",
        "gpupick cryosparc P1 W1 J3:exposures_accepted --labels J9:particles_selected",
    ),
)
@click.argument("project")
@click.argument("workspace")
@click.argument("job")
@click.option("--labels", metavar="JOB", help="A job whose particles to train on.")
@click.option("--url", metavar="ADDRESS", help="[default: that of CRYOSPARC_BASE_URL]")
@job_options(train_after=1)
@options.masks
def command(
    project: str, workspace: str, job: str, labels: str | None, url: str | None, **given: Any
) -> None:
    """Pick as an External job of cryoSPARC.

    JOB holds the exposures, as J3, or with its output's name as J3:exposures. The new job gives
    particles, and the exposures that are accepted and rejected.
    """
    options.refuse("reset", because="each call makes a new job")
    call, start = job_from(given | {"out": Path()}, ()), time.perf_counter()
    opened = open_project(url, project.upper())
    exposures = find_source(opened, job, "exposure")
    particles = find_source(opened, labels, "particle") if labels else None
    try:
        with stopping_on_signals(), progress_bar() as progress:
            run = run_external_job(opened, workspace.upper(), exposures, particles, call, progress)
    except Stopped as stop:
        click.echo("Stopped; the job is marked as failed", err=True)
        sys.exit(128 + stop.signal_number)
    show_totals(run, time.perf_counter() - start)
    sys.exit(int(bool(run.failed)))
