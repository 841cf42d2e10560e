"""Messages and progress on the terminal."""

import contextlib
import io
import logging
import os
import sys
import time
from collections.abc import Iterator

import click

from gpupick.errors import GpupickError, UsageError, as_options, enough_memory
from gpupick.progress import Progress

_LOG_INTERVAL_S = 10.0


class _Echo(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        is_warning = record.levelno >= logging.WARNING
        # The streams are looked up each time, as a progress bar replaces them.
        stream = sys.stderr if is_warning else sys.stdout
        level = f"{record.levelname.title()}: " * is_warning
        click.echo(level + as_options(record.getMessage()), stream)


def use_utf_8() -> None:
    """Restart in Python's UTF-8 mode, as another locale may not encode the names in a list."""
    if sys.getfilesystemencoding() != "utf-8" and "utf8" not in sys._xoptions:
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name need not be valid text
        sys.stdout.reconfigure(errors="backslashreplace")


def show_log() -> None:
    """Print what the library logs."""
    logger = logging.getLogger("gpupick")
    logger.handlers = [_Echo()]
    logger.setLevel(logging.INFO)


@contextlib.contextmanager
def exiting_on_errors() -> Iterator[None]:
    """End with a message and a status, not a traceback."""
    try:
        with enough_memory("the input"):
            yield
    except GpupickError as error:
        click.echo(f"Error: {as_options(str(error))}", err=True)
        sys.exit(2 if isinstance(error, UsageError) else 1)


@contextlib.contextmanager
def progress_bar() -> Iterator[Progress]:
    """Show a bar on a terminal, and an occasional line in a log file."""
    if not sys.stderr.isatty():
        yield _occasional_lines()
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    console = Console(stderr=True, soft_wrap=True)
    with progress.Progress(
        *columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        task = bar.add_task("Starting", total=1)
        yield lambda step, share_done: bar.update(task, description=step, completed=share_done)


def _occasional_lines() -> Progress:
    due = time.monotonic() + 2

    def report(step: str, share_done: float) -> None:
        nonlocal due
        if time.monotonic() >= due and share_done < 1:
            due = time.monotonic() + _LOG_INTERVAL_S
            click.echo(f"{share_done:4.0%} {step}", err=True)

    return report
