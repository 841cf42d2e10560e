"""What the grey levels under the marks say: the stain's contrast, and rows counted upside down."""

from collections.abc import Mapping

import numpy as np

from gpupick.errors import InputError
from gpupick.formats import Picks
from gpupick.sections.labels import Marks
from gpupick.sections.section import Section
from gpupick.sections.working import GREY_PER_SD, to_working, working_grey, working_share

_CLEAR_SD = 0.5  # marks on real objects differ from their image by more than this
_CHANCE_ERRORS = 3.0  # standard errors


def contrast_under(marks: Mapping[Section, Marks], size_px: float) -> str:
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
