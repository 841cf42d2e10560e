"""What every backend does, and the cascade that they all read.

Backends sum integers only, so all of them give the same answers, bit for bit.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import ONE_PIXEL, Frames
from gpupick.backends.network import Network
from gpupick.backends.preparation import Preparation, Prepared
from gpupick.backends.workers import Workers

# A feature is a weighted sum of up to three boxes, each a row of these columns.
# Unused boxes come last and have weight 0.
CHANNEL, LEFT, TOP, WIDTH, HEIGHT, WEIGHT = range(6)
MAX_BOXES = 3
MAX_DEPTH = 5  # a level's histograms then fit a GPU block's shared memory
MAX_BINS = 256

SCORE_ONE = 1 << 14  # scores are fixed point, so the order of addition cannot change a pick
SCORE_LIMIT = 1 << 25  # no score reaches this, which leaves room for the orientation in a hit
VALUE_LIMIT = 1 << 29  # no feature value reaches this
ORIENTATION_BITS = 6

CENTROID_REACH_PX = 2
CENTROID_DROP = 2 * SCORE_ONE  # neighbours this far below a peak get no weight in its centroid

# Columns of the table of peaks. The centre is (X + MOMENT_X / MASS, Y + MOMENT_Y / MASS).
IMAGE, Y, X, HIT, MASS, MOMENT_X, MOMENT_Y = range(7)
PEAK_COLUMNS = 7

# Columns of the table of candidates, after IMAGE. WINDOW counts along the rows of a frame's grid.
# The centre is in the image's pixels, in the frames' fixed point.
ORIENTATION, WINDOW, SCORE, CENTRE_X, CENTRE_Y = range(1, 6)
CANDIDATE_COLUMNS = 6
SUBPIXEL_BITS = 6  # a candidate is centred to 1/64 of a pixel

POOLING_SHIFT = 12  # pooling rounds centres to 1/16 of a pixel
POOLING_MARGIN = 32  # in 1/16 pixel; added so that every centre is positive
ODDS_BITS, KERNEL_SHIFT = 12, 7  # fraction bits of odds; low bits dropped from kernel weights

# The matched filter's responses that `match_excess` counts.
MATCH_STRIDE_PX = 3  # the response changes little over so few pixels
MATCH_BLOCK = 12  # windows along each side; blocks this large vary independently
STRONG_MEDIANS = 3  # two standard deviations of noise
MOSTLY_MASKED = 1 << 14

# Boosting reads probabilities from a table, because `exp` differs between processors.
LOGISTIC_SHIFT, LOGISTIC_STEPS = 8, 2048
_STEPS = np.arange(LOGISTIC_STEPS) - LOGISTIC_STEPS // 2 + 0.5
LOGISTIC = (1 / (1 + np.exp(-_STEPS * (1 << LOGISTIC_SHIFT) / SCORE_ONE))).astype(np.float32)
NEWTON_ONE, NEWTON_LIMIT = 256, 16  # a Newton step's fixed-point unit, and its limit in log odds

# An array in the backend's own memory. It may not be ready until `download` returns it, and it
# belongs to the thread that made it. Any method that takes one also takes a NumPy array.
BackendArray = Any
Strides = tuple[int, int, int]  # of a table: from one channel, row and column to the next


@dataclass(frozen=True, eq=False)
class Trees:
    """Oblivious decision trees: all nodes in a level apply the same test.

    `feature` is (n, depth) and `bounds` (n, depth, 2). A test passes when its feature's value
    lies within its bounds, ends included. The results are the bits of an index into `leaves`,
    which is (n, 2**depth). The first test gives the highest bit.
    """

    feature: NDArray[np.int32]
    bounds: NDArray[np.int32]
    leaves: NDArray[np.int32]

    def __len__(self) -> int:
        return len(self.leaves)

    def __getitem__(self, rows: slice) -> "Trees":
        return Trees(self.feature[rows], self.bounds[rows], self.leaves[rows])


@dataclass(frozen=True, eq=False)
class Stages:
    """Stage i adds the trees up to `end[i]`, then rejects scores below `floor[i]`.

    It starts from 0 where `restart[i]` is 1, and from the score so far where it is 0.
    """

    end: NDArray[np.int32]
    floor: NDArray[np.int32]
    restart: NDArray[np.int32]


@dataclass(frozen=True, eq=False)
class Template:
    """The score that a window starts from: `bias` plus (n, 6) weighted boxes, up to `ceiling`."""

    boxes: NDArray[np.int32]
    bias: int
    ceiling: int


NO_TEMPLATE = Template(np.empty((0, 6), np.int32), 0, 0)


@dataclass(frozen=True, eq=False)
class Cascade:
    """Stages of trees over features; `boxes` is (n_features, 3, 6), within a square window.

    A first stage of no trees rejects on the template alone.
    """

    window_px: int
    boxes: NDArray[np.int32]
    trees: Trees
    stages: Stages
    template: Template = NO_TEMPLATE


@dataclass(frozen=True, eq=False)
class FeatureBins:
    """`bins` is uint8 (n_features, n_copies, n_samples), holding (value - low) // step.

    A sample has one copy for each rotated or mirrored form of the feature.
    """

    bins: BackendArray
    low: NDArray[np.int32]
    step: NDArray[np.int32]
    n_bins: int


@dataclass(frozen=True, eq=False)
class Splits:
    """A tree's tests: (depth,) `feature` and (depth, 2) `bin_bounds`, ends included.

    `leaf` is (n_copies, n_samples): where each copy of each sample ends up.
    """

    feature: NDArray[np.int32]
    bin_bounds: NDArray[np.int32]
    leaf: NDArray[np.uint8]


@dataclass(frozen=True, eq=False)
class Boosting:
    """Trees to grow on the logistic loss.

    `weights` is (n_samples, 2): each sample's weight, and the positive part of that. The first
    column's sum, times the copies, is at most 2**30. `damping` is in the same unit. `start` is the
    samples' fixed-point log odds. `candidates` is (n_trees, depth, width): the features that each
    level may test. A leaf is clipped to `most_log_odds`, and then multiplied by its tree's rate.
    """

    weights: NDArray[np.float32]
    start: NDArray[np.int32]
    candidates: NDArray[np.int32]
    rates: NDArray[np.float64]
    damping: float
    most_log_odds: float


@dataclass(frozen=True, eq=False)
class Boosted:
    """A test passes for the bins up to its `cut`. `cut` and `feature` are (n_trees, depth).

    `history` is (n_trees, n_samples): the fixed-point log odds after each tree.
    """

    feature: NDArray[np.int32]
    cut: NDArray[np.int32]
    leaves: NDArray[np.int32]
    history: NDArray[np.int32]


class Pooling(NamedTuple):
    """The radii of `Backend.pooled`."""

    peak_px: float
    pool_px: float
    apart_px: float

    def passes(self) -> list[tuple[int, int]]:
        """Return each pass's suppression radius and pooling radius, in 1/16 pixel."""
        peak, pool, apart = (round(px * (ONE_PIXEL >> POOLING_SHIFT)) for px in self)
        return [(peak, pool), (apart, 0)]


