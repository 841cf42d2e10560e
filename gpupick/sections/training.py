"""Training a model of membranes or synapses."""

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from gpupick.backends import open_backend
from gpupick.backends.protocol import Backend
from gpupick.errors import InputError, UsageError
from gpupick.imaging.image import Image
from gpupick.imaging.scale import to_bytes
from gpupick.progress import Progress, silent
from gpupick.sections.discs.classifier import DiscClassifier, Scales, train_discs
from gpupick.sections.discs.keypoints import ANY_SCALE, require_scikit_image
from gpupick.sections.discs.nodes import NodeSettings
from gpupick.sections.haar.classifier import HaarClassifier
from gpupick.sections.haar.training import train_haar
from gpupick.sections.labelled_tiles import LabelledTile, choose_tiles
from gpupick.sections.labels import LabelSource, read_marks, read_masks, white_on_black
from gpupick.sections.measuring import dots_as_points
from gpupick.sections.model import MAX_STEP_PX, Model
from gpupick.sections.opening import ImageLike, open_sections
from gpupick.sections.presets import PRESET_NAMES, PRESETS, Preset
from gpupick.sections.targets import Labelling, appearance_of, labelled_section

_THRESHOLD_TILES = 12
_log = logging.getLogger(__name__)


def train(
    images: ImageLike | Iterable[ImageLike],
    *,
    membranes: LabelSource | None = None,
    synapses: LabelSource | None = None,
    negatives: LabelSource | None = None,
    labelled: LabelSource | None = None,
    flip_y: bool = False,
    preset: str = "haar",
    size_px: float | None = None,
    pixel_size_angstrom: float | None = None,
    key_point_scales_px: Scales | None = None,
    seed: int = 0,
    backend: str | Backend = "auto",
    threads: int | None = None,
    progress: Progress = silent,
    **node_settings: str | float | None,
) -> Model:
    """Learn membranes from masks, or synapses from masks or points.

    `negatives` mark look-alikes of synapses, and `labelled` masks show where the labels are
    complete. `size_px` replaces the measured size of the objects. The `discs` preset also takes
    `key_point_scales_px`, a range of SIFT sigmas, and the fields of `NodeSettings`.
    """
    kind, source = select_label_kind(membranes, synapses)
    settings = _settings(preset, kind, node_settings, key_point_scales_px)
    if negatives is not None and kind == "membranes":
        raise UsageError("`negatives` are for synapses; what a membrane mask omits is negative")
    if not 0 < (1 if size_px is None else size_px) <= MAX_STEP_PX:
        raise UsageError(f"the size is {size_px} px; give one above 0 and up to {MAX_STEP_PX}")
    engine, rng = open_backend(backend, threads=threads), np.random.default_rng(seed)

    progress("Reading sections and labels", 0)
    sections = open_sections(images)
    labelling = _labelling(sections, kind, source, negatives, labelled, flip_y)
    pixel_size_angstrom = _pixel_size(labelling.sections, pixel_size_angstrom)
    appearance = appearance_of(labelling, settings, size_px)
    targets = engine.workers.map(
        lambda s: labelled_section(s, labelling, settings, appearance), labelling.sections
    )
    tiles = choose_tiles(targets, rng)
    _require_both_classes(tiles, kind)

    progress("Boosting the cascade", 0.15)
    classifier: HaarClassifier | DiscClassifier
    if isinstance(settings.learning, NodeSettings):
        low, high = (scale / appearance.step_px for scale in key_point_scales_px or ANY_SCALE)
        scales = (low, high) if kind == "synapses" else None
        classifier, rates = train_discs(engine.workers, tiles, settings.learning, scales, rng)
        threshold = len(rates) / (len(rates) + 1)  # the score of what passes every node
    else:
        classifier, rates = train_haar(engine, tiles, settings.learning, rng)
        threshold = 0.5
    model = Model(
        kind,
        classifier,
        rates,
        appearance.size_px,
        appearance.step_px,
        pixel_size_angstrom,
        appearance.contrast,
        settings.smoothing_passes,
        settings.suppression_px * appearance.size_px / appearance.step_px / settings.size_px,
        threshold,
    )
    if kind == "synapses":
        return model
    progress("Setting the threshold", 0.9)
    return replace(model, threshold=_best_threshold(engine, model, tiles[:_THRESHOLD_TILES]))


