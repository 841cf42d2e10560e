"""gpupick compile"""

import logging
import os

import click

from gpupick.cli.console import progress_bar
from gpupick.cli.help import examples
from gpupick.compiling import cache_folder, failed_saves, installed_cache_folder
from gpupick.errors import InputError
from gpupick.facility.precompiling import compile_everything


@click.command("compile", epilog=examples("gpupick compile"))
def command() -> None:
    """Compile the CPU code now, so that no later run waits for it.

    Run by the owner of a shared install, it serves all its users. Run it once on each kind of
    processor, and again after an upgrade.
    """
    if not (folder := cache_folder()):
        raise InputError("no folder can hold compiled code; name one in NUMBA_CACHE_DIR")
    logging.getLogger("gpupick").setLevel(logging.ERROR)  # hide the dummy jobs' warnings
    os.umask(os.umask(0) & ~0o055)  # others must be able to read the code
    with progress_bar() as progress:
        compile_everything(progress)
    if failed_saves:
        raise InputError(f"{folder.parent}: the code could not be saved ({failed_saves[0]})")
    if folder == installed_cache_folder():
        click.echo(f"Compiled into {folder.parent}, for all who use this install")
    else:
        click.echo(f"Compiled into {folder.parent}, for those whose cache that is")
