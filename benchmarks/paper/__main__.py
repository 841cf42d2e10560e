"""The paper's experiments by leave-one-out, for its preset and for the default detector.

python -m benchmarks.paper --data DIR [--work DIR]
"""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import click
import numpy as np

from benchmarks.paper.folds import Folds, Run, truth_of
from gpupick import Model
from gpupick.backends import BACKEND_NAMES, open_backend
from gpupick.drawing.plots import save_curves
from gpupick.engine.cascade import without_rejection
from gpupick.particles.training.options import PAPER_STAGES
from gpupick.scoring import OperatingPoint

PRESETS = ("paper", "default")
NOISE_SDS = (0, 0.02, 0.04, 0.06, 0.08, 0.1)
STRIDES = (1, 2, 3, 4, 6, 8)
RATES = "false positive / false negative"


def rates(point: OperatingPoint) -> str:
    return f"{point.false_positive_rate:.1%} / {point.false_negative_rate:.1%}"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def print_runs(title: str, runs: dict[str, Run]) -> None:
    header = ("Detector", f"Knee, {RATES}", "Average precision", "CPU ms a micrograph")
    rows = (
        (
            name,
            rates(run.curve.knee),
            f"{run.curve.average_precision:.3f}",
            f"{1e3 * run.seconds:.0f}",
        )
        for name, run in runs.items()
    )
    print_table(title, header, rows)


def print_noise(folds: dict[str, Folds], clean: dict[str, Run]) -> None:
    def cells(name: str, sd: float) -> tuple[str, str]:
        curve = folds[name].run(noise_sd=sd).curve
        return rates(curve.at(clean[name].curve.knee.threshold)), f"{curve.average_precision:.3f}"

    header = ["Noise", *(f"{name}, {what}" for name in folds for what in ("errors", "AP"))]
    rows = ([sd, *(cell for name in folds for cell in cells(name, sd))] for sd in NOISE_SDS)
    print_table(f"Added noise, at the threshold of the clean knee ({RATES})", header, rows)


def print_strides(folds: dict[str, Folds]) -> None:
    def cells(name: str, stride: int) -> tuple[str, str]:
        run = folds[name].run(stride=stride)
        return rates(run.curve.knee), f"{1e3 * run.seconds:.0f}"

    header = ["Stride", *(f"{name}, {what}" for name in folds for what in ("knee", "CPU ms"))]
    rows = ([n, *(cell for name in folds for cell in cells(name, n))] for n in STRIDES)
    print_table(f"Sparse scanning ({RATES})", header, rows)


def print_rejection(folds: Folds) -> None:
    counts = np.sum([model.training["windows_left"][:2] for model in folds.models.values()], axis=0)
    print(f"\nThe preset's first stage rejects {1 - counts[1] / counts[0]:.1%} of all windows.")


def never_rejecting(model: Model) -> Model:
    detector = replace(model.detector, cascade=without_rejection(model.detector.cascade))
    return replace(model, detector=detector)


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, path_type=Path), required=True)
@click.option("--set", "set_name", default="klh", help="A folder in DATA/particles.")
@click.option("--diameter-px", default=90.0)
@click.option("--top-view-diameter-px", default=75.0)
@click.option("--work", type=click.Path(path_type=Path), help="Keeps the models and curves.png.")
@click.option("--backend", type=click.Choice(BACKEND_NAMES), default="cpu")
@click.option("--threads", default=1)
@click.option("--seed", default=0)
def main(
    data: Path,
    set_name: str,
    diameter_px: float,
    top_view_diameter_px: float,
    work: Path | None,
    backend: str,
    threads: int,
    seed: int,
) -> None:
    folder, engine = data / "particles" / set_name, open_backend(backend, threads=threads)
    work = work or Path(tempfile.mkdtemp())

    def trained(name: str, kind: str, size_px: float, **options: object) -> Folds:
        truth = truth_of(folder, kind, size_px, seed=seed, **options)
        return Folds.train(truth, engine, work / f"{set_name}-{size_px:g}px-seed{seed}-{name}")

    folds = {name: trained(name, "labels", diameter_px, preset=name) for name in PRESETS}
    for one in folds.values():
        one.run()  # compiles, so that the timings do not
    clean = {name: one.run() for name, one in folds.items()}
    runs = dict(clean)
    if (folder / "train_top_views").is_dir():
        for name in PRESETS:
            top = trained(f"{name}-top", "top_views", top_view_diameter_px, preset=name)
            runs[f"{name}, top views removed"] = folds[name].run(exclude=top)
    print_runs(f"Leave-one-out on {clean['paper'].curve.n_labels} particles", runs)
    curves = {name: (run.curve.precision, run.curve.recall) for name, run in runs.items()}
    save_curves(work / "curves.png", curves)
    print(f"\nThe curves are in {work / 'curves.png'}")
    print_rejection(folds["paper"])
    print_noise(folds, clean)
    print_strides(folds)
    single = trained("single", "labels", diameter_px, preset="paper", stages=[sum(PAPER_STAGES)])
    cascades = {
        "paper, four stages": clean["paper"],
        "paper, one stage of 40 features": single.run(),
        "default": clean["default"],
        "default, with no early rejection": folds["default"].with_models(never_rejecting).run(),
    }
    print_runs("Cascade against a single classifier", cascades)


if __name__ == "__main__":
    main()
