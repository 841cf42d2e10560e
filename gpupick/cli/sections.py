"""gpupick sections"""

import click

from gpupick.cli import sections_detect, sections_evaluate, sections_train


@click.group(
    "sections",
    commands=[sections_train.command, sections_detect.command, sections_evaluate.command],
)
def command() -> None:
    """Find membranes and synapses in tissue sections."""
