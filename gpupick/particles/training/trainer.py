"""The one way from micrographs and marks to a model, for the API, the commands and the GUI."""

import logging
from dataclasses import replace

from gpupick.engine.suppression import clear_of
from gpupick.errors import InputError, UsageError
from gpupick.formats import Picks
from gpupick.particles.model import Model
from gpupick.particles.particle_model import ParticleModel
from gpupick.particles.training.boosting import MANY_LABELS
from gpupick.particles.training.corrections import StartingModel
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
from gpupick.particles.training.kinds import of_labelled_kind
from gpupick.particles.training.label_check import LabelCheck
from gpupick.particles.training.label_propagation import corrected
from gpupick.particles.training.labels import MIN_LABELS, Marks, require_enough
from gpupick.particles.training.options import TrainingOptions
from gpupick.particles.training.pseudo_labels import pseudo_labelled
from gpupick.particles.training.recalibration import recalibrated
from gpupick.particles.training.sampling import CLEAR_DIAMETERS
from gpupick.particles.training.sizing import Sizing, estimate_diameter_and_contrast
from gpupick.particles.verdicts import least_presence
from gpupick.progress import Progress, silent

INTERACTIVE_MICROGRAPHS = 5  # besides the marked ones; few, since a user waits for each model
# The general model adds to labels only if it finds nearly all of them, and many more.
_SEEN_AT_LABELS, _FOUND_SHARE, _LEAST_GAIN = 0.25, 0.9, 3

_Sample = tuple[list[Exposure], list[TrainingImage]]

_log = logging.getLogger(__name__)


