"""Accuracy with and without each rule of the picker, on the sets where it should matter."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from benchmarks.accuracy import simulated
from benchmarks.accuracy.figures import density_on_empty
from benchmarks.accuracy.sets import Figures, LabelledSet
from gpupick.backends.protocol import Backend
from gpupick.particles.mixture import Adjustment, Mixture
from gpupick.particles.probability import Calibration
from gpupick.particles.training import boosting, calibration, sampling

COLUMNS = ("AP", "F1", "contaminants picked", "picks per squared diameter of empty ice")


class Rule(NamedTuple):
    """`removed` patches the rule out. `is_learned` if it acts in training."""

    removed: Callable[[], AbstractContextManager]
    regime: str
    sets: tuple[str, ...]
    contaminant_cases: tuple[str, ...] = ()
    is_learned: bool = True


@contextmanager
def _hard_suppression(radius_diameters: float) -> Iterator[None]:
    soft = Calibration.probability

    def as_if_alone(self, score, distance_diameters, odds_factor=1.0):
        return soft(self, score, np.full_like(distance_diameters, np.inf), odds_factor)

    with (
        patch.object(boosting, "SAME_PARTICLE_DIAMETERS", radius_diameters),
        patch.object(Calibration, "probability", as_if_alone),
    ):
        yield


RULES = {
    **{
        f"soft suppression, against {radius}": Rule(
            partial(_hard_suppression, radius), "all labels", ("betagal", "trpv1", "viral", "spike")
        )
        for radius in (0.3, 0.5)
    },
    "simulated contaminants": Rule(
        partial(patch.object, sampling, "_CONTAMINANT_WEIGHT", 0.0),
        "all labels",
        ("betagal", "klh", "viral", "stain"),
        ("trained on clean images", "no labels"),
    ),
    "contaminant prior": Rule(
        partial(patch.object, calibration, "_CONTAMINANT_SHARE", 0.0),
        "all labels",
        ("apoferritin", "klh", "stain", "sparse"),
        ("trained on clean images",),
    ),
    "each image's mixture": Rule(
        partial(patch.object, Mixture, "adjustment", lambda *_: Adjustment()),
        "all labels",
        ("apoferritin", "betagal", "trpv1", "klh", "viral"),
        is_learned=False,
    ),
}


def rows(sets: list[LabelledSet], backend: Backend) -> dict[str, Callable[[int], Figures]]:
    found = {}
    for name, rule in RULES.items():
        for s in sets:
            if s.name in rule.sets:
                found[f"{name}: {s.name}, {rule.regime}"] = partial(_on_set, rule, s)
        for case in rule.contaminant_cases:
            found[f"{name}: contaminants, {case}"] = partial(_on_contaminants, rule, case, backend)
    return found


def _on_set(rule: Rule, s: LabelledSet, seed: int) -> Figures:
    def measured(model, pick: Callable) -> Figures:
        figures = {"AP": s.score(pick(model, 0))["ap"], "F1": s.score(pick(model))["f1"]}
        return figures if rule.is_learned else figures | {COLUMNS[-1]: density_on_empty(s, model)}

    model = s.model(rule.regime, seed)
    with_rule = measured(model, s.test_picks)
    with rule.removed():  # nothing made here may reach a cache
        model = s.train(rule.regime, seed) if rule.is_learned else model
        without = measured(model, lambda m, threshold=None: s.pick(m, s.images, threshold))
    return _side_by_side(with_rule, without)


def _on_contaminants(rule: Rule, case: str, backend: Backend, seed: int) -> Figures:
    with_rule = simulated.contaminants(case, backend, seed)
    with rule.removed():
        return _side_by_side(with_rule, simulated.contaminants.__wrapped__(case, backend, seed))


def _side_by_side(with_rule: Figures, without: Figures) -> Figures:
    return {
        f"{column}, {side}": figures.get(column, np.nan)
        for column in COLUMNS
        for side, figures in (("with", with_rule), ("without", without))
    }
