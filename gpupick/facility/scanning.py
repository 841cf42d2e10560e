"""Scans micrographs for their peaks. A scanner only reads."""

from collections.abc import Generator, Sequence
from typing import Protocol

import numpy as np

from gpupick.backends import gpu_count, open_backend
from gpupick.backends.protocol import Backend
from gpupick.errors import BackendError, DeviceMemoryError, GpupickError, UsageError
from gpupick.facility.job import Machines
from gpupick.facility.settings import Recipe
from gpupick.formats import Micrograph, Picks
from gpupick.formats.store.entries import Scan, content_digest, packed
from gpupick.particles.picker import Scanned

Outcome = tuple[Scan, Picks] | GpupickError
Outcomes = Generator[tuple[int, Outcome], None, None]


class Scanner(Protocol):
    def scan(self, micrographs: Sequence[Micrograph]) -> Outcomes:
        """Yield each micrograph's place in the list with its outcome, once, in any order."""


class LocalScanner:
    """Scans in this process."""

    def __init__(self, recipe: Recipe, backend: Backend) -> None:
        self._picker, self._contrast = recipe.picker(backend), recipe.model.contrast

    def scan(self, micrographs: Sequence[Micrograph]) -> Outcomes:
        place = 0
        while place < len(micrographs):
            try:
                for micrograph, scanned in self._picker.scan_many(micrographs[place:]):
                    yield place, _outcome(micrograph, scanned, self._contrast)
                    place += 1
            except DeviceMemoryError:
                # Even a batch of one did not fit, but other threads held memory too.
                yield place, self._scan_alone(micrographs[place])
                place += 1

    def _scan_alone(self, micrograph: Micrograph) -> Outcome:
        self._picker.backend.workers.wait_until_idle()
        try:
            ((_, scanned),) = self._picker.scan_many([micrograph])
        except DeviceMemoryError as error:
            return DeviceMemoryError(f"{micrograph.path}: {error}")
        return _outcome(micrograph, scanned, self._contrast)


def _outcome(micrograph: Micrograph, scanned: Scanned | GpupickError, contrast: str) -> Outcome:
    if isinstance(scanned, GpupickError):
        return scanned
    source, size_px = scanned.source, scanned.diameter_px
    n_masked = int(np.count_nonzero(scanned.mask))
    scan = Scan(
        source.shape_yx,
        size_px,
        source.pixel_size_angstrom,
        source.pixel_size_from,
        scanned.seconds,
        content_digest(micrograph.path),
        scanned.remark,
        n_masked / scanned.mask.size,
        contrast,
        packed(scanned.mask) if n_masked else "",
    )
    return scan, scanned.peaks


def device_numbers(machines: Machines) -> tuple[int, ...]:
    if not isinstance(machines.devices, str):
        return machines.devices
    if machines.backend not in ("auto", "cuda"):
        raise UsageError(f"--devices all counts GPUs, but the backend is {machines.backend}")
    try:
        return tuple(range(max(1, gpu_count())))
    except BackendError as error:
        raise BackendError(f"--devices all {error}") from None


def local_backend(machines: Machines) -> Backend:
    """Return the backend of this process: that of the first device, if any is named."""
    device = next(iter(device_numbers(machines)), None)
    return open_backend(machines.backend, threads=machines.threads, device=device)
