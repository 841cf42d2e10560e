"""Training from a 30 Å map against training on true labels, on simulated micrographs.

python -m benchmarks.paper.from_map --data DIR
"""

import tempfile
from pathlib import Path

import click

import gpupick
from benchmarks.paper import ribosome
from gpupick.formats.images.mrc import write_mrc
from gpupick.scoring import match, precision_recall
from gpupick.simulation import SimulatedMicrograph

MAP_RESOLUTION_ANGSTROM = 30
TRAINING_SEEDS, TEST_SEEDS = range(200, 205), range(300, 305)


def figures(model: gpupick.Model, tests: list[SimulatedMicrograph]) -> tuple[float, float]:
    """Return the average precision, and the F1 at the model's own threshold."""
    picker = gpupick.Picker(model, threshold=0, pixel_size_angstrom=ribosome.PIXEL_SIZE_ANGSTROM)
    picked = ((picker.pick(one.image), one) for one in tests)
    curve = precision_recall(
        match(picks.xy, picks.score, one.particles.xy, one.image.shape, model.diameter_px)
        for picks, one in picked
    )
    return curve.average_precision, curve.at(model.threshold).f1


def compare(data: Path, snr: float) -> dict[str, tuple[float, float]]:
    """Return the figures of a model from each source of positives."""
    density = ribosome.true_density(data)
    training, tests = (
        [ribosome.micrograph(density, seed, snr) for seed in seeds]
        for seeds in (TRAINING_SEEDS, TEST_SEEDS)
    )
    images = [one.image for one in training]
    with tempfile.TemporaryDirectory() as folder:
        path, blurred = (
            Path(folder, "map.mrc"),
            ribosome.low_passed(density, MAP_RESOLUTION_ANGSTROM),
        )
        write_mrc(path, blurred, ribosome.PIXEL_SIZE_ANGSTROM)
        sources = {
            "True labels": {"labels": [one.particles.xy for one in training]},
            "Map": {"map": path},
        }
        return {
            name: figures(gpupick.train(images, **source, **ribosome.SCALE), tests)
            for name, source in sources.items()
        }


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, path_type=Path), required=True)
@click.option("--snr", "snrs", type=float, multiple=True, default=(0.1, 0.03))
def main(data: Path, snrs: tuple[float, ...]) -> None:
    print("Average precision / F1 at the model's threshold\n")
    print("| SNR | True labels | Map |\n|---|---|---|")
    for snr in snrs:
        cells = (f"{ap:.3f} / {f1:.3f}" for ap, f1 in compare(data, snr).values())
        print(f"| {snr} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
