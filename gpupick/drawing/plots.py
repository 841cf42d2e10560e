"""Plots: error curves, features over an average particle, and the charts of a report."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.protocol import LEFT
from gpupick.formats.output import atomic_output

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_KEPT, _REJECTED, _FLAGGED = "#1b7f6b", "#b8bec6", "#d1361b"
_PANELS_PER_ROW = 8
_ADDED, _SUBTRACTED = (1.0, 0.45, 0.0, 0.6), (0.0, 0.45, 1.0, 0.6)


def save_curves(
    path: str | Path, curves: Mapping[str, tuple[NDArray[np.float64], NDArray[np.float64]]]
) -> None:
    """Plot named (precision, recall) curves, and beside them the paper's two error rates."""
    figure = _figure(10, 4.6)
    left, right = figure.subplots(1, 2)
    for name, (precision, recall) in curves.items():
        left.plot(recall, precision, label=name)
        right.plot(100 * (1 - precision), 100 * (1 - recall))
    left.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1.02), ylim=(0, 1.02))
    right.set(xlabel="False-positive rate, % of picks", xlim=(-1, 50))
    right.set(ylabel="False-negative rate, % of particles", ylim=(-1, 50))
    left.legend(loc="lower left")
    for axes in (left, right):
        axes.grid(alpha=0.3)
    _save(figure, path)


def save_features(
    path: str | Path, average: NDArray[Any], features: Sequence[tuple[str, NDArray[np.int32]]]
) -> None:
    """Draw a (side, side) average alone, then under each titled feature's (n, 6) boxes."""
    n_rows = len(features) // _PANELS_PER_ROW + 1
    figure = _figure(1.3 * _PANELS_PER_ROW, 1.5 * n_rows + 0.4)
    panels = figure.subplots(n_rows, _PANELS_PER_ROW, squeeze=False).ravel()
    for axes in panels:
        axes.set_axis_off()
    no_boxes = np.zeros((0, 6), np.int32)
    for axes, (title, boxes) in zip(panels, [("Average", no_boxes), *features], strict=False):
        weight = pixel_weights(boxes, len(average))[..., None]
        tint = np.where(weight > 0, _ADDED, _SUBTRACTED)
        tint[..., 3:] *= np.sqrt(np.abs(weight) / max(np.abs(weight).max(), 1))
        axes.imshow(average, cmap="gray")
        axes.imshow(tint)
        axes.set_title(title, fontsize=9)
    figure.supxlabel("Orange pixels are added, and blue ones subtracted", fontsize=10)
    _save(figure, path)


def save_node_rates(path: str | Path, rates: NDArray[np.float64]) -> None:
    """Plot the (n_nodes, 2) true- and false-positive rates after each node. Node 0 is the input."""
    figure, nodes = _figure(9, 3.4), np.arange(len(rates) + 1)
    panels = zip(figure.subplots(1, 2), rates.T, ("True", "False"), strict=True)
    for axes, shares, name in panels:
        axes.plot(nodes, [1, *shares], marker="o")
        axes.set(xlabel="Node", ylabel=f"{name}-positive rate", xticks=nodes, ylim=(-0.03, 1.03))
        axes.set_title(f"{shares[-1]:.1%} after the last node", fontsize=10)
        axes.grid(alpha=0.3)
    _save(figure, path)


def pixel_weights(boxes: NDArray[np.int32], window_px: int) -> NDArray[np.int64]:
    """Return (side, side): what a feature multiplies each pixel of its window by."""
    weights = np.zeros((window_px, window_px), np.int64)
    for left, top, width, height, weight in boxes[:, LEFT:]:
        weights[top : top + height, left : left + width] += weight
    return weights


def score_histogram(
    edges: NDArray[np.float64],
    n_peaks: NDArray[np.int64],
    n_picks: NDArray[np.int64],
    thresholds: list[float],
) -> bytes:
    """Draw the scores of picks over those of all peaks. Weak peaks dominate, so y is log scale."""
    axes = _new_axes("Score", "Count")
    axes.stairs(n_peaks, edges, fill=True, color=_REJECTED, label="rejected peaks")
    axes.stairs(n_picks, edges, fill=True, color=_KEPT, label="picks")
    for threshold in thresholds:
        axes.axvline(threshold, color="black", linestyle="--", label=f"threshold {threshold:.3f}")
    axes.set(xlim=(0, 1), ylim=(0.7, 2 * max(5, *n_peaks, *n_picks)), yscale="log")
    return _png(axes)


def counts_over_time(
    time_s: NDArray[np.float64],
    count: NDArray[np.int64],
    running_median: NDArray[np.float64],
    is_outlier: NDArray[np.bool_],
    is_bad: NDArray[np.bool_],
) -> bytes:
    """Plot (n,) counts against file time, or against rank if the files were written in bursts."""
    from matplotlib.ticker import MaxNLocator

    hours = (time_s - time_s[0]) / 3600
    has_clock = hours[-1] > 0.1 and np.diff(hours).max() < 0.5 * hours[-1]
    x = hours if has_clock else np.arange(1, len(count) + 1)
    axes = _new_axes(
        "Hours since the first file" if has_clock else "Micrograph, in order of file time", "Picks"
    )
    _scatter_counts(axes, x, count, is_bad)
    axes.plot(x, running_median, color="black", linewidth=1, label="running median")
    axes.scatter(x[is_outlier], count[is_outlier], 60, "none", edgecolors="black", label="outlier")
    axes.xaxis.set_major_locator(MaxNLocator(integer=not has_clock))
    return _png(axes)


def counts_over_defocus(
    defocus_um: NDArray[np.float64], count: NDArray[np.int64], is_bad: NDArray[np.bool_]
) -> bytes:
    axes = _new_axes("Defocus, µm", "Picks")
    _scatter_counts(axes, defocus_um, count, is_bad)
    return _png(axes)


def _scatter_counts(
    axes: "Axes", x: NDArray[Any], count: NDArray[np.int64], is_bad: NDArray[np.bool_]
) -> None:
    size, top = float(np.clip(3000 / len(count), 2, 24)), max(1, count.max())
    axes.scatter(x[~is_bad], count[~is_bad], size, _KEPT, linewidths=0, label="good")
    axes.scatter(x[is_bad], count[is_bad], size, _FLAGGED, marker="x", label="bad")
    axes.set_ylim(-0.04 * top, 1.08 * top)


def _new_axes(x_label: str, y_label: str) -> "Axes":
    axes = _figure(6, 3.2).add_subplot()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _png(axes: "Axes") -> bytes:
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False)
    encoded = BytesIO()
    figure: Any = axes.figure
    figure.savefig(encoded, format="png", dpi=160, metadata={"Software": None})
    return encoded.getvalue()


def _figure(width_inches: float, height_inches: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure((width_inches, height_inches), layout="constrained")


def _save(figure: "Figure", path: str | Path) -> None:
    with atomic_output(path) as file:
        figure.savefig(file, format="png", dpi=110, metadata={"Software": "gpupick"})
