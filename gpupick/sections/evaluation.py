"""Scoring saved results against held-out labels."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from gpupick.errors import InputError
from gpupick.formats import Picks
from gpupick.imaging.image import Image
from gpupick.scoring import Curve, OperatingPoint, precision_recall
from gpupick.scoring.regions import REACH_PX, match_regions, pixel_agreement
from gpupick.sections.drawn_area import drawn_cells
from gpupick.sections.labels import (
    Annotation,
    LabelSource,
    Mask,
    read_marks,
    read_masks,
    white_on_black,
)
from gpupick.sections.measuring import drawn_width_px, require_synapse_shapes
from gpupick.sections.opening import ImageLike, open_sections

_PARTIAL_SHARE = 0.7
_log = logging.getLogger(__name__)


def score_membranes(
    results: LabelSource,
    labels: LabelSource,
    images: ImageLike | Iterable[ImageLike],
    *,
    labelled: LabelSource | None = None,
    flip_y: bool = False,
) -> OperatingPoint:
    """Return pixel precision, recall and F1, pooled over the sections that have labels."""
    sections = open_sections(images)
    truths = white_on_black(read_masks(labels, sections, "membranes", flip_y))
    found = read_masks(results, sections, "membranes")
    _require_results(results, list(truths), list(found))
    regions = {} if labelled is None else read_masks(labelled, sections, "labelled", flip_y)
    pairs = []
    for section, truth in truths.items():
        assert not isinstance(truth, Picks)
        if section in regions:
            pairs.append((found[section][regions[section]], truth[regions[section]]))
            continue
        if drawn_cells(truth, drawn_width_px([truth])).mean() < _PARTIAL_SHARE:
            _log.warning("%s: its mask seems to cover only a part; give `labelled`", section.title)
        pairs.append((found[section], truth))
    if not any(truth.any() for _, truth in pairs):
        raise _nothing_to_find(labels, "membranes")
    return pixel_agreement(pairs)


def score_synapses(
    results: LabelSource,
    labels: LabelSource,
    images: ImageLike | Iterable[ImageLike],
    *,
    labelled: LabelSource | None = None,
    reach_px: float = REACH_PX,
    flip_y: bool = False,
) -> Curve:
    """Return precision and recall at every score, pooled over the sections that have labels."""
    sections = open_sections(images)
    truths = white_on_black(read_marks(labels, sections, "synapses", flip_y))
    require_synapse_shapes(truths)
    found = read_marks(results, sections, "synapses")
    tables = {section: own for section, own in found.items() if isinstance(own, Picks)}
    _require_results(results, list(truths), list(tables))
    regions = {} if labelled is None else read_masks(labelled, sections, "labelled", flip_y)
    matchings = []
    for section, truth in truths.items():
        picks = tables[section]
        if section in regions:
            picks = _inside(picks, regions[section])
            truth = _marks_inside(truth, regions[section])
        marked = truth.xy if isinstance(truth, Picks) else truth
        matchings.append(match_regions(picks.xy, picks.score, marked, reach_px))
    if not any(matching.label_counts.sum() for matching in matchings):
        raise _nothing_to_find(labels, "synapses")
    return precision_recall(matchings)


def _nothing_to_find(labels: LabelSource, kind: str) -> InputError:
    name = labels if isinstance(labels, str | Path) else "the labels"
    return InputError(
        f"{name}: no {kind} are marked in what is scored, so there is no score; "
        "give labels that mark some"
    )


def _inside(picks: Picks, region: Mask) -> Picks:
    x, y = np.rint(picks.xy).astype(int).clip(0, np.array(region.shape[::-1]) - 1).T
    return picks[region[y, x]]


def _marks_inside(marks: Annotation, region: Mask) -> Annotation:
    return _inside(marks, region) if isinstance(marks, Picks) else marks & region


def _require_results(
    results: LabelSource, labelled: Sequence[Image], found: Sequence[Image]
) -> None:
    if missing := [section for section in labelled if section not in found]:
        name = results if isinstance(results, str | Path) else "the results"
        raise InputError(f"{name}: has no result for {missing[0].title}; detect in it first")
