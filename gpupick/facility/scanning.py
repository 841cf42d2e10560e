"""Scans micrographs for their peaks. A scanner only reads; its run does the writing."""

from collections.abc import Generator, Sequence
from typing import Protocol

import numpy as np

from gpupick.backends import gpu_count, open_backend
from gpupick.backends.protocol import Backend
from gpupick.errors import BackendError, DeviceMemoryError, GpupickError, UsageError
from gpupick.facility.records import Scan, content_digest, packed
from gpupick.facility.settings import Machines, ScanSettings
from gpupick.formats import Micrograph, Picks
from gpupick.particles.model import Model
from gpupick.particles.picker import Scanned

Outcome = tuple[Scan, Picks] | GpupickError
Outcomes = Generator[tuple[int, Outcome], None, None]


class Scanner(Protocol):
    def scan(self, micrographs: Sequence[Micrograph]) -> Outcomes:
        """Yield each micrograph's place in the list with its outcome, once, in any order."""

    def close(self) -> None: ...


class LocalScanner:
    """Scans in this process."""

    def __init__(self, model: Model, settings: ScanSettings, backend: Backend) -> None:
        self._picker = settings.picker(model, backend)

    def scan(self, micrographs: Sequence[Micrograph]) -> Outcomes:
        place = 0
        while place < len(micrographs):
            try:
                for micrograph, scanned in self._picker.scan_many(micrographs[place:]):
                    yield place, _outcome(micrograph, scanned)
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
        return _outcome(micrograph, scanned)

    def close(self) -> None:
        """There is nothing to release."""


def _outcome(micrograph: Micrograph, scanned: Scanned | GpupickError) -> Outcome:
    if isinstance(scanned, GpupickError):
        return scanned
    source, size_px = scanned.source, scanned.diameter_px
    n_masked = int(np.count_nonzero(scanned.mask))
    scan = Scan(
        source.shape_yx,
        size_px,
        source.pixel_size_angstrom,
        source.describe_scale(size_px),
        scanned.seconds,
        content_digest(micrograph.path),
        scanned.remark,
        n_masked / scanned.mask.size,
        packed(scanned.mask) if n_masked else "",
        source.pixel_size_angstrom if source.pixel_size_from == "the header" else None,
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