class Backend(Protocol):
    """The computations that dominate training and picking. Threads may call it at once."""

    name: str
    batch_size: int  # the preferred number of images per scan
    workers: Workers

    def describe(self) -> str:
        """Name the hardware."""

    def upload(self, array: Any) -> BackendArray:
        """Return an array where this backend computes, ready for any thread to read."""

    def download(self, *arrays: BackendArray) -> list[NDArray[Any]]:
        """Wait once, and return this backend's arrays as NumPy arrays."""

    def shrink(self, image: Any, step_px: float, without_hot_pixels: bool = False) -> BackendArray:
        """Resample a NumPy or CuPy image to float32, by `area_taps` along y and then x.

        A NumPy image gives a NumPy array, since it costs less to bin than to upload.
        """

    def prepare(
        self,
        images: Sequence[BackendArray],
        preparation: Preparation,
        cells: NDArray[np.uint8] | None = None,
    ) -> Prepared:
        """Mask, flatten and quantise float32 (h, w) images of one shape.

        `cells` is (n, rows, columns): flags that are known beforehand.
        """

    def tables(self, images: BackendArray, frames: Frames) -> BackendArray:
        """Rotate (n, channels, h, w) images into each frame and integrate them.

        Returns uint32 (n, frames, channels, *frames.table_shape). Entry [y, x] is the sum,
        modulo 2**32, of the rotated image above and to the left of it.
        """

    def scan(self, tables: BackendArray, frames: Frames, cascade: Cascade) -> BackendArray:
        """Return uint32 (n, h, w): the best hit centred on each pixel, or 0 where none is."""

    def peaks(self, hits: BackendArray, radius_px: float) -> BackendArray:
        """Return the hits that are maxima within the radius, as int64 rows by image, y and x.

        Of equal hits the first in reading order wins.
        """

    def candidates(self, tables: BackendArray, frames: Frames, cascade: Cascade) -> BackendArray:
        """Run the stages only on candidates; return those that pass, by image, orientation, window.

        Candidates are the template's local maxima and the windows on the stride's lattice, except
        at a grid's edge. Maxima are found before the ceiling is applied. A maximum beats its eight
        neighbours in the grid, or ties with later ones; parabolic interpolation gives its centre.
        The trees read the tables without their low `table_shift_for` bits; the template reads all.
        """

    def pooled(
        self, candidates: BackendArray, shape: tuple[int, int, int], pooling: Pooling
    ) -> BackendArray:
        """Return the peaks among the candidates of (n, h, w) images, as rows in `ranked` order.

        A peak is the best candidate within `peak_px`. It takes the summed odds and the mean
        position of all within `pool_px`, weighted by Epanechnikov's kernel: one step of mean shift.
        A peak is then dropped if a better one lies within `apart_px`. `candidates` must be sorted
        by image, and centred at most two pixels outside it.
        """

    def match_excess(self, images: BackendArray, cascade: Cascade) -> BackendArray:
        """Count the template's strong matches per block, minus those of opposite contrast.

        `images` is uint8 (n, 1, h, w), and neutral grey where masked. Returns int16 (n, rows,
        columns), with `MOSTLY_MASKED` for a block in which half the responses or more are 0.
        """

    def windows(
        self, channels: BackendArray, placements: NDArray[np.int32], side_px: int
    ) -> BackendArray:
        """Cut uint8 (n, channels, side, side) windows from an image, rotated as in `tables`."""

    def feature_bins(
        self, windows: NDArray[np.uint8], boxes: NDArray[np.int32], n_bins: int
    ) -> FeatureBins:
        """Evaluate (n_features, n_copies, 3, 6) boxes on (n, channels, side, side) windows.

        Each feature's range over all copies and windows is cut into equal bins.
        """

    def boost(self, matrix: FeatureBins, boosting: Boosting) -> Boosted:
        """Grow each tree a level at a time, and give its leaves a Newton step and a line search.

        A level's winner has the greatest sum over leaves of gradient**2 / (curvature + damping);
        ties go to the earlier feature and the lower cut. There are at most 8 copies.
        """

    def best_interval(self, matrix: FeatureBins, weights: NDArray[np.int32]) -> Splits:
        """Find the feature whose quadratic discriminant misclassifies the least weight.

        `weights` is (n_samples, 2): each sample's weight as a positive, and as a negative.
        The discriminant gives one answer within the returned bounds and the other outside.
        """

    def infer(self, network: Network, inputs: BackendArray) -> list[BackendArray]:
        """Run a network on int16 (n, rows, columns, channels) activations; return its outputs.

        Grey levels, as uint8 with one channel, are first centred and multiplied by `GREY_GAIN`.
        """


