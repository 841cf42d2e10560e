"""Where a synapse may be: SIFT key points in dark regions."""

import math

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import UsageError

_CLAHE_TILE_PX = 64
_DARK_SHARE = 0.1
_DILATION_RADIUS_PX = 3  # a disc 7 px across
ANY_SCALE = (0.0, math.inf)


def require_scikit_image() -> None:
    try:
        import skimage  # noqa: F401
    except ModuleNotFoundError:
        raise UsageError(
            "the discs preset needs scikit-image to find synapses; "
            "install it with: pip install 'gpupick[sections]'"
        ) from None


def dark_mask(grey: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Return the darkest pixels after local equalisation, and their surroundings."""
    from skimage.exposure import equalize_adapthist
    from skimage.morphology import dilation, disk

    even = equalize_adapthist(grey, _CLAHE_TILE_PX)
    return dilation(even <= np.quantile(even, _DARK_SHARE), disk(_DILATION_RADIUS_PX))


def key_points(
    grey: NDArray[np.uint8], margin_px: int, scales_px: tuple[float, float] = ANY_SCALE
) -> NDArray[np.intp]:
    """Return the (n, 2) x, y of dark key points clear of the margin, with a sigma in the range."""
    require_scikit_image()
    from skimage.feature import SIFT

    sift = SIFT(upsampling=1)
    try:
        sift.detect(grey)
    except RuntimeError:  # scikit-image raises this when it finds no key point
        return np.empty((0, 2), np.intp)
    allowed = np.zeros(grey.shape, np.bool_)
    inner = (slice(margin_px, -margin_px),) * 2
    allowed[inner] = dark_mask(grey)[inner]
    sigmas = np.asarray(sift.sigmas)
    yx = np.asarray(sift.keypoints)[(scales_px[0] <= sigmas) & (sigmas <= scales_px[1])]
    return np.unique(yx[allowed[tuple(yx.T)]], axis=0)[:, ::-1].astype(np.intp)
