"""The hardware check, rehearsed against the emulator."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np

from benchmarks.speed import comparisons
from tools.emulator import emulated_cupy
from tools.hardware_check.__main__ import ROOT, STEPS
from tools.hardware_check.shadow import OPERATIONS
from tools.hardware_check.tasks import Tasks

HANG = "float total = 0; for (volatile int forever = 1; forever;) {}"
# Packages that the machine with the card may lack.
BARE = """
import runpy, sys
sys.modules.update(dict.fromkeys(["mrcfile", "imagecodecs", "jinja2", "starfile"]))
runpy.run_module("tools.hardware_check.tasks", run_name="__main__")
"""


@contextmanager
def checking(out, *options):
    command = [sys.executable, "-m", "tools.hardware_check", "--emulate", "--out", out, *options]
    with subprocess.Popen(list(map(str, command)), cwd=ROOT) as process:
        yield process


def planted(folder, start_of_the_sum):
    kernels = shutil.copytree(ROOT / "kernels", folder / "kernels")
    sound = (kernels / "shrink.cu").read_text()
    (kernels / "shrink.cu").write_text(sound.replace("float total = 0;", start_of_the_sum))
    return kernels


def steps_in(out):
    return json.loads((out / "hardware.json").read_text())["steps"]


def statuses(out):
    return {name: step["status"] for name, step in steps_in(out).items()}


def test_every_operation_has_a_step_before_any_timing():
    names = list(STEPS)
    assert (
        {"shrink", "scan", "boost", "infer"} < set(OPERATIONS) < set(names[: names.index("whole")])
    )


def test_sanitizers_reach_every_kernel_on_a_bare_machine(tmp_path):
    places = {"out": str(tmp_path), "work": str(tmp_path), "kernels": str(ROOT / "kernels")}
    settings = json.dumps(places | {"emulate": True, "limit_s": 600})
    command = [sys.executable, "-c", BARE, settings, "without_pool"]
    assert '"kernels_missed": []' in subprocess.check_output(command, cwd=ROOT, text=True)


def rehearsal(folder):
    return Tasks(str(folder), str(ROOT / "kernels"), str(folder), emulate=True, limit_s=600)


def test_sanitizers_reach_the_opt_in_on_the_card_with_the_least_shared_memory(tmp_path):
    tasks = rehearsal(tmp_path)
    tasks.cupy = emulated_cupy(checked=False, shared_limit_bytes=64 << 10)
    tasks.without_pool()


def test_the_steps_that_train_and_pick_pass_on_sound_kernels(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("tools.hardware_check.tasks.PROCESS_COUNTS", (2,))
    for step in ("start_up", "whole", "processes", *comparisons.NAMES):
        task, *arguments = STEPS[step].task
        getattr(rehearsal(tmp_path), task)(*arguments)
    printed = capsys.readouterr().out
    assert all(f'"{name}": ' in printed for name in ("f1", "files_a_second_by_processes"))
    assert printed.count('"times_the_cores": ') == len(comparisons.NAMES)


def test_planted_faults_are_brought_back_and_stop_nothing_else(tmp_path):
    kernels, out = planted(tmp_path, "float total = 1;"), tmp_path / "out"
    with (kernels / "peaks.cu").open("a") as file:
        file.write("int first = no_such_name;\nint second = nor_this_one;\n")
    with checking(out, "--kernels", kernels, "--steps", "shrink", "peaks", "tables") as process:
        assert process.wait() == 1
    assert statuses(out) == {"shrink": "failed", "peaks": "failed", "tables": "passed"}
    log = (out / "hardware.log").read_text()
    assert all(text in log for text in ("Traceback", "no_such_name", "nor_this_one"))
    with np.load(out / "differences.npz") as arrays:
        np.testing.assert_allclose(arrays["shrink.found"] - arrays["shrink.expected"], 1, atol=1e-4)
        assert {"shrink.image", "shrink.step_px", "peaks.hits"} <= set(arrays)


def test_a_cut_off_keeps_what_was_done(tmp_path):
    steps = "--steps", "machine", "shrink", "peaks"
    with checking(tmp_path, "--kernels", planted(tmp_path, HANG), *steps) as process:
        while (
            not (tmp_path / "hardware.json").exists() or statuses(tmp_path)["shrink"] == "not run"
        ):
            assert process.poll() is None
            time.sleep(0.05)
        process.terminate()
    assert statuses(tmp_path) == {"machine": "passed", "shrink": "cut off", "peaks": "not run"}
    assert steps_in(tmp_path)["machine"]["card"] == "Emulated GPU, device 0"


def test_a_kernel_that_hangs_is_ended_at_the_time_limit(tmp_path):
    options = "--kernels", planted(tmp_path, HANG), "--seconds", 3, "--steps", "shrink", "peaks"
    with checking(tmp_path, *options) as process:
        assert process.wait() == 1
    assert statuses(tmp_path) == {"shrink": "timed out", "peaks": "not run"}


def test_tests_that_all_skip_do_not_pass(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with checking(tmp_path, "--steps", "tests") as process:
        assert process.wait() == 1
    step = steps_in(tmp_path)["tests"]
    assert step["status"] == "failed" and list(step["tests"]) == ["skipped"]
