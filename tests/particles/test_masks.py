"""What is masked by default, what is not, and the user's own masks."""

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.ndimage import gaussian_filter

import gpupick
from gpupick.errors import InputError
from gpupick.formats.images.mrc import write_mrc
from gpupick.particles.masks import is_masked
from tests.support import SPECIMEN, micrograph, pick, save_micrograph, train_on

UNSEEN, DIAMETER_PX = micrograph(7), SPECIMEN.diameter_px
Y, X = np.indices(SPECIMEN.shape_yx)
SD = UNSEEN.image.std()


def mask_of(model, image, **options):
    """Return the mask on the image's own pixels."""
    ((_, scanned),) = gpupick.Picker(model, "cpu", **options).scan_many([image], 5)
    return np.array(Image.fromarray(scanned.mask).resize(SPECIMEN.shape_yx[::-1]))


def outside_hole_px(turn_deg=30, radius_px=600, edge_px=110):
    """How far each pixel lies outside a hole whose edge passes `edge_px` from the centre."""
    turn, back_px = np.radians(turn_deg), radius_px - edge_px
    return np.hypot(X - 258 + back_px * np.cos(turn), Y - 210 + back_px * np.sin(turn)) - radius_px


def with_film(image, depth_px, darker_sd=0.7):
    """The edge has a bright fringe inside and a dark one outside."""
    fringe = -depth_px / 6 * np.exp(-((depth_px / 8) ** 2))
    return (image + SD * (2 * fringe - darker_sd * (depth_px > 0))).astype(np.float32)


def test_film_as_bright_as_the_ice_is_masked(small_model):
    depth_px = outside_hole_px()
    image = with_film(UNSEEN.image, depth_px, darker_sd=1.5)
    mask = mask_of(small_model, image - gaussian_filter(image, DIAMETER_PX))
    assert mask[depth_px > DIAMETER_PX / 2].all()
    assert not mask[depth_px < -1.5 * DIAMETER_PX].any()


@pytest.mark.parametrize("radius_px", [350, 900, 1e5])
@pytest.mark.parametrize("turn_deg", [0, 37, 100, 215, 290])
def test_film_is_masked_up_to_its_edge(small_model, turn_deg, radius_px):
    depth_px = outside_hole_px(turn_deg, radius_px)
    mask = mask_of(small_model, with_film(UNSEEN.image, depth_px))
    assert mask[depth_px > DIAMETER_PX / 2].mean() > 0.99
    assert not mask[depth_px < -1.5 * DIAMETER_PX].any()


def test_film_in_two_corners_is_masked(small_model):
    depth_px = np.maximum(outside_hole_px(40, 900, 190), outside_hole_px(220, 900, 190))
    mask = mask_of(small_model, with_film(UNSEEN.image, depth_px))
    assert mask[depth_px > DIAMETER_PX / 2].all()
    assert not mask[depth_px < -1.5 * DIAMETER_PX].any()


def test_film_gets_no_pick_unless_masks_are_off(small_model):
    depth_px = outside_hole_px()
    image = with_film(UNSEEN.image, depth_px)
    on_ice = is_masked(depth_px < -DIAMETER_PX, UNSEEN.particles.xy).sum()
    masked, unmasked = pick(small_model, image), pick(small_model, image, auto_mask=False)
    assert not is_masked(depth_px > 0, masked.xy).any()
    assert is_masked(depth_px < -DIAMETER_PX, masked.xy).sum() >= on_ice - 1
    assert is_masked(depth_px > DIAMETER_PX, unmasked.xy).sum() > 3


def test_film_gets_picks_where_its_mask_is_rubbed_out(small_model):
    depth_px = outside_hole_px()
    image, area = with_film(UNSEEN.image, depth_px), X > 420
    mask, before = mask_of(small_model, image, unmask=area), mask_of(small_model, image)
    assert before[X > 425].any() and not mask[X > 425].any()
    assert (mask == before)[X < 415].all()
    on_film = (depth_px > DIAMETER_PX) & (X > 430) & (X < 495) & (abs(Y - 210) < 190)
    n_found = is_masked(on_film, pick(small_model, image, unmask=area).xy).sum()
    assert n_found >= is_masked(on_film, UNSEEN.particles.xy).sum() - 1 > 0


