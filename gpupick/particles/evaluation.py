"""Scores picks against labels. The picks come from files or from cross-validation."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from gpupick.backends.protocol import Backend
from gpupick.drawing import BLUE, GREEN, RED, YELLOW, Circles, save_overlay
from gpupick.errors import InputError, UsageError
from gpupick.filaments.segments import segments_of
from gpupick.formats import Micrograph, Picks, read_labels
from gpupick.formats.coordinates.filaments import from_start_end
from gpupick.formats.filaments import TUBE_ID, are_filaments, lines_of
from gpupick.imaging.image import open_micrograph
from gpupick.particles.model import Model
from gpupick.particles.picker import Picker
from gpupick.particles.training import train
from gpupick.particles.training.options import TrainingOptions
from gpupick.progress import Progress, silent
from gpupick.scoring import Matching, OperatingPoint, match
from gpupick.scoring.filaments import FilamentMatching, match_filaments

PicksOf = dict[Micrograph, Picks]
_MISSED_STRIDE = 10  # Draw every nth point of a missed axis, which puts them half a width apart.


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One micrograph's picks against its labels. Picks below `threshold` are not reported."""

    micrograph: Micrograph
    diameter_px: float
    picks: Picks
    labels: Picks
    matching: Matching
    threshold: float

    def save_overlay(self, path: Path) -> None:
        matching, xy = self.matching, self.picks.xy
        kept = matching.score >= self.threshold
        groups = [
            Circles("Found", xy[kept & matching.is_true], GREEN),
            Circles("False", xy[kept & matching.is_false], RED),
            Circles("Missed", self.labels.xy[matching.missed(self.threshold)], YELLOW),
            Circles("Not counted", xy[kept & ~matching.is_true & ~matching.is_false], BLUE),
        ]
        image = open_micrograph(self.micrograph).pixels
        save_overlay(path, image, groups, self.diameter_px, title=self.micrograph.name)


@dataclass(frozen=True, eq=False)
class FilamentEvaluation:
    """One micrograph's segments against its traced axes."""

    micrograph: Micrograph
    width_px: float
    n_filaments: int
    matching: FilamentMatching

    def save_overlay(self, path: Path) -> None:
        matching = self.matching
        missed = Picks.at(matching.axis_xy[~matching.is_found][::_MISSED_STRIDE])
        groups = [
            Circles.of(matching.segments[matching.is_true], "Found", GREEN),
            Circles.of(_as_dots(matching.segments[~matching.is_true]), "False", RED),
            Circles.of(_as_dots(missed), "Missed", YELLOW),
        ]
        image = open_micrograph(self.micrograph).pixels
        save_overlay(path, image, groups, self.width_px, title=self.micrograph.name)


def _as_dots(points: Picks) -> Picks:
    return points.with_columns({TUBE_ID: range(len(points))})


@dataclass(frozen=True, eq=False)
class Truth:
    """The labels of each labelled micrograph. `options` gives the scale, and how to train."""

    labels: PicksOf
    doubtful: PicksOf
    options: TrainingOptions

    def judge(self, micrograph: Micrograph, picks: Picks, threshold: float) -> Evaluation:
        labels, (shape_yx, diameter_px) = self.labels[micrograph], self._scale(micrograph)
        if any(len(own) and are_filaments(own) for own in (picks, labels)):
            raise UsageError(
                f"{micrograph.path}: its picks or labels are filaments; give `filament_width_px` "
                "in place of the diameter"
            )
        ignored = self.doubtful.get(micrograph, Picks.at([])).xy
        matching = match(picks.xy, picks.score, labels.xy, shape_yx, diameter_px, ignored)
        return Evaluation(micrograph, diameter_px, picks, labels, matching, threshold)

    def judge_filaments(self, micrograph: Micrograph, picks: Picks) -> FilamentEvaluation:
        axes = from_start_end(self.labels[micrograph], f"the labels of {micrograph.path}")
        shape_yx, width_px = self._scale(micrograph)
        segments = segments_of(picks, f"the picks of {micrograph.path}", width_px)
        matching = match_filaments(segments, axes, shape_yx, width_px)
        return FilamentEvaluation(micrograph, width_px, len(lines_of(axes)), matching)

    def _scale(self, micrograph: Micrograph) -> tuple[tuple[int, int], float]:
        options = self.options
        source = open_micrograph(micrograph, options.pixel_size_angstrom)
        diameter_px = options.diameter_px or source.diameter_px(options.diameter_angstrom or 0)
        return source.shape_yx, diameter_px


