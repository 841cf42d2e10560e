"""The arguments of one run on an output folder."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpupick.backends.protocol import Backend
from gpupick.errors import UsageError
from gpupick.facility.settings import Changes


@dataclass(frozen=True)
class Training:
    """How to train the folder's own model. `options` are further arguments of `train`."""

    labels: tuple[Path, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)
    after_micrographs: int = 1
    is_live: bool = False  # more micrographs will come, so an unsure training can wait for them
    negatives: tuple[Path, ...] = ()

    @property
    def has_examples(self) -> bool:
        return bool(self.labels or self.options.get("map"))


@dataclass(frozen=True)
class ComputeOptions:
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
    """The folder keeps the `changes`. The rest applies to this run only.

    `inputs` are the arguments that named the micrographs. The folder keeps any list's columns.
    """

    out: Path
    changes: Changes = field(default_factory=dict)
    training: Training = field(default_factory=Training)
    compute: ComputeOptions = field(default_factory=ComputeOptions)
    inputs: tuple[str, ...] = ()