def test_beside_film_over_nearly_all_the_image_the_edge_is_masked_and_the_ice_is_not(small_model):
    depth_px = outside_hole_px(radius_px=1e5, edge_px=-170)
    mask = mask_of(small_model, with_film(UNSEEN.image, depth_px))
    assert mask[np.abs(depth_px) < 3].mean() > 0.8
    assert not mask[depth_px < -1.5 * DIAMETER_PX].any()


CLEAN = {
    "support film": lambda: (
        UNSEEN.image
        + SD * (3 * gaussian_filter(np.random.default_rng(0).normal(size=X.shape), 2) - 3)
    ),
    "steep bowl": lambda: UNSEEN.image - 8 * SD * (np.hypot(X - 200, Y - 150) / 400) ** 2,
    "slope": lambda: UNSEEN.image + 6 * SD * (X + Y) / 900,
    "faint": lambda: micrograph(3, snr=0.02).image,
    "crowded": lambda: micrograph(3, count=110, snr=3).image,
    "few and strong": lambda: micrograph(3, count=6, snr=5).image,
}


@pytest.mark.parametrize("name", CLEAN)
def test_clean_images_are_not_masked(small_model, name):
    assert not mask_of(small_model, CLEAN[name]()).any()


@pytest.mark.parametrize("width_px", [24, 50, 75, 90, 130])
def test_ice_beside_a_filament_or_a_strand_of_film_is_not_masked(small_model, width_px):
    outside_px = np.abs(outside_hole_px(radius_px=1e5, edge_px=20)) - width_px / 2
    mask = mask_of(small_model, UNSEEN.image - SD * (outside_px < 0))
    assert mask[outside_px > 2 * DIAMETER_PX].mean() < 0.01
    assert width_px < 90 or mask[outside_px < 0].mean() > 0.95


@pytest.mark.parametrize("shape", ["blob", "crystal", "aggregate"])
def test_contaminants_are_masked_and_the_ice_around_them_is_not(small_model, shape):
    chain = [np.hypot(X - 120 - 36 * i, Y - 200 - 12 * (i % 2)) for i in range(7)]
    inside_px = {
        "blob": 32 - np.hypot(X - 300, Y - 170),
        "crystal": np.minimum(25 - np.abs(X - 300), 45 - np.abs(Y - 170)),
        "aggregate": 24 - np.min(chain, axis=0),
    }[shape]
    mask = mask_of(small_model, UNSEEN.image - 2.5 * SD * (inside_px > 0))
    assert mask[inside_px > 0].mean() > 0.95
    assert mask[inside_px < -2 * DIAMETER_PX].mean() < 0.005


def test_streaked_padding_is_masked_unless_masks_are_off(small_model):
    image = UNSEEN.image[:, np.maximum(X[0], 60)]
    assert mask_of(small_model, image)[:, :45].mean() > 0.99
    assert not mask_of(small_model, image, auto_mask=False).any()


@pytest.mark.parametrize("darker_sd", [0.7, 5])
@pytest.mark.parametrize("is_labelled", [True, False])
def test_film_that_holds_labels_is_picked(tmp_path, darker_sd, is_labelled):
    depth_px, simulated = outside_hole_px(edge_px=60), [micrograph(0), micrograph(1)]
    labels = [one.particles.xy for one in simulated]
    labels = [xy if is_labelled else xy[is_masked(depth_px < 0, xy)] for xy in labels]
    images = [with_film(one.image, depth_px, darker_sd) for one in simulated]
    options = {"diameter_px": DIAMETER_PX, "pixel_size_angstrom": 5, "trees": 12, "features": 200}
    gpupick.train(images, labels, backend="cpu", **options).save(tmp_path / "model.npz")
    model = gpupick.Model.load(tmp_path / "model.npz")
    picks = pick(model, with_film(UNSEEN.image, depth_px, darker_sd))
    n_there, n_picked = (
        is_masked(depth_px > 2 * DIAMETER_PX, xy).sum() for xy in (UNSEEN.particles.xy, picks.xy)
    )
    assert n_there > 4
    assert n_picked >= 0.7 * n_there if is_labelled else n_picked == 0
    assert ({"thick areas", "film"} <= set(model.auto_masks)) != is_labelled


