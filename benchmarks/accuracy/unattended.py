"""What `gpupick pick` gives with nothing but the micrographs, trained on the folder that it picks.

python -m benchmarks.accuracy.unattended DATA --work FOLDER [--seeds 3] [--overlays FOLDER]
"""

import itertools
import logging
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import numpy as np

import gpupick
from benchmarks.accuracy.sets import DIAMETERS_PX, make_phantoms, tool
from gpupick.backends import open_backend
from gpupick.drawing import Circles, overlay_bytes
from gpupick.formats import find_micrographs, open_image, write_picks

REAL = ("apoferritin", "betagal", "trpv1", "viral", "stain", "trpc4", "atp_synthase", "tcda1")
SIMULATED = ("proteasome", "spike", "sparse", "rare_view")
HAZARDS = ("clean", "gold_specks", "gold_beads", "defect_lines", "creases", "mostly_foil", "virus")
EXTENTS_PX = DIAMETERS_PX | {"trpc4": 15, "atp_synthase": 20, "tcda1": 18, "virus": 190}
FRESH_SEEDS = (100, 200, 300)  # of phantoms with a rare view


class Bench:
    def __init__(self, data: Path, n_seeds: int) -> None:
        self.data, self.seeds, self.backend = data, range(n_seeds), open_backend("auto")
        self._score = runpy.run_path(str(tool(data, "score.py")))["score"]

    def train(self, micrographs, seed=0, **options) -> gpupick.Model | None:
        try:
            return gpupick.train(micrographs, seed=seed, backend=self.backend, **options)
        except gpupick.InputError:
            return None

    def score(self, model, folder: Path, labels: str = "labels") -> dict[str, float]:
        if model is None:
            return {"f1": 0, "recall": 0}
        extent_px = EXTENTS_PX.get(folder.parent.name, EXTENTS_PX["proteasome"])
        listed = find_micrographs(folder).micrographs
        with tempfile.TemporaryDirectory() as out:
            for micrograph, picks in gpupick.Picker(model, self.backend).pick_many(listed):
                write_picks(Path(out, f"{micrograph.name}.star"), picks, micrograph)
            truth = folder.with_name(f"{folder.name}_{labels}")
            return self._score(Path(out), truth, folder, extent_px)

    def row(self, root: Path) -> str:
        """Return F1 on test/ and train/, and the diameter that was found on test/."""
        cells, found_px = [], np.nan
        for folder in (root / "test", root / "train"):
            models = [self.train(folder, seed) for seed in self.seeds if folder.exists()]
            f1 = [self.score(model, folder)["f1"] for model in models]
            cells.append(f"{np.median(f1):.3f}" if f1 else "")
            found_px = models[0].diameter_px if folder.name == "test" and models[0] else found_px
        extent_px = EXTENTS_PX.get(root.name, EXTENTS_PX["proteasome"])
        return f"| {root.name} | {' | '.join(cells)} | {found_px:.0f} | {extent_px} |"

    def side_view_recall(self, folder: Path) -> float:
        models = (self.train(folder, seed) for seed in self.seeds)
        return np.median([self.score(model, folder, "side_views")["recall"] for model in models])

    def draw(self, source: Path, out: Path) -> str:
        """Write each micrograph's overlay, and return what training found."""
        if not (model := self.train(source)):
            return "refused"
        picker = gpupick.Picker(model, self.backend)
        for micrograph, scanned in picker.scan_many(find_micrographs(source).micrographs):
            image, groups = open_image(micrograph.path).read(), [Circles.of(picker.select(scanned))]
            png = overlay_bytes(image, groups, scanned.diameter_px, mask=scanned.mask)
            (out / f"{source.stem}_{micrograph.name}.png").write_bytes(png)
        return f"{model.contrast}, {model.diameter_px:.0f} px. {' '.join(model.doubts)}"


def make_fresh_rare_view(data: Path, root: Path, first_seed: int) -> None:
    phantom = runpy.run_path(str(tool(data, "phantom.py")))
    atoms = np.load(phantom["MODELS"] / "proteasome.npy").astype(float)
    phantom["write_set"](
        root, lambda um, seed: phantom["particles"](atoms, 130, um, 8, first_seed + seed, 0.9)
    )


@click.command()
@click.argument("data", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--work", type=click.Path(path_type=Path), required=True, help="Keeps the phantoms.")
@click.option("--seeds", default=3)
@click.option("--overlays", type=click.Path(exists=True, path_type=Path))
def main(data: Path, work: Path, seeds: int, overlays: Path | None) -> None:
    logging.disable(logging.WARNING)
    bench, real = Bench(data, seeds), data / "particles"
    if not (work / "rare_view").exists():
        make_phantoms(data, work)
    if not (work / "virus").exists():
        subprocess.run([sys.executable, "-B", tool(data, "hazards.py"), work], check=True)
    print("| Set | F1, test | F1, train | Found diameter, px | Longest extent, px |")
    for root in [real / name for name in REAL] + [work / name for name in SIMULATED + HAZARDS]:
        print(bench.row(root), flush=True)
    clean = bench.train(work / "clean/test")
    recalls = (bench.score(clean, work / name / "test")["recall"] for name in HAZARDS[::5])
    print("\nRecall of the model from clean, there and beside foil:", *recalls)
    for seed in FRESH_SEEDS:
        if not (root := work / f"rare_view_{seed}").exists():
            make_fresh_rare_view(data, root, seed)
        print(f"Recall of side views, phantom {seed}:", bench.side_view_recall(root / "test"))
    empty = sorted((real / "empty").glob("*.mrc"))
    choices = [empty, *itertools.combinations(empty, 3)]
    n_refused = sum(bench.train(list(chosen)) is None for chosen in choices)
    print(f"Refused: {n_refused} of {len(choices)} choices of three or all empty micrographs")
    if overlays:
        for source in sorted([*(real / "unlabelled").iterdir(), *(real / "assorted").iterdir()]):
            print(f"{source.stem}: {bench.draw(source, overlays)}")


if __name__ == "__main__":
    main()
