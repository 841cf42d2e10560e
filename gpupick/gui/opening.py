"""Merges the command's arguments with the work already in its output folder."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from gpupick.errors import InputError, UsageError
from gpupick.facility.findings import listed_picks
from gpupick.facility.job import ComputeOptions
from gpupick.facility.mark_files import MISTAKES, PARTICLES, are_lines, marks_of
from gpupick.facility.own_model import OwnModel
from gpupick.facility.sampling import evenly_spaced
from gpupick.facility.settings import Changes, Settings, fingerprint, set_pending
from gpupick.formats import Micrograph, find_micrographs
from gpupick.formats.folders import absolute
from gpupick.formats.store import Store
from gpupick.gui.first_model import Labels, StartingPoint
from gpupick.gui.marking import Marking
from gpupick.imaging.mask_files import PAINTED, UNMASKED, MaskFiles
from gpupick.length import Length
from gpupick.particles.model import Model
from gpupick.particles.training.dataset import ENOUGH_MICROGRAPHS
from gpupick.particles.training.labels import picks_for
from gpupick.particles.training.options import TrainingOptions

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Setup:
    """The command's arguments. `inputs` and `include` are searched again for new micrographs.

    `training` holds the arguments of `train` that are not folder settings. Training waits until
    the first picture is sent, for at most `head_start_s`.
    """

    inputs: Sequence[str]
    micrographs: list[Micrograph]
    out: Path
    changes: Changes = field(default_factory=dict)
    training: Changes = field(default_factory=dict)
    labels: Path | None = None
    negatives: Path | None = None
    compute: ComputeOptions = field(default_factory=ComputeOptions)
    head_start_s: float = 2.0
    include: Sequence[str] = ()

    def search(self, masks: Sequence[str]) -> list[Micrograph]:
        found = find_micrographs(
            self.inputs,
            self.include,
            exclude_dirs=own_images(self.out),
            allow_empty=True,
            growing=True,
        ).micrographs
        return MaskFiles(masks).micrographs_among(found) if masks else found


class Start(NamedTuple):
    """`labels` train the first model if there is none."""

    traces_filaments: bool
    labels: Labels
    are_stored_picks: bool


def own_images(out: Path) -> list[Path]:
    return [out / PAINTED, out / UNMASKED]


def given_masks(settings: Settings, out: Path) -> list[str]:
    return [path for path in settings.mask if path != absolute(out / PAINTED)]


def without_masks(setup: Setup, store: Store) -> Setup:
    """Remove mask files from the micrographs. Drop saved masks that are gone, with a warning."""
    kept = Settings.pending_in(store).mask
    for path in (path for path in kept if not Path(path).exists()):
        _log.warning("%s: masked the last picking, but is gone; give --mask if it moved", path)
    masks = setup.changes.get("mask") or tuple(path for path in kept if Path(path).exists())
    listed = setup.micrographs
    if given := given_masks(Settings(mask=masks), setup.out):
        listed = MaskFiles(given).micrographs_among(listed)
        MaskFiles(given).warn_if_none_fits(listed)
    return replace(setup, micrographs=listed, changes={**setup.changes, "mask": masks})


def take_arguments(setup: Setup, store: Store, marking: Marking) -> Start:
    """Apply only new arguments, so that repeating a command does not undo changes in the GUI."""
    known, own = dict(store.read_state().gui.get("given", {})), OwnModel(store)

    def is_new(name: str, value: object) -> bool:
        before, known[name] = known.get(name), fingerprint(value)
        return before != known[name]

    changes, start = dict(setup.changes), StartingPoint(store)
    path = changes.pop("model", None)
    given = Model.load(path) if path and not own.is_at(path) else None
    given = given if given and is_new("model", given) else None
    first = given or start.folders_model() or start.model()
    stored = {} if first or own.data else _stored_picks(setup, store)
    of_filaments = _traces_filaments(setup, store, marking, first, stored)
    labels = {kind: _read(setup, kind, of_filaments) for kind in (PARTICLES, MISTAKES)}

    sizes = [name for name in ("diameter", "filament_width") if name in changes]
    size = next(filter(None, map(changes.pop, sizes)), None)
    if not (size and is_new("diameter", size._asdict())):
        size = _size_of(store) if stored and not any(Settings.pending_in(store).size) else None
    changes |= {"filament_width" if of_filaments else "diameter": size} if size else {}
    if "pixel_size" in changes and not is_new("pixel size", changes["pixel_size"]):
        del changes["pixel_size"]
    start.follow_folder()
    if given:
        start.replace(given)
    set_pending(store, changes)
    _add_new(labels, setup.micrographs, store, marking)
    with store.editing_state() as state:
        state.gui |= {"given": known, "traces_filaments": of_filaments}
    return Start(of_filaments, labels[PARTICLES] or stored, bool(stored and not labels[PARTICLES]))


def _add_new(
    labels: dict[str, Labels], micrographs: Sequence[Micrograph], store: Store, marking: Marking
) -> None:
    """Import each micrograph's labels only once. Existing marks take precedence."""
    taken = set(store.read_state().gui.get("labels", ()))
    for kind in (MISTAKES, PARTICLES):  # a place that is given as both is a mistake
        for number, marks in labels[kind].items():
            if (key := fingerprint(kind, micrographs[number].path.name, marks)) not in taken:
                work = marking.read(number)
                marked = {mark for own in work.marks.values() for mark in own}
                new = tuple(mark for mark in marks if mark not in marked)
                marking.write(number, work.edited({kind: new}, {}))
                taken.add(key)
        with store.editing_state() as state:
            state.gui["labels"] = sorted(taken)


