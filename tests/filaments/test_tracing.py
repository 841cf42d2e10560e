from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import gpupick
from gpupick.backends import open_backend
from gpupick.backends.frames import Orientations
from gpupick.backends.protocol import ORIENTATION_BITS, SCORE_LIMIT, SCORE_ONE
from gpupick.errors import InputError, UsageError
from gpupick.filaments.junctions import near_pairs, untangled
from gpupick.filaments.segments import Segmenting
from gpupick.filaments.tracer import as_axes
from gpupick.filaments.tracing import Trace, trace_hits
from gpupick.formats.filaments import (
    TRACK_LENGTH,
    TUBE_ID,
    direction_deg,
    each_filament,
    from_lines,
    lines_of,
    resampled,
    track_px,
)
from gpupick.particles.masks import FILM, PADDING, THICK, Masking
from gpupick.scoring.filaments import filament_scores, match_filaments
from tests.filaments.specimens import (
    PIXEL_ANGSTROM,
    WIDTH_PX,
    drawn,
    micrograph,
    pick,
    scores,
    train_on,
)
from tests.support import assert_same_picks


def assert_well_traced(found, recall=0.9):
    assert found.precision >= 0.97 and found.recall >= recall and found.purity >= 0.97
    assert found.pieces <= 1.35 and found.angle_deg <= 2 and found.offset_widths <= 0.08


def test_unseen_filaments_among_ice_and_carbon_are_traced_from_the_width_alone(model):
    dirt = {"ice_chains": 1, "particles": 4, "has_carbon_edge": True}
    assert_well_traced(scores(model, *(micrograph(seed, **dirt) for seed in range(20, 30))))


@pytest.mark.parametrize(("shape", "width", "snr"), [("tube", 130, 0.1), ("ribbon", 100, 0.1)])
def test_tubes_and_twisted_ribbons_are_followed_along_their_axes(shape, width, snr):
    first, second = (micrograph(s, shape=shape, width_angstrom=width, snr=snr) for s in (1, 2))
    assert_well_traced(scores(train_on([first], width=width), second))


@pytest.mark.parametrize("auto_mask", [True, False])
def test_carbon_edges_chains_of_ice_and_crowds_of_particles_are_no_filaments(model, auto_mask):
    for seed in range(3):
        dirt = micrograph(seed, count=0, ice_chains=2, contaminants=4, has_carbon_edge=True)
        assert len(pick(model, dirt, auto_mask=auto_mask)) == 0
    assert len(pick(model, micrograph(0, count=0, particles=150, snr=1))) == 0


@pytest.mark.parametrize("dirt", [{"particles": 20}, {"ice_chains": 3, "has_carbon_edge": True}])
def test_micrographs_without_filaments_are_refused_for_training(dirt):
    with pytest.raises(InputError, match="no filament 16 px wide"):
        train_on([micrograph(seed, count=0, **dirt) for seed in (3, 4, 5)])


def inverted(simulated):
    return replace(simulated, image=-simulated.image)


@pytest.mark.parametrize("is_labelled", [False, True])
def test_bright_filaments_are_found_without_being_told(is_labelled):
    first = inverted(micrograph(1, snr=1))  # its dark fringes are as plain as a tube's walls
    model = train_on([first], lines_of(first.axes) if is_labelled else None)
    assert model.contrast == "bright"
    assert_well_traced(scores(model, inverted(micrograph(20, snr=1))))


def test_a_wrong_contrast_is_refused():
    with pytest.raises(InputError, match="contrast"):
        train_on([micrograph(1, snr=1)], contrast="bright")


def test_segments_on_carbon_are_left_out(model):
    filament = drawn([(10, 260), (600, 260)], snr=0.5)
    carbon = micrograph(1, count=0, has_carbon_edge=True)
    on_ice = drawn([(10, 260), (600, 260)], seed=1, has_carbon_edge=True).axes.xy[:, 0]
    both = replace(filament, image=filament.image + carbon.image)
    for auto_mask in (True, False):
        x = pick(model, both, auto_mask=auto_mask).xy[:, 0]
        assert np.ptp(x) > 0.8 * np.ptp(on_ice)
        assert ((x > on_ice.min()) & (x < on_ice.max())).all() == auto_mask


