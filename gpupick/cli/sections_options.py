"""Arguments that the sections commands share."""

import click

from gpupick.cli import options

images = click.argument("images", nargs=-1, required=True)
labels = options.together(
    click.option("--membranes", type=options.PATH, help="Masks of membranes, white on black."),
    click.option("--synapses", type=options.PATH, help="Masks of synapses, or tables of x and y."),
    click.option("--labelled", type=options.PATH, help="Masks of where the labels are complete."),
    click.option("--flip-y", is_flag=True, help="The labels count y from the other end."),
)
pixel_size = click.option(
    "--pixel-size",
    "pixel_size_angstrom",
    type=options.PositiveNumber(),
    help="In Å. Lets a model serve another magnification.",
)
