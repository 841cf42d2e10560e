"""Settles the diameter and the contrast that a training was not given, and checks those it was."""

import logging
from contextlib import suppress
from dataclasses import replace

import numpy as np

from gpupick.backends.protocol import Backend
from gpupick.errors import InputError
from gpupick.imaging.image import Image, MicrographLike, open_micrograph
from gpupick.imaging.scale import MIN_DIAMETER_PX, shrunk, to_working
from gpupick.particles import size
from gpupick.particles.size import LEAST_ASYMMETRY, Evidence, Sample
from gpupick.particles.training.labels import Points
from gpupick.particles.training.options import TrainingOptions

_MICROGRAPHS = 8
_LEAST_DIAMETER_PX = 10
_DIAMETERS_ACROSS = (5, 128)  # a micrograph is so many particles wide
_CLEARLY = 1.5  # times the evidence

_log = logging.getLogger(__name__)


def settled(
    options: TrainingOptions,
    micrographs: list[MicrographLike],
    labels: Points | None,
    backend: Backend,
) -> TrainingOptions:
    """Return the options with a diameter and a contrast."""
    images = _opened(micrographs, labels, options)
    in_angstrom = not options.diameter_px and all(i.pixel_size_angstrom for i in images.values())
    given = options.diameter_px or options.diameter_angstrom
    if not images or (options.diameter_angstrom and not in_angstrom):
        return _as_given(options)
    sizes = {n: (in_angstrom and image.pixel_size_angstrom) or 1.0 for n, image in images.items()}
    least = max(
        max(_LEAST_DIAMETER_PX, max(image.shape_yx) / _DIAMETERS_ACROSS[1]) * sizes[n]
        for n, image in images.items()
    )
    most = min(min(i.shape_yx) / _DIAMETERS_ACROSS[0] * sizes[n] for n, i in images.items())
    diameters = size.diameters_around(given) if given else size.diameters_between(least, most)

    def read(n: int) -> Sample | None:
        smallest_px = max(diameters[0] / sizes[n], MIN_DIAMETER_PX)
        step_px = max(smallest_px / size.WORKING_DIAMETER_PX, 1)
        with suppress(InputError):  # training names the file and its fault
            pixels = shrunk(backend, images[n], smallest_px, smallest_px / step_px)
            label_xy = to_working(labels[n], step_px) if labels else None
            return Sample(pixels, sizes[n] * step_px, label_xy)
        return None

    samples = [sample for sample in backend.workers.map(read, images) if sample]
    if not samples or (given and given > 2 * most):
        return _as_given(options)
    evidence = size.search(samples, diameters, backend.workers)
    contrast = _contrast(evidence, options.contrast, is_labelled=labels is not None)
    diameter, _, strength = evidence.best(contrast)
    unit = "A" if in_angstrom else "px"
    if given:
        if labels is None and strength > _CLEARLY * max(
            evidence.of(contrast)[2].max(), LEAST_ASYMMETRY
        ):
            _log.warning("The particles match --diameter %.0f%s clearly better", diameter, unit)
        return replace(options, contrast=contrast)
    if labels is None and strength < LEAST_ASYMMETRY:
        raise InputError(
            "no particles stand out in these micrographs at any size; give --diameter, or label a "
            "few particles"
        )
    diameter = float(f"{diameter:.3g}")
    _log.info("Found %s particles of about %.0f %s", contrast, diameter, unit.replace("A", "Å"))
    if labels is None and (second := evidence.second_diameter(contrast)):
        _log.info("Another size stands out too; to pick it, give --diameter %.0f%s", second, unit)
    if in_angstrom:
        return replace(options, diameter_angstrom=diameter, contrast=contrast)
    return replace(options, diameter_px=diameter, contrast=contrast)


def _opened(
    micrographs: list[MicrographLike], labels: Points | None, options: TrainingOptions
) -> dict[int, Image]:
    """Open a few micrographs: those with the most labels, or else some from all over the list."""
    spread = np.unique(np.linspace(0, len(micrographs) - 1, _MICROGRAPHS).round().astype(int))
    numbers = spread.tolist() if labels is None else sorted(labels, key=lambda n: -len(labels[n]))
    images, faults = {}, []
    for n in numbers[:_MICROGRAPHS]:
        try:
            images[n] = open_micrograph(micrographs[n], options.pixel_size_angstrom)
        except InputError as fault:
            faults.append(fault)
    if faults and not images and not (options.diameter_px or options.diameter_angstrom):
        raise faults[0]
    return images


def _as_given(options: TrainingOptions) -> TrainingOptions:
    """Nothing can be measured. With a diameter, training goes on and meets the cause."""
    if not (options.diameter_px or options.diameter_angstrom):
        raise InputError("no size can be measured in these micrographs; give --diameter")
    return replace(options, contrast=options.contrast or "dark")


def _contrast(evidence: Evidence, given: str | None, is_labelled: bool) -> str:
    found = evidence.contrast
    if not is_labelled and evidence.of(found).max() < LEAST_ASYMMETRY:
        return given or "dark"
    if given and evidence.support(found) > _CLEARLY * evidence.support(given):
        _log.warning("The particles look %s, not %s as --contrast says", found, given)
    return given or found
