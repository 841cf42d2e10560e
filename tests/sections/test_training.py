import numpy as np
import pytest

from gpupick import InputError, UsageError
from gpupick.sections.drawn_area import drawn_area
from tests import support
from tests.sections.tissue import average_precision, detect, f1, model_of, tissue, train


def test_synapses_train_from_points():
    model = train(tissue(0).image, synapses=tissue(0).synapse_xy)
    assert average_precision(detect(tissue(1).image, model), tissue(1)) > 0.85


def test_a_mask_of_single_pixels_counts_as_points():
    dots = np.zeros_like(tissue(0).synapses)
    dots[tuple(tissue(0).synapse_xy.astype(int).T[::-1])] = True
    models = (train(tissue(0).image, synapses=marks) for marks in (dots, tissue(0).synapse_xy))
    assert next(models).to_bytes() == next(models).to_bytes()


@pytest.mark.parametrize("kind", ["membranes", "synapses", "synapse_xy"])
def test_the_working_scale_follows_the_objects(kind):
    def step_px(truth):
        labels = {kind.replace("_xy", "s"): getattr(truth, kind)}
        return train(truth.image, **labels).step_px

    small, large = (step_px(tissue(0, (150, 190), zoom)) for zoom in (1, 3))
    assert large / small == pytest.approx(3, rel=0.15)


def test_bright_membranes_are_recognised():
    model = train(255 - tissue(0).image, membranes=tissue(0).membranes)
    assert model.contrast == "bright"
    assert f1(detect(255 - tissue(1).image, model), tissue(1)) > 0.9


def test_membranes_drawn_in_black_give_the_same_model():
    model = train(tissue(0).image, membranes=~tissue(0).membranes, pixel_size_angstrom=40)
    assert model.to_bytes() == model_of("membranes").to_bytes()


def test_undrawn_membranes_are_not_learned_as_background():
    corner = np.zeros_like(tissue(0).membranes)
    corner[:130, :150] = True
    drawn = tissue(0).membranes & corner
    for labelled in (None, corner):
        model = train(tissue(0).image, membranes=drawn, labelled=labelled)
        found = detect(tissue(1).image, model)
        assert f1(found, tissue(1)) > 0.85
        # Learned as background, most membranes would get a probability near 0.
        assert np.median(found.probability[tissue(1).membranes]) > 255 / 2


def test_the_drawn_area_follows_an_l_shaped_drawing():
    membranes = tissue(2, (520, 610)).membranes
    assert drawn_area(membranes, 5, 1).all()
    drawn = membranes.copy()
    drawn[200:, 200:] = False
    area = drawn_area(drawn, 5, 1)
    assert area[:170].mean() > 0.9 and area[:, :170].mean() > 0.9
    assert area[200:, 200:].mean() < 0.02


def test_one_stroke_is_enough_to_train():
    image, stroke = tissue(0).image.copy(), np.zeros_like(tissue(0).membranes)
    stroke[100:105, 50:250] = True
    image[stroke] = 80
    assert detect(image, train(image, membranes=stroke)).mask[stroke].mean() > 0.8


@pytest.mark.parametrize("preset", ["haar", "discs"])
def test_look_alikes_lower_their_own_scores(preset):
    """The second section's spots are just like synapses, so only its negatives can lower them."""
    truth, other = tissue(0), tissue(1)

    def look_alike_score(**negatives):
        images, marks = [truth.image, other.image], [truth.synapses, None]
        model = train(images, synapses=marks, preset=preset, **negatives)
        found = detect(other.image, model, threshold=0)
        near = np.linalg.norm(found.xy[:, None] - other.synapse_xy, axis=2) < 8
        return (found.score[:, None] * near).max(axis=0).mean() / model.threshold

    assert look_alike_score(negatives=[None, other.synapse_xy]) < 0.8 * look_alike_score()


@pytest.mark.parametrize("kind", ["membranes", "synapses", "synapse_xy"])
def test_marks_that_count_y_from_the_bottom_are_caught_and_can_be_flipped(kind):
    truth, option = tissue(3, (400, 470)), kind.replace("_xy", "s")
    marks = getattr(truth, kind)
    upside_down = marks[::-1] if marks.dtype == bool else marks * (1, -1) + (0, 399)
    with pytest.raises(InputError, match="`flip_y`"):
        train(truth.image, **{option: upside_down})
    flipped = train(truth.image, flip_y=True, **{option: upside_down})
    assert flipped.to_bytes() == train(truth.image, **{option: marks}).to_bytes()


def test_one_seed_gives_one_model_on_any_backend():
    truth = tissue(0, (120, 130))
    backends = (support.backend_named("cpu", 1), support.backend_named("reference"))
    first, second = (train(truth.image, synapses=truth.synapses, backend=b) for b in backends)
    assert first.to_bytes() == second.to_bytes()


def test_rates_fall_from_node_to_node_and_negatives_fall_faster():
    rates = model_of("synapses").node_rates
    assert (np.diff(rates, axis=0) <= 0).all()
    assert rates[-1, 0] > 0.9 and rates[-1, 1] < 0.3


MASK = np.eye(263, 341, dtype=bool)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({}, UsageError, "either `membranes` or `synapses`"),
        ({"membranes": MASK, "synapses": MASK}, UsageError, "either"),
        ({"membranes": MASK, "negatives": MASK}, UsageError, "are for synapses"),
        ({"membranes": MASK, "learner": "perceptrons"}, UsageError, "needs `preset='discs'`"),
        ({"membranes": MASK, "preset": "discs", "nodes": 0}, UsageError, "at least 1"),
        ({"membranes": MASK.T}, InputError, "is 263 x 341 pixels, but image_0 is 341 x 263"),
        ({"membranes": MASK & False}, InputError, "mark no membranes"),
        ({"membranes": MASK + 2 * MASK[::-1] * ~MASK}, InputError, "no mask of membranes"),
        ({"membranes": [[5, 6]]}, InputError, "holds points"),
        ({"synapses": [[500, 6]]}, InputError, "x = 500, y = 6"),
        ({"synapses": [MASK, MASK]}, InputError, "2 arrays were given for 1 sections"),
    ],
)
def test_bad_labels_and_options_name_their_cause(options, error, words):
    with pytest.raises(error, match=words):
        train(tissue(0).image, **options)
