"""Training a model that traces filaments, from micrographs and whatever lines there are."""

import logging
from dataclasses import asdict, replace

import numpy as np

from gpupick.errors import InputError
from gpupick.filaments.learning import Learned, MarkedImage, learn_filaments, missed_lines
from gpupick.filaments.mass import mass_along
from gpupick.filaments.pseudo_labels import clear_evidence, find_pseudo_labels
from gpupick.filaments.tracer import EVEN_EVIDENCE
from gpupick.filaments.tracing import WIDTH_PX, pixels_at
from gpupick.formats.filaments import lines_of, resampled
from gpupick.imaging.scale import border_distance_px, to_working
from gpupick.particles.detector import Detector
from gpupick.particles.filament_model import FilamentModel
from gpupick.particles.inspection import windows_left
from gpupick.particles.training.dataset import (
    ENOUGH_MICROGRAPHS,
    Dataset,
    Exposure,
    describe_scale,
    random_stream,
    typical,
)
from gpupick.particles.training.labels import Marks
from gpupick.progress import Progress

_BUDGET_PX = 2_000_000  # working pixels, beyond those of the marked micrographs
_LEAST_LENGTH_WIDTHS = 8  # of all the lines together
_LEAST_CLEAR_EVIDENCE = 100.0  # about 17 widths of a plain filament
_THRESHOLD = 0.5

_log = logging.getLogger(__name__)


def fit_filaments(
    dataset: Dataset, marks: Marks, progress: Progress, with_pseudo_labels: bool
) -> FilamentModel:
    """Learn the marked filaments and, `with_pseudo_labels`, those that a ridge filter detects."""
    progress("Looking for filaments", 0.1)
    sample = _LabelledSample(dataset, marks, with_pseudo_labels)
    describe_scale(sample.exposures)
    if dataset.options.contrast is None and sample.may_be_bright():
        options = replace(dataset.options, contrast="bright")
        dataset = Dataset(dataset.micrographs, options, dataset.backend)
        sample = _LabelledSample(dataset, marks, with_pseudo_labels)
    exposures, images = sample.exposures, sample.images
    if not (marks.labels or sample.has_clear_pseudo_labels):
        raise _too_few(marks, exposures[0])
    if _usable_length_widths(images) < _LEAST_LENGTH_WIDTHS:
        raise _too_few(marks, exposures[0])
    rng = random_stream(dataset.options.seed, "filaments")
    learned = learn_filaments(dataset.backend, images, rng, progress)
    traced = list(zip(images, learned.traces, strict=True))
    n_traced = sum(trace.evidence >= EVEN_EVIDENCE for own in learned.traces for trace in own)
    # A model also traces any chance lines that it was trained on, but few of them clearly.
    clear = sum(clear_evidence(own, image.channels, ~image.usable) for image, own in traced)
    if not (n_traced if marks.labels else clear >= _LEAST_CLEAR_EVIDENCE):
        raise _too_few(marks, exposures[0])
    n_lines = sum(len(image.lines) for image in images)
    n_missed = sum(len(missed_lines(*pair)) for pair in traced)
    if 2 * n_missed > n_lines:
        _log.warning(
            "The model misses %d of the %d filaments that taught it; mark more and clearer ones, "
            "or lower `threshold`",
            *(n_missed, n_lines),
        )
    n_pseudo_labels = sum(len(image.pseudo_labels) for image in images)
    progress("Trained", 1.0)
    return _model(dataset, exposures, learned, n_lines, n_pseudo_labels, n_traced)


class _LabelledSample:
    """A sample of the dataset, in the contrast of its options, with marks and pseudo-labels."""

    def __init__(self, dataset: Dataset, marks: Marks, with_pseudo_labels: bool) -> None:
        self._workers = dataset.backend.workers
        self.exposures = _sample(dataset, marks)
        images = [_marked(exposure, marks) for exposure in self.exposures]
        self.images, self._evidence = (
            self._pseudo_labelled(images) if with_pseudo_labels else (images, [0.0])
        )
        self.has_clear_pseudo_labels = any(self._evidence)

    def may_be_bright(self) -> bool:
        """Return whether the inverted images give stronger pseudo-labels.

        Without clear pseudo-labels, use the sign of the marked lines' mass.
        """
        if self.has_clear_pseudo_labels:
            best = int(np.argmax(self._evidence))
            is_enough = self._evidence[best] >= _LEAST_CLEAR_EVIDENCE
            compared = slice(best, best + 1) if is_enough else slice(None)
            _, bright = self._pseudo_labelled(
                [replace(i, channels=-i.channels) for i in self.images[compared]]
            )
            return sum(bright) > sum(self._evidence[compared])
        masses = [mass_along(line, image.channels) for image in self.images for line in image.lines]
        return not masses or bool(np.median(np.concatenate(masses)) < 0)

    def _pseudo_labelled(self, images: list[MarkedImage]) -> tuple[list[MarkedImage], list[float]]:
        """Return the images with their pseudo-labels, and the clear evidence in each."""
        found = find_pseudo_labels(
            self._workers, [(image.channels, ~image.usable) for image in images]
        )
        pairs = list(zip(images, found, strict=True))
        return (
            [replace(image, pseudo_labels=[trace.xy for trace in own]) for image, own in pairs],
            [clear_evidence(own, image.channels, ~image.usable) for image, own in pairs],
        )


