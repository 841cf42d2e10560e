"""Refuses labels that lie off the image or show no signal, and looks for the cause."""

import logging
from collections.abc import Callable
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import InputError
from gpupick.imaging.scale import border_distance_px, to_working
from gpupick.particles.masks import is_masked
from gpupick.particles.training.dataset import Exposure, random_stream
from gpupick.particles.training.harmonics import control_harmonics, harmonics, whitened
from gpupick.particles.training.labels import Points
from gpupick.particles.training.options import TrainingOptions

_TESTED_LABELS = 400
_LEAST_SIGNAL = 0.3  # squared signal-to-noise ratio of the labels' round average
_CHANCE_CHI_SQUARE = 40.0  # twelve rings exceed this once in ten thousand times
_BETTER_BY = 4.0
_CLIP_SD = 4.0
_BINNING_FACTORS = (1.5, 2, 3, 4, 5, 6, 8, 10, 12, 16)

_log = logging.getLogger(__name__)

# From (n, 2) labels and the image's last x and y to corrected labels.
Correction = Callable[[NDArray[np.float64], NDArray[np.int64]], NDArray[np.float64]]


def _scaled(factor: float) -> Correction:
    return lambda xy, _: xy * factor


def _corrections(options: TrainingOptions) -> dict[str, Correction]:
    """Return the possible faults of labels read with these options, each with its correction."""
    flip = f"y is flipped; {'drop' if options.flip_y else 'give'} `flip_y`"
    return {
        flip: lambda xy, last: np.c_[xy[:, 0], last[1] - xy[:, 1]],
        "x is flipped": lambda xy, last: np.c_[last[0] - xy[:, 0], xy[:, 1]],
        "x and y are swapped": lambda xy, _: xy[:, ::-1],
        "x and y are swapped and y is flipped": lambda xy, last: np.c_[
            xy[:, 1], last[1] - xy[:, 0]
        ],
        **{
            f"their scale is off; give `binning={factor * options.binning:.6g}`": _scaled(factor)
            for whole in _BINNING_FACTORS
            for factor in (whole, 1 / whole)
        },
    }


class LabelCheck:
    """Judges the labels of `exposures` against their whole, prepared images."""

    def __init__(
        self, labels_name: str, exposures: list[Exposure], labels: Points, options: TrainingOptions
    ) -> None:
        self._name, self._diameter_px = labels_name, options.working_diameter_px
        self._exposures, self._corrections = exposures, _corrections(options)
        self._labels = [labels.get(e.image.number, np.empty((0, 2))) for e in exposures]
        rng = random_stream(options.seed, "label check")
        self._control = control_harmonics([e.image for e in exposures], self._diameter_px, rng)
        share = _TESTED_LABELS / sum(map(len, self._labels))
        self._tested = [xy[rng.random(len(xy)) < share] for xy in self._labels]

    def require_inside(self, negatives: Points) -> None:
        for exposure, label_xy in zip(self._exposures, self._labels, strict=True):
            (height, width), name = exposure.source.shape_yx, exposure.source.title
            negative_xy = negatives.get(exposure.image.number, np.empty((0, 2)))
            for kind, xy in (("label", label_xy), ("marked mistake", negative_xy)):
                inside_px = border_distance_px(xy, (height, width))
                if (far := xy[inside_px < -exposure.diameter_px / 2]).size:
                    self._refuse(
                        f"a {kind} at x {far[0, 0]:g}, y {far[0, 1]:g} lies outside {name}, which "
                        f"is {width} x {height} pixels ({len(far)} of its {len(xy)} do)"
                    )
                if n_off := int((inside_px < 0).sum()):
                    _log.warning(
                        "%s: %d %ss just outside the image are left out", name, n_off, kind
                    )

    def require_signal(self) -> None:
        signal = self._signal(lambda xy, _: xy)
        # Labels near the axis of a flip stay on their particles, so check a weak signal too.
        if not signal or (signal < _BETTER_BY * _LEAST_SIGNAL and self._explanation(signal)):
            self._refuse(
                "the labelled places look no different from random ones, so they teach nothing"
            )

    def _refuse(self, fault: str) -> NoReturn:
        explanation = self._explanation(self._signal(lambda xy, _: xy))
        remedy = "Check the diameter and that they belong to these micrographs, or label more"
        raise InputError(
            f"{self._name}: {fault}. " + (f"It seems that {explanation}" if explanation else remedy)
        )

    def _explanation(self, signal_as_given: float) -> str | None:
        signals = {
            reason: self._signal(correction) for reason, correction in self._corrections.items()
        }
        best = max(signals, key=signals.__getitem__)
        return best if signals[best] > _BETTER_BY * signal_as_given else None

    def _signal(self, correction: Correction) -> float:
        """Return the squared signal-to-noise ratio of the average, or 0 if chance explains it."""
        found, n_tested = [], sum(map(len, self._tested))
        for exposure, xy in zip(self._exposures, self._tested, strict=True):
            image = exposure.image
            xy = correction(xy, np.array(exposure.source.shape_yx[::-1]) - 1)
            xy = to_working(xy, exposure.step_px)
            is_inside = border_distance_px(xy, image.shape_yx) >= 0
            n_tested -= int((is_inside & is_masked(exposure.masked.mask, xy)).sum())
            # A wrong scale can pile labels onto one place. Count that place once.
            _, apart = np.unique(np.rint(2 * xy / self._diameter_px), axis=0, return_index=True)
            found.append(harmonics(image, xy[apart][image.is_usable(xy[apart])], self._diameter_px))
        values = np.concatenate(found)
        if len(values) < max(n_tested / 2, 1) or len(self._control) < 2:
            return 0.0
        rings = whitened(values, self._control)[:, 0].real.clip(-_CLIP_SD, _CLIP_SD)
        power = float((rings.mean(axis=0) ** 2).sum())
        signal = power - rings.shape[1] / len(rings)
        return signal if signal > _LEAST_SIGNAL and power * len(rings) > _CHANCE_CHI_SQUARE else 0.0