def _traces_filaments(
    setup: Setup, store: Store, marking: Marking, first: Model | None, stored: Labels
) -> bool:
    """Return whether to pick filaments. The arguments, the model and the folder must agree."""
    state = store.read_state()
    held = [marks for own in marking.marks.values() for marks in own.values()]
    says = {state.traces_filaments, *map(are_lines, (*held, *stored.values()))}
    says |= {first.traces_filaments} if first else set()
    says |= {True} if setup.changes.get("filament_width") else set()
    if len(says := says - {None}) > 1:
        raise UsageError(
            f"{setup.out}: the call, its model and the work in this folder mix particles and "
            "filaments; give each its own folder and model"
        )
    return bool(says.pop()) if says else state.gui.get("traces_filaments", False)


def _read(setup: Setup, kind: str, of_filaments: bool) -> Labels:
    if (path := setup.labels if kind == PARTICLES else setup.negatives) is None:
        return {}
    options = TrainingOptions(
        pixel_size_angstrom=setup.changes.get("pixel_size"),
        filament_width_px=1 if of_filaments else None,  # only the kind of labels matters here
        **setup.training,
    )
    read = picks_for(path, setup.micrographs, options, negatives=kind == MISTAKES)
    if not read:
        raise InputError(f"{path}: holds nothing that belongs to these micrographs")
    return {number: marks_of(picks) for number, picks in read.items()}


def _stored_picks(setup: Setup, store: Store) -> Labels:
    """Return a sample of the folder's picks. They are used when its model is missing."""
    entries = {entry.name: entry for entry in store.listed() if entry.n_picks}
    picked = [i for i, micrograph in enumerate(setup.micrographs) if micrograph.name in entries]
    return {
        number: marks_of(listed_picks(store, entries[setup.micrographs[number].name]))
        for number in evenly_spaced(picked, ENOUGH_MICROGRAPHS)
    }


def size_of(model: Model) -> Length:
    return _rounded(model.diameter_angstrom, model.diameter_px)


def _size_of(store: Store) -> Length:
    scan = store.listed()[0].scan
    return _rounded(scan.diameter_px * (scan.pixel_size_angstrom or 0), scan.diameter_px)


def _rounded(angstrom: float | None, px: float) -> Length:
    return Length(round(angstrom, 3)) if angstrom else Length(px=round(px, 3))
