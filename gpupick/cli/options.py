"""Arguments that several commands share."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from gpupick.backends import BACKEND_NAMES
from gpupick.cli.help import Command as Command
from gpupick.cli.help import examples as examples
from gpupick.errors import UsageError
from gpupick.formats import Micrograph, find_micrographs
from gpupick.imaging.mask_files import as_text
from gpupick.length import Length

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
PATH = click.Path(path_type=Path, readable=False)


class LengthType(click.ParamType):
    name = "length"

    def __init__(self, allow_zero: bool = False) -> None:
        self._allow_zero = allow_zero

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return "120A|39px"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> Length:
        found = re.fullmatch(
            r"(\d+\.?\d*|\.\d+) *(a|å|ang|angstroms?|nm|px|pix|pixels?)", str(value).strip().lower()
        )
        if not found:
            self.fail(f"{value!r} must be a number with its unit, such as 120A or 39px", param, ctx)
        number, unit = float(found[1]) * (10 if found[2] == "nm" else 1), found[2]
        if not number and not self._allow_zero:
            self.fail("it must be above 0", param, ctx)
        return Length(None, number) if unit.startswith("p") else Length(number, None)


class PositiveNumber(click.ParamType):
    name = "number"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        number = click.FLOAT.convert(value, param, ctx)
        if not 0 < number < math.inf:
            self.fail(f"{value} is not a number above 0", param, ctx)
        return number


def together(*decorators: Decorator) -> Decorator:
    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def diameter(required: bool) -> Decorator:
    default = "" if required else " [default: the model's, or else found]"
    return click.option(
        "--diameter",
        type=LengthType(),
        required=required,
        help=f"The particle's longest extent.{default}",
    )


filament_width = click.option(
    "--filament-width", type=LengthType(), help="Work on filaments this wide, not on particles."
)


def width_arguments(width: Length | None) -> dict[str, Any]:
    """Return what `train` takes for a --filament-width."""
    if width:
        refuse("diameter", because="--filament-width gives the size")
    return (
        {"filament_width_angstrom": width.angstrom, "filament_width_px": width.px} if width else {}
    )


include = click.option(
    "--include",
    multiple=True,
    metavar="GLOB",
    help="Also take skipped files, such as '*_noDW.mrc'.",
)
micrographs = together(click.argument("micrographs", nargs=-1, required=True), include)
pixel_size = click.option(
    "--pixel-size", type=PositiveNumber(), help="In Å. [default: from the list or the header]"
)
label_frame = together(
    click.option("--flip-y", is_flag=True, help="The labels count y from the other end."),
    click.option(
        "--binning",
        type=PositiveNumber(),
        default=1.0,
        help="The labels were made on images this much smaller.",
    ),
)


def contrast(default: str = "found in the micrographs") -> Decorator:
    """`default` describes what the command does if the option is left out."""
    return click.option(
        "--contrast",
        type=click.Choice(["dark", "bright"]),
        help=f"Bright is for negative stain. [default: {default}]",
    )


map_imaging = together(
    click.option(
        "--map-voxel-size",
        "map_voxel_size_angstrom",
        type=PositiveNumber(),
        help="In Å; replaces that of the map's header.",
    ),
    click.option(
        "--defocus",
        "defocus_um",
        type=PositiveNumber(),
        help="In µm, for the map's projections. [default: 0.8 to 2.5]",
    ),
)
mask = click.option(
    "--mask",
    type=PATH,
    multiple=True,
    callback=lambda _ctx, _param, paths: as_text(paths),
    help="Areas not to pick: an image, or a folder.",
)
auto_mask = click.option(
    "--no-auto-mask",
    "auto_mask",
    flag_value=False,
    default=True,
    help="Do not mask film, contaminants and padding.",
)
masks = together(mask, auto_mask)
seed = click.option(
    "--seed", type=click.IntRange(0), metavar="N", default=0, help="Of training's random draws."
)
threads = click.option(
    "--threads", type=click.IntRange(1), metavar="N", help="[default: the cores given to this job]"
)
backend = together(
    click.option(
        "--backend",
        type=click.Choice(BACKEND_NAMES),
        default="auto",
        show_default=True,
        help="Auto takes a working GPU, or else the CPU.",
    ),
    threads,
)


def was_typed(name: str) -> bool:
    source = click.get_current_context().get_parameter_source(name)
    return source is ParameterSource.COMMANDLINE


def refuse(*names: str, because: str) -> None:
    """Refuse any of these options that was typed, since this run would not use it."""
    for option in click.get_current_context().command.params:
        if option.name in names and was_typed(option.name):
            raise UsageError(f"{option.opts[0]} has no effect, as {because}; leave it out")


def refuse_gpu(backend_name: str, because: str) -> None:
    if backend_name not in ("auto", "cpu"):
        refuse("backend", because=because)


def refuse_repeated_inputs(command: click.Command, arguments: Sequence[str]) -> None:
    """Click keeps only the last value of a repeated option, which here would drop a file."""
    if isinstance(command, click.Group) and arguments and arguments[0] in command.commands:
        refuse_repeated_inputs(command.commands[arguments[0]], arguments[1:])
    words = itertools.takewhile(lambda word: word != "--", arguments)
    times = Counter(word.partition("=")[0].replace("_", "-") for word in words)
    for option in command.params:
        name = option.opts[0]
        is_input = isinstance(option.type, click.Path) and name.startswith("--") and name != "--out"
        if is_input and not option.multiple and times[name.replace("_", "-")] > 1:
            raise UsageError(f"{name} is given more than once, and takes one path; give one")


def found_micrographs(
    inputs: Sequence[str], include: Sequence[str], exclude_dirs: Iterable[Path] = ()
) -> list[Micrograph]:
    found = find_micrographs(inputs, include, exclude_dirs=exclude_dirs)
    if found.skipped:
        kinds = ", ".join(f"{count} {kind}" for kind, count in found.skipped.items())
        click.echo(f"Skipped companion files: {kinds}. --include GLOB takes them too")
    return found.micrographs
