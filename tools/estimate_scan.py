"""Estimates the scan kernel's time on an H100 from the emulator's counts of loads.

    python -m tools.estimate_scan MODEL MICROGRAPH [--diameter-px D]

It gives a floor from shared-memory loads, not a measurement. Bank conflicts, barriers and global
loads, most of which a warp shares, are not in it.
"""

import argparse

import gpupick
from gpupick.backends.cuda.backend import CudaBackend
from gpupick.imaging.image import open_micrograph
from gpupick.imaging.prepare import prepare
from gpupick.imaging.scale import shrunk
from tools.emulator import emulated_cupy

SHARED_WORDS_PER_SECOND = 7e12  # 132 multiprocessors, 32 words a cycle
CROP_PX = 192  # the emulator checks every load, so it is slow

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("micrograph")
parser.add_argument("--diameter-px", type=float)
arguments = parser.parse_args()

model, source, cupy = (
    gpupick.Model.load(arguments.model),
    open_micrograph(arguments.micrograph),
    emulated_cupy(),
)
backend, detector = CudaBackend(cupy=cupy), model.detector
diameter_px = arguments.diameter_px or model.diameter_px_in(source)
image = prepare(
    shrunk(backend, source, diameter_px, detector.diameter_px), detector.diameter_px
).channels
crop = image[None, :, :CROP_PX, :CROP_PX].copy()
backend.to_host(detector.scan(backend, crop))

shared, loaded = (
    sum(count for kernel, count in loads.items() if kernel.startswith("scan"))
    / crop.size
    / detector.orientations.count
    for loads in (cupy.counts.shared_loads, cupy.counts.global_loads)
)
n_windows = image.size * detector.orientations.count
floor_ms = 1e3 * n_windows * shared / SHARED_WORDS_PER_SECOND
print(f"{n_windows:,} windows, each with {shared:.0f} shared and {loaded:.0f} global loads")
print(f"Estimated floor on an H100: {floor_ms:.3f} ms")
