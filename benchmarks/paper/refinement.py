"""Do picked particles refine as far as the true ones? Needs RELION's `relion_refine`.

python -m benchmarks.paper.refinement --data DIR --work DIR
"""

import contextlib
import subprocess
from pathlib import Path

import click
import mrcfile
import numpy as np
from numpy.typing import NDArray

import gpupick
from benchmarks.paper import ribosome
from gpupick.cli import main as gpupick_main
from gpupick.formats import find_micrographs, picks_path, read_star, write_picks, write_star
from gpupick.formats.images.mrc import write_mrc

SNR = 0.1
N_MICROGRAPHS = 10
TRAINING_SEEDS = (100, 101, 102)
BOX_PX, RESCALED_PX = 72, 40
BOX_ANGSTROM = BOX_PX * ribosome.PIXEL_SIZE_ANGSTROM
REFERENCE_ANGSTROM = 40
REFERENCE_PEAK = 0.3
ITERATIONS = 3
REFINE_OPTIONS = (
    f"--ref reference.mrc --firstiter_cc --ini_high {REFERENCE_ANGSTROM} --iter {ITERATIONS} "
    "--K 1 --sym C1 --ctf --ctf_corrected_ref --tau2_fudge 2 --particle_diameter 300 "
    "--flatten_solvent --zero_mask --healpix_order 2 --oversampling 1 --offset_range 2 "
    "--offset_step 2 --norm --pad 2 --pool 30 --preread_images --dont_combine_weights_via_disc "
    "--maxsig 20 --random_seed 1"
)


def on_refinement_grid(density: NDArray[np.float32]) -> NDArray[np.float32]:
    """Pad a map to the particles' box and crop its transform to their rescaled size."""
    before = BOX_PX // 2 - len(density) // 2
    padded = np.pad(density, (before, BOX_PX - len(density) - before))
    kept = np.fft.fftfreq(RESCALED_PX, 1 / RESCALED_PX).round().astype(int)
    return np.fft.ifftn(np.fft.fftn(padded)[np.ix_(kept, kept, kept)]).real.astype(np.float32)