def to_host(backend: Backend, array: BackendArray) -> NDArray[Any]:
    return backend.download(array)[0]


def by_image(table: NDArray[Any], n_images: int) -> list[NDArray[Any]]:
    """Split a table whose rows are sorted by image."""
    if n_images == 1:
        return [table]
    return np.split(table, np.searchsorted(table[:, IMAGE], np.arange(1, n_images)))


def tie_break(table: NDArray[np.int32]) -> NDArray[np.int32]:
    """Return a number for each candidate, unique among its neighbours. The lower wins a tie."""
    return table[:, WINDOW] << ORIENTATION_BITS | table[:, ORIENTATION]


def ranked(table: NDArray[np.int32]) -> NDArray[np.int32]:
    """Sort a table of candidates by image, and then from the best to the worst."""
    order = (tie_break(table) - (table[:, SCORE].astype(np.int64) << 32)).argsort()
    return table.take(order[table[order, IMAGE].astype(np.int16).argsort(kind="stable")], axis=0)


def match_grid(shape_yx: tuple[int, ...], window_px: int) -> tuple[int, int]:
    """Return the rows and columns of windows that `match_excess` looks at."""
    rows, columns = (max((side - window_px) // MATCH_STRIDE_PX + 1, 0) for side in shape_yx)
    return rows, columns


def hit_score(hits: NDArray[Any]) -> NDArray[np.int32]:
    """Return the fixed-point scores of hits; -SCORE_LIMIT where there is no hit."""
    return (hits >> ORIENTATION_BITS).astype(np.int32) - SCORE_LIMIT


def hit_orientation(hits: NDArray[Any]) -> NDArray[np.int32]:
    """Return the orientation numbers of hits. They are stored inverted, so the lower wins a tie."""
    return (~hits & ((1 << ORIENTATION_BITS) - 1)).astype(np.int32)


def feature_spans(boxes: NDArray[np.int32]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return bounds on each (n, 3, 6) feature's total negative and total positive pixel weight."""
    start, size, weight = boxes[..., LEFT:WIDTH], boxes[..., WIDTH:WEIGHT], boxes[..., WEIGHT]
    area, end = size.prod(axis=2), start + size
    overlap = (end[:, :2].min(axis=1) - start[:, :2].max(axis=1)).clip(0).prod(axis=1)
    overlap *= boxes[:, 0, CHANNEL] == boxes[:, 1, CHANNEL]
    area[:, :2] -= overlap[:, None]
    parts = np.c_[area * weight, overlap * weight[:, :2].sum(axis=1)]
    return parts.clip(max=0).sum(axis=1), parts.clip(min=0).sum(axis=1)


def shifted_range(boxes: NDArray[np.int32], table_shift: int) -> tuple[Any, Any]:
    """Return bounds on features' values, with `table_shift` low bits dropped from the tables."""
    negative, positive = feature_spans(boxes)
    rounding = 2 * abs(boxes[..., WEIGHT]).sum(axis=1) + 1
    return (255 * negative >> table_shift) - rounding, (255 * positive >> table_shift) + rounding


@functools.lru_cache(maxsize=16)
def table_shift_for(cascade: Cascade) -> int:
    """Return how many low bits a table must lose for any feature's values to fit 16 bits.

    A vector then holds twice as many windows. Rounding the table affects only a box's four corners.
    Rounding the pixels instead would lower F1 by 0.01 on faint particles.
    """
    ranges = (shifted_range(cascade.boxes, shift) for shift in range(32))
    return next(shift for shift, (low, high) in enumerate(ranges) if (high - low < 0xFFFF).all())


def quarter_rotated(boxes: NDArray[np.int32], window_px: int, turns: int) -> NDArray[np.int32]:
    """Return boxes rotated about the window's centre, from +column towards +row."""
    for _ in range(turns):
        before, boxes = boxes, boxes.copy()
        boxes[..., LEFT] = window_px - before[..., TOP] - before[..., HEIGHT]
        boxes[..., TOP] = before[..., LEFT]
        boxes[..., WIDTH], boxes[..., HEIGHT] = before[..., HEIGHT], before[..., WIDTH]
    return boxes


def box_offsets(boxes: NDArray[np.int32], strides: Strides) -> NDArray[np.int32]:
    """Return (..., 4): each box's first corner in a flat table, its width, height and weight."""
    channel, row, column = strides
    corner = boxes[..., CHANNEL] * channel + boxes[..., TOP] * row + boxes[..., LEFT] * column
    columns = [corner, boxes[..., WIDTH] * column, boxes[..., HEIGHT] * row, boxes[..., WEIGHT]]
    return np.stack(columns, axis=-1)


def packed_tests(cascade: Cascade, quarters: int, strides: Strides) -> NDArray[np.int32]:
    """Return (quarters, n_trees, depth, 4, 4): per test, (low, span, 0, 0) and its box offsets."""
    trees = cascade.trees
    tests = np.zeros((quarters, *trees.feature.shape, 1 + MAX_BOXES, 4), np.int32)
    tests[..., 0, 0] = trees.bounds[..., 0]
    tests[..., 0, 1] = trees.bounds[..., 1] - trees.bounds[..., 0]
    for turns in range(quarters):
        boxes = quarter_rotated(cascade.boxes, cascade.window_px, turns)
        tests[turns, ..., 1:, :] = box_offsets(boxes, strides)[trees.feature]
    return tests


def packed_template(cascade: Cascade, quarters: int, strides: Strides) -> NDArray[np.int32]:
    """Return (quarters, 1 + n_boxes, 4): (bias, ceiling, 0, 0) and the template's box offsets."""
    template = cascade.template
    packed = np.zeros((quarters, 1 + len(template.boxes), 4), np.int32)
    packed[:, 0, :2] = template.bias, template.ceiling
    for turns in range(quarters):
        boxes = quarter_rotated(template.boxes, cascade.window_px, turns)
        packed[turns, 1:] = box_offsets(boxes, strides)
    return packed


def packed_stages(cascade: Cascade) -> NDArray[np.int32]:
    """Return (n_stages, 3): end, floor and restart."""
    return np.stack([cascade.stages.end, cascade.stages.floor, cascade.stages.restart], axis=1)
