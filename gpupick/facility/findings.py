"""What a report shows of an output folder: counts, outliers, scores and a sample of the picks."""

import functools
import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.workers import Workers
from gpupick.drawing import Circles, overlay_bytes
from gpupick.drawing.tiles import cut_tiles
from gpupick.errors import InputError, as_options
from gpupick.facility.input_lists import acquisitions_of
from gpupick.facility.outputs import selection_of
from gpupick.facility.own_model import MODEL
from gpupick.facility.sampling import evenly_spaced
from gpupick.facility.settings import Settings
from gpupick.filaments.segments import segments_of
from gpupick.formats import ImageFile, Micrograph, Picks, open_image, read_labels
from gpupick.formats.coordinates.listed import listed_under
from gpupick.formats.filaments import are_filaments, lines_of, track_px
from gpupick.formats.store import Store
from gpupick.formats.store.entries import Entry, content_digest, stamp_of
from gpupick.formats.verdict import Verdict
from gpupick.particles.model import Model

SCORE_EDGES = np.linspace(0, 1, 101)
NEIGHBOURS = 51  # counts drift from one grid square to the next
OUTLIER_SD = 4.0
SD_PER_MEDIAN_DEVIATION = 1.4826
N_SAMPLED, TILES_PER_MICROGRAPH, REJECTS_PER_MICROGRAPH = 12, 150, 4
CLASSIFIED_MICROGRAPHS = (24, 200)  # minimum and maximum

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
    defocus_um: float | None = None


