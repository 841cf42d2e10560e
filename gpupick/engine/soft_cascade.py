"""Trains Haar trees on windows, and splits them into a soft cascade with cumulative scores."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.protocol import (
    NO_TEMPLATE,
    SCORE_ONE,
    Backend,
    Cascade,
    Stages,
    Template,
    Trees,
)
from gpupick.engine.cascade import assemble
from gpupick.engine.gradient_boosting import TreeSettings, boost_trees
from gpupick.engine.template import template_scores

MATRIX_BYTES = 400 << 20  # the most that one chunk of features may take
_STAGE_GROWTH = 1.45
_NEAR_SAMPLES = 500
_LOST_AT_KEEP = 0.03  # of the windows that would just have been kept, at each stage
_SAFE_MARGIN, _LOST_WHEN_SAFE = 2.0, 0.001


@dataclass(frozen=True, eq=False)
class Samples:
    """(n, channels, side, side) `windows`, each with a `target` in 0..1 and a `weight`."""

    windows: NDArray[np.uint8]
    target: NDArray[np.float64]
    weight: NDArray[np.float64]

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        columns = zip(*((part.windows, part.target, part.weight) for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def __getitem__(self, rows: NDArray[np.bool_]) -> Self:
        return type(self)(self.windows[rows], self.target[rows], self.weight[rows])


@dataclass(frozen=True, eq=False)
class Classifier:
    """Boosted trees over (n_features, n_copies, 3, 6) features, not yet cut into stages.

    `history` is (n_trees, n_samples): the training samples' log odds after each tree. `start` is
    their log odds from the template alone.
    """

    window_px: int
    copies: NDArray[np.int32]
    trees: Trees
    history: NDArray[np.float32]
    sample_weight: NDArray[np.float64]
    template: Template = NO_TEMPLATE
    start: NDArray[np.float64] | None = None

    def log_odds_of_top(self, share: float) -> float:
        """Return the log odds reached by the top `share` of the samples, by weight."""
        final = self.history[-1]
        return float(
            np.quantile(final, 1 - share, weights=self.sample_weight, method="inverted_cdf")
        )

    def cascade(self, keep_log_odds: float) -> Cascade:
        """Return stages that reject early the windows that would end below `keep_log_odds`."""
        ends = _stage_ends(len(self.trees))
        final = self.history[-1].astype(np.float64)
        near = np.argsort(np.abs(final - keep_log_odds), kind="stable")[:_NEAR_SAMPLES]
        well_above = final >= keep_log_odds + _SAFE_MARGIN
        partial = self.history[ends - 1]
        if self.start is not None:
            ends, partial = np.insert(ends, 0, 0), np.r_[[self.start], partial]
        floors = _floors(partial[:, near], final[near], keep_log_odds)
        if well_above.any():
            safe = np.quantile(partial.compress(well_above, axis=1), _LOST_WHEN_SAFE, axis=1)
            floors = np.minimum(floors, safe)
        fixed = (np.floor(floors * SCORE_ONE) - self.copies.shape[1]).astype(np.int32)
        stages = Stages(ends, fixed, np.zeros_like(ends))
        cascade = assemble(self.window_px, self.copies, self.trees, stages)
        return replace(cascade, template=self.template)


def learn_classifier(
    backend: Backend,
    samples: Samples,
    copies: NDArray[np.int32],
    settings: TreeSettings,
    rng: np.random.Generator,
    template: Template = NO_TEMPLATE,
) -> Classifier:
    """Boost trees over the given features, on top of a template if there is one.

    More features than fit in memory are taken in chunks: each chunk is boosted on its own, and
    the features that any of them used go on to the next round.
    """
    start = None if template is NO_TEMPLATE else template_scores(template, samples.windows)

    def boost(features: NDArray[np.int32]) -> tuple[Trees, NDArray[np.float32]]:
        matrix = backend.feature_bins(samples.windows, features, settings.n_bins)
        return boost_trees(backend, matrix, samples.target, samples.weight, settings, rng, start)

    fitting = MATRIX_BYTES // (copies.shape[1] * len(samples.windows))
    per_chunk = max(fitting, 4 * settings.n_trees * settings.depth)  # so each round drops some
    while len(copies) > per_chunk:
        chunks = np.array_split(rng.permutation(copies), -(-len(copies) // per_chunk))
        copies = np.concatenate([chunk[np.unique(boost(chunk)[0].feature)] for chunk in chunks])
    window_px = samples.windows.shape[-1]
    return Classifier(window_px, copies, *boost(copies), samples.weight, template, start)


def _stage_ends(n_trees: int) -> NDArray[np.int32]:
    ends = [1]
    while ends[-1] < n_trees:
        ends.append(min(max(ends[-1] + 1, round(ends[-1] * _STAGE_GROWTH)), n_trees))
    return np.array(ends, np.int32)


def _floors(partial: NDArray[Any], final: NDArray[np.float64], keep: float) -> NDArray[np.float64]:
    """Return each stage's rejection threshold for windows whose final score would be `keep`.

    `partial` is (n_stages, n) scores. A linear fit extrapolates where few samples, or none, end
    near `keep`. The lowest positive's score would be far too high when positives are few.
    """
    spread = final - final.mean()
    slope = (spread * partial).sum(axis=1).clip(0) / max((spread * spread).sum(), 1e-9)
    return np.quantile(partial + np.outer(slope, keep - final), _LOST_AT_KEEP, axis=1)
