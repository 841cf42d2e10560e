"""The microscope, the detector, and what programs do to a micrograph afterwards."""

import numpy as np
from numpy.random import Generator

from gpupick.backends.shrinking import area_taps, shrink_array
from tools.general_model.canvas import (
    Canvas,
    Plane,
    filtered,
    frequencies,
    gaussian,
    log_uniform,
)

_WAVELENGTHS_ANGSTROM = (0.0197, 0.0197, 0.0251, 0.0335)  # at 300, 200 and 120 kV


def random_ctf(rng: Generator, side_px: int, pixel_size_angstrom: float, is_stain: bool) -> Plane:
    """Return a CTF that keeps dense things positive, with its envelope and the binning's."""
    ky, kx = frequencies(side_px)
    k_squared = (ky * ky * np.float32(rng.normal(1, 0.04)) + kx * kx) / pixel_size_angstrom**2
    defocus_angstrom, shift = log_uniform(rng, 6000, 40_000), log_uniform(rng, 0.05, 0.3)
    if is_stain:
        defocus_angstrom, shift = log_uniform(rng, 4000, 20_000), rng.uniform(0.3, 0.9)
    elif rng.random() < 0.06:  # a phase plate
        defocus_angstrom, shift = log_uniform(rng, 2000, 10_000), rng.uniform(0.6, 1.7)
    phase = float(np.pi * rng.choice(_WAVELENGTHS_ANGSTROM) * defocus_angstrom) * k_squared
    # Binning averages the fast rings away.
    envelope = np.exp(-np.minimum(log_uniform(rng, 20, 300) * k_squared + phase / 40, 30))
    return np.sin(phase + shift) * envelope * gaussian(side_px, rng.uniform(0.15, 0.6))


def expose(canvas: Canvas, ctf: Plane, dose: float) -> Plane:
    """Return the counts, in units of the noise where nothing absorbs."""
    rng = canvas.rng
    solvent = canvas.noise() * np.float32(rng.uniform(0, 1.3) / np.abs(ctf).max() ** 0.5)
    transmitted = np.exp((canvas.absorbed / -dose).clip(-8, 0.7))
    fringes = filtered(canvas.phase + solvent, ctf)
    counts = transmitted * dose * np.exp((fringes / -dose).clip(-8, 0.7))
    return counts + np.sqrt(transmitted + 0.02) * canvas.noise() - canvas.defects


def illuminate_unevenly(canvas: Canvas, visible: float) -> None:
    """Add slow changes of thickness, a ramp, dark borders and the stripes of a poor gain."""
    rng, side_px = canvas.rng, canvas.side_px
    for sd_px, most in ((log_uniform(rng, 20, 80), 1.2), (log_uniform(rng, 4, 20), 0.35)):
        canvas.absorbed += canvas.field(sd_px) * (visible * most * log_uniform(rng, 0.03, 1))
    if rng.random() < 0.3:
        x, y = (canvas.direction() * log_uniform(rng, 0.5, 10) / side_px).tolist()
        canvas.absorbed += x * (canvas.x - side_px / 2) + y * (canvas.y - side_px / 2)
    if rng.random() < 0.2:
        outside = canvas.beyond_arc(canvas.places(1)[0], log_uniform(rng, 0.6, 5) * side_px)
        falloff = np.exp(np.maximum((outside - outside.max()) / log_uniform(rng, 12, 90), -30))
        canvas.absorbed += falloff * float(log_uniform(rng, 0.5, 6) * rng.choice([1, 1, -0.5]))
    if rng.random() < 0.1:
        for shape in ((side_px, 1), (1, side_px)):
            canvas.defects += rng.normal(0, rng.uniform(0, 0.2), shape).astype(np.float32)


def process(image: Plane, rng: Generator, diameter_px: float) -> Plane:
    """Blur, denoise, sharpen or clip an image, as detectors, resampling and programs do."""
    ky, kx = frequencies(len(image))
    k_squared, transfer = ky * ky + kx * kx, gaussian(len(image), rng.uniform(0, 0.45))
    if rng.random() < 0.15:
        transfer = gaussian(len(image), log_uniform(rng, 0.5, np.clip(diameter_px / 12, 0.6, 3)))
    if rng.random() < 0.25:
        cutoff = min(log_uniform(rng, 2, 8) / min(diameter_px, 40), 0.5)
        low_pass = 1 / (1 + (k_squared / cutoff**2) ** int(rng.integers(1, 5)))
        transfer = transfer * (low_pass + rng.choice([0, log_uniform(rng, 0.02, 0.4)]).item())
    if rng.random() < 0.15:
        wide = gaussian(len(image), max(diameter_px, 10) * log_uniform(rng, 0.5, 3))
        transfer = transfer * (1 - rng.uniform(0.5, 1) * wide)
    image = filtered(image, transfer)
    if rng.random() < 0.2:  # stored more coarsely than it is searched
        side_px, step_px = len(image), log_uniform(rng, 1, 2.3)
        image = shrink_array(image, *[area_taps(side_px, step_px)] * 2)
        image = shrink_array(image, *[area_taps(len(image), 1 / step_px)] * 2)[:side_px, :side_px]
    if rng.random() < 0.25:  # saved in 8 bits
        low, high = np.quantile(image[::3, ::3], (rng.uniform(0, 0.03), rng.uniform(0.97, 1)))
        image = (image - low) * (2 / (high - low)) - 1
        image = np.tanh(image * rng.uniform(1, 2.5)) if rng.random() < 0.4 else image.clip(-1, 1)
        image = np.rint(image * 127)
    return image.astype(np.float32)


def pad(image: Plane, rng: Generator) -> None:
    """Replace one or two borders by a constant, or by repeats of the last real row."""
    for turns in rng.permutation(4)[: rng.integers(1, 3)]:
        view, width_px = np.rot90(image, turns), round(log_uniform(rng, 3, len(image) / 4))
        streaks = (view[width_px] - image.mean()) * rng.uniform(1, 5) + image.mean()
        view[:width_px] = [streaks, image.mean(), image.min() - rng.uniform(0, 30)][rng.integers(3)]
