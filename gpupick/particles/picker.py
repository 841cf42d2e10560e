"""Picks micrographs with a trained model, one at a time or as a stream.

Each goes through the same steps: read, prepare and mask; scan, peaks; probability; select.
"""

import itertools
import logging
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from operator import length_hint
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpupick.backends import open_backend
from gpupick.backends.protocol import SCORE_ONE, Backend
from gpupick.engine.cascade import unit_score
from gpupick.engine.suppression import clear_of
from gpupick.errors import DeviceMemoryError, GpupickError, InputError, UsageError, positive
from gpupick.filaments.segments import MIN_LENGTH_WIDTHS, SPACING_WIDTHS, Segmenting
from gpupick.filaments.tracer import Tracer, as_axes
from gpupick.formats import Picks
from gpupick.formats.filaments import TRACKS_IN_PIXELS
from gpupick.imaging.image import Image, MicrographLike, open_micrograph
from gpupick.imaging.mask_files import MaskFiles, MaskPaths
from gpupick.imaging.prepare import Prepared
from gpupick.imaging.scale import shrunk, to_stored_within
from gpupick.particles.masks import FILAMENT_SCALE, Masked, Masking, is_masked
from gpupick.particles.model import Model
from gpupick.particles.occupancy import skew_of
from gpupick.particles.remarks import remark_on, remark_on_filaments
from gpupick.particles.selection import Selection

_EXCLUDED_DIAMETERS = 0.5  # of the other class; a peak this near one of its picks is on it

# The most that a thread takes at once: micrographs, working pixels, and the wait for their results.
_GROUP_SIZE, _GROUP_PIXELS, _GROUP_SECONDS = 8, 1 << 22, 1.0

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Scanned:
    """Every peak of one micrograph, by falling score, in its stored pixels.

    With a model of filaments, the peaks are points along their axes.
    `remark` says if it was judged empty or is unlike the training images. `mask` spans the
    micrograph at the working scale, and is True where nothing is picked.
    """

    source: Image
    diameter_px: float
    peaks: Picks
    remark: str
    seconds: float
    mask: NDArray[np.bool_]


class _Read(NamedTuple):
    source: Image
    diameter_px: float
    pixels: NDArray[np.float32]
    seconds: float
    for_exclusion: "_Read | None"


@dataclass(frozen=True, eq=False)
class _Loaded:
    source: Image
    diameter_px: float
    masked: Masked
    seconds: float
    for_exclusion: "_Loaded | None" = None


