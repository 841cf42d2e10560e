"""The whole job on simulated micrographs: train on some, pick others, score and draw."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gpupick.backends.protocol import Backend
from gpupick.errors import InputError
from gpupick.formats import Micrograph, Picks, picks_path, write_picks
from gpupick.formats.coordinates.filaments import as_segments
from gpupick.formats.images.mrc import write_mrc
from gpupick.formats.output import OutputFolder
from gpupick.particles.evaluation import PicksOf, Truth, reported
from gpupick.particles.picker import Picker
from gpupick.particles.training import train
from gpupick.particles.training.options import TrainingOptions
from gpupick.progress import Progress
from gpupick.scoring.filaments import filament_scores
from gpupick.simulation import FilamentSpecimen, Specimen, simulate, simulate_filaments

SPECIMEN = Specimen(shape_yx=(900, 1100), count=130, snr=0.08, contaminants=5, large_contaminants=1)
FILAMENTS = FilamentSpecimen(shape_yx=(900, 1100), particles=8, contaminants=3, ice_chains=1)
_TRAIN_DEFOCI_UM, _TEST_DEFOCI_UM = (1.0, 1.6, 2.4), (1.3, 1.1, 2.0, 2.6)
_PICKS = "demo_picks"  # the manual's commands write to picks/, and would not replace these


@dataclass(frozen=True)
class DemoResult:
    """`n_unseen` counts the particles or filaments that were scored."""

    precision: float
    recall: float
    n_unseen: int
    train_seconds: float
    micrographs_per_second: float
    overlay: Path


def run_demo(
    out: Path, backend: Backend, progress: Progress, filaments: bool = False
) -> DemoResult:
    folder = OutputFolder(out, notes="demo")
    # Simulated micrographs must not get among real ones.
    if any(out.glob("[!.]*")) and not (folder.state / "demo").is_dir():
        raise InputError(f"{out}: holds other files; give the demo a new or empty folder")
    with folder.staging() as stage:
        result = _run(stage, FILAMENTS if filaments else SPECIMEN, backend, progress)
        return replace(result, overlay=out / "overlay.png")


def _run(
    out: Path, specimen: Specimen | FilamentSpecimen, backend: Backend, progress: Progress
) -> DemoResult:
    progress("Simulating micrographs", 0.0)
    _simulate_set(out, "train", specimen, _TRAIN_DEFOCI_UM, first_seed=0)
    unseen = _simulate_set(out, "test", specimen, _TEST_DEFOCI_UM, first_seed=100)

    start = time.perf_counter()
    width = specimen.width_angstrom if isinstance(specimen, FilamentSpecimen) else None
    model = train(out / "train", backend=backend, progress=progress, filament_width_angstrom=width)
    train_seconds = time.perf_counter() - start
    model.save(out / "model.npz")

    picker, start = Picker(model, backend), time.perf_counter()
    picked = dict(picker.pick_many(list(unseen)))
    seconds = train_seconds, len(picked) / (time.perf_counter() - start)
    for micrograph, picks in picked.items():
        write_picks(picks_path(out / _PICKS, micrograph), picks, micrograph)

    overlay = out / "overlay.png"
    truth = Truth(unseen, {}, TrainingOptions(width or SPECIMEN.diameter_angstrom))
    if width:
        judged = [truth.judge_filaments(*pair) for pair in picked.items()]
        judged[0].save_overlay(overlay)
        scores = filament_scores([verdict.matching for verdict in judged])
        count = sum(verdict.n_filaments for verdict in judged)
        return DemoResult(scores.precision, scores.recall, count, *seconds, overlay)
    verdicts = [truth.judge(*pair, -np.inf) for pair in picked.items()]
    verdicts[0].save_overlay(overlay)
    point = reported(verdicts)
    return DemoResult(point.precision, point.recall, point.n_labels, *seconds, overlay)


def _simulate_set(
    out: Path,
    part: str,
    specimen: Specimen | FilamentSpecimen,
    defoci_um: tuple[float, ...],
    first_seed: int,
) -> PicksOf:
    made, size_angstrom = {}, specimen.pixel_size_angstrom
    for i, defocus_um in enumerate(defoci_um):
        own = replace(specimen, defocus_um=defocus_um)
        if isinstance(own, FilamentSpecimen):
            lines = simulate_filaments(own, first_seed + i)
            image, labels = lines.image, as_segments(lines.axes, size_angstrom, own.width_px)
        else:
            points = simulate(own, first_seed + i)
            image, labels = points.image, Picks.at(points.particles.xy)
        path = out / part / f"{part}_{i}.mrc"
        micrograph = Micrograph(path, str(path), path.stem)
        write_mrc(path, image, size_angstrom)
        write_picks(out / f"{part}_labels" / f"{path.stem}.star", labels, micrograph)
        made[micrograph] = labels
    return made
