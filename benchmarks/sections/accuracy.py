"""Accuracy and one core's time of every method, beside a random forest.

python -m benchmarks.sections.accuracy --data ../shared/data [--cross-validate] [--out DIR]
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from gpupick import sections
from gpupick.backends import open_backend
from gpupick.formats import Picks
from gpupick.sections.labels import read_masks

METHODS = ("default", "forest", "discs", "unlearned")
_BACKEND = open_backend("cpu", threads=1)


def trained(
    method: str, kind: str, images: Sequence[NDArray], masks: Sequence[NDArray]
) -> Callable[[NDArray], Any]:
    if method == "unlearned":
        return partial(sections.unlearned_membranes, threads=1)
    if method == "forest":
        from benchmarks.sections.forest import Forest

        return Forest(kind, images, masks).detect
    preset = "haar" if method == "default" else method
    labels: dict[str, Any] = {kind: masks}
    model = sections.train(images, preset=preset, backend=_BACKEND, **labels)
    threshold = 0 if kind == "synapses" else None  # average precision needs every candidate
    return partial(sections.detect, model=model, threshold=threshold, backend=_BACKEND)


def load(folder: Path, part: str, kind: str) -> list[tuple[str, NDArray, NDArray]]:
    masks = read_masks(folder / f"{part}_{kind}", sections.open_sections(folder / part), kind)
    return [(section.name, section.pixels.read(), mask) for section, mask in masks.items()]


def measure(
    method: str, kind: str, folds: Sequence[tuple[list, list]], out: Path | None
) -> tuple[float, float, float]:
    """Return F1 or average precision, and the CPU seconds of a training and of a section."""
    results, truths, training_s, section_s = [], [], [], []
    for training, held_out in folds:
        start = time.process_time()
        find = trained(method, kind, *list(zip(*training, strict=True))[1:])
        training_s.append(time.process_time() - start)
        for name, image, mask in held_out:
            start = time.process_time()
            found = find(image)
            section_s.append(time.process_time() - start)
            if out:
                found.save(out / method, name)
            results.append(found)
            truths.append(mask)
    if kind == "membranes":
        score = sections.score_membranes([found.mask for found in results], truths, truths).f1
    else:
        picks = [Picks(found.xy, found.score, found.score * np.nan) for found in results]
        score = sections.score_synapses(picks, truths, truths).average_precision
    return score, float(np.median(training_s)), float(np.median(section_s))


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, path_type=Path), required=True)
@click.option("--method", "methods", type=click.Choice(METHODS), multiple=True, default=METHODS)
@click.option("--cross-validate", is_flag=True, help="Leave out each of train/; never read test/.")
@click.option("--out", type=click.Path(path_type=Path), help="Keep the results in OUT/METHOD.")
def main(data: Path, methods: Sequence[str], cross_validate: bool, out: Path | None) -> None:
    click.echo(
        "| Objects | Method | F1 or AP | Training, s | A section, s |\n|---|---|---|---|---|"
    )
    for kind in ("membranes", "synapses"):
        training, section_s = load(data / "sections", "train", kind), {}
        if cross_validate:
            folds = [(training[:i] + training[i + 1 :], [one]) for i, one in enumerate(training)]
        else:
            folds = [(training, load(data / "sections", "test", kind))]
        for method in methods:
            if (method, kind) != ("unlearned", "synapses"):
                with threadpool_limits(1):
                    score, train_s, section_s[method] = measure(method, kind, folds, out)
                click.echo(
                    f"| {kind} | {method} | {score:.3f} | {train_s:.1f} | {section_s[method]:.3f} |"
                )
        if {"default", "forest"} <= set(section_s):
            ratio = section_s["forest"] / section_s["default"]
            click.echo(f"| {kind} | forest's time over the default's | | | {ratio:.0f} × |")


if __name__ == "__main__":
    main()
