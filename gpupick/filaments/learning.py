"""Trains the classifier for an oriented window on a filament's axis, from a few marked lines.

The first round uses the lines as drawn, however rough. Later rounds train on the previous round's
traces, which are centred and include unmarked filaments, and on its false hits.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import NEUTRAL_GREY, Orientations, placements
from gpupick.backends.protocol import HEIGHT, SCORE_ONE, TOP, WIDTH, Backend, Cascade
from gpupick.backends.rotation import cut_windows
from gpupick.engine import haar
from gpupick.engine.gradient_boosting import TreeSettings
from gpupick.engine.mining import draw_by_score
from gpupick.engine.soft_cascade import Samples, learn_classifier
from gpupick.engine.template import fit_template, template_scores, with_prior
from gpupick.filaments import negatives
from gpupick.filaments.tracer import EVEN_EVIDENCE, Tracer, clutter_of
from gpupick.filaments.tracing import LEAST_LOG_ODDS, STEP_PX, WIDTH_PX, Trace, pixels_at
from gpupick.formats.filaments import Line, direction_deg, resampled, track_px
from gpupick.progress import Progress

WINDOW_PX = 41
ORIENTATIONS = Orientations(per_quarter=8, quarters=2)
_TREES = TreeSettings(
    n_trees=36, depth=4, features_per_level=48, learning_rate=0.4, first_learning_rate=0.5
)
_ICE_PASSING = 0.04
_N_FEATURES = 400
_BAND_WIDTHS = 1.6  # features lie within this of the axis
_ROUNDS = 2
_WINDOWS = 2000  # positive windows; each kind of negative is a share of this
# Contrast range of the augmented copies, relative to the filament's own.
_FAINTEST, _STRONGEST = 0.5, 3.0
_MOST_POWER = 1.6  # largest variance around the axis, relative to the median window's
_DOUBTFUL_EVIDENCE = EVEN_EVIDENCE / 3  # a trace with this much may be a faint filament
_EXTENSION_WIDTHS = 8
# Weight of a negative line, relative to a positive one of equal length. Weighting by length keeps
# one wrong mark among many from doing much harm.
_NEGATIVE_LINE_WEIGHT = 3.0
_OFF_AXIS_WIDTHS = (0.3, 1.3)


@dataclass(frozen=True, eq=False)
class MarkedImage:
    """Prepared (1, h, w) `channels`, with `lines` on filaments and `negative_lines` off them.

    `pseudo_labels` are lines that were found automatically. Traces replace them after one round.
    """

    channels: NDArray[np.uint8]
    usable: NDArray[np.bool_]
    lines: list[Line] = field(default_factory=list)
    negative_lines: list[Line] = field(default_factory=list)
    pseudo_labels: list[Line] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Learned:
    """The tracer, the mean window on the axis, and what is traced in each image."""

    tracer: Tracer
    average: NDArray[np.float32]
    traces: list[list[Trace]]


def learn_filaments(
    backend: Backend, images: list[MarkedImage], rng: np.random.Generator, progress: Progress
) -> Learned:
    features = _features(rng)
    labelled = [
        replace(image, lines=image.lines + _off_negatives(image.pseudo_labels, image))
        for image in images
    ]
    hits = [np.zeros(image.usable.shape, np.uint32) for image in images]
    open_areas = [_clear_of(image.lines + image.negative_lines, image) for image in labelled]
    for done in range(_ROUNDS):
        progress("Learning the filaments", 0.3 + 0.7 * done / _ROUNDS)
        samples, average = _samples(labelled, hits, open_areas, rng)
        cascade = _cascade(backend, samples, features, rng)
        clutter = [clutter_of(i.channels, ~i.usable, cascade) for i in labelled if i.lines]
        tracer = Tracer(cascade, ORIENTATIONS, float(np.median(clutter)))
        hits = [tracer.scan(backend, image.channels, ~image.usable) for image in images]
        traces = [tracer.traces(own, i.channels) for own, i in zip(hits, images, strict=True)]
        labelled = [_with_traced(*pair) for pair in zip(images, traces, strict=True)]
        if not any(image.lines for image in labelled):
            break
        open_areas = [
            _clear_of(
                [
                    *map(_extended, image.lines + image.negative_lines),
                    *_lines_above(own, _DOUBTFUL_EVIDENCE),
                ],
                image,
            )
            for image, own in zip(labelled, traces, strict=True)
        ]
    return Learned(tracer, average, traces)


def _cascade(
    backend: Backend, samples: Samples, features: NDArray[np.int32], rng: np.random.Generator
) -> Cascade:
    plain = samples[np.arange(len(samples.target)) < 2 * _WINDOWS]  # the filaments and the ice
    template = fit_template(plain.windows, plain.target, plain.weight, False, _row_basis())
    positive, negative = plain.weight * plain.target, plain.weight * (1 - plain.target)
    template, scores = with_prior(
        template, template_scores(template, plain.windows), positive, negative
    )
    classifier = learn_classifier(backend, samples, features, _TREES, rng, template)
    cascade = classifier.cascade(LEAST_LOG_ODDS / 2)
    # The trees' run time is proportional to the share of ice that passes the matched filter.
    floor = cascade.stages.floor.copy()
    floor[0] = max(floor[0], np.quantile(scores[negative > 0], 1 - _ICE_PASSING) * SCORE_ONE)
    return replace(cascade, stages=replace(cascade.stages, floor=floor))


def _lines_above(traces: list[Trace], evidence: float) -> list[Line]:
    return [trace.xy for trace in traces if trace.evidence >= evidence]


def _extended(line: Line) -> Line:
    """Return a line with straight ends added, where its filament may go on unseen."""
    angle = np.radians(np.nan_to_num(direction_deg(line)[[0, -1]]))
    first, last = _EXTENSION_WIDTHS * WIDTH_PX * np.c_[np.cos(angle), np.sin(angle)]
    return np.vstack([line[0] - first, line, line[-1] + last])


def _off_negatives(lines: list[Line], image: MarkedImage) -> list[Line]:
    clear = _clear_of(image.negative_lines, image)
    return [line for line in lines if _at(clear, line).mean() > 0.5]


def _with_traced(image: MarkedImage, traces: list[Trace]) -> MarkedImage:
    """Return the image labelled by its confident traces, plus the marked lines that they miss."""
    traced = _off_negatives(_lines_above(traces, EVEN_EVIDENCE), image)
    return replace(image, lines=traced + missed_lines(image, traces))


def missed_lines(image: MarkedImage, traces: list[Trace]) -> list[Line]:
    """Return the marked lines that no confident trace covers for most of their length."""
    untraced = _clear_of(_off_negatives(_lines_above(traces, EVEN_EVIDENCE), image), image)
    return [line for line in image.lines if _at(untraced, resampled(line, STEP_PX)).mean() > 0.5]


def _clear_of(lines: list[Line], image: MarkedImage) -> NDArray[np.bool_]:
    """Return an (h, w) mask of the usable pixels that are not near any of the lines."""
    from scipy import ndimage

    on_line = np.zeros_like(image.usable)
    for line in lines:
        on_line[pixels_at(resampled(line, 1), on_line.shape)] = True
    return image.usable & ~ndimage.maximum_filter(on_line, round(WIDTH_PX) + 1)


def _at(area: NDArray[np.bool_], xy: Line) -> NDArray[np.bool_]:
    return area[pixels_at(xy, area.shape)]


def _features(rng: np.random.Generator) -> NDArray[np.int32]:
    """Draw features along the whole axis, favouring the large ones, of which there are few."""
    pool = haar.haar_pool(WINDOW_PX, tuple(haar.TYPES))
    top, width, height = pool[:, 0, [TOP, WIDTH, HEIGHT]].T
    reach_px = np.maximum(WINDOW_PX / 2 - top, top + height - WINDOW_PX / 2)
    odds = (reach_px <= _BAND_WIDTHS * WIDTH_PX) * width * np.sqrt(height)
    chosen = rng.choice(len(pool), _N_FEATURES, replace=False, p=odds / odds.sum())
    return haar.symmetric_copies(pool[np.sort(chosen)], WINDOW_PX, "rectangle")


def _row_basis() -> NDArray[np.float64]:
    """Return the basis of a matched filter that is constant along the axis."""
    reach = WINDOW_PX // 2 + 1
    return 64.0 * np.eye(reach)[:, : round(_BAND_WIDTHS * WIDTH_PX)].repeat(reach, axis=0)


def _windows(image: MarkedImage, xy: Line, angle_deg: NDArray[np.float64]) -> NDArray[np.uint8]:
    return cut_windows(image.channels, placements(xy, angle_deg, (WINDOW_PX,) * 2), WINDOW_PX)


def _windows_on_lines(
    images: list[MarkedImage],
    lines: list[list[Line]],
    offset_px: NDArray[np.float64],
    rotation_deg: NDArray[np.float64],
    rng: np.random.Generator,
) -> NDArray[np.uint8]:
    """Cut one window for each offset from the axis and rotation, at a random place on a line."""
    places = [np.empty((0, 4))]
    for number, (image, own) in enumerate(zip(images, lines, strict=True)):
        for xy in (resampled(line, 1) for line in own):
            end_px = min(round(WIDTH_PX), len(xy) // 4)  # ends are seldom marked exactly
            rows = np.c_[np.full(len(xy), number), xy, direction_deg(xy)][end_px : len(xy) - end_px]
            places.append(rows[_at(image.usable, rows[:, 1:3])])
    every = np.concatenate(places)
    if not len(every):
        return np.empty((0, 1, WINDOW_PX, WINDOW_PX), np.uint8)
    number, x, y, angle_deg = every[np.sort(rng.integers(len(every), size=len(offset_px)))].T
    angle_deg = np.where(np.isnan(angle_deg), rng.uniform(0, 180, len(x)), angle_deg)
    angle = np.radians(angle_deg)
    xy = np.c_[x - offset_px * np.sin(angle), y + offset_px * np.cos(angle)]
    cut = (
        _windows(image, xy[number == i], (angle_deg + rotation_deg)[number == i])
        for i, image in enumerate(images)
    )
    return rng.permutation(np.concatenate(list(cut)))


def _background_windows(
    images: list[MarkedImage],
    hits: list[NDArray[np.uint32]],
    areas: list[NDArray[np.bool_]],
    count: int,
    rng: np.random.Generator,
) -> NDArray[np.uint8]:
    """Cut windows at random in the areas, favouring the places that scored high."""
    windows, total_px = [], max(sum(area.sum() for area in areas), 1)
    for image, own, area in zip(images, hits, areas, strict=True):
        drawn = draw_by_score(own, area.astype(np.float32), count * area.sum() // total_px + 1, rng)
        any_angle = rng.uniform(0, 180, len(drawn.xy))
        angle_deg = np.where(
            drawn.orientation < 0, any_angle, drawn.orientation * ORIENTATIONS.step_deg
        )
        windows.append(_windows(image, drawn.xy, angle_deg))
    return rng.permutation(np.concatenate(windows))[:count]


def _without_outliers(windows: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
    """Replace windows of far more contrast than most: they show ice on a line, or taken for one."""
    middle = slice(round(WINDOW_PX / 2 - WIDTH_PX), round(WINDOW_PX / 2 + WIDTH_PX))
    power = windows[:, 0, middle].var(axis=(1, 2), dtype=np.float32)
    rows = np.flatnonzero(power <= _MOST_POWER * np.median(power))
    return windows[np.resize(rng.permutation(rows), len(windows))]


def _length_px(lines: list[list[Line]]) -> float:
    return sum(track_px(line)[-1] + WIDTH_PX for own in lines for line in own)


def _samples(
    images: list[MarkedImage],
    hits: list[NDArray[np.uint32]],
    open_areas: list[NDArray[np.bool_]],
    rng: np.random.Generator,
) -> tuple[Samples, NDArray[np.float32]]:
    """Return the samples (filaments, then ice, then other negatives) and the mean filament."""

    def near(
        lines: list[list[Line]], count: int, low_px: float, high_px: float
    ) -> NDArray[np.uint8]:
        offset_px = rng.uniform(low_px, high_px, count) * rng.choice((-1, 1), count)
        rotation_deg = rng.uniform(-0.5, 0.5, count) * ORIENTATIONS.step_deg
        return _windows_on_lines(images, lines, offset_px, rotation_deg, rng)

    lines, negative_lines = (
        [image.lines for image in images],
        [image.negative_lines for image in images],
    )
    negative_share = _length_px(negative_lines) / _length_px(lines)
    on_axis = _without_outliers(near(lines, _WINDOWS, 0, 0.5), rng)
    average = on_axis[:, 0].mean(axis=0, dtype=np.float32)
    ice = _background_windows(
        images, [0 * own for own in hits], [i.usable for i in images], _WINDOWS, rng
    )
    # A few filaments give little variety. Mixing in ice makes fainter copies with fresh noise.
    share = rng.uniform(_FAINTEST, 1.2, (_WINDOWS, 1, 1, 1)).clip(max=1).astype(np.float32)
    grey = np.float32(NEUTRAL_GREY)
    mixed = share * (on_axis - grey) + np.sqrt(1 - share**2) * (rng.permutation(ice) - grey)
    # Also make stronger copies, since other micrographs may show the filaments more clearly.
    boost = rng.uniform(-4, 1, share.shape).clip(0) * (_STRONGEST - 1)
    mixed += boost * (average.mean(axis=1, keepdims=True) - grey)
    kinds = [
        (negatives.as_window(mixed), 1.0),
        (ice, 10.0),
        (
            _background_windows(
                images, hits, open_areas, _WINDOWS if any(map(np.any, hits)) else 0, rng
            ),
            1.0,
        ),
        (near(lines, _WINDOWS // 2, *np.multiply(_OFF_AXIS_WIDTHS, WIDTH_PX)), 1.0),
        (
            near(negative_lines, _WINDOWS // 2, 0, STEP_PX / 2),
            min(negative_share, 1) * _NEGATIVE_LINE_WEIGHT,
        ),
        (negatives.ends(on_axis[: _WINDOWS // 4], ice, rng), 0.5),
        (negatives.in_clutter(on_axis[: _WINDOWS // 2], ice, rng), 1.0),
        (negatives.contaminants(ice, average, WIDTH_PX, rng), 2.0),
    ]
    parts = [
        Samples(
            negatives.on_uneven_ice(windows, rng),
            np.full(len(windows), float(i == 0)),
            np.full(len(windows), weight * _WINDOWS / max(len(windows), 1)),
        )
        for i, (windows, weight) in enumerate(kinds)
    ]
    return Samples.joined(parts), average