def _sample(dataset: Dataset, marks: Marks) -> list[Exposure]:
    """Return the marked micrographs, and others for variety as far as the budget allows."""
    marked = marks.micrographs
    others = [number for number in dataset.order if number not in marked]
    first = dataset.sample(marks, () if marked else others[:2])[0]
    count = min(-(-_BUDGET_PX // first.masked.mask.size), ENOUGH_MICROGRAPHS)
    return dataset.sample(marks, others[: max(count - len(marked), 2)])


def _marked(exposure: Exposure, marks: Marks) -> MarkedImage:
    source, number = exposure.source, exposure.image.number
    lines, negatives = (
        lines_of(given[number]) if number in given else []
        for given in (marks.labels, marks.mistakes)
    )
    for line in (*lines, *negatives):
        outside = border_distance_px(line, source.shape_yx) < -4 * exposure.diameter_px
        if outside.any():
            (x, y), (height, width) = line[outside][0], source.shape_yx
            raise InputError(
                f"{source.title}: is {width} x {height} pixels, and a line reaches {x:g}, {y:g}; "
                "check that the labels are this micrograph's, and `binning`"
            )
    own_lines, own_negatives = (
        [to_working(line, exposure.step_px) for line in given] for given in (lines, negatives)
    )
    return MarkedImage(exposure.image.channels, ~exposure.masked.mask, own_lines, own_negatives)


def _usable_length_widths(images: list[MarkedImage]) -> float:
    return sum(
        image.usable[pixels_at(resampled(line, 1), image.usable.shape)].sum() / WIDTH_PX
        for image in images
        for line in (*image.lines, *image.pseudo_labels)
    )


def _too_few(marks: Marks, exposure: Exposure) -> InputError:
    width = f"{exposure.diameter_px:.3g} px wide"
    if not marks.labels:
        return InputError(
            f"no filament {width} is detected in these micrographs; check `filament_width_px` "
            "and any `contrast`, or, if they are short or faint, mark a few as `labels`"
        )
    return InputError(
        f"{marks.name}: do not lie on filaments {width}, or mark under "
        f"{_LEAST_LENGTH_WIDTHS} widths of them; check `filament_width_px`, `flip_y` and "
        "`binning`, or mark more"
    )


def _model(
    dataset: Dataset,
    exposures: list[Exposure],
    learned: Learned,
    n_lines: int,
    n_pseudo_labels: int,
    n_traced: int,
) -> FilamentModel:
    options, tracer = dataset.options, learned.tracer
    area = sum(exposure.masked.mask.size for exposure in exposures) / WIDTH_PX**2
    pixel_sizes = {exposure.source.pixel_size_angstrom for exposure in exposures}
    return FilamentModel(
        detector=Detector(tracer.cascade, tracer.orientations, WIDTH_PX),
        threshold=_THRESHOLD,
        diameter_angstrom=dataset.diameter_angstrom(exposures),
        diameter_px=typical(exposures).diameter_px,
        training_shapes=tuple(sorted({exposure.source.shape_yx for exposure in exposures})),
        contrast=options.contrast or "dark",
        average=learned.average,
        training={
            "options": asdict(options),
            "micrographs": len(exposures),
            "labels": n_lines,
            "seeds": n_pseudo_labels,
            "projections": 0,
            "held_out_recall": None,
            "picks_per_micrograph": n_traced / len(exposures),
            "picks_per_square_diameter": n_traced / area,
            "pixel_sizes_angstrom": sorted(size for size in pixel_sizes if size),
            "windows_left": windows_left(
                dataset.backend, tracer.cascade, [exposures[0].image.channels]
            ),
        },
        auto_masks=dataset.masking.kinds,
        clutter=tracer.clutter,
    )