def masked_among_ribbons(kinds):
    small = {"shape_yx": (260, 300), "pixel_size_angstrom": 10, "shape": "ribbon"}
    images = [micrograph(i, count=1 + i % 6, snr=(0.1, 0.5, 2)[i % 3], **small) for i in range(24)]
    masking = Masking(kinds, among_filaments=True)
    return masking.start(open_backend("cpu"), [one.image for one in images], 8).prepared.cells


def test_filaments_are_not_taken_for_the_edge_of_film():
    assert not masked_among_ribbons((THICK, FILM)).any()


@pytest.mark.xfail(strict=True, reason="one that is seen edge on, along a row, sums like a bad row")
def test_filaments_are_not_taken_for_bad_rows():
    assert not masked_among_ribbons((PADDING,)).any()


def test_two_rough_straight_lines_are_enough_to_learn_from():
    simulated = micrograph(1)
    ends = [line[[0, len(line) // 2]] + 3 for line in lines_of(simulated.axes)[:2]]
    model = train_on([simulated], ends)
    assert (model.training["labels"], model.training["seeds"]) == (2, 0)
    assert_well_traced(scores(model, micrograph(20)))


def test_a_model_that_misses_most_of_its_labels_says_so(caplog):
    simulated = drawn([(30, 60), (590, 120)], snr=0.5)
    on_ice = [np.array([(100.0, y), (160, y)]) for y in (300, 400)]
    train_on([simulated], [lines_of(simulated.axes) + on_ice])
    assert "misses 2 of the 3 filaments" in caplog.text


def test_filaments_of_a_kind_that_was_deleted_are_left():
    helices = drawn([(30, 60), (590, 120)], [(30, 250), (590, 200)])
    ribbons = drawn([(30, 380), (590, 330)], [(30, 450), (590, 480)], shape="ribbon", snr=0.2)
    both = replace(helices, image=np.r_[helices.image[:290], ribbons.image[290:]])
    assert (pick(train_on([both]), both).xy[:, 1] > 290).any()
    taught = train_on([both], lines_of(helices.axes), negatives=lines_of(ribbons.axes))
    found = pick(taught, both)
    assert len(lines_of(found)) == 2 and (found.xy[:, 1] < 290).all()


def test_one_true_filament_that_was_deleted_does_not_spoil_the_rest():
    simulated = [micrograph(seed, count=5) for seed in (0, 1, 2)]
    slip = [lines_of(simulated[0].axes)[:1], [], []]
    assert scores(train_on(simulated, negatives=slip), *simulated[1:]).recall > 0.9


def test_every_backend_traces_the_same_segments(quick_backend, model):
    small = drawn([(10, 20), (290, 170)], shape_yx=(187, 301))
    found, expected = pick(model, small, quick_backend), pick(model, small)
    assert_same_picks(found, expected)
    np.testing.assert_array_equal(found.column(TRACK_LENGTH), expected.column(TRACK_LENGTH))


def test_a_saved_model_traces_alike(model, tmp_path):
    model.save(tmp_path / "model.npz")
    loaded = gpupick.Model.load(tmp_path / "model.npz")
    assert "filaments of 80" in repr(loaded)
    assert_same_picks(pick(loaded, micrograph(10)), pick(model, micrograph(10)))


def test_segments_lie_evenly_along_the_axis_with_its_angle(model):
    found = pick(model, drawn([(60, 90), (560, 390)]), spacing_widths=0.75)
    assert set(found.column(TUBE_ID)) == {1}
    np.testing.assert_allclose(np.diff(track_px(found.xy)), 0.75 * WIDTH_PX, atol=0.01)
    np.testing.assert_allclose(np.diff(found.column(TRACK_LENGTH)), 60, atol=0.01)
    np.testing.assert_allclose(found.xy[:, 1], 90 + 0.6 * (found.xy[:, 0] - 60), atol=2.5)
    assert np.median(np.abs(found.angle_deg % 180 - 30.96)) < 1


@pytest.mark.parametrize("rise_px", [60, 200])
def test_crossing_filaments_stay_apart_and_have_no_segments_where_they_cross(model, rise_px):
    lines = ([(20, 260 - rise), (590, 260 + rise)] for rise in (rise_px, -rise_px))
    found = pick(model, drawn(*lines))
    assert len(lines_of(found)) == 2
    assert all(np.ptp(line[:, 1]) > 1.6 * rise_px for line in lines_of(found))
    assert np.hypot(*(found.xy - (305, 260)).T).min() > WIDTH_PX


@pytest.mark.parametrize(("gap_widths", "count"), [(2, 1), (14, 2)])
def test_only_short_gaps_are_bridged(model, gap_widths, count):
    half_px = gap_widths * WIDTH_PX / 2
    parts = [(20, 200), (400 - half_px, 200)], [(400 + half_px, 200), (780, 200)]
    assert len(lines_of(pick(model, drawn(*parts, shape_yx=(400, 801))))) == count


def test_a_mask_takes_segments_out_of_a_filament_that_stays_one(model, tmp_path):
    simulated, mask = drawn([(20, 200), (590, 260)]), np.zeros((521, 613), np.uint8)
    mask[:, 270:330] = 255
    Image.fromarray(mask).save(tmp_path / "mask.png")
    found = pick(model, simulated, mask=tmp_path / "mask.png")
    assert len(lines_of(found)) == 1 and np.ptp(found.xy[:, 0]) > 480
    assert not ((found.xy[:, 0] > 271) & (found.xy[:, 0] < 329)).any()


def axes(*lines):
    """Return lines as a scan leaves them, for a width of 10 px."""
    dense = from_lines(resampled(np.array(line, float), 5) for line in lines)
    each = lines_of(dense)
    return replace(dense, angle_deg=np.concatenate(list(map(direction_deg, each)))).with_columns(
        {TRACK_LENGTH: np.concatenate(list(map(track_px, each)))}
    )


def test_bundles_sharp_bends_and_short_pieces_have_no_segments():
    bundle = [(0, 0), (300, 0)], [(100, 11), (200, 11)]
    bent, short = [(0, 100), (100, 100), (170, 170)], [(0, 300), (35, 300)]
    first, second = each_filament(Segmenting().apply(axes(*bundle, bent, short), 10))
    assert set(first.xy[:, 1]) == {0} and not (np.abs(first.xy[:, 0] - 150) < 50).any()
    assert np.hypot(*(second.xy - (100, 100)).T).min() >= 5 and len(second) > 30
    assert len(Segmenting(min_length=3).apply(axes(short), 10)) == 7


def test_a_filament_too_short_to_keep_still_spoils_the_one_that_it_crosses():
    crossed = axes([(0, 0), (300, 0)], [(150, -40), (150, 40)])
    (kept,) = lines_of(Segmenting(min_length=10).apply(crossed, 10))
    assert np.abs(kept[:, 0] - 150).min() > 10


@pytest.mark.parametrize(("beyond_px", "reach_px"), [(10, 200), (40, 305)])
def test_a_stub_beyond_a_long_gap_is_dropped(beyond_px, reach_px):
    axis = axes([(0, 0), (270 + beyond_px, 0)])
    is_hidden = np.abs(axis.xy[:, 0] - 235) < 35
    axis = replace(axis, angle_deg=np.where(is_hidden, np.nan, axis.angle_deg))
    assert Segmenting().apply(axis, 10).xy[:, 0].max() == pytest.approx(reach_px, abs=5)


def test_traces_that_swapped_at_a_shallow_crossing_are_joined_straight():
    def trace(*vertices):
        xy = resampled(np.array(vertices, float), 4)
        return Trace(xy, np.full(len(xy), 2.0))

    swapped = trace((0, 0), (150, 25), (300, 0)), trace((0, 50), (150, 25), (300, 50))
    rises = [abs(t.xy[-1, 1] - t.xy[0, 1]) for t in untangled(list(swapped))]
    np.testing.assert_allclose(rises, [50, 50], atol=1)


def test_a_junction_that_two_pairings_suit_starts_new_tubes():
    def trace(heading_deg, turn_deg):
        angle = np.radians(heading_deg + turn_deg * np.tanh(np.arange(-40, 41) / 4))
        xy = 4 * np.c_[np.cos(angle), np.sin(angle)].cumsum(axis=0)
        return Trace(xy - xy[40] + 200, np.full(81, 2.0))

    for turn_deg, count in ((0, 2), (15, 4)):
        traces = untangled([trace(-10, turn_deg), trace(10, turn_deg * -0.9)])
        found = as_axes(traces, np.zeros((400, 400), bool), 1, None)
        assert len(lines_of(found)) == count and found.score.min() > 0.99


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(1, 90), st.integers(1, 90), st.floats(0, 1))
def test_any_map_of_hits_gives_finite_traces_that_can_be_cut(seed, height, width, share):
    rng = np.random.default_rng(seed)
    score = rng.integers(-2 * SCORE_ONE, 5 * SCORE_ONE, (height, width)) + SCORE_LIMIT + 1
    hits = (score << ORIENTATION_BITS) - 1 - rng.integers(0, 1 + seed % 16, score.shape)
    hits = (hits * (rng.random(score.shape) < share)).astype(np.uint32)
    traces = [trace.xy for trace in untangled(trace_hits(hits, Orientations(8, 2)))]
    assert all(np.isfinite(xy).all() and np.diff(track_px(xy)).max() < 16 for xy in traces)
    if traces:
        assert np.isfinite(Segmenting().apply(axes(*traces), 8).xy).all()


def test_near_pairs_are_those_that_a_full_table_gives():
    xy = np.random.default_rng(0).uniform(0, 50, (200, 2))
    expected = np.argwhere(np.linalg.norm(xy[:, None] - xy, axis=2) < 6)
    assert sorted(map(list, zip(*near_pairs(xy, 6), strict=True))) == expected.tolist()


def test_scores_count_false_missed_and_mixed_segments():
    truth = from_lines([[(0, 100), (400, 100)], [(0, 200), (400, 200)]])
    x = np.arange(20, 381, 10.0)
    on_first, on_second, false = (np.c_[x, np.full(len(x), y)] for y in (101, 201, 300))
    segments = from_lines([np.r_[on_first, on_second[:-10:-1]], false[:4]])
    segments = replace(segments, angle_deg=np.full(len(segments), 183.0))
    found = filament_scores([match_filaments(segments, truth, (401, 401), 10)])
    assert (found.precision, found.purity, found.pieces) == (46 / 50, 37 / 46, 0.5)
    assert (found.angle_deg, found.offset_widths) == pytest.approx((3, 0.1))
    assert found.recall == pytest.approx((360 + 85) / 720, abs=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"diameter_px": 9}, "not both"),
        ({"preset": "paper"}, "for particles"),
        ({"width": -1}, "positive"),
        ({"labels": [[np.zeros((3, 3))]]}, "lines"),
        ({"labels": [[[(0, 0), (9000, 0)]]]}, "reaches 9000"),
        ({"labels": [[[(50, 50), (70, 50)]]]}, "mark more"),
    ],
)
def test_a_wrong_call_is_refused_with_its_cause(options, message):
    with pytest.raises((UsageError, InputError), match=message):
        train_on([micrograph(10)], **options)


def test_an_unknown_pixel_size_leaves_track_lengths_in_pixels_with_a_warning(model, caplog):
    picker = gpupick.Picker(model, "cpu", diameter_px=WIDTH_PX)
    known = picker.pick(micrograph(10).image, PIXEL_ANGSTROM)
    assert not caplog.text
    unknown = picker.pick(micrograph(10).image)
    assert "track lengths are in pixels" in caplog.text
    np.testing.assert_allclose(
        unknown.column(TRACK_LENGTH) * PIXEL_ANGSTROM, known.column(TRACK_LENGTH)
    )
