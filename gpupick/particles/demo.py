"""The whole job on simulated micrographs: train on some, pick others, score and draw."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gpupick.backends.protocol import Backend
from gpupick.drawing import GREEN, RED, YELLOW, Circles, save_overlay
from gpupick.errors import InputError
from gpupick.formats import Micrograph, Picks, picks_path, write_picks
from gpupick.formats.images.mrc import write_mrc
from gpupick.formats.output import OutputFolder
from gpupick.particles.picker import Picker
from gpupick.particles.training import train
from gpupick.progress import Progress
from gpupick.scoring import match, precision_recall
from gpupick.simulation import SimulatedMicrograph, Specimen, simulate

SPECIMEN = Specimen(shape_yx=(900, 1100), count=130, snr=0.08, contaminants=5, large_contaminants=1)
_TRAIN_DEFOCI_UM, _TEST_DEFOCI_UM = (1.0, 1.6, 2.4), (1.3, 1.1, 2.0, 2.6)


@dataclass(frozen=True)
class DemoResult:
    precision: float
    recall: float
    n_particles: int
    train_seconds: float
    micrographs_per_second: float
    overlay: Path


def run_demo(out: Path, backend: Backend, progress: Progress) -> DemoResult:
    folder = OutputFolder(out, notes="demo")
    # Simulated micrographs must not get among real ones.
    if any(out.glob("[!.]*")) and not (folder.state / "demo").is_dir():
        raise InputError(f"{out}: holds other files; give the demo a new or empty folder")
    with folder.staging() as stage:
        return replace(_run(stage, backend, progress), overlay=out / "overlay.png")


def _run(out: Path, backend: Backend, progress: Progress) -> DemoResult:
    progress("Simulating micrographs", 0.0)
    _simulate_set(out, "train", _TRAIN_DEFOCI_UM, first_seed=0)
    unseen = _simulate_set(out, "test", _TEST_DEFOCI_UM, first_seed=100)

    start = time.perf_counter()
    model = train(out / "train", backend=backend, progress=progress)
    train_seconds = time.perf_counter() - start
    model.save(out / "model.npz")

    picker, start = Picker(model, backend), time.perf_counter()
    picked = dict(picker.pick_many(list(unseen)))
    rate = len(picked) / (time.perf_counter() - start)
    matchings = []
    for micrograph, picks in picked.items():
        write_picks(picks_path(out / "picks", micrograph), picks, micrograph)
        truth_xy = unseen[micrograph].particles.xy
        matchings.append(
            match(picks.xy, picks.score, truth_xy, SPECIMEN.shape_yx, SPECIMEN.diameter_px)
        )

    (micrograph, picks), matching = next(iter(picked.items())), matchings[0]
    groups = [
        Circles("found", picks.xy[~matching.is_false], GREEN),
        Circles("false", picks.xy[matching.is_false], RED),
        Circles("missed", unseen[micrograph].particles.xy[matching.missed()], YELLOW),
    ]
    save_overlay(out / "overlay.png", unseen[micrograph].image, groups, SPECIMEN.diameter_px)
    point = precision_recall(matchings).at(-np.inf)
    n_particles = sum(int(matching.label_counts.sum()) for matching in matchings)
    return DemoResult(
        point.precision, point.recall, n_particles, train_seconds, rate, out / "overlay.png"
    )


def _simulate_set(
    out: Path, part: str, defoci_um: tuple[float, ...], first_seed: int
) -> dict[Micrograph, SimulatedMicrograph]:
    made = {}
    for i, defocus_um in enumerate(defoci_um):
        simulated = simulate(replace(SPECIMEN, defocus_um=defocus_um), first_seed + i)
        path = out / part / f"{part}_{i}.mrc"
        micrograph = Micrograph(path, str(path), path.stem)
        write_mrc(path, simulated.image, SPECIMEN.pixel_size_angstrom)
        labels = Picks.at(simulated.particles.xy)
        write_picks(out / f"{part}_labels" / f"{path.stem}.star", labels, micrograph)
        made[micrograph] = simulated
    return made
