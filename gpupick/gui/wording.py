"""Rewrites messages for the GUI, so they name its input boxes instead of command-line options."""

import re

from gpupick.errors import as_options

_BOXES = {
    "diameter": "the Diameter box",
    "filament-width": "the Width box",
    "pixel-size": "the Pixel size box",
    "threshold": "the Threshold box",
}
_OPTION = re.compile(rf"(give )?--({'|'.join(_BOXES)})\b(?: (\d[\d.]*(?:A|px)?)\b)?")


def for_gui(message: object) -> str:
    def box(option: re.Match[str]) -> str:
        verb, name, value = option.groups()
        if value:
            return f"{verb or ''}{value.replace('A', ' Å').replace('px', ' px')} in {_BOXES[name]}"
        return f"fill in {_BOXES[name]}" if verb else _BOXES[name]

    return _OPTION.sub(box, as_options(str(message)))
