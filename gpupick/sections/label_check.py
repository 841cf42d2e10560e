"""What the marks give away: the stain's contrast, rows counted upside down, the wrong kind."""

from collections.abc import Mapping

import numpy as np

from gpupick.errors import InputError
from gpupick.formats import Picks
from gpupick.imaging.grey_levels import GREY_PER_SD, working_grey
from gpupick.imaging.image import Image
from gpupick.imaging.scale import to_working, working_share
from gpupick.sections.labels import Marks
from gpupick.sections.sizes import drawn_width_px, synapse_size_px

_CLEAR_SD = 0.5  # marks on real objects differ from their image by more than this
_CHANCE_ERRORS = 3.0  # standard errors
_MOST_WIDTHS = 12  # in the root of a synapse's area; such a stroke is 144 times as long as wide


def require_synapse_shapes(marks: Mapping[Image, Marks]) -> None:
    """Refuse masks that are networks of thin lines, as those of membranes are."""
    for section, own in marks.items():
        if isinstance(own, Picks) or not own.any():
            continue
        size_px, width_px = synapse_size_px({section: own}), drawn_width_px([own])
        if size_px > _MOST_WIDTHS * width_px:
            raise InputError(
                f"{section.title}: its mask of synapses is a network of lines {width_px:.0f} px "
                f"wide and {size_px**2 / width_px:,.0f} px long, like membranes; "
                "give it as --membranes, or give masks of synapses"
            )


def contrast_under(marks: Mapping[Image, Marks], size_px: float) -> str:
    """Return whether the marked objects are dark or bright. Refuse marks that fit upside down."""
    step_px = max(size_px / 3, 1)
    sums, count, n_independent = np.zeros(2), 0, 0.0
    for section, own in marks.items():
        grey = working_grey(section, step_px)
        height, level = section.shape_yx[0], grey.mean()
        for i, rows in enumerate((slice(None), slice(None, None, -1))):
            if isinstance(own, Picks):
                xy = np.c_[own.xy[:, 0], height - 1 - own.xy[:, 1]] if i else own.xy
                x, y = np.rint(to_working(xy, step_px)).astype(int).T
                under = grey[y.clip(0, len(grey) - 1), x.clip(0, grey.shape[1] - 1)]
            else:
                under = grey[working_share(own[rows], step_px) > 127]
            sums[i] += (under - level).sum()
        count += len(under)
        n_independent += len(under) / (1 if isinstance(own, Picks) else (size_px / step_px) ** 2)
    as_given, upside_down = sums / max(count, 1) / GREY_PER_SD
    clear_sd = max(_CLEAR_SD, _CHANCE_ERRORS / np.sqrt(max(n_independent, 1)))
    if abs(upside_down) > max(clear_sd, 2 * abs(as_given)):
        raise InputError(
            f"the marks of {next(iter(marks)).title} lie on nothing ({abs(as_given):.1f} standard "
            f"deviations from the mean grey) but fit upside down ({abs(upside_down):.1f}); "
            "they count y from the other end, so add or remove --flip-y"
        )
    return "bright" if as_given > 0 else "dark"
