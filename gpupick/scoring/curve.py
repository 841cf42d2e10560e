"""Precision and recall, pooled over micrographs."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .matching import Matching


@dataclass(frozen=True)
class OperatingPoint:
    """The picks that score at least `threshold`. A ratio with nothing to count is 0."""

    threshold: float
    n_true: int
    n_false: int
    n_labels: int

    @property
    def precision(self) -> float:
        return self.n_true / max(self.n_true + self.n_false, 1)

    @property
    def recall(self) -> float:
        return self.n_true / max(self.n_labels, 1)

    @property
    def f1(self) -> float:
        return 2 * self.n_true / max(self.n_true + self.n_false + self.n_labels, 1)

    @property
    def false_positive_rate(self) -> float:
        """False picks over all picks, as particle picking uses the term."""
        return self.n_false / max(self.n_true + self.n_false, 1)

    @property
    def false_negative_rate(self) -> float:
        return (self.n_labels - self.n_true) / max(self.n_labels, 1)


@dataclass(frozen=True, eq=False)
class Curve:
    """Counts of true and false picks at each distinct score, highest first."""

    threshold: NDArray[np.float64]
    n_true: NDArray[np.intp]
    n_false: NDArray[np.intp]
    n_labels: int

    @property
    def precision(self) -> NDArray[np.float64]:
        return self.n_true / (self.n_true + self.n_false)

    @property
    def recall(self) -> NDArray[np.float64]:
        return self.n_true / max(self.n_labels, 1)

    @property
    def f1(self) -> NDArray[np.float64]:
        return 2 * self.n_true / (self.n_true + self.n_false + self.n_labels)

    @property
    def average_precision(self) -> float:
        """The area under the steps of the curve, without interpolation."""
        return float(np.sum(self.precision * np.diff(self.recall, prepend=0)))

    @property
    def best(self) -> OperatingPoint:
        """The point of highest F1; its threshold is NaN if no pick counts."""
        return self.at(self.threshold[self.f1.argmax()] if len(self.threshold) else np.nan)

    @property
    def knee(self) -> OperatingPoint:
        """The point that minimises the larger of the two error rates. Ties go to the highest F1."""
        if not len(self.threshold):
            return self.at(np.nan)
        order = np.lexsort((self.f1, np.minimum(self.precision, self.recall)))
        return self.at(self.threshold[order[-1]])

    def at(self, threshold: float = -np.inf) -> OperatingPoint:
        """Return the figures of the picks that score at least `threshold`; by default, all."""
        kept = self.threshold >= threshold
        n_true, n_false = (int(n[kept].max(initial=0)) for n in (self.n_true, self.n_false))
        return OperatingPoint(float(threshold), n_true, n_false, self.n_labels)


def precision_recall(matchings: Iterable[Matching]) -> Curve:
    """Pool micrographs into one curve. Tied scores form one step, so their order cannot matter."""
    matchings = list(matchings)
    true = np.sort(np.concatenate([np.zeros(0), *(m.score[m.is_true] for m in matchings)]))
    false = np.sort(np.concatenate([np.zeros(0), *(m.score[m.is_false] for m in matchings)]))
    threshold = np.union1d(true, false)[::-1]
    return Curve(
        threshold,
        n_true=len(true) - np.searchsorted(true, threshold),
        n_false=len(false) - np.searchsorted(false, threshold),
        n_labels=sum(int(m.label_counts.sum()) for m in matchings),
    )
