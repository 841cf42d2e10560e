"""One seed gives one model, and one model the same picks, wherever it runs."""

import numpy as np
import pytest

import gpupick
from gpupick.backends.cuda.backend import CudaBackend
from gpupick.backends.parity import first_disagreement
from gpupick.formats import open_image, read_labels
from tests.support import assert_same_picks, backend_named, micrograph, pick, train_on
from tools.emulator import emulated_cupy

TINY = {"trees": 3, "features": 24}


def tiny(seed, particle="globular"):
    return micrograph(seed, shape_yx=(211, 263), count=14, particle=particle, snr=1.0)


@pytest.mark.parametrize(
    ("particle", "learner", "n_orientations"),
    [("globular", "trees", 1), ("elongated", "trees", 12), ("globular", "qda", 1)],
)
def test_model_and_picks_are_identical_on_every_backend(
    quick_backend, particle, learner, n_orientations
):
    training, unseen = [tiny(0, particle), tiny(1, particle)], tiny(2, particle).image
    expected = train_on(training, backend=backend_named("cpu", 1), learner=learner, **TINY)
    model = train_on(training, backend=quick_backend, learner=learner, **TINY)
    assert model.detector.orientations.count == n_orientations
    assert model.to_bytes() == expected.to_bytes()
    assert_same_picks(
        pick(model, unseen, quick_backend, threshold=0), pick(model, unseen, threshold=0)
    )


def test_with_nothing_given_every_backend_gives_the_same_model_and_picks(quick_backend):
    images = [tiny(seed).image for seed in range(2)]
    model, expected = (gpupick.train(images, backend=b, **TINY) for b in (quick_backend, "cpu"))
    assert model.to_bytes() == expected.to_bytes()
    assert_same_picks(*(gpupick.Picker(model, b).pick(images[0]) for b in (quick_backend, "cpu")))


def test_thread_count_does_not_change_the_model_but_the_seed_does(small_model):
    training = [micrograph(0), micrograph(1)]
    assert train_on(training, threads=5).to_bytes() == small_model.to_bytes()
    other = train_on(training, seed=1).detector.cascade.trees.leaves
    assert not np.array_equal(other, small_model.detector.cascade.trees.leaves)


def test_labels_that_are_listed_several_times_count_once(small_model):
    training = [micrograph(0), micrograph(1)]
    expanded = [one.particles.xy.repeat(4, axis=0) for one in training]
    assert train_on(training, expanded).to_bytes() == small_model.to_bytes()


@pytest.mark.parametrize("batch_size", [1, 3])
def test_batches_of_mixed_shapes_give_each_image_its_own_picks(
    quick_backend, small_model, batch_size
):
    images = [tiny(seed).image[: 150 + 20 * (seed % 3 == 1), :170] for seed in range(7)]
    picker = gpupick.Picker(small_model, quick_backend, batch_size=batch_size, threshold=0)
    results = list(picker.pick_many(images, pixel_size_angstrom=5))
    for image, (given, picks) in zip(images, results, strict=True):
        assert given is image
        assert_same_picks(picks, pick(small_model, image, threshold=0))


@pytest.mark.parametrize("on_card", [False, True])
def test_a_batch_sleeps_once_and_downloads_little_into_pinned_memory(small_model, on_card):
    cupy = emulated_cupy(checked=False)
    images = [micrograph(2, shape_yx=(704, 704), count=100).image] * 3  # 470 working pixels across
    backend = CudaBackend(threads=1, cupy=cupy)
    assert first_disagreement(backend) is None  # as at every start
    for counter in (cupy.counts.launches, cupy.counts.waits, cupy.counts.downloaded_bytes):
        counter.clear()
    picker = gpupick.Picker(small_model, backend, batch_size=3)
    found = list(picker.pick_many(list(map(cupy.asarray, images)) if on_card else images, 5))
    assert_same_picks(found[2][1], pick(small_model, images[2]))
    assert cupy.counts.launches["scan_shared_tiles"] == cupy.counts.launches["quantise"] == 1
    # CuPy arrays are waited for first, as another stream may still be writing them.
    assert +cupy.counts.waits == {"sleeping": 1} | ({"spinning": 1} if on_card else {})
    assert list(cupy.counts.downloaded_bytes) == ["pinned"]
    assert cupy.counts.downloaded_bytes["pinned"] < 100_000 * len(images)


