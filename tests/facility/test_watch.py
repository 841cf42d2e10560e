"""Live collection. Time is simulated: a test's script takes one step whenever watch sleeps."""

import json
import signal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from gpupick import Model
from gpupick.facility import own_model, watching
from tests import support
from tests.facility import helpers
from tests.facility.helpers import coordinate_files, save_mask, undisturbed

pytestmark = pytest.mark.usefixtures("project")


@pytest.fixture
def watch(monkeypatch):
    """Run watch beside a generator, which yields how many seconds it wants to wait."""

    def watch(script, *call, source="mics"):
        clock = SimpleNamespace(now=0.0, due=0.0, is_done=False)

        def sleep(seconds):
            clock.now += seconds
            assert clock.now < 1000
            if clock.now >= clock.due and not clock.is_done:
                wait = next(script, None)
                clock.due, clock.is_done = clock.now + (wait or 0), wait is None

        now = lambda: clock.now  # noqa: E731
        monkeypatch.setattr(watching, "time", SimpleNamespace(sleep=sleep, monotonic=now, time=now))
        call = call or ("--model", "model.npz")
        result = support.run("watch", source, "--out", "out", "--idle-exit", 100, *call)
        assert clock.is_done
        return result

    return watch


def status():
    return json.loads(Path("out/status.json").read_text())


def test_files_are_picked_once_as_they_arrive(watch, scanned):
    def script():
        yield 5
        assert len(coordinate_files("out")) == status()["picked"] == 3
        assert status()["state"] == "watching"
        helpers.add_micrographs([3], "mics/square2")
        support.save_micrograph("mics/m0_PS.mrc", helpers.small_image(0))
        yield 5
        assert len(coordinate_files("out")) == 4

    assert watch(script()).exit_code == 0
    assert len(scanned) == 4 and coordinate_files("out") == undisturbed()
    picks = sum(int(row["picks"]) for row in helpers.table().values())
    expected = {"state": "finished", "found": 4, "waiting": 0, "companions": 1, "picks": picks}
    assert status().items() >= expected.items()


@pytest.mark.parametrize("stall_s", [10, 80])
@pytest.mark.parametrize("how", ["appended", "preallocated", "filled from the end", "rewritten"])
def test_slowly_written_file_ends_with_the_final_files_picks(watch, how, stall_s):
    final, other = (Path(f"mics/m{i}.mrc").read_bytes() for i in (0, 1))
    half = len(final) // 8 * 4
    first = {
        "appended": final[:half],
        "preallocated": final[:half].ljust(len(final), b"\0"),
        "filled from the end": final[:1024].ljust(half, b"\0") + final[half:],
        "rewritten": other,
    }[how]

    def script():
        Path("mics/slow.mrc").write_bytes(first)
        yield stall_s
        if stall_s < watching.INCOMPLETE_FILE_WAIT_S and how in ("appended", "preallocated"):
            assert not Path("out/slow_autopick.star").exists()
            assert (status()["waiting"], status()["failed"]) == (1, 0)
        with Path("mics/slow.mrc").open("r+b") as file:
            file.write(final)

    assert watch(script()).exit_code == 0
    found = coordinate_files("out")
    assert found["slow_autopick.star"] == found["m0_autopick.star"] and found == undisturbed()


def test_growing_list_is_followed_through_half_rows_and_rewrites(watch):
    def script():
        yield 3  # there is no list yet
        helpers.write_list("list.star", ["mics/m0.mrc"])
        with Path("list.star").open("a", buffering=1) as file:
            print("mics/m1.m", end="", file=file, flush=True)
            yield 5
            assert list(coordinate_files("out")) == ["mics/m0_autopick.star"]
            file.write("rc 1\nmics/m7.mrc 1\n")
        yield 5
        whole = Path("list.star").read_text()
        Path("list.star").write_text("")
        yield 5
        Path("list.star").write_text(whole)
        helpers.add_micrographs([7])

    assert watch(script(), source="list.star").exit_code == 0
    assert sorted(helpers.table()) == ["mics/m0.mrc", "mics/m1.mrc", "mics/m7.mrc"]


def test_renamed_file_is_listed_once_and_a_bad_one_sets_the_status(watch):
    def script():
        Path("mics/bad.mrc").write_text("rubbish")
        yield 5
        Path("mics/m2.mrc").rename("mics/final.mrc")

    assert watch(script()).exit_code == 1
    assert sorted(helpers.table()) == [f"mics/{n}.mrc" for n in ("bad", "final", "m0", "m1")]
    assert (status()["picked"], status()["failed"]) == (3, 1)


def test_weighted_sum_that_arrives_later_replaces_the_plain_one(watch):
    def script():
        yield 5
        support.save_micrograph("mics/m0_DW.mrc", helpers.small_image(4))

    assert watch(script()).exit_code == 0
    assert coordinate_files("out") == undisturbed() and status()["picked"] == 3


def test_mask_that_comes_late_is_applied(watch):
    Path("masks").mkdir()

    def script():
        yield 5
        save_mask("masks/m1.png")

    result = watch(script(), "--model", "model.npz", "--mask", "masks")
    assert "holds no mask" in result.stderr
    assert (
        coordinate_files("out") == undisturbed("--mask", "masks") != undisturbed("--reset", "mask")
    )


