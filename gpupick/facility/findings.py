"""What a report shows of an output folder: counts, outliers, scores and a sample of the picks."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpupick.drawing import Circles, overlay_bytes
from gpupick.drawing.tiles import cut_tiles
from gpupick.errors import InputError
from gpupick.facility.records import Record, Records, stamp_of
from gpupick.facility.summary import Row, read_rows
from gpupick.formats import Picks, open_image
from gpupick.formats.output import OutputFolder
from gpupick.particles.selection import Selection

SCORE_EDGES = np.linspace(0, 1, 101)
NEIGHBOURS = 51  # counts drift from one grid square to the next
OUTLIER_SD = 4.0
SD_PER_MEDIAN_DEVIATION = 1.4826
N_SAMPLED, TILES_PER_MICROGRAPH, REJECTS_PER_MICROGRAPH = 12, 150, 4

Item = TypeVar("Item")
_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Tiles:
    """Pictures of sampled peaks, by falling score."""

    pixels: NDArray[np.float32]
    score: NDArray[np.float64]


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
        self.usual, self.is_outlier = outliers(self.count)

    def score_counts(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return how many peaks, and how many picks, lie between each two SCORE_EDGES."""
        counts = np.zeros((2, len(SCORE_EDGES) - 1), np.int64)
        for row in self.picked:
            record, peaks = self._records.read_with_peaks(row.name)
            for total, found in zip(counts, (peaks, _picks(record, peaks)), strict=True):
                bins = np.minimum(found.score * len(total), len(total) - 1).astype(int)
                total += np.bincount(bins, minlength=len(total))
        return counts[0], counts[1]

    def scales(self) -> list[str]:
        records = (self._records.read(row.name) for row in evenly(self.picked, N_SAMPLED))
        return sorted({record.scan.scale_text for record in records if record})

    def typical_and_worst(self, count: int) -> tuple[list[Row], list[Row]]:
        """Return micrographs nearest the median count; then outliers and those with the fewest."""
        by_fault = np.lexsort((self.count, ~self.is_outlier))
        worst = by_fault[: min(count, len(by_fault) // 2)]
        by_distance = np.argsort(abs(self.count - np.median(self.count)), kind="stable")
        typical = by_distance[~np.isin(by_distance, worst)][:count]
        return [self.picked[i] for i in typical], [self.picked[i] for i in worst]

    def most_masked(self, count: int) -> list[Row]:
        masked = [row for row in self.picked if row.masked_share]
        return sorted(masked, key=lambda row: -(row.masked_share or 0))[:count]

    def overlays(self, rows: Sequence[Row]) -> Iterator[tuple[Row, bytes]]:
        for row, record, peaks, image in self._with_images(rows):
            picks, size_px = _picks(record, peaks), record.scan.diameter_px
            groups = [Circles("picks", picks.xy, angle_deg=picks.angle_deg)]
            jpeg = overlay_bytes(
                image, groups, size_px, mask=record.scan.mask, max_side_px=1000, file_format="jpeg"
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
            pixels = cut_tiles(image, xy, angle_deg, record.scan.diameter_px)
            kept += zip(picks.score, pixels[: len(picks)], strict=True)
            rejected += zip(below.score, pixels[len(picks) :], strict=True)
        return _by_score(kept), _by_score(rejected)

    def _with_images(
        self, rows: Sequence[Row]
    ) -> Iterator[tuple[Row, Record, Picks, NDArray[Any]]]:
        for row in rows:
            record, peaks = self._records.read_with_peaks(row.name)
            stamp = stamp_of(row.location)
            try:
                if record is None or stamp is None or stamp[:2] != record.stamp[:2]:
                    raise InputError(f"{row.location}: was moved or changed since it was picked")
                image = open_image(row.location).read()
            except InputError as error:
                _log.warning("no picture of %s", error)
                continue
            yield row, record, peaks, image


def outliers(count: NDArray[np.int64]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Return the running median of (n,) counts, and which lie far from it."""
    from scipy.ndimage import median_filter

    if not len(count):
        return np.empty(0), np.empty(0, bool)
    if len(count) < NEIGHBOURS:
        usual = np.full(len(count), np.median(count))
    else:
        usual = median_filter(count.astype(np.float64), NEIGHBOURS, mode="mirror")
    deviation = abs(count - usual)
    # Counts vary at least as much as chance makes them.
    sd = np.maximum(SD_PER_MEDIAN_DEVIATION * np.median(deviation), np.sqrt(usual + 1))
    return usual, (deviation > OUTLIER_SD * sd) | ((count == 0) & (usual >= 5))


def evenly(items: Sequence[Item], count: int) -> list[Item]:
    places = np.linspace(0, len(items) - 1, min(count, len(items)))
    return [items[round(place)] for place in places]


def _picks(record: Record | None, peaks: Picks) -> Picks:
    if record is None:
        return peaks
    selection = Selection(record.threshold, record.border_diameters, record.min_distance_diameters)
    return selection.apply(peaks, record.scan.shape_yx, record.scan.diameter_px)


def _by_score(pairs: list[tuple[float, NDArray[np.float32]]]) -> Tiles:
    pairs.sort(key=lambda pair: -pair[0])
    return Tiles(np.array([tile for _, tile in pairs]), np.array([score for score, _ in pairs]))
