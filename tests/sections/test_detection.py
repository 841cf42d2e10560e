import numpy as np
import pytest

from gpupick import InputError, UsageError, sections
from gpupick.imaging import grey_levels, scale
from gpupick.sections.detection import merge_synapse_peaks
from tests import support
from tests.sections.tissue import assert_same, average_precision, detect, f1, model_of, tissue

each_kind = pytest.mark.parametrize("kind", ["membranes", "synapses"])


def test_membranes_are_found_and_granules_are_not():
    truth = tissue(1)
    found = detect(truth.image, model_of("membranes"))
    assert f1(found, truth) > 0.9
    x, y = truth.granule_xy.astype(int).T
    assert found.mask[y, x].mean() < 0.2


def test_synapses_are_reported_as_x_then_y_by_falling_score():
    truth = tissue(1)
    found = detect(truth.image, model_of("synapses"))
    assert average_precision(found, truth) > 0.9
    assert np.linalg.norm(truth.synapse_xy - found.xy[0], axis=1).min() < 3
    assert (np.diff(found.score) <= 0).all() and 0 < found.score[-1] < found.score[0] < 1


def test_synapses_are_cut_at_the_models_threshold_unless_another_is_given():
    truth, model = tissue(1), model_of("synapses")
    found, every = detect(truth.image, model), detect(truth.image, model, threshold=0)
    assert len(found.xy) == len(truth.synapse_xy) < len(every.xy)
    np.testing.assert_array_equal(found.xy, every.xy[every.score >= model.threshold])
    cut = detect(truth.image, model, threshold=every.score[2])
    np.testing.assert_array_equal(cut.xy, every.xy[:3])


@each_kind
@pytest.mark.parametrize("tile_px", [23, 70])
def test_the_tiling_changes_nothing(kind, tile_px):
    image = tissue(1).image[:151, :203]
    whole = detect(image, model_of(kind), threshold=0.01, threads=1, backend="cpu")
    assert_same(detect(image, model_of(kind), threshold=0.01, tile_px=tile_px), whole)


@each_kind
def test_every_backend_finds_the_same(kind, quick_backend):
    x, y = tissue(1).synapse_xy[0].astype(int) - 12
    image = tissue(1).image[y : y + 47, x : x + 61]
    found = detect(image, model_of(kind), threshold=0.01, backend=quick_backend)
    assert_same(found, detect(image, model_of(kind), threshold=0.01))


@each_kind
def test_a_saved_model_finds_the_same(kind, tmp_path):
    model_of(kind).save(tmp_path / "model.npz")
    image = tissue(1).image
    assert_same(detect(image, tmp_path / "model.npz"), detect(image, model_of(kind)))


def test_gain_offset_and_reversed_contrast_do_not_matter():
    truth, model = tissue(1), model_of("membranes")
    expected = detect(truth.image, model).mask
    wide = truth.image.astype(np.uint16) * 37 + 20_000
    assert (detect(wide, model).mask == expected).mean() > 0.995
    assert (detect(255 - truth.image, model, contrast="bright").mask == expected).mean() > 0.995


def test_a_mosaics_blank_fill_does_not_move_the_grey_levels():
    truth = tissue(1)
    found = detect(np.pad(truth.image, ((0, 400), (0, 300))), model_of("membranes"))
    assert f1(sections.Membranes(found.probability[:263, :341], found.threshold), truth) > 0.88


def test_a_model_serves_another_pixel_size():
    truth = tissue(1, zoom=2)
    assert f1(detect(truth.image, model_of("membranes"), pixel_size_angstrom=20), truth) > 0.9
    found = detect(truth.image, model_of("synapses"), pixel_size_angstrom=20)
    assert average_precision(found, truth) > 0.85


@pytest.mark.parametrize("shape", [(1, 1), (3, 70), (41, 33)])
def test_tiny_and_blank_sections_give_results_of_their_own_size(shape):
    blank = np.full(shape, 7, np.uint8)
    assert detect(blank, model_of("membranes")).mask.shape == shape
    assert not len(detect(blank, model_of("synapses")).xy)
    assert not sections.unlearned_membranes(blank).mask.any()