def test_it_follows_a_setting_that_another_call_changes(watch):
    def script():
        yield 5
        assert (
            helpers.finish(helpers.start(*helpers.PICK, "--out", "out", *helpers.stricter()))[0]
            == 0
        )
        helpers.add_micrographs([3])

    result = watch(script())
    assert "left out" not in result.output and "in 4 micrographs" in result.output
    assert coordinate_files("out") == undisturbed(*helpers.stricter())


def test_input_that_never_comes_is_an_error(watch):
    result = watch(iter([]), source="typo")
    assert result.exit_code == 1 and "typo: no such file" in result.stderr
    assert status()["state"] == "failed"


@pytest.mark.parametrize("train_after", [5, 50])
def test_training_waits_for_enough_files_or_for_the_end(watch, trainings, train_after):
    def script():
        Path("mics/bad.mrc").write_text("rubbish")
        support.save_micrograph("mics/m3.mrc", support.micrograph(0).image)
        yield 70
        assert not trainings and status()["state"] == "waiting for micrographs"
        Path("mics/bad.mrc").unlink()
        support.save_micrograph("mics/m4.mrc", support.micrograph(1).image)
        yield 5
        helpers.add_micrographs([5])

    assert watch(script(), "--diameter", "150A", "--train-after", train_after).exit_code == 0
    assert [len(names) for names in trainings] == [min(train_after, 6)]
    assert coordinate_files("out") == undisturbed("--model", "out/model.npz")


def add_bare_ice(seeds):
    """Micrographs with ice crystals of many sizes, and no particles."""
    for seed in seeds:
        rng = np.random.default_rng(20 + seed)
        image, (y, x) = rng.normal(size=(421, 517)), np.indices((421, 517))
        for radius in np.minimum(3 + 3 * rng.pareto(2, 100), 16):
            cy, cx = rng.uniform(0, image.shape)
            image -= radius / 12 * (np.hypot(x - cx, y - cy) < radius)
        support.save_micrograph(f"live/ice{seed}.mrc", image.astype(np.float32))


@pytest.fixture
def watch_bare_ice(watch, monkeypatch):
    """Watch a session that opens on two such micrographs, and waits for four at most."""
    monkeypatch.setattr(own_model, "ENOUGH_FOR_WEAK_EVIDENCE", 4)
    monkeypatch.setattr("gpupick.particles.training.sizing._FOUND", 0)  # only unsure
    add_bare_ice(range(2))
    return lambda script: watch(script, "--diameter", "150A", "--train-after", 2, source="live")


def test_model_of_bare_ice_is_not_kept_for_the_particles_that_follow(watch_bare_ice, trainings):
    def script():
        yield 5
        assert "not certain that the first 2" in status()["last_warning"]
        assert status()["picked"] == 0 and not Path("out/model.npz").exists()
        for seed in range(2):
            support.save_micrograph(f"live/m{seed}.mrc", support.micrograph(seed).image)
            yield 5

    assert watch_bare_ice(script()).exit_code == 0
    assert list(map(len, trainings)) == [2, 4]
    model, unseen = Model.load("out/model.npz"), support.micrograph(2)
    assert support.f1(support.pick(model, unseen.image), unseen) > 0.8


@pytest.mark.parametrize("n_in_all", [2, 4])
def test_wait_for_particles_ends_with_a_warning(watch_bare_ice, trainings, n_in_all):
    def script():
        yield 5
        add_bare_ice(range(2, n_in_all))
        yield 5
        assert status()["picked"] == (4 if n_in_all == 4 else 0)

    result = watch_bare_ice(script())
    # Each training says so, and so do the last lines.
    assert result.exit_code == 0 and result.stderr.count("It is not certain") == 3
    assert status()["picked"] == n_in_all and list(map(len, trainings)) == [2, n_in_all]


def test_watch_replaces_a_model_of_too_few_micrographs(watch, trainings):
    def script():
        yield 5
        assert (status()["picked"], status()["model"]) == (3, "")
        helpers.add_micrographs(range(3, 8))

    for seed in range(2):
        support.save_micrograph(f"mics/m{seed}.mrc", support.micrograph(seed).image)
    assert support.run("pick", "mics", "--diameter", "150A", "--out", "out").exit_code == 0
    assert watch(script(), "--diameter", "150A").exit_code == 0
    assert list(map(len, trainings)) == [3, 8] and "has grown to 8" in status()["model"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_stops_it_cleanly(number, launch):
    process = launch(*helpers.WATCH, "--model", "model.npz", "--out", "out")
    helpers.wait_for(Path("out/autopick.star").exists, process)
    process.send_signal(number)
    code, output = helpers.finish(process)
    assert code == 0 and "Traceback" not in output
    assert status()["state"] == "stopped" and coordinate_files("out")


def test_the_warning_of_a_missing_folder_goes_when_it_appears(watch):
    def script():
        yield 5
        assert "later" in status()["last_warning"]
        Path("later").mkdir()
        yield 5
        assert status()["last_warning"] == ""

    assert watch(script(), source="later").exit_code == 0
