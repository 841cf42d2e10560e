"""What a run is asked to do, and the fingerprints that tell whether that has changed."""

import json
from dataclasses import dataclass, field, is_dataclass
from pathlib import Path
from typing import Any

from gpupick.backends.protocol import Backend
from gpupick.errors import UsageError
from gpupick.filaments.segments import MIN_LENGTH_WIDTHS, SPACING_WIDTHS, Segmenting
from gpupick.formats.output import digest
from gpupick.imaging.mask_files import MaskFiles
from gpupick.particles.model import Model
from gpupick.particles.picker import Picker
from gpupick.particles.selection import BORDER_DIAMETERS, Selection


@dataclass(frozen=True)
class ScanSettings:
    """The keyword arguments of `Picker` that change its peaks. A change means scanning again.

    A new field reaches every Picker and the fingerprint. It may hold numbers, text and models.
    """

    diameter_angstrom: float | None = None
    diameter_px: float | None = None
    pixel_size_angstrom: float | None = None
    stride: int = 1
    exclude: Model | None = None
    mask: str | tuple[str, ...] | None = None
    auto_mask: bool = True

    def mask_files(self) -> MaskFiles | None:
        return MaskFiles(self.mask) if self.mask else None

    def picker(self, model: Model, backend: Backend) -> Picker:
        return Picker(model, backend, **vars(self))


@dataclass(frozen=True)
class Distance:
    """A length in Å or in stored pixels; exactly one of the two is set."""

    angstrom: float | None = None
    px: float | None = None

    def in_px(self, name: str, pixel_size_angstrom: float | None) -> float:
        if not self.angstrom:
            return self.px or 0.0
        if pixel_size_angstrom is None:
            raise UsageError(
                f"{name}: its pixel size is unknown, so {self.angstrom:g} Å cannot be turned into "
                "pixels; give --pixel-size, or the length in pixels"
            )
        return self.angstrom / pixel_size_angstrom


@dataclass(frozen=True)
class SelectionSettings:
    """Which of the stored peaks are picks. None stands for the default."""

    threshold: float | None = None
    border: Distance | None = None
    min_distance: Distance | None = None
    spacing: Distance | None = None
    min_length: Distance | None = None

    def selection(
        self, model: Model, name: str, pixel_size_angstrom: float | None, diameter_px: float
    ) -> Selection:
        border, min_distance, spacing, min_length = (
            default if length is None else length.in_px(name, pixel_size_angstrom) / diameter_px
            for length, default in (
                (self.border, BORDER_DIAMETERS),
                (self.min_distance, 0),
                (self.spacing, SPACING_WIDTHS),
                (self.min_length, MIN_LENGTH_WIDTHS),
            )
        )
        threshold = model.threshold if self.threshold is None else self.threshold
        return Selection(threshold, border, min_distance, Segmenting(spacing, min_length))


@dataclass(frozen=True)
class Training:
    """How to get a model if none is given.

    `options` are keyword arguments of `train`, with None for one that the call leaves open.
    """

    options: dict[str, Any]
    labels: tuple[Path, ...] = ()
    after_micrographs: int = 1
    is_live: bool = False  # more micrographs will come, and this model will pick them all

    @property
    def has_examples(self) -> bool:
        return bool(self.labels or self.options.get("map"))


@dataclass(frozen=True)
class Machines:
    """Where the scanning is done. `devices` is "all" or GPU numbers."""

    backend: str | Backend = "auto"
    threads: int | None = None
    devices: tuple[int, ...] | str = ()
    scheduler: str | None = None
    worker_wait_s: float = 600.0

    def __post_init__(self) -> None:
        if self.devices and self.scheduler:
            raise UsageError("give --devices or --scheduler; a cluster's workers use their own GPU")


@dataclass(frozen=True)
class Job:
    out: Path
    model: Model | Training
    scan: ScanSettings = field(default_factory=ScanSettings)
    selection: SelectionSettings = field(default_factory=SelectionSettings)
    file_format: str = "star"
    overlay: bool = False
    machines: Machines = field(default_factory=Machines)


def fingerprint(*values: Any) -> str:
    """Return a short text that is equal for equal values."""
    return digest(json.dumps(values, sort_keys=True, default=_plain).encode())


def _plain(value: Any) -> Any:
    if isinstance(value, Model):
        return digest(value.to_bytes())
    if is_dataclass(value):
        return vars(value)
    raise TypeError(f"a {type(value).__name__} has no fingerprint")
