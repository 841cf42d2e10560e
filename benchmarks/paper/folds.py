"""Leave-one-out models of one labelled set, each trained once and kept."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick import Model, Picker, Picks
from gpupick.backends.protocol import Backend
from gpupick.formats import Micrograph, find_micrographs, open_image, read_labels
from gpupick.particles.evaluation import Evaluation, Truth, train_without
from gpupick.particles.training.options import TrainingOptions
from gpupick.scoring import Curve, precision_recall

SPLITS = ("train", "test")


def labels_of(folder: Path, kind: str) -> dict[Micrograph, Picks]:
    """Pool the files in `train_KIND/` and `test_KIND/`, as far as those folders exist."""
    labels: dict[Micrograph, Picks] = {}
    for split in SPLITS:
        if (folder / f"{split}_{kind}").is_dir():
            micrographs = find_micrographs(folder / split).micrographs
            labels |= read_labels(folder / f"{split}_{kind}", micrographs).picks
    return labels


@dataclass(frozen=True)
class Run:
    """The verdicts on every micrograph, and the CPU time that picking one took."""

    verdicts: list[Evaluation]
    seconds: float

    @property
    def curve(self) -> Curve:
        return precision_recall(verdict.matching for verdict in self.verdicts)


@dataclass(frozen=True)
class Folds:
    """For each micrograph, a model that was trained on all the others."""

    truth: Truth
    models: dict[Micrograph, Model]
    backend: Backend

    @classmethod
    def train(cls, truth: Truth, backend: Backend, keep_in: Path) -> "Folds":
        models = {}
        for fold, micrograph in enumerate(truth.labels):
            path = keep_in / f"{fold}.npz"
            if not path.exists():
                train_without([micrograph], truth, backend).save(path)
            models[micrograph] = Model.load(path)
        return cls(truth, models, backend)

    def with_models(self, change: Callable[[Model], Model]) -> "Folds":
        return replace(self, models={m: change(model) for m, model in self.models.items()})

    def run(self, noise_sd: float = 0, stride: int = 1, exclude: "Folds | None" = None) -> Run:
        """Pick each micrograph with its own model, keeping every peak."""
        verdicts, seconds, rng = [], 0.0, np.random.default_rng(0)
        for micrograph, model in self.models.items():
            picker = Picker(
                model,
                self.backend,
                threshold=0,
                diameter_px=self.truth.options.diameter_px,
                stride=stride,
                exclude=exclude and exclude.models.get(micrograph),
            )
            image = with_noise(open_image(micrograph.path).read(), noise_sd, rng)
            start = time.process_time()
            picks = picker.pick(image)
            seconds += time.process_time() - start
            verdicts.append(self.truth.judge(micrograph, picks, model.threshold))
        return Run(verdicts, seconds / len(verdicts))


def with_noise(image: NDArray[Any], sd: float, rng: np.random.Generator) -> NDArray[np.float32]:
    """Scale an image to 0..1 and add white noise, as the paper does."""
    pixels = image.astype(np.float32)
    scaled = (pixels - pixels.min()) / np.ptp(pixels)
    return scaled + sd * rng.standard_normal(image.shape, np.float32)


def truth_of(folder: Path, kind: str, diameter_px: float, **options: Any) -> Truth:
    settings = TrainingOptions(diameter_px=diameter_px, **options)
    return Truth(labels_of(folder, kind), labels_of(folder, "doubtful"), settings)
