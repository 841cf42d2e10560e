"""What models of particles and of filaments share: their scale, their summary and their file."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.preparation import Prepared
from gpupick.backends.protocol import Backend, BackendArray
from gpupick.engine import model_file
from gpupick.errors import UsageError
from gpupick.filaments.segments import Segmenting
from gpupick.formats import Picks
from gpupick.formats.verdict import Verdict
from gpupick.imaging.image import Image
from gpupick.particles.detector import Detector
from gpupick.particles.masks import Masked
from gpupick.particles.training_picture import TrainingPicture

KIND = "particles"  # in the file, for filaments too
CONTRASTS = ("dark", "bright")
_BOX_DIAMETERS = 1.6
_LIKE_LABELS = "of particles as clear as the labels"


@dataclass(frozen=True, eq=False)
class WorkingImage:
    """A micrograph, prepared and masked at a model's scale. `diameter_px` is in stored pixels."""

    source: Image
    diameter_px: float
    masked: Masked


class Found(NamedTuple):
    """Unmasked peaks in stored pixels, by falling score, and any reason to doubt them."""

    peaks: Picks
    verdict: Verdict
    remark: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Model(ABC):
    """What `train` makes and `Picker` uses: a `ParticleModel` or a `FilamentModel`.

    `threshold` is the score from which a peak is a pick. `diameter_px` and `training_shapes` are in
    the training micrographs' pixels. `average` is the mean training window. `training` records the
    settings and what training found. `auto_masks` names the kinds of junk that picking masks.
    """

    detector: Detector
    threshold: float
    diameter_angstrom: float | None
    diameter_px: float
    training_shapes: tuple[tuple[int, int], ...]
    contrast: str
    average: NDArray[np.float32]
    training: dict[str, Any]
    auto_masks: tuple[str, ...]
    picture: TrainingPicture | None = None  # is not kept in the file

    traces_filaments: ClassVar[bool]  # options, marks and file formats must agree with it
    specimen: ClassVar[str]  # what messages call the things that it finds
    picks_name: ClassVar[str]  # what they call the rows of its coordinate files
    usual_masks: ClassVar[tuple[str, ...]]

    @abstractmethod
    def check_picking(self, stride: int, segmenting: Segmenting) -> None:
        """Refuse the options that this model cannot follow."""

    @abstractmethod
    def start_scan(self, backend: Backend, prepared: Prepared, stride: int) -> list[BackendArray]:
        """Hand a batch to the backend, and return what `find_peaks` will need on the host."""

    @abstractmethod
    def find_peaks(
        self, backend: Backend, images: Sequence[WorkingImage], stride: int, *scanned: NDArray[Any]
    ) -> list[Found]:
        """Return the peaks in a batch: centres, or points along filaments' axes."""

    def units_warning(self, pixel_size_angstrom: float | None) -> str:
        """Return a warning if picks lack their usual units at this pixel size, or else ""."""
        return ""

    @property
    def box_px(self) -> int:
        """A box that holds the particle and its fringes, of a size that FFTs handle well."""
        fast = (factor << power for factor in (4, 5, 6, 7) for power in range(1, 16))
        return min(size for size in fast if size >= _BOX_DIAMETERS * self.diameter_px)

    def diameter_px_in(self, source: Image) -> float:
        """Return the particle's diameter in a micrograph's pixels, or ask for what is missing."""
        if self.diameter_angstrom is not None:
            return source.diameter_px(self.diameter_angstrom)
        if source.pixel_size_angstrom is None and source.shape_yx in self.training_shapes:
            return self.diameter_px
        difference = "has a pixel size" if source.pixel_size_angstrom else "has another shape"
        raise UsageError(
            f"{source.title}: the model was trained on micrographs of unknown pixel size, with a "
            f"diameter of {self.diameter_px:g} px, and this one {difference}; give "
            "`diameter_angstrom` or `diameter_px`"
        )

    def size_relative_to(self, other: "Model") -> float:
        """Return this diameter over another model's."""
        if self.diameter_angstrom and other.diameter_angstrom:
            return self.diameter_angstrom / other.diameter_angstrom
        if set(self.training_shapes).isdisjoint(other.training_shapes):
            raise UsageError(
                "one of the two models knows no pixel size, and they were trained on micrographs "
                "of different shapes, so their scales cannot be compared; train with "
                "`pixel_size_angstrom`"
            )
        return self.diameter_px / other.diameter_px

    def summary(self) -> list[str]:
        """Return lines that say what training chose and found."""
        detector, found = self.detector, self.training
        n_orientations, cascade = detector.orientations.count, detector.cascade
        names = {"labels": "labels", "seeds": "pseudo-labels"}  # by their keys in the model file
        counts = (f"{found[key]} {name}" for key, name in names.items() if found[key])
        trained_on = " and ".join(counts)
        if found["projections"]:
            trained_on = (
                f"{found['projections']} projections and the {found['seeds']} picks that they gave"
            )
        n_marks = found.get("tuning_marks")
        tuned = f", and fine-tuned by {n_marks} mark{'s' * (n_marks != 1)}" if n_marks else ""
        recall, n_images = found["held_out_recall"], found["micrographs"]
        unmasked = [kind for kind in self.usual_masks if kind not in self.auto_masks]
        return [
            f"Learned from {trained_on} on {n_images} micrograph{'s' * (n_images > 1)}{tuned}",
            f"Working diameter {detector.diameter_px:g} px, window {cascade.window_px} px, "
            f"{n_orientations} orientation{'s' * (n_orientations > 1)}, "
            f"{len(cascade.trees)} trees in {len(cascade.stages.end)} stages",
            self._describe_threshold()
            + (f". Not masked: {', '.join(unmasked)}" if unmasked else ""),
            ("" if recall is None else f"Held-out recall {recall:.2f}, {_LIKE_LABELS}. ")
            + f"Expect about {self._describe_yield()} per micrograph",
        ]

    @property
    def doubts(self) -> list[str]:
        """Warnings from training: what was uncertain, and any other particles that it saw."""
        return self.training.get("doubts", [])

    def _describe_threshold(self) -> str:
        return f"Threshold {self.threshold:.3f}"

    @abstractmethod
    def _describe_yield(self) -> str:
        """Return the usual yield of a micrograph as text, such as "120 picks"."""

    def __repr__(self) -> str:
        size = f"{self.diameter_px:.4g} px"
        size = f"{self.diameter_angstrom:.4g} Å ({size})" if self.diameter_angstrom else size
        return "\n  ".join([f"Model of {self.contrast} {self.specimen} of {size}", *self.summary()])

    @abstractmethod
    def _own_settings(self) -> dict[str, Any]:
        """Return the entries of the file's header that only this type of model fills."""

    def to_bytes(self) -> bytes:
        detector = self.detector
        settings = {
            "orientations": asdict(detector.orientations),
            "working_diameter_px": detector.diameter_px,
            "suppression_working_px": detector.suppression_px,
            "calibration": None,
            "threshold": self.threshold,
            "usual_skew": None,
            "by_components": detector.by_components,
            "on_candidates": detector.on_candidates,
            "diameter_angstrom": self.diameter_angstrom,
            "diameter_px": self.diameter_px,
            "training_shapes": self.training_shapes,
            "contrast": self.contrast,
            "training": self.training,
            "auto_masks": self.auto_masks,
        }
        settings |= self._own_settings()
        arrays = model_file.cascade_arrays(detector.cascade) | {"average": self.average}
        return model_file.model_bytes(KIND, settings, arrays)

    def save(self, path: str | Path) -> None:
        model_file.save_model(path, self.to_bytes())

    @staticmethod
    def load(path: str | Path) -> "Model":
        """Return a model of the type that the file holds."""
        from gpupick.particles.loading import load_model  # which imports both types

        return load_model(path)