class Findings:
    """`with_picks` holds entries in time order, and `picked` those of them in autopick.star.

    `count`, `usual`, `is_bad` and `is_outlier` have one value for each entry of `picked`.
    """

    def __init__(self, path: Path) -> None:
        self._store = store = Store(path)
        if not (entries := store.entries()):
            raise store.without_results()
        self.failed = [entry for entry in entries if entry.error]
        self.with_picks = sorted((e for e in entries if e.is_listed), key=lambda e: e.modified_s)
        in_list = {row.listed_name for row in listed_under(path) or ()}
        self.picked = [_recounted(store, e) for e in self.with_picks if e.listed_name in in_list]
        self.count = np.array([entry.n_picks for entry in self.picked], np.int64)
        self.is_bad = np.array([e.scan.verdict != Verdict.GOOD for e in self.picked], bool)
        self.usual, is_outlier = outliers(self.count, self.is_bad | (self.count == 0))
        self.is_outlier = is_outlier & ~self.is_bad
        self._lost: set[str] = set()

    def score_counts(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return how many peaks, and how many picks, fall in each bin of SCORE_EDGES."""
        counts = np.zeros((2, len(SCORE_EDGES) - 1), np.int64)
        for entry in self.picked:
            both = (
                self._store.records.read_with_peaks(entry.name)[1],
                listed_picks(self._store, entry),
            )
            for total, found in zip(counts, both, strict=True):
                bins = np.clip(found.score * len(total), 0, len(total) - 1).astype(int)
                total += np.bincount(bins, minlength=len(total))
        return counts[0], counts[1]

    def filament_lengths_px(self) -> list[float] | None:
        """Return the length that each filament's segments span; None if the picks are particles."""
        if not (self.picked and self._store.read_state().traces_filaments):
            return None
        each = (listed_picks(self._store, entry) for entry in self.picked)
        return [float(track_px(line)[-1]) for picks in each for line in lines_of(picks)]

    def scales(self) -> list[str]:
        return sorted({entry.scan.scale_text for entry in evenly_spaced(self.picked, N_SAMPLED)})

    @functools.cached_property
    def defocus_um(self) -> dict[str, float]:
        """The defocus of each micrograph that has one, by listed name."""
        each = acquisitions_of(self._store, self.with_picks).items()
        return {name: um for name, one in each if (um := one.defocus_um) is not None}

    def flagged(self) -> dict[str, list[tuple[Entry, str]]]:
        """Return (entry, reason) for the suspect micrographs, by kind. Each appears once."""
        kinds: dict[str, list[tuple[Entry, str]]] = defaultdict(list)
        for entry in self.with_picks:
            if entry.remark:
                is_good = entry.scan.verdict == Verdict.GOOD
                kinds["doubtful" if is_good else entry.scan.verdict].append((entry, entry.remark))
        for i in np.flatnonzero(self.is_outlier):
            if not (entry := self.picked[i]).remark:
                kind = "few picks" if self.count[i] < self.usual[i] else "many picks"
                kinds[kind].append((entry, f"its neighbours in time have {self.usual[i]:.0f}"))
        return dict(kinds)

    def typical_and_fewest(self, count: int) -> tuple[list[Entry], list[Entry]]:
        """Return unflagged micrographs nearest the usual count, and those with the fewest picks."""
        each = zip(self.picked, self.is_outlier, strict=True)
        unflagged = [entry for entry, is_outlier in each if not (entry.remark or is_outlier)]
        unflagged.sort(key=lambda entry: entry.n_picks)
        n_fewest = min(count, len(unflagged) // 2)
        median = unflagged[len(unflagged) // 2].n_picks if unflagged else 0
        typical = sorted(unflagged[n_fewest:], key=lambda entry: abs(entry.n_picks - median))
        return typical[:count], unflagged[:n_fewest]

    def doubts(self) -> list[str]:
        """Return the warnings from training the folder's model."""
        path = Settings.kept_in(self._store).model or self._store.path / MODEL
        try:
            return list(map(as_options, Model.load(path).doubts))
        except InputError:
            return []

    def most_masked(self, count: int) -> list[Entry]:
        masked = [entry for entry in self.picked if entry.scan.masked_share and not entry.remark]
        return sorted(masked, key=lambda entry: -(entry.scan.masked_share or 0))[:count]

    def overlays(self, entries: Sequence[Entry]) -> list[tuple[Entry, bytes]]:
        def drawn(entry: Entry, image: ImageFile) -> tuple[Entry, bytes]:
            record = self._store.records.read(entry.name)
            return entry, overlay_bytes(
                image,
                [Circles.of(listed_picks(self._store, entry))],
                entry.scan.diameter_px,
                mask=record.entry.scan.mask if record else None,
                max_side_px=1000,
                file_format="jpeg",
            )

        return Workers().map(lambda pair: drawn(*pair), self._with_images(entries))

    def tiles(self) -> tuple[Tiles, Tiles]:
        """Return a sample of the picks, and the best of the peaks below the threshold."""
        sample = evenly_spaced(
            [entry for entry in self.picked if entry.n_picks] or self.picked, N_SAMPLED
        )
        each = Workers().map(lambda pair: self._scored_tiles(*pair), self._with_images(sample))
        kept, rejected = ([tile for own in each for tile in own[side]] for side in (0, 1))
        return _by_score(kept), _by_score(rejected)

    def _scored_tiles(self, entry: Entry, image: ImageFile) -> tuple[list[Any], list[Any]]:
        picks = listed_picks(self._store, entry)
        picks = picks[np.array(evenly_spaced(range(len(picks)), TILES_PER_MICROGRAPH), int)]
        _, peaks = self._store.records.read_with_peaks(entry.name)
        below = peaks[peaks.score < (entry.threshold or 0)][:REJECTS_PER_MICROGRAPH]
        xy, angle_deg = np.r_[picks.xy, below.xy], np.r_[picks.angle_deg, below.angle_deg]
        pixels = cut_tiles(image, xy, angle_deg, entry.scan.diameter_px)
        scored = list(zip(np.r_[picks.score, below.score], pixels, strict=True))
        return scored[: len(picks)], scored[len(picks) :]

    def picked_images(self, n_picks: int) -> list[PickedImage]:
        """Return micrographs spread over the folder that hold about `n_picks` in total."""
        return [
            PickedImage(
                replace(
                    self._store.micrograph(entry),
                    pixel_size_angstrom=entry.scan.pixel_size_angstrom,
                ),
                listed_picks(self._store, entry),
                entry.scan.diameter_px,
                self.defocus_um.get(entry.listed_name),
            )
            for entry, _ in self._with_images(
                spread_over(self.picked, self.count.tolist(), n_picks)
            )
        ]

    def _with_images(self, entries: Sequence[Entry]) -> Iterator[tuple[Entry, ImageFile]]:
        for entry in entries:
            path = self._store.micrograph(entry).path
            is_untouched = (stamp_of(path) or ())[:2] == entry.stamp[:2]
            if entry.scan.diameter_px and (
                is_untouched or (entry.content and content_digest(path) == entry.content)
            ):
                yield entry, open_image(path)
            elif entry.name not in self._lost:
                self._lost.add(entry.name)
                _log.warning("%s: was moved or changed since it was picked", entry.location)


def listed_picks(store: Store, entry: Entry) -> Picks:
    """Return a coordinate file's picks: from the stored peaks, unless the file was edited."""
    record, peaks = store.records.read_with_peaks(entry.name)
    if record and record.scan_key and not store.is_edited(record):
        return selection_of(record).apply(peaks, entry.scan.shape_yx, entry.scan.diameter_px)
    if not (file := store.coordinate_file(entry)).exists():
        return Picks.at([])
    picks = Picks.joined(list(read_labels(file, [store.micrograph(entry)]).picks.values()))
    if not are_filaments(picks):
        return picks
    return segments_of(picks, str(file), entry.scan.diameter_px, entry.scan.pixel_size_angstrom)


def _recounted(store: Store, entry: Entry) -> Entry:
    record = store.records.read(entry.name)
    if record and record.entry.n_picks == entry.n_picks and not store.is_edited(record):
        return entry
    return entry._replace(n_picks=len(listed_picks(store, entry)))


def outliers(
    count: NDArray[np.int64], is_empty: NDArray[np.bool_]
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Return the running median of (n,) counts, and which counts are outliers.

    Empty micrographs are left out of the median, as they may be most of a set.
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
    # Counts vary by at least their Poisson noise.
    sd = np.maximum(SD_PER_MEDIAN_DEVIATION * np.median(deviation[full]), np.sqrt(usual + 1))
    return usual, (deviation > OUTLIER_SD * sd) | ((count == 0) & (usual >= 5))


def spread_over(micrographs: Sequence[Item], counts: Sequence[int], n_picks: int) -> list[Item]:
    """Return enough micrographs for variety, and more if needed to reach `n_picks`."""
    full = [micrograph for micrograph, count in zip(micrographs, counts, strict=True) if count]
    needed = math.ceil(n_picks * len(full) / max(sum(counts), 1))
    return evenly_spaced(full, int(np.clip(needed, *CLASSIFIED_MICROGRAPHS)))


def _by_score(pairs: list[tuple[float, NDArray[np.float32]]]) -> Tiles:
    pairs.sort(key=lambda pair: -pair[0])
    return Tiles(np.array([tile for _, tile in pairs]), np.array([score for score, _ in pairs]))
