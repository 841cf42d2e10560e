"""A model of filaments: a cascade's hits, traced into axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.preparation import Prepared
from gpupick.backends.protocol import Backend, BackendArray
from gpupick.errors import UsageError
from gpupick.filaments.segments import Segmenting
from gpupick.filaments.tracer import Tracer, as_axes
from gpupick.formats.filaments import TRACKS_IN_PIXELS
from gpupick.particles.masks import FILAMENT_MASKS
from gpupick.particles.model import Found, Model, WorkingImage
from gpupick.particles.remarks import remark_on_filaments


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FilamentModel(Model):
    """Its diameter is the filaments' width. `clutter` is that of its training images."""

    clutter: float

    traces_filaments: ClassVar[bool] = True
    specimen: ClassVar[str] = "filaments"
    picks_name: ClassVar[str] = "segments"
    usual_masks: ClassVar[tuple[str, ...]] = FILAMENT_MASKS

    def check_picking(self, stride: int, segmenting: Segmenting) -> None:
        if stride != 1:
            raise UsageError("filaments are traced through every window; leave out `stride`")

    def start_scan(self, backend: Backend, prepared: Prepared, stride: int) -> list[BackendArray]:
        """Tracing is done on the host, and reads the image as well as its hits."""
        return [prepared.channels]

    def find_peaks(
        self, backend: Backend, images: Sequence[WorkingImage], stride: int, *scanned: NDArray[Any]
    ) -> list[Found]:
        return [self._trace(backend, *one) for one in zip(images, scanned[0], strict=True)]

    def units_warning(self, pixel_size_angstrom: float | None) -> str:
        return "" if pixel_size_angstrom else TRACKS_IN_PIXELS

    def _trace(self, backend: Backend, image: WorkingImage, channels: NDArray[np.uint8]) -> Found:
        detector, mask = self.detector, image.masked.mask
        tracer = Tracer(detector.cascade, detector.orientations, self.clutter)
        traces = tracer.traces(tracer.scan(backend, channels, mask), channels)
        step_px = image.diameter_px / detector.diameter_px
        axes = as_axes(traces, mask, step_px, image.source.pixel_size_angstrom)
        return Found(axes, *remark_on_filaments(self, image, axes))

    def _describe_yield(self) -> str:
        return f"{self.training['picks_per_micrograph']:.0f} filaments"

    def _own_settings(self) -> dict[str, Any]:
        return {"filament_clutter": self.clutter}
