"""Held-out accuracy of the discs preset's cascade on Gaussians and on Brodatz textures.

python -m benchmarks.sections.checks --data ../shared/data
"""

from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpupick.sections.discs.features import RADII_PX, disc_features
from gpupick.sections.discs.nodes import LEARNERS, NodeSettings, train_nodes

PAIRS = (("D15", "D32"), ("D3", "D24"))
_POINTS = 3000  # of each texture, on each side
Table = tuple[NDArray[np.int16], NDArray[np.bool_]]


def gaussians(rng: np.random.Generator) -> Table:
    """Return 1,000 positives at 1 and 10,000 negatives at 0: 10-D, with a deviation of 0.25."""
    is_positive = np.arange(11_000) < 1000
    return np.rint(4096 * rng.normal(is_positive, 0.25, (10, 11_000))).astype(np.int16), is_positive


def textures(data: Path, pair: tuple[str, str], half: int, rng: np.random.Generator) -> Table:
    """Return discs from the left or right halves only, so that the halves share no pixel."""
    tables = []
    for name in pair:
        with Image.open(data / "textures" / f"{name}.gif") as picture:
            grey = np.array_split(np.asarray(picture.convert("L")), 2, axis=1)[half]
        far_xy = np.array(grey.shape[::-1]) - RADII_PX[-1]
        tables.append(disc_features(grey, rng.integers(RADII_PX[-1], far_xy, (_POINTS, 2))))
    return np.concatenate(tables, axis=1), np.arange(2 * _POINTS) < _POINTS


def held_out_accuracy(training: Table, held_out: Table, learner: str) -> float:
    settings = NodeSettings(learner, true_positive_rate=0.99)
    nodes = train_nodes(*training, settings, np.random.default_rng(0))
    return float(np.mean(nodes.accepts(held_out[0]) == held_out[1]))


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, path_type=Path), required=True)
def main(data: Path) -> None:
    rng = np.random.default_rng(0)
    problems = {"Gaussians": (gaussians(rng), gaussians(rng))}
    for pair in PAIRS:
        problems[" against ".join(pair)] = (
            textures(data, pair, 0, rng),
            textures(data, pair, 1, rng),
        )
    click.echo(f"| Problem | {' | '.join(LEARNERS)} |\n|---|---|---|")
    for name, tables in problems.items():
        cells = (f"{held_out_accuracy(*tables, learner):.2%}" for learner in LEARNERS)
        click.echo(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
