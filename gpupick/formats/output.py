"""Files that appear whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from gpupick.errors import GpupickError


@contextmanager
def atomic_output(path: str | Path) -> Iterator[BinaryIO]:
    """Yield a binary file that takes the place of `path` once the block ends without an error."""
    with atomic_path(path) as temporary, open(temporary, "xb") as file:
        yield file


@contextmanager
def atomic_path(path: str | Path) -> Iterator[str]:
    """As `atomic_output`, for libraries that open the file themselves."""
    folder = os.path.dirname(path) or "."
    # Hidden, so that no folder search meets it; random, since hosts of a cluster share process ids.
    temporary = f"{folder}/.gpupick-{os.urandom(8).hex()}.tmp"
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            raise GpupickError(f"{path}: is a folder or a device; give the name of a file")
        if not os.path.isdir(folder):
            os.makedirs(folder, exist_ok=True)
        yield temporary
        os.replace(temporary, path)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError):
            raise GpupickError(
                f"{path}: cannot be written ({error.strerror or error}); "
                "choose a folder that you may write to and that has free space"
            ) from error
        raise
