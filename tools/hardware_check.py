"""Everything that needs a GPU: parity tests, compute-sanitizer and the benchmarks.

    python -m tools.hardware_check --out DIR [--data DIR]

It runs from a bare checkout with no network, and writes hardware.json, which names the card.
"""

import argparse
import hashlib
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

from gpupick import BackendError
from gpupick.backends import open_backend

ROOT = Path(__file__).parents[1]
PYTEST = [
    sys.executable,
    "-m",
    "pytest",
    "-q",
    "--tb=short",
    "-p",
    "no:cacheprovider",
    "-m",
    "hardware",
]
TEST_FOLDERS = ["tests/backends", "tests/engine", "tests/particles"]
SANITIZERS = ("memcheck", "racecheck", "initcheck", "synccheck")
PARITY = (
    "from gpupick.backends import open_backend; from gpupick.backends.parity import *; "
    "assert first_disagreement(open_backend('cuda')) is None"
)
# These time the processor alone, and have nothing to set beside the card.
LEFT_OUT = "not (reference or million or memory or relion or topaz or 300 or tenth)"


def kernels_digest() -> str:
    """Identify the kernel sources, so that a result can be told from a stale one."""
    sources = b"".join(path.read_bytes() for path in sorted((ROOT / "kernels").iterdir()))
    return hashlib.sha256(sources).hexdigest()[:16]


def step(name: str, command: list[str]) -> dict:
    start = time.perf_counter()
    done = subprocess.run(
        command, cwd=ROOT, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    last_line = done.stdout.strip().rpartition("\n")[2]
    print(
        f"{name}: {last_line}" if done.returncode == 0 else f"{name} FAILED\n{done.stdout}",
        flush=True,
    )
    return {
        "passed": done.returncode == 0,
        "seconds": round(time.perf_counter() - start),
        "last_line": last_line,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--data", type=Path, help="real data, to time training on it too")
    parser.add_argument("--no-benchmarks", action="store_true")
    arguments = parser.parse_args()
    try:
        card = open_backend("cuda").describe()
    except BackendError as error:
        sys.exit(f"No usable GPU: {error}")
    out = arguments.out.absolute()
    out.mkdir(parents=True, exist_ok=True)
    steps = {"parity tests": step("parity tests", [*PYTEST, *TEST_FOLDERS])}
    if shutil.which("compute-sanitizer"):
        for tool in SANITIZERS:
            sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
            steps[tool] = step(tool, [*sanitizer, sys.executable, "-c", PARITY])
    if not arguments.no_benchmarks:
        data = [f"--data={arguments.data.absolute()}"] if arguments.data else []
        command = [
            sys.executable,
            "-m",
            "benchmarks.speed",
            "--out",
            str(out),
            "-k",
            LEFT_OUT,
            *data,
        ]
        steps["benchmarks"] = step("benchmarks", command)
    result = {"card": card, "kernels": kernels_digest(), "steps": steps}
    (out / "hardware.json").write_text(json.dumps(result, indent=1) + "\n")
    return int(not all(outcome["passed"] for outcome in steps.values()))


if __name__ == "__main__":
    sys.exit(main())
