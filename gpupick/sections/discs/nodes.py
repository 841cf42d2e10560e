"""A cascade of AdaBoost nodes over a table of (n_features, n_samples) 16-bit values."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.protocol import Stages, Trees
from gpupick.engine.adaboost import StageSamples, train_restarting_stages
from gpupick.engine.cascade import unit_score
from gpupick.engine.table_learners import perceptron_learner, projected, stump_learner
from gpupick.engine.trees import run_stages
from gpupick.errors import UsageError

LEARNERS = ("stumps", "perceptrons")
_CHUNK_SAMPLES = 4096
_MAX_POSITIVES = 3000  # in one node's sample


@dataclass(frozen=True)
class NodeSettings:
    """Each node boosts `rounds` learners, and then keeps `true_positive_rate` of its positives."""

    learner: str = "stumps"
    nodes: int = 8
    rounds: int = 50
    true_positive_rate: float = 0.95
    negatives_per_positive: int = 2

    def __post_init__(self) -> None:
        if self.learner not in LEARNERS:
            raise UsageError(f"the learner is {self.learner!r}; choose {' or '.join(LEARNERS)}")
        if not 0 < self.true_positive_rate <= 1:
            raise UsageError(f"the true-positive rate is {self.true_positive_rate}; give 0 to 1")
        if min(self.nodes, self.rounds, self.negatives_per_positive) < 1:
            raise UsageError("nodes, rounds and negatives per positive must each be at least 1")
        if self.nodes * self.rounds > 1000:
            raise UsageError(f"{self.nodes} nodes of {self.rounds} rounds pass the limit of 1,000")


@dataclass(frozen=True, eq=False)
class Nodes:
    """`sums` is (n_perceptrons, n_features). Their values are numbered after the table's own."""

    trees: Trees
    stages: Stages
    sums: NDArray[np.int32]

    def run(self, values: NDArray[np.int16]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return how many nodes each sample passes, and its score in the last that it reaches."""
        n_passed, score = np.zeros((2, values.shape[1]), np.int64)
        for start in range(0, values.shape[1], _CHUNK_SAMPLES):
            table = values[:, start : start + _CHUNK_SAMPLES]
            if len(self.sums):
                table = np.concatenate([table, projected(self.sums, table)])
            alive = start + np.arange(table.shape[1])
            for trees, stage in self._one_by_one():
                passes, score[alive] = run_stages(trees, stage, table)
                table, alive = table.T[passes == 1].T, alive[passes == 1]
                n_passed[alive] += 1
        return n_passed, score

    def _one_by_one(self) -> Iterator[tuple[Trees, Stages]]:
        end, floor, restart = self.stages.end, self.stages.floor, self.stages.restart
        for i, start in enumerate([0, *end[:-1]]):
            yield self.trees[start : end[i]], Stages(end[[i]] - start, floor[[i]], restart[[i]])

    def accepts(self, values: NDArray[np.int16]) -> NDArray[np.bool_]:
        return self.run(values)[0] == len(self.stages.end)

    def scores(self, values: NDArray[np.int16]) -> NDArray[np.float64]:
        """Return scores in 0..1 that rank by the nodes passed, and then by the last vote."""
        n_passed, last = self.run(values)
        return (n_passed + unit_score(last)) / (len(self.stages.end) + 1)

    def rates(
        self, values: NDArray[np.int16], is_positive: NDArray[np.bool_]
    ) -> NDArray[np.float64]:
        """Return (n_nodes, 2): the shares of positives and of negatives left after each node."""
        alive = self.run(values)[0] > np.arange(len(self.stages.end))[:, None]
        return np.stack([alive[:, side].mean(axis=1) for side in (is_positive, ~is_positive)], 1)


def train_nodes(
    values: NDArray[np.int16],
    is_positive: NDArray[np.bool_],
    settings: NodeSettings,
    rng: np.random.Generator,
) -> Nodes:
    """Train nodes on balanced samples of what reaches them, until no negative does.

    If too few negatives pass to fill a sample, it is topped up with those that came nearest.
    """
    n_features = len(values)
    sums: list[NDArray[np.int32]] = []

    def add_feature(coefficients: NDArray[np.int32]) -> int:
        sums.append(coefficients)
        return n_features + len(sums) - 1

    def nodes_of(cascade: tuple[Trees, Stages]) -> Nodes:
        return Nodes(*cascade, np.array(sums, np.int32).reshape(-1, n_features))

    def draw(cascade: tuple[Trees, Stages] | None) -> StageSamples | None:
        reaches, nearness = np.ones_like(is_positive), np.zeros(len(is_positive))
        if cascade is not None:
            n_passed, last = nodes_of(cascade).run(values)
            reaches, nearness = n_passed == len(cascade[1].end), n_passed + unit_score(last)
        if not (reaches & ~is_positive).any():
            return None
        shuffled = rng.permutation(len(is_positive))
        positives = shuffled[(reaches & is_positive)[shuffled]][:_MAX_POSITIVES]
        negatives = shuffled[~is_positive[shuffled]]
        nearest_first = np.argsort(np.where(reaches, -np.inf, -nearness)[negatives], kind="stable")
        negatives = negatives[nearest_first[: settings.negatives_per_positive * len(positives)]]
        chosen = rng.permutation(np.r_[positives, negatives])
        table = np.ascontiguousarray(values[:, chosen])
        if settings.learner == "stumps":
            return StageSamples(stump_learner(table), is_positive[chosen])
        return StageSamples(perceptron_learner(table, add_feature), is_positive[chosen])

    sizes = [settings.rounds] * settings.nodes
    return nodes_of(
        train_restarting_stages(draw, sizes, settings.true_positive_rate, highest_floor=0)
    )
