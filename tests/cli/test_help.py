"""Every command teaches itself."""

import inspect
import shlex

import click
import pytest

from gpupick.cli import COMMANDS, main, relion
from gpupick.cli.help import HEADINGS
from tests.support import run


def command_of(words):
    """Return the command that a call names, and its arguments."""
    command, *rest = words
    command = {"gpupick": main, "gpupick-relion": relion.command}[command]
    while isinstance(command, click.Group) and rest:
        command = command.get_command(None, rest.pop(0))
    return command, rest


CALLS = [
    *(f"gpupick {name}" for name in COMMANDS),
    *(f"gpupick sections {name}" for name in main.get_command(None, "sections").commands),
    "gpupick-relion",
]


def help_of(call):
    command, _ = command_of(call.split())
    return command.get_help(
        command.make_context(call, [], resilient_parsing=True, terminal_width=80)
    )


@pytest.mark.parametrize("call", CALLS)
def test_command_has_examples_that_parse_and_fit_the_screen(call):
    examples = help_of(call).partition("\n  Example")[2].splitlines()[1:]
    assert examples
    for line in examples:
        assert line.strip().startswith(call) and len(line) <= 80
        command, arguments = command_of(shlex.split(line, comments=True))
        command.make_context(call, arguments)


@pytest.mark.parametrize("call", CALLS[:-1])
def test_summary_is_a_whole_sentence(call):
    *group, name = call.split()
    listed = " ".join(run(*group[1:], "--help").output.split())
    sentence = " ".join(inspect.cleandoc(command_of(call.split())[0].help).split()).split(". ")[0]
    assert f" {name} {sentence.removesuffix('.')}. " in listed.replace("- ", "-")


@pytest.mark.parametrize("call", CALLS)
def test_research_options_stand_apart_from_everyday_ones(call):
    everyday = help_of(call).partition("\nResearch:")[0]
    assert not [option for option in HEADINGS["Research"] if f"\n  {option} " in everyday]
