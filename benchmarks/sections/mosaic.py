"""Memory and time on a 16,720 x 16,750 mosaic, and the time of 87,681 points' disc features.

python -m benchmarks.sections.mosaic --data ../shared/data
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np
import tifffile

from gpupick.sections.discs.features import RADII_PX, disc_features

MOSAIC_YX, REDUCED_YX, N_POINTS = (16_750, 16_720), (4188, 4180), 87_681


def write_mosaic(path: Path, section: np.ndarray) -> None:
    """Repeat a section a row at a time, as a child's peak memory starts from its parent's."""
    rows = (np.resize(section[y % len(section)], MOSAIC_YX[1]) for y in range(MOSAIC_YX[0]))
    tifffile.imwrite(path, map(bytes, rows), shape=MOSAIC_YX, dtype=np.uint8, rowsperstrip=1)


def run(*arguments: object) -> str:
    """Run `gpupick sections`; return table cells of its wall time, CPU time and peak memory."""
    words = [sys.executable, "-m", "gpupick", "sections", *map(str, arguments), "--backend", "cpu"]
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(words[0], words, os.environ, file_actions=quiet), 0)
    if status:
        raise click.ClickException(f"{' '.join(words)} failed")
    wall_s, cpu_s = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return f"{wall_s:.0f} | {cpu_s:.0f} | {usage.ru_maxrss * 1024 / 1e9:.2f}"


def disc_seconds(section: np.ndarray) -> float:
    grey, reach = np.resize(section, REDUCED_YX), RADII_PX[-1]
    xy = np.random.default_rng(0).integers(reach, min(REDUCED_YX) - reach, (N_POINTS, 2))
    start = time.process_time()
    disc_features(grey, xy)
    return time.process_time() - start


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, path_type=Path), required=True)
def main(data: Path) -> None:
    folder = data / "sections"
    section = tifffile.imread(min((folder / "train").glob("*.tif")))
    click.echo("| Mosaic | Wall, s | CPU, s | Peak memory, GB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        mosaic, model, out = (Path(scratch, name) for name in ("mosaic.tif", "model.npz", "out"))
        write_mosaic(mosaic, section)
        for kind in ("membranes", "synapses"):
            run("train", folder / "train", f"--{kind}", folder / f"train_{kind}", "--out", model)
            click.echo(f"| {kind} | {run('detect', mosaic, '--model', model, '--out', out)} |")
        click.echo(f"| membranes, no model | {run('detect', mosaic, '--out', out)} |")
    click.echo(f"\nDisc features of {N_POINTS:,} points: {disc_seconds(section):.1f} s of one core")


if __name__ == "__main__":
    main()
