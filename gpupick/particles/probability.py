"""The probability step: from a peak's score to the probability that it is a particle.

This is Platt scaling (Platt 1999), followed by linear soft suppression (Bodla et al. 2017): a
peak that overlaps a better one is seldom a second particle.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.compiling import compiled, helper
from gpupick.engine.suppression import distance_to_better_px
from gpupick.formats import Picks

SAME_PARTICLE_DIAMETERS = 0.25  # two peaks this close are never two particles


@dataclass(frozen=True)
class Calibration:
    """A lone peak's log odds are `slope * score + intercept`.

    Peaks that are `spacing_diameters` apart or more do not suppress each other.
    """

    slope: float
    intercept: float
    spacing_diameters: float

    def log_odds(self, score: NDArray[np.float64]) -> NDArray[np.float64]:
        return self.slope * score + self.intercept

    def distances_diameters(self, peaks: Picks, diameter_px: float) -> NDArray[np.float64]:
        """Return how far each of the peaks, by falling score, lies from a better one."""
        return distance_to_better_px(peaks.xy, self.spacing_diameters * diameter_px) / diameter_px

    def clearance(self, distance_diameters: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the share of its probability that a peak keeps, this far from a better one."""
        room = self.spacing_diameters - SAME_PARTICLE_DIAMETERS
        return ((distance_diameters - SAME_PARTICLE_DIAMETERS) / room).clip(0, 1)

    def steeper(self, times: float) -> "Calibration":
        return Calibration(times * self.slope, times * self.intercept, self.spacing_diameters)

    def probability(
        self,
        score: NDArray[np.float64],
        distance_diameters: NDArray[np.float64],
        odds_factor: float = 1.0,
    ) -> NDArray[np.float64]:
        """Return peaks' probabilities, given their scores and distances to a better peak."""
        fit = float(self.slope), float(self.intercept), float(self.spacing_diameters)
        return _probabilities(score, distance_diameters, float(odds_factor), *fit)

    def score_at(self, probability: float) -> float:
        """Return the score that gives a lone peak this probability."""
        return float((np.log(probability / (1 - probability)) - self.intercept) / self.slope)


@helper
def portable_exp(x: Any) -> Any:
    """Return exp(x) from + - * / alone, since library exponentials differ between processors."""
    small = np.minimum(np.maximum(x, -512.0), 512.0) / 4096
    result = 1 + small * (1 + small / 2 * (1 + small / 3 * (1 + small / 4)))
    for _ in range(12):
        result = result * result
    return result


@compiled
def _probabilities(
    score: NDArray[np.float64],
    distance_diameters: NDArray[np.float64],
    odds_factor: float,
    slope: float,
    intercept: float,
    spacing_diameters: float,
) -> NDArray[np.float64]:
    probability, room = np.empty(len(score)), spacing_diameters - SAME_PARTICLE_DIAMETERS
    for i in range(len(score)):
        odds = odds_factor * portable_exp(slope * score[i] + intercept)
        clearance = (distance_diameters[i] - SAME_PARTICLE_DIAMETERS) / room
        probability[i] = min(max(clearance, 0.0), 1.0) * odds / (1 + odds)
    return probability
