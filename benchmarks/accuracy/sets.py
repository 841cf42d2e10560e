"""Sets of micrographs: trained on train/, and scored on test/ by the independent scorer."""

import runpy
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

import gpupick
from gpupick.backends.protocol import Backend
from gpupick.formats import (
    Micrograph,
    Picks,
    find_micrographs,
    open_image,
    read_labels,
    write_picks,
)

DIAMETERS_PX = {
    "apoferritin": 39,
    "betagal": 27,
    "trpv1": 35,
    "klh": 90,
    "viral": 60,
    "stain": 21,
    "proteasome": 38,
    "spike": 39,
    "sparse": 39,
}
PHANTOMS = ("proteasome", "spike", "sparse")
LABELS = {"all labels": "train_labels", "50 labels": "train_labels_50"}

Figures = dict[str, float]


@dataclass(frozen=True)
class LabelledSet:
    """`data` holds particles/ and peers/, and has the scorer and its kin beside it in tools/."""

    folder: Path
    data: Path
    scratch: Path
    backend: Backend

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def diameter_px(self) -> int:
        return DIAMETERS_PX[self.name.replace("rare_view", "proteasome")]

    @property
    def contrast(self) -> str:
        return "bright" if self.name == "stain" else "dark"

    @property
    def regimes(self) -> list[str]:
        labelled = [regime for regime, labels in LABELS.items() if (self.folder / labels).exists()]
        return [*labelled, "no labels", "nothing given"]

    @cached_property
    def images(self) -> list[np.ndarray]:
        """The test micrographs. Every list of picks or labels is in their order."""
        return images_in(self.folder / "test")

    def micrographs(self, split: str = "test") -> list[Micrograph]:
        return find_micrographs(self.folder / split).micrographs

    def points(self, folder: str, split: str = "test") -> list[Picks]:
        micrographs = self.micrographs(split)
        found = read_labels(self.folder / folder, micrographs).picks
        return [found.get(micrograph, Picks.at([])) for micrograph in micrographs]

    def train(self, regime: str, seed: int, labels=None) -> gpupick.Model | None:
        """Return None if training without labels is refused. `labels` replace the regime's."""
        known = {"diameter_px": self.diameter_px, "contrast": self.contrast}
        options = {"seed": seed, "backend": self.backend}
        options |= {} if regime == "nothing given" else known
        if regime in LABELS:
            labels = labels or self.folder / LABELS[regime]
            return gpupick.train(self.folder / "train", labels, **options)
        try:
            return gpupick.train(self.folder / "train", **options)
        except (gpupick.InputError, gpupick.UsageError) as error:
            print(f"{self.name}, {regime}, seed {seed}: refused: {error}", file=sys.stderr)
            return None

    model = cache(train)

    def pick(self, model, images, threshold=None, diameter_px=None) -> list[Picks]:
        """Pick at the diameter that the model was given or found. No model makes no picks."""
        if model is None:
            return [Picks.at([]) for _ in images]
        size_px = diameter_px or model.diameter_px
        picker = gpupick.Picker(model, self.backend, threshold=threshold, diameter_px=size_px)
        return [picks for _, picks in picker.pick_many(images)]

    @cache  # noqa: B019 (sets live as long as the process)
    def test_picks(self, model, threshold=None) -> list[Picks]:
        return self.pick(model, self.images, threshold)

    def score(self, picks: list[Picks], labels: str = "test_labels") -> Figures:
        with tempfile.TemporaryDirectory() as out:
            self.write(Path(out), picks)
            return self.score_folder(Path(out), labels)

    def score_folder(self, picks: Path, labels: str = "test_labels") -> Figures:
        score = runpy.run_path(str(tool(self.data, "score.py")))["score"]
        doubtful = self.folder / "test_doubtful"
        ignored = doubtful if doubtful.exists() else None
        return score(picks, self.folder / labels, self.folder / "test", self.diameter_px, ignored)

    def write(self, folder: Path, picks: list[Picks]) -> None:
        for micrograph, found in zip(self.micrographs(), picks, strict=True):
            write_picks(folder / f"{micrograph.name}.star", found, micrograph)


def labelled_sets(
    names: list[str], data: Path, work: Path | None, scratch: Path, backend: Backend
) -> list[LabelledSet]:
    """Phantoms are made in `work`, unless they are there."""
    data, work = data.resolve(), work or scratch
    if any(name in PHANTOMS and not (work / name).exists() for name in names):
        make_phantoms(data, work)
    homes = [work if name in PHANTOMS else data / "particles" for name in names]
    return [LabelledSet(h / n, data, scratch, backend) for h, n in zip(homes, names, strict=True)]


def tool(data: Path, name: str) -> Path:
    return data.parent / "tools" / name


def images_in(folder: Path) -> list[np.ndarray]:
    micrographs = find_micrographs(folder).micrographs
    return [open_image(micrograph.path).read().astype(np.float32) for micrograph in micrographs]


def count(picks: list[Picks]) -> int:
    return sum(map(len, picks))


def make_phantoms(data: Path, work: Path) -> None:
    """Each set appears whole or not at all, so that a stopped run leaves none half made."""
    work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=work) as made:
        subprocess.run([sys.executable, tool(data, "phantom.py"), made], check=True)
        for name in (*PHANTOMS, "rare_view"):
            if not (work / name).exists():
                Path(made, name).rename(work / name)