def select_label_kind(
    membranes: LabelSource | None, synapses: LabelSource | None
) -> tuple[str, LabelSource]:
    if membranes is not None and synapses is None:
        return "membranes", membranes
    if synapses is not None and membranes is None:
        return "synapses", synapses
    raise UsageError("give either `membranes` or `synapses`")


def _settings(name: str, kind: str, node_settings: dict, scales_px: Scales | None) -> Preset:
    if name not in PRESET_NAMES:
        raise UsageError(f"no preset is named {name!r}; choose {' or '.join(PRESET_NAMES)}")
    settings = PRESETS[name, kind]
    given = {field: value for field, value in node_settings.items() if value is not None}
    NodeSettings(**given)
    if (name, kind) == ("discs", "synapses"):
        require_scikit_image()
    elif scales_px is not None:
        raise UsageError("`key_point_scales_px` needs `preset='discs'` and `synapses`")
    if given and name != "discs":
        raise UsageError(f"`{next(iter(given))}` needs `preset='discs'`")
    return replace(settings, learning=replace(settings.learning, **given))


def _labelling(
    sections: Sequence[Image],
    kind: str,
    source: LabelSource,
    negatives: LabelSource | None,
    labelled: LabelSource | None,
    flip_y: bool,
) -> Labelling:
    read = read_masks if kind == "membranes" else read_marks
    marks = white_on_black(read(source, sections, kind, flip_y))
    look_alikes = {} if negatives is None else read_marks(negatives, sections, "negatives", flip_y)
    regions = {} if labelled is None else read_masks(labelled, sections, "labelled", flip_y)
    if kind == "synapses":
        marks = {section: dots_as_points(own) for section, own in marks.items()}
        look_alikes = {section: dots_as_points(own) for section, own in look_alikes.items()}
    labelling = Labelling(kind, marks, look_alikes, regions)
    if n_left_out := len(sections) - len(labelling.sections):
        _log.info("%d of %d sections have no labels and are left out", n_left_out, len(sections))
    return labelling


def _pixel_size(sections: Sequence[Image], given_angstrom: float | None) -> float | None:
    if given_angstrom is not None:
        if not 0 < given_angstrom < math.inf:
            raise UsageError(f"the pixel size is {given_angstrom} Å; it must be above 0")
        return given_angstrom
    known = sorted(s.pixel_size_angstrom for s in sections if s.pixel_size_angstrom)
    if known and known[-1] > 1.1 * known[0]:
        raise InputError(
            f"the sections' pixel sizes run from {known[0]:g} to {known[-1]:g} Å; train on one "
            "magnification, or give `pixel_size_angstrom` if the headers are wrong"
        )
    return known[len(known) // 2] if known else None


def _require_both_classes(tiles: Sequence[LabelledTile], kind: str) -> None:
    is_positive = [tile.target[tile.weight > 0] >= 0.5 for tile in tiles]
    if not any(each.any() for each in is_positive):
        raise InputError(f"no {kind} lie in the labelled area; check `labelled` and `size_px`")
    if all(each.all() for each in is_positive):
        raise InputError(f"the labelled area holds only {kind}; give a larger one with `labelled`")


def _best_threshold(backend: Backend, model: Model, tiles: Sequence[LabelledTile]) -> float:
    """Return the threshold with the best pixel F1, from the middle of any that tie."""
    true, found = np.zeros((2, 256))
    for tile in tiles:
        scores = model.scores(backend, tile.grey_with_margin(model.margin_px))
        level = to_bytes(255 * scores).ravel()
        true += np.bincount(level, (tile.weight * tile.target).ravel(), 256)
        found += np.bincount(level, tile.weight.ravel(), 256)
    f1 = np.cumsum(true[::-1])[::-1] / (np.cumsum(found[::-1])[::-1] + true.sum())
    best = np.flatnonzero(f1 == f1.max())
    return max(float(best[len(best) // 2]) - 0.5, 0.5) / 255
