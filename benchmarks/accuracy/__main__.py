"""Prints the accuracy tables as Markdown, with default settings, as medians over seeds."""

import argparse
import logging
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.accuracy import ablation, figures, simulated
from benchmarks.accuracy.robustness import robustness
from benchmarks.accuracy.sets import DIAMETERS_PX, PHANTOMS, Figures, LabelledSet, labelled_sets
from gpupick.backends import open_backend
from gpupick.backends.protocol import Backend

TABLES = (
    *(
        "accuracy",
        "peers",
        "sizes",
        "hints",
        "rare",
        "empty",
        "probabilities",
        "stability",
        "robustness",
    ),
    *("simulated", "contaminants", "views", "ablation"),
)

Rows = dict[str, Callable[[int], Figures]]  # each row's figures, given a seed


def tables(sets: list[LabelledSet], backend: Backend) -> dict[str, Rows]:
    real_ice = [s for s in sets if s.name not in PHANTOMS and s.contrast == "dark"]

    def by_set(measure: Callable, chosen: list[LabelledSet]) -> Rows:
        return {s.name: partial(measure, s) for s in chosen}

    def by_regime(measure: Callable, chosen: list[LabelledSet]) -> Rows:
        return {f"{s.name}, {r}": partial(measure, s, r) for s in chosen for r in s.regimes}

    def by_case(measure: Callable, cases) -> Rows:
        return {case: partial(measure, case, backend) for case in cases}

    return {
        "accuracy": by_regime(figures.accuracy, sets),
        "peers": {
            f"{s.name}, {peer}": lambda _seed, s=s, peer=peer: figures.of_peer(s, peer)
            for s in sets
            for peer in figures.peers_on(s)
        },
        "sizes": by_set(figures.found_sizes, sets),
        "hints": by_set(figures.with_wrong_hints, sets),
        "rare": by_set(figures.rare_view, [s for s in sets if s.name == "proteasome"]),
        "empty": by_set(figures.on_empty, real_ice),
        "probabilities": by_regime(figures.band_error, [s for s in sets if s.name in PHANTOMS]),
        "stability": by_set(figures.stability, [s for s in sets if "50 labels" in s.regimes]),
        "robustness": by_set(robustness, real_ice),
        "simulated": by_case(simulated.accuracy, simulated.SPECIMENS),
        "contaminants": by_case(simulated.contaminants, simulated.CONTAMINANT_CASES),
        "views": by_case(simulated.rare_view, simulated.LABELLED_TOP_VIEWS),
        "ablation": ablation.rows(sets, backend),
    }


def print_table(title: str, rows: Rows, n_seeds: int) -> None:
    for number, (row, measure) in enumerate(rows.items()):
        runs = [measure(seed) for seed in range(n_seeds)]
        columns = list(runs[0])
        if number == 0:
            print(f"\n| {title} | {' | '.join(columns)} |\n" + "|---" * (1 + len(columns)) + "|")
        medians = [np.median([run[column] for run in runs]) for column in columns]
        cells = ["" if np.isnan(median) else f"{median:.3f}" for median in medians]
        print(f"| {row} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="with particles/, beside tools/")
    parser.add_argument("--work", type=Path, help="keeps the phantoms from one run to the next")
    parser.add_argument("--sets", nargs="+", choices=DIAMETERS_PX, default=list(DIAMETERS_PX))
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--threads", type=int)
    given = parser.parse_args()
    logging.getLogger("gpupick").setLevel(logging.ERROR)  # many images are empty on purpose
    backend = open_backend(given.backend, threads=given.threads)
    with tempfile.TemporaryDirectory() as scratch:
        sets = labelled_sets(given.sets, given.data, given.work, Path(scratch), backend)
        rows = tables(sets, backend)
        for title in given.tables:
            print_table(title, rows[title], given.seeds)


if __name__ == "__main__":
    main()
