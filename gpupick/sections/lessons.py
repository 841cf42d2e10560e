"""From sections and their labels to what is positive, negative and unknown on the working grid."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpupick.errors import InputError
from gpupick.formats import Picks
from gpupick.imaging.grey_levels import working_grey
from gpupick.imaging.image import Image
from gpupick.imaging.scale import working_share
from gpupick.sections import sizes
from gpupick.sections.drawn_area import drawn_area
from gpupick.sections.label_check import contrast_under, require_synapse_shapes
from gpupick.sections.labels import Marks, Mask
from gpupick.sections.patches import Lesson, within
from gpupick.sections.recipes import Recipe

# Nothing is known this near a synapse, in its sizes. A point does not show where its synapse ends.
_DOUBT_AROUND_MASK, _DOUBT_AROUND_POINT = 1.0, 1.6
_MOST_MARKED_SHARE = 0.65
_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Labelling:
    """The marks of one kind, look-alikes, and the regions in which the marks are complete."""

    kind: str
    marks: Mapping[Image, Marks]
    look_alikes: Mapping[Image, Marks]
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


def white_on_black(marks: Mapping[Image, Marks]) -> dict[Image, Marks]:
    """Invert masks that are mostly set, as some published ones draw membranes in black."""
    inverted: dict[Image, Marks] = {
        section: ~mask
        for section, mask in marks.items()
        if not isinstance(mask, Picks) and mask.mean() > _MOST_MARKED_SHARE
    }
    if inverted:
        _log.warning("%d masks are mostly white, so their black is taken as drawn", len(inverted))
    return {**marks, **inverted}


def appearance_of(labelling: Labelling, recipe: Recipe, size_px: float | None) -> Appearance:
    marks = {
        s: m for s, m in labelling.marks.items() if (len(m) if isinstance(m, Picks) else m.any())
    }
    if not marks:
        raise InputError(f"the labels mark no {labelling.kind}; draw them white on black")
    if labelling.kind == "synapses":
        require_synapse_shapes(marks)
    if size_px is None and labelling.kind == "synapses":
        size_px = sizes.synapse_size_px(marks)
    elif size_px is None:
        size_px = sizes.drawn_width_px(m for m in marks.values() if not isinstance(m, Picks))
    step_px = max(round(size_px / recipe.size_px, 2), recipe.least_step_px)
    return Appearance(size_px, step_px, contrast_under(marks, size_px))


def lesson_of(section: Image, labelling: Labelling, recipe: Recipe, look: Appearance) -> Lesson:
    grey = working_grey(section, look.step_px, look.contrast)
    marks, region = labelling.marks.get(section), labelling.regions.get(section)
    nothing = np.zeros(grey.shape, np.bool_)
    is_known = ~nothing if region is None else working_share(region, look.step_px) > 127
    if labelling.kind == "membranes":
        assert isinstance(marks, np.ndarray)
        if region is None:
            is_known = drawn_area(marks, look.size_px, look.step_px)
            if not is_known.all():
                _log.info("%s: the drawing covers %.0f%%", section.title, 100 * is_known.mean())
        return Lesson(grey, working_share(marks, look.step_px), is_known, nothing)

    size_px = look.size_px / look.step_px

    def on(own: Marks) -> Mask:
        reach_px = recipe.point_reach_px if isinstance(own, Picks) else recipe.mask_reach_px
        return within(own, reach_px * size_px / recipe.size_px, look.step_px, grey.shape)

    # A section with only look-alikes may hold synapses that nobody marked.
    lesson = Lesson(grey, nothing.view(np.uint8), nothing, nothing)
    if marks is not None:
        doubt = _DOUBT_AROUND_POINT if isinstance(marks, Picks) else _DOUBT_AROUND_MASK
        is_synapse, near = on(marks), within(marks, doubt * size_px, look.step_px, grey.shape)
        lesson = Lesson(grey, is_synapse * np.uint8(255), is_synapse | is_known & ~near, nothing)
    if section in labelling.look_alikes:
        is_look_alike = on(labelling.look_alikes[section]) & (lesson.target == 0)
        lesson = replace(lesson, is_look_alike=is_look_alike)
    return lesson
