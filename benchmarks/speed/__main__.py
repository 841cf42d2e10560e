"""Times every backend present and the peers, and writes speed.md, speed.png and speed.json.

Other arguments go to pytest: --tiny, --data DIR, --topaz EXECUTABLE, --work DIR, -k EXPRESSION.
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
        str(Path(__file__).parent), "-q", "-o", "python_files=bench_*.py", "-p", "no:xdist", "-rfE",
        "--tb=short", "--benchmark-quiet", f"--benchmark-json={raw}", *for_pytest,
    ])  # fmt: skip
    if raw.exists() and raw.stat().st_size:
        print(write_report(json.loads(raw.read_text()), arguments.out))
sys.exit(status)
