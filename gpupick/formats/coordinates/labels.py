"""Reads labels in any format and brings them into the frame of their micrographs."""

import logging
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from gpupick.errors import InputError, UsageError
from gpupick.formats.coordinates import box, cryosparc, matching, relion, table
from gpupick.formats.coordinates.label_set import LabelSet, check_label_count
from gpupick.formats.coordinates.listed import Listed, listed_as, listed_by, listed_under
from gpupick.formats.coordinates.other_formats import in_other_formats
from gpupick.formats.coordinates.rows import NotCoordinatesError
from gpupick.formats.filaments import TUBE_ID, are_filaments
from gpupick.formats.folders import absolute, files_under
from gpupick.formats.images import image_extension, open_image
from gpupick.formats.micrograph import FROM_CALL, FROM_LIST, Micrograph, project_root
from gpupick.formats.output import STATE
from gpupick.formats.picks import Picks, flipped
from gpupick.formats.store.entries import Scan

READERS: dict[str, Callable[[Path], Iterator[LabelSet]]] = {
    ".star": relion.read_labels,
    ".box": box.read_box,
    ".cbox": box.read_cbox,
    ".cs": cryosparc.read_labels,
    ".txt": box.read_box_or_table,
    **dict.fromkeys((".csv", ".tsv", ".coord", ".coords"), table.read_labels),
}
RELION_3_POINTER = "coords_suffix"
BOOKKEEPING = re.compile(  # of RELION's jobs and of gpupick's output folders
    r"note\.txt|summary\.csv|autopick\.cs"
    r"|(job|summary|.*_pipeline|RELION_OUTPUT_NODES|coords_suffix.*)\.star"
)
# What the GUI keeps: clicks, the members of chosen classes, and a folder for each other species.
MARK_FOLDERS = {
    "particles": "marked_particles",
    "mistakes": "marked_mistakes",
    "kept": "kept_classes",
    "rejected": "rejected_classes",
    "species": "marked_species",
}


@dataclass(frozen=True)
class Labels:
    """`picks` holds every micrograph that has a label file or row, even if that is empty.

    `unmatched` describes labels that fit no micrograph. `notes` are sentences for the user.
    `scans` says how those that an output folder lists were picked.
    """

    picks: dict[Micrograph, Picks]
    unmatched: list[str]
    notes: list[str]
    has_rows: bool = True
    scans: dict[Micrograph, Scan] = field(default_factory=dict)

    def at_picked_scale(self) -> dict[Micrograph, Picks]:
        """Return `picks`, with the pixel sizes that replaced the headers' when they were made."""

        def scaled(micrograph: Micrograph) -> Micrograph:
            scan = self.scans.get(micrograph, Scan())
            origins = (FROM_CALL,) if micrograph.pixel_size_angstrom else (FROM_CALL, FROM_LIST)
            if scan.pixel_size_from not in origins:
                return micrograph
            return replace(micrograph, pixel_size_angstrom=scan.pixel_size_angstrom)

        return {scaled(micrograph): picks for micrograph, picks in self.picks.items()}

    def report(self) -> None:
        """Log the notes, and the labels that found no micrograph."""
        log = logging.getLogger(__name__)
        for note in self.notes:
            log.warning("%s", note)
        if self.unmatched:
            names = "; ".join(self.unmatched[:5]) + ("; ..." if len(self.unmatched) > 5 else "")
            log.warning("labels that match no micrograph (%d): %s", len(self.unmatched), names)


def read_labels(
    path: str | Path | Iterable[str | Path],
    micrographs: Sequence[Micrograph] | None,
    *,
    flip_y: bool = False,
    binning: float = 1.0,
    pixel_size_angstrom: float | None = None,
    cbox_threshold: float = box.CBOX_THRESHOLD,
    negatives: bool = False,
) -> Labels:
    """Read a file or folder of labels, or several, in the order of `micrographs`.

    Labels were made on images `binning` times smaller. `flip_y` flips on top of the format's own
    convention. `pixel_size_angstrom` is the micrographs', for refined shifts. Without
    `micrographs`, they are named after the labels and taken to be MRC unless a name says otherwise.
    A label that an earlier path has already put on the same pixel counts once. Files of a folder
    that are named like a_junk.star are left out, unless `negatives` are what is asked for.
    """
    if not 0 < binning < math.inf:
        raise UsageError(f"the labels' binning factor is {binning}; it must be above 0")
    if not all(isinstance(one, Micrograph) for one in micrographs or ()):
        raise UsageError("give the micrographs as `find_micrographs(paths).micrographs`")
    picks: dict[Micrograph, Picks] = {}
    unmatched: list[str] = []
    notes: list[str] = []
    scans: dict[Micrograph, Scan] = {}
    has_rows, n_below_threshold = False, 0
    for source in [path] if isinstance(path, str | os.PathLike) else path:
        matched, strays = _read_matched(Path(source), micrographs, negatives, notes)
        unmatched += map(str, strays)
        has_rows |= any(len(labels.picks) for labels in (*matched.values(), *strays))
        for micrograph, labels in matched.items():
            if micrographs and labels.origin and labels.origin.is_of_earlier_file(micrograph.path):
                notes.append(f"{micrograph.path}: was replaced since it was picked; pick it again")
                continue
            own = _in_frame(labels, micrograph, flip_y, binning, pixel_size_angstrom)
            if scan := labels.origin and labels.origin.scan:
                # Picks that are carried to images of another size say nothing of their scale.
                scans[micrograph] = scan if binning == 1 else scan._replace(pixel_size_from="")
            if labels.has_candidates:
                own = own[own.score >= cbox_threshold]
                n_below_threshold += len(labels.picks) - len(own)
            picks[micrograph] = _union(picks[micrograph], own) if micrograph in picks else own
    if n_below_threshold:
        notes.append(f"{n_below_threshold} cbox picks below {cbox_threshold} were left out")
    in_order = {m: picks[m] for m in micrographs or picks if m in picks}
    return Labels(in_order, unmatched, notes, has_rows, scans)


