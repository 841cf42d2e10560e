"""The simulated files and models that the benchmarks share. Files are kept between runs."""

import os
import shutil
import struct
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

import gpupick
from gpupick.formats import Micrograph, Picks, open_image, read_labels, write_picks
from gpupick.scoring import match, precision_recall
from gpupick.simulation import Specimen, simulate

MRC_MODES = {"float32": 2, "float16": 12, "int8": 0}
DEFOCI_UM = (1.2, 2.0, 1.6)  # two to train on, and one to pick
DISTINCT_FILES = 4  # more than any processor's cache holds


@dataclass(frozen=True)
class Workload:
    """A specimen, with its micrographs, labels and model under `folder`."""

    folder: Path
    specimen: Specimen
    preset: str | None = None

    @property
    def labels(self) -> Path:
        return self.folder / "labels"

    def training_files(self) -> list[Path]:
        return [self._simulated(seed) for seed in (0, 1)]

    def train(self, backend, files=None, labels=None):
        options = {"preset": self.preset} if self.preset else {}
        files, diameter = files or self.training_files(), self.specimen.diameter_angstrom
        return gpupick.train(
            files, labels or self.labels, diameter_angstrom=diameter, backend=backend, **options
        )

    @cache  # noqa: B019 (workloads live as long as the process)
    def model_path(self) -> Path:
        self.train("auto").save(self.folder / "model.npz")
        return self.folder / "model.npz"

    def model(self) -> gpupick.Model:
        return gpupick.Model.load(self.model_path())

    def unseen_image(self) -> np.ndarray:
        return open_image(self._simulated(2)).read()

    def files(self, count: int, dtype: str = "float32") -> Path:
        """Return a folder of links to a few copies of the micrograph that training never saw."""
        folder = self.folder / f"{dtype}-{count}"
        copies = [self.folder / f"{dtype}-copy{i}.bin" for i in range(min(count, DISTINCT_FILES))]
        for copy in copies:
            if not copy.exists():
                save_mrc(copy, self.unseen_image(), self.specimen.pixel_size_angstrom, dtype)
        return linked(folder, [(f"m{i:05}.mrc", copies[i % len(copies)]) for i in range(count)])

    def f1(self, picks: Picks) -> float:
        """Score picks of the unseen micrograph against its truth."""
        (truth,) = read_labels(self.labels / "s2.star", None).picks.values()
        shape_yx, diameter_px = self.specimen.shape_yx, self.specimen.diameter_px
        return (
            precision_recall([match(picks.xy, picks.score, truth.xy, shape_yx, diameter_px)])
            .at(-np.inf)
            .f1
        )

    def _simulated(self, seed: int) -> Path:
        path = self.folder / "simulated" / f"s{seed}.mrc"
        if not path.exists():
            made = simulate(replace(self.specimen, defocus_um=DEFOCI_UM[seed]), seed)
            write_picks(self.labels / f"s{seed}.star", made.particles, Micrograph(path, "", ""))
            save_mrc(path, made.image, self.specimen.pixel_size_angstrom, "float32")
        return path


def workloads(folder: Path, tiny: bool) -> dict[str, Workload]:
    full = Specimen((4092, 5760), pixel_size_angstrom=1.06, diameter_angstrom=150, count=500)
    square, small = (
        replace(full, shape_yx=(4096, 4096), count=350),
        replace(full, diameter_angstrom=70),
    )
    paper = Specimen((512, 512), 8.8, 320, "barrel", top_view_share=0, count=40)
    if tiny:
        full = square = small = Specimen((400, 560), 5, 150, count=45)
        paper = replace(paper, shape_yx=(200, 200), count=9)
    tenth = replace(
        full,
        shape_yx=tuple(round(side / 10**0.5) for side in full.shape_yx),
        count=full.count // 10,
    )
    specimens = {
        "round": full,
        "elongated": replace(full, particle="elongated"),
        "70A": replace(small, snr=2 * small.snr),  # to stay visible
        "4096": square,
        "tenth": tenth,
    }
    root = folder / ("tiny" if tiny else "full")
    found = {name: Workload(root / name, specimen) for name, specimen in specimens.items()}
    if tiny:
        found["70A"] = found["4096"] = found["round"]
    return found | {"paper": Workload(root / "paper", paper, "paper")}


def save_mrc(path: Path, image: np.ndarray, pixel_size_angstrom: float, dtype: str) -> None:
    """Write a plain MRC file. The hardware check runs where mrcfile is not installed."""
    pixels = np.rint(image * (20 / image.std())).clip(-127, 127) if dtype == "int8" else image
    height, width = image.shape
    cell = (width * pixel_size_angstrom, height * pixel_size_angstrom, pixel_size_angstrom)
    words = struct.pack(
        "<10i6f3i",
        width,
        height,
        1,
        MRC_MODES[dtype],
        0,
        0,
        0,
        width,
        height,
        1,
        *cell,
        90,
        90,
        90,
        1,
        2,
        3,
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        (words.ljust(208, b"\0") + b"MAP DD").ljust(1024, b"\0") + pixels.astype(dtype).tobytes()
    )


def linked(folder: Path, names_and_targets: list[tuple[str, Path]]) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for name, target in names_and_targets:
        os.link(target, folder / name)
    return folder
