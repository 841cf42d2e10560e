"""The kinds of junk that the networks tell apart."""

from enum import IntEnum


class Junk(IntEnum):
    """The networks' outputs. One location may hold several kinds."""

    FILM = 0  # carbon or foil around a hole, with its edge
    THICK = 1  # film or a contaminant that is large and very dark
    CONTAMINANT = 2
    CRYSTALLINE = 3
    AGGREGATE = 4
    FILAMENT = 5
    CREASE = 6  # is not masked, as the particles on it can still be picked
    DEFECT = 7  # a bad row or column of the detector
