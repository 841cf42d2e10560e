"""The charts of a report, as PNG files in memory."""

from io import BytesIO
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_KEPT, _REJECTED, _FLAGGED = "#1b7f6b", "#b8bec6", "#d1361b"


def score_histogram(
    edges: NDArray[np.float64],
    n_peaks: NDArray[np.int64],
    n_picks: NDArray[np.int64],
    thresholds: list[float],
) -> bytes:
    """Draw the picks over all peaks. The scale is logarithmic, as weak peaks are the most."""
    axes = _new_axes("Score", "Count")
    axes.stairs(n_peaks, edges, fill=True, color=_REJECTED, label="rejected peaks")
    axes.stairs(n_picks, edges, fill=True, color=_KEPT, label="picks")
    for threshold in thresholds:
        axes.axvline(threshold, color="black", linestyle="--", label=f"threshold {threshold:.3f}")
    axes.set(xlim=(0, 1), ylim=(0.7, 2 * max(5, n_peaks.max())), yscale="log")
    return _png(axes)


def counts_over_time(
    time_s: NDArray[np.float64],
    count: NDArray[np.int64],
    usual: NDArray[np.float64],
    is_outlier: NDArray[np.bool_],
) -> bytes:
    """Draw (n,) counts in order of time: against the clock, unless all were written at once."""
    from matplotlib.ticker import MaxNLocator

    hours = (time_s - time_s[0]) / 3600
    has_clock = hours[-1] > 0.1 and np.diff(hours).max() < 0.5 * hours[-1]
    x = hours if has_clock else np.arange(1, len(count) + 1)
    axes = _new_axes(
        "Hours since the first file" if has_clock else "Micrograph, in order of file time", "Picks"
    )
    size = float(np.clip(3000 / len(count), 2, 24))
    axes.scatter(x[~is_outlier], count[~is_outlier], size, _KEPT, linewidths=0, label="micrograph")
    axes.plot(x, usual, color="black", linewidth=1, label="running median")
    axes.scatter(x[is_outlier], count[is_outlier], 36, _FLAGGED, marker="x", label="outlier")
    top = max(1, count.max())
    axes.set_ylim(-0.04 * top, 1.08 * top)
    axes.xaxis.set_major_locator(MaxNLocator(integer=not has_clock))
    return _png(axes)


def _new_axes(x_label: str, y_label: str) -> "Axes":
    from matplotlib.figure import Figure

    axes = Figure(figsize=(6, 3.2), dpi=160, layout="constrained").add_subplot()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _png(axes: "Axes") -> bytes:
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
    encoded = BytesIO()
    axes.figure.savefig(encoded, format="png", metadata={"Software": None})  # type: ignore[union-attr]
    return encoded.getvalue()
