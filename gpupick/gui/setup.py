"""What the command was given, and how that joins the work that its folder already holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpupick.errors import InputError
from gpupick.facility.records import Records
from gpupick.facility.settings import Distance, Machines, fingerprint
from gpupick.formats import Micrograph, read_labels
from gpupick.formats.folders import absolute
from gpupick.gui.folder import WorkFolder
from gpupick.gui.mark_files import Marks, marks_at, points_of
from gpupick.gui.marking import KINDS, MISTAKES, PARTICLES, Marking
from gpupick.particles.model import Model
from gpupick.particles.selection import Selection
from gpupick.particles.training.dataset import ENOUGH_MICROGRAPHS
from gpupick.particles.training.labels import Points
from gpupick.particles.training.options import TrainingOptions


@dataclass(frozen=True)
class Setup:
    """`inputs` are the words that named the micrographs, for the `pick` command that is shown."""

    inputs: Sequence[str]
    micrographs: list[Micrograph]
    out: Path
    options: TrainingOptions = field(default_factory=TrainingOptions)
    model: Path | None = None
    labels: Path | None = None
    negatives: Path | None = None
    machines: Machines = field(default_factory=Machines)


def take_up(setup: Setup, folder: WorkFolder, marking: Marking) -> Points:
    """Apply the arguments that are new. One that is repeated must not undo changes in the page.

    Return labels for a first model, if there is none: those given, or the folder's picks.
    """
    options, known = setup.options, dict(folder.notes.get("given", {}))

    def is_new(name: str, value: object) -> bool:
        before, known[name] = known.get(name), fingerprint(value)
        return before != known[name]

    labels = {
        PARTICLES: _read(setup, setup.labels, False),
        MISTAKES: _read(setup, setup.negatives, True),
    }
    model = Model.load(setup.model) if setup.model else None
    folder.adopt_others_model()
    is_work_so_far = setup.model and absolute(setup.model) == absolute(folder.model_path)
    if model and not is_work_so_far and is_new("model", model):
        folder.start_from(model)
        folder.note(shows_stored_picks=False)
    diameter = Distance(options.diameter_angstrom, options.diameter_px)
    if (diameter.angstrom or diameter.px) and is_new("diameter", diameter):
        folder.note(diameter=vars(diameter))
    for kind in KINDS:
        by_name = {setup.micrographs[number].name: marks for number, marks in labels[kind].items()}
        if by_name and is_new(kind, by_name):
            marking.add_all({kind: labels[kind]})
            folder.note(shows_stored_picks=False)
    folder.note(given=known)
    if labels[PARTICLES]:
        return {number: points_of(marks) for number, marks in labels[PARTICLES].items()}
    return {} if "model_digests" in folder.notes else _stored_picks(setup, folder)


def _read(setup: Setup, path: Path | None, negatives: bool) -> dict[int, Marks]:
    if path is None:
        return {}
    options = setup.options
    read = read_labels(
        path,
        setup.micrographs,
        flip_y=options.flip_y,
        binning=options.binning,
        pixel_size_angstrom=options.pixel_size_angstrom,
        negatives=negatives,
    )
    read.report()
    numbers = {micrograph: number for number, micrograph in enumerate(setup.micrographs)}
    marks = {numbers[m]: marks_at(picks.xy) for m, picks in read.picks.items() if len(picks)}
    if not marks:
        raise InputError(f"{path}: holds nothing that belongs to these micrographs")
    return marks


def _stored_picks(setup: Setup, folder: WorkFolder) -> Points:
    """Return a sample of what `pick` found. Its model may be elsewhere, but they stand for it."""
    records, picks = Records(folder.output), {}
    count = len(setup.micrographs)
    for number in range(0, count, -(-count // ENOUGH_MICROGRAPHS)):
        record, peaks = records.read_with_peaks(setup.micrographs[number].name)
        if record and record.n_picks and len(peaks):
            selection = Selection(record.threshold, record.border_diameters)
            picks[number] = selection.apply(peaks, record.scan.shape_yx, record.scan.diameter_px).xy
    return picks
