"""The sizes past which a file is refused, and the messages for one that cannot be read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpupick.errors import InputError, enough_memory

# Each lies well above anything real.
MAX_IMAGE_SIDE_PX = 65_536
MAX_IMAGE_PIXELS = 2**29  # twice a Falcon 4 rendered at 16,384 x 16,384
MAX_MICROGRAPHS = 2_000_000
MAX_LABELS = 50_000_000
MAX_SEGMENTS = 1_000_000  # of one micrograph


@contextmanager
def reading(path: str | Path, kind: str, *damage: type[Exception]) -> Iterator[None]:
    """Report a system error, or any of `damage` from the decoder of `kind`, as an InputError."""
    failures: tuple[type[Exception], ...] = (OSError, *damage)
    try:
        with enough_memory(path):
            yield
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file; check the path") from error
    except failures as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{path}: cannot be read ({error.strerror})") from error
        raise InputError(
            f"{path}: is damaged, truncated or no {kind} file ({error}); copy it again"
        ) from error
