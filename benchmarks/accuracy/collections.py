"""Whole simulated data collections, picked by the command line with default settings.

python -m benchmarks.accuracy.collections DATA --work FOLDER [--seeds 0,1,2] [--only main]
"""

import csv
import logging
import runpy
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import click
import numpy as np
from click.testing import CliRunner
from scipy.spatial import cKDTree

import gpupick
from benchmarks.accuracy.sets import tool
from gpupick.cli import main as gpupick_main
from gpupick.formats import read_labels

VARIANTS = {
    "main": "",
    "small": "--variant small --count 80",
    "mixed": "--variant mixed --count 40 --bad-start 0",
    "rod": "--variant rod --count 32 --bad-start 0",
}
BANDS = ("near", "between", "far")
BATCHES = (16, 32, 48, 72, 96, 120)


def run(*arguments: object) -> str:
    return CliRunner().invoke(gpupick_main, list(map(str, arguments))).output


class Collection:
    def __init__(self, data: Path, work: Path, variant: str, seed: str) -> None:
        self.name, self.root, self.out = (
            f"{variant} {seed}",
            work / f"{variant}{seed}",
            work / "out",
        )
        if not self.root.exists():
            command = [sys.executable, "-B", tool(data, "collection.py"), self.root, "--seed", seed]
            subprocess.run([*command, *VARIANTS[variant].split()], check=True)
        self.list = self.root / "CtfFind/job003/micrographs_ctf.star"
        self.species = {"main": "hexamer", "mixed": "hexamer"}.get(variant, variant)
        sys.path.append(str(tool(data, "score.py").parent))
        sys.dont_write_bytecode = True
        self._scorer = runpy.run_path(str(tool(data, "score_collection.py")))
        self._shots = {shot["name"]: shot for shot in self._scorer["exposures"](self.root)}

    def pick(self, given: str, *options: object, species: tuple[str, ...] = ()) -> None:
        shutil.rmtree(self.out, ignore_errors=True)
        run("pick", self.list, "--out", self.out, *options)
        for name in species or [self.species]:
            self.report(f"{given}: {name}" if species else given, name, bool(species))

    def pick_in_batches(self) -> None:
        shutil.rmtree(self.out, ignore_errors=True)
        files = sorted(self.root.rglob("m*.mrc"))
        for start, end in zip((0, *BATCHES), BATCHES, strict=False):
            run("pick", *files[start:end], "--out", self.out)
        # A batch that came before there was a model is still to be picked.
        run("pick", *files, "--out", self.out)
        self.report("Batches", self.species)

    def report(self, given: str, species: str, has_folder: bool = False) -> None:
        """Print F1, recall near focus, the worst band's loss, on_bad, verdicts and the box."""
        out = self.out / species if has_folder else self.out
        if not (out / "model.npz").exists():
            print(f"| {self.name} | {given} | refused |")
            return
        default = self._scorer["score_collection"](out, self.root, species)
        with (out / "summary.csv").open() as file:
            kept = Counter(
                (
                    self._shots[Path(row["micrograph"]).stem]["state"] == "good",
                    row["verdict"] == "good",
                )
                for row in csv.DictReader(file)
            )
        shutil.copytree(out, lax := out.with_name("lax"), dirs_exist_ok=False)
        run("pick", *self._inputs_of(out), "--out", lax, "--threshold", 0.02)
        best = self._scorer["score_collection"](lax, self.root, species)
        shutil.rmtree(lax)
        loss = max(best[band]["best_f1"] - default[band]["f1"] for band in BANDS)
        model = gpupick.Model.load(out / "model.npz")
        recall = model.training["held_out_recall"]
        cells = (
            f"{default['all']['f1']:.3f} | {default['near']['recall']:.2f} | {loss:.2f}",
            f"{default['on_bad']:.2f}",
            *(f"{kept[g, True]} of {kept[g, True] + kept[g, False]}" for g in (True, False)),
            str(model.box_px),
            "" if recall is None else f"{recall:.2f}, {default['all']['recall']:.2f}",
        )
        print(f"| {self.name} | {given} | {' | '.join(cells)} |", flush=True)

    def _inputs_of(self, out: Path) -> list[Path]:
        return [self.list] if (out / "Movies").exists() else sorted(self.root.rglob("m*.mrc"))

    def choose_classes(self) -> None:
        """Print the recall near focus of the picks in the classes that are mostly hexamer."""
        shutil.rmtree(self.out, ignore_errors=True)
        run("pick", self.list, "--out", self.out)
        run("classes", self.out, "--sample", 20_000, "--out", self.out / "classes")
        classified = read_labels(self.out / "classes", None).picks
        truth = {
            m.path.stem: p.xy
            for m, p in read_labels(self.root / "labels/hexamer", None).picks.items()
        }
        rows = [
            (number, is_true, float(self._shots[m.path.stem]["defocus"]) < 10_000)
            for m, picks in classified.items()
            for number, is_true in zip(
                picks.column("rlnClassNumber"),
                cKDTree(truth[m.path.stem]).query(picks.xy)[0] < 40 / 3,
                strict=True,
            )
        ]
        number, is_true, is_near = np.array(rows).T
        is_kept = (np.bincount(number, is_true) > np.bincount(number) / 2)[number]
        near = [name for name, shot in self._shots.items() if float(shot["defocus"]) < 10_000]
        recall = (is_kept & is_true & is_near).sum() / sum(len(truth[name]) for name in near)
        print(f"| {self.name} | Classes | precision {is_true[is_kept].mean():.2f} | {recall:.2f} |")


@click.command()
@click.argument("data", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--work", type=click.Path(resolve_path=True, path_type=Path), required=True)
@click.option("--seeds", default="0,1,2")
@click.option("--only", type=click.Choice(list(VARIANTS)), multiple=True)
def main(data: Path, work: Path, seeds: str, only: tuple[str, ...]) -> None:
    logging.disable(logging.WARNING)
    print("| Collection | Given | F1 | Recall near focus | Worst band's loss | on_bad |", end="")
    print(" Good kept | Bad kept | Box, px | Printed recall, true |")
    for variant in only or VARIANTS:
        for seed in seeds.split(","):
            one = Collection(data, work, variant, seed)
            if variant == "mixed":
                names = ("hexamer", "ferritin")
                given = (f"--species={name}={one.root}/clicks/{name}" for name in names)
                one.pick("Clicks", *given, species=names)
                one.choose_classes()
                continue
            one.pick("Nothing")
            one.pick("Clicks", "--labels", one.root / "clicks" / one.species)
            if variant == "main":
                one.pick_in_batches()
            if variant == "rod":
                one.pick("Diameter", "--diameter", "316A")


if __name__ == "__main__":
    main()
