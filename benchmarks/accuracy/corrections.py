"""A scripted user corrects the worst error on train/, again and again, starting from no labels.

python -m benchmarks.accuracy.corrections --data DIR --plot curves.png
"""

import argparse
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import gpupick
from benchmarks.accuracy.sets import DIAMETERS_PX, LabelledSet, images_in, labelled_sets
from gpupick.backends import open_backend
from gpupick.formats import Picks
from gpupick.particles.training.dataset import Dataset
from gpupick.particles.training.labels import Marks
from gpupick.particles.training.options import TrainingOptions
from gpupick.particles.training.trainer import Trainer
from gpupick.scoring import match


def errors(s: LabelledSet, model: gpupick.Model) -> Iterator[tuple[float, bool, int, tuple]]:
    """Yield how wrong each error is, whether it is a particle, and its micrograph and place."""
    images, labels = images_in(s.folder / "train"), s.points("train_labels", "train")
    has_doubtful = (s.folder / "train_doubtful").exists()
    doubtful = s.points("train_doubtful", "train") if has_doubtful else None
    for i, picks in enumerate(s.pick(model, images, threshold=0)):
        truth, ignored = labels[i].xy, doubtful[i].xy if doubtful else ()
        verdict = match(picks.xy, picks.score, truth, images[i].shape, s.diameter_px, ignored)
        for k in np.flatnonzero(verdict.is_false & (picks.score >= model.threshold)):
            yield picks.score[k], False, i, tuple(picks.xy[k])
        probability = np.zeros(len(truth))
        probability[verdict.label_index[verdict.is_true]] = picks.score[verdict.is_true]
        for k in np.flatnonzero(verdict.missed(model.threshold)):
            yield 1 - probability[k], True, i, tuple(truth[k])


def models(s: LabelledSet, n_corrections: int, seed: int) -> Iterator[gpupick.Model]:
    """Yield the first model, and the one after each correction."""
    options = TrainingOptions(diameter_px=s.diameter_px, seed=seed)
    trainer = Trainer(Dataset(s.micrographs("train"), options, s.backend))
    particles, mistakes = {}, {}

    def is_new(i: int, xy: tuple) -> bool:
        marked = np.r_[particles.get(i, np.empty((0, 2))), mistakes.get(i, np.empty((0, 2)))]
        return np.hypot(*(marked - xy).T).min(initial=np.inf) > s.diameter_px / 3

    for _ in range(n_corrections + 1):
        kinds = ({i: Picks.at(xy) for i, xy in kind.items()} for kind in (particles, mistakes))
        yield (model := trainer.correct(Marks(*kinds)))
        worst_first = sorted(errors(s, model), reverse=True)
        for _, is_particle, i, xy in worst_first:
            if is_new(i, xy):
                marks = particles if is_particle else mistakes
                marks[i] = np.r_[marks.get(i, np.empty((0, 2))), [xy]]
                break


def plot(curves: dict[str, list[float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for name, f1 in curves.items():
        axes.plot(f1, label=name)
    axes.set(xlabel="Corrections", ylabel="F1 on test/")
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, help="keeps the phantoms from one run to the next")
    parser.add_argument("--sets", nargs="+", choices=DIAMETERS_PX, default=list(DIAMETERS_PX))
    parser.add_argument("--corrections", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--plot", type=Path)
    given = parser.parse_args()
    logging.getLogger("gpupick").setLevel(logging.ERROR)
    backend, curves = open_backend("auto", threads=given.threads), {}
    print("| F1 | At first | Lowest | At last |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for s in labelled_sets(given.sets, given.data, given.work, Path(scratch), backend):
            taught = models(s, given.corrections, given.seed)
            f1 = curves[s.name] = [s.score(s.pick(model, s.images))["f1"] for model in taught]
            print(f"| {s.name} | {f1[0]:.3f} | {min(f1):.3f} | {f1[-1]:.3f} |", flush=True)
    if given.plot:
        plot(curves, given.plot)


if __name__ == "__main__":
    main()
