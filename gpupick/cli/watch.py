"""gpupick watch"""

import sys
import time
from typing import Any

import click

from gpupick.cli import options
from gpupick.cli.pick import job_from, job_options, marks_option, output_options, show_totals
from gpupick.facility.own_model import ENOUGH_MICROGRAPHS
from gpupick.facility.stopping import stopping_on_signals
from gpupick.facility.watching import Timing, Watcher


def _seconds(name: str, default: float | None, help_text: str) -> options.Decorator:
    return click.option(
        name,
        type=options.PositiveNumber(),
        metavar="SECONDS",
        default=default,
        show_default=True,
        help=help_text,
    )


@click.command(
    "watch",
    cls=options.Command,
    epilog=options.examples("gpupick watch micrographs/ --out picks/ --idle-exit 1800"),
)
@options.micrographs
@output_options
@job_options(train_after=ENOUGH_MICROGRAPHS)
@options.masks
@marks_option
@_seconds("--idle-exit", None, "Stop once no file has come or changed for this long.")
@_seconds("--settle", Timing.settle_s, "Pick a file once it has not changed for this long.")
@_seconds("--poll", Timing.poll_s, "The time between searches.")
def command(
    micrographs: tuple[str, ...],
    include: tuple[str, ...],
    idle_exit: float | None,
    settle: float,
    poll: float,
    **given: Any,
) -> None:
    """Pick micrographs as they arrive. Ctrl-C, SIGTERM or --idle-exit ends it.

    MICROGRAPHS are folders, quoted globs or a growing RELION micrographs STAR.
    """
    start = time.perf_counter()
    watcher = Watcher(
        job_from(given, micrographs), micrographs, include, Timing(poll, settle, idle_exit)
    )
    with stopping_on_signals():
        run = watcher.watch()
    show_totals(run, time.perf_counter() - start)
    sys.exit(int(bool(run.failed)))
