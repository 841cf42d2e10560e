"""The one way from micrographs and marks to a model, for the API, the commands and the GUI."""

import logging
from dataclasses import replace

from gpupick.errors import InputError, UsageError
from gpupick.particles.model import Model
from gpupick.particles.particle_model import ParticleModel
from gpupick.particles.training.corrections import FirstModel
from gpupick.particles.training.dataset import (
    ENOUGH_MICROGRAPHS,
    Dataset,
    Exposure,
    TrainingImage,
    count_labels,
    describe_scale,
    random_stream,
    require_unmasked,
)
from gpupick.particles.training.filaments import fit_filaments
from gpupick.particles.training.fitting import ParticleFitter
from gpupick.particles.training.label_check import LabelCheck
from gpupick.particles.training.labels import MIN_LABELS, Marks, require_enough
from gpupick.particles.training.look_alikes import corrected
from gpupick.particles.training.options import TrainingOptions
from gpupick.particles.training.pseudo_labels import pseudo_labelled
from gpupick.particles.training.sizing import Sizing, estimate_diameter_and_contrast
from gpupick.progress import Progress, silent

_INTERACTIVE_MICROGRAPHS = 5  # besides the marked ones; few, since a user waits for each model

_log = logging.getLogger(__name__)


class Trainer:
    """Learns every mark that it is given. The same marks always give the same model.

    It keeps the micrographs that it has read, so later calls cost less. `start` is the model that
    `correct` begins from; without one, the general model teaches it.
    """

    def __init__(self, dataset: Dataset, start: Model | None = None) -> None:
        self.dataset, self._start = dataset, start
        self._fitter = ParticleFitter(dataset)
        self._first = FirstModel(dataset, start) if isinstance(start, ParticleModel) else None
        self._sizing: Sizing | None = None
        if start:
            if start.traces_filaments != dataset.options.traces_filaments:
                raise UsageError(f"the first model is of {start.specimen}, and the options are not")
            dataset.options = _continuing(dataset.options, start)
            self._sizing = Sizing(dataset.options)

    def train(self, marks: Marks, progress: Progress = silent) -> Model:
        """Learn from the labels or, if there are none, from a map or the general model."""
        if self.dataset.options.traces_filaments:
            return fit_filaments(self.dataset, marks, progress, with_seeds=not marks.labels)
        return self._train_particles(marks, 0 if marks.labels else ENOUGH_MICROGRAPHS, progress)

    def correct(self, marks: Marks, progress: Progress = silent) -> Model:
        """Learn from marks, however few. The first model's picks stand in for the other labels.

        Marks that change few of those picks only fine-tune it. Others are learned anew.
        """
        dataset = self.dataset
        if self._start and not marks.micrographs:
            return self._start
        if dataset.options.traces_filaments:
            return fit_filaments(dataset, marks, progress, with_seeds=True)
        first = self._first = self._first or FirstModel(
            dataset,
            self._train_particles(Marks(), _INTERACTIVE_MICROGRAPHS, progress),
        )
        if not marks.micrographs:
            return first.model
        exposures = dataset.sample(marks, dataset.order[:_INTERACTIVE_MICROGRAPHS])
        require_unmasked(exposures)
        images, tuned = first.corrected(exposures, marks)
        if tuned:
            return tuned
        require_enough("the marks", count_labels(images), "are left")
        return self._fitter.fit(exposures, images, progress, sum(map(len, marks.labels.values())))

    def _train_particles(self, marks: Marks, n_spread: int, progress: Progress) -> ParticleModel:
        """Train on the marked micrographs, and on `n_spread` from all over the list."""
        dataset, labels, mistakes = self.dataset, marks.label_xy, marks.mistake_xy
        if not self._sizing:
            self._sizing = estimate_diameter_and_contrast(dataset, labels or None)
            dataset.options = self._sizing.options
        exposures = dataset.sample(marks, dataset.order[:n_spread])
        self._describe(exposures, is_labelled=bool(labels))
        dataset.diameter_angstrom(exposures)  # refuses mixed pixel sizes before the work starts
        images = dataset.labelled_images(exposures, labels, mistakes)
        if dataset.options.map:
            model = self._fitter.fit_map(exposures, images, dataset.options.map, progress)
        else:
            if labels:
                check = LabelCheck(marks.name, exposures, labels, dataset.options)
                check.require_inside(mistakes)
                check.require_signal()
                require_enough(marks.name, count_labels(images), "lie on usable ice")
            else:
                images = self._pseudo_labelled(images, self._sizing.seen_share)
            n_labels = count_labels(images) if labels else 0
            model = self._fitter.fit(exposures, images, progress, n_labels, recounts=not labels)
        model.training["doubts"] = list(self._sizing.doubts)
        if not self._sizing.is_sure:
            model.training["weak_evidence"] = True
        return model

    def _pseudo_labelled(
        self, images: list[TrainingImage], seen_share: float
    ) -> list[TrainingImage]:
        """Label the images by the general model, as the user's mistakes correct it."""
        options, backend = self.dataset.options, self.dataset.backend
        marked = [i.label_xy for i in images], [i.mistake_xy for i in images]
        labelled = pseudo_labelled(backend, images, seen_share * options.working_diameter_px)
        if (count := count_labels(labelled)) < MIN_LABELS:
            raise InputError(
                f"too few particles were found: {count}, and training needs {MIN_LABELS}; give "
                "more micrographs, or label some particles"
            )
        rng = random_stream(options.seed, "look-alikes")
        return corrected(labelled, *marked, options.working_diameter_px, rng)

    def _describe(self, exposures: list[Exposure], is_labelled: bool) -> None:
        n_listed = len(self.dataset.micrographs)
        if not is_labelled and n_listed > max(len(exposures), ENOUGH_MICROGRAPHS):
            _log.info(
                "Training on %d of %d micrographs, drawn across all", len(exposures), n_listed
            )
        describe_scale(exposures)


def _continuing(options: TrainingOptions, start: Model) -> TrainingOptions:
    """Return the options with a model's contrast, and its diameter unless they have one."""
    if options.diameter_px or options.diameter_angstrom:
        return replace(options, contrast=start.contrast)
    return replace(
        options,
        contrast=start.contrast,
        diameter_angstrom=start.diameter_angstrom,
        diameter_px=None if start.diameter_angstrom else start.diameter_px,
    )
