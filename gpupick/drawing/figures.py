"""Plots: error curves, and Haar features over an average particle."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.protocol import LEFT
from gpupick.formats.output import atomic_output

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PANELS_PER_ROW = 8
_ADDED, _SUBTRACTED = (1.0, 0.45, 0.0, 0.6), (0.0, 0.45, 1.0, 0.6)


def save_curves(
    path: str | Path, curves: Mapping[str, tuple[NDArray[np.float64], NDArray[np.float64]]]
) -> None:
    """Plot named (precision, recall) curves as such, and as the paper's two error rates."""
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


def _figure(width_inches: float, height_inches: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure((width_inches, height_inches), layout="constrained")


def _save(figure: "Figure", path: str | Path) -> None:
    with atomic_output(path) as file:
        figure.savefig(file, format="png", dpi=110, metadata={"Software": "gpupick"})