class Picker:
    """Runs a model on a backend.

    `threshold` replaces the model's own; 0 keeps every peak. A diameter replaces the model's, and
    `pixel_size_angstrom` replaces that of every micrograph. `stride` scans only every so many
    windows along each axis. What the model `exclude` picks is removed first. `mask` marks areas to
    leave: an image, a folder of them, or several such; `auto_mask=False` turns the model's own off.
    A model of filaments gives segments `spacing_widths` apart, on those of `min_length_widths`.
    """

    def __init__(
        self,
        model: Model,
        backend: str | Backend = "auto",
        *,
        device: int | None = None,
        threads: int | None = None,
        batch_size: int | None = None,
        threshold: float | None = None,
        diameter_angstrom: float | None = None,
        diameter_px: float | None = None,
        pixel_size_angstrom: float | None = None,
        stride: int = 1,
        exclude: Model | None = None,
        mask: MaskPaths | None = None,
        auto_mask: bool = True,
        spacing_widths: float = SPACING_WIDTHS,
        min_length_widths: float = MIN_LENGTH_WIDTHS,
    ) -> None:
        segmenting = Segmenting(spacing_widths, min_length_widths)
        if model.tracer and stride != 1:
            raise UsageError("filaments are traced through every window; leave out `stride`")
        if not model.tracer and segmenting != Segmenting():
            raise UsageError("a spacing and a least length are for models of filaments")
        if stride not in range(1, 1 + (most := int(model.detector.diameter_px // 2))):
            raise UsageError(f"the stride is {stride}; for this model give 1 to {most}")
        if diameter_angstrom is not None and diameter_px is not None:
            raise UsageError("give diameter_angstrom or diameter_px, not both")
        self.model = model
        self.selection = Selection(
            model.threshold if threshold is None else threshold, segmenting=segmenting
        )
        self._has_warned_of_tracks = False
        self._diameter_angstrom = positive("the diameter", diameter_angstrom)
        self._diameter_px = positive("the diameter", diameter_px)
        self._pixel_size_angstrom = positive("the pixel size", pixel_size_angstrom)
        files = None if mask is None else MaskFiles(mask)
        scale = FILAMENT_SCALE if model.tracer else 1
        self._masking = Masking(model.auto_masks if auto_mask else (), files, scale)
        self.backend = open_backend(backend, threads=threads, device=device)
        self.batch_size = int(positive("the batch size", batch_size) or self.backend.batch_size)
        self._detector = replace(model.detector, stride=int(stride))
        self._excluder = exclude and Picker(exclude, self.backend, auto_mask=auto_mask)

    def pick(self, image: MicrographLike, pixel_size_angstrom: float | None = None) -> Picks:
        """Pick one micrograph: a path, or a NumPy or CuPy array."""
        (scanned,) = self._scan([self._mask(self._read(self._open(image, pixel_size_angstrom)))])
        return self.select(scanned)

    def pick_many(
        self, micrographs: Iterable[MicrographLike], pixel_size_angstrom: float | None = None
    ) -> Iterator[tuple[MicrographLike, Picks]]:
        """Yield each micrograph with its picks, in order. The first bad one raises its error."""
        for micrograph, outcome in self.scan_many(micrographs, pixel_size_angstrom):
            if isinstance(outcome, GpupickError):
                raise outcome
            yield micrograph, self.select(outcome)

    def scan_many(
        self, micrographs: Iterable[MicrographLike], pixel_size_angstrom: float | None = None
    ) -> Iterator[tuple[MicrographLike, Scanned | GpupickError]]:
        """Yield each micrograph with all its peaks or its error, in order, reading ahead.

        Every thread reads, prepares and scans a group of its own, so the steps overlap.
        """

        def run(group: list[MicrographLike]) -> list[tuple[MicrographLike, Scanned | GpupickError]]:
            return list(zip(group, self._scan_group(group, pixel_size_angstrom), strict=True))

        if isinstance(micrographs, str | os.PathLike) or getattr(micrographs, "ndim", 0) == 2:
            raise UsageError("give a list of micrographs, or call pick for a single one")
        workers, remaining, size = self.backend.workers, iter(micrographs), self.batch_size

        def next_group() -> list[MicrographLike]:
            # Groups shrink towards the end of a list, so that the threads finish together. A
            # source of unknown length may be live, and is not waited on for more than a batch.
            share = -(-length_hint(remaining, self.batch_size * workers.threads) // workers.threads)
            return list(itertools.islice(remaining, max(1, min(size, share))))

        if length_hint(micrographs) == 1:
            yield from run(list(remaining))  # on this thread, so that its scan is shared out
        for outcomes in workers.stream(run, iter(next_group, [])):
            if isinstance(last := outcomes[-1][1], Scanned):
                room = _GROUP_PIXELS / last.mask.size, _GROUP_SECONDS / last.seconds
                size = max(self.batch_size, int(min(_GROUP_SIZE, *room)))
            yield from outcomes

    def select(self, scanned: Scanned) -> Picks:
        if scanned.remark:
            _log.warning("%s: %s", scanned.source.title, scanned.remark)
        if self.model.tracer and not (
            scanned.source.pixel_size_angstrom or self._has_warned_of_tracks
        ):
            self._has_warned_of_tracks = True
            _log.warning("%s: %s", scanned.source.title, TRACKS_IN_PIXELS)
        return self.selection.apply(scanned.peaks, scanned.source.shape_yx, scanned.diameter_px)

    def diameter_px_in(self, source: Image) -> float:
        if self._diameter_angstrom is not None:
            return source.diameter_px(self._diameter_angstrom)
        return self._diameter_px or self.model.diameter_px_in(source)

    def _scan_group(
        self, group: list[MicrographLike], pixel_size_angstrom: float | None
    ) -> list[Scanned | GpupickError]:
        """Take the whole group through each step before the next.

        Reading a file empties the processor's caches, and Python then runs several times slower.
        """
        sources = [_unless_failed(self._open, one, pixel_size_angstrom) for one in group]
        read = [_unless_failed(self._read, source) for source in sources]
        loaded = [_unless_failed(self._mask, item) for item in read]
        scanned = iter(self._scan([item for item in loaded if isinstance(item, _Loaded)]))
        return [next(scanned) if isinstance(item, _Loaded) else item for item in loaded]

    def _open(self, micrograph: MicrographLike, pixel_size_angstrom: float | None) -> Image:
        given = self._pixel_size_angstrom if pixel_size_angstrom is None else pixel_size_angstrom
        return open_micrograph(micrograph, given)

    def _read(self, source: Image, diameter_px: float | None = None) -> _Read:
        start, other = time.perf_counter(), None
        diameter_px = diameter_px or self.diameter_px_in(source)
        if excluder := self._excluder:
            other_px = diameter_px * excluder.model.size_relative_to(self.model)
            other = excluder._read(source, other_px)
        pixels = shrunk(self.backend, source, diameter_px, self.model.detector.diameter_px)
        return _Read(source, diameter_px, pixels, time.perf_counter() - start, other)

    def _mask(self, read: _Read) -> _Loaded:
        start, working_px, other = time.perf_counter(), self.model.detector.diameter_px, None
        if self._excluder and read.for_exclusion:
            other = self._excluder._mask(read.for_exclusion)
        step_px, bright = read.diameter_px / working_px, self.model.contrast == "bright"
        masked = self._masking.apply(read.source, read.pixels, step_px, working_px, bright)
        seconds = read.seconds + time.perf_counter() - start
        return _Loaded(read.source, read.diameter_px, masked, seconds, other)

    def _scan(self, batch: list[_Loaded]) -> list[Scanned]:
        if tracer := self.model.tracer:
            return [self._trace(tracer, item) for item in batch]
        by_shape, scanned = defaultdict(list), {}
        for item in batch:
            by_shape[item.masked.mask.shape].append(item)
        for group in by_shape.values():
            start = time.perf_counter()
            found = self._detect([item.masked.prepared for item in group])
            seconds = (time.perf_counter() - start) / len(group)
            occupancies = [self._occupancy(item.masked) for item in group]
            found = list(map(self._probabilities, group, found, occupancies))
            for item, peaks, occupancy in zip(group, found, occupancies, strict=True):
                source, diameter_px, mask = item.source, item.diameter_px, item.masked.mask
                remark = remark_on(self.model, source, diameter_px, peaks, occupancy, mask)
                if self._excluder and item.for_exclusion:
                    peaks = self._excluder._remove_own(peaks, item.for_exclusion)
                scanned[item] = Scanned(
                    source, diameter_px, peaks, remark, item.seconds + seconds, mask
                )
        return [scanned[item] for item in batch]

    def _trace(self, tracer: Tracer, item: _Loaded) -> Scanned:
        start, source, mask = time.perf_counter(), item.source, item.masked.mask
        channels = item.masked.prepared.channels
        traces = tracer.traces(tracer.scan(self.backend, channels, mask), channels)
        step_px = item.diameter_px / self.model.detector.diameter_px
        axes = as_axes(traces, mask, step_px, source.pixel_size_angstrom)
        if self._excluder and item.for_exclusion:
            axes = self._excluder._remove_own(axes, item.for_exclusion)
        remark = remark_on_filaments(self.model, source, axes, mask)
        seconds = item.seconds + time.perf_counter() - start
        return Scanned(source, item.diameter_px, axes, remark, seconds, mask)

    def _occupancy(self, masked: Masked) -> float:
        model = self.model
        if not (model.calibration and model.usual_skew):
            return 1.0
        return model.usual_skew.occupancy(skew_of(masked.blanked(), model.detector.cascade))

    def _probabilities(self, item: _Loaded, peaks: Picks, occupancy: float) -> Picks:
        """Return the unmasked peaks in stored pixels, with probabilities for scores."""
        calibration, working_px = self.model.calibration, self.model.detector.diameter_px
        if np.count_nonzero(on_junk := is_masked(item.masked.mask, peaks.xy)):
            peaks = peaks[~on_junk]
        if calibration is None:
            peaks = replace(peaks, score=unit_score(peaks.score * SCORE_ONE))
        else:
            peaks = calibration.apply(peaks, working_px, occupancy)
        xy = to_stored_within(peaks.xy, item.diameter_px / working_px, *item.source.shape_yx)
        return Picks(xy, peaks.score, peaks.angle_deg, peaks.columns)

    def _remove_own(self, peaks: Picks, item: _Loaded) -> Picks:
        """Drop another model's peaks that lie on what this one picks."""
        own = self._scan([item])[0].peaks
        accepted = own[own.score >= self.selection.threshold]
        return clear_of(peaks, accepted, _EXCLUDED_DIAMETERS * item.diameter_px)

    def _detect(self, images: list[Prepared]) -> list[Picks]:
        found: list[Picks] = []
        while batch := images[len(found) : len(found) + self.batch_size]:
            channels = [one.channels[None] for one in batch]
            try:
                stacked = np.concatenate(channels) if channels[1:] else channels[0]
                found += self._detector.detect(self.backend, stacked)
            except DeviceMemoryError:
                if len(batch) == 1:
                    raise
                self.batch_size = min(self.batch_size, len(batch) // 2)
        return found


def _unless_failed(step: Callable[..., Any], item: Any, *arguments: Any) -> Any:
    """Return a step's result, or the error that it or an earlier step had with this micrograph."""
    try:
        return item if isinstance(item, GpupickError) else step(item, *arguments)
    except (InputError, UsageError) as error:
        return error
