"""Picks micrographs with a trained model, one at a time or as a stream.

Each goes through the same steps: read, prepare and mask; scan, peaks; probability; select.
"""

import itertools
import logging
import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from operator import length_hint
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends import open_backend
from gpupick.backends.protocol import Backend, BackendArray
from gpupick.engine.suppression import clear_of
from gpupick.errors import DeviceMemoryError, GpupickError, InputError, UsageError, positive
from gpupick.filaments.segments import MIN_LENGTH_WIDTHS, SPACING_WIDTHS, Segmenting
from gpupick.formats import Picks, find_micrographs
from gpupick.formats.finding import GLOB_CHARACTER
from gpupick.formats.verdict import Verdict
from gpupick.imaging.image import Image, MicrographLike, open_micrograph, wait_until_written
from gpupick.imaging.mask_files import MaskFiles, MaskPaths
from gpupick.imaging.scale import not_finite, shrunk
from gpupick.length import Length
from gpupick.particles.masks import Masked, Masking
from gpupick.particles.model import Found, Model, WorkingImage
from gpupick.particles.selection import Selection

# A peak this near a pick of the excluded model is dropped. In that model's diameters.
_EXCLUDED_DIAMETERS = 0.5

# Limits on one thread's group: micrographs, working pixels, and seconds to wait for its results.
_GROUP_SIZE, _GROUP_PIXELS, _GROUP_SECONDS = 8, 1 << 22, 1.0

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Scanned:
    """Every peak of one micrograph, by falling score, in its stored pixels.

    With a model of filaments, the peaks are points along their axes.
    `remark` says if its `verdict` is bad or it is unlike the training images. `mask` spans the
    micrograph at the working scale, and is True where nothing is picked.
    """

    source: Image
    diameter_px: float
    peaks: Picks
    verdict: Verdict
    remark: str
    seconds: float
    mask: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class _Read:
    source: Image
    diameter_px: float
    pixels: BackendArray
    covered: NDArray[np.bool_] | None
    unmasked: NDArray[np.bool_] | None
    seconds: float
    for_exclusion: "_Read | None"


