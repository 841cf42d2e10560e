"""Estimates the diameter and the contrast if they are not given, and checks them if they are."""

import logging
import math
from dataclasses import replace
from typing import NamedTuple

from gpupick.errors import InputError
from gpupick.particles.training.dataset import Dataset
from gpupick.particles.training.labels import Points
from gpupick.particles.training.options import TrainingOptions
from gpupick.particles.training.projections import read_map
from gpupick.particles.training.scale_search import Population, ScaleSearch

# Probabilities that there are particles.
_WORTH_A_LOOK, _FOUND, _WORTH_NAMING, _SURE = 0.45, 0.62, 0.7, 0.8
_SEEN_AT_LABELS = 0.15  # the mean probability of a centre there
_RANGE_AROUND_GIVEN = 0.45, 1.8  # times the diameter; a faint particle may show only its core
# The pores of dark rings look like particles in stain, and most micrographs are not of stain.
_BRIGHT_PRIOR = 0.95
_ANOTHER_SIZE = 1.5  # times larger or smaller
_UNSURE = "It is not certain that these are particles; look at the picks, or label a few"

_log = logging.getLogger(__name__)


class Sizing(NamedTuple):
    """Options that have a diameter and a contrast, and warnings for the user about them.

    The network sees the particles best at `seen_share` of that diameter. `probability` is how
    sure it is of them there, or of centres at the labels.
    """

    options: TrainingOptions
    doubts: tuple[str, ...] = ()
    is_sure: bool = True
    seen_share: float = 1.0
    probability: float = 0.0


def estimate_diameter_and_contrast(dataset: Dataset, labels: Points | None) -> Sizing:
    """Complete the dataset's options. Without labels or a map, refuse if no particles are found."""
    options = dataset.options = _with_size_of_map(dataset.options)
    given, is_supervised = (
        options.diameter_px or options.diameter_angstrom,
        bool(labels or options.map),
    )
    search = ScaleSearch(dataset, labels, needs_scales=not (given and is_supervised))
    if search.fault:
        if given:  # reading the training images will name each one's fault
            return Sizing(replace(options, contrast=options.contrast or "dark"))
        raise search.fault
    scales, at_given = search.at(search.scales), search.at([given] if given else [])
    likeliest = max(scales + at_given)
    if (
        not is_supervised
        and _WORTH_A_LOOK <= likeliest.probability < _SURE
        and search.keep_clearest(likeliest)
    ):
        scales, at_given = search.at(search.scales), search.at([given] if given else [])
    best = (
        _at_given(given, at_given, scales, options) if given else _refined(search, scales, options)
    )
    option, unit = ("diameter_angstrom", "Å") if search.in_angstrom else ("diameter_px", "px")

    doubts, likeliest = [], max(scales + at_given)
    is_clear = likeliest.probability > max(2 * best.probability, 0 if labels else _FOUND)
    if options.contrast and likeliest.contrast != options.contrast and is_clear:
        doubts.append(
            f"The particles look {likeliest.contrast}, not {best.contrast} as `contrast` says"
        )
    if not is_supervised and (
        other := _second_population(scales, best.contrast, given or best.diameter)
    ):
        hint = f"to pick those, give `{option}={other.diameter:.0f}`"
        doubts.append(f"There may be particles of another size; {hint}")
    rival = max((one for one in scales if one.contrast != best.contrast), default=None)
    if (
        rival
        and rival.probability >= _WORTH_NAMING
        and not (is_supervised or given or options.contrast)
    ):
        hint = f"to pick those, give `contrast='{rival.contrast}'`"
        doubts.append(
            f"There may be {rival.contrast} particles of {rival.diameter:.0f} {unit}; {hint}"
        )
    if not is_supervised and best.probability < _FOUND:
        raise _not_found(options, option, doubts)
    if not (is_sure := is_supervised or best.probability >= _SURE):
        doubts.append(_UNSURE)
    if labels and not given and best.probability < _SEEN_AT_LABELS:
        doubts.append(f"The size of the labelled particles is a guess; give `{option}`")

    options = replace(options, contrast=best.contrast)
    if given:
        return Sizing(options, tuple(doubts), is_sure, best.diameter / given, best.probability)
    diameter = float(f"{best.diameter:.3g}")
    _log.info("Found %s particles of about %.0f %s", best.contrast, diameter, unit)
    angstrom, px = (diameter, None) if search.in_angstrom else (None, diameter)
    options = replace(options, diameter_angstrom=angstrom, diameter_px=px)
    return Sizing(options, tuple(doubts), is_sure, probability=best.probability)


def _refined(search: ScaleSearch, scales: list[Population], options: TrainingOptions) -> Population:
    """Take the likeliest population, and measure it again at the scale of its own size."""
    best = max((one for one in scales if options.contrast in (None, one.contrast)), key=_posterior)
    (again,) = search.at([best.diameter], (best.contrast,))
    return best._replace(diameter=again.diameter) if again.probability else best


def _posterior(population: Population) -> float:
    return population.probability * (_BRIGHT_PRIOR if population.contrast == "bright" else 1)


def _at_given(
    diameter: float, at_given: list[Population], scales: list[Population], options: TrainingOptions
) -> Population:
    """Take the particles of the given size or, if those are unsure, the likeliest near it."""
    exact = [one._replace(diameter=diameter) for one in at_given]
    best = max(one for one in exact if options.contrast in (None, one.contrast))
    if best.probability >= _SURE:
        return best
    # At a wrong scale, the gaps between particles may pass for some of the other contrast.
    contrast = options.contrast or max(scales + exact, key=_posterior).contrast
    low, high = (diameter * share for share in _RANGE_AROUND_GIVEN)
    return max(
        one for one in exact + scales if one.contrast == contrast and low < one.diameter < high
    )


def _second_population(
    scales: list[Population], contrast: str, diameter: float
) -> Population | None:
    """The network detects one population at several scales, so only local maxima count."""
    same_contrast = [one for one in scales if one.contrast == contrast]
    others = (
        one
        for i, one in enumerate(same_contrast)
        if one == max(same_contrast[max(i - 1, 0) : i + 2])
        and one.probability >= _WORTH_NAMING
        and abs(math.log(one.diameter / diameter)) > math.log(_ANOTHER_SIZE)
    )
    return max(others, default=None)


def _not_found(options: TrainingOptions, option: str, hints: list[str]) -> InputError:
    is_sized = options.diameter_px or options.diameter_angstrom
    kind = f"{options.contrast} particles" if options.contrast else "particles"
    size, remedy = (
        ("this diameter", "check the diameter") if is_sized else ("any size", f"give `{option}`")
    )
    advice = ". ".join(hints) or f"If there are some, label a few, or {remedy}"
    return InputError(f"no {kind} of {size} were found in these micrographs. {advice}")


def _with_size_of_map(options: TrainingOptions) -> TrainingOptions:
    if not options.map or options.diameter_px or options.diameter_angstrom:
        return options
    extent = read_map(options.map, options.map_voxel_size_angstrom).longest_extent_angstrom()
    _log.info("The map is about %.0f Å across", extent)
    return replace(options, diameter_angstrom=float(round(extent)))
