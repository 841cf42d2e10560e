"""The bodies of the page's requests, checked and turned into the workbench's arguments."""

import math
from typing import Any

from gpupick.errors import UsageError
from gpupick.facility.mark_files import Mark
from gpupick.formats.reading import MAX_IMAGE_SIDE_PX
from gpupick.gui.marking import KINDS, ByKind
from gpupick.gui.painting import Stroke
from gpupick.gui.workbench import LEAST_THRESHOLD
from gpupick.length import Length


def marks_by_kind(value: Any) -> ByKind:
    if not isinstance(value, dict) or not set(value) <= set(KINDS):
        raise UsageError(f"marks must be given as {' and '.join(KINDS)}")
    return {kind: tuple(map(_mark, _items(marks))) for kind, marks in value.items()}


def stroke(body: dict[str, Any]) -> Stroke:
    radius_px = number(body.get("radius"), 0.5, MAX_IMAGE_SIDE_PX)
    return Stroke(_mark(body.get("points")), radius_px, bool(body.get("erases")))


def threshold(body: dict[str, Any]) -> float | None:
    return None if body.get("threshold") is None else number(body["threshold"], LEAST_THRESHOLD, 1)


def diameter(body: dict[str, Any]) -> Length | None:
    given = {unit: number(body[unit], 1, 1e5) for unit in ("angstrom", "px") if unit in body}
    return Length(**given) if given else None


def class_numbers(value: Any) -> set[int]:
    return {round(number(item, 1, math.inf)) for item in _items(value)}


def number(value: Any, least: float, most: float) -> float:
    if not isinstance(value, int | float) or not (least <= value <= most and value < math.inf):
        raise UsageError(f"{value!r} must be a number from {least:g} to {most:g}")
    return float(value)


def _mark(value: Any) -> Mark:
    points = [_items(point) for point in _items(value)]
    if {len(point) for point in points} != {2}:
        raise UsageError("a mark must be one or more points of x and y")
    return tuple((_coordinate(x), _coordinate(y)) for x, y in points)


def _coordinate(value: Any) -> int:
    return round(number(value, -MAX_IMAGE_SIDE_PX, 2 * MAX_IMAGE_SIDE_PX))  # a brush may overhang


def _items(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise UsageError(f"{value!r} must be a list")
    return value
