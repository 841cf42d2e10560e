"""The errors that gpupick reports to users, each with a message that needs no traceback."""

import math


class GpupickError(Exception):
    """Base of every error whose message is meant for the user."""


class InputError(GpupickError):
    """A file or array cannot be used. The message names it, the cause and the remedy."""


class UsageError(GpupickError):
    """The call itself is wrong or incomplete, whatever the files hold."""


class BackendError(GpupickError):
    """The backend that was asked for cannot run here."""


class DeviceMemoryError(BackendError):
    """The GPU ran out of memory. A smaller batch may fit."""


def positive(what: str, value: float | None) -> float | None:
    """Return an optional setting as a float, or refuse it."""
    if value is not None and not 0 < value < math.inf:
        raise UsageError(f"{what} must be a positive number, not {value}")
    return None if value is None else float(value)
