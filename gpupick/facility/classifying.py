"""Class averages of a folder's picks, and the folder that they are written to."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpupick.drawing.tiles import classes_png
from gpupick.errors import InputError, UsageError
from gpupick.facility.findings import Findings, PickedImage, spread_over
from gpupick.filaments.segments import segments_of
from gpupick.formats import find_micrographs, picks_path, read_labels, write_picks
from gpupick.formats.coordinates.labels import RELION_3_POINTER
from gpupick.formats.coordinates.rows import numbered_lines
from gpupick.formats.filaments import are_filaments
from gpupick.formats.images.mrc import write_mrc
from gpupick.formats.micrograph import project_root
from gpupick.formats.output import OutputFolder, write_bytes
from gpupick.formats.store import Store
from gpupick.imaging.image import open_micrograph
from gpupick.particles.acquisition import Acquisition, read_acquisitions
from gpupick.particles.classes import Classes, classify
from gpupick.particles.classes.tiles import WORKING_DIAMETER_PX

PICTURE, STACK = "classes.png", "classes.mrcs"
_SEGMENT_WIDTHS = 3  # length of filament that is compared, in widths
_JOB_LISTS = ("autopick.star", "manualpick.star", "particles.star")

_log = logging.getLogger(__name__)


def is_output_folder(path: Path) -> bool:
    return path.is_dir() and Store(path).exists


def picked_by_gpupick(folder: Path, n_picks: int) -> list[PickedImage]:
    found = Findings(folder)
    images = found.picked_images(n_picks)
    if found.count.any() and not images:
        raise InputError(
            f"{folder}: its micrographs were moved or changed; give them as `micrographs`"
        )
    return images


def picked_elsewhere(
    path: Path,
    micrographs: Sequence[str],
    n_picks: int,
    diameter_angstrom: float | None,
    diameter_px: float | None,
    pixel_size_angstrom: float | None,
    as_filaments: bool = False,
) -> list[PickedImage]:
    """Read picks in any format. RELION's jobs and particle files name their own micrographs.

    With `as_filaments`, rows without a filament number are read as start-end pairs.
    """
    inputs = micrographs or [str(_micrograph_list(path))]
    listed, acquisitions = find_micrographs(inputs).micrographs, read_acquisitions(inputs)
    if not (diameter_angstrom or diameter_px):
        raise UsageError(f"{path}: the particles' size is needed; give `diameter_angstrom`")
    labels = read_labels(path, listed, pixel_size_angstrom=pixel_size_angstrom)
    labels.report()
    images, as_filaments = [], as_filaments or any(map(are_filaments, labels.picks.values()))
    counts = [len(own) for own in labels.picks.values()]
    picks_of = labels.at_picked_scale()
    for micrograph in spread_over(list(picks_of), counts, n_picks):
        try:
            image = open_micrograph(micrograph, pixel_size_angstrom)
        except InputError as error:
            _log.warning("Leaving out %s", error)
            continue
        micrograph_at_scale = replace(micrograph, pixel_size_angstrom=image.pixel_size_angstrom)
        size_px = diameter_px or image.diameter_px(diameter_angstrom or 0)
        picks = picks_of[micrograph]
        if as_filaments:
            source = f"the picks of {micrograph.path}"
            picks = segments_of(picks, source, size_px, image.pixel_size_angstrom)
        defocus_um = acquisitions.get(micrograph.listed_name, Acquisition()).defocus_um
        images.append(PickedImage(micrograph_at_scale, picks, size_px, defocus_um))
    return images


def _micrograph_list(path: Path) -> Path:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder; check the path")
    for file in [path] if path.is_file() else sorted(path.glob("*.star")):
        if file.name.startswith(RELION_3_POINTER):
            name = "".join(line for _, line in numbered_lines(file)).strip()
            return project_root(file, [name]) / name
        if file.name in _JOB_LISTS or (file == path and file.suffix == ".star"):
            return file
    raise UsageError(f"{path}: does not say where its micrographs are; give `micrographs`")


def classes_of(images: Sequence[PickedImage], **options: Any) -> Classes:
    """Classify the picks. Filament segments keep the direction of their axis."""
    micrographs, picks = [image.micrograph for image in images], [image.picks for image in images]
    extents_px, known_angles = list(map(_extent_px, images)), any(map(are_filaments, picks))
    defocus_um = [image.defocus_um for image in images]
    return classify(
        micrographs, picks, extents_px, known_angles=known_angles, defocus_um=defocus_um, **options
    )


def _extent_px(image: PickedImage) -> float:
    return image.diameter_px * (_SEGMENT_WIDTHS if are_filaments(image.picks) else 1)


class ClassesFolder:
    """The output of `classes`. The constructor refuses a folder with other files in the way."""

    def __init__(self, path: Path) -> None:
        if is_output_folder(path):
            raise UsageError(f"{path}: holds picks; give the classes a folder of their own")
        self._folder = OutputFolder(path, notes="classified")
        for name in (PICTURE, STACK, *self._earlier()):
            self._folder.require_own(name)

    def write(self, images: Sequence[PickedImage], classes: Classes) -> None:
        """Replace all earlier files, since class numbers differ from run to run."""
        folder, first, diameter_px = self._folder, images[0].micrograph, _extent_px(images[0])
        sampled = {
            picks_path("", image.micrograph).as_posix(): (image.micrograph, picks)
            for image, picks in zip(images, classes.picks, strict=True)
            if len(picks)
        }
        with folder.staging() as stage:
            for name, (micrograph, picks) in sampled.items():
                folder.require_own(name)
                write_picks(stage / name, picks, micrograph)
            sheet = classes_png(classes.averages, classes.captions(), classes.trust)
            write_bytes(stage / PICTURE, sheet)
            size_angstrom = (first.pixel_size_angstrom or 0) * diameter_px / WORKING_DIAMETER_PX
            write_mrc(stage / STACK, classes.averages, size_angstrom, is_stack=True)
            for name in self._earlier():
                folder.delete(name)
            folder.write_json("classified", list(sampled))

    def _earlier(self) -> list[str]:
        return self._folder.read_json("classified", [])
