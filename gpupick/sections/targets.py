"""From sections and their labels to what is positive, negative and unknown on the working grid."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import InputError
from gpupick.formats import Picks
from gpupick.imaging.grey_levels import working_grey
from gpupick.imaging.image import Image
from gpupick.imaging.scale import to_working, working_share
from gpupick.sections import measuring
from gpupick.sections.drawn_area import drawn_area
from gpupick.sections.labelled_tiles import LabelledSection
from gpupick.sections.labels import Annotation, Mask
from gpupick.sections.presets import Preset
from gpupick.sections.tiles import tiles_of, trimmed

# Pixels within this many synapse sizes of a mark are ignored. A point needs more room than a mask,
# as it does not show where its synapse ends.
_IGNORED_AROUND_MASK, _IGNORED_AROUND_POINT = 1.0, 1.6
_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Labelling:
    """The marks of one kind, look-alikes, and the regions in which the marks are complete."""

    kind: str
    marks: Mapping[Image, Annotation]
    look_alikes: Mapping[Image, Annotation]
    regions: Mapping[Image, Mask]

    @property
    def sections(self) -> Sequence[Image]:
        return list({**self.marks, **self.look_alikes})


@dataclass(frozen=True)
class Appearance:
    """`size_px` and `step_px` are in stored pixels."""

    size_px: float
    step_px: float
    contrast: str


def appearance_of(labelling: Labelling, preset: Preset, size_px: float | None) -> Appearance:
    marks = {
        s: m for s, m in labelling.marks.items() if (len(m) if isinstance(m, Picks) else m.any())
    }
    if not marks:
        raise InputError(f"the labels mark no {labelling.kind}; draw them white on black")
    if labelling.kind == "synapses":
        measuring.require_synapse_shapes(marks)
    if size_px is None and labelling.kind == "synapses":
        size_px = measuring.synapse_size_px(marks)
    elif size_px is None:
        size_px = measuring.drawn_width_px(m for m in marks.values() if not isinstance(m, Picks))
    step_px = max(round(size_px / preset.size_px, 2), preset.least_step_px)
    return Appearance(size_px, step_px, measuring.contrast_under(marks, size_px))


def labelled_section(
    section: Image, labelling: Labelling, preset: Preset, appearance: Appearance
) -> LabelledSection:
    grey = working_grey(section, appearance.step_px, appearance.contrast)
    marks, region = labelling.marks.get(section), labelling.regions.get(section)
    nothing = np.zeros(grey.shape, np.bool_)
    is_known = ~nothing if region is None else working_share(region, appearance.step_px) > 127
    if labelling.kind == "membranes":
        assert isinstance(marks, np.ndarray)
        if region is None:
            is_known = drawn_area(marks, appearance.size_px, appearance.step_px)
            if not is_known.all():
                _log.info("%s: the drawing covers %.0f%%", section.title, 100 * is_known.mean())
        return LabelledSection(grey, working_share(marks, appearance.step_px), is_known, nothing)

    size_px = appearance.size_px / appearance.step_px

    def positives(own: Annotation) -> Mask:
        reach_px = preset.point_reach_px if isinstance(own, Picks) else preset.mask_reach_px
        return _near_marks(own, reach_px * size_px / preset.size_px, appearance.step_px, grey.shape)

    # A section with only look-alikes may hold synapses that nobody marked.
    labelled = LabelledSection(grey, nothing.view(np.uint8), nothing, nothing)
    if marks is not None:
        ignored_sizes = _IGNORED_AROUND_POINT if isinstance(marks, Picks) else _IGNORED_AROUND_MASK
        near = _near_marks(marks, ignored_sizes * size_px, appearance.step_px, grey.shape)
        is_synapse = positives(marks)
        is_known = is_synapse | is_known & ~near
        labelled = LabelledSection(grey, is_synapse * np.uint8(255), is_known, nothing)
    if section in labelling.look_alikes:
        is_look_alike = positives(labelling.look_alikes[section]) & (labelled.target == 0)
        labelled = replace(labelled, is_look_alike=is_look_alike)
    return labelled


def _near_marks(
    marks: Annotation, reach_px: float, step_px: float, shape_yx: tuple[int, ...]
) -> NDArray[np.bool_]:
    """Return which working pixels lie within `reach_px` working pixels of a mark."""
    from scipy.ndimage import distance_transform_edt

    if isinstance(marks, Picks):
        marked = np.zeros(shape_yx, np.bool_)
        x, y = np.rint(to_working(marks.xy, step_px)).astype(int).T
        marked[y.clip(0, shape_yx[0] - 1), x.clip(0, shape_yx[1] - 1)] = True
    else:
        marked = working_share(marks, step_px) > 127
    near, margin_px = np.zeros_like(marked), int(reach_px) + 1
    for tile in tiles_of(shape_yx):
        if (around := tile.with_margin(marked, margin_px)).any():
            near[tile] = trimmed(distance_transform_edt(~around), margin_px) <= reach_px
    return near