def test_model_trained_with_masks_off_keeps_them_off():
    model = train_on([micrograph(0)], auto_mask=False)
    assert not mask_of(model, with_film(UNSEEN.image, outside_hole_px())).any()
    assert "Not masked: padding" in model.summary()[2]


LEFT_OUT = (Y < 150) & (X > 130)


def save_png(path, values):
    Image.fromarray(values).save(path)


MASK_FILES = {
    "a.png": lambda path: save_png(path, LEFT_OUT),
    "a_mask.png": lambda path: save_png(path, (LEFT_OUT * np.where(X > 300, 1, 2)).astype("u1")),
    "a.PNG": lambda path: save_png(path, (LEFT_OUT[..., None] * [255, 0, 0]).astype("u1")),
    "a.jpg": lambda path: save_png(path, LEFT_OUT * np.uint8(255)),
    "a.tif": lambda path: tifffile.imwrite(path, LEFT_OUT.repeat(2, 0).repeat(2, 1).astype("u2")),
    "a.mrc": lambda path: write_mrc(path, (0.1 + 0.8 * LEFT_OUT[2::4, 2::4]).astype("f4"), 20),
}


@pytest.mark.parametrize("name", MASK_FILES)
def test_own_mask_of_any_scale_and_type_removes_its_picks_alone(small_model, tmp_path, name):
    path = save_micrograph(tmp_path / "mics" / "a.mrc", UNSEEN.image)
    (tmp_path / "masks").mkdir()
    MASK_FILES[name](tmp_path / "masks" / name)
    assert (mask_of(small_model, path, mask=tmp_path / "masks") != LEFT_OUT).mean() < 0.006
    every, kept = pick(small_model, path), pick(small_model, path, mask=tmp_path / "masks")
    assert len(every) - len(kept) > 3
    assert set(map(tuple, kept.xy)) == set(map(tuple, every.xy[~is_masked(LEFT_OUT, every.xy)]))


def test_training_leaves_the_labels_under_an_own_mask(tmp_path):
    save_png(tmp_path / "mask.png", LEFT_OUT)
    model = train_on([micrograph(0)], mask=tmp_path / "mask.png")
    assert model.training["labels"] == (~is_masked(LEFT_OUT, micrograph(0).particles.xy)).sum() < 42


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (LEFT_OUT.T, "not the shape"),
        (UNSEEN.image - UNSEEN.image.mean(), "is no mask"),
        (UNSEEN.image + 100, "is no mask"),
    ],
)
def test_turned_mask_or_micrograph_is_refused(small_model, tmp_path, values, message):
    write_mrc(tmp_path / "mask.mrc", values.astype("f4"), 5)
    with pytest.raises(InputError, match=message):
        pick(small_model, UNSEEN.image, mask=tmp_path / "mask.mrc")


def test_folder_of_masks_cannot_serve_arrays(small_model, tmp_path):
    with pytest.raises(InputError, match="an array lacks"):
        pick(small_model, UNSEEN.image, mask=tmp_path)


def test_mostly_masked_training_images_keep_their_labels_and_get_no_remark(tmp_path, caplog):
    training, mask = [micrograph(seed) for seed in range(4)], tmp_path / "mask.png"
    Image.fromarray(255 * (np.indices(UNSEEN.image.shape)[1] > 170).astype(np.uint8)).save(mask)
    model = train_on(training, mask=mask)
    assert len(pick(model, training[0].image, mask=mask)) > 5
    assert len(pick(model, UNSEEN.image)) > 40
    assert "particles where" not in caplog.text
