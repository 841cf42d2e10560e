"""Runs that are killed, stopped, or left without space."""

import errno
import itertools
import os
import random
import resource
import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from gpupick.formats import read_star
from tests.facility import helpers
from tests.facility.helpers import PICK, WATCH, coordinate_files, n_written, pick, undisturbed

pytestmark = pytest.mark.usefixtures("project")
WATCH_TO_THE_END = (*WATCH, "--model", "model.npz", "--idle-exit", 0.2)


class Killed(BaseException):
    pass


def failing_from(step, error, monkeypatch):
    """Let `step` renames and deletions of outputs happen, and no more."""
    steps = itertools.count()

    def guarded(action):
        def act(path, *arguments, **options):
            is_cleaning_up = action.__name__ == "unlink" and Path(path).suffix in (".tmp", ".lock")
            if not is_cleaning_up and next(steps) >= step:
                raise error
            return action(path, *arguments, **options)

        return act

    monkeypatch.setattr(os, "replace", guarded(os.replace))
    monkeypatch.setattr(os, "unlink", guarded(os.unlink))


def assert_list_is_whole():
    if Path("out/autopick.star").exists():
        files = read_star("out/autopick.star")["coordinate_files"]["rlnMicrographCoordinates"]
        assert all(Path(file).exists() for file in files)


def test_after_death_at_any_write_a_bare_rerun_gives_the_old_settings_or_the_new(monkeypatch):
    stricter = helpers.stricter()
    old, new = undisturbed(), undisturbed(*stricter)
    for step in itertools.count():
        shutil.rmtree("out", ignore_errors=True)
        pick()
        with monkeypatch.context() as patch, suppress(Killed):
            failing_from(step, Killed(), patch)
            pick(*stricter)
            break
        assert helpers.support.run("pick", "mics", "--out", "out").exit_code == 0
        assert coordinate_files("out") in (old, new)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_joined_cs_never_disagrees_with_its_parts(number, launch):
    helpers.add_micrographs(range(3, 200))
    pick("--format", "cs")
    stamp = Path("out/m0.cs").stat().st_mtime_ns
    process = launch(*PICK, "--out", "out", *helpers.stricter(), "--stride", 2)
    helpers.wait_for(lambda: Path("out/m0.cs").stat().st_mtime_ns != stamp, process)
    process.send_signal(number)
    helpers.finish(process)
    assert Path("out/autopick.cs").exists() or number == signal.SIGKILL
    if Path("out/autopick.cs").exists():
        parts = (np.load(path)["uid"].tolist() for path in Path("out").glob("m*.cs"))
        assert sorted(np.load("out/autopick.cs")["uid"]) == sorted(itertools.chain(*parts))


@pytest.mark.parametrize("earlier", [None, (), ("--format", "box")])
@pytest.mark.parametrize("same_call_again", [True, False])
def test_death_before_any_one_write_is_made_good(earlier, same_call_again, monkeypatch):
    Path("mics/m2.mrc").unlink()
    stricter = helpers.stricter()
    stricter += ("--format", "star")
    then = stricter if same_call_again else ("--reset", "threshold,format")
    expected = undisturbed(*then)
    for step in itertools.count():
        shutil.rmtree("out", ignore_errors=True)
        if earlier is not None:
            pick(*earlier)
        with monkeypatch.context() as patch:
            failing_from(step, Killed(), patch)
            try:
                pick(*stricter)
                break
            except Killed:
                pass
        assert_list_is_whole()
        assert pick(*then).exit_code == 0
        assert coordinate_files("out") == expected
        assert not (same_call_again and list(Path("out").glob("*.box")))
    assert step >= 8  # two records, two coordinate files and four writes for the summary


@pytest.mark.parametrize("call", [PICK, WATCH_TO_THE_END], ids=["pick", "watch"])
def test_killed_at_random_moments_it_ends_as_if_undisturbed(call, launch):
    helpers.add_micrographs(range(3, 240))
    expected, rng, counts = undisturbed(), random.Random(5), []
    for _ in range(3):
        goal, process = n_written() + rng.randint(1, 25), launch(*call, "--out", "out")
        helpers.wait_for(lambda goal=goal: n_written() >= min(goal, 240), process)
        time.sleep(rng.uniform(0, 0.004))
        process.kill()
        process.wait()
        counts.append(n_written())
        for path in Path("out").glob("*_autopick.star"):
            assert path.read_bytes() == expected[path.name]
    assert counts[0] < 240
    assert helpers.support.run(*call, "--out", "out").exit_code == 0
    assert coordinate_files("out") == expected


def test_pick_that_is_told_to_stop_lists_what_it_has_done(launch):
    helpers.add_micrographs(range(3, 400))
    process = launch(*PICK, "--out", "out")
    helpers.wait_for(n_written, process)
    process.terminate()
    status, output = helpers.finish(process)
    assert status == 128 + signal.SIGTERM and "Traceback" not in output
    assert 0 < len(coordinate_files("out")) < 400


def test_full_disk_gives_one_error_and_a_rerun_finishes(monkeypatch):
    def until_one_is_written(*paths, replace=os.replace):
        if n_written():
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(*paths)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", until_one_is_written)
        result = pick()
    assert result.exit_code == 1 and result.stderr.count("No space left") == 1
    assert n_written() == 1 and not list(Path("out").rglob("*.tmp"))
    assert pick().exit_code == 0
    assert coordinate_files("out") == undisturbed()


def test_write_that_the_system_cuts_short_leaves_no_part_of_a_file(launch):
    pick()
    before = coordinate_files("out")
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))  # noqa: E731
    process = launch(*PICK, "--out", "out", "--overlay", preexec_fn=limit)
    status, output = helpers.finish(process)
    assert status == 1 and "cannot be written" in output and "Traceback" not in output
    assert not [*Path("out").rglob("*.tmp"), *Path("out").glob("*.jpg")]
    assert pick("--overlay").exit_code == 0
    assert coordinate_files("out") == before and len(list(Path("out").glob("*.jpg"))) == 3
