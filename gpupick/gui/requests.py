"""The bodies of the browser's requests, checked and turned into the workbench's arguments."""

import math
import re
from typing import Any

from gpupick.errors import UsageError
from gpupick.facility.mark_files import KEPT, MISTAKES, PARTICLES, REJECTED, SPECIES, Mark
from gpupick.formats.reading import MAX_IMAGE_SIDE_PX
from gpupick.gui.acts import Acts
from gpupick.gui.history import Edits
from gpupick.gui.marking import ByKind
from gpupick.gui.painting import Stroke
from gpupick.gui.viewing import Json
from gpupick.length import Length

_SPECIES_NAME = r"\w[\w.+-]{0,39}"
_KIND = re.compile(f"{PARTICLES}|{MISTAKES}|{KEPT}|{REJECTED}|{SPECIES}/{_SPECIES_NAME}")


def edits(acts: Acts, body: Json) -> Edits:
    """Return what an act does, by its "type"."""
    match body.get("type"):
        case "mark" | "paint" | "erase" | "clear":
            return _on_micrograph(acts, body)
        case "threshold":
            return acts.threshold(_optional(body, 0, 1))
        case "pixelSize":
            return acts.pixel_size(whole(body.get("number")), _optional(body, 0.01, 1e4))
        case "diameter":
            return acts.diameter(whole(body.get("number")), _length(body.get("value")))
        case "species":
            if not re.fullmatch(_SPECIES_NAME, name := text(body.get("name"))):
                raise UsageError("a species' name is one word of letters, digits and . + - _")
            return acts.add_species(name)
        case "curate":
            is_accepted = None if body.get("accept") is None else bool(body["accept"])
            return acts.curate(list(map(whole, _items(body.get("numbers")))), is_accepted)
    raise UsageError(f"{body.get('type')!r} is no act")


def _on_micrograph(acts: Acts, body: Json) -> Edits:
    acts.require_image(number := whole(body.get("number")), text(body.get("content")))
    if body["type"] == "mark":
        return acts.mark(number, *(_marks_by_kind(body.get(key, {})) for key in ("add", "remove")))
    if body["type"] == "clear":
        return acts.clear(number, _stroke(body) if "points" in body else None)
    return (acts.paint if body["type"] == "paint" else acts.erase)(number, _stroke(body))


def class_choices(value: Any) -> dict[str, str | None]:
    if not isinstance(value, dict) or any(c not in (KEPT, REJECTED, None) for c in value.values()):
        raise UsageError(f"a class is {KEPT}, {REJECTED} or neither")
    return value


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise UsageError(f"{value!r} must be text")
    return value


def whole(value: Any) -> int:
    return round(number(value, 0, math.inf))


def _marks_by_kind(value: Any) -> ByKind:
    if not isinstance(value, dict) or not all(map(_KIND.fullmatch, value)):
        raise UsageError(f"marks must be given by their kind, such as {PARTICLES}")
    return {kind: tuple(map(_mark, _items(marks))) for kind, marks in value.items()}


def _stroke(body: Json) -> Stroke:
    return Stroke(_mark(body.get("points")), number(body.get("radius"), 0.5, MAX_IMAGE_SIDE_PX))


def _optional(body: Json, least: float, most: float) -> float | None:
    return None if body.get("value") is None else number(body["value"], least, most)


def _length(value: Any) -> Length | None:
    if value is None:
        return None
    if not isinstance(value, dict) or list(value) not in (["angstrom"], ["px"]):
        raise UsageError("a length is given in angstrom or in px")
    return Length(**{unit: number(size, 0.01, 1e5) for unit, size in value.items()})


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
