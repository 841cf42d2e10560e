"""Training a particle model, from micrographs and whatever labels there are."""

import logging
from dataclasses import asdict
from typing import Any

import numpy as np

from gpupick.backends import open_backend
from gpupick.backends.protocol import Backend
from gpupick.particles.inspection import windows_left
from gpupick.particles.model import Model
from gpupick.particles.training.inputs import LabelsLike
from gpupick.particles.training.options import TrainingOptions
from gpupick.particles.training.qda import train_qda
from gpupick.particles.training.rounds import train_trees
from gpupick.particles.training.survey import labelled_by, survey
from gpupick.progress import Progress, silent

_INSPECTED_IMAGES = 2  # each stage's rejection rate is measured on these

_log = logging.getLogger(__name__)


def train(
    micrographs: Any,
    labels: LabelsLike = None,
    *,
    negatives: LabelsLike = None,
    backend: str | Backend = "auto",
    device: int | None = None,
    threads: int | None = None,
    progress: Progress = silent,
    **options: Any,
) -> Model:
    """Learn to pick what `labels` mark or, with none, what stands out at this diameter.

    `micrographs` are paths (files, folders, globs, a STAR list) or 2-D arrays. `labels` and
    `negatives` are a file or folder, or one (n, 2) array of x, y for each micrograph. `options`
    are those of `TrainingOptions`; `diameter_angstrom` or `diameter_px` is required.
    """
    settings = TrainingOptions(**options)
    backend = open_backend(backend, threads=threads, device=device)
    rng = np.random.default_rng(settings.seed)
    progress("Reading micrographs", 0.0)
    found = survey(backend, micrographs, labels, negatives, settings, rng)
    learn = train_qda if settings.learner == "qda" else train_trees
    n_projections = found.n_labels if settings.map else 0
    if settings.map:
        # Projections find the particles; these then teach their real detail and surroundings.
        progress("Learning from projections", 0.05)
        scout = learn(backend, found, settings, rng, silent).detector
        found = labelled_by(backend, found, scout, settings.bright, rng)
    outcome = learn(backend, found, settings, rng, progress)
    sample = [image.channels for image in found.images[:_INSPECTED_IMAGES]]
    progress("Trained", 1.0)
    model = Model(
        outcome.detector,
        settings.diameter_angstrom or found.diameter_angstrom,
        found.exposures[0].diameter_px,
        tuple(sorted({exposure.source.shape_yx for exposure in found.exposures})),
        settings.contrast,
        found.border_diameters,
        found.average(),
        {
            "options": asdict(settings),
            "micrographs": len(found.exposures),
            "labels": found.n_labels if found.is_labelled else 0,
            "seeds": 0 if found.is_labelled else found.n_labels,
            "projections": n_projections,
            "adopted": outcome.n_adopted,
            "held_out_recall": outcome.held_out_recall if found.is_labelled else None,
            "picks_per_micrograph": outcome.picks_per_micrograph,
            "windows_left": windows_left(backend, outcome.detector.cascade, sample),
        },
    )
    for line in model.summary():
        _log.info("%s", line)
    return model