def read_truth(
    labels_path: Path,
    doubtful_path: Path | None,
    micrographs: Sequence[Micrograph],
    options: TrainingOptions,
) -> Truth:
    def read(path: Path, negatives: bool = False) -> PicksOf:
        return _read(
            path,
            micrographs,
            options.pixel_size_angstrom,
            options.flip_y,
            options.binning,
            negatives,
        )

    labels = read(labels_path)
    if not any(map(len, labels.values())):
        raise InputError(f"{labels_path}: holds no labels for these micrographs")
    return Truth(labels, read(doubtful_path, negatives=True) if doubtful_path else {}, options)


def judge_files(
    picks_path: Path, truth: Truth, micrographs: Sequence[Micrograph], threshold: float
) -> list[Evaluation]:
    """Judge the coordinate files of every labelled micrograph."""
    picks = read_picks(picks_path, truth, micrographs)
    return [truth.judge(micrograph, own, threshold) for micrograph, own in picks.items()]


def read_picks(picks_path: Path, truth: Truth, micrographs: Sequence[Micrograph]) -> PicksOf:
    picks = _read(picks_path, micrographs, truth.options.pixel_size_angstrom)
    for micrograph in truth.labels:
        if micrograph not in picks:
            raise InputError(
                f"{picks_path}: holds no picks for {micrograph.path}; pick it, accept it if "
                "`gpupick curate` dropped it, or leave it out"
            )
    return {micrograph: picks[micrograph] for micrograph in truth.labels}


def folds_of(micrographs: Sequence[Micrograph], n_folds: int | None) -> list[list[Micrograph]]:
    """Assign the micrographs to folds round-robin. None gives one fold per micrograph."""
    count = len(micrographs) if n_folds is None else n_folds
    if not 2 <= count <= len(micrographs):
        raise UsageError(
            f"{len(micrographs)} labelled micrographs cannot make {max(count, 2)} folds; "
            "each fold needs one, so label more or ask for fewer"
        )
    return [list(micrographs[fold::count]) for fold in range(count)]


def train_without(held_out: Sequence[Micrograph], truth: Truth, backend: Backend) -> Model:
    rest = [micrograph for micrograph in truth.labels if micrograph not in held_out]
    return train(rest, [truth.labels[m] for m in rest], backend=backend, **asdict(truth.options))


def cross_validate(
    truth: Truth, n_folds: int | None, backend: Backend, progress: Progress = silent
) -> Iterator[Evaluation]:
    """Judge every peak of each micrograph, found by a model trained on the other folds."""
    for micrograph, picks, model in held_out_picks(truth, n_folds, backend, 0, progress):
        yield truth.judge(micrograph, picks, model.threshold)


def held_out_picks(
    truth: Truth, n_folds: int | None, backend: Backend, threshold: float | None, progress: Progress
) -> Iterator[tuple[Micrograph, Picks, Model]]:
    folds = folds_of(list(truth.labels), n_folds)
    for i, held_out in enumerate(folds):
        progress(f"Fold {i + 1} of {len(folds)}", i / len(folds))
        model = train_without(held_out, truth, backend)
        scale = truth.options
        picker = Picker(
            model,
            backend,
            threshold=threshold,
            diameter_angstrom=scale.diameter_angstrom,
            diameter_px=scale.diameter_px,
            pixel_size_angstrom=scale.pixel_size_angstrom,
        )
        for micrograph, picks in picker.pick_many(held_out):
            yield micrograph, picks, model


def reported(verdicts: Sequence[Evaluation]) -> OperatingPoint:
    """Pool the picks that pass their own micrograph's threshold."""
    counts = [0, 0, 0]
    for verdict in verdicts:
        matching = verdict.matching
        kept = matching.score >= verdict.threshold
        own = (matching.is_true[kept], matching.is_false[kept], matching.label_counts)
        counts = [total + int(flags.sum()) for total, flags in zip(counts, own, strict=True)]
    return OperatingPoint(float("nan"), *counts)


def _read(
    path: Path,
    micrographs: Sequence[Micrograph],
    pixel_size_angstrom: float | None,
    flip_y: bool = False,
    binning: float = 1.0,
    negatives: bool = False,
) -> PicksOf:
    found = read_labels(
        path,
        micrographs,
        flip_y=flip_y,
        binning=binning,
        pixel_size_angstrom=pixel_size_angstrom,
        cbox_threshold=0,
        negatives=negatives,
    )
    found.report()
    return found.picks
