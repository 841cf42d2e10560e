"""Topaz's table of centres. It is read like any other table with a header, by `csv_table`."""

import re

import numpy as np

from gpupick.formats.picks import Picks

HEADER = "image_name\tx_coord\ty_coord\tscore\n"


def rows_text(picks: Picks, image_name: str) -> str:
    if re.search(r'["\t\r\n]|^[\s#]', image_name):
        image_name = '"' + image_name.replace('"', '""') + '"'
    row = image_name.replace("%", "%%") + "\t%d\t%d\t%.9f\n"
    return row * len(picks) % tuple(np.column_stack((picks.xy, picks.score)).ravel().tolist())
