"""Tables of centres with named columns: plain CSV, CryoPPP's CSV and Topaz's text."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import InputError
from gpupick.formats.delimited import delimited_rows
from gpupick.formats.label_set import NO_SCORE, LabelSet, by_micrograph, picks_from
from gpupick.formats.mrc import MrcFile

HEADINGS = {
    "x": ("xcoord", "xcoordinate", "coordinatex", "rlncoordinatex", "centerx", "centrex"),
    "y": ("ycoord", "ycoordinate", "coordinatey", "rlncoordinatey", "centery", "centrey"),
    "score": ("confidence", "rlnautopickfigureofmerit"),
    "name": (
        *("imagename", "image", "micrograph", "micrographname", "rlnmicrographname"),
        *("filename", "file", "micrographsfilename"),
    ),
    "psi": ("anglepsi", "rlnanglepsi"),
}
CRYOPPP_HEADINGS = frozenset(("xcoordinate", "ycoordinate", "diameter"))
ALIASES = {heading: column for column, headings in HEADINGS.items() for heading in headings}


def read_labels(path: Path) -> Iterator[LabelSet]:
    is_cryoppp = False

    def pieces() -> Iterator[tuple[list[str] | None, list[NDArray[np.float64]]]]:
        nonlocal is_cryoppp
        for rows in delimited_rows(path, ALIASES, ("x", "y")):
            is_cryoppp = CRYOPPP_HEADINGS.issubset(rows.headings)
            angle_deg = -rows.numbers("psi", np.nan) % 360
            score = rows.numbers("score", NO_SCORE)
            names = rows.texts("name") if "name" in rows else None
            if names and "" in names:
                raise InputError(
                    f"{path}, line {rows.line_numbers[names.index('')]}: names no micrograph; "
                    "fill the name in, or remove the row"
                )
            yield names, [rows.coordinates("x"), rows.coordinates("y"), score, angle_deg]

    for name, values in by_micrograph(path, pieces()):
        # CryoPPP counts rows as its JPEGs do, and they show the MRC upside down.
        yield LabelSet(path, name, picks_from(values), MrcFile if is_cryoppp else None)