def test_a_broken_array_on_the_card_is_refused_alone(small_model):
    backend, image = backend_named("emulated-unchecked"), tiny(3).image
    images = map(backend.upload, (np.where(image == image.max(), np.nan, image), image))
    (_, broken), (_, sound) = gpupick.Picker(small_model, backend).scan_many(list(images), 5)
    assert isinstance(broken, gpupick.InputError) and "NaN" in str(broken)
    assert len(sound.peaks) > 10


def test_boosting_waits_once_however_many_trees_it_grows():
    def n_waits(trees):
        cupy = emulated_cupy(checked=False)
        train_on([tiny(0)], backend=CudaBackend(1, cupy=cupy), trees=trees, features=8)
        return cupy.counts.launches["add_leaves"], cupy.counts.waits

    (few, waits), (many, more_waits) = n_waits(1), n_waits(4)
    assert many == 4 * few and list(waits) == ["sleeping"]
    # The only further ones count what passes each stage.
    assert more_waits["sleeping"] - waits["sleeping"] < 4


def test_batches_shrink_to_stay_under_the_memory_cap(small_model, monkeypatch):
    monkeypatch.setattr("gpupick.backends.cuda.scanning.TABLE_BYTES_CAP", 1_000_000)  # two images
    picker = gpupick.Picker(small_model, CudaBackend(threads=1, cupy=emulated_cupy(checked=False)))
    for image, picks in picker.pick_many([tiny(3).image] * 4, pixel_size_angstrom=5):
        assert_same_picks(picks, pick(small_model, image))
    assert picker.batch_size == 2


@pytest.mark.hardware
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_cupy_arrays_give_the_picks_of_numpy_arrays(small_model, dtype):
    backend, image = backend_named("cuda"), micrograph(2).image.astype(dtype)
    import cupy

    expected = pick(small_model, image[::-1])
    assert_same_picks(pick(small_model, cupy.asarray(image)[::-1], backend), expected)
    assert_same_picks(pick(small_model, cupy.asarray(image)[::-1], "cpu"), expected)


@pytest.mark.shared_data
def test_real_micrograph_trains_and_picks_alike_on_every_backend(quick_backend, shared_data):
    folder, name = shared_data / "particles" / "apoferritin", "May08_03.05.02.bin_avg"
    image = open_image(folder / "train" / f"{name}.mrc").read()
    (labels,) = read_labels(folder / "train_labels" / f"{name}.star", None).picks.values()
    inside = labels.xy[labels.xy[:, 1] < 300]
    model, expected = (
        gpupick.train(image[:300], inside, diameter_px=39, backend=b, trees=6, features=60)
        for b in (quick_backend, "cpu")
    )
    assert model.to_bytes() == expected.to_bytes()
    picks, expected_picks = (
        gpupick.Picker(model, b).pick(image[300:]) for b in (quick_backend, "cpu")
    )
    assert_same_picks(picks, expected_picks)
    unseen = labels.xy[labels.xy[:, 1] > 320] - (0, 300)
    assert (np.linalg.norm(unseen[:, None] - picks.xy, axis=2).min(axis=1) < 13).mean() > 0.8


@pytest.mark.shared_data
@pytest.mark.parametrize(
    "name", ["emulated-unchecked", pytest.param("cuda", marks=pytest.mark.hardware)]
)
def test_cuda_trains_on_real_micrographs_with_nothing_given_as_the_cpu_does(name, shared_data):
    paths = sorted((shared_data / "particles" / "apoferritin" / "test").iterdir())[:2]
    backends = backend_named(name), "cpu"
    model, expected = (gpupick.train(paths, backend=backend) for backend in backends)
    assert model.to_bytes() == expected.to_bytes()
    for path in paths:
        picks, expected_picks = (gpupick.Picker(model, backend).pick(path) for backend in backends)
        assert len(picks) > 100
        assert_same_picks(picks, expected_picks)
