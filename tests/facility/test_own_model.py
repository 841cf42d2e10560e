"""Picking without --model."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from gpupick.facility.job import ComputeOptions, Job
from gpupick.facility.own_model import OwnModel
from gpupick.facility.run import Shard, pick_all
from gpupick.formats import find_micrographs, read_labels
from gpupick.formats.images.mrc import write_mrc
from gpupick.formats.store import Store
from gpupick.length import Length
from gpupick.particles.model import Model
from tests import support
from tests.facility import helpers
from tests.filaments import specimens

CALL = ("pick", "mics", "--backend", "cpu", "--out", "out", "--diameter")


@pytest.fixture(autouse=True)
def whole_micrographs(project):
    for seed in range(2):
        support.save_micrograph(f"mics/m{seed}.mrc", support.micrograph(seed).image)


def test_model_is_trained_on_usable_files_once_until_the_call_changes(trainings):
    half_filled = support.micrograph(2).image.copy()
    half_filled[200:] = 0
    support.save_micrograph("mics/a_half_filled.mrc", half_filled)
    support.save_micrograph("mics/a_blank.mrc", np.ones((99, 101), np.float32))
    too_few = support.run(*CALL, "150A", "--train-after", 4)
    assert too_few.exit_code == 1 and "3 usable micrographs" in too_few.stderr
    support.run(*CALL, "150A")
    helpers.add_micrographs([5])
    support.run(*CALL, "150A", "--threshold", 0.4)
    assert trainings == [["m0", "m1", "m2"]]
    support.run(*CALL, "160A")
    assert len(trainings) == 2


def test_shards_that_start_together_train_once_and_end_with_the_full_list(trainings):
    helpers.add_micrographs(range(3, 12))
    job = Job(Path("out"), {"diameter": Length(150)}, compute=ComputeOptions("cpu", 1))
    listed = find_micrographs("mics").micrographs
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(lambda i: pick_all(job, listed, Shard(i, 3)), range(3)))
    assert len(trainings) == 1 and len(trainings[0]) == 12
    assert sum(len(run.entries) for run in runs) == 12
    assert helpers.coordinate_files("out") == helpers.undisturbed("--model", "out/model.npz")


def test_model_that_the_user_put_there_is_neither_used_nor_replaced(small_model):
    small_model.save("out/model.npz")
    result = support.run(*CALL, "150A")
    assert result.exit_code == 2 and "give it as --model" in result.stderr
    assert Path("out/model.npz").read_bytes() == small_model.to_bytes()


def test_pick_trains_on_all_given_labels_in_their_frame_and_only_once(project, trainings):
    simulated = support.micrograph(0)
    support.save_micrograph("a.mrc", simulated.image)
    x, y = simulated.particles.xy.T
    upside_down = np.c_[x, 420 - y]
    support.save_labels(Path("few/a.star"), upside_down[:5])  # too few to train on alone
    support.save_labels(Path("more/a.star"), upside_down[5:12])
    call = "pick a.mrc --labels more --labels few --flip-y --diameter 150A --backend cpu --out o"
    assert [support.run(*call.split()).exit_code for _ in range(2)] == [0, 0]
    assert trainings == [["a"]]
    (picks,) = read_labels("o", None).picks.values()
    assert support.f1(picks, simulated) > 0.8


def test_model_of_the_first_micrographs_is_replaced_once_there_are_enough(project, trainings):
    call = "pick mics --diameter 150A --backend cpu --out out"
    for arrivals in ([], range(3, 7), [7], [8]):
        helpers.add_micrographs(arrivals)
        assert support.run(*call.split()).exit_code == 0
    assert list(map(len, trainings)) == [3, 8]


def pick_into_out(*more):
    return support.run("pick", "mics", "--backend", "cpu", "--out", "out", *more)


def picked():
    return helpers.coordinate_files("out")


def labelled(n):
    support.save_labels(Path(f"clicks{n}/m0.star"), support.micrograph(0).particles.xy[:n])
    return "--labels", f"clicks{n}", "--diameter", "150A"


def test_model_that_labels_taught_is_reused_and_kept_when_others_replace_it(trainings):
    assert pick_into_out(*labelled(12)).exit_code == 0
    taught = Path("out/model.npz").read_bytes()
    assert "(0 scanned, 3 from stored peaks" in pick_into_out("--threshold", 0.7).stdout
    assert picked() == helpers.undisturbed("--model", "out/model.npz", "--threshold", 0.7)
    assert pick_into_out("--diameter", "160A", "--contrast", "bright").exit_code == 0
    assert picked() == helpers.undisturbed(
        "--model", "out/model.npz", "--diameter", "160A", "--contrast", "bright"
    )
    assert "until a run gives new labels" in pick_into_out("--seed", 3).stderr
    assert "is a model of particles" in pick_into_out("--filament-width", "80A").stderr
    assert len(trainings) == 1 and Path("out/model.npz").read_bytes() == taught
    result = pick_into_out(*labelled(14))
    (earlier,) = Path("out").glob("earlier_model_*.npz")
    assert earlier.read_bytes() == taught != Path("out/model.npz").read_bytes()
    assert str(earlier) in result.stdout


def test_options_of_the_first_training_need_not_be_repeated(trainings):
    pick_into_out("--diameter", "140A", "--seed", 2, "--pixel-size", 5)
    result = pick_into_out("--seed", 2)
    assert len(trainings) == 1 and "--diameter 140A --pixel-size 5" in result.stdout
    assert pick_into_out("--no-auto-mask").exit_code == 0
    model = Model.load("out/model.npz")
    assert (len(trainings), model.diameter_angstrom) == (2, 140)
    assert model.training["options"]["seed"] == 2
    assert not list(Path("out").glob("earlier_model_*"))


def test_model_of_the_page_is_reused_and_kept(small_model, trainings):
    unlabelled = replace(small_model, training=small_model.training | {"labels": 0})
    OwnModel(Store(Path("out"))).save(unlabelled, is_taught=True)
    from_page = Path("out/model.npz").read_bytes()
    Path("out/marked_mistakes").mkdir()
    result = pick_into_out("--diameter", "160A")
    assert result.exit_code == 0 and not trainings and "only with --marks out" in result.stderr
    assert pick_into_out(*labelled(12)).exit_code == 0 and len(trainings) == 1
    assert [path.read_bytes() for path in Path("out").glob("earlier_model_*")] == [from_page]


def test_rerun_of_filaments_takes_their_options_without_the_width():
    for seed in (10, 11):
        specimens.save(Path("fibres"), f"m{seed}", specimens.micrograph(seed))
    call = "pick", "fibres/mics", "--backend", "cpu", "--out", "out"
    assert support.run(*call, "--filament-width", "80A").exit_code == 0
    result = support.run(*call, "--spacing", "60A", "--format", "start-end")
    assert result.exit_code == 0 and "(0 scanned, 2 from stored peaks" in result.stdout
    assert "filaments are traced" in support.run(*call, "--min-distance", "9A").stderr


def test_micrographs_whose_last_rows_are_zero_are_trained_on(trainings):
    Path("mics/m2.mrc").unlink()
    for seed in range(2):
        padded = np.pad(support.micrograph(seed).image, ((0, 8), (0, 0)))
        support.save_micrograph(f"mics/m{seed}.mrc", padded)
    assert pick_into_out().exit_code == 0 and trainings == [["m0", "m1"]]


def test_earlier_batches_are_picked_again_with_a_model_that_is_trained_again(trainings):
    call = "--backend", "cpu", "--out", "out"
    support.run("pick", "mics/m0.mrc", "--diameter", "150A", *call)
    support.run("pick", "mics/m1.mrc", "mics/m2.mrc", "--diameter", "170A", *call)
    assert trainings == [["m0"], ["m1", "m2", "m0"]]
    assert picked() == helpers.undisturbed("--model", "out/model.npz")


def test_batch_with_a_pixel_size_of_its_own_trains_nothing(trainings):
    call = "--backend", "cpu", "--out", "out"
    support.run("pick", "mics/m0.mrc", "--diameter", "150A", *call)
    before = picked()
    assert support.run("pick", "mics/m1.mrc", "--pixel-size", 4.5, *call).exit_code == 0
    assert len(trainings) == 1 and before.items() < picked().items()


def test_first_header_in_nm_is_named_and_does_not_set_the_box(trainings):
    write_mrc("mics/a.mrc", support.micrograph(3).image, 0.5)
    Path("mics/m2.mrc").unlink()
    result = pick_into_out("--diameter", "150A")
    assert "box of about 48 px" in result.stdout
    assert "mics/a.mrc: its pixel size is a tenth" in result.stderr


def test_model_of_the_first_release_ends_with_the_advice_to_train_again():
    result = helpers.pick("--model", helpers.ROOT / "tests/released/format_1/particles.npz")
    assert result.stderr.splitlines()[-1].endswith("train it again")
