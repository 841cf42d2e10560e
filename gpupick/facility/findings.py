"""What a report shows of an output folder: counts, outliers, scores and a sample of the picks."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpupick.drawing import Circles, overlay_bytes
from gpupick.drawing.tiles import cut_tiles
from gpupick.errors import InputError
from gpupick.facility.records import Record, Records, content_digest, stamp_of
from gpupick.facility.summary import Row, read_rows
from gpupick.formats import ImageFile, Micrograph, Picks, open_image
from gpupick.formats.filaments import lines_of, track_px
from gpupick.formats.output import OutputFolder

SCORE_EDGES = np.linspace(0, 1, 101)
NEIGHBOURS = 51  # counts drift from one grid square to the next
OUTLIER_SD = 4.0
SD_PER_MEDIAN_DEVIATION = 1.4826
N_SAMPLED, TILES_PER_MICROGRAPH, REJECTS_PER_MICROGRAPH = 12, 150, 4
CLASSIFIED_MICROGRAPHS = (24, 200)  # the least and the most

Item = TypeVar("Item")
_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Tiles:
    """Pictures of sampled peaks, by falling score."""

    pixels: NDArray[np.float32]
    score: NDArray[np.float64]


class PickedImage(NamedTuple):
    micrograph: Micrograph
    picks: Picks
    diameter_px: float


class Findings:
    """`picked` is in order of time; `count`, `usual` and `is_outlier` follow it."""

    def __init__(self, path: Path) -> None:
        folder = OutputFolder(path)
        rows, self._records = [row for row in read_rows(folder) if row.is_shown], Records(folder)
        if not rows:
            raise InputError(f"{path}: holds no results; give the --out folder of pick or watch")
        self.failed = [row for row in rows if row.error]
        self.picked = sorted((r for r in rows if not r.error), key=lambda r: r.modified_s or 0)
        self.count = np.array([row.n_picks for row in self.picked], np.int64)
        is_empty = [not row.n_picks or row.remark.startswith("judged empty") for row in self.picked]
        self.usual, self.is_outlier = outliers(self.count, np.array(is_empty, bool))
        self._lost: set[str] = set()

    def score_counts(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return how many peaks, and how many picks, lie between each two SCORE_EDGES."""
        counts = np.zeros((2, len(SCORE_EDGES) - 1), np.int64)
        for row in self.picked:
            record, peaks = self._records.read_with_peaks(row.name)
            for total, found in zip(counts, (peaks, _picks(record, peaks)), strict=True):
                bins = np.minimum(found.score * len(total), len(total) - 1).astype(int)
                total += np.bincount(bins, minlength=len(total))
        return counts[0], counts[1]

    def filament_lengths_px(self) -> list[float] | None:
        """Return how far the segments of each filament reach; None if the picks are particles."""
        lengths = []
        for row in self.picked:
            record, peaks = self._records.read_with_peaks(row.name)
            if record and not record.segmenting:
                return None
            lengths += [float(track_px(line)[-1]) for line in lines_of(_picks(record, peaks))]
        return lengths if self.picked else None

    def scales(self) -> list[str]:
        records = (self._records.read(row.name) for row in evenly(self.picked, N_SAMPLED))
        return sorted({record.scan.scale_text for record in records if record})

    def typical_and_worst(self, count: int) -> tuple[list[Row], list[Row]]:
        """Return micrographs nearest the usual count, and those that fall furthest short of it."""
        shortfall = self.usual - self.count
        worst = np.lexsort((self.count, ~(self.is_outlier & (shortfall > 0))))
        worst = worst[: min(count, len(worst) // 2)]
        by_distance = np.argsort(abs(self.count - np.median(self.usual)), kind="stable")
        typical = by_distance[~np.isin(by_distance, worst) & ~self.is_outlier[by_distance]]
        return [self.picked[i] for i in typical[:count]], [self.picked[i] for i in worst]

    def most_crowded(self, count: int) -> list[Row]:
        """Return the outliers with the most picks over the usual."""
        by_excess = np.argsort(self.usual - self.count, kind="stable")
        is_high = self.is_outlier & (self.count > self.usual)
        return [self.picked[i] for i in by_excess[is_high[by_excess]][:count]]

    def most_masked(self, count: int) -> list[Row]:
        masked = [row for row in self.picked if row.masked_share]
        return sorted(masked, key=lambda row: -(row.masked_share or 0))[:count]

    def overlays(self, rows: Sequence[Row]) -> Iterator[tuple[Row, bytes]]:
        for row, record, peaks, image in self._with_images(rows):
            picks, size_px = _picks(record, peaks), record.scan.diameter_px
            groups = [Circles.of(picks)]
            jpeg = overlay_bytes(
                image.read(),
                groups,
                size_px,
                mask=record.scan.mask,
                max_side_px=1000,
                file_format="jpeg",
            )
            yield row, jpeg

    def tiles(self) -> tuple[Tiles, Tiles]:
        """Return a sample of the picks, and the best of the peaks below the threshold."""
        kept: list[tuple[float, NDArray[np.float32]]] = []
        rejected = kept.copy()
        sample = evenly([row for row in self.picked if row.n_picks] or self.picked, N_SAMPLED)
        for _, record, peaks, image in self._with_images(sample):
            picks = _picks(record, peaks)
            picks = picks[np.array(evenly(range(len(picks)), TILES_PER_MICROGRAPH), int)]
            below = peaks[peaks.score < record.threshold][:REJECTS_PER_MICROGRAPH]
            xy, angle_deg = np.r_[picks.xy, below.xy], np.r_[picks.angle_deg, below.angle_deg]
            pixels = cut_tiles(image.read(), xy, angle_deg, record.scan.diameter_px)
            kept += zip(picks.score, pixels[: len(picks)], strict=True)
            rejected += zip(below.score, pixels[len(picks) :], strict=True)
        return _by_score(kept), _by_score(rejected)

    def picked_images(self, n_picks: int) -> list[PickedImage]:
        """Return micrographs from all over the folder that hold about so many picks."""
        rows = spread_over(self.picked, self.count.tolist(), n_picks)
        return [
            PickedImage(
                Micrograph(image.path, row.listed_name, row.name, record.scan.pixel_size_angstrom),
                _picks(record, peaks),
                record.scan.diameter_px,
            )
            for row, record, peaks, image in self._with_images(rows)
        ]

    def _with_images(self, rows: Sequence[Row]) -> Iterator[tuple[Row, Record, Picks, ImageFile]]:
        for row in rows:
            record, peaks = self._records.read_with_peaks(row.name)
            if record and (path := _whereabouts(row, record)):
                yield row, record, peaks, open_image(path)
            elif row.name not in self._lost:
                self._lost.add(row.name)
                _log.warning("%s: was moved or changed since it was picked", row.location)


def _whereabouts(row: Row, record: Record) -> str | None:
    """Return where a micrograph is as it was picked. Its project may have been moved or copied."""
    for path in (row.location, row.listed_name):
        is_untouched = (stamp_of(path) or ())[:2] == record.stamp[:2]
        if is_untouched or (row.content and content_digest(path) == row.content):
            return path
    return None


def outliers(
    count: NDArray[np.int64], is_empty: NDArray[np.bool_]
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Return the running median of (n,) counts, and which lie far from it.

    Empty micrographs have no say in what is usual, as they may be most of a set.
    """
    from scipy.ndimage import median_filter

    full = np.flatnonzero(~is_empty | is_empty.all())
    if not len(full):
        return np.empty(0), np.empty(0, bool)
    if len(full) < NEIGHBOURS:
        usual = np.full(len(count), np.median(count[full]))
    else:
        running = median_filter(count[full].astype(np.float64), NEIGHBOURS, mode="mirror")
        usual = np.interp(np.arange(len(count)), full, running)
    deviation = abs(count - usual)
    # Counts vary at least as much as chance makes them.
    sd = np.maximum(SD_PER_MEDIAN_DEVIATION * np.median(deviation[full]), np.sqrt(usual + 1))
    return usual, (deviation > OUTLIER_SD * sd) | ((count == 0) & (usual >= 5))


def spread_over(micrographs: Sequence[Item], counts: Sequence[int], n_picks: int) -> list[Item]:
    """Return enough micrographs for variety, and more while they hold under `n_picks`."""
    full = [micrograph for micrograph, count in zip(micrographs, counts, strict=True) if count]
    needed = math.ceil(n_picks * len(full) / max(sum(counts), 1))
    return evenly(full, int(np.clip(needed, *CLASSIFIED_MICROGRAPHS)))


def evenly(items: Sequence[Item], count: int) -> list[Item]:
    places = np.linspace(0, len(items) - 1, min(count, len(items)))
    return [items[round(place)] for place in places]


def _picks(record: Record | None, peaks: Picks) -> Picks:
    if record is None:
        return peaks
    return record.selection.apply(peaks, record.scan.shape_yx, record.scan.diameter_px)


def _by_score(pairs: list[tuple[float, NDArray[np.float32]]]) -> Tiles:
    pairs.sort(key=lambda pair: -pair[0])
    return Tiles(np.array([tile for _, tile in pairs]), np.array([score for score, _ in pairs]))
