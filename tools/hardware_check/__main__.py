"""Checks and times the cuda backend, the most valuable step first.

Each step is a process with a time limit, since a fault on the card spoils its whole process.
hardware.json, hardware.log and differences.npz are written as it goes.
"""

import argparse
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed import comparisons
from gpupick.formats.output import write_bytes
from tools.hardware_check.shadow import OPERATIONS

ROOT = Path(__file__).parents[2]
FIGURES_MARK = "Figures: "
LEAST_STEP_S = 2


class Step(NamedTuple):
    """`task` is a function in tasks.py, with its argument."""

    task: tuple[str, ...]
    limit_s: float
    sanitizer: str = ""


def _sanitized(tool: str) -> dict[str, Step]:
    return {tool: Step(("without_pool",), 45, tool)}


STEPS = {
    "machine": Step(("machine",), 30),
    "compile": Step(("compile_kernels",), 60),
    **{name: Step(("operation", name), 20) for name in OPERATIONS},
    "start_up": Step(("start_up",), 20),
    **_sanitized("memcheck"),
    "whole": Step(("whole",), 200),  # it simulates the inputs and compiles the host's code too
    **{name: Step(("comparison", name), 60) for name in comparisons.NAMES},
    "processes": Step(("processes",), 60),
    **_sanitized("racecheck"),
    **_sanitized("initcheck"),
    **_sanitized("synccheck"),
    "tests": Step(("hardware_tests",), 200),
}


def kernels_digest(folder: Path) -> str:
    """Identify the kernel sources, so that a result can be told from a stale one."""
    sources = b"".join(path.read_bytes() for path in sorted(folder.iterdir()))
    return hashlib.sha256(sources).hexdigest()[:16]


def run_step(step: Step, limit_s: float, settings: dict, log_path: Path) -> dict:
    """Return the step's status, its seconds and whatever figures it had printed."""
    command = [sys.executable, "-u", "-m", "tools.hardware_check.tasks"]
    command += [json.dumps(settings | {"limit_s": limit_s}), *step.task]
    if step.sanitizer and not settings["emulate"]:
        places = os.pathsep.join([os.environ.get("PATH", ""), "/usr/local/cuda/bin"])
        if not (sanitizer := shutil.which("compute-sanitizer", path=places)):
            return {"status": "not run", "reason": "compute-sanitizer is not installed"}
        command[:0] = [sanitizer, "--tool", step.sanitizer, "--error-exitcode", "1"]
    start = time.monotonic()
    with log_path.open("ab") as log, log_path.open(errors="replace") as written:
        written.seek(0, os.SEEK_END)
        process = subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log, process_group=0)
        try:
            status = "failed" if process.wait(limit_s) else "passed"
        except subprocess.TimeoutExpired:
            status = "timed out"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        outcome = {"status": status, "seconds": round(time.monotonic() - start, 1)}
        for line in written:
            if line.startswith(FIGURES_MARK) and line.endswith("\n"):
                outcome |= json.loads(line.removeprefix(FIGURES_MARK))
    return outcome


def main() -> int:
    parser = argparse.ArgumentParser("python -m tools.hardware_check", description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS, help="default: all")
    parser.add_argument("--seconds", type=float, default=570, help="the limit for all steps")
    parser.add_argument("--kernels", type=Path, default=ROOT / "kernels", help="other sources")
    parser.add_argument("--emulate", action="store_true", help="rehearse, with tiny inputs")
    work = Path(tempfile.gettempdir(), "gpupick-benchmarks")
    parser.add_argument("--work", type=Path, default=work, help="where simulated files are kept")
    arguments = parser.parse_args()
    end, out = time.monotonic() + arguments.seconds, arguments.out.absolute()
    settings = {name: str(vars(arguments)[name].absolute()) for name in ("out", "kernels", "work")}
    settings["emulate"] = arguments.emulate
    steps = {name: {"status": "not run"} for name in arguments.steps}
    report = {"emulated": arguments.emulate, "kernels": kernels_digest(arguments.kernels)}

    def note(name: str, outcome: dict) -> None:
        steps[name] = outcome
        write_bytes(out / "hardware.json", json.dumps(report | {"steps": steps}, indent=1).encode())

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # ends the step too
    for name in ("hardware.log", "differences.npz"):
        (out / name).unlink(missing_ok=True)
    for name in steps:
        limit_s = min(
            STEPS[name].limit_s * (10 if arguments.emulate else 1), end - time.monotonic()
        )
        if limit_s < LEAST_STEP_S:
            note(name, {"status": "not run", "reason": "no time was left"})
        else:
            note(name, {"status": "cut off"})  # it stands only if this process is killed
            with (out / "hardware.log").open("a") as log:
                log.write(f"\n===== {name} =====\n")
            note(name, run_step(STEPS[name], limit_s, settings, out / "hardware.log"))
        print(f"{name}: {json.dumps(steps[name])}", flush=True)
    return int(any(outcome["status"] != "passed" for outcome in steps.values()))


if __name__ == "__main__":
    sys.exit(main())
