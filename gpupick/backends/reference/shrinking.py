"""Resampling by area, and removal of the hot pixels that it would spread."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from gpupick.backends import hot_pixels
from gpupick.backends.reference.preparing import median_of_positive
from gpupick.backends.shrinking import Taps, area_taps, on_host


def shrink(image: Any, step_px: float, without_hot_pixels: bool = False) -> NDArray[np.float32]:
    pixels = on_host(image).astype(np.float32)
    rows, columns = (area_taps(side, step_px) for side in pixels.shape)
    shrunk = np.ascontiguousarray(_sum_rows(_sum_rows(pixels, rows).T, columns).T)
    if not (without_hot_pixels and np.isfinite(shrunk).all()):
        return shrunk
    sampled = shrunk[hot_pixels.sampled_rows(len(shrunk))]
    limit = hot_pixels.SPIKE_STEPS * median_of_positive(abs(np.diff(sampled)))
    if not 0 < limit < abs(shrunk - _running_median(shrunk)).max():
        return shrunk
    medians = _running_median(pixels)
    is_hot = abs(pixels - medians) > limit * hot_pixels.limit_gain(step_px)
    if is_hot.sum() > hot_pixels.max_hot_pixels(pixels.shape):
        return shrunk
    return shrink(np.where(is_hot, medians, pixels), step_px)


def _running_median(image: NDArray[np.float32]) -> NDArray[np.float32]:
    """Take the median of five along each row. The ends share the nearest whole window."""
    if image.shape[1] < 5:
        return image
    medians = np.sort(sliding_window_view(image, 5, axis=1))[..., 2]
    return np.pad(medians, ((0, 0), (2, 2)), "edge")


def _sum_rows(image: NDArray[np.float32], taps: Taps) -> NDArray[np.float32]:
    out = np.zeros((len(taps.first), image.shape[1]), np.float32)
    for k, weights in enumerate(taps.weights.T):
        used = k < taps.length
        out[used] += weights[used, None] * image[taps.first[used] + k]
    return out
