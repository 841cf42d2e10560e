"""gpupick gui"""

import ctypes
import logging
import signal
import socket
import threading
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import click

from gpupick.cli import options
from gpupick.cli.pick import typed_settings
from gpupick.facility.job import ComputeOptions
from gpupick.formats.output import STATE
from gpupick.formats.store import Store

_M_ARENA_MAX = -8  # of glibc's mallopt


def _share_one_heap() -> None:
    """With a heap for each thread, each would keep the memory of a whole micrograph."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)


@click.command(
    "gui",
    cls=options.Command,
    epilog=options.examples(
        "gpupick gui micrographs --out work",
        "gpupick gui micrographs --filament-width 80A --out work",
        "gpupick gui micrographs --model model.npz --out work --port 8765",
    ),
)
@options.micrographs
@click.option(
    "--out", type=options.PATH, required=True, help="The folder for marks, model and picks."
)
@click.option("--model", type=options.PATH, help="The model to start from. [default: train one]")
@click.option("--labels", type=options.PATH, help="Particles or filaments to start from.")
@click.option("--negatives", type=options.PATH, help="Mistakes to start from.")
@options.label_frame
@options.diameter(required=False)
@options.filament_width
@options.pixel_size
@options.contrast()
@options.masks
@options.seed
@options.backend
@click.option("--port", type=click.IntRange(1, 65535), help="[default: any free one]")
@click.option("--no-browser", is_flag=True, help="Only print the GUI's address.")
def command(
    micrographs: tuple[str, ...],
    include: tuple[str, ...],
    out: Path,
    labels: Path | None,
    negatives: Path | None,
    backend: str,
    threads: int | None,
    port: int | None,
    no_browser: bool,
    **given: Any,
) -> None:
    """See and correct the picks in a browser.

    The model learns from every click. The same command takes the work up again.

    MICROGRAPHS are files, folders, globs, a RELION micrographs STAR or cryoSPARC exposures.
    """
    from gpupick.gui.opening import Setup, own_images
    from gpupick.gui.server import LOOPBACK, Server, has_screen
    from gpupick.gui.workbench import Workbench
    from gpupick.particles.training import sizing

    _share_one_heap()
    if not labels and not negatives:
        options.refuse("flip_y", "binning", because="there are no labels")
    if given["model"]:
        options.refuse("contrast", because="the model has its own")
    setup = Setup(
        micrographs,
        options.found_micrographs(micrographs, include, own_images(out)),
        out,
        typed_settings(given),
        {name: given[name] for name in ("flip_y", "binning")},
        labels,
        negatives,
        ComputeOptions(backend, threads),
        include=include,
    )
    was_picked = Store(out).read_state().traces_filaments is not None
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        bench = stack.enter_context(closing(Workbench(setup)))
        # Each click trains, so what a training says would fill the terminal.
        for quiet in map(logging.getLogger, ("gpupick.particles", "gpupick.imaging", "waitress")):
            stack.callback(quiet.setLevel, quiet.level)
            quiet.setLevel(logging.ERROR)
        sizing_log = logging.getLogger(sizing.__name__)  # no click seeks the size again
        stack.callback(sizing_log.setLevel, sizing_log.level)
        sizing_log.setLevel(logging.INFO)
        server = Server(bench, port or 0)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if was_picked:
            click.echo(
                f"The folder keeps its settings, so Pick all is now: {bench.state()['command']}"
            )
        click.echo(f"Open {server.url}")
        if has_screen() and not no_browser:
            stack.enter_context(server.opened_in_browser(out / STATE))
        else:
            tunnel = f"{server.port}:{LOOPBACK}:{server.port} {socket.gethostname()}"
            click.echo(f"From another computer, first run there: ssh -N -L {tunnel}")
        click.echo("Every mark is saved at once. Ctrl-C stops the server")
        threading.Event().wait()
    click.echo("Stopped; the same command takes the work up again")
