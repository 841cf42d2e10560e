"""The files and models that the benchmarks share. Files are kept between runs; models are not."""

import functools
import math
import os
import shutil
import struct
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import gpupick
from gpupick.backends import open_backend
from gpupick.formats import Micrograph, Picks, open_image, read_labels, write_picks
from gpupick.imaging.scale import border_distance_px, to_stored
from gpupick.particles.masks import PADDING_ALONE
from gpupick.scoring import match, precision_recall
from gpupick.simulation import Specimen, simulate

MRC_MODES = {"float32": 2, "float16": 12, "int8": 0}
K3, FALCON = (4092, 5760), (4096, 4096)
# The particle's diameter in the stored pixels and in Å, and the shape to enlarge to.
REAL = {"trpv1": (35, 150, FALCON), "betagal": (27, 190, K3), "apoferritin": (39, 120, K3)}
# As large, crowded and hard to see as trpv1.
FAINT = Specimen((1024, 1024), 150 / 35, 150, count=640, snr=0.007)
COPIES, COPIES_BYTES = 5, 1 << 29  # either is more than a processor's cache holds


@dataclass(frozen=True, eq=False)
class Workload:
    """Micrographs to train on, and others that are picked after enlarging them to `shape_yx`.

    `source` holds train/, test/, train_labels/ and test_labels/. If `is_simulated`, they are made
    from the `specimen`, of which otherwise only the scale counts.
    """

    folder: Path
    source: Path
    specimen: Specimen
    shape_yx: tuple[int, int] | None = None
    is_simulated: bool = True
    defoci_um: tuple[float, ...] = (1.2, 2.0)
    preset: str | None = None

    @property
    def labels(self) -> Path:
        return self.source / "train_labels"

    @functools.cached_property
    def repeats(self) -> int:
        """How often each pixel is repeated along each axis: the least that fills the shape."""
        stored = open_image(self._sources("test")[0]).shape_yx
        return math.ceil(np.divide(self.shape_yx or stored, stored).max())

    @property
    def diameter_px(self) -> float:
        return self.specimen.diameter_px * self.repeats

    @property
    def pixel_size_angstrom(self) -> float:
        return self.specimen.pixel_size_angstrom / self.repeats

    def training_files(self) -> list[Path]:
        return self._sources("train")

    def train(self, backend, files=None, labels=None, **options):
        return gpupick.train(
            files or self.training_files(),
            labels or self.labels,
            diameter_angstrom=self.specimen.diameter_angstrom,
            pixel_size_angstrom=self.specimen.pixel_size_angstrom,
            backend=backend,
            **({"preset": self.preset} if self.preset else {}),
            **options,
        )

    @functools.cache  # noqa: B019 (workloads live as long as the process)
    def model_path(self) -> Path:
        self.folder.mkdir(parents=True, exist_ok=True)
        self.train("cpu").save(self.folder / "model.npz")
        return self.folder / "model.npz"

    def model(self) -> gpupick.Model:
        return gpupick.Model.load(self.model_path())

    def unseen_image(self, number: int = 0) -> np.ndarray:
        """Return a test micrograph. Enlarging adds white noise of half its standard deviation."""
        paths = self._sources("test")
        image = open_image(paths[number % len(paths)]).read().astype(np.float32)
        if not self.shape_yx:
            return image
        rows, columns = (np.arange(side) // self.repeats for side in self.shape_yx)
        noise = np.random.default_rng(number).standard_normal(self.shape_yx, np.float32)
        return image.take(rows, 0).take(columns, 1) + noise * (image.std() / 2)

    def prepared_image(self) -> np.ndarray:
        """Return the first test micrograph as a scan takes it, if it is at the working scale."""
        images = [self.unseen_image()]
        batch = PADDING_ALONE.start(open_backend("cpu"), images, self.specimen.diameter_px)
        return batch.prepared.channels[0]

    def files(self, count: int, dtype: str = "float32", tiles: tuple[int, int] = (1, 1)) -> Path:
        """Return a folder of links to the test micrographs in turn, each tiled so many times."""
        name, copies = f"{dtype}-{tiles[0]}x{tiles[1]}", []
        while (
            len(copies) < min(count, COPIES)
            and sum(p.stat().st_size for p in copies) < COPIES_BYTES
        ):
            copies.append(self.folder / f"{name}-copy{len(copies)}.bin")
            if not copies[-1].exists():
                image = np.tile(self.unseen_image(len(copies) - 1), tiles)
                save_mrc(copies[-1], image, self.pixel_size_angstrom, dtype)
        links = [(f"m{i:05}.mrc", copies[i % len(copies)]) for i in range(count)]
        return linked(self.folder / f"{name}-{count}", links)

    def truth_xy(self) -> np.ndarray:
        """Return the labels of the first test micrograph, as enlarged."""
        star = self.source / "test_labels" / f"{self._sources('test')[0].stem}.star"
        (labels,) = read_labels(star, None).picks.values()
        xy = to_stored(labels.xy, self.repeats)
        return xy[border_distance_px(xy, self.shape_yx or self.specimen.shape_yx) > 0]

    def f1(self, picks: Picks) -> float:
        """Score picks of the first test micrograph, or of its first tile."""
        shape_yx = self.shape_yx or self.specimen.shape_yx
        picks = picks[border_distance_px(picks.xy, shape_yx) > 0]
        matching = match(picks.xy, picks.score, self.truth_xy(), shape_yx, self.diameter_px)
        return precision_recall([matching]).at(-np.inf).f1

    def _sources(self, part: str) -> list[Path]:
        if self.is_simulated and not (self.source / part).exists():
            unfinished = self.source / f"unfinished-{part}"
            seeds = enumerate(self.defoci_um) if part == "train" else [(len(self.defoci_um), 1.6)]
            for seed, defocus_um in seeds:
                made = simulate(replace(self.specimen, defocus_um=defocus_um), seed)
                path, star = unfinished / f"s{seed}.mrc", f"{part}_labels/s{seed}.star"
                write_picks(self.source / star, made.particles, Micrograph(path, "", ""))
                save_mrc(path, made.image, self.specimen.pixel_size_angstrom, "float32")
            unfinished.rename(self.source / part)
        return sorted((self.source / part).glob("*.mrc"))


def workloads(folder: Path, tiny: bool, data: Path | None = None) -> dict[str, Workload]:
    root = folder / ("tiny" if tiny else "large")

    def simulated(name, specimen, shape_yx=None, **more):
        own = root / f"{name}-{zlib.crc32(repr((specimen, shape_yx, more)).encode()):x}"
        return Workload(own, own, specimen, shape_yx, **more)

    clear = Specimen(K3, pixel_size_angstrom=1.06, diameter_angstrom=150, count=500)
    paper = Specimen((512, 512), 8.8, 320, "barrel", top_view_share=0, count=40)
    faint = simulated("faint", FAINT, FALCON, defoci_um=(1.0, 1.3, 1.6, 1.9, 2.2))
    if tiny:
        clear = Specimen((400, 560), 5, 150, count=45)
        paper = replace(paper, shape_yx=(200, 200), count=9)
        faint = simulated("faint", replace(clear, snr=0.1), (800, 1100))
    found = {
        "faint": faint,
        "round": simulated("round", clear),
        "elongated": simulated("elongated", replace(clear, particle="elongated")),
        "paper": simulated("paper", paper, preset="paper"),
    }
    for name, (diameter_px, angstrom, shape_yx) in REAL.items() if data else ():
        scale = Specimen(pixel_size_angstrom=angstrom / diameter_px, diameter_angstrom=angstrom)
        source = data / "particles" / name
        found[name] = Workload(root / name, source, scale, shape_yx, is_simulated=False)
    return found


def save_mrc(path: Path, image: np.ndarray, pixel_size_angstrom: float, dtype: str) -> None:
    """Write a plain MRC file. The hardware check runs where mrcfile is not installed."""
    if dtype == "int8":
        image = np.rint((image - image.mean()) * (20 / image.std())).clip(-127, 127)
    size = (*image.shape[::-1], 1)
    cell = (side * pixel_size_angstrom for side in size)
    words = struct.pack("<4i12x3i6f3i", *size, MRC_MODES[dtype], *size, *cell, 90, 90, 90, 1, 2, 3)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".unfinished").open("wb") as file:
        file.write((words.ljust(208, b"\0") + b"MAP DD").ljust(1024, b"\0"))
        image.astype(dtype, copy=False).tofile(file)
    path.with_suffix(".unfinished").rename(path)


def linked(folder: Path, names_and_targets: list[tuple[str, Path]]) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for name, target in names_and_targets:
        os.link(target, folder / name)
    return folder