class Picker:
    """Runs a model on a backend.

    `threshold` replaces the model's own; 0 keeps every peak. A diameter replaces the model's, and
    `pixel_size_angstrom` replaces that of every micrograph. `stride` scans only every nth window
    along each axis. Peaks on whatever the model `exclude` picks are removed first.

    `mask` marks areas to skip: an array, an image, a folder of images, or several paths.
    `auto_mask=False` turns automatic masking off, and `unmask` does so only in the areas that it
    marks. No pick lies within the border, or within the minimum distance of a better pick.

    A model of filaments gives segments `spacing_widths` apart, on filaments that are at least
    `min_length_widths` long.
    """

    def __init__(
        self,
        model: Model | str | Path,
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
        exclude: Model | str | Path | None = None,
        mask: MaskPaths | NDArray[Any] | None = None,
        auto_mask: bool = True,
        unmask: MaskPaths | NDArray[Any] | None = None,
        border_angstrom: float | None = None,
        border_px: float | None = None,
        min_distance_angstrom: float | None = None,
        min_distance_px: float | None = None,
        spacing_widths: float = SPACING_WIDTHS,
        min_length_widths: float = MIN_LENGTH_WIDTHS,
    ) -> None:
        model = _loaded(model)
        self._border = _length("border", border_angstrom, border_px)
        self._min_distance = _length("min_distance", min_distance_angstrom, min_distance_px)
        if self._min_distance and model.traces_filaments:
            raise UsageError("a least distance is for models of particles")
        segmenting = Segmenting(spacing_widths, min_length_widths)
        model.check_picking(stride, segmenting)
        if diameter_angstrom is not None and diameter_px is not None:
            raise UsageError("give diameter_angstrom or diameter_px, not both")
        self.model = model
        self.selection = Selection(
            model.threshold if threshold is None else threshold, segmenting=segmenting
        )
        self._has_warned_of_units = False
        self._diameter_angstrom = positive("the diameter", diameter_angstrom)
        self._diameter_px = positive("the diameter", diameter_px)
        self._pixel_size_angstrom = positive("the pixel size", pixel_size_angstrom)
        files = None if mask is None else MaskFiles(mask)
        kinds = model.auto_masks if auto_mask else ()
        self._masking = Masking(kinds, files, model.traces_filaments)
        self._unmask = None if unmask is None else MaskFiles(unmask)
        self.backend = open_backend(backend, threads=threads, device=device)
        self._backend_arguments = (
            backend if isinstance(backend, str) else backend.name,
            threads,
            device,
        )
        self.batch_size = int(positive("the batch size", batch_size) or self.backend.batch_size)
        self._stride = int(stride)
        self._excluder = Picker(exclude, self.backend, auto_mask=auto_mask) if exclude else None

    def __getstate__(self) -> dict[str, Any]:
        """A backend holds threads and device memory, so the other process opens its own."""
        return vars(self) | {"backend": self._backend_arguments}

    def __setstate__(self, state: dict[str, Any]) -> None:
        name, threads, device = state["backend"]
        vars(self).update(state, backend=open_backend(name, threads=threads, device=device))

    def pick(self, image: MicrographLike, pixel_size_angstrom: float | None = None) -> Picks:
        """Pick one micrograph: a path, or a NumPy or CuPy array."""
        (scanned,) = self._scan_group([image], pixel_size_angstrom)
        if isinstance(scanned, GpupickError):
            raise scanned
        return self.select(scanned)

    def pick_many(
        self, micrographs: Any, pixel_size_angstrom: float | None = None
    ) -> Iterator[tuple[MicrographLike, Picks]]:
        """Yield each micrograph with its picks, in order. The first bad one raises its error.

        Folders, globs and lists of micrographs give the paths of their files.
        """
        given = micrographs if isinstance(micrographs, list | tuple) else [micrographs]
        if is_searched := any(map(_names_several, given)):
            micrographs = find_micrographs(given).micrographs
            if files := self._masking.files:
                micrographs = files.micrographs_among(micrographs)
        for micrograph, outcome in self.scan_many(micrographs, pixel_size_angstrom):
            if isinstance(outcome, GpupickError):
                raise outcome
            yield micrograph.path if is_searched else micrograph, self.select(outcome)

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
            # Groups shrink towards the end of a list, so that the threads finish together. A source
            # of unknown length may be a live stream, so never wait for more than one batch from it.
            share = -(-length_hint(remaining, self.batch_size * workers.threads) // workers.threads)
            return list(itertools.islice(remaining, max(1, min(size, share))))

        if length_hint(micrographs) == 1:
            yield from run(list(remaining))  # on this thread, so that all workers share its scan
        for outcomes in workers.stream(run, iter(next_group, [])):
            if isinstance(last := outcomes[-1][1], Scanned):
                room = _GROUP_PIXELS / last.mask.size, _GROUP_SECONDS / last.seconds
                size = max(self.batch_size, int(min(_GROUP_SIZE, *room)))
            yield from outcomes

    def select(self, scanned: Scanned) -> Picks:
        if scanned.remark:
            _log.warning("%s: %s", scanned.source.title, scanned.remark)
        warning = self.model.units_warning(scanned.source.pixel_size_angstrom)
        if warning and not self._has_warned_of_units:
            self._has_warned_of_units = True
            _log.warning("%s: %s", scanned.source.title, warning)
        source, size_px = scanned.source, scanned.diameter_px
        lengths = {"border_diameters": self._border, "min_distance_diameters": self._min_distance}
        in_diameters: dict[str, Any] = {
            name: length.in_px(source.title, source.pixel_size_angstrom) / size_px
            for name, length in lengths.items()
            if length
        }
        picks = replace(self.selection, **in_diameters).apply(
            scanned.peaks, source.shape_yx, size_px
        )
        return replace(picks, verdict=scanned.verdict, remark=scanned.remark)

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
        wait_until_written(group)
        sources = [_unless_failed(self._open, one, pixel_size_angstrom) for one in group]
        read = [_unless_failed(self._read, source) for source in sources]
        by_shape, scanned = defaultdict(list), dict[_Read, Scanned | GpupickError]()
        for item in read:
            if isinstance(item, _Read):
                by_shape[item.pixels.shape].append(item)
        for items in by_shape.values():
            scanned.update(zip(items, self._scan_in_batches(items), strict=True))
        return [scanned.get(item, item) for item in read]

    def _open(self, micrograph: MicrographLike, pixel_size_angstrom: float | None) -> Image:
        given = self._pixel_size_angstrom if pixel_size_angstrom is None else pixel_size_angstrom
        return open_micrograph(micrograph, given, is_written=True)

    def _read(self, source: Image, diameter_px: float | None = None) -> _Read:
        start, other = time.perf_counter(), None
        diameter_px = diameter_px or self.diameter_px_in(source)
        if excluder := self._excluder:
            other_px = diameter_px * excluder.model.size_relative_to(self.model)
            other = excluder._read(source, other_px)
        working_px = self.model.detector.diameter_px
        pixels = shrunk(self.backend, source, diameter_px, working_px)
        covered = self._masking.covered(source, diameter_px / working_px, pixels.shape)
        unmasked = None
        if self._unmask:
            unmasked = self._unmask.covered(source, diameter_px / working_px, pixels.shape)
        seconds = time.perf_counter() - start
        return _Read(source, diameter_px, pixels, covered, unmasked, seconds, other)

    def _scan_in_batches(self, items: list[_Read]) -> list[Scanned | GpupickError]:
        """Halve the batches until they fit the device's memory."""
        done: list[Scanned | GpupickError] = []
        while batch := items[len(done) :][: self.batch_size]:
            try:
                done += self._scan(batch)
            except DeviceMemoryError:
                if len(batch) == 1:
                    raise
                self.batch_size = min(self.batch_size, len(batch) // 2)
        return done

    def _scan(
        self, items: list[_Read], masking: Masking | None = None
    ) -> list[Scanned | GpupickError]:
        """Take images of one shape from their working pixels to their peaks, with one wait."""
        start, backend, model = time.perf_counter(), self.backend, self.model
        pixels, covered = zip(*((item.pixels, item.covered) for item in items), strict=True)
        is_bright = model.contrast == "bright"
        used = masking or self._masking
        batch = used.start(backend, pixels, model.detector.diameter_px, is_bright, covered)
        queued = model.start_scan(backend, batch.prepared, self._stride)
        cells, *scanned = backend.download(batch.prepared.cells, *queued)
        masks = batch.each(batch.prepared.channels, cells)
        images = [
            WorkingImage(i.source, i.diameter_px, m) for i, m in zip(items, masks, strict=True)
        ]
        found = model.find_peaks(backend, images, self._stride, *scanned)
        seconds = (time.perf_counter() - start) / len(items)

        def finished(item: _Read, masked: Masked, own: Found) -> Scanned | GpupickError:
            if not masked.is_finite:
                return not_finite(item.source)
            if item.unmasked is not None and (wrong := masked.kinds_in(item.unmasked)):
                # These kinds of mask may have blanked the area, so prepare it again without them.
                rest = masked.mask & ~item.unmasked
                rest |= item.covered if item.covered is not None else False
                kinds = tuple(kind for kind in used.kinds if kind not in wrong)
                again = replace(item, covered=rest, unmasked=None)
                return self._scan([again], replace(used, kinds=kinds))[0]
            if self._excluder and item.for_exclusion:
                own = own._replace(peaks=self._excluder._remove_own(own.peaks, item.for_exclusion))
            return Scanned(item.source, item.diameter_px, *own, item.seconds + seconds, masked.mask)

        return list(map(finished, items, masks, found))

    def _remove_own(self, peaks: Picks, item: _Read) -> Picks:
        """Drop another model's peaks that lie on what this one picks."""
        (own,) = self._scan([item])
        assert isinstance(own, Scanned)
        accepted = own.peaks[own.peaks.score >= self.selection.threshold]
        return clear_of(peaks, accepted, _EXCLUDED_DIAMETERS * item.diameter_px)


def _loaded(model: Model | str | Path) -> Model:
    if not isinstance(model, Model | str | os.PathLike):
        raise UsageError(f"expected a Model or its path, but found a {type(model).__name__}")
    return model if isinstance(model, Model) else Model.load(model)


def _length(name: str, angstrom: float | None, px: float | None) -> Length | None:
    given = [value for value in (angstrom, px) if value is not None]
    if len(given) > 1 or not all(0 <= value < math.inf for value in given):
        raise UsageError(f"give one of {name}_angstrom and {name}_px, as a number from 0")
    return Length(angstrom, px) if given else None


def _names_several(item: Any) -> bool:
    if not isinstance(item, str | os.PathLike):
        return False
    path = Path(item)
    is_glob = GLOB_CHARACTER.search(str(path)) and not path.exists()
    return bool(is_glob) or path.suffix.lower() in (".star", ".cs") or path.is_dir()


def _unless_failed(step: Callable[..., Any], item: Any, *arguments: Any) -> Any:
    """Return a step's result, or the error that it or an earlier step had with this micrograph."""
    try:
        return item if isinstance(item, GpupickError) else step(item, *arguments)
    except (InputError, UsageError) as error:
        return error
