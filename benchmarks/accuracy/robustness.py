"""What a model from all labels makes of altered micrographs, noise and a large ice blob."""

from dataclasses import replace

import numpy as np
from PIL import Image
from scipy.ndimage import distance_transform_edt
from scipy.signal import resample

from benchmarks.accuracy.sets import Figures, LabelledSet, count
from gpupick.formats import Picks, open_image

BLOB_DIAMETER_PX = 30


def robustness(s: LabelledSet, seed: int) -> Figures:
    model, rng = s.model("all labels", seed), np.random.default_rng(seed)
    plain = s.score(s.test_picks(model, 0))["ap"]
    ramped = s.pick(model, [_ramped(image) for image in s.images], 0)
    finer = s.pick(model, [_finer(image) for image in s.images], 0, 2 * s.diameter_px)
    finer = [replace(picks, xy=picks.xy / 2) for picks in finer]
    in_noise = s.pick(model, [rng.normal(size=image.shape) for image in s.images])
    n_top_views = np.nan
    if (s.folder / "test_top_views").exists():
        n_top_views = _found(s, s.points("test_top_views"), s.test_picks(model)).sum()
    return {
        "AP lost to gain, offset and ramp": plain - s.score(ramped)["ap"],
        "AP lost at twice the sampling": plain - s.score(finer)["ap"],
        "picks in white noise, of real": count(in_noise) / count(s.test_picks(model)),
        **_ice_blob(s, model),
        "top views picked": n_top_views,
    }


def _ice_blob(s: LabelledSet, model) -> Figures:
    folder = s.data / "particles" / "ice_blob"
    blob = open_image(folder / "micrograph.mrc").read().astype(np.float32)
    mask = np.asarray(Image.open(folder / "junk_mask.png").convert("L")) > 127
    (picks,) = s.pick(model, [blob], diameter_px=BLOB_DIAMETER_PX)
    n_inside = (_at(distance_transform_edt(mask), picks.xy) > BLOB_DIAMETER_PX).sum()
    pasted, covered = zip(*(_pasted(blob, mask, image) for image in s.images), strict=True)
    far = [
        labels[_at(distance_transform_edt(~area), labels.xy) > 2 * s.diameter_px]
        for labels, area in zip(s.points("test_labels"), covered, strict=True)
    ]
    before, after = (_found(s, far, p).mean() for p in (s.test_picks(model), s.pick(model, pasted)))
    return {"picks deep in the ice blob": n_inside, "recall lost beside the blob": before - after}


def _found(s: LabelledSet, labels: list[Picks], picks: list[Picks]) -> np.ndarray:
    """Return whether each label has a pick within a third of a diameter."""
    offsets = (wanted.xy[:, None] - made.xy for wanted, made in zip(labels, picks, strict=True))
    near = (np.linalg.norm(offset, axis=2) <= s.diameter_px / 3 for offset in offsets)
    return np.concatenate([pairs.any(axis=1) for pairs in near])


def _at(image: np.ndarray, xy: np.ndarray) -> np.ndarray:
    x, y = np.clip(np.rint(xy), 0, np.array(image.shape[::-1]) - 1).astype(int).T
    return image[y, x]


def _ramped(image: np.ndarray) -> np.ndarray:
    ramp = np.add.outer(np.linspace(0, 2, image.shape[0]), np.linspace(0, 4, image.shape[1]))
    return 7.3 * (image + image.std() * ramp) + 1000


def _finer(image: np.ndarray) -> np.ndarray:
    return resample(resample(image, 2 * image.shape[0]), 2 * image.shape[1], axis=1)


def _pasted(blob: np.ndarray, mask: np.ndarray, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Put the blob in the image's corner, as dark against its clean ice as it was."""
    clean = blob[~mask]
    scaled = (blob - np.median(clean)) / clean.std() * image.std() + np.median(image)
    height, width = np.minimum(blob.shape, image.shape)
    covered, pasted = np.zeros(image.shape, bool), image.copy()
    covered[:height, -width:] = mask[:height, -width:]
    pasted[covered] = scaled[:height, -width:][mask[:height, -width:]]
    return pasted, covered
