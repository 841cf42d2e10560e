"""How help pages are laid out: whole summaries, options under headings, and examples."""

import inspect
import re

import click

# Any other option is listed under "Options".
HEADINGS = {
    "Hardware": ("--backend", "--threads", "--devices", "--shard", "--scheduler", "--worker-wait"),
    "Research": (
        *("--preset", "--learner", "--features", "--trees", "--stages", "--stride", "--exclude"),
        *("--nodes", "--rounds", "--true-positive-rate", "--negatives-per-positive"),
        *("--key-point-scales", "--tile", "--seed"),
    ),
}
_HEADING_OF = {option: heading for heading, options in HEADINGS.items() for option in options}


class Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows: dict[str, list[tuple[str, str]]] = {name: [] for name in ("Options", *HEADINGS)}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (row := option.get_help_record(ctx)):
                rows[_HEADING_OF.get(option.opts[0], "Options")].append(row)
        for heading in filter(rows.get, rows):
            with formatter.section(heading):
                formatter.write_dl(rows[heading])


class Group(click.Group):
    command_class = Command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Wrap each command's first sentence, which click would cut off."""
        commands = filter(None, (self.get_command(ctx, name) for name in self.list_commands(ctx)))
        with formatter.section("Commands"):
            formatter.write_dl([(str(one.name), _first_sentence(one)) for one in commands])


def _first_sentence(command: click.Command) -> str:
    return re.split(r"(?<=\.)\s", inspect.cleandoc(command.help or ""))[0].replace("\n", " ")


def examples(*commands: str) -> str:
    """Return a command's epilog. The backspace keeps click from joining its lines."""
    return "\n  ".join([f"\b\nExample{'s' * (len(commands) > 1)}:", *commands])
