"""The errors that gpupick reports to users, each with a message that needs no traceback.

A message or a logged line names a Python argument in backticks, as in "give `binning=2`". The
command line shows it through `as_options`, as "give --binning 2".
"""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager

# The option is the name without its unit, with hyphens.
ARGUMENTS = frozenset((
    "binning", "border", "box_size_px", "contrast", "defocus_um", "diameter_angstrom",
    "diameter_px", "far", "flip_y", "format", "include", "key_point_scales_px", "labelled",
    "labels", "learner", "map", "map_voxel_size_angstrom", "mask", "membranes", "micrographs",
    "near", "negatives", "negatives_per_positive", "nodes", "pixel_size_angstrom", "preset",
    "rounds", "size_px", "synapses", "threshold", "true_positive_rate",
    "filament_width_angstrom", "filament_width_px", "spacing", "features", "trees", "stride",
    "keep_classes",
))  # fmt: skip
_MENTION = re.compile(r"`((\w+?)(?:_(angstrom|px|um))?)(?:=([^`]+))?`")
_LENGTHS = ("diameter", "filament_width")  # their options take a number with its unit


class GpupickError(Exception):
    """Base of every error whose message is meant for the user."""


class InputError(GpupickError):
    """A file or array cannot be used. The message names it, the cause and the remedy."""


class UsageError(GpupickError):
    """The arguments are wrong or incomplete, whatever the files hold."""


class BackendError(GpupickError):
    """The backend that was asked for cannot run here."""


class DeviceMemoryError(BackendError):
    """The GPU ran out of memory. A smaller batch may fit."""


@contextmanager
def enough_memory(name: object) -> Iterator[None]:
    """Report a lack of memory as an InputError about this input."""
    try:
        yield
    except MemoryError as error:
        raise InputError(
            f"{name}: needs more memory than this job has; allow it more, or bin or crop the image"
        ) from error


def as_options(message: str) -> str:
    """Return a message with the arguments that it names spelled as on the command line."""

    def option(mention: re.Match[str]) -> str:
        argument, name, unit, value = mention.groups()
        if argument not in ARGUMENTS:
            return mention[0]
        flag = f"--{name.replace('_', '-')}"
        if value in (None, "True"):
            return flag
        unit = unit.replace("angstrom", "A") if name in _LENGTHS else ""
        return flag + " " + value.strip("'\"") + unit

    return message and _MENTION.sub(option, message)


def positive(what: str, value: float | None) -> float | None:
    """Return an optional setting as a float, or refuse it."""
    if value is not None and not 0 < value < math.inf:
        raise UsageError(f"{what} must be a positive number, not {value}")
    return None if value is None else float(value)