@pytest.mark.parametrize("step_px", [0.6, 1, 2.37, 30])
def test_resampling_in_bands_equals_resampling_at_once(step_px, monkeypatch):
    (section,) = sections.open_sections(tissue(1).image)
    share = scale.working_share(tissue(1).membranes, step_px)
    grey, stored = (
        grey_levels.working_grey(section, step_px),
        scale.enlarged(share, step_px, (263, 341)),
    )
    monkeypatch.setattr(scale, "BAND_PIXELS", 5000)
    np.testing.assert_array_equal(scale.working_share(tissue(1).membranes, step_px), share)
    np.testing.assert_array_equal(scale.enlarged(share, step_px, (263, 341)), stored)
    assert np.abs(grey_levels.working_grey(section, step_px) - grey.astype(int)).mean() < 1.5


def test_a_long_synapse_gets_one_point_and_two_apart_get_two():
    levels = np.zeros((21, 60), np.uint8)
    maxima = np.array([[10, 5, 0.9], [25, 5, 0.8], [40, 15, 0.7], [55, 15, 0.6]])
    levels[5, 10:26] = 150
    kept = merge_synapse_peaks(maxima, levels, suppression_px=9)
    assert kept.xy[:, 0].tolist() == [10, 40, 55]


def test_with_no_model_the_filters_drop_granules_and_keep_walls():
    truth = tissue(1)
    x, y = truth.granule_xy.astype(int).T

    def granules_found(**filters):
        return sections.unlearned_membranes(truth.image, **filters).mask[y, x].mean()

    assert f1(sections.unlearned_membranes(truth.image), truth) > 0.8
    assert granules_found(min_area_px=0, min_length_px=0) == 1
    assert granules_found(min_area_px=300, min_length_px=0) == 0
    assert granules_found(min_area_px=0, min_length_px=25) == 0


def test_with_no_model_the_width_is_measured():
    truth = tissue(1, zoom=3)
    assert f1(sections.unlearned_membranes(truth.image), truth) > 0.8


def test_a_model_of_the_wrong_kind_is_named(small_model, tmp_path):
    small_model.save(tmp_path / "particles.npz")
    with pytest.raises(InputError, match="model of particles, but one of membranes or synapses"):
        sections.Model.load(tmp_path / "particles.npz")
    model_of("synapses").save(tmp_path / "synapses.npz")
    micrograph = support.save_micrograph(tmp_path / "a.mrc", np.float32(tissue(1).image))
    result = support.run(
        "pick", micrograph, "--model", tmp_path / "synapses.npz", "--out", tmp_path
    )
    assert result.exit_code and "is a model of synapses" in result.output


@pytest.mark.parametrize(("name", "value"), [("next_boxes", 99), ("next_next_tree_feature", -1)])
def test_a_damaged_later_cascade_is_refused(name, value, tmp_path):
    model_of("membranes").save(tmp_path / "model.npz")
    arrays = dict(np.load(tmp_path / "model.npz"))
    arrays[name].flat[0] = value
    np.savez(tmp_path / "model.npz", **arrays)
    with pytest.raises(InputError, match="is damaged"):
        sections.Model.load(tmp_path / "model.npz")


@pytest.mark.parametrize(
    ("image", "options", "error", "words"),
    [
        (np.full((40, 50), np.nan), {}, InputError, "NaN"),
        (np.zeros((40, 50, 3)), {}, InputError, "is no section"),
        (np.zeros((2, 40, 50)), {}, InputError, "one of 2 sections"),
        (np.zeros((40, 50)), {"pixel_size_angstrom": 4000}, InputError, "too far from"),
        (np.zeros((40, 50)), {"tile_px": 9000}, UsageError, "16 to 4096"),
        (np.zeros((40, 50)), {"threshold": 2}, UsageError, "from 0 to 1"),
    ],
)
def test_bad_calls_name_their_cause(image, options, error, words):
    with pytest.raises(error, match=words):
        detect(image, model_of("membranes"), **options)
