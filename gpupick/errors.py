"""The errors that gpupick reports to users, each with a message that needs no traceback."""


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
