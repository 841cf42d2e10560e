"""Training a particle model, from micrographs and whatever labels there are."""

import logging
from collections.abc import Collection
from typing import Any

from gpupick.backends import open_backend
from gpupick.backends.protocol import Backend
from gpupick.errors import UsageError
from gpupick.particles.model import Model
from gpupick.particles.training.dataset import Dataset
from gpupick.particles.training.labels import LabelsLike, read_marks
from gpupick.particles.training.options import TrainingOptions, core_seconds
from gpupick.particles.training.trainer import Trainer
from gpupick.progress import Progress, silent

_log = logging.getLogger(__name__)


def train(
    micrographs: Any,
    labels: LabelsLike = None,
    *,
    negatives: LabelsLike = None,
    keep_classes: Collection[int] | None = None,
    backend: str | Backend = "auto",
    device: int | None = None,
    threads: int | None = None,
    progress: Progress = silent,
    **options: Any,
) -> Model:
    """Learn to pick what `labels` mark or, with none, the particles that the general model finds.

    `micrographs` are paths (files, folders, globs, a STAR list) or 2-D arrays. `labels` and
    `negatives` are a file or folder, or one (n, 2) array of x, y for each micrograph. If `labels`
    are classified, those in `keep_classes` are particles and the others are negatives. `options`
    are those of `TrainingOptions`. With a filament's width, a micrograph's labels are a list of (n,
    2) lines.
    """
    given = TrainingOptions(**options)
    if keep_classes is not None and labels is None:
        raise UsageError("`keep_classes` chooses among classified picks; give those as `labels`")
    engine = open_backend(
        backend, threads=threads, device=device, core_seconds=core_seconds(options)
    )
    dataset = Dataset(micrographs, given, engine)
    progress("Reading micrographs", 0.0)
    marks = read_marks(labels, negatives, dataset.micrographs, given, keep_classes)
    model = Trainer(dataset).train(marks, progress)
    for line in model.summary():
        _log.info("%s", line)
    for doubt in model.doubts:
        _log.warning("%s", doubt)
    return model
