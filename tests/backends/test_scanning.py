"""Tables, scans and peaks, on every backend."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.ndimage import convolve

from gpupick.backends import protocol
from gpupick.backends.cuda.backend import CudaBackend
from gpupick.backends.frames import ONE_PIXEL, Orientations, frames_for, placements
from gpupick.backends.parity import random_cascade
from gpupick.backends.protocol import (
    SCORE_ONE,
    Cascade,
    Stages,
    Template,
    Trees,
    hit_orientation,
    hit_score,
    to_host,
)
from gpupick.backends.reference.scanning import rotated
from gpupick.engine import haar
from gpupick.engine.cascade import NO_FLOOR, template_alone, template_weights, without_rejection
from tests.support import backend_named
from tools.emulator import emulated_cupy

REFERENCE = backend_named("reference")


def hits_of(backend, images, cascade, orientations=None, stride=1):
    frames = frames_for(images.shape[2:], cascade.window_px, orientations or Orientations(), stride)
    return to_host(backend, backend.scan(backend.tables(images, frames), frames, cascade))


def brute_force_score(window, cascade):
    def total(boxes):
        return sum(
            weight * int(window[channel, y : y + height, x : x + width].sum())
            for channel, x, y, width, height, weight in boxes.tolist()
        )

    template, start = cascade.template, 0
    score = min(template.bias + total(template.boxes), template.ceiling)
    for end, floor, restart in protocol.packed_stages(cascade):
        score *= 1 - restart
        for tree in range(start, end):
            leaf = 0
            for feature, (low, high) in zip(
                cascade.trees.feature[tree], cascade.trees.bounds[tree], strict=True
            ):
                value = total(cascade.boxes[feature])
                leaf = 2 * leaf + int(low <= value <= high)
            score += int(cascade.trees.leaves[tree, leaf])
        if score < floor:
            return -protocol.SCORE_LIMIT
        start = end
    return score


@pytest.mark.parametrize("shape", [(1, 1), (3, 37), (35, 2), (19, 67)])
def test_upright_table_sums_the_padded_image(backend, shape):
    images = np.random.default_rng(shape).integers(0, 256, (2, 2, *shape), np.uint8)
    tables = to_host(backend, backend.tables(images, frames_for(shape, 5, Orientations())))
    padded = np.pad(images, [(0, 0), (0, 0), (2, 2), (2, 2)], constant_values=128)
    for y, x in np.ndindex(tables.shape[-2:]):
        assert_array_equal(tables[:, 0, :, y, x], padded[..., :y, :x].sum(axis=(2, 3)))


@pytest.mark.parametrize("window_px", [7, 8])
def test_turned_tables_match_the_reference(backend, window_px):
    images = np.random.default_rng(1).integers(0, 256, (2, 2, 21, 43), np.uint8)
    frames = frames_for((21, 43), window_px, Orientations(3, 1))
    assert_array_equal(
        to_host(backend, backend.tables(images, frames)), REFERENCE.tables(images, frames)
    )


def test_turning_agrees_with_scipy(backend):
    from scipy.ndimage import gaussian_filter, map_coordinates

    image = gaussian_filter(np.random.default_rng(0).uniform(0, 255, (41, 57)), 1).astype(np.uint8)
    at = placements([[30.3, 19.6]], [27.0], (15, 15))
    v, u = np.indices((15, 15)) - 7
    cos, sin = np.cos(np.radians(27)), np.sin(np.radians(27))
    expected = map_coordinates(
        image * 1.0, [19.6 + u * sin + v * cos, 30.3 + u * cos - v * sin], order=1
    )
    assert np.abs(rotated(image, at[0], (15, 15)) - expected).max() < 1
    assert_array_equal(
        to_host(backend, backend.windows(image[None], at, 15))[0, 0],
        rotated(image, at[0], (15, 15)),
    )


@pytest.mark.parametrize("depth", range(1, protocol.MAX_DEPTH + 1))
def test_scan_equals_brute_force(backend, depth):
    rng = np.random.default_rng(10 + depth)
    images = rng.integers(0, 256, (1, 2, 11, 19), np.uint8)
    cascade = random_cascade(rng, 7, 2, depth, ends=(1, 3, 4, 7))
    padded = np.pad(images[0], [(0, 0), (3, 3), (3, 3)], constant_values=128)
    expected = [
        [brute_force_score(padded[:, y : y + 7, x : x + 7], cascade) for x in range(19)]
        for y in range(11)
    ]
    assert len(np.unique(expected)) > 3
    assert_array_equal(hit_score(hits_of(backend, images, cascade))[0], expected)


@pytest.mark.parametrize(
    ("shape", "window_px", "orientations", "stride"),
    [
        ((37, 71), 9, Orientations(), 1),
        ((33, 18), 10, Orientations(2, 4), 1),
        ((21, 66), 7, Orientations(3, 2), 3),
    ],
)
def test_batch_over_tiles_and_orientations_matches_the_reference(
    backend, shape, window_px, orientations, stride
):
    rng = np.random.default_rng(window_px)
    images = rng.integers(0, 256, (2, 1, *shape), np.uint8)
    cascade = random_cascade(rng, window_px, 1, 2, ends=(0, 2, 3, 5, 16))
    expected = hits_of(REFERENCE, images, cascade, orientations, stride)
    assert 0.01 < (expected > 0).mean() < 1
    assert_array_equal(hits_of(backend, images, cascade, orientations, stride), expected)


@pytest.mark.parametrize("angle_deg", [0, 45, 90, 165, 210, 315])
def test_asymmetric_object_is_found_at_its_x_y_and_angle(backend, angle_deg):
    y, x = np.indices((31, 45)) - np.array([11, 29])[:, None, None]
    cos, sin = np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg))
    along, across = x * cos + y * sin, y * cos - x * sin
    spots = [(7, 0), (-6, 0), (0, 6)]
    image = sum(200 * np.exp(-((along - a) ** 2 + (across - b) ** 2) / 6) for a, b in spots)
    boxes = np.zeros((3, 3, 6), np.int32)
    boxes[:, 0] = [(0, 7 + a, 7 + b, 3, 3, 1) for a, b in spots]
    steps = np.arange(200, 1700, 50)
    feature, low = np.array(list(itertools.product(range(3), steps)), np.int32).T
    bounds = np.stack([low, low + 10_000], axis=1)[:, None]
    trees = Trees(feature[:, None], bounds, np.tile(np.int32([0, 1]), (len(low), 1)))
    cascade = Cascade(17, boxes, trees, Stages(*np.int32([[3, len(low)], [3, 0], [0, 0]])))
    hits = hits_of(backend, image.astype(np.uint8)[None, None], cascade, Orientations(6, 4))[0]
    assert np.abs(np.subtract(np.unravel_index(hits.argmax(), hits.shape), (11, 29))).max() <= 1
    assert hit_orientation(hits.max()) * 15 == angle_deg


def test_every_pixel_is_scored_when_nothing_is_rejected(backend):
    rng = np.random.default_rng(3)
    cascade = without_rejection(random_cascade(rng, 6, 1, 1, ends=(1, 2)))
    cascade.stages.floor[-1] = NO_FLOOR
    assert hits_of(backend, rng.integers(0, 256, (1, 1, 35, 67), np.uint8), cascade).all()


def test_tile_too_large_for_shared_memory_reads_global_memory():
    cupy, rng = emulated_cupy(shared_limit_bytes=24 << 10), np.random.default_rng(4)
    images, cascade = (
        rng.integers(0, 256, (1, 2, 35, 67), np.uint8),
        random_cascade(rng, 9, 2, 2, (2, 5)),
    )
    assert_array_equal(
        hits_of(CudaBackend(cupy=cupy), images, cascade), hits_of(REFERENCE, images, cascade)
    )
    assert cupy.counts.launches["scan_global_tiles"] == 1
    assert_array_equal(
        candidates_of(CudaBackend(cupy=cupy), images, cascade),
        candidates_of(REFERENCE, images, cascade),
    )
    assert not cupy.counts.launches["scan_shared_tiles"]


def test_large_window_on_many_channels_matches_the_reference(quick_backend):
    rng = np.random.default_rng(5)
    images, cascade = (
        rng.integers(0, 256, (1, 5, 41, 70), np.uint8),
        random_cascade(rng, 99, 5, 2, (2, 5)),
    )
    cascade = without_rejection(cascade)
    cascade.stages.floor[-1] = NO_FLOOR
    assert_array_equal(hits_of(quick_backend, images, cascade), hits_of(REFERENCE, images, cascade))


def candidates_of(backend, images, cascade, orientations=None, stride=5):
    geometry = images.shape[2:], cascade.window_px, orientations or Orientations(), stride
    frames = frames_for(*geometry)
    return to_host(backend, backend.candidates(backend.tables(images, frames), frames, cascade))


def test_candidates_are_the_templates_maxima_and_a_lattice_scored_as_by_a_scan(backend):
    rng = np.random.default_rng(7)
    images = 96 * rng.integers(0, 3, (1, 2, 35, 67), np.uint8)  # few greys, so that some tie
    cascade = random_cascade(rng, 7, 2, 3, ends=(1, 3))
    boxes = np.int32([[1, 2, 2, 3, 3, 2], [0, 3, 3, 1, 1, -1]])
    cascade = replace(cascade, template=Template(boxes, -1700, 500))
    response = 2 * convolve(images[0, 1] * 1.0, np.ones((3, 3)), cval=128, mode="constant")
    response -= images[0, 0]
    score = hit_score(hits_of(REFERENCE, images, cascade))[0]
    expected = [
        (y * 67 + x, score[y, x])
        for y, x in itertools.product(range(1, 34), range(1, 66))
        if response[y - 1 : y + 2, x - 1 : x + 2].argmax() == 4 or y % 5 == x % 5 == 0
        if score[y, x] >= NO_FLOOR
    ]
    assert len(expected) > 30
    found = candidates_of(backend, images, cascade)
    assert_array_equal(found[:, [protocol.WINDOW, protocol.SCORE]], expected)


@pytest.mark.parametrize(
    ("shape", "window_px", "orientations", "ends"),
    [
        ((67, 127), 9, Orientations(), (0, 2, 3, 5)),
        ((33, 18), 4, Orientations(2, 4), (2, 3, 9)),
        ((21, 66), 16, Orientations(3, 2), (1, 4)),
    ],
)
def test_candidates_of_a_batch_match_the_reference(backend, shape, window_px, orientations, ends):
    rng = np.random.default_rng(window_px)
    images = rng.integers(0, 256, (2, 2, *shape), np.uint8)
    cascade = random_cascade(rng, window_px, 2, 2, ends)
    cascade.stages.floor[:] = -SCORE_ONE
    expected = candidates_of(REFERENCE, images, cascade, orientations)
    assert len(expected) > 50
    assert_array_equal(candidates_of(backend, images, cascade, orientations), expected)


@pytest.mark.parametrize("kind", haar.TYPES)
def test_the_largest_features_do_not_wrap_on_black_and_white(backend, kind):
    cells = np.int32(haar.TYPES[kind])
    boxes = np.zeros((1, protocol.MAX_BOXES, 6), np.int32)
    boxes[0, : len(cells), 1:] = cells * np.r_[np.tile(35 // cells[0, 2:4], 2), 1]
    weights = template_weights(Template(boxes[0], 0, 0), 1, 35)
    # Each extreme, and a bound one pixel short of it; then bounds that nothing lies within.
    least, most = (255 * int(weights[side].sum()) for side in (weights < 0, weights > 0))
    bounds = [(least + 255, protocol.VALUE_LIMIT), (-protocol.VALUE_LIMIT, most - 255), (1, 7)]
    trees = Trees(np.zeros((1, 3), np.int32), np.int32([bounds]), np.int32([range(8)]))
    cascade = Cascade(35, boxes, trees, Stages(*np.int32([[1], [NO_FLOOR], [0]])))
    images = np.uint8([255 * (weights < 0), 255 * (weights > 0)])
    assert protocol.table_shift_for(cascade) == 3
    found = candidates_of(backend, images, cascade, stride=17)
    assert found[:, protocol.SCORE].tolist() == [0b010, 0b100]


def test_a_feature_that_needs_more_than_16_bits_errs_only_at_its_corners(backend):
    """Rounding each pixel to a multiple of 8 would move this sum by 3,675."""
    boxes = np.zeros((1, protocol.MAX_BOXES, 6), np.int32)
    boxes[0, 0], exact = (0, 0, 0, 35, 35, 1), 131 * 35 * 35
    bounds = np.int32([[(exact - 16, exact + 16)]])
    trees = Trees(np.zeros((1, 1), np.int32), bounds, np.int32([[0, 1]]))
    cascade = Cascade(35, boxes, trees, Stages(*np.int32([[1], [NO_FLOOR], [0]])))
    found = candidates_of(backend, np.full((1, 1, 35, 35), 131, np.uint8), cascade, stride=17)
    assert protocol.table_shift_for(cascade) == 3 and found[:, protocol.SCORE].tolist() == [1]


@pytest.mark.parametrize("orientations", [Orientations(), Orientations(3, 2)])
def test_candidate_is_centred_between_pixels(backend, orientations):
    y, x = np.indices((31, 45))
    image = 128 + 120 * np.exp(-((x - 29.3) ** 2 + (y - 11.6) ** 2) / 18)
    blob = Template(np.int32([[0, 2, 2, 5, 5, 1]]), -25 * 140, 10)
    images = np.rint(image).astype(np.uint8)[None, None]
    found = candidates_of(backend, images, template_alone(blob, 9), orientations, stride=99)
    assert_array_equal(found[:, protocol.ORIENTATION], range(orientations.count))
    assert np.abs(found[:, protocol.CENTRE_X :] / ONE_PIXEL - (29.3, 11.6)).max() < 0.06


@pytest.mark.parametrize("shape", [(1, 1), (2, 9), (9, 11)])
def test_blank_image_has_no_maxima(backend, shape):
    cascade = random_cascade(np.random.default_rng(8), 5, 1, 2, ends=(2,))
    found = candidates_of(backend, np.full((2, 1, *shape), 128, np.uint8), cascade, stride=11)
    assert found.shape == (0, protocol.CANDIDATE_COLUMNS)


@pytest.mark.parametrize("radius_px", [0.5, 1.5, 4.2])
def test_peaks_equal_brute_force_even_with_ties(backend, radius_px):
    rng = np.random.default_rng(6)
    score = rng.integers(0, 4, (2, 13, 23)) * SCORE_ONE + protocol.SCORE_LIMIT
    hits = ((score << protocol.ORIENTATION_BITS) * (rng.random(score.shape) < 0.6)).astype(
        np.uint32
    )
    expected = [
        (i, y, x)
        for i, y, x in np.argwhere(hits).tolist()
        if all(
            (-int(hits[i, y, x]), y, x) <= (-int(hits[i, row, column]), row, column)
            for row, column in np.ndindex(13, 23)
            if np.hypot(row - y, column - x) <= radius_px
        )
    ]
    peaks = to_host(backend, backend.peaks(backend.upload(hits), radius_px))
    assert_array_equal(peaks[:, :3], expected)
    assert_array_equal(peaks, REFERENCE.peaks(hits, radius_px))
    assert_array_equal(
        to_host(backend, backend.peaks(hits, radius_px)), peaks, "from a copy on the host"
    )


def test_no_hits_give_no_peaks(backend):
    peaks = to_host(backend, backend.peaks(np.zeros((2, 5, 7), np.uint32), 2))
    assert peaks.shape == (0, protocol.PEAK_COLUMNS)
