"""Prints tables of numbers as the % operator does, but compiled.

The operator would hold the interpreter lock for a millisecond on a crowded micrograph.
"""

import functools
import math
import re

import numpy as np
from numpy.typing import NDArray

from gpupick.compiling import compiled

_FIELD = re.compile(rb"%(?:%|d|\.([1-9])f)")
_LARGEST = 2.0**32  # up to here, scaling by a power of ten errs by less than _TIE
_TIE = 1e-6
_FIELD_BYTES = 12  # ten digits, a sign and a point
_MINUS, _POINT, _ZERO = b"-.0"


def table_text(row: str, values: NDArray[np.float64]) -> str:
    """Return the format `row`, of %d and %.9f or the like, for each row of (n, k) values.

    Return "" if a value is too large, not finite or all but a tie.
    """
    return str(_printed(values, *_parsed(row)), errors="surrogatepass")


@functools.lru_cache(16)
def _parsed(row: str) -> tuple[NDArray[np.uint8], NDArray[np.int64], NDArray[np.int64]]:
    """Return the bytes around the fields, where each field goes among them, and its decimals."""
    rest, plain, places, decimals = row.encode(errors="surrogatepass"), b"", [], []
    while field := _FIELD.search(rest):
        plain, rest = plain + rest[: field.start()], rest[field.end() :]
        if field[0] == b"%%":
            plain += b"%"
        else:
            places.append(len(plain))
            decimals.append(int(field[1] or 0))
    return np.array(list(plain + rest), np.uint8), np.array(places), np.array(decimals)


@compiled
def _printed(
    values: NDArray[np.float64],
    plain: NDArray[np.uint8],
    places: NDArray[np.int64],
    decimals: NDArray[np.int64],
) -> NDArray[np.uint8]:
    out, end = np.empty(len(values) * (len(plain) + _FIELD_BYTES * len(places)), np.uint8), 0
    if values.shape[1] != len(places):
        return out[:0]
    for row in range(len(values)):
        column = 0
        for place in range(len(plain) + 1):
            while column < len(places) and places[column] == place:
                value, n_decimals = values[row, column], decimals[column]
                scaled = abs(value) * 10**n_decimals
                if not scaled < _LARGEST or (n_decimals and abs(scaled - int(scaled) - 0.5) < _TIE):
                    return out[:0]
                number = int(scaled + 0.5 if n_decimals else scaled)
                if math.copysign(1.0, value) < 0 and (n_decimals or number):
                    out[end], end = _MINUS, end + 1
                n_digits, bound = n_decimals + 1, 10 ** (n_decimals + 1)
                while number >= bound:
                    n_digits, bound = n_digits + 1, bound * 10
                end += n_digits + (n_decimals > 0)
                for digit in range(n_digits):
                    out[end - 1 - digit - (0 < n_decimals <= digit)] = _ZERO + number % 10
                    number //= 10
                if n_decimals:
                    out[end - 1 - n_decimals] = _POINT
                column += 1
            if place < len(plain):
                out[end], end = plain[place], end + 1
    return out[:end]