def _union(first: Picks, second: Picks) -> Picks:
    if are_filaments(second):
        tube, n_earlier = second.column(TUBE_ID), first.column(TUBE_ID).max(initial=0)
        return Picks.joined([first, second.with_columns({TUBE_ID: tube + n_earlier * (tube > 0)})])
    taken = set(map(tuple, np.rint(first.xy).tolist()))
    new = second[np.array([tuple(xy) not in taken for xy in np.rint(second.xy).tolist()], bool)]
    return Picks.joined([first, new])


def _read_matched(
    path: Path, micrographs: Sequence[Micrograph] | None, negatives: bool, notes: list[str]
) -> tuple[dict[Micrograph, LabelSet], list[LabelSet]]:
    """Return each micrograph's labels and those that fit none, and add to `notes`."""
    root = path if path.is_dir() else path.parent
    label_sets, refusals = _read_sets(path)
    if refusals:
        first = next(iter(refusals.values()))
        notes.append(f"{len(refusals)} files are not used as labels, such as {first}")
    if micrographs is None:
        return _with_implied_micrographs(label_sets, root), []
    is_listed = any(labels.origin for labels in label_sets)
    if (
        path.is_dir()
        and not is_listed
        and (junk := matching.files_of_non_particles(label_sets, micrographs, root))
    ):
        unwanted = {labels.source for labels in label_sets} - junk if negatives else junk
        label_sets = [labels for labels in label_sets if labels.source not in unwanted]
        if unwanted:
            notes.append(
                f"{len(unwanted)} files such as {min(unwanted)} are left out, since names like "
                f"{min(junk).relative_to(root)} mark negatives; rename them if that is wrong"
            )
        if not label_sets:
            raise InputError(f"{path}: holds no particles. {notes[-1]}")
    matched, unmatched = matching.match(label_sets, micrographs, root)
    if refusals:  # a file that is named after a micrograph without labels was meant to hold them
        refused = [LabelSet(file, None, Picks.at([])) for file in refusals]
        meant, _ = matching.match(refused, [m for m in micrographs if m not in matched], root)
        for labels in meant.values():
            raise refusals[labels.source]
    is_unnamed = [labels.micrograph_name for labels in unmatched] == [None]
    if is_unnamed and len(micrographs) == 1 and path.is_file() and not matched:
        notes.append(f"{path} is taken as the labels of {micrographs[0].path}; the names differ")
        return {micrographs[0]: unmatched[0]}, []
    return matched, unmatched


def _read_sets(path: Path) -> tuple[list[LabelSet], dict[Path, InputError]]:
    """Return the labels, and why each other file of a folder was refused."""
    if path.is_dir():
        return _read_folder(path, "")
    if path.name.startswith(RELION_3_POINTER) and path.exists():
        return _read_folder(path.parent, path.name.removeprefix(RELION_3_POINTER))
    try:
        origin = listed_as(path) if path.exists() else None
        return _read_listed([origin]) if origin else list(_read_file(path)), {}
    except relion.CoordinateListError:
        return _read_listed(listed_by(path)), {}


def _read_file(path: Path) -> Iterator[LabelSet]:
    if (reader := READERS.get(path.suffix.lower())) is None:
        found = f"the extension '{path.suffix}' is not that of labels"
        raise InputError(
            f"{path}: {found if path.exists() else 'no such file or folder'}; "
            f"give a folder or one of {', '.join(READERS)}"
        )
    return reader(path)


def _read_listed(rows: Iterable[Listed]) -> list[LabelSet]:
    label_sets, n_labels = [], 0
    for row in rows:
        for labels in _read_file(row.file):
            label_sets.append(replace(labels, micrograph_name=row.listed_name, origin=row))
            check_label_count(row.file, n_labels := n_labels + len(labels.picks))
    return label_sets


