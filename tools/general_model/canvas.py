"""The layers that a simulated micrograph is drawn on. Lengths are pixels, and shot noise is 1."""

import functools

import numba
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import fft

from gpupick.general.junk import Junk

Plane = NDArray[np.float32]


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


@functools.cache
def frequencies(side_px: int) -> tuple[Plane, Plane]:
    """Return the y and x frequencies of a real FFT, in cycles a pixel."""
    return fft.fftfreq(side_px).astype("f4")[:, None], fft.rfftfreq(side_px).astype("f4")[None]


def gaussian(side_px: int, sd_px: float) -> Plane:
    """Return the transfer function of a Gaussian blur."""
    scale = np.float32(-2 * (np.pi * sd_px) ** 2)
    along_y, along_x = (np.exp(np.maximum(scale * k * k, -30)) for k in frequencies(side_px))
    return along_y * along_x


def filtered(plane: Plane, transfer: Plane) -> Plane:
    return fft.irfft2(fft.rfft2(plane) * transfer)


def blurred(plane: Plane, sd_px: float) -> Plane:
    return filtered(plane.astype(np.float32, copy=False), gaussian(len(plane), sd_px))


def step(distance_px: Plane, width_px: float) -> Plane:
    """Rise from 0 to 1 where the distance passes 0."""
    return 0.5 + 0.5 * np.tanh(distance_px / np.float32(2 * width_px))


class Canvas:
    """`phase` passes through the CTF, and `absorbed` only darkens. Dense is positive in both.

    `defects` are the detector's, and so are added after the noise.
    """

    def __init__(self, side_px: int, rng: Generator) -> None:
        self.side_px, self.rng = side_px, rng
        self.y, self.x = (axis.astype(np.float32) for axis in np.ogrid[:side_px, :side_px])
        self.phase, self.absorbed, self.defects = self.blank(), self.blank(), self.blank()
        self.junk = np.zeros((len(Junk), side_px, side_px), bool)
        self._spectrum = fft.rfft2(self.noise())

    def blank(self) -> Plane:
        return np.zeros((self.side_px, self.side_px), np.float32)

    def noise(self) -> Plane:
        return self.rng.standard_normal((self.side_px, self.side_px), np.float32)

    def field(self, sd_px: float, stretch: float = 1) -> Plane:
        """Return smooth noise of unit variance, `stretch` times as smooth in some direction."""
        transfer = gaussian(self.side_px, min(sd_px, self.side_px / 5))
        if stretch > 1:
            (ky, kx), (x, y) = frequencies(self.side_px), self.direction() * sd_px * stretch
            transfer = transfer * np.exp(
                np.maximum(-20 * (kx * float(x) + ky * float(y)) ** 2, -30)
            )
        # Rolling one spectrum gives fields that are as good as independent, and is much quicker.
        spectrum = np.roll(self._spectrum, self.rng.integers(self.side_px, size=2), (0, 1))
        spectrum[0, 0] = 0
        plane = fft.irfft2(spectrum * transfer)
        return plane / (plane.std() + np.float32(1e-20))

    def direction(self) -> NDArray[np.float64]:
        angle = self.rng.uniform(0, 2 * np.pi)
        return np.array([np.cos(angle), np.sin(angle)])

    def places(self, count: int) -> NDArray[np.float64]:
        return self.rng.uniform(0, self.side_px, (count, 2))

    def count(self, low: float, high: float) -> int:
        """Draw a number of objects, at least 1, from a range for every 200 x 200 pixels."""
        return max(1, round(log_uniform(self.rng, low, high) * (self.side_px / 200) ** 2))

    def beyond_arc(self, through_xy: NDArray[np.float64], radius_px: float) -> Plane:
        """Return each pixel's distance outside a circle that passes through a point."""
        x, y = (through_xy + radius_px * self.direction()).tolist()
        return np.sqrt((self.x - x) ** 2 + (self.y - y) ** 2) - np.float32(radius_px)

    def splat(self, xy: NDArray[np.floating], weight: float = 1) -> Plane:
        plane = self.blank()
        add_points(plane, np.ascontiguousarray(xy, np.float32), 0.0, 0.0, weight)
        return plane


@numba.njit(cache=True)
def add_points(plane: Plane, xy: NDArray[np.float32], x0: float, y0: float, weight: float) -> None:
    """Share each point's weight among its four nearest pixels."""
    last = len(plane) - 1
    for i in range(len(xy)):
        x, y = xy[i, 0] + x0, xy[i, 1] + y0
        if 0 <= x < last and 0 <= y < last:
            column, row = int(x), int(y)
            right, lower = x - column, (y - row) * weight
            plane[row, column] += (1 - right) * (weight - lower)
            plane[row, column + 1] += right * (weight - lower)
            plane[row + 1, column] += (1 - right) * lower
            plane[row + 1, column + 1] += right * lower
