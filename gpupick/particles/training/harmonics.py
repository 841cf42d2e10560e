"""Windows as circular harmonics: how strongly, and at what angle, each ring varies."""

import functools

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import NEUTRAL_GREY
from gpupick.particles.training.dataset import TrainingImage

ORDERS = np.arange(0, 10, 2)  # odd orders vanish for a shape with twofold symmetry
RING_RADII_DIAMETERS = np.linspace(0, 0.7, 12)
_CONTROL_WINDOWS = 1500
_RIDGE = 0.02


def harmonics(
    image: TrainingImage, xy: NDArray[np.float64], diameter_px: float
) -> NDArray[np.complex128]:
    """Return (n, orders, rings). Rotating a window by t multiplies order m by exp(i m t)."""
    side_px, basis = _basis(diameter_px)
    # On whole pixels, as interpolation would smooth the noise of some windows more than others.
    windows = image.windows(np.rint(xy), 0, side_px).reshape(len(xy), side_px * side_px)
    # Even orders are alike at opposite pixels, so those are added first.
    folded = np.add(windows[:, : len(basis)], windows[:, ::-1][:, : len(basis)], dtype=np.int16)
    sums = (folded - np.float32(2 * NEUTRAL_GREY)) @ basis  # of small integers, so exact
    return (
        sums.astype(np.float64)
        .view(np.complex128)
        .reshape(len(xy), len(ORDERS), len(RING_RADII_DIAMETERS))
    )


def control_harmonics(
    images: list[TrainingImage], diameter_px: float, rng: np.random.Generator
) -> NDArray[np.complex128]:
    """Return the harmonics of random places."""
    count = -(-_CONTROL_WINDOWS // len(images))
    return np.concatenate(
        [harmonics(image, image.random_places(count, rng), diameter_px) for image in images]
    )


def whitened(
    values: NDArray[np.complex128], control: NDArray[np.complex128]
) -> NDArray[np.complex128]:
    """Whiten harmonics, so that those of random places are uncorrelated and have unit variance."""
    out, mean = np.empty_like(values), control[:, 0].mean(axis=0)
    for i, order in enumerate(ORDERS):
        shift = 0 if order else mean
        real = (control[:, i] - shift).real
        covariance = np.einsum("na,nb->ab", real, real) / len(real)
        covariance += np.eye(len(covariance)) * (_RIDGE * np.diag(covariance).mean() + 1)
        # Real sums along contiguous rows are several times quicker than complex ones.
        parts = np.ascontiguousarray((values[:, i] - shift).T).view(np.float64)
        parts = np.einsum("ab,bn->an", np.linalg.inv(np.linalg.cholesky(covariance)), parts)
        out[:, i] = parts.view(np.complex128).T
    return out


@functools.lru_cache(maxsize=4)
def _basis(diameter_px: float) -> tuple[int, NDArray[np.float32]]:
    """Return a window's side, and the weights of its pixels up to the centre."""
    radii_px = RING_RADII_DIAMETERS * diameter_px
    reach = int(radii_px[-1] + radii_px[1])
    y, x = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1, 1, 1)
    rings = np.maximum(1 - np.abs(np.hypot(x, y) - radii_px) / radii_px[1], 0)
    rings = rings / np.sqrt((rings**2).sum(axis=0)) * (radii_px >= ORDERS[:, None] / 2)
    waves = rings * np.exp(1j * ORDERS[:, None] * np.arctan2(y, x))
    half = 1024 * waves.reshape(len(waves), -1).view(np.float64)[: len(waves) // 2 + 1]
    half[-1] /= 2  # folding doubles the centre
    return 2 * reach + 1, np.rint(half).astype(np.float32)