def shell_correlation(one: NDArray[np.float32], other: NDArray[np.float32]) -> NDArray[np.float64]:
    """Return the unmasked Fourier shell correlation, from shell 0 to the Nyquist limit."""
    shell = ribosome.shell_radii(len(one)).round().astype(int).ravel()
    a, b = np.fft.fftn(one).ravel(), np.fft.fftn(other).ravel()
    ab, aa, bb = (np.bincount(shell, (u * v.conj()).real) for u, v in ((a, b), (a, a), (b, b)))
    return (ab / np.sqrt(np.maximum(aa * bb, 1e-300)))[: len(one) // 2 + 1]


def crossing_shell(correlation: NDArray[np.float64]) -> float:
    """Return where the curve first falls through 0.5, interpolated; its end if it never does."""
    below = np.flatnonzero(correlation[2:] < 0.5) + 2
    if not len(below):
        return len(correlation) - 1
    high, low = correlation[below[0] - 1 : below[0] + 1]
    return float(below[0] - (0.5 - low) / (high - low))


def write_project(density: NDArray[np.float32]) -> None:
    """Write the micrographs, their list, the true coordinates and the reference."""
    simulated = [ribosome.micrograph(density, seed, SNR) for seed in range(N_MICROGRAPHS)]
    names = [f"micrographs/m{seed}.mrc" for seed in range(N_MICROGRAPHS)]
    for name, one in zip(names, simulated, strict=True):
        write_mrc(name, one.image, ribosome.PIXEL_SIZE_ANGSTROM)
    defocus = [f"{1e4 * ribosome.defocus_um(seed):.0f}" for seed in range(N_MICROGRAPHS)]
    optics = {
        "rlnOpticsGroup": ["1"],
        "rlnMicrographPixelSize": [str(ribosome.PIXEL_SIZE_ANGSTROM)],
        "rlnVoltage": ["300"],
        "rlnSphericalAberration": ["2.7"],
        "rlnAmplitudeContrast": ["0.1"],
    }
    rows = {
        "rlnMicrographName": names,
        "rlnOpticsGroup": ["1"] * len(names),
        "rlnDefocusU": defocus,
        "rlnDefocusV": defocus,
        "rlnDefocusAngle": ["0"] * len(names),
    }
    write_star("micrographs.star", {"optics": optics, "micrographs": rows})
    for listed, one in zip(
        find_micrographs("micrographs.star").micrographs, simulated, strict=True
    ):
        write_picks(picks_path("true", listed), gpupick.Picks.at(one.particles.xy), listed)
    reference = on_refinement_grid(ribosome.low_passed(density, REFERENCE_ANGSTROM))
    # RELION takes its first prior from the reference's power, so that must suit the particles.
    reference *= REFERENCE_PEAK / reference.max()
    write_mrc("reference.mrc", reference, BOX_ANGSTROM / RESCALED_PX)


def write_picked(density: NDArray[np.float32]) -> None:
    """Pick at its own threshold with a default model that was trained on other micrographs."""
    training = [ribosome.micrograph(density, seed, SNR) for seed in TRAINING_SEEDS]
    images, labels = zip(*((one.image, one.particles.xy) for one in training), strict=True)
    picker = gpupick.Picker(gpupick.train(images, labels, **ribosome.SCALE))
    for listed, picks in picker.pick_many(find_micrographs("micrographs.star").micrographs):
        write_picks(picks_path("picked", listed), picks, listed)


def run_gpupick(words: str) -> None:
    try:
        gpupick_main(words.split())
    except SystemExit as end:
        if end.code:
            raise


def refined(coordinates: str, threads: int) -> tuple[int, NDArray[np.float32]]:
    """Return the count of particles and their map. A finished refinement is not run again."""
    particles, prefix = f"{coordinates}_particles/particles.star", f"{coordinates}_particles/run"
    result = Path(f"{prefix}_it{ITERATIONS:03d}_class001.mrc")
    if not result.exists():
        run_gpupick(
            f"extract micrographs.star --picks {coordinates} --box {BOX_PX} "
            f"--rescale {RESCALED_PX} --diameter 300A --out {coordinates}_particles"
        )
        command = f"relion_refine --i {particles} --o {prefix} --j {threads} {REFINE_OPTIONS}"
        with Path(f"{prefix}.log").open("w") as log:
            subprocess.run(command.split(), stdout=log, check=True)
    return len(read_star(particles)["particles"]["rlnImageName"]), mrcfile.read(result)


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, path_type=Path), required=True)
@click.option("--work", type=click.Path(path_type=Path), required=True, help="Kept, and resumed.")
@click.option("--threads", default=1, help="For RELION.")
def main(data: Path, work: Path, threads: int) -> None:
    density = ribosome.true_density(data)
    work.mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(work):
        write_project(density)
        maps = {"reference": (0, mrcfile.read("reference.mrc")), "true": refined("true", threads)}
        if not Path("picked").exists():
            write_picked(density)
        maps["picked"] = refined("picked", threads)
        run_gpupick("evaluate picked --labels true --micrographs micrographs.star --diameter 250A")
    shells = {}
    print("\n| Map | Particles | Shell at FSC 0.5 | Resolution, Å |\n|---|---|---|---|")
    for name, (count, volume) in maps.items():
        shells[name] = crossing_shell(shell_correlation(volume, on_refinement_grid(density)))
        print(f"| {name} | {count} | {shells[name]:.2f} | {BOX_ANGSTROM / shells[name]:.1f} |")
    gap = shells["true"] - shells["picked"]
    print(
        f"\nThe picks fall {gap:.2f} shells short. The Nyquist limit is shell {RESCALED_PX // 2}."
    )
    raise SystemExit(int(gap > 1))


if __name__ == "__main__":
    main()
