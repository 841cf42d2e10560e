"""Simulated micrographs, whose truth is exact."""

from dataclasses import replace
from functools import cache

import numpy as np

import gpupick
from benchmarks.accuracy.sets import Figures
from gpupick.backends.protocol import Backend
from gpupick.scoring import centring_error_px, match, precision_recall
from gpupick.simulation import Specimen, simulate

BASE = Specimen((900, 900), pixel_size_angstrom=4, diameter_angstrom=150, count=120, snr=0.1)
SPECIMENS = {
    "small, 70 Å": replace(BASE, pixel_size_angstrom=2, diameter_angstrom=70, snr=0.3),
    "large, 300 Å": replace(BASE, pixel_size_angstrom=6, diameter_angstrom=300, count=70),
    "elongated": replace(BASE, particle="elongated"),
    "hollow": replace(BASE, particle="hollow"),
    "sparse": replace(BASE, count=15),
    "crowded": replace(BASE, count=380),
}
TRAIN_DEFOCI_UM = (0.7, 1.3, 2.0, 2.8)
TEST_DEFOCI_UM = (0.5, 1.0, 1.5, 2.0, 3.0)
CONTAMINANT_CASES = (
    "trained on clean images",
    "trained on dirty images",
    "with 32 as --negatives",
    "no labels",
)
RARE_SHARE = 0.1
LABELLED_TOP_VIEWS = {"side views only": 0, "and 12 top views": 3, "every view": BASE.count}


@cache
def _made(specimen: Specimen, defoci_um: tuple[float, ...], first_seed: int) -> list:
    return [
        simulate(replace(specimen, defocus_um=d), first_seed + i) for i, d in enumerate(defoci_um)
    ]


def _picked(specimen, training, labels, backend, seed, threshold=None, **options) -> tuple:
    """Train, and return the model, the unseen micrographs and their picks."""
    images, size = [one.image for one in training], specimen.diameter_px
    model = gpupick.train(images, labels, diameter_px=size, backend=backend, seed=seed, **options)
    picker, unseen = (
        gpupick.Picker(model, backend, threshold=threshold),
        _made(specimen, TEST_DEFOCI_UM, 1000),
    )
    return model, unseen, [picker.pick(one.image) for one in unseen]


def _matchings(specimen: Specimen, unseen: list, picked: list) -> list:
    return [
        match(picks.xy, picks.score, one.particles.xy, specimen.shape_yx, specimen.diameter_px)
        for one, picks in zip(unseen, picked, strict=True)
    ]


def accuracy(name: str, backend: Backend, seed: int) -> Figures:
    specimen = SPECIMENS[name]
    training = _made(specimen, TRAIN_DEFOCI_UM, 0)
    model, unseen, picked = _picked(
        specimen, training, [one.particles.xy for one in training], backend, seed, 0
    )
    matchings = _matchings(specimen, unseen, picked)
    curve = precision_recall(matchings)
    return {
        "AP": curve.average_precision,
        "F1 at own threshold": curve.at(model.threshold).f1,
        "AP at 0.5 µm": precision_recall(matchings[:1]).average_precision,
        "AP at 3 µm": precision_recall(matchings[-1:]).average_precision,
        "centring error, diameters": centring_error_px(matchings, model.threshold)
        / specimen.diameter_px,
    }


@cache
def contaminants(how: str, backend: Backend, seed: int) -> Figures:
    dirty = replace(BASE, contaminants=20)
    training = _made(BASE if how == "trained on clean images" else dirty, TRAIN_DEFOCI_UM, 0)
    marked = (
        [one.contaminant_xy[:8] for one in training] if how == "with 32 as --negatives" else None
    )
    labels = None if how == "no labels" else [one.particles.xy for one in training]
    model, unseen, every = _picked(dirty, training, labels, backend, seed, 0, negatives=marked)
    picked = [picks[picks.score >= model.threshold] for picks in every]
    is_picked = [
        (
            np.linalg.norm(one.contaminant_xy[:, None] - picks.xy, axis=2)
            < one.contaminant_diameter_px[:, None] / 2
        ).any(axis=1)
        for one, picks in zip(unseen, picked, strict=True)
    ]
    curve = precision_recall(_matchings(dirty, unseen, every))
    return {
        "contaminants picked": np.concatenate(is_picked).mean(),
        "recall": curve.at(model.threshold).recall,
        "AP": curve.average_precision,
        "F1": curve.at(model.threshold).f1,
    }


def rare_view(how: str, backend: Backend, seed: int) -> Figures:
    specimen = replace(BASE, particle="barrel", top_view_share=RARE_SHARE)
    training = _made(specimen, TRAIN_DEFOCI_UM, 0)
    n_tops = LABELLED_TOP_VIEWS[how]
    labels = [
        np.r_[one.particles.xy[~one.is_top_view], one.particles.xy[one.is_top_view][:n_tops]]
        for one in training
    ]
    _, unseen, picked = _picked(specimen, training, labels, backend, seed)
    matchings = _matchings(specimen, unseen, picked)
    counts, found = (
        np.concatenate(f)
        for f in zip(*((m.label_counts, m.found()) for m in matchings), strict=True)
    )
    is_top = np.concatenate([one.is_top_view for one in unseen])
    return {
        "recall, side views": found[counts & ~is_top].mean(),
        "recall, top views": found[counts & is_top].mean(),
    }
