"""gpupick evaluate"""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from gpupick.backends import open_backend
from gpupick.cli import options
from gpupick.cli.console import progress_bar
from gpupick.drawing.plots import save_curves
from gpupick.errors import UsageError
from gpupick.formats import atomic_output, read_labels
from gpupick.formats.output import OutputFolder
from gpupick.formats.store import Store
from gpupick.particles import evaluation
from gpupick.particles.training.options import PRESETS, TrainingOptions
from gpupick.scoring import Curve, OperatingPoint, precision_recall, worst_recall
from gpupick.scoring.filaments import filament_scores

OVERLAY = "_overlay.png"


@click.command(
    "evaluate",
    cls=options.Command,
    epilog=options.examples(
        "gpupick evaluate picks/ --labels true/ --micrographs mics/ --diameter 150A",
        "gpupick evaluate --folds 5 --labels true --micrographs mics --diameter 150A",
    ),
)
@click.argument("picks", type=options.PATH, required=False)
@click.option("--labels", type=options.PATH, required=True, help="The true centres.")
@click.option(
    "--micrographs", multiple=True, required=True, help="A file, folder, glob or STAR list."
)
@click.option("--diameter", type=options.LengthType(), help="The particle's longest extent.")
@options.filament_width
@click.option("--ignore", type=options.PATH, help="Doubtful objects, which count neither way.")
@click.option(
    "--threshold", type=float, help="Report the picks from this score on. [default: all of PICKS]"
)
@click.option("--out", type=options.PATH, help="A folder for the curve and the overlays.")
@click.option("--leave-one-out", is_flag=True, help="Pick each micrograph, trained on the others.")
@click.option("--folds", type=click.IntRange(2), help="The same, for this many groups of them.")
@click.option("--preset", type=click.Choice(PRESETS), default="default", help="What folds train.")
@options.include
@options.pixel_size
@options.label_frame
@options.contrast()
@options.seed
@options.backend
def command(
    picks: Path | None,
    labels: Path,
    micrographs: tuple[str, ...],
    diameter: options.Length | None,
    filament_width: options.Length | None,
    ignore: Path | None,
    threshold: float | None,
    out: Path | None,
    leave_one_out: bool,
    folds: int | None,
    include: tuple[str, ...],
    pixel_size: float | None,
    backend: str,
    threads: int | None,
    **training: Any,
) -> None:
    """Score picks against labels, or cross-validate training on the labels.

    PICKS is a file or folder of coordinates.
    """
    if (size := filament_width or diameter) is None:
        raise UsageError("give --diameter, or --filament-width for filaments")
    training |= options.width_arguments(filament_width)
    if filament_width:
        options.refuse("ignore", because="filaments are scored")
    if [picks is not None, leave_one_out, folds is not None].count(True) != 1:
        raise UsageError("give one of PICKS, --leave-one-out and --folds")
    if picks:
        options.refuse("preset", "contrast", "seed", because="PICKS are already made")
        options.refuse_gpu(backend, because="PICKS are already made")
    if threshold is not None and math.isnan(threshold):
        raise UsageError("the threshold is nan; give a number")
    settings = TrainingOptions(size.angstrom, size.px, pixel_size, **training)
    listed = options.found_micrographs(micrographs, include, [out] if out else [])
    if picks and Store.around(picks):
        read = read_labels(picks, listed, pixel_size_angstrom=pixel_size)
        at_scale = {micrograph.name: micrograph for micrograph in read.at_picked_scale()}
        listed = [at_scale.get(micrograph.name, micrograph) for micrograph in listed]
    folder = OutputFolder(out, notes="evaluated") if out else None
    if folder:
        for name in ("curve.png", "curve.csv", *(f"{m.name}{OVERLAY}" for m in listed)):
            folder.require_own(name)
    truth = evaluation.read_truth(labels, ignore, listed, settings)
    if filament_width:
        if picks:
            found = evaluation.read_picks(picks, truth, listed)
            found = {m: own[own.score >= (threshold or -math.inf)] for m, own in found.items()}
        else:
            with progress_bar() as progress:
                engine = open_backend(backend, threads=threads)
                held_out = evaluation.held_out_picks(truth, folds, engine, threshold, progress)
                found = {micrograph: own for micrograph, own, _ in held_out}
        _report_filaments([truth.judge_filaments(*pair) for pair in found.items()], folder)
        return
    if picks:
        verdicts = evaluation.judge_files(picks, truth, listed, -math.inf)
    else:
        with progress_bar() as progress:
            engine = open_backend(backend, threads=threads)
            verdicts = list(evaluation.cross_validate(truth, folds, engine, progress))
    if threshold is not None:
        verdicts = [replace(verdict, threshold=threshold) for verdict in verdicts]
    curve = precision_recall(verdict.matching for verdict in verdicts)
    _print_figures(verdicts, curve)
    if folder:
        with folder.staging() as stage:
            _write_curve(stage, curve)
            for verdict in verdicts:
                verdict.save_overlay(stage / f"{verdict.micrograph.name}{OVERLAY}")
        click.echo(f"Wrote curve.png, curve.csv and the overlays to {out}")


