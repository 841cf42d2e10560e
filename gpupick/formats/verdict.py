"""What a micrograph is judged to show."""

from enum import StrEnum


class Verdict(StrEnum):
    GOOD = "good"
    EMPTY = "empty"
    CRYSTALLINE = "crystalline"
    CONTAMINATED = "contaminated"
    FILM = "film"
