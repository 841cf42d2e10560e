"""What the command was given, and how that joins the work that its folder already holds."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpupick.errors import InputError, UsageError
from gpupick.facility.findings import evenly
from gpupick.facility.last_call import Call, last_call
from gpupick.facility.mark_files import MarkList, are_lines, marks_of
from gpupick.facility.records import Records, Scan
from gpupick.facility.settings import Distance, Machines, ScanSettings, fingerprint
from gpupick.formats import Micrograph
from gpupick.formats.folders import absolute
from gpupick.gui import painting
from gpupick.gui.folder import WorkFolder
from gpupick.gui.marking import KINDS, MISTAKES, PARTICLES, Marking
from gpupick.imaging.mask_files import MaskFiles, as_text, each_of
from gpupick.particles.model import Model
from gpupick.particles.training.dataset import ENOUGH_MICROGRAPHS
from gpupick.particles.training.labels import picks_for
from gpupick.particles.training.options import TrainingOptions

_TAKEN_LABELS = "gui_labels"

_Stored = dict[int, tuple[Scan, MarkList]]

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Setup:
    """`inputs` are the words that named the micrographs, for the `pick` command that is shown.

    Training waits for the first picture to be sent, but no longer than `head_start_s`.
    """

    inputs: Sequence[str]
    micrographs: list[Micrograph]
    out: Path
    options: TrainingOptions = field(default_factory=TrainingOptions)
    model: Path | None = None
    labels: Path | None = None
    negatives: Path | None = None
    machines: Machines = field(default_factory=Machines)
    head_start_s: float = 2.0


def earlier_call(folder: WorkFolder) -> Call:
    """Return how the folder was last picked, but for the page's own masks and any that are gone."""
    call, masks = last_call(folder.output) or Call(), []
    for path in each_of(call.scan.mask):
        if not Path(path).exists():
            _log.warning("%s: masked the last picking, but is gone; give --mask if it moved", path)
        elif Path(path).resolve() != (folder.path / painting.FOLDER).resolve():
            masks.append(path)
    return replace(call, scan=replace(call.scan, mask=as_text(masks)))


def completed(setup: Setup, earlier: ScanSettings) -> Setup:
    """Fill in what training shares with the earlier call. Masks are no micrographs."""
    given = setup.options
    masks = as_text([absolute(path) for path in each_of(given.mask or earlier.mask)])
    options = replace(
        given,
        pixel_size_angstrom=given.pixel_size_angstrom or earlier.pixel_size_angstrom,
        mask=masks,
        auto_mask=given.auto_mask and earlier.auto_mask,
    )
    listed = setup.micrographs
    if masks:
        files = MaskFiles(masks)
        listed = files.micrographs_among(listed)
        files.warn_if_none_fits(listed)
    return replace(setup, micrographs=listed, options=options)


def take_up(
    setup: Setup, folder: WorkFolder, marking: Marking, earlier: Call
) -> dict[int, MarkList]:
    """Apply the arguments that are new. One that is repeated must not undo changes in the page.

    Return labels for a first model, if there is none: those given, or the folder's picks.
    """
    options, known = setup.options, dict(folder.notes.get("given", {}))

    def is_new(name: str, value: object) -> bool:
        before, known[name] = known.get(name), fingerprint(value)
        return before != known[name]

    folder.adopt_others_model()
    model = Model.load(setup.model) if setup.model else None
    is_work_so_far = setup.model and absolute(setup.model) == absolute(folder.model_path)
    new_model = model if model and not is_work_so_far and is_new("model", model) else None
    start = new_model or folder.first_model()
    stored = {} if start or "model_digests" in folder.notes else _stored(setup, folder)
    of_filaments = _traces_filaments(setup, folder, marking, start, stored)
    labels = {kind: _read(setup, kind, of_filaments) for kind in KINDS}

    if new_model:
        folder.start_from(new_model)
        folder.note(shows_stored_picks=False)
    if "given" not in folder.notes and earlier.traces_filaments == of_filaments:
        size = Distance(earlier.scan.diameter_angstrom, earlier.scan.diameter_px)
        diameter = vars(size) if size.angstrom or size.px else None
        folder.note(threshold=earlier.selection.threshold, diameter=diameter)
    size = Distance(options.diameter_angstrom, options.diameter_px)
    if (size.angstrom or size.px) and is_new("diameter", size):
        folder.note(diameter=vars(size))
    elif not folder.notes.get("diameter") and (stored or of_filaments):
        folder.note(diameter=vars(_size_of(start, stored)))
    _add_new(labels, setup.micrographs, folder, marking)
    folder.note(given=known, traces_filaments=of_filaments)
    return labels[PARTICLES] or {number: marks for number, (_, marks) in stored.items()}