def _report_filaments(
    verdicts: list[evaluation.FilamentEvaluation], folder: OutputFolder | None
) -> None:
    scores = filament_scores([verdict.matching for verdict in verdicts])
    n_filaments = sum(verdict.n_filaments for verdict in verdicts)
    click.echo(
        f"Micrographs: {len(verdicts)}, with {n_filaments} labelled filaments\n"
        f"Precision {scores.precision:.3f} of segments, recall {scores.recall:.3f} of length\n"
        f"Purity {scores.purity:.3f}, with {scores.pieces:.2f} pieces to a filament\n"
        f"Median errors {scores.angle_deg:.1f}° and {scores.offset_widths:.3f} widths"
    )
    if folder:
        with folder.staging() as stage:
            for verdict in verdicts:
                verdict.save_overlay(stage / f"{verdict.micrograph.name}{OVERLAY}")
        click.echo(f"Wrote the overlays to {folder.path}")


def _print_figures(verdicts: list[evaluation.Evaluation], curve: Curve) -> None:
    point = evaluation.reported(verdicts)
    worst = worst_recall([v.matching for v in verdicts], [v.threshold for v in verdicts])
    click.echo(f"Micrographs: {len(verdicts)}")
    click.echo(f"Found {point.n_true} of {point.n_labels}, with {point.n_false} false picks")
    click.echo(f"Precision {point.precision:.3f}, recall {point.recall:.3f}, F1 {point.f1:.3f}")
    click.echo(f"Worst recall of a micrograph {worst:.3f}")
    click.echo(f"Error rates: {_error_rates(point)}")
    click.echo(f"Average precision {curve.average_precision:.3f}")
    best, knee = curve.best, curve.knee
    click.echo(f"Best F1 {best.f1:.3f}, at threshold {best.threshold:.3f}")
    click.echo(f"Knee of the curve: {_error_rates(knee)}, at threshold {knee.threshold:.3f}")


def _error_rates(point: OperatingPoint) -> str:
    return (
        f"{point.false_positive_rate:.1%} false positive, "
        f"{point.false_negative_rate:.1%} false negative"
    )


def _write_curve(out: Path, curve: Curve) -> None:
    name = f"Average precision {curve.average_precision:.3f}"
    save_curves(out / "curve.png", {name: (curve.precision, curve.recall)})
    rows = zip(curve.threshold, curve.precision, curve.recall, strict=True)
    with atomic_output(out / "curve.csv") as file:
        file.write(b"threshold,precision,recall,false_positive_rate,false_negative_rate\n")
        for score, precision, recall in rows:
            rates = (precision, recall, 1 - precision, 1 - recall)
            file.write(f"{score},{','.join(f'{rate:.6f}' for rate in rates)}\n".encode())
