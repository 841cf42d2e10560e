"""The jobs on which a card is compared with all the cores, by the harness and the hardware check.

Each takes a backend, and returns a call and how many items that handles. The call's result must
be the same on every backend.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import gpupick
from benchmarks.speed.workloads import Workload
from gpupick import sections
from gpupick.backends.protocol import Backend
from gpupick.backends.workers import usable_cores
from gpupick.simulation import FilamentSpecimen, simulate_filaments
from tests.sections.tissue import tissue

Job = tuple[Callable[[], Any], int]
NAMES = ("files", "arrays", "directed", "paper", "filaments", "sections", "training")
_N_IMAGES = 5  # different ones, which together overflow every cache


@dataclass(frozen=True, eq=False)
class Comparisons:
    workloads: dict[str, Workload]
    tiny: bool

    def files(self, backend: Backend) -> Job:
        """Faint 4096 x 4096 files in the page cache."""
        faint = self.workloads["faint"]
        return _picking(faint.model(), backend, sorted(faint.files(self._count(40)).iterdir()))

    def arrays(self, backend: Backend) -> Job:
        """The same images, already in the backend's memory."""
        return self._picking_arrays(self.workloads["faint"], backend, self._count(40))

    def directed(self, backend: Backend) -> Job:
        """Elongated particles, which are scanned at 12 orientations."""
        return self._picking_arrays(self.workloads["elongated"], backend, self._count(10))

    def paper(self, backend: Backend) -> Job:
        return self._picking_arrays(self.workloads["paper"], backend, self._count(10))

    def filaments(self, backend: Backend) -> Job:
        model, image = _filaments(300 if self.tiny else 1024)
        return _picking(model, backend, [backend.upload(image)] * self._count(4), 5)

    def sections(self, backend: Backend) -> Job:
        model, image = _membranes_model(), tissue(1).image
        image = image[:80, :90] if self.tiny else np.tile(image, (8, 6))
        return lambda: sections.detect(image, model, backend=backend).mask, 1

    def training(self, backend: Backend) -> Job:
        """With nothing given, on the faint set."""
        few = {"trees": 3, "features": 24} if self.tiny else {}
        files = self.workloads["faint"].training_files()[: 2 if self.tiny else None]
        return lambda: gpupick.train(files, backend=backend, **few).to_bytes(), 1

    def _count(self, per_core: int) -> int:
        return 1 if self.tiny else per_core * usable_cores()

    def _picking_arrays(self, workload: Workload, backend: Backend, count: int) -> Job:
        images = [backend.upload(workload.unseen_image(i)) for i in range(min(count, _N_IMAGES))]
        images = [images[i % len(images)] for i in range(count)]
        return _picking(workload.model(), backend, images, workload.pixel_size_angstrom)


def _picking(
    model: gpupick.Model, backend: Backend, images: list, pixel_size_angstrom: float | None = None
) -> Job:
    picker = gpupick.Picker(model, backend)

    def job() -> list[dict]:
        found = [picks for _, picks in picker.pick_many(images, pixel_size_angstrom)]
        assert all(map(len, found))
        return [picks.table() for picks in found]

    return job, len(images)


@functools.cache
def _membranes_model() -> sections.Model:
    return sections.train(tissue(0).image, membranes=tissue(0).membranes, backend="cpu")


@functools.cache
def _filaments(side_px: int) -> tuple[gpupick.Model, np.ndarray]:
    specimen = FilamentSpecimen((side_px, side_px), 5, count=side_px // 150, snr=0.2)
    *images, unseen = (simulate_filaments(specimen, seed).image for seed in range(3))
    scale = {"filament_width_angstrom": specimen.width_angstrom, "pixel_size_angstrom": 5}
    return gpupick.train(images, backend="cpu", **scale), unseen
