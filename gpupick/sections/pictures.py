"""A section with its results drawn on it."""

from pathlib import Path

from gpupick.drawing import GREEN, YELLOW, Circles
from gpupick.drawing import save_overlay as save_circles
from gpupick.drawing.tint import save_tinted
from gpupick.imaging.grey_levels import working_grey
from gpupick.imaging.scale import to_working, working_share
from gpupick.sections.opening import ImageLike, one_section
from gpupick.sections.results import Membranes, Synapses

_MAX_SIDE_PX = 2048
_CIRCLE_PX = 28
_DOUBTFUL_SHARE = 0.5  # of the threshold


def save_overlay(path: str | Path, image: ImageLike, found: Membranes | Synapses) -> None:
    """Write a PNG of at most 2,048 px a side, with membranes tinted or synapses circled."""
    section = one_section(image)
    step_px = max(max(section.shape_yx) / _MAX_SIDE_PX, 1)
    grey = working_grey(section, step_px)
    if isinstance(found, Membranes):
        save_tinted(path, grey, working_share(found.mask, step_px), GREEN)
        return
    low, high = _DOUBTFUL_SHARE * found.threshold, found.threshold
    doubtful_xy = found.xy[(low <= found.score) & (found.score < high)]
    groups = [
        Circles(f"score from {high:.2f}", to_working(found.likely_xy, step_px), GREEN),
        Circles(f"from {low:.2f}", to_working(doubtful_xy, step_px), YELLOW),
    ]
    save_circles(path, grey, groups, _CIRCLE_PX, title=section.name, max_side_px=_MAX_SIDE_PX)
