"""What every backend does, and the cascade that they all read.

Backends sum integers only, so all of them give the same answers, bit for bit.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.frames import Frames
from gpupick.backends.network import Network
from gpupick.backends.shrinking import Taps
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
CENTROID_DROP = 2 * SCORE_ONE  # neighbours this far below a peak have no say in its centre

# Columns of the table of peaks. The centre is (X + MOMENT_X / MASS, Y + MOMENT_Y / MASS).
IMAGE, Y, X, HIT, MASS, MOMENT_X, MOMENT_Y = range(7)
PEAK_COLUMNS = 7

# Columns of the table of candidates, after IMAGE. WINDOW counts along the rows of a frame's grid.
# The centre is in the image's pixels, in the frames' fixed point.
ORIENTATION, WINDOW, SCORE, CENTRE_X, CENTRE_Y = range(1, 6)
CANDIDATE_COLUMNS = 6
SUBPIXEL_BITS = 6  # a candidate is centred to 1/64 of a pixel

BackendArray = Any  # lives where its backend computes; only that backend may look inside


@dataclass(frozen=True, eq=False)
class Trees:
    """Small trees that ask the same question of every node in a level.

    `feature` is (n, depth) and `bounds` (n, depth, 2). A test passes when its feature's value
    lies within its bounds, ends included. The passes, first test highest, are the bits of an
    index into `leaves`, which is (n, 2**depth).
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

    A sample has one copy for each turned or mirrored form of the feature.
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


class Backend(Protocol):
    """The computations that dominate training and picking. Threads may call it at once."""

    name: str
    batch_size: int  # how many images it likes to scan at a time
    workers: Workers

    def describe(self) -> str:
        """Name the hardware."""

    def shrink(self, image: Any, rows: Taps, columns: Taps) -> NDArray[np.float32]:
        """Resample a NumPy or CuPy image, adding down each column and then along the row."""

    def tables(self, images: NDArray[np.uint8], frames: Frames) -> BackendArray:
        """Turn (n, channels, h, w) images into each frame and integrate them.

        Returns uint32 (n, frames, channels, *frames.table_shape). Entry [y, x] is the sum,
        modulo 2**32, of the turned image above and to the left of it.
        """

    def scan(self, tables: BackendArray, frames: Frames, cascade: Cascade) -> BackendArray:
        """Return uint32 (n, h, w): the best hit centred on each pixel, or 0 where none is."""

    def peaks(self, hits: BackendArray, radius_px: float) -> NDArray[np.int64]:
        """Return the hits that none within the radius beats, as rows sorted by image, y and x.

        `hits` is what `scan` returned, or its copy on the host. Of equal hits the first in reading
        order wins.
        """

    def candidates(
        self, tables: BackendArray, frames: Frames, cascade: Cascade
    ) -> NDArray[np.int32]:
        """Run the stages only on candidates; return those that pass, by image, orientation, window.

        Candidates are the template's local maxima and the windows that the stride leaves, but none
        at a grid's edge. Before the ceiling, a maximum beats its eight neighbours in the grid, or
        ties with later ones; parabolas through it and its neighbours give its centre.
        """

    def feature_bins(
        self, windows: NDArray[np.uint8], boxes: NDArray[np.int32], n_bins: int
    ) -> FeatureBins:
        """Evaluate (n_features, n_copies, 3, 6) boxes on (n, channels, side, side) windows.

        Each feature's range over all copies and windows is cut into equal bins.
        """

    def best_splits(
        self,
        matrix: FeatureBins,
        derivatives: NDArray[np.int32],
        candidates: NDArray[np.int32],
        damping: float,
    ) -> Splits:
        """Grow one tree, a level at a time, for (n_samples, 2) gradients and curvatures.

        Row i of `candidates` lists the features open to level i. The winner has the greatest
        sum over leaves of gradient**2 / (curvature + damping); ties go to the earlier feature
        and the lower cut. Sums over all copies of all samples must fit 31 bits.
        """

    def best_interval(self, matrix: FeatureBins, weights: NDArray[np.int32]) -> Splits:
        """Find the feature whose quadratic discriminant misclassifies the least weight.

        `weights` is (n_samples, 2): each sample's weight as a positive, and as a negative.
        The discriminant gives one answer within the returned bounds and the other outside.
        """

    def infer(self, network: Network, inputs: NDArray[np.int16]) -> list[NDArray[np.int16]]:
        """Run a network on (rows, columns, channels) activations, and return its outputs."""

    def to_host(self, array: BackendArray) -> NDArray[Any]:
        """Return one of this backend's arrays as a NumPy array."""


