"""Which part of a section a membrane mask covers. Outside it, 0 means unlabelled."""

import numpy as np
from numpy.typing import NDArray

from gpupick.imaging.scale import enlarged, working_shape, working_share
from gpupick.sections.labels import Mask

_GAP_WIDTHS = 12  # gaps of up to twice this many membrane widths count as drawn
_WHOLE_SHARE = 0.9
_CELL_WIDTHS = 1.5


def drawn_cells(mask: Mask, width_px: float) -> NDArray[np.bool_]:
    """Return, on a coarse grid, what lies between strokes or is enclosed by them."""
    from scipy.ndimage import binary_erosion, binary_fill_holes, distance_transform_edt

    strokes = working_share(mask, _cell_px(width_px)) > 0
    if not strokes.any():
        return strokes
    gap = _GAP_WIDTHS / _CELL_WIDTHS
    near = binary_fill_holes(distance_transform_edt(~strokes) <= gap)
    closed = near if near.all() else distance_transform_edt(near) > gap
    if closed.mean() >= _WHOLE_SHARE:
        return np.ones_like(closed)
    # Closing can extend to a nearby image edge, so limit it to the strokes' bounding box.
    rows, columns = (np.flatnonzero(strokes.any(axis=axis)) for axis in (1, 0))
    box = np.zeros_like(closed)
    box[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] = True
    return binary_erosion(closed & box, border_value=1) | (strokes & _is_sparse(closed, strokes))


def drawn_area(mask: Mask, width_px: float, step_px: float) -> NDArray[np.bool_]:
    """Return the drawn part on the working grid."""
    cells = drawn_cells(mask, width_px).astype(np.uint8) * np.uint8(255)
    shape = working_shape((mask.shape[0], mask.shape[1]), step_px)
    return enlarged(cells, _cell_px(width_px) / step_px, shape) > 127


def _cell_px(width_px: float) -> float:
    return max(_CELL_WIDTHS * width_px, 4)


def _is_sparse(closed: NDArray[np.bool_], strokes: NDArray[np.bool_]) -> bool:
    """Whether the strokes enclose so little that eroding the drawn area would leave none."""
    return bool(closed.sum() < 1.3 * strokes.sum())
