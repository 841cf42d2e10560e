"""A message names arguments in Python, and options on the command line."""

import pytest

from gpupick.errors import as_options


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
