"""The command line: parse, call, print."""

import atexit
import gc
import importlib
import os
import sys
from collections.abc import Sequence
from typing import Any

import click

from gpupick import __version__
from gpupick.cli.console import exiting_on_errors, show_log, use_utf_8
from gpupick.cli.help import Group, examples

# Each is a module here that defines `command`. It is imported only when it is needed.
COMMANDS = (
    "demo",
    "gui",
    "train",
    "pick",
    "watch",
    "cryosparc",
    "report",
    "curate",
    "classes",
    "convert",
    "merge",
    "evaluate",
    "inspect",
    "pair",
    "extract",
    "sections",
    "compile",
    "doctor",
)
_PICKING_COMMANDS = ("demo", "gui", "train", "pick", "watch")


def _collect_garbage_sparingly() -> None:
    """Collecting cycles among Numba's long-lived objects would take a quarter of a short run."""
    gc.set_threshold(5000, 10, 100)
    atexit.register(gc.freeze)  # skips them in the collections at exit


class _Commands(Group):
    def main(self, args: Sequence[str] | None = None, *more: Any, **settings: Any) -> Any:
        if args is None:  # it runs as a program
            use_utf_8()
            # Our threads use all the cores. NumPy's own would only compete with them.
            os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
            _collect_garbage_sparingly()
            if sys.argv[1:] and sys.argv[1] in _PICKING_COMMANDS:
                from gpupick.cli.first_run import compile_in_parallel

                compile_in_parallel()
        return super().main(args, *more, **settings)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return importlib.import_module(f"gpupick.cli.{cmd_name}").command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        from gpupick.cli.options import refuse_repeated_inputs

        name, command, arguments = super().resolve_command(ctx, args)
        if command:
            refuse_repeated_inputs(command, arguments)
        return name, command, arguments

    def invoke(self, ctx: click.Context) -> None:
        with exiting_on_errors():
            super().invoke(ctx)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog=examples(
        "gpupick demo", "gpupick pick micrographs/ --out picks/", "gpupick pick --help"
    ),
)
@click.version_option(__version__, prog_name="gpupick")
def main() -> None:
    """Pick particles in cryo-EM micrographs with a boosted cascade of Haar features.

    Exit status: 0 all done, 1 some input failed, 2 usage error.
    """
    show_log()