class Trainer:
    """Learns every mark that it is given. The same marks always give the same model.

    It keeps the micrographs that it has read, so later calls cost less. `start` is the model that
    `correct` begins from. Without one, it is trained on the general model's pseudo-labels.
    """

    def __init__(self, dataset: Dataset, start: Model | None = None) -> None:
        self.dataset, self._start = dataset, start
        self._fitter = ParticleFitter(dataset)
        self._first = StartingModel(dataset, start) if isinstance(start, ParticleModel) else None
        self._sizing: Sizing | None = None
        if start:
            if start.traces_filaments != dataset.options.traces_filaments:
                raise UsageError(f"the first model is of {start.specimen}, and the options are not")
            dataset.options = _continuing(dataset.options, start)
            self._sizing = Sizing(dataset.options)

    def train(self, marks: Marks, progress: Progress = silent) -> Model:
        """Learn from the labels or, if there are none, from a map or the general model."""
        if self.dataset.options.traces_filaments:
            return fit_filaments(self.dataset, marks, progress, with_pseudo_labels=not marks.labels)
        return self._train_particles(marks, 0 if marks.labels else ENOUGH_MICROGRAPHS, progress)

    def correct(self, marks: Marks, progress: Progress = silent) -> Model:
        """Learn from marks, however few. The first model's picks stand in for the other labels.

        If the marks change few of those picks, the first model is only fine-tuned. Otherwise a new
        one is trained. Either way the first model's calibration is carried over.
        """
        dataset = self.dataset
        if self._start and not marks.micrographs:
            return self._start
        if dataset.options.traces_filaments:
            return fit_filaments(dataset, marks, progress, with_pseudo_labels=True)
        first = self._first = self._first or StartingModel(
            dataset,
            self._train_particles(Marks(), INTERACTIVE_MICROGRAPHS, progress),
        )
        if not marks.micrographs:
            return first.model
        exposures = dataset.sample(marks, dataset.order[:INTERACTIVE_MICROGRAPHS])
        require_unmasked(exposures)
        images, tuned, *_ = corrections = first.corrected(exposures, marks)
        if tuned is first.model:
            return tuned
        if not (model := tuned):
            require_enough("the marks", count_labels(images), "are left")
            n_labels = sum(map(len, marks.labels.values()))
            model = self._fitter.fit(exposures, images, progress, n_labels)
        if not first.model.calibration:  # its scores are no probabilities
            return model
        return recalibrated(model, exposures, corrections, first.model.threshold)

    def _train_particles(self, marks: Marks, n_spread: int, progress: Progress) -> ParticleModel:
        """Train on the marked micrographs, and on `n_spread` from all over the list."""
        dataset, labels, negatives = self.dataset, marks.label_xy, marks.mistake_xy
        if not self._sizing:
            self._sizing = estimate_diameter_and_contrast(dataset, labels or None)
            dataset.options = self._sizing.options
        exposures = dataset.sample(marks, dataset.order[:n_spread])
        self._describe(exposures, is_labelled=bool(labels))
        dataset.diameter_angstrom(exposures)  # refuses mixed pixel sizes before the work starts
        images = dataset.labelled_images(exposures, labels, negatives)
        if dataset.options.map:
            model = self._fitter.fit_map(exposures, images, dataset.options.map, progress)
        else:
            n_labels, labelled = count_labels(images), images
            if labels:
                check = LabelCheck(marks.name, exposures, labels, dataset.options)
                check.require_inside(negatives)
                check.require_signal()
                require_enough(marks.name, n_labels, "lie on usable ice")
                exposures, labelled = self._with_their_kind(marks, n_labels) or (exposures, images)
            else:
                exposures, labelled = self._without_labels(exposures, images)
            model = self._fitter.fit(
                exposures, labelled, progress, n_labels, labelled is not images
            )
        model.training["doubts"][:0] = self._sizing.doubts
        if not self._sizing.is_sure:
            model.training["weak_evidence"] = True
        return model

    def _without_labels(self, exposures: list[Exposure], marked: list[TrainingImage]) -> _Sample:
        """Pseudo-label the images with the general model, corrected by the user's negatives."""
        options = self.dataset.options
        exposures, marked, found = self._pseudo_labelled(exposures, marked)
        if (count := count_labels(found)) < MIN_LABELS:
            raise InputError(
                f"too few particles were found: {count}, and training needs {MIN_LABELS}; give "
                "more micrographs, or label some particles"
            )
        rng = random_stream(options.seed, "look-alikes")
        points = [i.label_xy for i in marked], [i.mistake_xy for i in marked]
        return exposures, corrected(found, *points, options.working_diameter_px, rng)

    def _with_their_kind(self, marks: Marks, n_labels: int) -> _Sample | None:
        """Extend a few labels with pseudo-labels of the same kind, from across the whole list."""
        dataset, options = self.dataset, self.dataset.options
        is_seen = self._sizing and self._sizing.probability >= _SEEN_AT_LABELS
        if not is_seen or n_labels >= MANY_LABELS or options.learner == "qda":
            return None
        exposures = dataset.sample(marks, dataset.order[:ENOUGH_MICROGRAPHS])
        marked = dataset.labelled_images(exposures, marks.label_xy, marks.mistake_xy)
        exposures, marked, found = self._pseudo_labelled(exposures, marked)
        n_found = sum(map(self._count_found, found, marked))
        if n_found < _FOUND_SHARE * n_labels or _total_weight(found) < _LEAST_GAIN * n_labels:
            return None
        rng = random_stream(options.seed, "kinds")
        images = of_labelled_kind(found, marked, options.working_diameter_px, rng)
        return (exposures, images) if _total_weight(images) >= _LEAST_GAIN * n_labels else None

    def _pseudo_labelled(
        self, exposures: list[Exposure], marked: list[TrainingImage]
    ) -> tuple[list[Exposure], list[TrainingImage], list[TrainingImage]]:
        """Return the exposures and images with particles or marks, and pseudo-labelled copies."""
        assert self._sizing
        seen_px = self._sizing.seen_share * self.dataset.options.working_diameter_px
        found, presence = pseudo_labelled(self.dataset.backend, marked, seen_px)
        least = least_presence(max(presence))
        kept = [
            i
            for i, image in enumerate(marked)
            if presence[i] >= least or len(image.label_xy) or len(image.mistake_xy)
        ]
        if n_left := len(marked) - len(kept):
            _log.info("Leaving out %d micrographs that show no particles", n_left)
        return [exposures[i] for i in kept], [marked[i] for i in kept], [found[i] for i in kept]

    def _count_found(self, found: TrainingImage, marked: TrainingImage) -> int:
        reach_px = CLEAR_DIAMETERS * self.dataset.options.working_diameter_px
        missed = clear_of(Picks.at(marked.label_xy), Picks.at(found.label_xy), reach_px)
        return len(marked.label_xy) - len(missed)

    def _describe(self, exposures: list[Exposure], is_labelled: bool) -> None:
        n_listed = len(self.dataset.micrographs)
        if not is_labelled and n_listed > max(len(exposures), ENOUGH_MICROGRAPHS):
            _log.info(
                "Training on %d of %d micrographs, drawn across all", len(exposures), n_listed
            )
        describe_scale(exposures)


def _total_weight(images: list[TrainingImage]) -> float:
    return float(sum(image.label_weight.sum() for image in images))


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
