"""What is measured on a labelled set. Each function gives one row of a table."""

import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np

import gpupick
from benchmarks.accuracy.pieces import cut_up, pieces_of
from benchmarks.accuracy.sets import LABELS, Figures, LabelledSet, count, images_in, tool
from gpupick.formats import Picks
from gpupick.imaging.image import open_micrograph
from gpupick.particles.training.dataset import Dataset
from gpupick.particles.training.options import TrainingOptions
from gpupick.particles.training.sizing import estimate_diameter_and_contrast
from gpupick.scoring import match

PEERS = {
    "RELION LoG": "relion_log",
    "Topaz, pretrained": "topaz_pretrained",
    "Topaz, fine-tuned": "topaz_trained",
}
EMPTY_DIAMETER_PX = 20
N_BANDS, LEAST_BAND_PICKS = 5, 30


def accuracy(s: LabelledSet, regime: str, seed: int) -> Figures:
    """The scorer leaves out each piece's border, so both F1s of the pieces count the same areas."""
    model, pieces = s.model(regime, seed), pieces_of(s)
    every, default = s.score(s.test_picks(model, 0)), s.score(s.test_picks(model))
    return {
        "AP": every["ap"],
        "best F1": every["best_f1"],
        "F1": default["f1"],
        "recall": default["recall"],
        "worst recall": default["worst_recall"],
        "F1 in pieces": pieces.score(pieces.test_picks(model))["f1"],
        "F1 there, uncut": pieces.score(cut_up(s, s.test_picks(model)))["f1"],
    }


def found_sizes(s: LabelledSet, _seed: int) -> Figures:
    """The search draws no random numbers."""
    dataset = Dataset(s.folder / "train", TrainingOptions(), s.backend)
    labels = dict(enumerate(found.xy for found in s.points(LABELS["all labels"], "train")))
    source = open_micrograph(dataset.micrographs[0])
    figures = {"longest extent, px": float(s.diameter_px)}
    for how, given in (("found without labels", None), ("found with labels", labels)):
        try:
            found = estimate_diameter_and_contrast(dataset, given).options
            figures[how] = found.diameter_px or source.diameter_px(found.diameter_angstrom)
        except gpupick.InputError:  # training asks for a diameter
            figures[how] = np.nan
    return figures


def with_wrong_hints(s: LabelledSet, seed: int) -> Figures:
    """Return the F1 without labels, given a wrong diameter or inverted images; 0 if refused."""

    def f1(factor: float, sign: int) -> float:
        images = [sign * image for image in images_in(s.folder / "train")]
        size_px = factor * s.diameter_px
        try:
            model = gpupick.train(images, diameter_px=size_px, seed=seed, backend=s.backend)
        except gpupick.InputError:
            return 0.0
        return s.score(s.pick(model, [sign * image for image in s.images]))["f1"]

    return {
        "true diameter": s.score(s.test_picks(s.model("no labels", seed)))["f1"],
        "0.7 times": f1(0.7, 1),
        "1.3 times": f1(1.3, 1),
        "inverted": f1(1, -1),
    }


def rare_view(proteasome: LabelledSet, seed: int) -> Figures:
    """One proteasome in ten is seen from the side, and nothing is given."""
    s = replace(proteasome, folder=proteasome.folder.with_name("rare_view"))
    picks = s.test_picks(s.model("nothing given", seed))
    sides = s.score(picks, "test_side_views")
    return {"F1": s.score(picks)["f1"], "recall of side views": sides["recall"]}


def peers_on(s: LabelledSet) -> list[str]:
    stored = [peer for peer in PEERS if (s.data / "peers" / PEERS[peer] / s.name).exists()]
    return ["blob filter", *stored]


@cache
def of_peer(s: LabelledSet, peer: str) -> Figures:
    if peer in PEERS:
        picks = s.data / "peers" / PEERS[peer] / s.name
    else:
        picks = s.scratch / "blob" / s.name
        options = [f"--diameter-px={s.diameter_px}", *["--bright"] * (s.contrast == "bright")]
        command = [sys.executable, tool(s.data, "blob.py"), s.folder / "test", picks, *options]
        subprocess.run(command, check=True)
    scored = s.score_folder(picks)
    return {"AP": scored["ap"], "best F1": scored["best_f1"]}


def on_empty(s: LabelledSet, seed: int) -> Figures:
    model = s.model("all labels", seed)
    empty, own = density_on_empty(s, model), _density(s.test_picks(model), s.images, s.diameter_px)
    return {
        "picks per squared diameter": empty,
        "on its own test images": own,
        "ratio": empty / own,
    }


def density_on_empty(s: LabelledSet, model) -> float:
    images = images_in(s.data / "particles" / "empty")
    return _density(s.pick(model, images, None, EMPTY_DIAMETER_PX), images, EMPTY_DIAMETER_PX)


def _density(picks: list[Picks], images: list[np.ndarray], diameter_px: float) -> float:
    return count(picks) * diameter_px**2 / sum(image.size for image in images)


def band_error(s: LabelledSet, regime: str, seed: int) -> Figures:
    """Return how far the share of true picks lies from the mean score, in the worst full band."""
    judged, every = [], s.test_picks(s.model(regime, seed), 0)
    for picks, labels, image in zip(every, s.points("test_labels"), s.images, strict=True):
        matching = match(picks.xy, picks.score, labels.xy, image.shape, s.diameter_px)
        judged.append(np.c_[picks.score, matching.is_true][matching.is_true | matching.is_false])
    score, is_true = np.concatenate(judged).T
    band = np.minimum(N_BANDS * score, N_BANDS - 1).astype(int)
    full = np.flatnonzero(np.bincount(band) >= LEAST_BAND_PICKS)
    errors = [abs((is_true - score)[band == i].mean()) for i in full]
    return {"worst band error": max(errors, default=np.nan), "bands": len(full)}


def stability(s: LabelledSet, seed: int) -> Figures:
    """Return the relative changes in the number of picks, with 50 labels."""
    labels = [found.xy for found in s.points(LABELS["50 labels"], "train")]
    places = [(i, row) for i, xy in enumerate(labels) for row in range(len(xy))]
    i, row = np.random.default_rng(seed).choice(places)
    labels[i] = np.delete(labels[i], row, axis=0)
    usual = count(s.test_picks(s.model("50 labels", seed)))
    changed = {
        "change with another seed": s.model("50 labels", seed + 1),
        "with one label fewer": s.train("50 labels", seed, labels),
    }
    return {how: abs(count(s.test_picks(model)) / usual - 1) for how, model in changed.items()}
