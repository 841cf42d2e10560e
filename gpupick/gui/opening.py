"""What the command was given, and how that joins the work that its folder already holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpupick.errors import InputError, UsageError
from gpupick.facility.findings import listed_picks
from gpupick.facility.job import Machines
from gpupick.facility.mark_files import MarkList, are_lines, marks_of
from gpupick.facility.own_model import OwnModel
from gpupick.facility.sampling import evenly
from gpupick.facility.settings import Changes, Settings, fingerprint, set_pending
from gpupick.formats import Micrograph
from gpupick.formats.store import Store
from gpupick.gui.learning import first_model, start_from
from gpupick.gui.marking import KINDS, MISTAKES, PARTICLES, Marking
from gpupick.length import Length
from gpupick.particles.model import Model
from gpupick.particles.training.dataset import ENOUGH_MICROGRAPHS
from gpupick.particles.training.labels import picks_for
from gpupick.particles.training.options import TrainingOptions

Labels = dict[int, MarkList]


@dataclass(frozen=True)
class Setup:
    """`inputs` are the words that named the micrographs, for the `pick` command that is shown.

    `training` holds the arguments of `train` that are no settings. Training waits for the first
    picture to be sent, but no longer than `head_start_s`.
    """

    inputs: Sequence[str]
    micrographs: list[Micrograph]
    out: Path
    changes: Changes = field(default_factory=dict)
    training: Changes = field(default_factory=dict)
    labels: Path | None = None
    negatives: Path | None = None
    machines: Machines = field(default_factory=Machines)
    head_start_s: float = 2.0


def take_arguments(setup: Setup, store: Store, marking: Marking) -> tuple[bool, Labels]:
    """Apply the arguments that are new. One that is repeated must not undo changes in the GUI.

    Return whether the work is on filaments, and labels for a first model if there is none.
    """
    known, own, kept = (
        dict(store.read_state().gui.get("given", {})),
        OwnModel(store),
        Settings.kept_in(store),
    )

    def is_new(name: str, value: object) -> bool:
        before, known[name] = known.get(name), fingerprint(value)
        return before != known[name]

    changes = dict(setup.changes)
    given = changes.pop("model", None)
    has_kept_model = kept.model and Path(kept.model).exists()
    start = None
    if own.data and "learned_from" not in (own.note or {}):  # `pick` or `train` has left it
        start = Model.load(own.path)
    for name, path in (("kept model", has_kept_model and kept.model), ("model", given)):
        if path and not own.is_at(path) and is_new(name, model := Model.load(path)):
            start = model
    first = start or first_model(store)
    stored = {} if first or own.data else _stored_picks(setup, store)
    of_filaments = _traces_filaments(setup, store, marking, first, stored)
    labels = {kind: _read(setup, kind, of_filaments) for kind in KINDS}

    sizes = [name for name in ("diameter", "filament_width") if name in changes]
    size = next(filter(None, map(changes.pop, sizes)), None)
    if not (size and is_new("diameter", size._asdict())):
        is_needed = (stored or of_filaments) and not any(Settings.pending_in(store).size)
        size = _size_of(first, store) if is_needed else None
    changes |= {"filament_width" if of_filaments else "diameter": size} if size else {}
    if start:
        start_from(store, start)
    set_pending(store, changes)
    has_new_labels = _add_new(labels, setup.micrographs, store, marking)
    with store.editing_state() as state:
        state.gui |= {"given": known, "traces_filaments": of_filaments}
        if has_new_labels or (given and start):
            state.gui["shows_stored_picks"] = False
    return of_filaments, labels[PARTICLES] or stored


def _add_new(
    labels: dict[str, Labels], micrographs: Sequence[Micrograph], store: Store, marking: Marking
) -> bool:
    """Take each micrograph's labels once, whatever else is listed. They overrule no mark."""
    taken = set(store.read_state().gui.get("labels", ()))
    n_before = len(taken)
    for kind in (MISTAKES, PARTICLES):  # a place that is given as both is a mistake
        new = {}
        for number, marks in labels[kind].items():
            if (key := fingerprint(kind, micrographs[number].path.name, marks)) not in taken:
                marked = {mark for any_kind in KINDS for mark in marking.of(any_kind, number)}
                new[number] = tuple(mark for mark in marks if mark not in marked)
                taken.add(key)
        marking.add_all({kind: new})
        with store.editing_state() as state:
            state.gui["labels"] = sorted(taken)
    marking.forget_history()  # or an undo too many would drop every label, for good
    return len(taken) > n_before


def _traces_filaments(
    setup: Setup, store: Store, marking: Marking, first: Model | None, stored: Labels
) -> bool:
    """The call, the model and the folder's work must agree on it, where they say."""
    state = store.read_state()
    held = [marks for kind in KINDS for marks in marking.all_of(kind).values()]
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
    """Return a sample of the folder's picks. They stand for a model that it does not have."""
    entries = {entry.name: entry for entry in store.listed() if entry.n_picks}
    picked = [i for i, micrograph in enumerate(setup.micrographs) if micrograph.name in entries]
    return {
        number: marks_of(listed_picks(store, entries[setup.micrographs[number].name]))
        for number in evenly(picked, ENOUGH_MICROGRAPHS)
    }


def _size_of(first: Model | None, store: Store) -> Length | None:
    if first:
        angstrom, px = first.diameter_angstrom, first.diameter_px
    elif listed := store.listed():
        scan = listed[0].scan
        angstrom, px = scan.diameter_px * (scan.pixel_size_angstrom or 0), scan.diameter_px
    else:
        return None
    return Length(round(angstrom, 3)) if angstrom else Length(px=round(px, 3))
