"""Tables of centres with named columns: plain CSV, CryoPPP's CSV and Topaz's text."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import InputError
from gpupick.formats.coordinates.delimited import delimited_rows
from gpupick.formats.coordinates.label_set import NO_SCORE, LabelSet, by_micrograph, picks_from
from gpupick.formats.images import MRC
from gpupick.formats.picks import Picks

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
TOPAZ_HEADER = "image_name\tx_coord\ty_coord\tscore\n"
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
        yield LabelSet(path, name, picks_from(values), MRC if is_cryoppp else ())


def topaz_rows(picks: Picks, image_name: str) -> str:
    if re.search(r'["\t\r\n]|^[\s#]', image_name):
        image_name = '"' + image_name.replace('"', '""') + '"'
    row = image_name.replace("%", "%%") + "\t%d\t%d\t%.9f\n"
    return row * len(picks) % tuple(np.column_stack((picks.xy, picks.score)).ravel().tolist())
