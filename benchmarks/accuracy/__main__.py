"""Makes every accuracy table, with default settings, as medians over seeds."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.accuracy import simulated
from benchmarks.accuracy.real import DIAMETERS_PX, RealSet
from gpupick.backends import open_backend

TABLES = ("real", "robustness", "simulated", "contaminants", "views")

parser = argparse.ArgumentParser("python -m benchmarks.accuracy", description=__doc__)
parser.add_argument(
    "--data", type=Path, required=True, help="with particles/, beside tools/score.py"
)
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
parser.add_argument("--backend", default="auto")
arguments = parser.parse_args()
backend = open_backend(arguments.backend)
sets = [RealSet(arguments.data, name, backend) for name in DIAMETERS_PX]

Measure = Callable[[int], dict[str, float]]


def each(measure: Callable, cases) -> dict[str, Measure]:
    return {case: partial(measure, case, backend) for case in cases}


ROWS: dict[str, dict[str, Measure]] = {
    "real": {
        f"{s.name}, {regime}": partial(s.accuracy, regime) for s in sets for regime in s.regimes()
    },
    "robustness": {s.name: s.robustness for s in sets},
    "simulated": each(simulated.accuracy, simulated.SPECIMENS),
    "contaminants": each(
        simulated.contaminants,
        (
            "trained on clean images",
            "trained on dirty images",
            "with 32 as --negatives",
            "no labels",
        ),
    ),
    "views": each(simulated.rare_view, ("side views only", "and 12 top views", "every view")),
}

for table in arguments.tables:
    runs = {
        row: [measure(seed) for seed in range(arguments.seeds)]
        for row, measure in ROWS[table].items()
    }
    columns = list(dict.fromkeys(column for seeds in runs.values() for column in seeds[0]))
    print(f"\n| {table} | {' | '.join(columns)} |\n" + "|---" * (1 + len(columns)) + "|")
    for row, seeds in runs.items():
        cells = [
            f"{np.median([run[c] for run in seeds]):.3f}" if c in seeds[0] else "" for c in columns
        ]
        print(f"| {row} | {' | '.join(cells)} |", flush=True)