def _add_new(
    labels: dict[str, dict[int, MarkList]],
    micrographs: Sequence[Micrograph],
    folder: WorkFolder,
    marking: Marking,
) -> None:
    """Take each micrograph's labels once, whatever else is listed. They overrule no mark."""
    taken = set(folder.output.read_json(_TAKEN_LABELS, []))
    for kind in (MISTAKES, PARTICLES):  # a place that is given as both is a mistake
        new = {}
        for number, marks in labels[kind].items():
            if (key := fingerprint(kind, micrographs[number].path.name, marks)) not in taken:
                marked = {mark for any_kind in KINDS for mark in marking.of(any_kind, number)}
                new[key, number] = tuple(mark for mark in marks if mark not in marked)
        if new:
            marking.add_all({kind: {number: marks for (_, number), marks in new.items()}})
            taken |= {key for key, _ in new}
            folder.output.write_json(_TAKEN_LABELS, sorted(taken))
            folder.note(shows_stored_picks=False)
    marking.forget_history()  # or an undo too many would drop every label, for good


def _traces_filaments(
    setup: Setup, folder: WorkFolder, marking: Marking, start: Model | None, stored: _Stored
) -> bool:
    """The call, the model and the folder's work must agree on it, where they say."""
    held = [marks for kind in KINDS for marks in marking.all_of(kind).values()]
    says = {are_lines(marks) for marks in (*held, *(marks for _, marks in stored.values()))}
    says |= {start.traces_filaments} if start else set()
    says |= {True} if setup.options.traces_filaments else set()
    if len(says) > 1:
        raise UsageError(
            f"{setup.out}: the call, its model and the work in this folder mix particles and "
            "filaments; give each its own folder and model"
        )
    return says.pop() if says else folder.notes.get("traces_filaments", False)


def _read(setup: Setup, kind: str, of_filaments: bool) -> dict[int, MarkList]:
    if (path := setup.labels if kind == PARTICLES else setup.negatives) is None:
        return {}
    options = setup.options
    if of_filaments and not options.traces_filaments:  # only the kind of labels matters here
        options = replace(options, diameter_angstrom=None, diameter_px=None, filament_width_px=1)
    read = picks_for(path, setup.micrographs, options, negatives=kind == MISTAKES)
    if not read:
        raise InputError(f"{path}: holds nothing that belongs to these micrographs")
    return {number: marks_of(picks) for number, picks in read.items()}


def _stored(setup: Setup, folder: WorkFolder) -> _Stored:
    """Return a sample of what `pick` found. Its model is elsewhere, but they stand for it."""
    records = Records(folder.output)
    stored: _Stored = {}
    for number in evenly(range(len(setup.micrographs)), ENOUGH_MICROGRAPHS):
        record, peaks = records.read_with_peaks(setup.micrographs[number].name)
        if record and len(peaks):
            picks = record.selection.apply(peaks, record.scan.shape_yx, record.scan.diameter_px)
            stored |= {number: (record.scan, marks)} if (marks := marks_of(picks)) else {}
    return stored


def _size_of(start: Model | None, stored: _Stored) -> Distance:
    if start:
        angstrom, px = start.diameter_angstrom, start.diameter_px
    else:
        scan, _ = next(iter(stored.values()))
        angstrom, px = scan.diameter_px * (scan.pixel_size_angstrom or 0), scan.diameter_px
    return Distance(round(angstrom, 3)) if angstrom else Distance(px=round(px, 3))