def _read_folder(folder: Path, ending: str) -> tuple[list[LabelSet], dict[Path, InputError]]:
    if (rows := listed_under(folder)) is not None:
        if not rows:
            raise InputError(f"{folder}: lists no picks; see its summary.csv")
        return _read_listed(rows), {}
    label_sets: list[LabelSet] = []
    refusals: dict[Path, InputError] = {}
    lists, n_labels = [], 0
    marks = [absolute(folder / name) for name in MARK_FOLDERS.values()]
    files = [
        file
        for file in map(Path, files_under(str(folder), marks))
        if file.suffix.lower() in READERS and file.name.endswith(ending)
        if not BOOKKEEPING.fullmatch(file.name)
    ]
    for inner in sorted({parent for file in files for parent in file.parents} - {*folder.parents}):
        if (inner / STATE).is_dir() and (rows := listed_under(inner)) is not None:
            label_sets += _read_listed(rows)
            files = [file for file in files if not file.is_relative_to(inner)]
    repeats = in_other_formats(folder, files)
    for file in files:
        if file in repeats:
            refusals[file] = InputError(f"{file}: {repeats[file].name} is read in its place")
            continue
        try:
            for labels in _read_file(file):
                label_sets.append(labels)
                n_labels += len(labels.picks)
        except relion.CoordinateListError:
            lists.append(file)
        except NotCoordinatesError as refusal:
            refusals[file] = refusal
        check_label_count(folder, n_labels)
    if not label_sets:  # a job may list files that lie elsewhere
        label_sets = _read_listed(row for file in lists for row in listed_by(file))
    if not label_sets:
        reason = next(iter(refusals.values()), f"give files that end in {', '.join(READERS)}")
        raise InputError(f"{folder}: holds no labels; {reason}")
    return label_sets, refusals


def _with_implied_micrographs(label_sets: list[LabelSet], root: Path) -> dict[Micrograph, LabelSet]:
    """A job's list tells what its micrographs are, and so whether y is flipped for them."""
    job_list = root / "autopick.star"
    is_needed = job_list.is_file() and not all(labels.origin for labels in label_sets)
    entries = relion.read_coordinate_list(job_list) if is_needed else []
    listed_for = {absolute(file): name for name, file in entries}
    project = project_root(job_list, list(listed_for.values()))
    by_name: dict[str, tuple[Micrograph, LabelSet]] = {}
    unnamed = {  # a_autopick.star and rows that name mics/a.mrc may well mean one micrograph
        matching.RELION_SUFFIX.sub("", matching.label_name(labels, root)): labels
        for labels in label_sets
        if labels.micrograph_name is None
    }
    for labels in label_sets:
        if (known := labels.origin and labels.origin.micrograph) and known.name not in by_name:
            by_name[known.name] = known, labels
            continue
        name = matching.label_name(labels, root)
        if labels.micrograph_name is None:
            name = matching.RELION_SUFFIX.sub("", name)
        listed_name = listed_for.get(absolute(labels.source)) or labels.micrograph_name or name
        listed_name += "" if image_extension(listed_name) else ".mrc"
        base_name = name.rpartition("/")[2]
        rival = by_name[name][1] if name in by_name else None
        if labels.micrograph_name and absolute(labels.source) not in listed_for:
            rival = rival or unnamed.get(base_name)
        if rival:
            raise InputError(
                f"{rival} and {labels} both go by the name {base_name}; "
                "give the micrographs too, or only one of them"
            )
        micrograph = Micrograph(project / listed_name, listed_name, name, uid=labels.micrograph_uid)
        by_name[name] = micrograph, labels
    return dict(by_name.values())


def _in_frame(
    labels: LabelSet,
    micrograph: Micrograph,
    flip_y: bool,
    binning: float,
    pixel_size_angstrom: float | None,
) -> Picks:
    if len(labels.picks) == 0:
        return labels.picks
    picks, path = labels.picks, micrograph.path
    if labels.fraction_of_yx is None:
        xy = picks.xy * binning
    else:
        ny, nx = open_image(path).shape_yx if path.exists() else labels.fraction_of_yx
        xy = picks.xy * np.array([nx, ny])
    if labels.shift_angstrom is not None:
        size_angstrom = (
            pixel_size_angstrom
            or micrograph.pixel_size_angstrom
            or (labels.pixel_size_angstrom or 0) / binning
            or (path.exists() and open_image(path).pixel_size_angstrom)
        )
        if not size_angstrom:
            raise InputError(
                f"{labels.source}: its refined shifts need the pixel size of {path}, "
                "which is not known; give `pixel_size_angstrom`"
            )
        xy -= labels.shift_angstrom / size_angstrom
    if (image_extension(path.name) in labels.flipped_for) == flip_y:
        return replace(picks, xy=xy)
    if (scan := labels.origin and labels.origin.scan) and all(scan.shape_yx) and binning == 1:
        return flipped(replace(picks, xy=xy), scan.shape_yx[0])
    if not path.exists():
        raise InputError(
            f"{labels.source}: its y counts from the last row, which needs the height of "
            f"{path}; there is no such file, so give the micrographs"
        )
    return flipped(replace(picks, xy=xy), open_image(path).shape_yx[0])
