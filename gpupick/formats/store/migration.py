"""Reads a folder of format 1 or 2 as one of today's. Nothing else knows those formats."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from zipfile import BadZipFile

import numpy as np

from gpupick.formats.coordinates.writing import SUFFIXES
from gpupick.formats.folders import files_under
from gpupick.formats.micrograph import FROM_CALL
from gpupick.formats.output import OutputFolder, read_if_there
from gpupick.formats.store.entries import Entry, Scan
from gpupick.formats.verdict import Verdict

_SIGNS = ("rows.jsonl", "gui.json", "training.json", "peaks")
_SIZES = ("diameter", "filament_width")
_UNKNOWN_MODEL = ".gpupick/models/unknown"  # those formats kept no copy of a --model
_UNKNOWN_MASK = ".gpupick/mask_of_an_earlier_release"
_KEY_WITH_MARKS = re.compile(r".* [0-9a-f]{24}")


def is_needed(folder: OutputFolder) -> bool:
    return any((folder.state / name).exists() for name in _SIGNS)


def record(name: str, old: dict[str, Any]) -> list[Any]:
    """Return the values of a record's line. Its keys match none of today's, so a rerun scans."""
    found, segmenting = old["scan"], old.get("segmenting")
    origin = re.search(r"from (.*);", found["scale_text"])
    scan = Scan(**{field: found[field] for field in Scan._fields if field in found})
    if scan.remark.startswith("judged empty"):
        scan = scan._replace(verdict=Verdict.EMPTY)
    suffix = next((suffix for suffix in SUFFIXES.values() if suffix in old["files"]), "")
    entry = Entry(
        name, old.get("listed_name", ""), old["location"], old["stamp"], (),
        scan._replace(pixel_size_from=origin[1] if origin else ""), suffix, suffix,
        old["n_picks"], old["threshold"], old["scores"] or (),
    )  # fmt: skip
    fields = ("threshold", "border_diameters", "min_distance_diameters")
    selection = {field: old[field] for field in fields} | {"segmenting": segmenting or ()}
    keys, files = (old["scan_key"], old["picks_key"]), (old["files"], old["replaced"])
    return [old["peak_bytes"], entry, *keys, selection, bool(segmenting), *files]


def entries(folder: OutputFolder) -> list[Entry]:
    """A record without a row only holds its name."""
    contrast, scanned = folder.read_json("contrast", None) or _contrast_of_model(folder), {}
    keys_with_masks = {}
    for name, old in _records(folder):
        scanned[name] = Entry.of_json(record(name, old)[1])
        if " [" in old["scan_key"]:
            keys_with_masks[name] = old["scan_key"].split()[0]
    # Only the last call's masks were noted.
    call = folder.read_json("last_call", None)
    masks = call and len({*keys_with_masks.values()}) == 1 and _of_call(call)["mask"]
    for name, entry in scanned.items():
        size = entry.scan.pixel_size_angstrom if entry.scan.pixel_size_from == FROM_CALL else None
        mask = (masks or [_path(_UNKNOWN_MASK)]) if name in keys_with_masks else []
        scanned[name] = entry._replace(own_settings={"pixel_size": size, "mask": mask})
    found = {name: entry.withdrawn() for name, entry in scanned.items()}
    for name, listed_name, location, modified_s, suffix, *rest in _rows(folder):
        added: list[Any] = ["", False]  # by format 2
        error, content, is_absent = (rest[6:] + added)[:3]
        entry = scanned.get(name, Entry(name, "", "", (0, round(1e9 * (modified_s or 0)), 0)))
        scan = entry.scan._replace(content=content, contrast=contrast, packed_mask="")
        entry = entry._replace(listed_name=listed_name, location=location, scan=scan)
        found[name] = (entry if suffix else entry.withdrawn())._replace(
            suffix=suffix,
            relion_suffix=suffix,
            n_picks=rest[0] or 0,
            error="" if is_absent else error,
            is_deleted=bool(is_absent),
        )
    return list(found.values())


def state(folder: OutputFolder) -> dict[str, Any]:
    """Return the fields of a `State`."""
    gui, listed = folder.read_json("gui", {}), [one for one in entries(folder) if one.suffix]
    call = folder.read_json("last_call", None)
    settings = _of_call(call) if call else _of_record(folder, listed[0]) if listed else {}
    trained_with = folder.read_json("training_options", {})
    sizes = {name: _length(trained_with, name) for name in _SIZES}
    settings = {
        **({} if any(map(settings.get, _SIZES)) else sizes),
        **{name: trained_with.get(name) for name in ("contrast", "seed")},
        **{name: value for name, value in settings.items() if value is not None},
    }
    if any(_KEY_WITH_MARKS.fullmatch(old["scan_key"]) for _, old in _records(folder)):
        settings["marks"] = _path(".")
    retrain_at = folder.read_json("retrain_at", 0)
    models = {d: {"retrain_at": retrain_at} for d in folder.read_json("written/model.npz", []) if d}
    from_gui = {"is_taught": True, "learned_from": gui.pop("learned_from", None)}
    models |= dict.fromkeys(gui.pop("model_digests", ()), from_gui)
    if listed and not (models or (folder.state / "training.json").exists()):
        settings["model"] = _path(_UNKNOWN_MODEL)
    contrast = folder.read_json("contrast", None)
    if contrast and contrast != (_contrast_of_model(folder) or "dark"):
        settings["contrast"] = contrast
    of_filaments = call["traces_filaments"] if call else gui.get("traces_filaments", False)
    pending = {"threshold": gui.pop("threshold")} if "threshold" in gui else {}
    if size := gui.pop("diameter", None):
        pending[_SIZES[of_filaments]] = [size["angstrom"], size["px"]]
    return {
        "settings": {name: value for name, value in settings.items() if value is not None},
        "pending": pending,
        "traces_filaments": of_filaments if listed else None,
        "models": models,
        "gui": gui | {"labels": folder.read_json("gui_labels", [])},
    }


def _of_call(call: dict[str, Any]) -> dict[str, Any]:
    scan, mask = call["scan"], call["scan"]["mask"] or []
    return {
        _SIZES[call["traces_filaments"]]: _length(scan, "diameter"),
        "pixel_size": scan["pixel_size_angstrom"],
        "stride": scan["stride"],
        "exclude": _path(".gpupick/excluded_model.npz") if call["excludes"] else None,
        "mask": list(map(_path, [mask] if isinstance(mask, str) else mask)),
        "auto_mask": scan["auto_mask"],
        "format": call["file_format"],
        "overlay": call["overlay"],
        **{
            name: [value["angstrom"], value["px"]] if isinstance(value, dict) else value
            for name, value in call["selection"].items()
        },
    }


def _of_record(folder: OutputFolder, entry: Entry) -> dict[str, Any]:
    """Format 1 noted no call, but a record tells most of it."""
    old = next((old for name, old in _records(folder) if name == entry.name), None)
    if not old:
        return {}
    size_px, size_angstrom = entry.scan.diameter_px, entry.scan.pixel_size_angstrom
    lengths = {name: old[f"{name}_diameters"] * size_px for name in ("border", "min_distance")}
    return {
        "diameter": [round(size_px * size_angstrom, 3), None] if size_angstrom else [None, size_px],
        "pixel_size": size_angstrom if entry.scan.pixel_size_from == FROM_CALL else None,
        "threshold": old["threshold"] if old["threshold"] == round(old["threshold"], 6) else None,
        "format": next(name for name, suffix in SUFFIXES.items() if suffix == entry.suffix),
        "overlay": "_overlay.jpg" in old["files"],
        **{name: [None, round(px, 3)] for name, px in lengths.items() if px},
    }


def _contrast_of_model(folder: OutputFolder) -> str | None:
    with (
        suppress(OSError, ValueError, KeyError, BadZipFile),
        np.load(folder.path / "model.npz") as file,
    ):
        return json.loads(str(file["header"]))["settings"]["contrast"]
    return None


def _length(options: dict[str, Any], name: str) -> list[float | None] | None:
    length = [options.get(f"{name}_angstrom"), options.get(f"{name}_px")]
    return length if any(length) else None


def _path(absolute_or_inside: str) -> list[str]:
    """Return it as `Store.portable` would."""
    return [absolute_or_inside] * 2


def _rows(folder: OutputFolder) -> Iterator[list[Any]]:
    for line in (read_if_there(folder.state / "rows.jsonl") or b"").splitlines():
        with suppress(ValueError):  # lost in a power cut
            yield json.loads(line)


def _records(folder: OutputFolder) -> Iterator[tuple[str, dict[str, Any]]]:
    peaks = f"{folder.state}/peaks"
    for path in files_under(peaks) if os.path.isdir(peaks) else ():
        with suppress(OSError, ValueError), open(path, "rb") as file:
            if isinstance(old := json.loads(file.readline()), dict):
                yield path.removeprefix(f"{peaks}/").removesuffix(".peaks"), old
