"""A message names arguments in Python, and options on the command line."""

import ast
import re
from pathlib import Path

import click
import pytest

import gpupick
from gpupick.cli import main
from gpupick.errors import ARGUMENTS, as_options


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("give `pixel_size_angstrom`, or `diameter_px`", "give --pixel-size, or --diameter"),
        (
            "give `diameter_angstrom=150` or `diameter_px=40`",
            "give --diameter 150A or --diameter 40px",
        ),
        (
            "give `binning=0.5`, `flip_y=True`, `preset='paper'`",
            "give --binning 0.5, --flip-y, --preset paper",
        ),
        ("a `b` c.mrc: the GPU's `scan` fails", "a `b` c.mrc: the GPU's `scan` fails"),
    ],
)
def test_arguments_are_shown_as_options(message, shown):
    assert as_options(message) == shown


def strings_of(path):
    """Yield the line and text of each string in a module, but for its docstrings."""
    nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if (
            isinstance(node, ast.Constant)
            and isinstance(node.value, str)
            and node not in docstrings
        ):
            yield node.lineno, node.value


def options_of(command):
    if isinstance(command, click.Group):
        names = command.list_commands(None)
        return set().union(*(options_of(command.get_command(None, name)) for name in names))
    return {option.opts[0] for option in command.params}


def test_every_argument_has_its_option():
    assert {as_options(f"`{name}`") for name in ARGUMENTS} <= options_of(main)


def test_no_message_of_the_library_names_an_option():
    """Only commands reach these packages, so those may."""
    package, options = Path(gpupick.__file__).parent, options_of(main)
    found = [
        f"{path}:{line}: {word}"
        for path in package.rglob("*.py")
        if path.relative_to(package).parts[0] not in ("cli", "facility", "gui", "integrations")
        for line, text in strings_of(path)
        for word in re.findall(r"--[a-z][a-z-]*", text)
        if word in options
    ]
    assert not found
