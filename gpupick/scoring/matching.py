"""Pairing the picks of one micrograph with its labels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

MATCH_RADIUS_DIAMETERS = 1 / 3
MIN_LABELS_FOR_RECALL = 10  # with fewer, one micrograph's recall says little


@dataclass(frozen=True, eq=False)
class Matching:
    """The verdict on n picks and m labels, each in the order given.

    A pick that is neither true nor false is ignored. Either it claimed a label at the border, or it
    claimed none and lies at the border or on a doubtful object.
    """

    score: NDArray[np.float64]  # (n,)
    label_index: NDArray[np.intp]  # (n,) the label that each pick claimed, or -1
    offset_xy: NDArray[np.float64]  # (n, 2) pick minus claimed label, or NaN
    is_true: NDArray[np.bool_]  # (n,)
    is_false: NDArray[np.bool_]  # (n,)
    label_counts: NDArray[np.bool_]  # (m,) False at the border

    def found(self, threshold: float = -np.inf) -> NDArray[np.bool_]:
        """Return (m,) whether each label counts and has a pick scoring at least `threshold`."""
        found = np.zeros_like(self.label_counts)
        found[self.label_index[self.is_true & (self.score >= threshold)]] = True
        return found

    def missed(self, threshold: float = -np.inf) -> NDArray[np.bool_]:
        """Return (m,) whether each label counts and was not found."""
        return self.label_counts & ~self.found(threshold)


def match(
    pick_xy: ArrayLike,
    score: ArrayLike,
    label_xy: ArrayLike,
    shape_yx: tuple[int, int],
    diameter_px: float,
    doubtful_xy: ArrayLike = (),
    border_diameters: float = 1.0,
) -> Matching:
    """Let picks, by falling score, each claim the nearest free label within a third of a diameter.

    The border is not scored: labels often omit it, and a picker must gain nothing by omitting it
    too. Dropping picks below a threshold changes no other claim, so one matching serves every
    threshold.
    """
    picks, labels, doubtful = (
        np.asarray(xy, np.float64).reshape(-1, 2) for xy in (pick_xy, label_xy, doubtful_xy)
    )
    scores = np.asarray(score, np.float64).reshape(len(picks))
    radius_px, border_px = diameter_px * MATCH_RADIUS_DIAMETERS, diameter_px * border_diameters
    order = np.argsort(-scores, kind="stable")
    label_index = np.empty(len(picks), np.intp)
    label_index[order] = _claim_in_turn(picks[order], labels, radius_px)

    claimed = label_index >= 0
    label_counts = _clear_of_border(labels, shape_yx, border_px)
    is_true = claimed.copy()
    is_true[claimed] = label_counts[label_index[claimed]]
    is_false = ~claimed & _clear_of_border(picks, shape_yx, border_px)
    if len(doubtful):
        is_false[_pairs_within(picks, doubtful, radius_px)[0]] = False
    offset_xy = np.full(picks.shape, np.nan)
    offset_xy[claimed] = picks[claimed] - labels[label_index[claimed]]
    return Matching(scores, label_index, offset_xy, is_true, is_false, label_counts)


def centring_error_px(matchings: Iterable[Matching], threshold: float = -np.inf) -> float:
    """Return the root-mean-square distance of true picks from their labels; NaN with none."""
    offsets = np.concatenate(
        [np.zeros((0, 2)), *(m.offset_xy[m.is_true & (m.score >= threshold)] for m in matchings)]
    )
    return float(np.sqrt(np.sum(offsets**2) / len(offsets))) if len(offsets) else np.nan


def worst_recall(matchings: Sequence[Matching], thresholds: ArrayLike = -np.inf) -> float:
    """Return the lowest recall of a micrograph with enough labels; with none, the pooled recall.

    `thresholds` is one for all micrographs, or one for each.
    """
    pairs = zip(matchings, np.broadcast_to(thresholds, len(matchings)), strict=True)
    n_found = np.array([matching.found(threshold).sum() for matching, threshold in pairs])
    n_labels = np.array([matching.label_counts.sum() for matching in matchings])
    enough = n_labels >= MIN_LABELS_FOR_RECALL
    pooled = n_found.sum() / max(n_labels.sum(), 1)
    return float(min(n_found[enough] / n_labels[enough], default=pooled))


def _clear_of_border(
    xy: NDArray[np.float64], shape_yx: tuple[int, int], border_px: float
) -> NDArray[np.bool_]:
    far_corner = np.array(shape_yx[::-1]) - 1 - border_px
    return ((xy >= border_px) & (xy <= far_corner)).all(axis=1)


def _pairs_within(
    picks: NDArray[np.float64], labels: NDArray[np.float64], radius_px: float
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the pick and label indices of all close pairs, by pick and then by distance."""
    from scipy.spatial import cKDTree

    label_tree = cKDTree(labels)
    pick_tree = cKDTree(picks, balanced_tree=False, compact_nodes=False)
    pairs = pick_tree.sparse_distance_matrix(label_tree, radius_px, output_type="ndarray")
    pick, label = pairs["i"], pairs["j"]
    # Equally near labels come in the tree's order, as they would from a search around one pick.
    place_in_tree = np.argsort(label_tree.indices)[label]
    order = np.lexsort((place_in_tree, np.hypot(*(picks[pick] - labels[label]).T), pick))
    return pick[order], label[order]


def _claim_in_turn(
    picks: NDArray[np.float64], labels: NDArray[np.float64], radius_px: float
) -> list[int]:
    claims, taken = [-1] * len(picks), set()
    pick_indices, label_indices = _pairs_within(picks, labels, radius_px)
    for pick, label in zip(pick_indices.tolist(), label_indices.tolist(), strict=True):
        if claims[pick] < 0 and label not in taken:
            claims[pick] = label
            taken.add(label)
    return claims
