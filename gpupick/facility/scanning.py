"""Scans micrographs for their peaks. A scanner only reads."""

import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from gpupick.backends import gpu_count, open_backend
from gpupick.backends.protocol import Backend
from gpupick.errors import BackendError, DeviceMemoryError, GpupickError, UsageError
from gpupick.facility.job import ComputeOptions
from gpupick.facility.settings import PickConfig, fingerprint
from gpupick.formats import Micrograph, Picks
from gpupick.formats.store.entries import Scan, content_digest, packed, stamp_of
from gpupick.particles.picker import Picker, Scanned
from gpupick.particles.species import unclaimed

# A mixture's species are picked in turn on batches of this size, and share each model's scans.
SHARED_MICROGRAPHS = 256
latest_scans: dict[str, tuple[object, list[Any]]] = {}

Outcome = tuple[Scan, Picks] | GpupickError
Outcomes = Generator[tuple[int, Outcome], None, None]


class Scanner(Protocol):
    def scan(self, micrographs: Sequence[Micrograph]) -> Outcomes:
        """Yield each micrograph's index with its outcome, once, in any order."""


class LocalScanner:
    """Scans in this process."""

    def __init__(self, config: PickConfig, backend: Backend) -> None:
        self._contrast, configs = config.model.contrast, config.of_each_species()
        self._pickers = [one.picker(backend) for one in configs]
        self._keys = [
            fingerprint(one.model, one.picker_options()) for one in configs if configs[1:]
        ]

    def scan(self, micrographs: Sequence[Micrograph]) -> Outcomes:
        first, *others = self._pickers
        each = self._of_mixture(micrographs) if others else _scanned(first, micrographs)
        for place, scanned in enumerate(each):
            yield place, _outcome(micrographs[place], scanned, self._contrast)

    def _of_mixture(self, micrographs: Sequence[Micrograph]) -> Iterator[Scanned | GpupickError]:
        for start in range(0, len(micrographs), SHARED_MICROGRAPHS):
            some = micrographs[start : start + SHARED_MICROGRAPHS]
            each = [_shared(*pair, some) for pair in zip(self._pickers, self._keys, strict=True)]
            for outcomes in zip(*each, strict=True):
                faults = [one for one in outcomes if isinstance(one, GpupickError)]
                own, *others = outcomes
                yield faults[0] if faults else replace(own, peaks=unclaimed(own, others))


def _shared(picker: Picker, key: str, micrographs: Sequence[Micrograph]) -> list[Any]:
    """Scan, unless the run of another species has just scanned the same files with this model."""
    files = [(micrograph, stamp_of(micrograph.path)) for micrograph in micrographs]
    known, outcomes = latest_scans.get(key, (None, []))
    if known != files:
        latest_scans[key] = files, (outcomes := list(_scanned(picker, micrographs)))
    return outcomes


def _scanned(picker: Picker, micrographs: Sequence[Micrograph]) -> Iterator[Scanned | GpupickError]:
    place = 0
    while place < len(micrographs):
        try:
            for _, scanned in picker.scan_many(micrographs[place:]):
                yield scanned
                place += 1
        except DeviceMemoryError:
            # Even a batch of one did not fit, but other threads held memory too.
            yield _scanned_alone(picker, micrographs[place])
            place += 1


def _scanned_alone(picker: Picker, micrograph: Micrograph) -> Scanned | GpupickError:
    picker.backend.workers.wait_until_idle()
    try:
        ((_, scanned),) = picker.scan_many([micrograph])
    except DeviceMemoryError as error:
        return DeviceMemoryError(f"{micrograph.path}: {error}")
    return scanned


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
        scanned.verdict,
    )
    return scan, scanned.peaks


def device_numbers(compute: ComputeOptions) -> tuple[int, ...]:
    if not isinstance(compute.devices, str):
        return compute.devices
    if compute.backend not in ("auto", "cuda"):
        raise UsageError(f"--devices all counts GPUs, but the backend is {compute.backend}")
    try:
        return tuple(range(max(1, gpu_count())))
    except BackendError as error:
        raise BackendError(f"--devices all {error}") from None


def local_backend(compute: ComputeOptions, core_seconds: float = math.inf) -> Backend:
    """Return the backend of this process: that of the first device, if any is named."""
    device = next(iter(device_numbers(compute)), None)
    return open_backend(
        compute.backend, threads=compute.threads, device=device, core_seconds=core_seconds
    )
