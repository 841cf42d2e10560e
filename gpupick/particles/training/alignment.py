"""Rotates labelled particles to a common direction, and says whether they have one."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpupick.particles.training.dataset import TrainingImage
from gpupick.particles.training.harmonics import ORDERS, control_harmonics, harmonics, whitened

_ANGLES_DEG = np.arange(0, 180, 3.0)
_ROTATIONS = np.exp(-1j * np.radians(_ANGLES_DEG)[:, None] * ORDERS[1:])
_REAL_ROTATIONS = (
    _ROTATIONS.conj().view(np.float64).T.copy()
)  # gives just the real part of a product
_ROUNDS = 8
_TEMPLATE_LABELS = 600
_DIRECTED_OVER_ROUND = 0.7
_LEAST_DIRECTED_SIGNAL = 5.0  # below this, the angles that alignment finds are mostly noise


@dataclass(frozen=True, eq=False)
class Alignment:
    """The aligned labels, and whether their average depends strongly on the angle."""

    images: list[TrainingImage]
    is_directed: bool


def align(images: list[TrainingImage], diameter_px: float, rng: np.random.Generator) -> Alignment:
    """Give each label the angle, from 0 to 180 degrees, of its long axis."""
    raw_control = control_harmonics(images, diameter_px, rng)
    raw = np.concatenate([harmonics(image, image.label_xy, diameter_px) for image in images])
    labelled, control = whitened(raw, raw_control), whitened(raw_control, raw_control)[:, 1:]
    weight = np.concatenate([image.label_weight for image in images])
    # Unlikely pseudo-labels are mostly noise, and would hide the direction of the rest.
    likely = np.flatnonzero(weight >= weight.max() / 2)
    some = rng.permutation(likely)[:_TEMPLATE_LABELS]
    template = _template(labelled[some, 1:])
    index, fit = _best_angles(labelled[:, 1:], template)
    # The long axis is the one along which the aligned average is darker.
    darkness = -(raw[:, 1].sum(axis=1) * _ROTATIONS[index, 0]).real.sum()
    angle_deg = (_ANGLES_DEG[index] + (0 if darkness > 0 else 90)) % 180
    ends = np.cumsum([len(image.label_xy) for image in images])[:-1]
    aligned = [
        replace(i, label_angle_deg=a)
        for i, a in zip(images, np.split(angle_deg, ends), strict=True)
    ]
    # Squared signal-to-noise ratios of the average. Aligning mere noise gives a signal too.
    round_signal = (labelled[likely, 0].real.mean(axis=0) ** 2).sum()
    by_chance = _best_angles(control, template)[1].mean() ** 2 + template.size / len(some)
    least = max(_DIRECTED_OVER_ROUND * round_signal, _LEAST_DIRECTED_SIGNAL)
    return Alignment(aligned, bool(fit[likely].mean() ** 2 - by_chance > least))


def _template(values: NDArray[np.complex128]) -> NDArray[np.float64]:
    """Return the best-fitting (orders, rings) average, of unit norm and symmetric in both axes."""
    best, best_fit = np.zeros(values.shape[1:]), -np.inf
    for order in range(2):  # start once from an oblong and once from a square
        template = np.zeros(values.shape[1:])
        power = np.einsum("na,nb->ab", values[:, order], values[:, order].conj()).real
        template[order] = np.linalg.eigh(power)[1][:, -1]
        for _ in range(_ROUNDS):
            index, fit = _best_angles(values, template)
            template = (values * _ROTATIONS[index][:, :, None]).real.mean(axis=0)
            template /= max(np.sqrt((template**2).sum()), 1e-12)
        if fit.mean() > best_fit:
            best, best_fit = template, fit.mean()
    return best


def _best_angles(
    values: NDArray[np.complex128], template: NDArray[np.float64]
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    by_order = np.ascontiguousarray(np.einsum("nmr,mr->nm", values, template))
    fits = np.einsum("nk,ka->na", by_order.view(np.float64), _REAL_ROTATIONS)
    return fits.argmax(axis=1), fits.max(axis=1)
