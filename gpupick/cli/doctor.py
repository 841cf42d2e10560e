"""gpupick doctor"""

import platform
import sys
from importlib import metadata

import click

from gpupick import __version__
from gpupick.backends import describe_kernels, open_backend
from gpupick.backends.parity import first_disagreement
from gpupick.backends.workers import usable_cores
from gpupick.cli.help import examples
from gpupick.errors import BackendError

_LIBRARIES = ("numpy", "scipy", "numba", "mrcfile", "tifffile", "cupy-cuda12x", "cupy-cuda13x")


@click.command("doctor", epilog=examples("gpupick doctor"))
def command() -> None:
    """Check the installation, and say whether a GPU can be used."""
    installed = {found.name.lower(): found.version for found in metadata.distributions()}
    click.echo(f"gpupick {__version__}, Python {platform.python_version()}, {usable_cores()} cores")
    click.echo(", ".join(f"{name} {installed[name]}" for name in _LIBRARIES if name in installed))
    click.echo(describe_kernels())
    failed = False
    for name in ("cuda", "cpu"):
        try:
            backend = open_backend(name)
        except BackendError as error:
            click.echo(f"{name}: not usable, as {error}")
            continue
        operation = first_disagreement(backend)
        failed |= operation is not None
        verdict = f"`{operation}` DISAGREES with" if operation else "agrees with"
        click.echo(f"{name}: {backend.describe()}; {verdict} the reference")
    click.echo(f"reference: {open_backend('reference').describe()}")
    sys.exit(int(failed))
