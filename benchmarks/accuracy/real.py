"""Real micrographs: trained on train/, and scored on test/ by the independent scorer."""

import runpy
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

import gpupick
from gpupick.backends.protocol import Backend
from gpupick.formats import Picks, find_micrographs, open_image, read_labels, write_picks

DIAMETERS_PX = {"apoferritin": 39, "betagal": 27, "trpv1": 35, "klh": 90}
LABELS = {"all labels": "train_labels", "50 labels": "train_labels_50", "no labels": None}
BLOB_DIAMETER_PX = 30

Figures = dict[str, float]


@dataclass(frozen=True)
class RealSet:
    data: Path
    name: str
    backend: Backend

    @property
    def folder(self) -> Path:
        return self.data / "particles" / self.name

    @property
    def diameter_px(self) -> int:
        return DIAMETERS_PX[self.name]

    def regimes(self) -> list[str]:
        return list(LABELS) if (self.folder / LABELS["50 labels"]).exists() else ["all labels"]

    @cache  # noqa: B019 (sets live as long as the process)
    def model(self, regime: str, seed: int) -> gpupick.Model:
        labels = LABELS[regime] and self.folder / LABELS[regime]
        return gpupick.train(
            self.folder / "train",
            labels,
            diameter_px=self.diameter_px,
            seed=seed,
            backend=self.backend,
        )

    def tests(self) -> Iterator[tuple]:
        for micrograph in find_micrographs(self.folder / "test").micrographs:
            yield micrograph, open_image(micrograph.path).read().astype(np.float32)

    def points(self, folder: str) -> dict:
        return read_labels(
            self.folder / folder, find_micrographs(self.folder / "test").micrographs
        ).picks

    def pick(self, model, image, threshold=None, diameter_px=None) -> Picks:
        size = diameter_px or self.diameter_px
        return gpupick.Picker(model, self.backend, threshold=threshold, diameter_px=size).pick(
            image
        )

    def scored(self, picks_of: Callable[[np.ndarray], Picks]) -> Figures:
        score = runpy.run_path(str(self.data.parent / "tools" / "score.py"))["score"]
        doubtful = self.folder / "test_doubtful"
        with tempfile.TemporaryDirectory() as out:
            for micrograph, image in self.tests():
                write_picks(
                    Path(out, f"{micrograph.name}_autopick.star"), picks_of(image), micrograph
                )
            truth, images = self.folder / "test_labels", self.folder / "test"
            return score(
                Path(out), truth, images, self.diameter_px, doubtful if doubtful.exists() else None
            )

    def accuracy(self, regime: str, seed: int) -> Figures:
        model = self.model(regime, seed)
        every = self.scored(lambda image: self.pick(model, image, 0))
        own = self.scored(lambda image: self.pick(model, image))
        return {
            "AP": every["ap"],
            "best F1": every["best_f1"],
            "F1 at own threshold": own["f1"],
            "F1 shortfall": every["best_f1"] - own["f1"],
        }

    def robustness(self, seed: int) -> Figures:
        model, rng = self.model("all labels", seed), np.random.default_rng(seed)
        plain = self.scored(lambda image: self.pick(model, image, 0))["ap"]
        ramped = self.scored(lambda image: self.pick(model, _ramped(image), 0))["ap"]
        finer = self.scored(lambda image: self._pick_finer(model, image))["ap"]
        images = [image for _, image in self.tests()]

        def count(make: Callable[[np.ndarray], np.ndarray]) -> int:
            return sum(len(self.pick(model, make(image))) for image in images)

        n_real = count(lambda image: image)
        figures = {
            "AP lost to gain, offset and ramp": plain - ramped,
            "AP lost at twice the sampling": plain - finer,
            "picks in white noise, of real": count(lambda i: rng.normal(size=i.shape)) / n_real,
            "picks in noise of real spectrum, of real": count(lambda i: _like(i, rng)) / n_real,
        }
        if (self.folder / "test_top_views").exists():
            tops = self.points("test_top_views")
            picked = (
                _near(tops[m].xy, self.pick(model, i), self.diameter_px / 3)
                for m, i in self.tests()
            )
            figures["top views picked"] = sum(near.sum() for near in picked)
        return figures | self._ice_blob(model)

    def _pick_finer(self, model, image: np.ndarray) -> Picks:
        from scipy.signal import resample

        finer = resample(resample(image, 2 * image.shape[0]), 2 * image.shape[1], axis=1)
        picks = self.pick(model, finer, 0, 2 * self.diameter_px)
        return Picks(picks.xy / 2, picks.score, picks.angle_deg)

    def _ice_blob(self, model) -> Figures:
        from scipy.ndimage import distance_transform_edt

        folder = self.data / "particles" / "ice_blob"
        blob = open_image(folder / "micrograph.mrc").read().astype(np.float32)
        mask = np.asarray(Image.open(folder / "junk_mask.png").convert("L")) > 127
        picks = self.pick(model, blob, diameter_px=BLOB_DIAMETER_PX)
        n_inside = (_at(distance_transform_edt(mask), picks.xy) > BLOB_DIAMETER_PX).sum()
        labels, found = self.points("test_labels"), []
        for micrograph, image in self.tests():
            pasted, covered = _pasted(blob, mask, image)
            xy = labels[micrograph].xy
            far = xy[_at(distance_transform_edt(~covered), xy) > 2 * self.diameter_px]
            found.append(
                [_near(far, self.pick(model, i), self.diameter_px / 3) for i in (image, pasted)]
            )
        before, after = np.concatenate(found, axis=1).mean(axis=1)
        return {
            "picks deep in the ice blob": n_inside,
            "recall lost beside the blob": before - after,
        }


def _near(xy: np.ndarray, picks: Picks, radius_px: float) -> np.ndarray:
    return (np.linalg.norm(xy[:, None] - picks.xy, axis=2) <= radius_px).any(axis=1)


def _at(image: np.ndarray, xy: np.ndarray) -> np.ndarray:
    x, y = np.clip(np.rint(xy), 0, np.array(image.shape[::-1]) - 1).astype(int).T
    return image[y, x]


def _ramped(image: np.ndarray) -> np.ndarray:
    ramp = np.add.outer(np.linspace(0, 2, image.shape[0]), np.linspace(0, 4, image.shape[1]))
    return 7.3 * (image + image.std() * ramp) + 1000


def _like(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return Gaussian noise with the image's power spectrum."""
    return np.fft.ifft2(np.abs(np.fft.fft2(image)) * np.fft.fft2(rng.normal(size=image.shape))).real


def _pasted(blob: np.ndarray, mask: np.ndarray, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Put the blob in the image's corner, as dark against its clean ice as it was."""
    clean = blob[~mask]
    scaled = (blob - np.median(clean)) / clean.std() * image.std() + np.median(image)
    height, width = np.minimum(blob.shape, image.shape)
    covered, pasted = np.zeros(image.shape, bool), image.copy()
    covered[:height, -width:] = mask[:height, -width:]
    pasted[covered] = scaled[:height, -width:][mask[:height, -width:]]
    return pasted, covered
