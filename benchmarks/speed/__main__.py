"""Times every backend present and the peers, and writes speed.md, speed.png and speed.json.

Other arguments go to pytest, and all are optional. --data DIR: real data, with particles/.
--topaz EXECUTABLE. --work DIR: where the files are kept. --tiny: tiny inputs, to test the harness.
-k EXPRESSION: only some jobs, such as "headline or lock", or "trpv1 and not topaz".
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import pytest

from benchmarks.speed.report import write_report

parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
parser.add_argument("--out", type=Path, default=Path("benchmark-results"))
arguments, for_pytest = parser.parse_known_args()
arguments.out.mkdir(parents=True, exist_ok=True)
with tempfile.TemporaryDirectory() as scratch:
    raw = Path(scratch) / "raw.json"
    status = pytest.main([
        str(Path(__file__).parent), "-q", "-o", "python_files=bench_*.py", "-p", "no:xdist",
        "-rfEs", "--tb=short", "--benchmark-quiet", f"--benchmark-json={raw}", *for_pytest,
    ])  # fmt: skip
    if raw.exists() and raw.stat().st_size:
        print(write_report(json.loads(raw.read_text()), arguments.out, "--tiny" in for_pytest))
sys.exit(status)