def hit_score(hits: NDArray[Any]) -> NDArray[np.int32]:
    """Return the fixed-point scores of hits; -SCORE_LIMIT where there is no hit."""
    return (hits >> ORIENTATION_BITS).astype(np.int32) - SCORE_LIMIT


def hit_orientation(hits: NDArray[Any]) -> NDArray[np.int32]:
    """Return the orientation numbers of hits. They are stored inverted, so the lower wins a tie."""
    return (~hits & ((1 << ORIENTATION_BITS) - 1)).astype(np.int32)


def quarter_turned(boxes: NDArray[np.int32], window_px: int, turns: int) -> NDArray[np.int32]:
    """Return boxes turned about the window's centre, from +column towards +row."""
    for _ in range(turns):
        before, boxes = boxes, boxes.copy()
        boxes[..., LEFT] = window_px - before[..., TOP] - before[..., HEIGHT]
        boxes[..., TOP] = before[..., LEFT]
        boxes[..., WIDTH], boxes[..., HEIGHT] = before[..., HEIGHT], before[..., WIDTH]
    return boxes


def box_offsets(
    boxes: NDArray[np.int32], row_stride: int, channel_stride: int
) -> NDArray[np.int32]:
    """Return (..., 4): each box's first corner in a flat table, its width, height and weight."""
    corner = boxes[..., CHANNEL] * channel_stride + boxes[..., TOP] * row_stride + boxes[..., LEFT]
    columns = [corner, boxes[..., WIDTH], boxes[..., HEIGHT] * row_stride, boxes[..., WEIGHT]]
    return np.stack(columns, axis=-1)


def packed_tests(
    cascade: Cascade, quarters: int, row_stride: int, channel_stride: int
) -> NDArray[np.int32]:
    """Return (quarters, n_trees, depth, 4, 4): per test, (low, span, 0, 0) and its box offsets."""
    trees = cascade.trees
    tests = np.zeros((quarters, *trees.feature.shape, 1 + MAX_BOXES, 4), np.int32)
    tests[..., 0, 0] = trees.bounds[..., 0]
    tests[..., 0, 1] = trees.bounds[..., 1] - trees.bounds[..., 0]
    for turns in range(quarters):
        boxes = quarter_turned(cascade.boxes, cascade.window_px, turns)
        tests[turns, ..., 1:, :] = box_offsets(boxes, row_stride, channel_stride)[trees.feature]
    return tests


def packed_template(
    cascade: Cascade, quarters: int, row_stride: int, channel_stride: int
) -> NDArray[np.int32]:
    """Return (quarters, 1 + n_boxes, 4): (bias, ceiling, 0, 0) and the template's box offsets."""
    template = cascade.template
    packed = np.zeros((quarters, 1 + len(template.boxes), 4), np.int32)
    packed[:, 0, :2] = template.bias, template.ceiling
    for turns in range(quarters):
        boxes = quarter_turned(template.boxes, cascade.window_px, turns)
        packed[turns, 1:] = box_offsets(boxes, row_stride, channel_stride)
    return packed


def packed_stages(cascade: Cascade) -> NDArray[np.int32]:
    """Return (n_stages, 3): end, floor and restart."""
    return np.stack([cascade.stages.end, cascade.stages.floor, cascade.stages.restart], axis=1)
