"""A trained finder of membranes or synapses, and its file."""

import math
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.protocol import Backend
from gpupick.engine import model_file
from gpupick.imaging.grey_levels import CONTRASTS
from gpupick.sections.discs.classifier import DiscClassifier
from gpupick.sections.haar.classifier import HaarClassifier
from gpupick.sections.presets import KINDS
from gpupick.sections.tiles import blurred

MIN_STEP_PX, MAX_STEP_PX = 0.25, 1000
_MAX_MARGIN_PX = 256


@dataclass(frozen=True, eq=False)
class Model:
    """What `train` makes and `detect` uses.

    `size_px` and `step_px`, a working pixel's side, are in the training sections' pixels.
    `node_rates` is (n, 2): the shares of training positives and negatives left after each node.
    """

    kind: str
    classifier: HaarClassifier | DiscClassifier
    node_rates: NDArray[np.float64]
    size_px: float
    step_px: float
    pixel_size_angstrom: float | None
    contrast: str
    smoothing_passes: int
    suppression_working_px: float
    threshold: float

    @property
    def margin_px(self) -> int:
        return self.classifier.margin_px + 2 * self.smoothing_passes

    def scores(self, backend: Backend, grey: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Return scores in 0..1 for the working grey levels inside a margin of `margin_px`."""
        scores = self.classifier.scores(backend, grey)
        for _ in range(self.smoothing_passes):
            scores = blurred(scores)
        return scores

    def summary(self) -> list[str]:
        """Return lines that say what training found."""
        true_rate, false_rate = self.node_rates[-1]
        extent = "wide" if self.kind == "membranes" else "across"
        return [
            f"{self.kind.title()} are {self.contrast} and about {self.size_px:.1f} px {extent}; "
            f"one working pixel is {self.step_px:.2f} px",
            f"{len(self.node_rates)} nodes pass {true_rate:.1%} of the training positives and "
            f"{false_rate:.1%} of the negatives. Threshold {self.threshold:.3f}",
        ]

    def to_bytes(self) -> bytes:
        settings = {field.name: getattr(self, field.name) for field in fields(self)[3:]}
        arrays = self.classifier.arrays() | {"node_rates": self.node_rates}
        return model_file.model_bytes(
            self.kind, settings | {"preset": self.classifier.preset}, arrays
        )

    def save(self, path: str | Path) -> None:
        model_file.save_model(path, self.to_bytes())

    @classmethod
    def load(cls, path: str | Path) -> Self:
        with model_file.open_model(path, *KINDS) as (kind, settings, arrays):
            readers: dict[str, Any] = {c.preset: c for c in (HaarClassifier, DiscClassifier)}
            classifier = readers[settings.pop("preset")].from_arrays(arrays)
            model = cls(kind, classifier, arrays["node_rates"].reshape(-1, 2), **settings)
            model._check()
            return model

    def _check(self) -> None:
        pixel_size = 1 if self.pixel_size_angstrom is None else self.pixel_size_angstrom
        is_possible = {
            "scale": MIN_STEP_PX <= self.step_px <= MAX_STEP_PX and 0 < self.size_px < math.inf,
            "pixel size": 0 < pixel_size < math.inf,
            "contrast": self.contrast in CONTRASTS,
            "smoothing": isinstance(self.smoothing_passes, int) and self.smoothing_passes >= 0,
            "reach": self.margin_px <= _MAX_MARGIN_PX,
            "suppression": 0 <= self.suppression_working_px <= _MAX_MARGIN_PX,
            "threshold": 0 <= self.threshold <= 1,
        }
        for what, possible in is_possible.items():
            if not possible:
                raise ValueError(f"its {what} is impossible")
