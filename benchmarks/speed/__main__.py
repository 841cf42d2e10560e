"""Times every backend present and the peers, and writes speed.md, speed.png and speed.json.

Other arguments go to pytest, and all are optional. --data DIR: real data, with particles/.
--topaz EXECUTABLE. --release DIR: a checkout to compare with. --work DIR: where the files are kept.
--tiny: tiny inputs, to test the harness.
-k EXPRESSION: only some jobs, such as "headline or lock", or "trpv1 and not topaz".
"""

import argparse
import compileall
import sys
from pathlib import Path

import pytest

import gpupick
from benchmarks.speed.report import Report

parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
parser.add_argument("--out", type=Path, default=Path("benchmark-results"))
arguments, for_pytest = parser.parse_known_args()
arguments.out.mkdir(parents=True, exist_ok=True)
compileall.compile_dir(Path(gpupick.__file__).parent, quiet=1)  # as installing does
report = Report(arguments.out, "--tiny" in for_pytest)
status = pytest.main([
    str(Path(__file__).parent), "-q", "-o", "python_files=bench_*.py", "-p", "no:xdist",
    "-rfEs", "--tb=short", "--benchmark-quiet", *for_pytest,
], [report])  # fmt: skip
if report.results:
    print(report.tables())
    report.plot()
sys.exit(status)
